"""Plays a scenario's events."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from sim.kernel import Task
from sim.model.fleet import Fleet
from sim.model.network import NetworkFault
from sim.model.node import Node
from sim.scenario import events
from sim.scenario.design import Change
from sim.scenario.events import Event, Fault, names_node

if TYPE_CHECKING:
    from sim.model.world import World

Undo = Callable[[], object]
_MOST_RANDOM_MARKS = 20


class FaultInjector:
    def __init__(self, world: World) -> None:
        self._world = world
        self._env = world.env
        self._random_marks = 0

    def start(self) -> None:
        """Events come before anything else that is due at the same instant."""
        world = self._world
        for change in world.design.changes:
            self._env.wake_at(change.at, self._change(change))
        for event in world.design.events:
            at = event.at or 0.0
            if not (isinstance(event, Fault) and event.mtbf):
                world.recorder.mark(event.describe(), at, event.length and at + event.length)
            if not isinstance(event, Fault | events.Set):
                self._env.wake_at(at, self._play(event))
        for component in world.components.values():
            for node in component.nodes:
                self.schedule_faults(node)
        world.schedule_faults = self.schedule_faults

    def schedule_faults(self, node: Node) -> None:
        """Plan a node's faults. One that joins during a fault that names it suffers it too."""
        env, owner = self._env, self._world.components.get(node.owner)
        node.safe_after = math.inf if isinstance(owner, Fleet) and owner.elastic else 0.0
        for index, event in enumerate(self._world.design.events):
            if not (isinstance(event, Fault) and names_node(event.targets()[0], node.name)):
                continue
            stream, at = f"events.{index}.{node.name}", event.at or 0.0
            end = at + event.length if event.length and not event.mtbf else None
            if isinstance(event, events.Crash | events.Pause):
                node.safe_after = max(node.safe_after, end or math.inf)
            if isinstance(event, events.Crash) and event.length:
                node.last_recovery = max(node.last_recovery, end or math.inf)
            if event.mtbf:
                env.start(self._strike_at_random(event, node, stream))
            elif env.now <= at or (event.lasts and (end is None or env.now < end)):
                env.wake_at(max(at, env.now), self._strike(event, node, stream, end))

    def _strike(self, fault: Fault, node: Node, stream: str, end: float | None) -> Task:
        undo = self._begin(fault, node, stream)
        if end is not None:
            yield from self._env.sleep_until(end)
            undo()

    def _strike_at_random(self, fault: Fault, node: Node, stream: str) -> Task:
        env, rng = self._env, self._world.streams.generator(f"{stream}.mtbf")
        yield from env.sleep_until(fault.at or 0.0)
        level = partial(self._world.recorder.level, node.owner)
        if fault.length and fault.mtbf:
            level("struck_on_average").add(fault.length / (fault.length + fault.mtbf))
        while True:
            yield rng.exponential(fault.mtbf or 0.0)
            end = env.now + fault.length if fault.length else None
            if self._random_marks < _MOST_RANDOM_MARKS:
                self._random_marks += 1
                self._world.recorder.mark(f"{fault.kind} {node.name}", env.now, end)
            level("struck_at_random").add(1)
            yield from self._strike(fault, node, stream, end)
            level("struck_at_random").add(-1)

    def _begin(self, fault: Fault, node: Node, stream: str) -> Undo:
        match fault:
            case events.Crash():
                node.crash()
                return node.recover
            case events.Pause():
                node.pause()
                return node.resume
            case events.Slow():
                node.slow_down(fault.by)
                return partial(node.speed_up, fault.by)
            case events.Flush():
                self._world.components[node.owner].flush(node)
                return lambda: None
            case events.Delay():
                delays = self._world.durations(stream, fault.by)
                return self._world.network.impair(node, NetworkFault("delay", delays))
            case events.Errors() | events.Loss():
                kind: Any = fault.kind
                impairment = NetworkFault(kind, self._world.streams.uniforms(stream), fault.share)
                return self._world.network.impair(node, impairment)
        raise AssertionError(f"no way to play the fault {fault.kind}")

    def _play(self, event: Event) -> Task:
        world = self._world
        match event:
            case events.Restart():
                fleet = world.components[event.restart.partition("/")[0]]
                assert isinstance(fleet, Fleet)
                members = [m for m in fleet.ready if names_node(event.restart, m.node.name)]
                yield from fleet.rolling_restart(members, event.batch)
                return
            case events.HotKey():
                shares = world.clients[event.hot_key].hot_shares
                shares.append(event.share)
                undo: Undo = partial(shares.remove, event.share)
            case events.Partition():
                undo = world.network.partition(event)
            case _:
                raise AssertionError(f"no way to play the event {event.kind}")
        if event.length:
            yield event.length
            undo()

    def _change(self, change: Change) -> Task:
        world = self._world
        for pool in world.pools[change.name].values():
            pool.set_available(False)  # Until a call is built that still uses it.
        part: Any = world.clients.get(change.name) or world.components[change.name]
        part.change(change.settings)
        yield from ()
