"""How a run finds the system at time 0: as if the first load had been going on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import TYPE_CHECKING, NamedTuple

from sim.model.allowances import SURE, Rates
from sim.recording.recording import Drift
from sim.scenario import timing
from sim.scenario.design import Design
from sim.scenario.timing import CallTime

if TYPE_CHECKING:
    from sim.model.world import World

_LONG_CALL = 0.1
"""Seconds. A start from empty shows in no figure where calls are shorter, and under 1% of a run."""
_LEAD_IN_RUNS, _LEAD_IN_CALLS = 5, 200_000
"""A lead-in may cost about the greater of these. What it then leaves out shows as a drift."""
_TRIAL = 0.05
"""The share of the duration after which a run can tell what the file does not."""
_TRIAL_REQUESTS = 200


class Chance(NamedTuple):
    """Trouble that came unannounced in a sampled stretch. None is sampled that it could come in."""

    since: float
    load: float
    trouble: str


@dataclass(frozen=True)
class Opening:
    """The file gives most of it. The rest shows early in a run, which then starts again."""

    call_times: Mapping[str, CallTime]
    """Of the clients whose load has been going on."""
    lead_in: float = 0.0
    """For how long before time 0 the first load is played, unrecorded."""
    affordable: float = math.inf
    """The longest lead-in."""
    loads: Mapping[tuple[str, str], Rates] | None = None
    """On the allowances that the first load leaves a mark on, by name and node, once known."""
    chances: tuple[Chance, ...] = ()

    @property
    def longest_call(self) -> float:
        return max((each.longest for each in self.call_times.values()), default=0.0)


def opening_of(design: Design) -> Opening:
    return _with_lead_in(design, Opening(timing.call_times(design)))


def _has_been_running(design: Design, name: str) -> bool:
    client = design.clients[name]
    return bool(timing.first_rate(design, name)) if client.rate else not client.requests


def _with_lead_in(design: Design, opening: Opening) -> Opening:
    running = (t for name, t in opening.call_times.items() if _has_been_running(design, name))
    longest = max((each.longest for each in running), default=0.0)
    is_long = longest > min(_LONG_CALL, design.duration / 100)
    return replace(opening, lead_in=min(longest, opening.affordable) * is_long)


def within_means(world: World) -> Opening:
    """Part-way through the lead-in: a shorter one, if at this pace it would take too long."""
    opening, played = world.opening, world.opening.lead_in + world.env.now
    calls = sum(world.recorder.meter(name).offered for name in world.components)
    affordable = max(_LEAD_IN_RUNS * world.design.duration, _LEAD_IN_CALLS * played / (calls or 1))
    if opening.lead_in <= 2 * affordable:
        return opening
    return replace(opening, lead_in=affordable, affordable=affordable)


def reviews(design: Design) -> list[float]:
    """The times of `revised`, each twice the last. An event would show another load."""
    rate = sum(timing.first_rate(design, name) for name in design.clients)
    time = max(_TRIAL * design.duration, _TRIAL_REQUESTS / rate if rate else 0.0)
    last = min([design.duration / 2, *(each.at for each in design.events if each.at)])
    return [*takewhile(lambda each: each < last, (time * 2**n for n in count())), last]


def revised(world: World) -> Opening:
    """With what the run has shown so far: handlers' own time, and the load on allowances."""
    design, opening = world.design, world.opening
    times = dict(opening.call_times)
    first, *_, last = reviews(design) * 2
    taken = dict(world.handler_times)
    if world.first_wait:
        client, since = world.first_wait
        taken[client] = max(taken.get(client, 0.0), world.env.now - since)
    is_asked = world.env.now == first and not design.handlers_start_at_zero
    for name, seen in taken.items() if is_asked else ():
        if seen > times[name].longest:
            # A handler that is still at work may go on for much longer.
            times[name] = CallTime(max(seen, times[name].mean), 2 * seen)
    longer = _with_lead_in(design, replace(opening, call_times=times))
    if longer.lead_in > opening.lead_in:
        return longer
    # One that is in doubt at the last is left whole. If it then runs down, that is a drift.
    surely, perhaps = (
        [each for each in world.allowances if each.is_marked_by(each.first_load(deviations))]
        for deviations in (-SURE, SURE)
    )
    if opening.loads is not None:
        # One that is spent lets less through to those behind it.
        keys = {each.key for each in perhaps}
        return replace(opening, loads={k: v for k, v in opening.loads.items() if k in keys})
    if not surely or (len(surely) < len(perhaps) and world.clock.now < last - 1e-9):
        return opening
    return replace(opening, loads={each.key: each.first_load(0) for each in surely})


def build_up(world: World) -> Iterator[Drift]:
    """Where the lead-in could not put all long calls in flight."""
    design, opening = world.design, world.opening
    running = [name for name in design.clients if _has_been_running(design, name)]
    longest = max(
        [0.0, *(opening.call_times[e].longest + world.handler_times.get(e, 0) for e in running)]
    )
    is_cut = design.handlers_start_at_zero or opening.affordable < math.inf
    if is_cut and longest > min(_LONG_CALL, design.duration / 100):
        yield Drift("long calls build up from the start", longest)
