"""Message queues, whose consumers pull."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np

from sim.components.queue.messages import Consumers, Lease, Line, Message
from sim.components.queue.settings import QueueSettings
from sim.kernel import Task, Work, calling
from sim.model.calls import around_attempts, connect, one_attempt
from sim.model.component import Component
from sim.model.fleet import Fleet, Member
from sim.model.on_demand import OnDemand
from sim.model.resources import Resource
from sim.model.service import (
    MESSAGE,
    OK,
    OPEN,
    QUEUE_FULL,
    SOURCES,
    Reply,
    Request,
    Service,
    at_once,
    never,
)
from sim.model.world import World
from sim.recording.resources import ResourceRecord
from sim.scenario.calls import split_target

# A waiting message takes this much less memory than a request that is under way.
_MESSAGES_PER_REQUEST = 4


class MessageQueue(Component[QueueSettings]):
    """The messages outlast a crash of the queue's node; acknowledgements sent meanwhile do not."""

    _keeps_order = False
    """Whether a batch ends at its first failure, and counts only if it is acknowledged in time."""

    def __init__(self, world: World, name: str, settings: QueueSettings) -> None:
        super().__init__(world, name, settings)
        self._node = self.add_node("0")
        self.pay_for(1)
        self._consumers = OnDemand(self._new_consumers)
        self._deliveries = OnDemand(self._delivery)
        self._free: OrderedDict[Consumers, None] = OrderedDict()
        self._lingering_until: dict[Line, float] = {}
        self._last_progress = 0.0
        recorder = world.recorder
        self._lines = self._make_lines()
        self._backlog = recorder.level(name, "backlog")
        self._ages = recorder.timings(name, "age")
        self._accepted = recorder.counter(name, "accepted")
        self._processed = recorder.counter(name, "processed")
        self._max_backlog = recorder.counter(name, "max_backlog")
        self._max_age = recorder.counter(name, "max_age")

    def _make_lines(self) -> list[Line]:
        callee = split_target(self.settings.to)[0]
        info = self.resource("consumers", "consumers", held_for=callee, awaited=False)
        return [Line(Resource(self.world.recorder, info, self.name))]

    def _line_for(self, request: Request) -> Line:
        return self._lines[0]

    def start(self) -> None:
        target = self.world.components[next(self.settings.links("publish")).component]
        self._fleet = target if isinstance(target, Fleet) else None
        if self._fleet:
            self._fleet.watchers.append(self._refresh_consumers)
        self._node.watchers.append(self._refresh_consumers)
        self._node.on_wipe += [self._deliveries.clear, self._entries.cache_clear]
        self.env.start(self._follow_network())
        self.env.start(self._read_gauges_at_edges())
        self.change(self.settings)

    def change(self, settings: QueueSettings) -> None:
        super().change(settings)
        self._deliveries.clear()
        self._fetches = self.durations("fetch", settings.fetch) if settings.fetch else None
        self._refresh_consumers()

    def route(self, endpoint: str) -> Service:
        return self.at_node(self._node, self._publish)

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield from super().backlog()
        if self._backlog.value > _MESSAGES_PER_REQUEST * self.world.design.max_in_flight:
            yield self.name, int(self._backlog.value)

    def pending(self, before: float) -> int:
        return sum(line.published_before(before) for line in self._lines)

    def unrest(self, memory: float) -> str:
        is_old = self.pending(self.env.now - memory)
        return f"{self.name} had a backlog" if is_old else ""

    def settled(self) -> bool:
        """Empty, or stuck: a message that always fails must not hold up the end of the run."""
        patience = self.world.patience + self.settings.visibility_timeout
        return not self._backlog.value or self.env.now > self._last_progress + patience

    def finish(self) -> None:
        """Messages that are stuck pile up, however idle the consumers are."""
        recorder = self.world.recorder
        stuck = recorder.new_counter()
        for line in self._lines if self.settled() else ():
            for message in (*line.taken, *line.fresh):
                stuck.add(message.published)
        accepted, lost = (np.array(each.values[:-1]) for each in (self._accepted, stuck))
        info = self.resource("acknowledgements", awaited=False, inferred=True)
        waited = lost.cumsum() * np.diff(recorder.edges)
        record = ResourceRecord.inferred(info, accepted, accepted - lost, waited)
        recorder.recording.resources[info.name] = record

    def _publish(self, request: Request) -> Work[Reply]:
        limit, now, kept = self.settings.limit, self.env.now, request.detached()
        line = self._line_for(request)
        if limit and self._backlog.value >= limit:
            line.resources[0].refuse(kept)
            self.act("limit")
            return QUEUE_FULL
        kept.source = MESSAGE
        claims = [(each, each.account + OPEN) for each in line.resources]
        for resource, account in claims:
            resource.arrive(account)
            resource.queued.add(1)
        line.fresh.append(Message(kept, now, line, claims))
        self._last_progress = now
        self._accepted.add(now)
        self._backlog.add(1)
        self._max_backlog.raise_to(now, self._backlog.value)
        self._dispatch(line)
        return (yield from at_once(OK))

    def _new_consumers(self, member: Member | None) -> Consumers:
        consumers = Consumers(member)
        consume, expiry = self._consuming(consumers), self.world.expiry
        consumers.consume_within = cache(lambda seconds: expiry(seconds).limiting(consume))
        if member:
            member.node.watchers.append(lambda: self._review(consumers))
            member.node.watchers.append(self._count_consumers)
        return consumers

    def _delivery(self, member: Member | None) -> Service:
        world, node, link = self.world, self._node, next(self.settings.links("publish"))
        if member is None:
            return connect(world, node, link, self.name)
        endpoint = world.design.endpoint_of(link.component, link.endpoint)
        attempt = one_attempt(world, node, link, lambda request: member.pulled[endpoint](request))
        return around_attempts(world, node, link, self.name, attempt)

    def _can_pull(self, consumers: Consumers) -> bool:
        has_room = consumers.busy < self.settings.consumers
        return has_room and self._node.responsive and self._is_heard(consumers.member)

    def _is_heard(self, member: Member | None) -> bool:
        return member is None or (
            member.state == "ready"
            and member.node.responsive
            and self.world.network.reaches(self._node, member.node)
        )

    def _refresh_consumers(self) -> None:
        members = self._fleet.members if self._fleet else [None]
        self._review(*(self._consumers[member] for member in members))
        self._count_consumers()

    def _count_consumers(self) -> None:
        reaches = partial(self.world.network.reaches, self._node)
        nodes = [member.node for member in self._fleet.ready] if self._fleet else [self._node]
        live = sum(not node.down and reaches(node) for node in nodes)
        self._lines[0].resources[0].resize(live * self.settings.consumers * (not self._node.down))

    def _review(self, *changed: Consumers) -> None:
        for consumers in changed:
            if self._can_pull(consumers):
                self._free[consumers] = None
            else:
                self._free.pop(consumers, None)
        self._dispatch(self._lines[0])

    def _follow_network(self) -> Task:
        while True:
            yield from self.world.network.changed.wait()
            self._refresh_consumers()

    def _dispatch(self, line: Line) -> None:
        while self._free and self._is_due(line):
            consumers, _ = self._free.popitem(last=False)
            if self._can_pull(consumers):
                self._hand_out(line, consumers)
                if consumers.busy < self.settings.consumers:
                    self._free[consumers] = None

    def _is_due(self, line: Line) -> bool:
        """Whether it has a batch to give."""
        if line.returned or len(line.fresh) >= self.settings.batch:
            return True
        if not line.fresh:
            return False
        due = line.fresh[0].published + self.settings.linger
        if self.env.now < due != self._lingering_until.get(line):
            self._lingering_until[line] = due
            self.env.wake_at(due, calling(self._dispatch, line))
        return self.env.now >= due

    def _hand_out(self, line: Line, consumers: Consumers) -> Lease:
        batch = [self._take(line) for _ in range(min(self.settings.batch, line.waiting))]
        consumers.busy += 1
        for resource in line.resources:
            resource.in_use.add(1)
        self.env.start(self._lease(lease := Lease(consumers, batch, line.resources)))
        return lease

    def _take(self, line: Line) -> Message:
        if line.returned:
            message, _ = line.returned.popitem(last=False)
            self.world.recorder.counter(self.name, "redeliveries").add(self.env.now)
            self.world.livelock.turn(self.name, "redeliveries")
            message.request = message.request.copy()
            message.request.source = OPEN
        else:
            message = line.fresh.popleft()
            line.taken[message] = None
            message.claims = [(each, each.begin(account)) for each, account in message.claims]
        message.count_waiting(-1)
        message.deliveries += 1
        return message

    def _lease(self, lease: Lease) -> Task:
        self.world.count_work(len(lease.batch))
        consume = lease.consumers.consume_within(self.settings.visibility_timeout)
        if not (yield from consume(lease)).ok:
            lease.is_expired = True
            self._expire(lease)

    def _expire(self, lease: Lease) -> None:
        dead_letter, line = self.settings.dead_letter, lease.batch[0].line
        for message in lease.batch:
            if message not in line.taken:
                continue
            if dead_letter and message.deliveries >= dead_letter.after:
                self._dead_letter(message)
            else:
                line.returned[message] = None
                message.count_waiting(1)
        self._dispatch(line)

    def _end(self, lease: Lease, is_complete: bool) -> None:
        """Its consumer is free again."""
        self._review(lease.consumers)

    def _consuming(self, consumers: Consumers) -> Callable[[Lease], Work[Reply]]:
        member, node = consumers.member, self._node

        def process(batch: list[Message]) -> Work[list[Message]]:
            """Those that were served. A consumer that crashes has acknowledged none of them."""
            crashes, done, overhead = member and member.node.crashes, [], 0.0
            if self._fetches is not None:
                yield (overhead := next(self._fetches))
            for message in batch:
                if member and member.node.crashes != crashes:
                    break
                # Under a backlog every batch is full, so that is the overhead to count.
                began = self.env.now - overhead / self.settings.batch
                drops = message.request.note_drops()
                if is_served := (yield from self._deliveries[member](message.request)).ok:
                    done.append(message)
                elif not self.settings.dead_letter:
                    _take_back(drops)
                for resource, account in message.claims:
                    resource.charge(account, self.env.now - began)
                if self._keeps_order and not is_served:
                    # The others were not tried, and so come no nearer to being dead letters.
                    for untried in batch[len(done) + 1 :]:
                        untried.deliveries -= 1
                    break
            return [] if member and member.node.crashes != crashes else done

        counted = member.counting(process) if member else process

        def consume(lease: Lease) -> Work[Reply]:
            """Ends only if the whole batch is acknowledged: the queue hears of no failure."""
            done = yield from counted(lease.batch)
            while node.paused and not node.down:
                yield from node.until_responsive()
            is_refused = self._keeps_order and lease.is_expired
            if is_refused and done:
                self.world.recorder.counter(self.name, "late_commits").add(self.env.now)
            acknowledged = [] if node.down or is_refused else done
            for message in acknowledged:
                self._acknowledge(message)
            consumers.busy -= 1
            for resource in lease.resources:
                resource.in_use.add(-1)
            self._end(lease, is_complete := len(acknowledged) == len(lease.batch))
            return OK if is_complete else (yield from never())

        return consume

    def _acknowledge(self, message: Message) -> None:
        """Counts even after the visibility timeout, if no other delivery has been quicker."""
        if message in message.line.taken:
            self._remove(message)
            self._processed.add(self.env.now)
            self._ages.add(message.published, self.env.now)

    def _dead_letter(self, message: Message) -> None:
        self.act("dead_letter")
        self._remove(message)
        self.world.recorder.counter(self.name, "dead_letters").add(self.env.now)
        for link in list(self.settings.links("publish"))[1:]:
            forward = connect(self.world, self._node, link, f"{self.name}.dead_letter")
            self.env.start(forward(message.request.detached()))

    def _remove(self, message: Message) -> None:
        self._last_progress = now = self.env.now
        self._max_age.raise_to(now, now - message.published)
        del message.line.taken[message]
        if message in message.line.returned:
            del message.line.returned[message]
            message.count_waiting(-1)
        self._backlog.add(-1)

    def _read_gauges_at_edges(self) -> Task:
        """A backlog that stands still has its size and its age in every window."""
        recorder = self.world.recorder
        for window, opens in enumerate(recorder.recording.edges[:-1].tolist()):
            yield from self.world.clock.sleep_until(opens)
            start, end = recorder.edges[window : window + 2]
            yield from self.env.sleep_until(math.nextafter(end, 0))
            if times := [time for line in self._lines if (time := line.oldest()) is not None]:
                self._max_age.raise_to(start, end - min(times))
                self._max_backlog.raise_to(end, self._backlog.value)


def _take_back(drops: list[tuple[Resource, int, float | None]]) -> None:
    """What refused a message has shed nothing, as it comes back until it is processed."""
    counted = set()
    for resource, account, work in drops:
        first = account % SOURCES == MESSAGE and resource.info.name not in counted
        resource.take_back(account, work, first=first)
        counted.add(resource.info.name)
