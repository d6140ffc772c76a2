"""A primary, its replicas, and the log between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any

from sim.components.store.replica import Replica
from sim.kernel import Race, Signal, Task, Work
from sim.model.data import Write
from sim.model.service import FAILED, OK, Reply, Request

if TYPE_CHECKING:
    from sim.components.store.sharded import ShardedStore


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

    The log keeps what any replica has yet to apply, unless that replica is gone for good.
    """

    def __init__(self, store: ShardedStore[Any], label: str) -> None:
        self._store = store
        self._env = store.env
        self._mode = store.replication.mode
        self._enough = _ENOUGH.get(self._mode)
        self.label = label
        self.name = f"{store.name}/{label}"
        self.calls, self.even_calls = 0, 0.0
        self.followers: list[Replica] = []
        self.readers: list[Replica] = []
        """The followers that reads may go to."""
        self.end = self.acknowledged = 0
        self.watchers: list[Callable[[], None]] = []
        """Called when a node or a link has changed."""
        self._log: dict[int, Entry] = {}
        self._start = 0
        self.opens_at = 0
        """The position that the primary must have applied before it takes calls."""
        self._unshown: dict[Hashable, Reply] = {}
        self._writers: deque[tuple[int, Race[Reply]]] = deque()
        self._news = Signal(self._env)
        self._made: list[Replica] = []
        self.primary = self._make(label)

    @property
    def replicas(self) -> list[Replica]:
        return [self.primary, *self.followers]

    def is_led_by(self, replica: Replica) -> bool:
        return replica is self.primary and replica.applied >= self.opens_at

    def latest(self, key: Hashable) -> Reply:
        """The newest row that is committed, whether or not readers are shown it yet."""
        row = self.primary.rows.get(key, OK)
        if self._unshown and (unshown := self._unshown.get(key, OK)).version > row.version:
            return unshown
        return row

    def safe(self, key: Hashable) -> int:
        """The version that a key keeps whichever replica takes over."""
        version = self.primary.rows.get(key, OK).version
        for replica in self.followers:
            if not replica.node.gone:
                version = min(version, replica.rows.get(key, OK).version)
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
        """Give every replica a row that a migration has brought."""
        for replica in self.replicas:
            replica.keep(key, row)

    def replicated(self, request: Request) -> Work[Reply]:
        """Wait until all that is committed may be acknowledged. Fails if the primary is demoted."""
        self._store.act("replication.mode")
        race: Race[Reply] = Race(self._env)
        self._writers.append((self.end, race))
        if request.trace is not None:
            request.trace.enter(self._store.name, "wait")
        yield None
        return race.outcome

    def set_replicas(self, replicas: int) -> None:
        """A new replica starts from a snapshot of the primary."""
        for replica in self.followers[replicas:]:
            self.followers.remove(replica)
            self.drop(replica)
        while len(self.followers) < replicas:
            spare = (each for each in self._made if each not in self.replicas)
            replica = next(spare, None) or self._make(f"{self.label}/{len(self._made)}")
            replica.rows.clear()
            replica.rows.update(self.primary.rows)
            replica.received = replica.applied = replica.confirmed = self.primary.applied
            replica.awaited, replica.linked = True, False
            self.followers.append(replica)
        self.review()

    def set_in_service(self, in_service: bool) -> None:
        for replica in self._made:
            replica.node.set_in_service(in_service and replica in self.replicas)

    def review(self) -> None:
        """Take in a crash, a pause or a partition, or the end of one."""
        primary, network = self.primary.node, self._store.world.network
        for replica in self._made:
            follows = replica in self.followers and primary.responsive and replica.node.responsive
            was_linked = replica.linked
            replica.linked = follows and network.reaches(primary, replica.node)
            if replica.linked and not was_linked:
                replica.linked_at, replica.catch_up_to = self._env.now, self.end
                self._report(replica)
            self._readmit(replica)
            replica.wake_readers(inf)
        self._release()
        self._news.send()
        for watcher in self.watchers:
            watcher()

    def drop(self, replica: Replica) -> None:
        """Neither wait for a replica nor read from it, until it has caught up again."""
        replica.awaited = False
        if replica in self.readers:
            self.readers.remove(replica)
        replica.wake_readers(inf)
        self._release()

    def promote(self, successor: Replica) -> list[Entry]:
        """Make a replica the primary. Gives the entries that it lacked, which all replicas undo."""
        demoted, cut = self.primary, successor.received
        lost = [self._log.pop(position) for position in range(cut, self.end)]
        self.primary, self.end, self.opens_at = successor, cut, cut
        self.acknowledged = min(self.acknowledged, cut)
        self.followers = [*(each for each in self.followers if each is not successor), demoted]
        self.readers = [each for each in self.readers if each is not successor]
        self._unshown = {
            self._log[position].key: self._log[position].row
            for position in range(successor.applied, cut)
        }
        demoted.received, demoted.confirmed, demoted.awaited = cut, 0, False
        for replica in self.followers:
            replica.received = min(replica.received, cut)
            replica.applied = min(replica.applied, cut)
            replica.confirmed, replica.linked = min(replica.confirmed, cut), False
            for entry in lost:
                replica.rows[entry.key] = self.latest(entry.key)
                if not replica.rows[entry.key].version:
                    del replica.rows[entry.key]
            replica.arrivals.send()
        while self._writers:
            self._writers.popleft()[1].settle(FAILED)
        self.review()
        return lost

    def unapplied(self) -> Iterator[tuple[Replica, range]]:
        """What each replica that is running has yet to apply."""
        for replica in self.replicas:
            if replica.node.responsive:
                end = self.opens_at if replica is self.primary else self.end
                yield replica, range(replica.applied, end)

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield self.primary.node.name, len(self._writers)
        for replica in self.followers:
            yield replica.node.name, replica.received - replica.applied + replica.waiting_readers()

    def settled(self) -> bool:
        return not any(
            behind and (replica.linked or replica is self.primary)
            for replica, behind in self.unapplied()
        )

    def finish(self) -> None:
        """What a running replica never got has lagged without end."""
        for _, behind in self.unapplied():
            for position in behind:
                self._store.replicated.add(self._log[position].at)

    def _make(self, label: str) -> Replica:
        replica = Replica(self._store.make_node(self, label))
        replica.node.watchers.append(self.review)
        self._made.append(replica)
        self._env.start(self._receive(replica))
        self._env.start(self._apply(replica))
        return replica

    def _receive(self, replica: Replica) -> Task:
        """Entries arrive in order. Those under way when the link breaks are sent again."""
        log, delays, network = self._log, self._store.write_delays, self._store.world.network
        while True:
            if not replica.linked or replica.received == self.end:
                yield from self._news.wait()
                continue
            linked_at, sent_at = replica.linked_at, log[replica.received].at
            arrived = yield from network.stream(
                self.primary.node, replica.node, max(sent_at, linked_at), next(delays)
            )
            if arrived and replica.is_linked_since(linked_at) and replica.received < self.end:
                thread, entry = replica.apply_thread, log[replica.received]
                thread.arrive(thread.account_at(entry.at))
                replica.received = entry.commit_end
                thread.queued.set(replica.received - replica.applied - thread.in_use.value)
                replica.arrivals.send()
                if self._mode == "semi_sync":
                    self._report(replica)

    def _apply(self, replica: Replica) -> Task:
        env, node = self._env, replica.node
        while True:
            if replica.applied >= replica.received or not self._is_member(replica):
                yield from replica.arrivals.wait()
            elif not node.responsive:
                yield from node.until_responsive()
            else:
                thread, entry, began = replica.apply_thread, self._log[replica.applied], env.now
                thread.in_use.set(1)
                thread.queued.set(replica.received - entry.commit_end)
                entries = entry.commit_end - replica.applied
                reply = yield from replica.work(sum(islice(self._store.applies, entries)))
                thread.in_use.set(0)
                if reply.ok and replica.applied < replica.received and self._is_member(replica):
                    thread.charge(thread.begin(thread.account_at(entry.at)), env.now - began)
                    self._apply_next(replica)

    def _is_member(self, replica: Replica) -> bool:
        return replica in self.followers or replica is self.primary

    def _apply_next(self, replica: Replica) -> None:
        end = self._log[replica.applied].commit_end
        while replica.applied < end:
            entry = self._log[replica.applied]
            replica.keep(entry.key, entry.row)
            replica.applied += 1
            self._store.record_lag(entry.at)
        replica.wake_readers(end)
        if replica is self.primary:
            self._release()
        elif self._mode == "sync":
            self._report(replica)
        self._readmit(replica)

    def _report(self, replica: Replica) -> None:
        position = replica.received if self._mode == "semi_sync" else replica.applied
        if self._enough and replica.linked and position > replica.confirmed:
            delay = next(self._store.delays)
            self._env.start(self._confirm(replica, position, replica.linked_at, delay))

    def _confirm(self, replica: Replica, position: int, linked_at: float, delay: float) -> Task:
        arrived = yield from self._store.world.network.stream(
            self.primary.node, replica.node, self._env.now, delay, reply=True
        )
        if arrived and replica.is_linked_since(linked_at) and position > replica.confirmed:
            replica.confirmed = position
            self._release()

    def _readmit(self, replica: Replica) -> None:
        if replica.linked and replica not in self.readers:
            replica.awaited |= replica.applied >= max(replica.received, replica.catch_up_to)
            if replica.awaited and (self._mode != "sync" or replica.applied >= self.acknowledged):
                self.readers.append(replica)

    def _release(self) -> None:
        """Show and acknowledge the writes that are on as many replicas as the mode asks."""
        primary, position = self.primary, self.end
        if primary.applied < self.opens_at or not primary.node.responsive:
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
        for replica in self.followers:
            if replica.applied < applied and not replica.node.gone:
                applied = replica.applied
        while self._start < applied:
            del self._log[self._start]
            self._start += 1
