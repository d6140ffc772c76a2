"""Whether a cache will pass on less than it does now, or more."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sized
from functools import cached_property
from operator import sub
from typing import TYPE_CHECKING

from sim.recording.recording import Drift
from sim.units import format_duration

if TYPE_CHECKING:
    from sim.components.cache.contents import Contents
    from sim.components.cache.model import Cache

_TURNOVERS = 3
"""After this many times as many changes as it has entries, 5% of the first ones are left."""
_SLIGHT = 0.001
"""Of the look-ups."""


class Warmth:
    """Records as `warming` the misses of a cache that has entries yet to fill, and as `warmed`
    the entries that it gains.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._emptied: dict[Contents, tuple[float, int]] = {}
        """When, and after how many of the cache's misses."""
        self._misses = self._warming = 0
        self._last_counted = 0, 0, 0
        self._gains = self._fetches = True
        """Whether more than a slight share of the latest look-ups added an entry, or fetched."""
        cache.world.recorder.poll(cache.name, "warming", self._total)
        cache.world.recorder.poll(cache.name, "warmed", self._held)

    def emptied(self, contents: Contents) -> None:
        self._emptied[contents] = self._cache.env.now, self._fills()
        self._gains = self._fetches = True

    def is_warming(self) -> bool:
        return self._fills() > 0 and any(map(self._is_filling, self._emptied))

    def is_steady(self) -> bool:
        """Whether it holds what it would after any time at this load. Ask once in each window."""
        cache, counts, held = self._cache, self._cache.counts, self._held()
        latest = counts.hits + counts.misses, held, self._fills()
        lookups, gained, filled = map(sub, latest, self._last_counted)
        if lookups * _SLIGHT >= _TURNOVERS:
            # A rate that was slight stays so, unless it rises by more than its noise.
            slight = _SLIGHT * lookups
            self._gains = gained > slight * (1 if self._gains else 5)
            self._fetches = filled > slight * (1 if self._fetches else 5)
            self._last_counted = latest
        since, before = max(self._emptied.values(), default=(0.0, 0))
        has_turned_over = self._fills() - before >= _TURNOVERS * held
        has_expired = cache.env.now - since > (cache.settings.ttl or math.inf)
        # Where anything is written, entries may be going stale however few are fetched.
        is_still = not (latest[0] and (self._fetches or cache.world.audit.has_writes))
        is_filling = self._gains and self.is_warming()
        return (
            not is_filling
            and not self._outlives_writes
            and (has_turned_over or has_expired or is_still)
        )

    @cached_property
    def _outlives_writes(self) -> bool:
        """Whether writes that it never hears of can leave an entry stale for all of the run."""
        cache, design = self._cache, self._cache.world.design
        expires = (cache.settings.ttl or math.inf) < design.duration
        return not expires and cache.world.audit.is_bypassed(cache.name, bool(cache.settings.local))

    def drifts(self) -> Iterator[Drift]:
        """A cache that starts empty within the measured time has shown its worst."""
        cache, settings, design = self._cache, self._cache.settings, self._cache.world.design
        flush = ({"flush": cache.name},)
        if cache.preloaded and (changed := self._fills() + cache.counts.overwritten):
            until = cache.env.now * _TURNOVERS * cache.preloaded / changed
            yield Drift(f"{cache.name} loses its preloaded entries", until)
        if cache.counts.hits and cache.world.audit.has_writes:
            what, until = f"stale entries pile up in {cache.name}", settings.ttl or math.inf
            yield Drift(what, until, only_in=("stale_reads", "own_writes_missed", "backward_reads"))
        lives = [each for each in (settings.ttl, settings.absent_ttl) if each]
        if lives and (cache.preloaded or (design.warmup and cache.counts.hits)):
            first, stale = max(lives), settings.stale_while_revalidate or 0.0
            what = f"entries of {cache.name} expire after {format_duration(first)}"
            # The wave of expiry, and as long again for the waves to flatten.
            yield Drift(what, 2 * (first + stale), due=True, at_worst=flush)

    def _fills(self) -> int:
        """A read that goes around the cache fills nothing."""
        return self._cache.counts.misses - self._cache.counts.bypassed

    def _held(self) -> int:
        return sum(len(e.entries) for e in self._emptied if isinstance(e.entries, Sized))

    def _total(self) -> float:
        misses = self._fills()
        if misses > self._misses and self.is_warming():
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
