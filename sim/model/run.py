"""Builds the model for one run, and takes it from start to finish."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sim.model.allowances import Allowance
from sim.model.clients import ClientGroup
from sim.model.component import Component
from sim.model.drain import advance_while, drain
from sim.model.faults import FaultInjector
from sim.model.opening import Opening, build_up, opening_of, reviews, revised, within_means
from sim.model.world import HandlerRuntime, Overloaded, World
from sim.recording.recording import Recording
from sim.scenario.design import Design
from sim.scenario.timing import LAST_STRETCH

_LONGEST_SETTLING = 3600.0
_MOST_NEW_OBJECTS = 1_000_000
_MOST_FRESH_STARTS = 6
"""A handler that never ends would ask for an ever longer lead-in."""


class _StartAgain(Exception):
    def __init__(self, opening: Opening) -> None:
        self.opening = opening


def simulate(
    design: Design, run: int, progress: Callable[[float], None] | None = None
) -> Recording:
    """One replication. `progress` is told the share of the duration that has passed."""
    opening = opening_of(design)
    for _ in range(_MOST_FRESH_STARTS):
        try:
            with collector_paused():
                return play(build(design, run, opening), progress, may_start_again=True)
        except _StartAgain as again:
            opening = again.opening
    with collector_paused():
        return play(build(design, run, opening), progress)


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


def build(design: Design, run: int, opening: Opening | None = None) -> World:
    world = World(design, run, opening or opening_of(design))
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


def play(
    world: World, progress: Callable[[float], None] | None = None, *, may_start_again: bool = False
) -> Recording:
    with suppress(Overloaded), world.handlers.running() if world.handlers else nullcontext():
        _measure(world, progress, may_start_again)
        _note_state(world)
        drain(world)
        _gather_traces(world)
        _settle(world)
    return _finish(world)


def _measure(world: World, progress: Callable[[float], None] | None, may_start_again: bool) -> None:
    def review(revise: Callable[[World], Opening]) -> None:
        if may_start_again and (opening := revise(world)) != world.opening:
            raise _StartAgain(opening)

    design, env, clock, lead_in = world.design, world.env, world.clock, world.opening.lead_in
    stops: list[tuple[float, Callable[[], None]]] = [
        ((1 - LAST_STRETCH) * design.duration, world.allowances.measure_afresh),
        *((time, partial(review, revised)) for time in reversed(reviews(design))),
        *((lead_in * (0.5**n - 1), partial(review, within_means)) for n in range(1, 12) if lead_in),
    ]
    for edge in world.recorder.recording.edges.tolist():
        try:
            while stops and stops[-1][0] < edge:
                time, act = stops.pop()
                env.advance(clock.played(time))
                act()
            if clock.played(edge) > env.now:
                env.advance(clock.played(edge))
        finally:
            world.recorder.close_window()
        world.check_load()
        world.sampler.open_window()
        if world.sampler.chances != world.opening.chances:
            review(lambda world: replace(world.opening, chances=world.sampler.chances))
        if gc.get_count()[0] > _MOST_NEW_OBJECTS:
            gc.collect(0)  # Users' handlers may leave cycles behind.
        if progress and edge:
            progress(edge / design.duration)


def _note_state(world: World) -> None:
    assert world.faults
    parts: list[Allowance | Component[Any] | FaultInjector]
    parts = [*world.allowances, *world.components.values(), world.faults]
    world.recorder.recording.drifts += [each for part in parts for each in part.drifts()]
    world.recorder.recording.drifts += build_up(world)


def _settle(world: World) -> None:
    components = world.components.values()
    parts: list[HandlerRuntime | Component[Any]] = [*filter(None, [world.handlers]), *components]
    advance_while(world, _LONGEST_SETTLING, lambda: not all(each.settled() for each in parts))
    for component in components:
        component.finish()
    world.audit.judge()
    if world.handlers:
        world.handlers.judge()


def _gather_traces(world: World) -> None:
    for group in world.clients.values():
        world.recorder.recording.traces += group.traces.finish(world.recorder.edges[-1])


def _finish(world: World) -> Recording:
    _gather_traces(world)  # Only a run that was stopped still has any.
    assert world.faults
    world.faults.review_contact()
    world.note_safeguards()
    recording = world.recorder.finish()
    recording.longest_call = world.opening.longest_call
    world.audit.add_unwatched_reads(recording)
    world.audit.withhold_undated_reads(recording)
    world.traffic.add_to(recording)
    world.sampler.weigh(recording)
    return recording
