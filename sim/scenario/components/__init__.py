"""The settings of each type of component. Importing this registers the built-in types."""

from sim.scenario.components import app, balancer, cache, queue, store, table

__all__ = ["app", "balancer", "cache", "queue", "store", "table"]
