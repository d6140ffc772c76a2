"""What a plugin needs: subclass a family, give it fields as its options, and `register` it.

Handlers, and the types of options such as `sim.Duration`, are in `sim` itself.
"""

from sim.algorithms import Balancer
from sim.scenario.base import Settings, register
from sim.scenario.components.cache import Eviction
from sim.scenario.components.custom import Component
from sim.scenario.components.store import Sharding
from sim.scenario.distributions import Distribution
from sim.scenario.policies import Backoff, Balancing, RateLimit, Sources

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
