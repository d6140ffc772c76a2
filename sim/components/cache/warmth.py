"""Whether a cache is still filling, and so will pass on less than it does now."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sim.components.cache.contents import Contents
    from sim.components.cache.model import Cache


class Warmth:
    """Records as `warming` the misses that had a vacant entry to fill."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._vacant: dict[Contents, float] = {}
        self._cold_until = self._misses = self._warming = 0.0
        cache.world.recorder.poll(cache.name, "warming", self._total)

    def emptied(self, contents: Contents) -> None:
        cache, settings = self._cache, self._cache.settings
        keys = sum(space.count for space in cache.world.keys.reaching(cache.name)) or math.inf
        self._vacant[contents] = min(settings.capacity, keys / settings.nodes)
        # After one TTL, entries go as fast as they come.
        self._cold_until = cache.env.now + (settings.ttl or math.inf)

    def preloaded(self, contents: Contents, entries: int) -> None:
        self._vacant[contents] = max(0.0, self._vacant[contents] - entries)

    def _total(self) -> float:
        misses, vacant = self._cache.counts.misses - self._misses, sum(self._vacant.values())
        self._misses += misses
        if vacant and self._cache.env.now <= self._cold_until:
            self._warming += min(misses, vacant)
            left = max(0.0, 1 - misses / vacant)
            self._vacant = {contents: each * left for contents, each in self._vacant.items()}
        return self._warming
