"""Moves rows from one placement to the next, while the store goes on serving."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from sim.components.store.placement import Placement, ReplicaSet, partition_of, scatter
from sim.components.store.replica import BACKGROUND, newest
from sim.components.store.shard import Shard
from sim.kernel import Signal, Task, Work
from sim.model.keys import MOST_MEMOISED_KEYS
from sim.model.resources import Quota

if TYPE_CHECKING:
    from sim.components.store.model import Store

Batch = tuple[Shard, int]
Move = tuple[ReplicaSet, list[Shard]]
"""Where a key is, and the shards that must get it."""

_MOST_KEYS_SURVEYED = 50_000
_MOST_BATCHES = 200_000
_BATCH_ORDER = 1


def _move(before: ReplicaSet, after: ReplicaSet) -> Move | None:
    gaining = [shard for shard in after if shard not in before]
    return (before, gaining) if gaining else None


def _survey(groups: list[Sequence[Hashable]]) -> list[Sequence[Hashable]]:
    """Every key, or an even sample of them."""
    stride = math.ceil(sum(map(len, groups)) / _MOST_KEYS_SURVEYED)
    return [keys[:: max(1, stride)] for keys in groups]


class Migration:
    """Each owner sends its leaving rows in batches. A key belongs to a batch by its hash.

    A key is served by its old shards until its batch has been copied. Then it changes hands in one
    step, with whatever was written meanwhile. The rows that were never written exist only as work.
    """

    def __init__(self, store: Store, old: Placement, new: Placement) -> None:
        self._store = store
        self._env = store.env
        self._old, self._new = old, new
        self._moves: dict[Shard, list[Move]] = {shard: [] for shard in old.shards}
        groups, surveyed, move_of = store.key_groups(), 0, cache(_move)
        for keys in _survey(groups):
            surveyed += len(keys)
            for move in filter(None, map(move_of, old.find_each(keys), new.find_each(keys))):
                self._moves[move[0][0]].append(move)
        moved = sum(map(len, self._moves.values()))
        store.world.recorder.counter(store.name, "keys_moved").add(store.env.now, moved)
        store.world.recorder.counter(store.name, "keys_placed").add(store.env.now, surveyed)
        rows_each = (store.settings.rows or sum(map(len, groups))) / max(1, surveyed)
        self._rows = {shard: len(moves) * rows_each for shard, moves in self._moves.items()}
        size = max(store.settings.rebalance.batch, moved * rows_each / _MOST_BATCHES)
        self._batches = {shard: max(1, math.ceil(n / size)) for shard, n in self._rows.items()}
        self._done = dict.fromkeys(old.shards, 0)
        self._written: dict[Batch, dict[Hashable, None]] = {}
        self._plan = lru_cache(MOST_MEMOISED_KEYS)(self._make_plan)
        self._free_at = 0.0
        self._left = store.world.recorder.level(store.name, "rows_to_move")
        limit = store.resource("rebalance rate", "rebalance.rate", awaited=False)
        self._limit = Quota(store.world.recorder, limit, store.name)
        self._sender_ended = Signal(self._env)
        for shard in old.shards:
            for written in shard.written_keys():
                self.note_write(written)

    def replica_set(self, key: Any) -> ReplicaSet:
        old, new, batch = self._plan(key)
        return new if batch < self._done[old[0]] else old

    def note_write(self, key: Hashable) -> None:
        old, new, batch = self._plan(key)
        if old != new and batch >= self._done[old[0]]:
            self._written.setdefault((old[0], batch), {})[key] = None

    def run(self) -> Work[None]:
        self._left.set(sum(self._rows.values()))
        self._limit.resize(self._store.settings.rebalance.rate or 0.0)
        for shard in self._old.shards:
            self._env.start(self._send(shard))
        while self._done != self._batches:
            yield from self._sender_ended.wait()
        self._left.set(0.0)
        self._limit.resize(0.0)
        # The collector is off during a run, and the memo puts all this in a cycle.
        self._moves.clear()
        self._plan.cache_clear()

    def _make_plan(self, key: Any) -> tuple[ReplicaSet, ReplicaSet, int]:
        old, new = self._old.find(key), self._new.find(key)
        place = 0.0 if old == new else scatter(partition_of(key), _BATCH_ORDER)
        return old, new, int(place * self._batches[old[0]])

    def _send(self, owner: Shard) -> Task:
        env, moves, batches = self._env, self._moves[owner], self._batches[owner]
        rows, rate = self._rows[owner] / batches, self._store.settings.rebalance.rate
        last_began = env.now
        for batch in range(batches):
            if moves:
                if rate:
                    # The time that the last batch took counts towards the wait for this one.
                    self._free_at = max(self._free_at, last_began) + rows / rate
                    yield from env.sleep_until(self._free_at)
                    last_began = env.now
                    self._limit.ask(BACKGROUND, rows)
                    self._limit.admit(rows)
                while not (yield from self._copy(moves[batch * len(moves) // batches], rows)):
                    pass
            for key in self._written.pop((owner, batch), ()):
                old, new, _ = self._plan(key)
                row = newest([shard.latest(key) for shard in old])
                for shard in new:
                    shard.install(key, row)
            self._done[owner] += 1
            self._left.add(-rows)
        self._sender_ended.send()

    def _copy(self, move: Move, rows: float) -> Work[bool]:
        """Do the work of one batch at both ends, and say whether that succeeded."""
        holders, gaining = move
        reading, writing = self._store.copying_costs
        world, targets = self._store.world, [shard.primary for shard in gaining]
        sources = [
            shard.primary
            for shard in holders
            if shard.primary.node.responsive
            and all(
                t.node.responsive and world.network.reaches(shard.primary.node, t.node)
                for t in targets
            )
        ]
        if not sources:
            yield from self._store.topology_changed.wait()
            return False
        env, source = self._env, sources[0].node
        if not (yield from sources[0].work(rows * reading)).ok:
            return False
        for shard in gaining:
            if not (yield from world.network.stream(source, shard.primary.node, env.now, 0.0)):
                return False
            for replica in shard.followers:
                if replica.linked:
                    self._env.start(replica.work(rows * writing))
            if not (yield from shard.primary.work(rows * writing)).ok:
                return False
        return True
