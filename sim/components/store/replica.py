"""One node's replica of a shard."""

import math
from collections.abc import Hashable
from functools import cached_property
from heapq import heappop, heappush
from itertools import count
from typing import Any, cast

from sim.kernel import Signal, Task, Work
from sim.model.node import Node
from sim.model.resources import Resource
from sim.model.service import OK, PACED, Reply, Request
from sim.recording.resources import ResourceInfo

BACKGROUND = Request(cast(Any, None), 0.0, None, None, PACED)
"""Stands for a store's own work, which no client waits for."""


def newest(rows: list[Reply]) -> Reply:
    best = rows[0]
    for row in rows:  # Of so few, quicker than `max` with a key.
        if row.version > best.version:
            best = row
    return best


class Replica:
    """Its rows and its place in the shard's log. Both are on disk, so that a crash keeps them.

    Only rows that have been written are held. A position counts the log's entries from 0.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.rows: dict[Hashable, Reply] = {}
        self.received = self.applied = 0
        self.confirmed = 0
        """The position that the primary knows it to have reached."""
        self.linked = False
        """Whether it follows the primary, and can hear it."""
        self.linked_at = -math.inf
        self.catch_up_to = 0
        self.awaited = True
        """Whether synchronous writes count on it."""
        self.arrivals = Signal(node.env)
        self._readers: list[tuple[int, int, Task]] = []
        self._order = count()

    @cached_property
    def apply_thread(self) -> Resource:
        """Its jobs are the log's entries, which count from when they were committed."""
        node = self.node
        shards = (f"{node.owner}.shards",)
        info = ResourceInfo("apply thread", node.owner, "", shards, node.owner, awaited=False)
        return node.add(Resource(node.recorder, info, node.name, 1))

    def is_linked_since(self, time: float) -> bool:
        """Whether a message that set out over the link made at `time` still has that link."""
        return self.linked and self.linked_at == time

    def keep(self, key: Hashable, row: Reply) -> None:
        """The newer row wins."""
        if row.version > self.rows.get(key, OK).version:
            self.rows[key] = row

    def work(self, seconds: float) -> Work[Reply]:
        """Background work, which queues for a core like a call."""
        return self.node.supervise(self.node.compute(seconds, BACKGROUND))

    def reach(self, position: int) -> Work[None]:
        """Wait until it has applied this much, or until a node or a link of the shard changes."""
        heappush(self._readers, (position, next(self._order), self.node.env.task))
        yield None

    def wake_readers(self, up_to: float) -> None:
        while self._readers and self._readers[0][0] <= up_to:
            self.node.env.wake(heappop(self._readers)[2])

    def waiting_readers(self) -> int:
        return len(self._readers)
