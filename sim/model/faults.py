"""Plays a scenario's events."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

from sim.kernel import Task, calling
from sim.model.fleet import Fleet
from sim.model.network import NetworkFault
from sim.model.node import Node
from sim.recording.recording import Drift
from sim.scenario import events
from sim.scenario.design import Change
from sim.scenario.events import Event, Fault, covers, names_node, names_zones
from sim.scenario.routes import Route
from sim.scenario.sampling import spans_of
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.world import World

Undo = Callable[[], object]
Contact = Callable[[], bool]
"""Whether an event has met any work since it began."""
_MOST_MARKS = 20
"""Of an event that repeats, and of all random ones together."""


class FaultInjector:
    def __init__(self, world: World) -> None:
        self._world = world
        self._clock = world.clock
        self._random_marks: set[tuple[str, float]] = set()
        self._routes_to: dict[str, list[Route]] = defaultdict(list)
        for route in world.design.routes if world.design.events else ():
            self._routes_to[route.link.component].append(route)
        self._restarts: list[Event] = []
        self._in_force: dict[object, tuple[int, Contact]] = {}

    def start(self) -> None:
        """Events come before anything else that is due at the same instant."""
        world = self._world
        for change in world.design.changes:
            self._clock.wake_at(change.at, calling(self._change, change))
        for index, event in enumerate(world.design.events):
            at = event.at or 0.0
            if isinstance(event, events.FastForward):
                self._clock.wake_at(at, world.allowances.fast_forward(event.after))
                continue
            for start, end in () if _is_random(event) else islice(event.occurrences(), _MOST_MARKS):
                world.recorder.mark(event.describe(), start, end if end < math.inf else None)
            if not isinstance(event, Fault | events.Set):
                self._clock.wake_at(at, self._play_each(index, event))
        for component in world.components.values():
            for node in component.nodes:
                self.schedule_faults(node)
        world.faults = self

    def schedule_faults(self, node: Node) -> None:
        """Plan a node's faults. One that joins during a fault that names it suffers it too."""
        clock, owner = self._clock, self._world.components.get(node.owner)
        node.safe_after = math.inf if isinstance(owner, Fleet) and owner.elastic else 0.0
        for index, event in enumerate(self._world.design.events):
            if not (isinstance(event, Fault) and covers(event.targets()[0], node)):
                continue
            at, end = event.at or 0.0, math.inf if event.recurs else next(event.occurrences())[1]
            if isinstance(event, events.Crash | events.Pause):
                node.safe_after = max(node.safe_after, end)
            if isinstance(event, events.Crash) and event.length:
                node.last_recovery = max(node.last_recovery, end)
            clock.wake_at(max(at, clock.now), self._strike_each(index, event, node))

    def would_halt(self, component: str, place: Place) -> bool:
        """Whether a crash or a pause is in force that any new node there would suffer."""
        now = self._clock.now
        return any(
            now < end
            for index, event in enumerate(self._world.design.events)
            if isinstance(event, events.Crash | events.Pause)
            and _strikes_newcomers(event, component, place)
            for _, end in takewhile(lambda each: each[0] <= now, self._times(index, event, place))
        )

    def review_contact(self) -> None:
        """Note what the events that are still in force have met."""
        for key in list(self._in_force):
            self._note_end(key)

    def drifts(self) -> Iterator[Drift]:
        for event in (each for each in self._restarts if not each.every):
            yield Drift(f"the {event.describe()} is still under way", 2 * self._clock.now, due=True)

    def _note_start(self, index: int, contact: Contact) -> object:
        recording, key = self._world.recorder.recording, object()
        if self._clock.now < self._world.design.duration:
            recording.strikes[index] = recording.strikes.get(index, 0) + 1
            self._in_force[key] = index, contact
        return key

    def _note_end(self, key: object) -> None:
        if (found := self._in_force.pop(key, None)) and found[1]():
            self._world.recorder.recording.touched.add(found[0])

    def _calls_to(self, *components: str) -> Contact:
        meters = [self._world.recorder.meter(name) for name in components]
        held = sum(each.open() for each in meters)
        held += sum(self._world.components[name].pending(math.inf) for name in components)
        offered = sum(each.offered for each in meters)
        return lambda: held > 0 or sum(each.offered for each in meters) > offered

    def _shielded(self, component: str) -> Contact:
        """Whether requests came that could have needed it, and the design kept them all from it."""
        world = self._world
        routes = self._routes_to[component]
        groups = [world.clients[name] for name in dict.fromkeys(each.client for each in routes)]
        offered = sum(group.offered() for group in groups)
        queued = self._calls_to(*{each.caller for each in routes if not each.link.awaited})
        called = self._calls_to(component)
        return lambda: (sum(g.offered() for g in groups) > offered or queued()) and not called()

    def _times(self, index: int, fault: Fault, victim: object) -> Iterator[tuple[float, float]]:
        """When it strikes a node, or all the nodes of a zone, and until when."""
        if not fault.mtbf:
            yield from fault.occurrences()
            return
        rng, time = self._world.streams.generator(f"events.{index}.{victim}.mtbf"), fault.at or 0.0
        if isinstance(victim, str):
            time = max(time, self._clock.now)  # A node starts healthy, whenever that is.
        while True:
            start = time + rng.exponential(fault.mtbf)
            time = start + (fault.length or 0.0)
            yield start, time if fault.length else math.inf

    def _strike_each(self, index: int, fault: Fault, node: Node) -> Task:
        clock, recorder = self._clock, self._world.recorder
        victim = node.zones if names_zones(fault.targets()[0], node.zones) else node.name
        if fault.length and fault.mtbf:
            share = fault.length / (fault.length + fault.mtbf)
            recorder.level(node.owner, "struck_on_average").add(share)
        announces = fault.mtbf and self._world.sampler.plan
        is_first = node.name == node.role
        joins_in = fault.lasts and (is_first or _strikes_newcomers(fault, node.owner, node.zones))
        for start, end in self._times(index, fault, victim):
            if clock.now > start and not (joins_in and clock.now < end):
                continue
            for span in spans_of(self._world.design, fault, start, end) if announces else ():
                self._world.sampler.expect(span)
            if clock.now < start:
                yield from clock.sleep_until(start)
            if not fault.mtbf:
                yield from self._strike(index, fault, node, end)
                continue
            label = f"{fault.kind} {node.name if victim == node.name else '/'.join(node.zones)}"
            if len(self._random_marks) < _MOST_MARKS and (label, start) not in self._random_marks:
                self._random_marks.add((label, start))
                recorder.mark(label, start, end if end < math.inf else None)
            recorder.level(node.owner, "struck_at_random").add(1)
            yield from self._strike(index, fault, node, end)
            recorder.level(node.owner, "struck_at_random").add(-1)

    def _strike(self, index: int, fault: Fault, node: Node, end: float) -> Task:
        undo, contact = self._begin(fault, node, f"events.{index}.{node.name}")
        shielded = self._shielded(node.owner)
        owner = self._world.components[node.owner]
        was_off = owner.is_off(node)

        def is_met() -> bool:
            is_idle = was_off and owner.is_off(node)
            return not is_idle and ((contact() and owner.is_reached) or shielded())

        key = self._note_start(index, is_met)
        if end < math.inf:
            yield from self._clock.sleep_until(end)
            self._note_end(key)
            undo()

    def _begin(self, fault: Fault, node: Node, stream: str) -> tuple[Undo, Contact]:
        # Any node's calls will do: a design may well keep them from the one that is struck.
        world, called = self._world, self._calls_to(node.owner)
        match fault:
            case events.Crash():
                node.crash()
                return node.recover, called
            case events.Pause():
                node.pause()
                return node.resume, called
            case events.Slow():
                node.slow_down(fault.by)
                before = node.work_done()
                return partial(node.speed_up, fault.by), lambda: node.work_done() > before + 1e-9
            case events.Flush():
                world.components[node.owner].flush(node)
                return (lambda: None), called
            case events.Delay():
                impairment = NetworkFault("delay", world.durations(stream, fault.by))
            case events.Errors() | events.Loss():
                kind: Any = fault.kind
                impairment = NetworkFault(kind, world.streams.uniforms(stream), fault.share)
            case _:
                raise AssertionError(f"no way to play the fault {fault.kind}")
        return world.network.impair(node, impairment), lambda: impairment.met > 0

    def _play_each(self, index: int, event: Event) -> Task:
        """A restart that is still under way puts off the next."""
        for start, _ in event.occurrences():
            if self._clock.now < start:
                yield from self._clock.sleep_until(start)
            yield from self._play(index, event)

    def _play(self, index: int, event: Event) -> Task:
        world = self._world
        match event:
            case events.Restart():
                fleet = world.components[event.restart.partition("/")[0]]
                assert isinstance(fleet, Fleet)
                members = [m for m in fleet.ready if names_node(event.restart, m.node.role)]
                self._note_start(index, self._calls_to(fleet.name))
                self._restarts.append(event)
                with world.sampler.in_real_time(f"{fleet.name} was being restarted"):
                    yield from fleet.rolling_restart(members, *event.at_a_time(len(members)))
                self._restarts.remove(event)
                return
            case events.HotKey():
                group = world.clients[event.hot_key]
                group.hot_shares.append(event.share)
                undo: Undo = partial(group.hot_shares.remove, event.share)
                before = group.hot_requests
                key = self._note_start(index, lambda: group.hot_requests > before)
            case events.Partition():
                undo = world.network.partition(event)
                key = self._note_start(index, lambda: id(event) in world.network.cuts_met)
            case _:
                raise AssertionError(f"no way to play the event {event.kind}")
        if event.length:
            yield from self._clock.sleep(event.length)
            self._note_end(key)
            undo()

    def _change(self, change: Change) -> None:
        world = self._world
        for pool in world.pools[change.name].values():
            pool.set_available(False)  # Until a call is built that still uses it.
        part: Any = world.clients.get(change.name) or world.components[change.name]
        part.change(change.settings)


def _is_random(event: Event) -> bool:
    return isinstance(event, Fault) and event.mtbf is not None


def _strikes_newcomers(fault: Fault, component: str, place: Place) -> bool:
    """Whether it is about a whole component or zone, and not about one machine."""
    target = fault.targets()[0]
    return names_zones(target, place) or (
        target in (component, f"{component}/*") and not fault.mtbf
    )
