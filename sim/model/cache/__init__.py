"""Caches."""

from sim.model.cache.cluster import Cache

__all__ = ["Cache"]
