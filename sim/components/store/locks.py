"""Open transactions, and the row locks that they hold and wait for."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from sim.kernel import Signal, Task, Work
from sim.model.data import Write
from sim.model.node import Node
from sim.model.service import Reply, Request

if TYPE_CHECKING:
    from sim.components.store.replica import Replica
    from sim.components.store.shard import Shard
    from sim.components.store.sharded import ShardedStore


class Txn:
    """A transaction, as both ends of its connection know it."""

    def __init__(self, client: Node) -> None:
        self.client = client
        self.client_crashes = client.crashes
        self.replica: Replica | None = None
        """The primary where it began."""
        self.writes: dict[Hashable, Write] = {}
        self.rows: dict[Hashable, Reply] | None = None
        """What it has committed."""
        self.held: list[Hashable] = []
        self.wants: Hashable | None = None
        self.abandoned = self.committing = self.deadlocked = self.over = False


class RowLocks:
    """Exclusive locks, given in order of asking. They are in the primary's memory."""

    def __init__(self, store: ShardedStore[Any]) -> None:
        self._store = store
        self.owners: dict[Hashable, Txn] = {}
        self.waiting = 0
        self._queues: dict[Hashable, OrderedDict[Txn, Signal]] = {}
        self._open: dict[Txn, Shard] = {}
        self._clients: set[Node] = set()

    def is_open_at(self, txn: Txn, shard: Shard, replica: Replica) -> bool:
        """Begins it if it is new. One that finds itself anywhere else is rolled back."""
        if txn.replica is None and not txn.over:
            txn.replica = replica
            self._open[txn] = shard
            if txn.client not in self._clients:
                self._follow(txn.client)
        if txn.replica is not replica or not shard.is_led_by(replica) or self._is_cut_off(txn):
            self.end(txn)
        return not txn.over

    def acquire(self, txn: Txn, key: Hashable, request: Request) -> Work[None]:
        """Ends with the lock held, or with the transaction over."""
        owner = self.owners.get(key)
        if owner is None:
            self._give(txn, key)
        elif owner is not txn:
            if self._waits_for(owner, txn):
                txn.deadlocked = True
                store = self._store
                store.world.recorder.counter(store.name, "deadlocks").add(store.env.now)
                self.end(txn)
                return
            if txn.wants is None:
                txn.wants = key
                self._queues.setdefault(key, OrderedDict())[txn] = Signal(self._store.env)
                self.waiting += 1
            if request.trace is not None:
                request.trace.enter(self._store.name, "lock")
            yield from self._queues[txn.wants][txn].wait()

    def abandon(self, txn: Txn) -> None:
        """The client has closed the connection."""
        txn.abandoned = True
        if self._is_cut_off(txn):
            self.end(txn)

    def end(self, txn: Txn) -> None:
        """Release its locks. Whatever it has not committed is dropped."""
        txn.over = True
        self._open.pop(txn, None)
        self._stop_waiting(txn)
        while txn.held:
            key = txn.held.pop()
            del self.owners[key]
            if key in self._queues:
                successor = next(iter(self._queues[key]))
                self._stop_waiting(successor)
                self._give(successor, key)

    def _give(self, txn: Txn, key: Hashable) -> None:
        self.owners[key] = txn
        txn.held.append(key)

    def _stop_waiting(self, txn: Txn) -> None:
        if txn.wants is not None:
            self._queues[txn.wants].pop(txn).send()
            if not self._queues[txn.wants]:
                del self._queues[txn.wants]
            txn.wants = None
            self.waiting -= 1

    def _waits_for(self, one: Txn, other: Txn) -> bool:
        while one.wants is not None and one is not other:
            one = self.owners[one.wants]
        return one is other

    def _is_cut_off(self, txn: Txn) -> bool:
        """Whether the primary can tell that the client has gone. A commit goes on regardless."""
        gone = txn.abandoned or txn.client.crashes != txn.client_crashes
        return (
            gone
            and not txn.committing
            and (txn.replica is None or self._store.world.reachable(txn.client, txn.replica.node))
        )

    def _follow(self, client: Node) -> None:
        if not self._clients:
            self._store.env.start(self._follow_store())
        if client not in self._clients:
            self._clients.add(client)
            client.watchers.append(self._review)

    def _follow_store(self) -> Task:
        for node in self._store.nodes:
            self._follow(node)
        while True:
            yield from self._store.topology_changed.wait()
            self._review()

    def _review(self) -> None:
        for txn, shard in list(self._open.items()):
            if txn.replica is not shard.primary or shard.primary.node.down or self._is_cut_off(txn):
                self.end(txn)
