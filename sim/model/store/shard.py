"""A primary, its replicas, and the log between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any

from sim.kernel import Race, Signal, Task, Work
from sim.model.data import Write
from sim.model.service import FAILED, OK, Reply, Request
from sim.model.store.copy import Copy
from sim.model.troubles import added_delay

if TYPE_CHECKING:
    from sim.model.store.keeper import Keeper


_ENTRIES_BETWEEN_TRIMS = 32
_ENOUGH: dict[str, Callable[[list[int]], int]] = {"sync": min, "semi_sync": max}
"""From the positions that the replicas have confirmed to the one that may be acknowledged."""


@dataclass(slots=True)
class Entry:
    key: Hashable
    row: Reply
    at: float
    write: Write
    commit_end: int
    """The position after the last entry of its transaction."""


class Shard:
    """The primary shows a write to readers only once the mode lets it be acknowledged.

    The log keeps what any copy has yet to apply, unless that copy is gone for good.
    """

    def __init__(self, store: Keeper[Any], label: str) -> None:
        self._store = store
        self._env = store.env
        self._mode = store.replication.mode
        self._enough = _ENOUGH.get(self._mode)
        self.label = label
        self.name = f"{store.name}/{label}"
        self.calls, self.even_calls = 0, 0.0
        self.followers: list[Copy] = []
        self.readers: list[Copy] = []
        """The followers that reads may go to."""
        self.end = self.acknowledged = 0
        self.watchers: list[Callable[[], None]] = []
        """Called when a node or a link has changed."""
        self._log: dict[int, Entry] = {}
        self._start = self._opens_at = 0
        self._unshown: dict[Hashable, Reply] = {}
        self._writers: deque[tuple[int, Race[Reply]]] = deque()
        self._news = Signal(self._env)
        self._made: list[Copy] = []
        self.primary = self._make(label)

    @property
    def copies(self) -> list[Copy]:
        return [self.primary, *self.followers]

    def is_led_by(self, copy: Copy) -> bool:
        """A new primary takes no calls until it has applied all that it had received."""
        return copy is self.primary and copy.applied >= self._opens_at

    def latest(self, key: Hashable) -> Reply:
        """The newest row that is committed, whether or not readers are shown it yet."""
        row = self.primary.rows.get(key, OK)
        if self._unshown and (unshown := self._unshown.get(key, OK)).version > row.version:
            return unshown
        return row

    def safe(self, key: Hashable) -> int:
        """The version that a key keeps whichever replica takes over."""
        version = self.primary.rows.get(key, OK).version
        for copy in self.followers:
            if not copy.node.gone:
                version = min(version, copy.rows.get(key, OK).version)
        return version

    def written_keys(self) -> list[Hashable]:
        return [*self.primary.rows, *self._unshown]

    def append(self, key: Hashable, row: Reply, write: Write) -> None:
        if not self.followers:
            self.primary.keep(key, row)
            return
        position = self.end
        if not position % _ENTRIES_BETWEEN_TRIMS:
            self._trim()
        self._log[position] = Entry(key, row, self._env.now, write, position + 1)
        self.end = position + 1
        self._unshown[key] = row
        self._release()
        self._news.send()

    def bind(self, first: int) -> None:
        """Have the entries from `first` on, just appended, arrive and be applied all or none."""
        for position in range(max(first, self._start), self.end):
            self._log[position].commit_end = self.end

    def install(self, key: Hashable, row: Reply) -> None:
        """Give every copy a row that a migration has brought."""
        for copy in self.copies:
            copy.keep(key, row)

    def replicated(self, request: Request) -> Work[Reply]:
        """Wait until all that is committed may be acknowledged. Fails if the primary is deposed."""
        race: Race[Reply] = Race(self._env)
        self._writers.append((self.end, race))
        if request.trace is not None:
            request.trace.enter(self._store.name, "wait")
        yield None
        return race.outcome

    def set_replicas(self, replicas: int) -> None:
        """A new replica starts from a snapshot of the primary."""
        for copy in self.followers[replicas:]:
            self.followers.remove(copy)
            self.drop(copy)
        while len(self.followers) < replicas:
            spare = (each for each in self._made if each not in self.copies)
            copy = next(spare, None) or self._make(f"{self.label}/{len(self._made)}")
            copy.rows.clear()
            copy.rows.update(self.primary.rows)
            copy.received = copy.applied = copy.confirmed = self.primary.applied
            copy.awaited, copy.linked = True, False
            self.followers.append(copy)
        self.review()

    def set_in_service(self, in_service: bool) -> None:
        for copy in self._made:
            copy.node.set_in_service(in_service and copy in self.copies)

    def review(self) -> None:
        """Take in a crash, a pause or a partition, or the end of one."""
        primary, world = self.primary.node, self._store.world
        for copy in self._made:
            follows = copy in self.followers and primary.responsive and copy.node.responsive
            was_linked, copy.linked = copy.linked, follows and world.reachable(primary, copy.node)
            if copy.linked and not was_linked:
                copy.linked_at, copy.catch_up_to = self._env.now, self.end
                self._report(copy)
            self._readmit(copy)
            copy.wake_readers(inf)
        self._release()
        self._news.send()
        for watcher in self.watchers:
            watcher()

    def drop(self, copy: Copy) -> None:
        """Neither wait for a replica nor read from it, until it has caught up again."""
        copy.awaited = False
        if copy in self.readers:
            self.readers.remove(copy)
        copy.wake_readers(inf)
        self._release()

    def promote(self, heir: Copy) -> list[Entry]:
        """Make a replica the primary. Gives the entries that it lacked, which all copies undo."""
        deposed, cut = self.primary, heir.received
        lost = [self._log.pop(position) for position in range(cut, self.end)]
        self.primary, self.end, self._opens_at = heir, cut, cut
        self.acknowledged = min(self.acknowledged, cut)
        self.followers = [*(each for each in self.followers if each is not heir), deposed]
        self.readers = [each for each in self.readers if each is not heir]
        self._unshown = {
            self._log[position].key: self._log[position].row
            for position in range(heir.applied, cut)
        }
        deposed.received, deposed.confirmed, deposed.awaited = cut, 0, False
        for copy in self.followers:
            copy.received, copy.applied = min(copy.received, cut), min(copy.applied, cut)
            copy.confirmed, copy.linked = min(copy.confirmed, cut), False
            for entry in lost:
                copy.rows[entry.key] = self.latest(entry.key)
                if not copy.rows[entry.key].version:
                    del copy.rows[entry.key]
            copy.arrivals.send()
        while self._writers:
            self._writers.popleft()[1].settle(FAILED)
        self.review()
        return lost

    def unapplied(self) -> Iterator[tuple[Copy, range]]:
        """What each copy that is running has yet to apply."""
        for copy in self.copies:
            if copy.node.responsive:
                yield (
                    copy,
                    range(copy.applied, self._opens_at if copy is self.primary else self.end),
                )

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield self.primary.node.name, len(self._writers)
        for copy in self.followers:
            yield copy.node.name, copy.received - copy.applied + copy.waiting_readers()

    def settled(self) -> bool:
        return not any(
            behind and (copy.linked or copy is self.primary) for copy, behind in self.unapplied()
        )

    def finish(self) -> None:
        """What a running replica never got has lagged without end."""
        for _, behind in self.unapplied():
            for position in behind:
                self._store.replicated.add(self._log[position].at)

    def _make(self, label: str) -> Copy:
        copy = Copy(self._store.make_node(self, label))
        copy.node.watchers.append(self.review)
        self._made.append(copy)
        self._env.start(self._receive(copy))
        self._env.start(self._apply(copy))
        return copy

    def _receive(self, copy: Copy) -> Task:
        """Entries arrive in order. Those under way when the link breaks are sent again."""
        env, log, delays = self._env, self._log, self._store.write_delays
        while True:
            if not copy.linked or copy.received == self.end:
                yield from self._news.wait()
                continue
            linked_at, sent_at = copy.linked_at, log[copy.received].at
            due = (sent_at if sent_at > linked_at else linked_at) + next(delays)
            if copy.node.troubles:
                due += added_delay(copy.node)
            if due > env.now:
                yield due - env.now
            if copy.linked and copy.linked_at == linked_at and copy.received < self.end:
                copy.received = log[copy.received].commit_end
                copy.arrivals.send()
                if self._mode == "semi_sync":
                    self._report(copy)

    def _apply(self, copy: Copy) -> Task:
        node = copy.node
        while True:
            if copy.applied >= copy.received or not self._is_member(copy):
                yield from copy.arrivals.wait()
            elif not node.responsive:
                yield from node.until_responsive()
            else:
                entries = self._log[copy.applied].commit_end - copy.applied
                reply = yield from copy.work(sum(islice(self._store.applies, entries)))
                if reply.ok and copy.applied < copy.received and self._is_member(copy):
                    self._apply_next(copy)

    def _is_member(self, copy: Copy) -> bool:
        return copy in self.followers or copy is self.primary

    def _apply_next(self, copy: Copy) -> None:
        end = self._log[copy.applied].commit_end
        while copy.applied < end:
            entry = self._log[copy.applied]
            copy.keep(entry.key, entry.row)
            copy.applied += 1
            self._store.record_lag(entry.at)
        copy.wake_readers(end)
        if copy is self.primary:
            self._release()
        elif self._mode == "sync":
            self._report(copy)
        self._readmit(copy)

    def _report(self, copy: Copy) -> None:
        position = copy.received if self._mode == "semi_sync" else copy.applied
        if self._enough and copy.linked and position > copy.confirmed:
            due = self._env.now + next(self._store.delays)
            self._env.wake_at(due, self._confirm(copy, position, copy.linked_at))

    def _confirm(self, copy: Copy, position: int, linked_at: float) -> Task:
        if copy.linked and copy.linked_at == linked_at and position > copy.confirmed:
            copy.confirmed = position
            self._release()
        yield from ()

    def _readmit(self, copy: Copy) -> None:
        if copy.linked and copy not in self.readers:
            copy.awaited |= copy.applied >= max(copy.received, copy.catch_up_to)
            if copy.awaited and (self._mode != "sync" or copy.applied >= self.acknowledged):
                self.readers.append(copy)

    def _release(self) -> None:
        """Show and acknowledge the writes that are on as many replicas as the mode asks."""
        primary, position = self.primary, self.end
        if primary.applied < self._opens_at or not primary.node.responsive:
            return
        if self._enough and (confirmed := [c.confirmed for c in self.followers if c.awaited]):
            position = self._enough(confirmed)
        while primary.applied < position:
            entry = self._log[primary.applied]
            primary.keep(entry.key, entry.row)
            primary.applied += 1
            if self._unshown.get(entry.key) is entry.row:
                del self._unshown[entry.key]
        if position > self.acknowledged:
            self.acknowledged = position
        while self._writers and self._writers[0][0] <= self.acknowledged:
            self._writers.popleft()[1].settle(OK)

    def _trim(self) -> None:
        applied = self.primary.applied
        for copy in self.followers:
            if copy.applied < applied and not copy.node.gone:
                applied = copy.applied
        while self._start < applied:
            del self._log[self._start]
            self._start += 1
