"""Notices the nodes of a shard that have gone silent, and acts on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sim.components.store.replica import Replica
from sim.components.store.shard import Shard
from sim.kernel import calling

if TYPE_CHECKING:
    from sim.components.store.sharded import ShardedStore


class Monitor:
    """Routing follows a failover at once, and a demoted primary accepts no more writes."""

    def __init__(self, store: ShardedStore[Any], shard: Shard, detect: float) -> None:
        self._store = store
        self._world = store.world
        self._env = store.env
        self._shard = shard
        self._detect = detect
        self._verdict_at: dict[Replica, float] = {}
        shard.watchers.append(self._review)

    def settled(self) -> bool:
        """Whether no failover is on its way."""
        return self._shard.primary not in self._verdict_at or self._successor() is None

    def _review(self) -> None:
        shard, now = self._shard, self._env.now
        if self._is_lost(shard.primary):
            suspects = [shard.primary, *(c for c in shard.followers if not c.node.responsive)]
        else:
            suspects = [replica for replica in shard.followers if not replica.linked]
        if any(replica not in self._verdict_at for replica in suspects):
            self._env.wake_at(now + self._detect, calling(self._review))
        self._verdict_at = {c: self._verdict_at.get(c, now + self._detect) for c in suspects}
        overdue = [replica for replica, at in self._verdict_at.items() if at <= now]
        if shard.primary in overdue and (successor := self._successor()):
            self._fail_over(successor)
            return
        for replica in overdue:
            if replica is not shard.primary:
                self._store.act("failover")
                shard.drop(replica)

    def _is_lost(self, leader: Replica) -> bool:
        """Silent, or cut off from most of the shard. The store's callers break a tie."""
        world, replicas = self._world, self._shard.replicas
        if not leader.node.responsive or not world.network.is_cut:
            return not leader.node.responsive
        cut_off = sum(
            not world.network.reaches(replica.node, leader.node)
            for replica in replicas
            if replica is not leader
        )
        names = world.traffic.callers.get(self._store.name, ())
        callers = [node for name in names for node in world.nodes_of(name)]
        unheard = not any(world.network.reaches(node, leader.node) for node in callers)
        return 2 * cut_off + unheard > len(replicas)

    def _successor(self) -> Replica | None:
        """The replica with the longest log. Only `async` settles for less than was acknowledged."""
        least = 0 if self._store.replication.mode == "async" else self._shard.acknowledged
        fit = [c for c in self._shard.followers if c.received >= least and not self._is_lost(c)]
        return max(fit, key=lambda replica: (replica.received, replica.applied), default=None)

    def _fail_over(self, successor: Replica) -> None:
        store, recorder = self._store, self._world.recorder
        for entry in self._shard.promote(successor):
            # A row that a migration had carried off lives on there.
            if store.held(entry.key) < entry.row.version:
                self._world.audit.revoked(store.name, entry.write)
        store.act("failover")
        recorder.counter(store.name, "failovers").add(self._env.now)
        recorder.mark(f"failover to {successor.node.name}", store.world.clock.now)
        store.topology_changed.send()
