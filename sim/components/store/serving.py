"""How any call is served at a replica."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sim.components.store.replica import Replica
from sim.components.store.shard import Shard
from sim.kernel import Work
from sim.model.limits import unless_full
from sim.model.service import FAILED, Reply, Request, Service, at_once

if TYPE_CHECKING:
    from sim.components.store.sharded import ShardedStore

Operation = Callable[[Shard, Replica], Service]
"""What one kind of call does at a replica, once it has been let in."""
AtShard = Callable[[Shard, Request], Work[Reply]]

MOVED = Reply("failed")
"""A call found that its key had changed hands while it waited."""


class ReplicaServices(dict[Replica, Service]):
    """An operation on each replica, behind the node's faults and limits. Built at its first call.

    `counted` says whether it adds to its shard's calls, which `imbalance` compares.
    """

    def __init__(
        self, store: ShardedStore[Any], operation: Operation, *, counted: bool = True
    ) -> None:
        self._store = store
        self._operation = operation
        self._counted = counted

    def __missing__(self, replica: Replica) -> Service:
        node, counted = replica.node, int(self._counted)
        shard = self._store.shard_of[node]
        operation = self._operation(shard, replica)

        def call(request: Request) -> Work[Reply]:
            shard.calls += counted
            # A new primary takes no calls until it has applied all that it had received.
            if replica.applied < shard.opens_at and replica is shard.primary:
                return at_once(FAILED)
            return operation(request)

        self[replica] = self._store.at_node(
            node, unless_full(node.cores, call) if node.cores else call
        )
        if self._store.settings.rate_limit:
            self._store.built_on.setdefault(node, []).append((self, replica))
        return self[replica]

    def at_primary(self, shard: Shard, request: Request) -> Work[Reply]:
        return self[shard.primary](request)


def at_owner(store: ShardedStore[Any], at_shard: AtShard) -> Service:
    """Calls the shard that owns the key, and the next owner if the answer is `MOVED`."""

    def call(request: Request) -> Work[Reply]:
        reply = MOVED
        while reply is MOVED:
            reply = yield from at_shard(store.replica_set(request.key)[0], request)
        return reply

    return call
