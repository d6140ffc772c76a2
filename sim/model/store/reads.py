"""Which of a shard's copies serves a read."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any

from sim.kernel import Environment, Work, fusible
from sim.model.service import Reply, Request, Service
from sim.model.store.copy import Copy
from sim.model.store.shard import Shard
from sim.scenario.components import store_replication as policies

if TYPE_CHECKING:
    from sim.model.store.keeper import AtNodes, Keeper

ReadAt = Callable[[Shard, Request], Work[Reply]]


class Sessions:
    """What each session's cookie would carry."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.wrote_at: dict[int | None, float] = {}
        self.positions: dict[tuple[int | None, Shard], int] = {}

    def wrote(self, session: int, shard: Shard, position: int) -> None:
        self.wrote_at[session] = self._env.now
        self.saw(session, shard, position)

    def saw(self, session: int, shard: Shard, position: int) -> None:
        if position > self.positions.get((session, shard), 0):
            self.positions[session, shard] = position


@fusible
def reading_by_key(store: Keeper[Any], policy: policies.ReadFrom, services: AtNodes) -> Service:
    read_at = reading_at_shard(store, policy, services)
    return lambda request: read_at(store.homes(request.key)[0], request)


@fusible
def reading_at_shard(store: Keeper[Any], policy: policies.ReadFrom, services: AtNodes) -> ReadAt:
    env, luck = store.env, store.world.streams.uniforms(f"{store.name}.read_from")
    sessions = store.sessions or Sessions(env)
    with_primary = isinstance(policy, policies.AnyNode)

    def pick(shard: Shard) -> Copy:
        if not (readers := shard.readers):
            return shard.primary
        index = int(next(luck) * (len(readers) + with_primary))
        return readers[index] if index < len(readers) else shard.primary

    def caught_up(shard: Shard, request: Request) -> Work[Reply]:
        copy, position = pick(shard), sessions.positions.get((request.session, shard), 0)
        # A failover may have cut the log short of what the session knows.
        while copy.applied < min(position, shard.end) and copy is not shard.primary:
            if copy.node.down:
                break
            if request.trace is not None:
                request.trace.enter(store.name, "wait")
            yield from copy.reach(min(position, shard.end))
            copy = copy if copy in shard.readers else pick(shard)
        reply = yield from services[copy](request)
        if reply.ok and request.session is not None:
            sessions.saw(request.session, shard, copy.applied)
        return reply

    match policy:
        case policies.Primary():
            return lambda shard, request: services[shard.primary](request)
        case policies.WaitForVersion():
            return caught_up
        case policies.PinAfterWrite(length=length):

            def pinning(shard: Shard, request: Request) -> Work[Reply]:
                pinned = env.now < sessions.wrote_at.get(request.session, -inf) + length
                return services[shard.primary if pinned else pick(shard)](request)

            return pinning
    return lambda shard, request: services[pick(shard)](request)
