"""Bounded caches with expiry, which differ in what they evict."""

import random
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import count
from math import inf, log
from typing import Any

from ._checks import at_least, positive, whole


class Cache(ABC):
    """Holds at most `capacity` entries, each for `ttl` seconds if given. Not thread-safe.

    An entry is expired once now >= its expiry. A full cache drops an expired entry in
    preference to a live one. The clock is read only for entries with a TTL.

    A policy implements `_reset`, and `_untrack` if it keeps state of its own.
    """

    # Set by `_reset`. As attributes they can be C methods, which cost no Python frame.
    _on_use: Callable[[Hashable], object]
    """Notes a use of a stored key."""
    _on_insert: Callable[[Hashable], None] | None
    """Tracks a key about to be stored, first passing a victim to `_discard` if full.
    None where `_values` is an OrderedDict, whose first entry is the victim."""

    def __init__(
        self,
        capacity: int,
        ttl: float | None = None,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.capacity = whole("capacity", capacity)
        self.ttl = None if ttl is None else positive("ttl", ttl)
        self._clock = clock
        self._serials = count()
        self.clear()

    def get(self, key: Hashable, default: Any = None) -> Any:
        """Return the live value of `key`, which counts as a use, or else `default`."""
        values = self._values
        if key not in values:
            return default
        if self._expiries:
            expiry = self._expiries.get(key)
            if expiry is not None and self._clock() >= expiry[0]:
                self.invalidate(key)
                return default
        use = self._on_use  # CPython speeds up this look-up only apart from the call.
        use(key)
        return values[key]

    def set(self, key: Hashable, value: Any, ttl: float | None = None) -> None:
        """Store `value` for `ttl` seconds, by default the cache's. Overwriting is a use."""
        if ttl is None:
            ttl = self.ttl
        elif not ttl >= 0:
            raise ValueError(f"ttl must be at least 0, not {ttl!r}")
        values = self._values
        if self._expiries:
            if key in values:
                if key not in self:
                    self.invalidate(key)
                self._expiries.pop(key, None)
            elif len(values) >= self.capacity:
                self._drop_one_expired()
        if key in values:
            self._on_use(key)
        elif (insert := self._on_insert) is not None:
            insert(key)
        elif len(values) >= self.capacity:
            victim = values.popitem(False)[0]
            if self._expiries:
                self._expiries.pop(victim, None)
        values[key] = value
        if ttl is not None:
            self._expire_at(key, self._clock() + ttl)

    def invalidate(self, key: Hashable) -> None:
        """Remove `key` if it is there."""
        if key in self._values:
            self._untrack(key)
            self._discard(key)

    def clear(self) -> None:
        """Remove every entry, and all that the policy has learnt."""
        self._values: Any = {}
        self._expiries: dict[Hashable, tuple[float, int, Hashable]] = {}
        # A heap of the same tuples, and of outdated ones until they surface or are swept.
        self._soonest: list[tuple[float, int, Hashable]] = []
        self._reset()

    def __contains__(self, key: Hashable) -> bool:
        """Whether `key` is live. Asking is not a use."""
        expiry = self._expiries.get(key)
        return key in self._values if expiry is None else self._clock() < expiry[0]

    def __len__(self) -> int:
        """The number of live entries, in time linear in those that have a TTL."""
        now = self._clock() if self._expiries else -inf
        return len(self._values) - sum(now >= expiry[0] for expiry in self._expiries.values())

    def _expire_at(self, key: Hashable, when: float) -> None:
        self._expiries[key] = expiry = (when, next(self._serials), key)
        heappush(self._soonest, expiry)
        if len(self._soonest) > 2 * len(self._expiries) + 32:
            self._soonest = list(self._expiries.values())
            heapify(self._soonest)

    def _drop_one_expired(self) -> None:
        soonest, now = self._soonest, self._clock()
        while soonest and now >= soonest[0][0]:
            expiry = heappop(soonest)
            if self._expiries.get(expiry[2]) is expiry:
                self.invalidate(expiry[2])
                return

    def _discard(self, key: Hashable) -> None:
        del self._values[key]
        if self._expiries:
            self._expiries.pop(key, None)

    @abstractmethod
    def _reset(self) -> None:
        """Set up the policy's state for an empty cache."""

    def _untrack(self, key: Hashable) -> None:  # noqa: B027
        """Forget a key that was invalidated or has expired."""


class FIFOCache(Cache):
    """Evicts the entry that was inserted first. Not thread-safe."""

    def _reset(self) -> None:
        self._values = OrderedDict()
        self._on_use, self._on_insert = id, None  # A use changes nothing.


class LRUCache(Cache):
    """Evicts the entry that was used least recently. Not thread-safe."""

    def _reset(self) -> None:
        self._values = OrderedDict()
        self._on_use, self._on_insert = self._values.move_to_end, None


class LFUCache(Cache):
    """Evicts the least used entry; of equals, the first to reach that count. Not thread-safe.

    A key's count is forgotten when it leaves.
    """

    def _reset(self) -> None:
        self._on_use, self._on_insert = self._hit, self._admit
        self._uses: dict[Hashable, int] = {}
        self._by_uses: defaultdict[int, OrderedDict[Hashable, None]] = defaultdict(OrderedDict)
        # Invalidation may leave this too low, but an insertion resets it before any eviction.
        self._fewest = 1

    def _hit(self, key: Hashable) -> None:
        by_uses, uses = self._by_uses, self._uses[key]
        self._uses[key] = more = uses + 1
        peers = by_uses[uses]
        if len(peers) > 1:
            del peers[key]
            by_uses[more][key] = None
            return
        # A hot key is alone at its count, and takes its group along rather than make a new one.
        del by_uses[uses]
        if by_uses.setdefault(more, peers) is not peers:
            by_uses[more][key] = None
        if self._fewest == uses:
            self._fewest = more

    def _admit(self, key: Hashable) -> None:
        if len(self._values) >= self.capacity:
            peers = self._by_uses[self._fewest]
            victim = peers.popitem(False)[0]
            if not peers and self._fewest > 1:
                del self._by_uses[self._fewest]
            del self._uses[victim]
            self._discard(victim)
        self._uses[key] = self._fewest = 1
        self._by_uses[1][key] = None

    def _untrack(self, key: Hashable) -> None:
        uses = self._uses.pop(key)
        peers = self._by_uses[uses]
        del peers[key]
        if not peers:
            del self._by_uses[uses]


class SieveCache(Cache):
    """SIEVE: a hand sweeps from old to new and evicts the first entry unused since it last passed.

    Not thread-safe.
    """

    def _reset(self) -> None:
        self._on_use, self._on_insert = self._hit, self._admit
        # The queue, cut in two at the hand. Each key maps to its "visited" mark.
        self._behind: OrderedDict[Hashable, bool] = OrderedDict()
        self._ahead: OrderedDict[Hashable, bool] = OrderedDict()

    def _hit(self, key: Hashable) -> None:
        (self._ahead if key in self._ahead else self._behind)[key] = True

    def _admit(self, key: Hashable) -> None:
        while len(self._values) >= self.capacity:
            candidate, visited = self._ahead.popitem(False)
            if visited:
                self._behind[candidate] = False
            else:
                self._discard(candidate)
            self._wrap_hand()
        self._ahead[key] = False

    def _untrack(self, key: Hashable) -> None:
        del (self._ahead if key in self._ahead else self._behind)[key]
        self._wrap_hand()

    def _wrap_hand(self) -> None:
        if not self._ahead:
            self._ahead, self._behind = self._behind, self._ahead


class S3FIFOCache(Cache):
    """S3-FIFO: new keys are on trial in a tenth of the space. Not thread-safe.

    Those used twice there move to the main queue. The rest leave, but are remembered in a ghost
    queue, and go straight to the main queue if they return soon.
    """

    def _reset(self) -> None:
        self._on_use, self._on_insert = self._hit, self._admit
        self._uses: dict[Hashable, int] = {}
        self._small: OrderedDict[Hashable, None] = OrderedDict()
        self._main: OrderedDict[Hashable, None] = OrderedDict()
        self._ghost: OrderedDict[Hashable, None] = OrderedDict()
        self._small_size = self.capacity // 10
        self._main_size = self.capacity - self._small_size
        self._ghost_size = self.capacity * 9 // 10
        self._filling = True

    def _hit(self, key: Hashable) -> None:
        self._uses[key] += 1

    def _admit(self, key: Hashable) -> None:
        small, main, ghost, uses = self._small, self._main, self._ghost, self._uses
        returning = key in ghost
        if returning:
            del ghost[key]
        if len(uses) >= self.capacity:
            self._filling = False
            main_fits = len(main) <= self._main_size
            while main_fits and small:
                victim = small.popitem(False)[0]
                if uses[victim] < 2:
                    ghost[victim] = None
                    if len(ghost) > self._ghost_size:
                        ghost.popitem(False)
                    break
                uses[victim] = 0
                main[victim] = None
            else:
                while left := uses[victim := main.popitem(False)[0]]:
                    uses[victim] = 2 if left > 2 else left - 1
                    main[victim] = None
            del uses[victim]
            self._discard(victim)
        if returning or (self._filling and len(small) >= self._small_size):
            main[key] = None
        else:
            small[key] = None
        uses[key] = 0

    def _untrack(self, key: Hashable) -> None:
        del self._uses[key], (self._main if key in self._main else self._small)[key]


def should_refresh_early(
    now: float,
    expiry: float,
    recompute_time: float,
    beta: float = 1.0,
    random: Callable[[], float] = random.random,
) -> bool:
    """XFetch: whether this read should recompute an entry, ever likelier as expiry nears.

    True when now − recompute_time × beta × ln(U) >= expiry, for U uniform in (0, 1].
    """
    lead = recompute_time * beta
    if not (beta >= 0 and 0 <= lead < inf):
        at_least("recompute_time", recompute_time)
        at_least("beta", beta)
    return now - lead * log(1.0 - random()) >= expiry
