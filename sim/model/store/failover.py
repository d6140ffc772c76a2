"""Notices the nodes of a shard that have gone silent, and acts on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from sim.kernel import Task
from sim.model.store.copy import Copy
from sim.model.store.shard import Shard

if TYPE_CHECKING:
    from sim.model.store.keeper import Keeper


class Monitor:
    """Routing follows a failover at once, and a deposed primary accepts no more writes."""

    def __init__(self, store: Keeper[Any], shard: Shard, detect: float) -> None:
        self._store = store
        self._world = store.world
        self._env = store.env
        self._shard = shard
        self._detect = detect
        self._verdict_at: dict[Copy, float] = {}
        shard.watchers.append(self._review)

    def settled(self) -> bool:
        """Whether no failover is on its way."""
        return self._shard.primary not in self._verdict_at or self._heir() is None

    def _review(self) -> None:
        shard, now = self._shard, self._env.now
        if self._is_lost(shard.primary):
            suspects = [shard.primary, *(c for c in shard.followers if not c.node.responsive)]
        else:
            suspects = [copy for copy in shard.followers if not copy.linked]
        if any(copy not in self._verdict_at for copy in suspects):
            self._env.wake_at(now + self._detect, self._review_later())
        self._verdict_at = {c: self._verdict_at.get(c, now + self._detect) for c in suspects}
        overdue = [copy for copy, at in self._verdict_at.items() if at <= now]
        if shard.primary in overdue and (heir := self._heir()):
            self._fail_over(heir)
            return
        for copy in overdue:
            if copy is not shard.primary:
                shard.drop(copy)

    def _review_later(self) -> Task:
        self._review()
        yield from ()

    def _is_lost(self, leader: Copy) -> bool:
        """Silent, or cut off from most of the shard. The store's callers break a tie."""
        world, copies = self._world, self._shard.copies
        if not leader.node.responsive or not world.partitions:
            return not leader.node.responsive
        cut_off = sum(not world.reachable(copy.node, leader.node) for copy in copies)
        callers = [
            node
            for name in world.callers.get(self._store.name, ())
            for node in (
                [world.clients[name].node]
                if name in world.clients
                else world.components[name].nodes
            )
        ]
        unheard = not any(world.reachable(node, leader.node) for node in callers)
        return 2 * cut_off + unheard > len(copies)

    def _heir(self) -> Copy | None:
        """The replica with the longest log. Only `async` settles for less than was acknowledged."""
        least = 0 if self._store.replication.mode == "async" else self._shard.acknowledged
        fit = [c for c in self._shard.followers if c.received >= least and not self._is_lost(c)]
        return max(fit, key=lambda copy: (copy.received, copy.applied), default=None)

    def _fail_over(self, heir: Copy) -> None:
        store, recorder = self._store, self._world.recorder
        for entry in self._shard.promote(heir):
            # A row that a migration had carried off lives on there.
            if store.held(entry.key) < entry.row.version:
                self._world.audit.revoked(store.name, entry.write)
        recorder.counter(store.name, "failovers").add(self._env.now)
        recorder.mark(f"failover to {heir.node.name}", self._env.now)
        store.disturbed.send()
