"""Queues that grow without end, told from those that only wander or follow a passing load."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.reach import upstream
from sim.scenario import Slo
from sim.scenario.components.queue import QueueSettings
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_value

_LEAST_GAIN = 10
_ENDED = ("completed", "failed", "timed_out", "rejected")


@dataclass(frozen=True)
class Growth:
    """A queue that rises under a steady or repeating load until the run ends."""

    queue: str
    """The component or the client."""
    since: float
    per_second: float
    waiting: float
    """At the end."""
    clear: bool
    """Otherwise a load just short of the capacity could still explain it."""
    behind: frozenset[str]
    """The clients and components that wait in it. Nobody waits for a message queue's backlog."""
    repeats: bool
    """Whether the load comes in cycles."""

    @property
    def overloads(self) -> bool:
        return self.clear and bool(self.behind)

    def spoils(self, slo: Slo, design: Design) -> bool:
        """Whether it is met only because the run is no longer."""
        metric, owner = slo.metric, slo.scope.partition(".")[0]
        waits = owner in (self.queue, *self.behind) or (not owner and bool(self.behind))
        worsens = metric.unit == "seconds" or metric.per == "offered"
        worsens |= metric.series in ("waiting", "backlog", "max_backlog")
        return waits and worsens and slo.wants_better and slo.span(design)[1] > self.since

    def describe(self) -> str:
        load = "repeating" if self.repeats else "steady"
        return (
            f"the queue at {self.queue} grows by {format_value(self.per_second, 'per_second')} "
            f"under a {load} load, to {self.waiting:,.0f} at the end"
        )


def growing_queues(design: Design, recordings: Sequence[Recording]) -> list[Growth]:
    """The clear ones first. Runs that were stopped need no such test."""
    if any(run.overload for run in recordings):
        return []
    found = [g for name in design.components if (g := _growth(design, recordings, name, True))]
    # Calls also wait for connections, locks and links, which shows only in how many are open.
    callees_first = sorted(design.components, key=lambda name: -len(_behind(design, name)))
    for name in (*callees_first, *design.clients):
        explained = any(name in each.behind for each in found)
        if not explained and (growth := _growth(design, recordings, name, False)):
            found.append(growth)
    return sorted(found, key=lambda each: (not each.overloads, not each.clear))


def _holds_messages(design: Design, name: str) -> bool:
    return isinstance(design.components.get(name), QueueSettings)


def _behind(design: Design, name: str) -> frozenset[str]:
    return upstream((r for r in design.routes if not _holds_messages(design, r.caller)), name)


def _level(design: Design, run: Recording, name: str, queued: bool) -> Floats:
    """In each window, how many wait for the component's own nodes, or else how many are open."""
    if not queued:
        return np.cumsum(run.values(name, "offered") - sum(run.values(name, s) for s in _ENDED))
    if _holds_messages(design, name):
        return run.values(name, "backlog") / np.diff(run.edges)
    return (run.values(name, "waiting") - run.values(name, "halted")) / np.diff(run.edges)


def _growth(
    design: Design, recordings: Sequence[Recording], name: str, queued: bool
) -> Growth | None:
    first, runs = recordings[0], len(recordings)
    levels = np.array([_level(design, run, name, queued) for run in recordings])
    if levels[:, -1].mean() < _LEAST_GAIN:
        return None

    def over(spans: Sequence[range]) -> Floats:
        areas = measure.sums(first, (levels * np.diff(first.edges)).T, spans)
        return areas.T / measure.seconds(first, spans)

    periods = [cycle[1] for client in _clients(design, name) if (cycle := _cycle(design, client))]
    for start, end in _steady_times(design, recordings, name):
        if not (spans := _quarters(design, first, start, end, periods)):
            continue
        quarters, seconds = over(spans), measure.seconds(first, spans)
        steps = np.diff(quarters.mean(axis=0))
        gain = float(steps.sum())
        calls = np.mean([measure.totals(run, name, "offered", spans) for run in recordings], axis=0)
        rates, noise = calls / seconds, math.sqrt(calls.sum())
        if (
            gain < max(_LEAST_GAIN, noise * (0.4 + 1 / math.sqrt(runs)))
            or steps.min() < gain / 10
            or (not periods and levels[:, -1].mean() < quarters[:, 3].mean())
            # Its own load is ebbing, as behind a cache that warms up.
            or rates[3] < 0.9 * rates[1] - 2 * math.sqrt(rates[1] / seconds[1] / runs)
        ):
            continue
        if not queued:
            # Calls that are merely held for long pile up too, but take no longer for it.
            [means] = measure.over_time(recordings, name, [CALLS["mean"]], spans)
            if not (means[2] - means[0]) * rates.mean() > gain / 3:
                continue
        # At exactly its capacity, a queue with random arrivals and service gains 0.65 times the
        # root of its calls from the first quarter to the last, give or take 0.8 times in one run.
        clear = gain > noise * (0.65 + 2 / math.sqrt(runs))
        clear &= bool((quarters[:, 3] > quarters[:, 1]).mean() >= 0.8)
        length = seconds.sum() - (seconds[0] + seconds[3]) / 2
        behind = frozenset[str]() if _holds_messages(design, name) else _behind(design, name)
        waiting = float(levels[:, -1].mean())
        return Growth(name, start, gain / length, waiting, clear, behind, bool(periods))
    return None


def _quarters(
    design: Design, run: Recording, start: float, end: float, periods: Sequence[float]
) -> list[range]:
    """Four spans that get the same load, and so whole cycles of it. None if there is no room."""
    if periods:
        cycle = math.lcm(*(max(1, round(1e6 * each)) for each in (design.window, *periods))) / 1e6
        end = math.floor(end / design.window + 1e-9) * design.window
        length = math.floor((end - start) / 4 / cycle + 1e-9) * cycle
        cuts = run.edges.searchsorted(end - length * np.arange(4, -1, -1) - 1e-7).tolist()
        spans = [range(*pair) for pair in pairwise(cuts)]
    else:
        spans = measure.equal_parts(measure.windows_between(run, start, end), 4)
    return spans if all(spans) else []


def _clients(design: Design, name: str) -> set[str]:
    return {r.client for r in design.routes if name in (r.client, r.link.component)}


def _cycle(design: Design, client: str) -> tuple[float, float] | None:
    rate = getattr(design.versions(client)[-1], "rate", None)
    return rate.cycle() if rate else None


def _steady_times(
    design: Design, recordings: Sequence[Recording], name: str
) -> Iterator[tuple[float, float]]:
    """The last long time without an event in which the load is as it stays, and its later half."""
    clients = _clients(design, name)
    # A closed loop slows down with the queue, and a log comes to an end.
    if not any(design.clients[client].rate for client in clients):
        return
    since = max(
        design.warmup,
        *(_level_since(design, client) for client in clients),
        *(change.at for change in design.changes),
        *(_scaled_out_since(design, run, name) for run in recordings),
    )
    marks = [mark for run in recordings for mark in run.marks]
    times = {time for mark in marks for time in (mark.start, mark.end) if time}
    cuts = sorted({since, design.duration, *(t for t in times if since < t < design.duration)})
    least = (design.duration - design.warmup) / 4
    for start, end in reversed(list(pairwise(cuts))) if since < design.duration else ():
        if end - start >= least and not any(m.end and m.start <= start < m.end for m in marks):
            yield start, end
            if end - start >= 2 * least:
                yield (start + end) / 2, end
            return


def _level_since(design: Design, client: str) -> float:
    """When a client's rate last changes, which may be after the run, or begins to repeat."""
    if cycle := _cycle(design, client):
        return cycle[0]
    if design.clients[client].replay:
        return math.inf
    stretches = list(design.load(client, design.duration + max(design.drain, design.window)))
    other = (s.end for s in stretches if not s.first_rate == s.last_rate == stretches[-1].last_rate)
    return max(other, default=0.0)


def _scaled_out_since(design: Design, run: Recording, name: str) -> float:
    """When an autoscaler had added all that it can."""
    scaler = getattr(design.components.get(name), "autoscale", None)
    if scaler is None:
        return 0.0
    nodes, cores = (run.values(name, series) / np.diff(run.edges) for series in ("nodes", "cores"))
    short = np.flatnonzero((nodes < scaler.max - 0.5) | (cores < 0.999 * cores[-1]))
    return float(run.edges[short[-1] + 1]) if short.size else 0.0
