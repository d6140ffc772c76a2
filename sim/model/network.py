"""Carries every message between two nodes. Delay, zones, loss and partitions apply here, once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Literal

from sim.kernel import Signal, Work
from sim.model.on_demand import OnDemand
from sim.model.service import Refusal, Reply, Request, Sender, Service, never, with_cause
from sim.recording.recorder import Meter
from sim.scenario.calls import CallOptions
from sim.scenario.events import Partition, Placed
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.node import Node
    from sim.model.world import World

# Linux's TCP_RTO_MIN and TCP_RTO_MAX.
FIRST_RETRANSMISSION, _LONGEST_RETRANSMISSION = 0.2, 120.0
_LONGEST_SILENCE = 924.6
"""After which Linux drops a connection, by its default `tcp_retries2`."""


@dataclass(eq=False)
class NetworkFault:
    """Of the path to a node."""

    kind: Literal["errors", "delay", "loss"]
    draws: Iterator[float]
    """Seconds for a delay; otherwise uniform numbers to hold against `share`."""
    share: float = 1.0
    met: int = 0
    """The messages that it has struck."""


class Network:
    """A message goes from a sender to a receiver, or back as its reply.

    The receiver's faults apply: loss to both, and delay to the first.
    """

    def __init__(self, world: World) -> None:
        self._world = world
        self._env = world.env
        self._partitions: list[Partition] = []
        self._cuts: dict[tuple[str, Place, Node], list[int]] = {}
        self.cuts_met: set[int] = set()
        """The `id` of each partition that has come between two nodes that talk."""
        self._held: Counter[tuple[Node, Node]] = Counter()
        """The messages that partitions hold up, by caller and callee."""
        self._faults: dict[Node, list[NetworkFault]] = {}
        self.changed = Signal(world.env)
        """Sent when `reaches` may have another answer."""
        kinds = {event.kind for event in world.design.events}
        self._has_partitions = "partition" in kinds
        zones = world.design.zones
        self.has_distances = bool(zones and (zones.delay or zones.links))
        self._distances: OnDemand[Place, OnDemand[Place, Iterator[float] | None]]
        self._distances = OnDemand(lambda there: OnDemand(partial(self._delays_between, there)))
        self.can_be_cut = bool(kinds & {"partition", "loss"})

    def partition(self, event: Partition) -> Callable[[], None]:
        """Gives what heals it."""
        self._partitions.append(event)
        self._cuts.clear()
        self.changed.send()

        def heal() -> None:
            self._partitions.remove(event)
            self._cuts.clear()
            self.changed.send()

        return heal

    def impair(self, node: Node, fault: NetworkFault) -> Callable[[], None]:
        """Gives what repairs it."""
        self._faults.setdefault(node, []).append(fault)
        self._announce(fault)

        def repair() -> None:
            self._faults[node].remove(fault)
            if not self._faults[node]:
                del self._faults[node]
            self._announce(fault)

        return repair

    def can_impair(self, node: Node) -> bool:
        """Whether a message to the node can ever be late, lost or refused."""
        is_struck = self._world.has_fault(node, "errors", "delay", "loss", "partition")
        return is_struck or (self.has_distances and bool(node.zones))

    @property
    def is_sound(self) -> bool:
        """Whether no fault of its own is in force."""
        return not (self._partitions or self._faults)

    def distance(self, here: Place, there: Place) -> float:
        """The seconds that one message takes between them."""
        delays = self._distances[there][here]
        return next(delays) if delays else 0.0

    @property
    def is_cut(self) -> bool:
        """Whether some node cannot reach another at this moment."""
        faults = (fault for each in self._faults.values() for fault in each)
        return bool(self._partitions) or any(map(_loses_all, faults))

    def reaches(self, sender: Placed | None, receiver: Node) -> bool:
        """Whether any message can get through."""
        for fault in filter(_loses_all, self._faults.get(receiver, ())) if self._faults else ():
            fault.met += 1
            return False
        return not (self._partitions and self._separates(sender, receiver))

    def delivers(self, sender: Placed | None, receiver: Node) -> bool:
        """Whether one message, or one reply, gets through."""
        if self._partitions and self._separates(sender, receiver):
            return False
        return not (receiver in self._faults and self._strikes(receiver, "loss"))

    def transit(self, sender: Placed | None, receiver: Node, *, reply: bool = False) -> float:
        """The seconds that the path adds to one message: infinite if it is lost."""
        if not self.delivers(sender, receiver):
            return inf
        faults = () if reply else self._faults.get(receiver, ())
        delay = self.distance(sender.zones, receiver.zones) if sender and sender.zones else 0.0
        for fault in faults:
            if fault.kind == "delay":
                fault.met += 1
                delay += next(fault.draws)
        return delay

    def stream(
        self, sender: Node, receiver: Node, sent_at: float, delay: float, *, reply: bool = False
    ) -> Work[bool]:
        """Wait for a message that is sent again if lost. False if the connection is cut first."""
        env, timeout = self._env, FIRST_RETRANSMISSION
        while (added := self.transit(sender, receiver, reply=reply)) == inf:
            if not self.reaches(sender, receiver):
                yield 0.0  # So that whoever watches the network has heard.
                return False
            sent_at, timeout = sent_at + timeout, min(2 * timeout, _LONGEST_RETRANSMISSION)
            if sent_at > env.now:
                yield sent_at - env.now
        if (due := sent_at + delay + added) > env.now:
            yield due - env.now
        return True

    def sender(self, node: Node, options: CallOptions) -> Sender | None:
        """None where nothing depends on who calls."""
        if not (self._has_partitions or self._world.design.zones):
            return None
        connections = options.pool.size if options.pool else inf
        return Sender(node, node.zones, options.prefer_zone, connections)

    def from_node(self, options: CallOptions, inner: Service) -> Service:
        """Where an attempt leaves its node. One that needs a handshake is sent only for so long."""
        env, patience = self._env, options.patience

        def call(request: Request) -> Work[Reply]:
            assert request.sender
            twin = request.copy()
            twin.sender = request.sender._replace(gives_up_at=env.now + patience)
            return inner(twin)

        return call if self._has_partitions and options.pool and patience < inf else inner

    def ingress(
        self,
        name: str,
        meter: Meter | None,
        inner: Service,
        there: Iterator[float] | None = None,
        back: Iterator[float] | None = None,
        endpoint: str | None = None,
    ) -> Service:
        """The usual delay to a component. The meter is on its side, and so leaves that out.

        A call to an `endpoint` is one of those that a trace lists.
        """
        env = self._env

        def call(request: Request) -> Work[Reply]:
            if (trace := request.trace) is not None:
                begun = None if endpoint is None else trace.begin_call(name, endpoint)
                if there is not None:
                    trace.enter(name, "network")
            if there is not None:
                yield next(there)
            if meter is None:
                reply = yield from inner(request)
            else:
                start, durations = env.now, meter.timings.current
                meter.offered += 1.0
                reply = yield from inner(request)
                if reply.ok:
                    durations.append(env.now - start)
                else:
                    reply = with_cause(reply, name)
                    meter.count_unserved(start, reply.outcome, reply.cause)
            if back is not None:
                if trace is not None:
                    trace.enter(name, "network")
                yield next(back)
            if trace is not None and begun:
                trace.end_call(begun, reply.outcome)
            return reply

        return call

    def to_node(
        self, node: Node, inner: Service, silence: Callable[[], Work[Reply]] = never
    ) -> Service:
        """A call and its reply, once the node is chosen. `silence` is what a lost one gives."""
        if not self.can_impair(node):
            return inner
        faults, partitions, distances = self._faults, self._partitions, self._distances[node.zones]

        def cross(request: Request, *, reply: bool) -> Work[bool]:
            """Whether the message arrives."""
            sender, trace = request.sender, request.trace
            if silence is never and self._separates(sender, node):
                yield from self._retransmit(request, node, reply=reply)
            if trace is not None:
                trace.enter(node.owner, "network")
            if (delay := self.transit(sender, node, reply=reply)) == inf:
                if trace is not None:
                    trace.enter(
                        node.owner, "partition" if self._separates(sender, node) else "lost"
                    )
                return False
            if delay:
                yield delay
            return True

        def call(request: Request) -> Work[Reply]:
            delays = request.sender and distances[request.sender.zones]
            if node in faults or partitions:
                if not (yield from cross(request, reply=False)):
                    return (yield from silence())
            elif delays:
                if request.trace is not None:
                    request.trace.enter(node.owner, "zones")
                yield next(delays)
            if node in faults and self._strikes(node, "errors"):
                if delays:
                    yield next(delays)
                return Refusal("failed", "injected", node.owner)
            reply = yield from inner(request)
            if node in faults or partitions:
                if not (yield from cross(request, reply=True)):
                    return (yield from silence())
            elif delays:
                if request.trace is not None:
                    request.trace.enter(node.owner, "zones")
                yield next(delays)
            return reply

        return call

    def _delays_between(self, here: Place, there: Place) -> Iterator[float] | None:
        zones = self._world.design.zones
        delay = zones and zones.nearest(here, there)
        return self._world.durations(f"zones.{here}.{there}", delay) if delay else None

    def _retransmit(self, request: Request, callee: Node, *, reply: bool) -> Work[None]:
        """TCP sends a message until it gets across a partition, unless its source dies.

        A pool has only so many connections that were open before. A further call must wait for a
        handshake, and so is never sent if its caller gives up first.
        """
        sender = request.sender
        assert sender
        caller, connections, gives_up_at = sender.node, sender.connections, sender.gives_up_at
        source = callee if reply else caller
        crashes, is_connected = source.crashes, self._held[caller, callee] < connections
        if request.trace is not None:
            request.trace.enter(callee.owner, "partition")
        self._held[caller, callee] += 1
        is_alive = True
        for wait in _retransmissions():
            yield wait
            is_wanted = reply or is_connected or self._env.now < gives_up_at
            is_alive = is_wanted and source.crashes == crashes
            if not (is_alive and self._separates(sender, callee)):
                break
        self._held[caller, callee] -= 1
        if not is_alive or self._separates(sender, callee):
            yield from never()

    def _separates(self, sender: Placed | None, receiver: Node) -> bool:
        if not (sender and self._partitions):
            return False
        if (way := (sender.role, sender.zones, receiver)) not in self._cuts:
            self._cuts[way] = [id(c) for c in self._partitions if c.separates(sender, receiver)]
        cuts = self._cuts[way]
        self.cuts_met.update(cuts)
        return bool(cuts)

    def _strikes(self, node: Node, kind: str) -> bool:
        for fault in self._faults.get(node, ()):
            if fault.kind == kind and next(fault.draws) < fault.share:
                fault.met += 1
                return True
        return False

    def _announce(self, fault: NetworkFault) -> None:
        if _loses_all(fault):
            self.changed.send()


def _loses_all(fault: NetworkFault) -> bool:
    return fault.kind == "loss" and fault.share == 1


def _retransmissions() -> Iterator[float]:
    """The waits between them, until the connection is dropped."""
    waited, wait = 0.0, FIRST_RETRANSMISSION
    while (waited := waited + wait) < _LONGEST_SILENCE:
        yield wait
        wait = min(2 * wait, _LONGEST_RETRANSMISSION)
