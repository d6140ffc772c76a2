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
        self.reads_needed = store.replication.r or majority
        self._writes_needed = store.replication.w or majority

    def writing(self) -> Service:
        store, needed = self._store, self._writes_needed

        def call(request: Request) -> Work[Reply]:
            write, twin = request.payload or Write(), request.copy()
            twin.payload = write, store.stamp(write), store.homes(request.key)
            return self._gather(self._writers, store.write_delays, twin, needed, None)

        return call

    def reading(self, services: AtNodes) -> Service:
        store, needed = self._store, self.reads_needed
        repairs = store.replication.read_repair
        return lambda request: self._gather(
            services, store.delays, request, needed, self._repairer(request) if repairs else None
        )

    def ask(self, service: Service, delays: Iterator[float], request: Request) -> Work[Reply]:
        """One message to a node, and its answer."""
        trace, name = request.trace, self._store.name
        if delay := next(delays):
            if trace is not None:
                trace.enter(name, "network")
            yield delay
        reply = yield from service(request)
        if delay := next(self._store.delays):
            if trace is not None:
                trace.enter(name, "network")
            yield delay
        return reply

    def _gather(
        self,
        services: AtNodes,
        delays: Iterator[float],
        request: Request,
        needed: int,
        heard: Heard | None,
    ) -> Work[Reply]:
        env, homes = self._env, self._store.homes(request.key)
        race: Race[Reply] = Race(env)
        began, spare, best = env.now, len(homes) - needed, OK

        def send(shard: Shard, fork: Request) -> Task:
            nonlocal needed, spare, best
            reply = yield from self.ask(services[shard.primary], delays, fork)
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
            env.start(send(shard, request.fork()))
        yield None
        return race.outcome

    def _repairer(self, request: Request) -> Heard:
        """Replies that come after the read has been answered count too."""
        store, newest = self._store, OK
        agreeing: list[Shard] = []

        def heard(shard: Shard, row: Reply) -> None:
            nonlocal newest
            agreeing.append(shard)
            if row.version == newest.version:
                return
            behind = agreeing[:-1] if row.version > newest.version else [shard]
            newest = row if row.version > newest.version else newest
            for each in behind:
                repair = request.copy()
                repair.trace, repair.deadline = None, inf
                repair.payload = Write(), newest, ()
                self._env.start(self.ask(self._writers[each.primary], store.write_delays, repair))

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
