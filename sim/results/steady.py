"""The time in which a load is as it stays, and the calls that pile up under it."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.reach import downstream
from sim.scenario.components.app import ServerSettings
from sim.scenario.design import Design

_ENDED = ("completed", "failed", "timed_out", "rejected")


def clients_of(design: Design, name: str) -> list[str]:
    """Those whose requests can reach a component; for a client, itself."""
    routes = (r for r in design.routes if name in (r.client, r.link.component))
    return list(dict.fromkeys(route.client for route in routes))


def ended(run: Recording, name: str) -> Floats:
    """In each window, the calls that ended in any way."""
    return sum((run.values(name, outcome) for outcome in _ENDED), np.zeros(1))


def periods_of(design: Design, name: str) -> list[float]:
    """The lengths of the cycles in the load on a component."""
    return [cycle[1] for client in clients_of(design, name) if (cycle := _cycle(design, client))]


def steady_times(
    design: Design, recordings: Sequence[Recording], name: str
) -> Iterator[tuple[float, float]]:
    """The last long time without an event in which the load is as it stays, and its later half."""
    clients = clients_of(design, name)
    # A closed loop slows down with the queue, and a log comes to an end.
    if not any(design.clients[client].rate for client in clients):
        return
    since = max(
        design.warmup,
        *(_level_since(design, client) for client in clients),
        *(change.at for change in design.changes),
        *(_scaled_out_since(design, run, name) for run in recordings),
        # Calls and messages also wait here for the nodes that are on their way further on.
        *(
            statistics.median(_booted_by(design, run, each) for run in recordings)
            for each in downstream(design, name)
        ),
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


def quarters_of(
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


def ebbs(
    design: Design, recordings: Sequence[Recording], name: str, quarters: Sequence[range]
) -> bool:
    """Whether requests bring a component ever fewer calls, as behind a cache that warms up."""

    def offered(*scopes: str) -> Floats:
        counts = (measure.totals(r, s, "offered", quarters) for r in recordings for s in scopes)
        return sum(counts, np.zeros(len(quarters)))

    calls = offered(name)
    each = measure.ratio(calls, offered(*clients_of(design, name)))
    return bool(each[3] < each[1] * (0.95 - 2 / math.sqrt(max(calls[1], 1))))


def _cycle(design: Design, client: str) -> tuple[float, float] | None:
    rate = design.client_versions(client)[-1].rate
    return rate.cycle() if rate else None


def _level_since(design: Design, client: str) -> float:
    """When a client's rate last changes, which may be after the run, or begins to repeat."""
    if cycle := _cycle(design, client):
        return cycle[0]
    if design.clients[client].replay:
        return math.inf
    stretches = list(design.load(client, design.duration + max(design.drain, design.window)))
    other = (s.end for s in stretches if not s.first_rate == s.last_rate == stretches[-1].last_rate)
    return max(other, default=0.0)


def _booted_by(design: Design, run: Recording, name: str) -> float:
    """When the most nodes that an autoscaler asked for were ready, which may be after the run."""
    settings = design.components.get(name)
    if not isinstance(settings, ServerSettings) or not settings.autoscale:
        return 0.0
    most = (run.values(name, "nodes") / np.diff(run.edges)).round(6).argmax()
    return float(run.edges[most]) + settings.boot if most else 0.0


def _scaled_out_since(design: Design, run: Recording, name: str) -> float:
    """When an autoscaler had added all that it can."""
    scaler = getattr(design.components.get(name), "autoscale", None)
    if scaler is None:
        return 0.0
    nodes, cores = (run.values(name, series) / np.diff(run.edges) for series in ("nodes", "cores"))
    short = np.flatnonzero((nodes < scaler.max - 0.5) | (cores < 0.999 * cores[-1]))
    return float(run.edges[short[-1] + 1]) if short.size else 0.0
