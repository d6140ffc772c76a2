"""Which shards hold a key."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from sim import algorithms
from sim.algorithms.hashing import stable_hash
from sim.components.store.shard import Shard
from sim.model.keys import MOST_MEMOISED_KEYS, Keys
from sim.scenario.sharding import Range, Sharding
from sim.scenario.zones import Place

ReplicaSet = tuple[Shard, ...]
_MOST_TABULATED_KEYS = 2**18
_SPEED_UP_IN_BULK = 16


class Salted(NamedTuple):
    """One part of a hot key."""

    key: Hashable
    part: int


def unsalted(key: Hashable) -> Hashable:
    return key.key if isinstance(key, Salted) else key


def partition_of(key: Any) -> Any:
    """A tuple key is placed by what follows its table's name, so that related rows lie together."""
    return key[1] if type(key) is tuple and len(key) > 1 else key


def scatter(key: Any, purpose: int) -> float:
    """A stable number from 0 to 1 that has nothing to do with the key's shard or popularity."""
    return (stable_hash(stable_hash(key or 0) ^ purpose) >> 11) / 2**53


class Placement:
    """The replica set of each key, its owner first, among a fixed list of shards."""

    def __init__(self, sharding: Sharding, shards: list[Shard], factor: int, keys: Keys) -> None:
        self._scheme = sharding.build([shard.name for shard in shards])
        self._factor = factor
        self._in_order = keys if isinstance(sharding, Range) and sharding.clustered else None
        self._keys = keys
        self._adopt(shards)

    def resized(self, shards: list[Shard]) -> Placement:
        """After shards have been added to the end of the list, or taken from it."""
        other = copy(self)
        other._scheme = deepcopy(self._scheme)
        for shard in reversed(self.shards[len(shards) :]):
            other._scheme.remove(shard.name)
        for shard in shards[len(self.shards) :]:
            other._scheme.add(shard.name)
        other._adopt(shards)
        return other

    def _adopt(self, shards: list[Shard]) -> None:
        self.shards = shards
        self._alone = {shard.name: (shard,) for shard in shards}
        only = (shards[0],)
        self.replica_set = self._remembering() if len(shards) > 1 else lambda key: only

    def _remembering(self) -> Callable[[Any], ReplicaSet]:
        """Once finding keys one by one has cost as much as a table of the first would, makes it."""
        table: list[ReplicaSet] = []
        size = min(self._keys.count, _MOST_TABULATED_KEYS) if self._hashes_in_bulk else 0
        finds = count(1)

        @lru_cache(MOST_MEMOISED_KEYS)
        def find(key: Any) -> ReplicaSet:
            if next(finds) == size // _SPEED_UP_IN_BULK:
                table.extend(self.find_each(range(size)))
            return self.find(key)

        if not size:
            return find
        return lambda key: table[key] if type(key) is int and 0 <= key < len(table) else find(key)

    @property
    def _hashes_in_bulk(self) -> bool:
        by_hash = self._factor == 1 and not self._in_order
        scheme = self._scheme
        return by_hash and isinstance(scheme, algorithms.Sharding) and scheme.hashes_in_bulk

    def find_each(self, keys: Sequence[Hashable]) -> Iterable[ReplicaSet]:
        """A range of keys is hashed all at once, where the scheme can do that."""
        if not (isinstance(keys, range) and self._hashes_in_bulk):
            return map(self.find, keys)
        assert isinstance(self._scheme, algorithms.Sharding)
        numbers = np.arange(len(keys), dtype=np.uint64) * keys.step + keys.start
        return map(self._alone.__getitem__, self._scheme.owners(numbers))

    def find(self, key: Any) -> ReplicaSet:
        """Like `replica_set`, with no memo."""
        key = partition_of(key)
        if self._in_order and (space := self._in_order.space_of(key)):
            key = (key - space.first) / space.count
        elif key is None:
            key = 0
        if self._factor == 1:
            return self._alone[self._scheme.get_node(key)]
        if not self.shards[0].primary.node.zones:
            return tuple([self._alone[e][0] for e in self._scheme.get_nodes(key, self._factor)])
        in_order = (self._alone[e][0] for e in self._scheme.get_nodes(key, len(self.shards)))
        return _across_zones(in_order, self._factor)


def _across_zones(shards: Iterable[Shard], copies: int) -> ReplicaSet:
    """The first ones, but none in a zone that has more than another, as Cassandra treats racks."""
    turns: dict[Place, Iterator[int]] = defaultdict(count)
    return tuple(sorted(shards, key=lambda each: next(turns[each.primary.node.zones]))[:copies])
