"""How a store serves range queries."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from sim.kernel import Work, fusible
from sim.model.data import Write
from sim.model.service import FAILED, OK, Reply, Request, Service
from sim.model.store.copy import Copy
from sim.model.store.index import Scan
from sim.model.store.keeper import AtNodes
from sim.model.store.reads import reading_at_shard
from sim.model.store.shard import Shard

if TYPE_CHECKING:
    from sim.model.store.database import Store

Own = Mapping[Hashable, Write] | None
"""The writes of the transaction that asks."""


class Scans:
    """A range costs by what it holds as the work begins, and gives what it holds at the end."""

    def __init__(self, store: Store, reads: Iterator[float]) -> None:
        self._store = store
        self._reads = reads
        self.at_shard = reading_at_shard(
            store, store.settings.read_from, AtNodes(store, self._scanning)
        )

    def seconds(self, scan: Scan, copy: Copy, own: Own) -> float:
        store, settings = self._store, self._store.settings
        rows = (settings.rows or store.index.size(scan.prefix[0])) / len(store.shards)
        examined = (math.log2(rows) if rows > 1 else 0.0) + len(self.rows(scan, copy, own))
        return next(self._reads) + examined * (settings.per_row or 0.0)

    def rows(self, scan: Scan, copy: Copy, own: Own) -> list[tuple[Any, Any]]:
        """What `copy` holds, under `own`. Deleted keys that it passes leave the index."""
        index, wanted = self._store.index, scan.limit
        keys = index.within(scan, own or ())
        rows: list[tuple[Any, Any]] = []
        deleted = []
        while batch := [*islice(keys, wanted)]:
            held: Mapping[Hashable, Reply | Write] = copy.rows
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

    @fusible
    def _scanning(self, shard: Shard, copy: Copy) -> Service:
        store, node = self._store, copy.node

        def call(request: Request) -> Work[Reply]:
            shard.calls += 1
            if copy is shard.primary and not shard.is_led_by(copy):
                return FAILED
            scan = request.payload
            reply = yield from node.compute(self.seconds(scan, copy, None), request)
            if not reply.ok:
                return reply
            if (home := store.homes(request.key)[0]) is not shard:
                return (yield from self.at_shard(home, request))
            return Reply("served", 0, self.rows(scan, copy, None))

        return call

    def _is_deleted(self, key: Hashable, row: Reply | Write) -> bool:
        """Whether `row` is the key's newest, has no value, and is on every copy."""
        if row.value is not None or isinstance(row, Write):
            return False
        copies = self._store.homes(key)[0].copies
        oldest = min(copy.rows.get(key, OK).version for copy in copies)
        return oldest == self._store.held(key) == row.version
