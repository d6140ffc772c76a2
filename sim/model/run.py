"""Builds the model for one run, and takes it from start to finish."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from sim.model.clients import ClientGroup
from sim.model.component import Component
from sim.model.faults import FaultInjector
from sim.model.world import HandlerRuntime, Overloaded, World
from sim.recording.recording import Recording
from sim.scenario.design import Design

_LONGEST_SETTLING = 3600.0
_MOST_NEW_OBJECTS = 1_000_000


def simulate(
    design: Design, run: int, progress: Callable[[float], None] | None = None
) -> Recording:
    """One replication. `progress` is told the share of the duration that has passed."""
    with collector_paused():
        return play(build(design, run), progress)


@contextmanager
def collector_paused() -> Iterator[None]:
    """Requests make no cycles, and the collector would walk all in flight again and again."""
    collecting = gc.isenabled()
    gc.disable()
    collections = gc.get_count()[1:]
    try:
        yield
    finally:
        # The model is one large cycle. Unless a collection has aged it, it is all still young.
        gc.collect(0 if gc.get_count()[1:] == collections else 2)
        if collecting:
            gc.enable()


def build(design: Design, run: int) -> World:
    world = World(design, run)
    for name, settings in design.components.items():
        world.components[name] = settings.build(world, name)
        world.recorder.meter(name)
    if design.handlers:
        world.handlers = design.handlers[0].program.runtime(world)
    for name, client in design.clients.items():
        world.clients[name] = ClientGroup(world, name, client)
    FaultInjector(world).start()
    for component in world.components.values():
        component.start()
    for group in world.clients.values():
        group.start()
    return world


def play(world: World, progress: Callable[[float], None] | None = None) -> Recording:
    with suppress(Overloaded), world.handlers.running() if world.handlers else nullcontext():
        _measure(world, progress)
        _drain(world)
        _gather_traces(world)
        _settle(world)
    return _finish(world)


def _measure(world: World, progress: Callable[[float], None] | None) -> None:
    for edge in world.recorder.recording.edges[1:].tolist():
        try:
            world.env.advance(edge)
        finally:
            world.recorder.close_window()
        world.check_load()
        if gc.get_count()[0] > _MOST_NEW_OBJECTS:
            gc.collect(0)  # Users' handlers may leave cycles behind.
        if progress:
            progress(edge / world.design.duration)


def _drain(world: World) -> None:
    """The load goes on, unmeasured, so that the last requests meet the same queues.

    Calls that no client waits for, such as a consumer's, have the rest of the time to end.
    """
    recorder, end = world.recorder, world.env.now + world.design.drain
    scopes = [flow.scope for group in world.clients.values() for flow in group.flows.values()]
    _advance_while(world, world.design.drain, lambda: any(map(recorder.open_calls, scopes)))
    for group in world.clients.values():
        group.stopped = True
    meters = [recorder.meter(name) for name in world.components]
    _advance_while(world, end - world.env.now, lambda: any(meter.open() for meter in meters))
    recorder.close_meters()


def _settle(world: World) -> None:
    components = world.components.values()
    parts: list[HandlerRuntime | Component[Any]] = [*filter(None, [world.handlers]), *components]
    _advance_while(world, _LONGEST_SETTLING, lambda: not all(each.settled() for each in parts))
    for component in components:
        component.finish()
    world.audit.judge()
    if world.handlers:
        world.handlers.judge()


def _advance_while(world: World, longest: float, unfinished: Callable[[], bool]) -> None:
    env, began = world.env, world.env.now
    while env.now < began + longest and unfinished():
        env.advance(min(began + longest, env.now + max(0.02, (env.now - began) / 4)))


def _gather_traces(world: World) -> None:
    for group in world.clients.values():
        world.recorder.recording.traces += group.traces.finish(world.design.duration)


def _finish(world: World) -> Recording:
    _gather_traces(world)  # Only a run that was stopped still has any.
    recording = world.recorder.finish()
    world.audit.add_unwatched_reads(recording)
    world.audit.withhold_undated_reads(recording)
    world.traffic.add_to(recording)
    return recording
