"""Whether a cache is still filling, and so will pass on less than it does now."""

from __future__ import annotations

import math
from collections.abc import Sized
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sim.components.cache.contents import Contents
    from sim.components.cache.model import Cache


class Warmth:
    """Records as `warming` the misses of a cache that has entries yet to fill."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._emptied: dict[Contents, tuple[float, int]] = {}
        """When, and after how many of the cache's misses."""
        self._misses = self._warming = 0
        cache.world.recorder.poll(cache.name, "warming", self._total)

    def emptied(self, contents: Contents) -> None:
        self._emptied[contents] = self._cache.env.now, self._fills()

    def _fills(self) -> int:
        """A read that goes around the cache fills nothing."""
        return self._cache.counts.misses - self._cache.counts.bypassed

    def _total(self) -> float:
        misses = self._fills()
        if misses > self._misses and any(map(self._is_filling, self._emptied)):
            self._warming += misses - self._misses
        self._misses = misses
        return self._warming

    def _is_filling(self, contents: Contents) -> bool:
        cache, settings = self._cache, self._cache.settings
        since, misses = self._emptied[contents]
        # After one TTL, entries go as fast as they come. Preloaded ones first all go together.
        settles = since + (settings.ttl or math.inf) * (1 + settings.preload)
        entries = contents.entries  # A plugin's need have no length.
        held = len(entries) if isinstance(entries, Sized) else self._fills() - misses
        serves = not contents.node.down and (contents.node.in_service or settings.local)
        return serves and cache.env.now <= settles and held < settings.capacity
