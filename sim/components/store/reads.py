"""Which of a shard's replicas serves a read."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

from sim.components.store import replication as policies
from sim.components.store.replica import Replica
from sim.components.store.serving import AtShard, ReplicaServices
from sim.components.store.shard import Shard
from sim.kernel import Environment, Work
from sim.model.pickers import is_near
from sim.model.service import Reply, Request, Service, untried

if TYPE_CHECKING:
    from sim.components.store.sharded import ShardedStore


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


def reading_by_key(
    store: ShardedStore[Any], policy: policies.ReadFrom, services: ReplicaServices
) -> Service:
    read_at = reading_at_shard(store, policy, services)
    return lambda request: read_at(store.replica_set(request.key)[0], request)


def reading_at_shard(
    store: ShardedStore[Any], policy: policies.ReadFrom, services: ReplicaServices
) -> AtShard:
    env, uniforms = store.env, store.world.streams.uniforms(f"{store.name}.read_from")
    sessions = store.sessions or Sessions(env)
    with_primary = isinstance(policy, policies.AnyNode)

    def pick(shard: Shard, request: Request) -> Replica:
        if not (readers := shard.readers):
            return shard.primary
        if (sender := request.sender) and sender.prefers_zone:
            tried = request.tried if request.call.callee == store.name else []
            nodes = readers + [shard.primary] * with_primary
            near = [e for e in nodes if is_near(e.node, sender) and e not in tried]
            if near:
                tried.append(chosen := near[int(next(uniforms) * len(near))])
                return chosen
        if request.call.callee == store.name:
            return untried(readers + [shard.primary] * with_primary, request.tried, next(uniforms))
        index = int(next(uniforms) * (len(readers) + with_primary))
        return readers[index] if index < len(readers) else shard.primary

    def caught_up(shard: Shard, request: Request) -> Work[Reply]:
        replica = pick(shard, request)
        position = sessions.positions.get((request.session, shard), 0)
        # A failover may have cut the log short of what the session knows.
        while replica.applied < min(position, shard.end) and replica is not shard.primary:
            if replica.node.down:
                break
            if request.trace is not None:
                request.trace.enter(store.name, "wait")
            yield from replica.reach(min(position, shard.end))
            replica = replica if replica in shard.readers else pick(shard, request)
        reply = yield from services[replica](request)
        if reply.ok and request.session is not None:
            sessions.saw(request.session, shard, replica.applied)
        return reply

    match policy:
        case policies.Primary():
            return services.at_primary
        case policies.WaitForVersion():
            return caught_up
        case policies.PinAfterWrite(length=length):

            def pinning(shard: Shard, request: Request) -> Work[Reply]:
                pinned = env.now < sessions.wrote_at.get(request.session, -inf) + length
                return services[shard.primary if pinned else pick(shard, request)](request)

            return pinning
    return lambda shard, request: services[pick(shard, request)](request)
