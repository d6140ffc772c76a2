"""The time in which the load on a client or a component is as it would stay."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sim.recording.recording import Recording
from sim.results import measure
from sim.results.reach import clients_of
from sim.scenario.design import Design
from sim.scenario.events import Fault

SHORTEST = 0.25
"""Of the measured time. A shorter stretch may be no more than a surge that would pass."""


@dataclass(frozen=True)
class Steady:
    """Spans that all get the same load, in order: windows of the grid, or whole cycles."""

    spans: list[range]
    clients: list[str]
    """The open loops among those that bring the load."""
    rate: float
    """Of their requests together, in the long run."""
    later: range
    """What follows a lasting change that came too late to be judged. Otherwise empty."""


def is_long(design: Design, run: Recording, spans: Sequence[range]) -> bool:
    seconds = sum(run.edges[span.stop] - run.edges[span.start] for span in spans)
    return bool(seconds >= SHORTEST * (design.duration - design.warmup) - 1e-9)


def steady_time(design: Design, recordings: Sequence[Recording], name: str) -> Steady | None:
    """Random faults are part of it. Faults and changes that pass are left out."""
    run, clients = recordings[0], clients_of(design, name)
    since = max([design.warmup, *(_level_since(design, recordings, each) for each in clients)])
    lasting, passing = set[float](), []
    for event in design.events:
        start = event.at or 0.0
        if event.length and not (isinstance(event, Fault) and event.mtbf):
            # What a fault held up arrives all at once, just after it.
            passing.append((start, start + event.length + design.window))
        elif event.lasts and start > since:
            lasting.add(start)
    open_loops = [each for each in clients if design.client_versions(each)[-1].rate]
    period = max((cycle[1] for each in clients if (cycle := _cycle(design, each))), default=0.0)
    rate = sum(_mean_rate(design, each) for each in open_loops)
    for start, end in reversed(list(pairwise(sorted({since, *lasting, design.duration})))):
        if end > design.duration:
            break
        spans = _equal_spans(design, run, start, end, period)
        quiet = [
            span
            for span in spans
            if not any(run.edges[span.start] < b and a < run.edges[span.stop] for a, b in passing)
        ]
        last_fault = max((span.stop for span in spans if span not in quiet), default=0)
        for chosen in ([span for span in quiet if span.start >= last_fault], quiet):
            if is_long(design, run, chosen):
                later = measure.windows_between(run, end, design.duration)
                return Steady(chosen, open_loops, rate, later)
    return None


def _equal_spans(
    design: Design, run: Recording, start: float, end: float, period: float
) -> list[range]:
    if not period:
        whole = measure.windows_between(run, start, end)
        first, last = run.edges[[min(whole.start, whole.stop), whole.stop]].tolist()
        return measure.grid_within(run, design, first, last)
    length = period * math.ceil(design.window / period - 1e-9)
    count = math.floor((end - start) / length + 1e-9)
    cuts = [end - length * cycles for cycles in range(count, -1, -1)]
    return [span for span in measure.spans_of(run, cuts) if span]


def _cycle(design: Design, client: str) -> tuple[float, float] | None:
    rate = design.client_versions(client)[-1].rate
    return rate.cycle() if rate else None


def _mean_rate(design: Design, client: str) -> float:
    cycle = _cycle(design, client)
    start, length = design.duration, cycle[1] if cycle else design.window
    return design.expected_requests(client, start, start + length) / length


def _level_since(design: Design, recordings: Sequence[Recording], client: str) -> float:
    """When a client's rate last changes, which may be after the run, or begins to repeat."""
    if cycle := _cycle(design, client):
        return max(cycle[0], design.client_periods(client, math.inf)[-1][0])
    if design.clients[client].replay or design.clients[client].requests:
        # A log or a batch comes to an end, and so does any backlog that it makes.
        active = np.flatnonzero(sum(run.values(client, "offered") for run in recordings))
        return float(recordings[0].edges[active[-1] + 1]) if active.size else 0.0
    stretches = list(design.load(client, design.duration + max(design.drain, design.window)))
    other = (s.end for s in stretches if not s.first_rate == s.last_rate == stretches[-1].last_rate)
    return max(other, default=0.0)
