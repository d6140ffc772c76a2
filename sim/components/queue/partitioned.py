"""A queue of partitions, and the group that consumes them, as in Kafka."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count, islice
from typing import Any

from sim.algorithms.hashing import stable_hash
from sim.components.queue.messages import Consumers, Lease, Line
from sim.components.queue.model import MessageQueue
from sim.components.queue.settings import QueueSettings
from sim.kernel import calling
from sim.model.fleet import Member
from sim.model.on_demand import OnDemand
from sim.model.resources import Resource
from sim.model.service import Request
from sim.model.world import World
from sim.scenario.calls import split_target


@dataclass(slots=True, eq=False)
class _Consumer:
    on_node: Consumers
    waiting: dict[Line, None] = field(default_factory=dict)
    """Those of its partitions that may have a batch, in the order in which it will take them."""
    lease: Lease | None = None


class PartitionedQueue(MessageQueue):
    """A partition has one consumer, and gives nothing more until its last batch is settled.

    A consumer that falls silent, or takes too long over a batch, keeps its partitions until the
    visibility timeout. Other changes of the group take effect at once.
    """

    _keeps_order = True

    def __init__(self, world: World, name: str, settings: QueueSettings) -> None:
        super().__init__(world, name, settings)
        self._group = OnDemand[tuple[Member | None, int], _Consumer](
            lambda key: _Consumer(self._consumers[key[0]])
        )
        self._owners: dict[Line, _Consumer] = {}
        self._leased: set[Line] = set()
        self._holders: dict[Lease, _Consumer] = {}
        self._silent_since: dict[Member | None, float] = {}
        self._stalled: dict[Lease, float] = {}
        """Those that have failed, and since when they hold their partitions up."""
        self._stalls = world.recorder.counter(name, "stalls")
        self._turns = count()

    def _make_lines(self) -> list[Line]:
        """Each partition is a resource of its own, and so is each consumer that has several."""
        callee, recorder = split_target(self.settings.to)[0], self.world.recorder
        terms: dict[str, Any] = {"held_for": callee, "awaited": False}
        partitions = self.resource("partitions", "partitions", is_serial=True, **terms)
        consumers = self.resource("consumers", "consumers", **terms)
        self._seats = OnDemand[int, Resource](
            lambda index: Resource(recorder, consumers, f"consumer {index}")
        )
        names = (f"partition {index}" for index in range(self.settings.partitions or 1))
        return [Line(Resource(recorder, partitions, name, 1)) for name in names]

    def _line_for(self, request: Request) -> Line:
        turn = next(self._turns) if request.key is None else stable_hash(request.key)
        return self._lines[turn % len(self._lines)]

    def _count_consumers(self) -> None:
        """Assigning the partitions has done that."""

    def _review(self, *changed: Consumers) -> None:
        for member in (each.member for each in changed):
            if self._is_heard(member) or (member and member.state != "ready"):
                self._silent_since.pop(member, None)
            elif member not in self._silent_since:
                self._silent_since[member] = self.env.now
                self.world.recorder.counter(self.name, "silences").add(self.env.now)
                due = self.env.now + self.settings.visibility_timeout
                self.env.wake_at(due, calling(self._assign))
        self._assign()

    def _assign(self) -> None:
        """In turn, over the first consumer of each node, then the second, and so on."""
        now, timeout = self.env.now, self.settings.visibility_timeout
        ready: list[Member | None] = [*self._fleet.ready] if self._fleet else [None]
        members = [each for each in ready if now < self._silent_since.get(each, now) + timeout]
        group = (self._group[m, n] for n in range(self.settings.consumers) for m in members)
        in_time = (each for each in group if not (each.lease and each.lease.is_expired))
        consumers = list(islice(in_time, len(self._lines)))
        for consumer in self._owners.values():
            consumer.waiting.clear()
        self._owners.clear()
        for index, line in enumerate(self._lines if consumers else ()):
            seat = index % len(consumers)
            is_shared = seat + len(consumers) < len(self._lines)
            line.resources = (
                (line.resources[0], self._seats[seat]) if is_shared else line.resources[:1]
            )
            self._owners[line] = consumers[seat]
            consumers[seat].waiting |= {line: None} if line.waiting else {}
        for seat, resource in self._seats.items():
            works = seat < len(consumers) and self._is_heard(consumers[seat].on_node.member)
            resource.resize(works and not self._node.down)
        for consumer in consumers:
            self._poll(consumer)

    def _dispatch(self, line: Line) -> None:
        if consumer := self._owners.get(line):
            consumer.waiting[line] = None
            self._poll(consumer)

    def _poll(self, consumer: _Consumer) -> None:
        if consumer.lease or not (
            self._node.responsive and self._is_heard(consumer.on_node.member)
        ):
            return
        while consumer.waiting:
            del consumer.waiting[line := next(iter(consumer.waiting))]
            if line not in self._leased and self._is_due(line):
                self._leased.add(line)
                consumer.lease = self._hand_out(line, consumer.on_node)
                self._holders[consumer.lease] = consumer
                return

    def _end(self, lease: Lease, is_complete: bool) -> None:
        consumer, line = self._holders.pop(lease), lease.batch[0].line
        consumer.lease = None
        if lease.is_expired:
            self._assign()
            return
        if is_complete:
            self._leased.remove(line)
            self._dispatch(line)
        else:
            self._stalled[lease] = self.env.now
            self._stalls.add(self.env.now)
            line.resources[0].in_use.add(1)
        self._poll(consumer)

    def _expire(self, lease: Lease) -> None:
        line = lease.batch[0].line
        self._leased.remove(line)
        if lease in self._stalled:
            partition, account = lease.batch[0].claims[0]
            partition.charge(account, self.env.now - self._stalled.pop(lease))
            partition.in_use.add(-1)
        super()._expire(lease)
        if lease in self._holders:
            self._assign()
