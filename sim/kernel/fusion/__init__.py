"""Fuses a chain of `yield from` into one generator.

The model is made of small wrappers, each a closure around the next. A generator for each of them
costs more than their work, so `fuse` copies their bodies into one function, which does exactly
what they do, in the same order.
"""

from sim.kernel.fusion.bodies import fusible
from sim.kernel.fusion.plans import fuse

__all__ = ["fuse", "fusible"]
