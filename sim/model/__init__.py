"""The running system: services, call policies, components and events."""

from sim.model import app, balancer, cache, queue, store
from sim.model.run import simulate

__all__ = ["app", "balancer", "cache", "queue", "simulate", "store"]
