"""How a store serves range queries."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from sim.components.store.index import Scan
from sim.components.store.reads import reading_at_shard
from sim.components.store.replica import Replica
from sim.components.store.serving import MOVED, ReplicaServices, at_owner
from sim.components.store.shard import Shard
from sim.kernel import Work
from sim.model.data import Write
from sim.model.service import OK, Reply, Request, Service

if TYPE_CHECKING:
    from sim.components.store.model import Store

Own = Mapping[Hashable, Write] | None
"""The writes of the transaction that asks."""


class Scans:
    """A range costs by what it holds as the work begins, and gives what it holds at the end."""

    def __init__(self, store: Store, reads: Iterator[float]) -> None:
        self._store = store
        self._reads = reads
        services = ReplicaServices(store, self._scanning)
        self.serve = at_owner(store, reading_at_shard(store, store.settings.read_from, services))

    def seconds(self, scan: Scan, replica: Replica, own: Own) -> float:
        store, settings = self._store, self._store.settings
        rows = (settings.rows or store.index.size(scan.prefix[0])) / len(store.shards)
        examined = (math.log2(rows) if rows > 1 else 0.0) + len(self.rows(scan, replica, own))
        return next(self._reads) + examined * (settings.per_row or 0.0)

    def rows(self, scan: Scan, replica: Replica, own: Own) -> list[tuple[Any, Any]]:
        """What `replica` holds, under `own`. Deleted keys that it passes leave the index."""
        index, wanted = self._store.index, scan.limit
        keys = index.within(scan, own or ())
        rows: list[tuple[Any, Any]] = []
        deleted = []
        while batch := [*islice(keys, wanted)]:
            held: Mapping[Hashable, Reply | Write] = replica.rows
            if own:
                held = {key: own.get(key) or held.get(key, OK) for key in batch}
            found = [
                (key, value) for key in batch if (value := held.get(key, OK).value) is not None
            ]
            rows += found
            if len(found) == len(batch):
                break
            wanted -= len(found)
            deleted += [key for key in batch if self._is_deleted(key, held.get(key, OK))]
        for key in deleted:
            index.remove(key)
        return rows

    def _scanning(self, shard: Shard, replica: Replica) -> Service:
        store, node = self._store, replica.node

        def call(request: Request) -> Work[Reply]:
            scan = request.payload
            reply = yield from node.compute(self.seconds(scan, replica, None), request)
            if not reply.ok:
                return reply
            if not store.owns(shard, request.key):
                return MOVED
            return Reply("served", 0, self.rows(scan, replica, None))

        return call

    def _is_deleted(self, key: Hashable, row: Reply | Write) -> bool:
        """Whether `row` is the key's newest, has no value, and is on every replica."""
        if row.value is not None or isinstance(row, Write):
            return False
        replicas = self._store.replica_set(key)[0].replicas
        oldest = min(replica.rows.get(key, OK).version for replica in replicas)
        return oldest == self._store.held(key) == row.version
