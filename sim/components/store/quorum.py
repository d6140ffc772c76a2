"""Replication with no leader. The caller sends to a key's whole replica set, and waits for some."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from sim.components.store.placement import ReplicaSet
from sim.components.store.replica import Replica, newest
from sim.components.store.serving import ReplicaServices
from sim.components.store.shard import Shard
from sim.components.store.sharded import ShardedStore
from sim.kernel import Work
from sim.model.composition import FanOut
from sim.model.data import Write
from sim.model.on_demand import OnDemand
from sim.model.service import Reply, Request, Service

_MOST_REPLICA_SETS = 4096
Gather = Callable[[ReplicaSet, Request, int], Work[Reply]]
"""The newest of the first so many rows from these shards, or the failure that leaves too few."""


@dataclass(slots=True)
class _ReplicaWrite:
    """The payload of a write on its way to the replicas."""

    row: Reply
    uncommitted: Write | None
    """The write, until the first replica has it."""
    sent_to: ReplicaSet
    """A repair has none."""


class Quorum:
    """The newest version wins. A write's version is taken as it is sent, by a perfect clock."""

    def __init__(self, store: ShardedStore[Any], write_seconds: Iterator[float]) -> None:
        self._store = store
        self._seconds = write_seconds
        self._write = self._gathering(ReplicaServices(store, self._serve_write), store.write_delays)
        self._reads_needed = store.replication.r or store.replication.majority
        self._writes_needed = store.replication.w or store.replication.majority

    def writing(self) -> Service:
        store, gather, needed = self._store, self._write, self._writes_needed

        def call(request: Request) -> Work[Reply]:
            write, replica_set = request.payload or Write(), store.replica_set(request.key)
            twin = request.copy()
            twin.payload = _ReplicaWrite(store.stamp(write), write, replica_set)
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
        store, env = self._store, self._store.env

        def leg_to(shard: Shard) -> Service:
            return store.world.network.ingress(
                store.name, None, lambda each: services[shard.primary](each), out, store.delays
            )

        legs = OnDemand(leg_to)
        legs_to = lru_cache(_MOST_REPLICA_SETS)(lambda shards: [legs[each] for each in shards])

        def gather(shards: ReplicaSet, request: Request, needed: int) -> Work[Reply]:
            calls, branches = FanOut(env, request, needed, newest), legs_to(shards)
            if repairs:
                seen: dict[Shard, Reply] = {}
                pairs = zip(shards, branches, strict=True)
                branches = [partial(self._read_and_repair, seen, *pair) for pair in pairs]
            calls.start_all(branches)
            yield None
            return calls.outcome

        return gather

    def _read_and_repair(
        self, seen: dict[Shard, Reply], shard: Shard, leg: Service, request: Request
    ) -> Work[Reply]:
        """`seen` has what each replica holds or has been sent. Late replies count too."""
        row = yield from leg(request)
        if row.ok:
            seen[shard] = row
            best = newest([*seen.values()])
            if behind := tuple(each for each in seen if seen[each].version < best.version):
                seen |= dict.fromkeys(behind, best)
                self._store.act("replication.read_repair")
                repair = request.detached()
                repair.payload = _ReplicaWrite(best, None, ())
                self._store.env.start(self._write(behind, repair, 1))
        return row

    def _serve_write(self, shard: Shard, replica: Replica) -> Service:
        store, cores, seconds = self._store, replica.node.processor, self._seconds

        def call(request: Request) -> Work[Reply]:
            yield cores.run(next(seconds), request)
            if refusal := cores.release():
                return refusal
            message: _ReplicaWrite = request.payload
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
