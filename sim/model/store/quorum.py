"""Replication with no leader. The caller sends to all of a key's homes, and waits for some."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from sim.kernel import Race, Task, Work
from sim.model.data import Write
from sim.model.service import OK, Reply, Request, Service
from sim.model.store.copy import Copy
from sim.model.store.keeper import AtNodes, Keeper
from sim.model.store.placement import Homes
from sim.model.store.shard import Shard

Message = tuple[Write, Reply, Homes]
"""A write, its row, and the homes that it was sent to, of which a repair has none."""
Heard = Callable[[Shard, Reply], None]


class Quorum:
    """The newest version wins. A write's version is taken as it is sent, by a perfect clock."""

    def __init__(self, store: Keeper[Any], write_seconds: Iterator[float]) -> None:
        self._store = store
        self._env = store.env
        self._seconds = write_seconds
        self._writers = AtNodes(store, self._serve_write)
        majority = store.replication.homes // 2 + 1
        self._reads_needed = store.replication.r or majority
        self._writes_needed = store.replication.w or majority

    def writing(self) -> Service:
        store = self._store

        def call(request: Request) -> Work[Reply]:
            write, twin, homes = (
                request.payload or Write(),
                request.copy(),
                store.homes(request.key),
            )
            twin.payload = write, store.stamp(write), homes
            return self._gather(self._writers, homes, twin, self._writes_needed)

        return call

    def reading(self, services: AtNodes) -> Service:
        store, repairs = self._store, self._store.replication.read_repair

        def call(request: Request) -> Work[Reply]:
            heard = self._repairer(request) if repairs else None
            homes = store.homes(request.key)
            return self._gather(services, homes, request, self._reads_needed, heard)

        return call

    def scattering(self, services: AtNodes) -> Service:
        """Enough nodes must answer for every key to have been seen `r` times."""
        shards = tuple(self._store.shards)
        needed = len(shards) - self._store.replication.homes + self._reads_needed
        return lambda request: self._gather(services, shards, request, needed)

    def _gather(
        self,
        services: AtNodes,
        homes: Homes,
        request: Request,
        needed: int,
        heard: Heard | None = None,
    ) -> Work[Reply]:
        """The newest of the first `needed` rows, or the failure that leaves too few."""
        env, name, back = self._env, self._store.name, self._store.delays
        out = self._store.write_delays if services is self._writers else back
        race: Race[Reply] = Race(env)
        began, spare, best = env.now, len(homes) - needed, OK

        def send(shard: Shard, fork: Request) -> Task:
            nonlocal needed, spare, best
            if fork.trace is not None:
                fork.trace.enter(name, "network")
            yield next(out)
            reply = yield from services[shard.primary](fork)
            if race.waiter is None and not heard:
                return
            if fork.trace is not None:
                fork.trace.enter(name, "network")
            yield next(back)
            if not reply.ok:
                spare -= 1
            else:
                needed -= 1
                best = reply if reply.version >= best.version else best
                if heard:
                    heard(shard, reply)
            if (not needed or spare < 0) and race.waiter is not None:
                if request.trace and fork.trace:
                    request.trace.follow(fork.trace, began)
                race.settle(best if reply.ok else reply)

        for shard in homes:
            env.start(send(shard, request if request.trace is None else request.fork()))
        yield None
        return race.outcome

    def _repairer(self, request: Request) -> Heard:
        """Replies that come after the read has been answered count too."""
        newest = OK
        answered: list[Shard] = []

        def heard(shard: Shard, row: Reply) -> None:
            nonlocal newest
            answered.append(shard)
            if row.version == newest.version:
                return
            behind = tuple(answered[:-1]) if row.version > newest.version else (shard,)
            newest = row if row.version > newest.version else newest
            if behind:
                repair = request.copy()
                repair.trace, repair.deadline = None, inf
                repair.payload = Write(), newest, ()
                self._env.start(self._gather(self._writers, behind, repair, 1))

        return heard

    def _serve_write(self, shard: Shard, copy: Copy) -> Service:
        store = self._store

        def call(request: Request) -> Work[Reply]:
            shard.calls += 1
            reply = yield from copy.node.compute(next(self._seconds), request)
            if not reply.ok:
                return reply
            message: Message = request.payload
            write, row, sent_to = message
            homes = store.homes(request.key)
            # A key that changed hands meanwhile is passed on, so that quorums still overlap.
            for home in homes if sent_to and homes != sent_to else (shard,):
                store.commit(home, request.key, row, write)
            return row

        return call
