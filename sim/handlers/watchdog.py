"""Stops a handler that loops without ever awaiting, which no count of operations can notice."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sim.handlers.errors import Misuse

PATIENCE = 10.0
"""In CPU seconds, so that a busy machine or a breakpoint does not count."""


@contextmanager
def watchdog(position: Callable[[], object]) -> Iterator[None]:
    """`position` tells where the run is if a handler's own code is running, and else gives None.

    Python delivers signals only to the main thread, and Windows has no such timer.
    """
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return
    last: object = None

    def look(*_: object) -> None:
        nonlocal last
        before, last = last, position()
        if last is not None and last == before:
            raise Misuse(
                f"it has run for {PATIENCE:g} CPU seconds while no simulated time passed. Nothing"
                " else can happen until it awaits something, such as ctx.sleep"
            )

    previous = signal.signal(signal.SIGVTALRM, look)
    timer = signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE, PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *timer)
        signal.signal(signal.SIGVTALRM, previous or signal.SIG_DFL)
