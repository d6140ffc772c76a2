"""How a store serves range queries, and the statements of transactions."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from heapq import merge
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal

from sim.kernel import Work
from sim.model.data import Write
from sim.model.service import FAILED, OK, Reply, Request, Service
from sim.model.store.copy import Copy
from sim.model.store.index import Index, Scan
from sim.model.store.keeper import AtNodes
from sim.model.store.locks import Txn
from sim.model.store.reads import reading_at_shard
from sim.model.store.shard import Shard

if TYPE_CHECKING:
    from sim.model.store.database import Store


@dataclass(slots=True, eq=False)
class Statement:
    txn: Txn
    verb: Literal["get", "lock", "write", "scan", "commit", "rollback"]
    write: Write | None = None
    scan: Scan | None = None
    reply: Reply | None = None
    """Kept for a retry or a hedge, so that no statement is executed twice."""


class Statements:
    """A statement costs what it would outside a transaction, and a commit one more write."""

    def __init__(self, store: Store, reads: Iterator[float], writes: Iterator[float]) -> None:
        self._store = store
        self._locks = store.locks
        self._reads = reads
        self._writes = writes
        self._primaries = AtNodes(store, self._in_transaction)
        self._scan_at = reading_at_shard(
            store, store.settings.read_from, AtNodes(store, self._scanning)
        )

    def serve(self, request: Request) -> Work[Reply]:
        shard = self._store.homes(request.key)[0]
        if isinstance(request.payload, Scan):
            return self._scan_at(shard, request)
        return self._primaries[shard.primary](request)

    def _scanning(self, shard: Shard, copy: Copy) -> Service:
        def call(request: Request) -> Work[Reply]:
            shard.calls += 1
            if copy is shard.primary and not shard.is_led_by(copy):
                return FAILED
            scan = request.payload
            reply = yield from copy.node.compute(self._scan_seconds(scan, copy, {}), request)
            if reply.ok and (home := self._store.homes(request.key)[0]) is not shard:
                return (yield from self._scan_at(home, request))
            return Reply(value=self._rows(scan, copy, {})) if reply.ok else reply

        return call

    def _scan_seconds(self, scan: Scan, copy: Copy, own: Mapping[Hashable, Write]) -> float:
        store = self._store
        rows = (store.settings.rows or store.index.size(scan.prefix[0])) / len(store.shards)
        examined = math.log2(max(rows, 1)) + len(self._rows(scan, copy, own))
        return next(self._reads) + examined * (store.settings.per_row or 0.0)

    def _rows(self, scan: Scan, copy: Copy, own: Mapping[Hashable, Write]) -> list[tuple[Any, Any]]:
        """What `copy` holds, under a transaction's `own` writes."""
        store, held, limit = self._store, copy.rows, scan.limit
        keys = store.index.within(scan)
        if own:
            written = Index()
            for key in own:
                if type(key) is tuple:
                    written.add(key)
            both = merge(keys, written.within(scan), reverse=scan.reverse)
            keys = (key for key, _ in groupby(both))
        rows: list[tuple[Any, Any]] = []
        deleted = []
        for key in keys:
            if len(rows) == limit:
                break
            value = (own[key] if own and key in own else held.get(key, OK)).value
            if value is not None:
                rows.append((key, value))
            elif key not in own and self._is_everywhere(key, held.get(key, OK).version):
                deleted.append(key)
        for key in deleted:
            store.index.remove(key)
        return rows

    def _is_everywhere(self, key: Hashable, version: int) -> bool:
        """Whether this is the key's newest version, and every copy has it."""
        copies = self._store.homes(key)[0].copies
        oldest = min(copy.rows.get(key, OK).version for copy in copies)
        return oldest == self._store.held(key) == version

    def _in_transaction(self, shard: Shard, copy: Copy) -> Service:
        store, locks = self._store, self._locks

        def is_open(txn: Txn, key: Hashable) -> bool:
            if store.homes(key)[0] is not shard:
                locks.end(txn)
            return locks.is_open_at(txn, shard, copy)

        def call(request: Request) -> Work[Reply]:
            statement: Statement = request.payload
            txn, key, verb = statement.txn, request.key, statement.verb
            shard.calls += 1
            if verb == "rollback":
                locks.end(txn)
                return OK
            if not statement.reply and is_open(txn, key):
                txn.committing |= verb == "commit"
                if verb in ("lock", "write"):
                    yield from locks.acquire(txn, key, request)
            if not statement.reply and not txn.over:
                work = yield from copy.node.compute(self._seconds(statement, copy), request)
                if not work.ok:
                    txn.committing = txn.rows is not None
                    is_open(txn, key)  # Its client may have gone meanwhile.
                    return work
                if not statement.reply and is_open(txn, key):
                    statement.reply = self._execute(statement, key, shard)
            if verb == "commit" and statement.reply:
                return (yield from self._finish(txn, shard, copy, request))
            # The victim of a deadlock is answered, so that its statement is not tried again.
            return statement.reply or (Reply(status=409) if txn.deadlocked else FAILED)

        return call

    def _seconds(self, statement: Statement, copy: Copy) -> float:
        if statement.scan:
            return self._scan_seconds(statement.scan, copy, statement.txn.writes)
        if statement.verb == "commit" and not statement.txn.writes:
            return 0.0
        return next(self._reads if statement.verb in ("get", "lock") else self._writes)

    def _execute(self, statement: Statement, key: Hashable, shard: Shard) -> Reply:
        store, txn = self._store, statement.txn
        if statement.scan:
            return Reply(value=self._rows(statement.scan, shard.primary, txn.writes))
        if statement.verb == "commit":
            txn.rows, first = {}, shard.end
            for each, write in txn.writes.items():
                txn.rows[each] = Reply("served", next(store.world.versions), write.value)
                store.commit(shard, each, txn.rows[each], write)
            shard.bind(first)
            return OK
        row = shard.primary.rows.get(key, OK) if statement.verb == "get" else shard.latest(key)
        if key in txn.writes:
            row = Reply(version=row.version, value=txn.writes[key].value)
        if statement.write is None:
            return row
        value = statement.write.applied_to(row.value)
        if isinstance(value, Reply):
            return value
        txn.writes[key] = Write(value)
        return Reply(value=value)

    def _finish(self, txn: Txn, shard: Shard, copy: Copy, request: Request) -> Work[Reply]:
        """Locks are held until the commit is on as many replicas as the mode asks."""
        if txn.place != (shard, copy) or not shard.is_led_by(copy):
            return FAILED
        acknowledged = not txn.writes or (yield from self._store.acknowledge(shard, request))
        self._locks.end(txn)
        return OK if acknowledged else FAILED
