"""What a plugin needs: subclass a family, give it fields as its options, and `register` it.

Handlers, and the types of options such as `sim.Duration`, are in `sim` itself.
"""

from sim.algorithms import Balancer
from sim.components.cache.settings import Eviction
from sim.handlers.component import Component
from sim.scenario.base import Settings, register
from sim.scenario.distributions import Distribution
from sim.scenario.policies import Backoff, Balancing, RateLimit, Sources
from sim.scenario.sharding import Sharding

__all__ = [
    "Backoff",
    "Balancer",
    "Balancing",
    "Component",
    "Distribution",
    "Eviction",
    "RateLimit",
    "Settings",
    "Sharding",
    "Sources",
    "register",
]
