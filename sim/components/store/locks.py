"""Open transactions, and the row locks that they hold and wait for."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import count
from typing import TYPE_CHECKING, Any

from sim.kernel import Signal, Task, Work
from sim.model.data import Write
from sim.model.locks import Locks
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
        self.turn = 0
        """Orders those that want the same row."""
        self.abandoned = self.committing = self.deadlocked = self.over = False


class RowLocks:
    """They are in the primary's memory, and last as long as their transactions."""

    def __init__(self, store: ShardedStore[Any]) -> None:
        self._store = store
        self._locks: Locks[Txn] = Locks(store.world, store.resource("row locks"), store.name)
        self.held = self._locks.held
        self._open: dict[Txn, Shard] = {}
        self._clients: set[Node] = set()
        self._turns = count()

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
        claim = self.held.get(key)
        if claim and claim.owner is txn:
            return
        if granted := self._locks.acquire(key, txn, request):
            # Without handlers each transaction is one write, and there can be no cycle.
            if txn.wants is None and self._store.world.handlers:
                txn.turn = next(self._turns)
                self._store.env.start(self._look_for_deadlock(txn, granted))
            txn.wants = key
            yield from granted.wait()
        else:
            txn.held.append(key)

    def _look_for_deadlock(self, txn: Txn, granted: Signal) -> Task:
        """As in PostgreSQL, a waiter looks once, and is itself the victim."""
        store = self._store
        yield store.settings.deadlock_timeout
        if granted.waiters and not txn.over and self._waits_for_itself(txn):
            txn.deadlocked = True
            store.world.recorder.counter(store.name, "deadlocks").add(store.env.now)
            self.end(txn)

    def abandon(self, txn: Txn) -> None:
        """The client has closed the connection."""
        txn.abandoned = True
        if self._is_cut_off(txn):
            self.end(txn)

    def end(self, txn: Txn) -> None:
        """Release its locks. Whatever it has not committed is dropped."""
        txn.over = True
        self._open.pop(txn, None)
        if txn.wants is not None:
            self._locks.withdraw(txn.wants, txn)
            txn.wants = None
        while txn.held:
            if successor := self._locks.release(key := txn.held.pop()):
                successor.wants = None
                successor.held.append(key)

    def _waits_for_itself(self, txn: Txn) -> bool:
        """Each waits for its row's owner, and for all who asked for that row before it."""
        chain, last = set[Txn](), txn
        while last.wants is not None and last not in chain:
            chain.add(last)
            last = self.held[last.wants].owner
            if last.wants == txn.wants and last.turn >= txn.turn:
                return True
        return False

    def _is_cut_off(self, txn: Txn) -> bool:
        """Whether the primary can tell that the client has gone. A commit goes on regardless."""
        gone = txn.abandoned or txn.client.crashes != txn.client_crashes
        if not gone or txn.committing:
            return False
        return not txn.replica or self._store.world.network.reaches(txn.client, txn.replica.node)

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
