"""Replication with no leader. The caller sends to a key's whole replica set, and waits for some."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from sim.components.store.placement import ReplicaSet
from sim.components.store.replica import Replica
from sim.components.store.shard import Shard
from sim.components.store.sharded import ReplicaServices, ShardedStore
from sim.kernel import Race, Task, Work
from sim.model.data import Write
from sim.model.service import OK, Reply, Request, Service

Gather = Callable[[ReplicaSet, Request, int], Work[Reply]]
"""The newest of the first so many rows from these shards, or the failure that leaves too few."""


@dataclass(slots=True)
class _Message:
    """The payload of a write on its way to the replica_set."""

    row: Reply
    uncommitted: Write | None
    """The write, until the first owner has it."""
    sent_to: ReplicaSet
    """A repair has none."""


@dataclass(slots=True)
class _Round:
    """One request, as its replica_set answer it."""

    request: Request
    race: Race[Reply]
    began: float
    needed: int
    spare: int
    """How many more may fail."""
    answered: ReplicaSet = ()
    """Kept for read repair. They all have `best`, or have been sent it."""
    best: Reply = OK


class Quorum:
    """The newest version wins. A write's version is taken as it is sent, by a perfect clock."""

    def __init__(self, store: ShardedStore[Any], write_seconds: Iterator[float]) -> None:
        self._store = store
        self._seconds = write_seconds
        self._write = self._gathering(ReplicaServices(store, self._serve_write), store.write_delays)
        majority = store.replication.factor // 2 + 1
        self._reads_needed = store.replication.r or majority
        self._writes_needed = store.replication.w or majority

    def writing(self) -> Service:
        store, gather, needed = self._store, self._write, self._writes_needed

        def call(request: Request) -> Work[Reply]:
            write, replica_set = request.payload or Write(), store.replica_set(request.key)
            twin = request.copy()
            twin.payload = _Message(store.stamp(write), write, replica_set)
            return gather(replica_set, twin, needed)

        return call

    def reading(self, services: ReplicaServices) -> Service:
        store, needed = self._store, self._reads_needed
        gather = self._gathering(services, store.delays, repairs=store.replication.read_repair)
        return lambda request: gather(store.replica_set(request.key), request, needed)

    def scattering(self, services: ReplicaServices) -> Service:
        """Enough nodes must answer for every key to have been seen `r` times."""
        shards, gather = tuple(self._store.shards), self._gathering(services, self._store.delays)
        needed = len(shards) - self._store.replication.factor + self._reads_needed
        return lambda request: gather(shards, request, needed)

    def _gathering(
        self, services: ReplicaServices, out: Iterator[float], *, repairs: bool = False
    ) -> Gather:
        env, name, back = self._store.env, self._store.name, self._store.delays
        start = env.start

        def send(shard: Shard, fork: Request, round_: _Round) -> Task:
            if fork.trace is not None:
                fork.trace.enter(name, "network")
            yield next(out)
            reply = yield from services[shard.primary](fork)
            race = round_.race
            if race.waiter is None and not repairs:
                return
            if fork.trace is not None:
                fork.trace.enter(name, "network")
            yield next(back)
            if reply.ok:
                round_.needed -= 1
                if repairs:
                    self._repair(round_, shard, reply)
                if reply.version >= round_.best.version:
                    round_.best = reply
            else:
                round_.spare -= 1
            if race.waiter is not None and (not round_.needed or round_.spare < 0):
                if fork.trace and round_.request.trace:
                    round_.request.trace.follow(fork.trace, round_.began)
                race.settle(round_.best if reply.ok else reply)

        def gather(replica_set: ReplicaSet, request: Request, needed: int) -> Work[Reply]:
            race: Race[Reply] = Race(env)
            round_ = _Round(request, race, env.now, needed, len(replica_set) - needed)
            for shard in replica_set:
                start(send(shard, request if request.trace is None else request.fork(), round_))
            yield None
            return race.outcome

        return gather

    def _repair(self, round_: _Round, shard: Shard, row: Reply) -> None:
        """Replies that come after the read has been answered count too."""
        best, answered = round_.best, round_.answered
        round_.answered = (*answered, shard)
        if answered and row.version != best.version:
            behind, newest = (answered, row) if row.version > best.version else ((shard,), best)
            repair = round_.request.copy()
            repair.trace, repair.deadline = None, inf
            repair.payload = _Message(newest, None, ())
            self._store.env.start(self._write(behind, repair, 1))

    def _serve_write(self, shard: Shard, replica: Replica) -> Service:
        store, node, seconds = self._store, replica.node, self._seconds

        def call(request: Request) -> Work[Reply]:
            shard.calls += 1
            reply = yield from node.compute(next(seconds), request)
            if not reply.ok:
                return reply
            message: _Message = request.payload
            key, row, sent_to = request.key, message.row, message.sent_to
            replica_set = store.replica_set(key)
            # A key that changed hands meanwhile is passed on, so that quorums still overlap.
            for owner in replica_set if sent_to and replica_set != sent_to else (shard,):
                if message.uncommitted:
                    store.commit(owner, key, row, message.uncommitted)
                    message.uncommitted = None
                else:
                    store.spread(owner, key, row)
            return row

        return call
