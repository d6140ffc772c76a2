"""How a store serves the statements of transactions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sim.components.store.index import Scan
from sim.components.store.locks import Txn
from sim.components.store.replica import Replica
from sim.components.store.scans import Scans
from sim.components.store.serving import ReplicaServices
from sim.components.store.shard import Shard
from sim.kernel import Work
from sim.model.data import Write
from sim.model.service import FAILED, OK, Reply, Request, Service

if TYPE_CHECKING:
    from sim.components.store.model import Store


@dataclass(slots=True, eq=False)
class Statement:
    txn: Txn
    verb: Literal["get", "lock", "write", "scan", "commit", "rollback"]
    write: Write | None = None
    scan: Scan | None = None
    reply: Reply | None = None
    """Kept for a retry or a hedge, so that no statement is executed twice."""

    @property
    def inserts(self) -> bool:
        """Whether it makes an absent row, which is the only way to lock one."""
        value = self.write and self.write.applied_to(None)
        return value is not None and not isinstance(value, Reply)


class Statements:
    """A statement costs what it would outside a transaction, and a commit one more write."""

    def __init__(self, store: Store, reads: Iterator[float], writes: Iterator[float]) -> None:
        self._store = store
        self._locks = store.locks
        self._reads = reads
        self._writes = writes
        self._primaries = ReplicaServices(store, self._in_transaction)
        self._scans = Scans(store, reads)

    def serve(self, request: Request) -> Work[Reply]:
        """Takes a statement, or a range query outside any transaction."""
        if type(request.payload) is Scan:
            return self._scans.serve(request)
        return self._primaries.at_primary(self._store.replica_set(request.key)[0], request)

    def _in_transaction(self, shard: Shard, replica: Replica) -> Service:
        store, locks, cores = self._store, self._locks, replica.node.processor

        def is_open(txn: Txn, key: Hashable) -> bool:
            if store.is_sharded and not store.owns(shard, key):
                locks.end(txn)
            return locks.is_open_at(txn, shard, replica)

        def call(request: Request) -> Work[Reply]:
            statement: Statement = request.payload
            txn, key, verb = statement.txn, request.key, statement.verb
            if verb == "rollback":
                locks.end(txn)
                return OK
            if not statement.reply and is_open(txn, key):
                txn.committing |= verb == "commit"
                if verb in ("lock", "write") and (store.has_row(shard, key) or statement.inserts):
                    yield from locks.acquire(txn, key, request)
            if not statement.reply and not txn.over:
                yield cores.run(self._seconds(statement, replica), request)
                if refusal := cores.release():
                    txn.committing = txn.rows is not None
                    is_open(txn, key)  # Its client may have gone meanwhile.
                    return refusal
                if not statement.reply and is_open(txn, key):
                    statement.reply = self._execute(statement, key, shard)
            if verb == "commit" and statement.reply:
                return (yield from self._finish(txn, shard, replica, request))
            # The victim of a deadlock is answered, so that its statement is not tried again.
            return statement.reply or (Reply(status=409) if txn.deadlocked else FAILED)

        return call

    def _seconds(self, statement: Statement, replica: Replica) -> float:
        if statement.scan:
            return self._scans.seconds(statement.scan, replica, statement.txn.writes)
        if statement.verb == "commit" and not statement.txn.writes:
            return 0.0
        return next(self._reads if statement.verb in ("get", "lock") else self._writes)

    def _execute(self, statement: Statement, key: Hashable, shard: Shard) -> Reply:
        store, txn = self._store, statement.txn
        if statement.scan:
            return Reply("served", 0, self._scans.rows(statement.scan, shard.primary, txn.writes))
        if statement.verb == "commit":
            txn.rows, first = {}, shard.end
            for each, write in txn.writes.items():
                txn.rows[each] = Reply("served", next(store.world.versions), write.value)
                store.commit(shard, each, txn.rows[each], write)
            shard.bind(first)
            return OK
        row = shard.primary.rows.get(key, OK) if statement.verb == "get" else shard.latest(key)
        if key in txn.writes:
            row = Reply("served", row.version, txn.writes[key].value)
        if statement.write is None:
            return row
        value = statement.write.applied_to(row.value)
        if isinstance(value, Reply):
            return value
        txn.writes[key] = Write(value)
        return Reply("served", 0, value)

    def _finish(self, txn: Txn, shard: Shard, replica: Replica, request: Request) -> Work[Reply]:
        """Locks are held until the commit is on as many replicas as the mode asks."""
        if txn.replica is not replica or not shard.is_led_by(replica):
            return FAILED
        acknowledged = not txn.writes or (yield from self._store.acknowledge(shard, request))
        self._locks.end(txn)
        return OK if acknowledged else FAILED
