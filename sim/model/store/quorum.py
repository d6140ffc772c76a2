"""Replication with no leader. The caller sends to all of a key's homes, and waits for some."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from sim.kernel import Race, Task, Work, fusible
from sim.model.data import Write
from sim.model.service import OK, Reply, Request, Service
from sim.model.store.copy import Copy
from sim.model.store.keeper import AtNodes, Keeper
from sim.model.store.placement import Homes
from sim.model.store.shard import Shard

Gather = Callable[[Homes, Request, int], Work[Reply]]
"""The newest of the first so many rows from these homes, or the failure that leaves too few."""


@dataclass(slots=True)
class _Message:
    """The payload of a write on its way to the homes."""

    row: Reply
    uncommitted: Write | None
    """The write, until the first home has it."""
    sent_to: Homes
    """A repair has none."""


@dataclass(slots=True)
class _Round:
    """One request, as its homes answer it."""

    request: Request
    race: Race[Reply]
    began: float
    needed: int
    spare: int
    """How many more may fail."""
    answered: Homes = ()
    """Kept for read repair. They all have `best`, or have been sent it."""
    best: Reply = OK


class Quorum:
    """The newest version wins. A write's version is taken as it is sent, by a perfect clock."""

    def __init__(self, store: Keeper[Any], write_seconds: Iterator[float]) -> None:
        self._store = store
        self._seconds = write_seconds
        self._write = self._gathering(AtNodes(store, self._serve_write), store.write_delays)
        majority = store.replication.homes // 2 + 1
        self._reads_needed = store.replication.r or majority
        self._writes_needed = store.replication.w or majority

    @fusible
    def writing(self) -> Service:
        store, gather, needed = self._store, self._write, self._writes_needed

        def call(request: Request) -> Work[Reply]:
            write, homes = request.payload or Write(), store.homes(request.key)
            twin = request.copy()
            twin.payload = _Message(store.stamp(write), write, homes)
            return gather(homes, twin, needed)

        return call

    @fusible
    def reading(self, services: AtNodes) -> Service:
        store, needed = self._store, self._reads_needed
        gather = self._gathering(services, store.delays, repairs=store.replication.read_repair)
        return lambda request: gather(store.homes(request.key), request, needed)

    @fusible
    def scattering(self, services: AtNodes) -> Service:
        """Enough nodes must answer for every key to have been seen `r` times."""
        shards, gather = tuple(self._store.shards), self._gathering(services, self._store.delays)
        needed = len(shards) - self._store.replication.homes + self._reads_needed
        return lambda request: gather(shards, request, needed)

    @fusible
    def _gathering(
        self, services: AtNodes, out: Iterator[float], *, repairs: bool = False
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

        def gather(homes: Homes, request: Request, needed: int) -> Work[Reply]:
            race: Race[Reply] = Race(env)
            round_ = _Round(request, race, env.now, needed, len(homes) - needed)
            for shard in homes:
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

    @fusible
    def _serve_write(self, shard: Shard, copy: Copy) -> Service:
        store, node, seconds = self._store, copy.node, self._seconds

        def call(request: Request) -> Work[Reply]:
            shard.calls += 1
            reply = yield from node.compute(next(seconds), request)
            if not reply.ok:
                return reply
            message: _Message = request.payload
            key, row, sent_to = request.key, message.row, message.sent_to
            homes = store.homes(key)
            # A key that changed hands meanwhile is passed on, so that quorums still overlap.
            for home in homes if sent_to and homes != sent_to else (shard,):
                if message.uncommitted:
                    store.commit(home, key, row, message.uncommitted)
                    message.uncommitted = None
                else:
                    store.spread(home, key, row)
            return row

        return call
