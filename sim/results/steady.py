"""The time in which the load on a client or a component is as it stays."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sim.components.app.settings import ServerSettings
from sim.components.cache.settings import CacheSettings
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.reach import clients_of, downstream, upstream
from sim.scenario.design import Design


@dataclass(frozen=True)
class Steady:
    """The last long time without an event in which the load on `name` is level, or repeats."""

    design: Design
    recordings: Sequence[Recording]
    name: str
    start: float
    end: float

    @property
    def clients(self) -> list[str]:
        return clients_of(self.design, self.name)

    @property
    def periods(self) -> list[float]:
        return periods_of(self.design, self.name)

    @property
    def windows(self) -> range:
        return measure.windows_between(self.recordings[0], self.start, self.end)

    def quarters(self) -> list[range]:
        """Four spans that get the same load, and so whole cycles of it. None without the room."""
        window, edges = self.design.window, self.recordings[0].edges
        if periods := self.periods:
            cycle = math.lcm(*(max(1, round(1e6 * each)) for each in (window, *periods))) / 1e6
            end = math.floor(self.end / window + 1e-9) * window
            length = math.floor((end - self.start) / 4 / cycle + 1e-9) * cycle
            cuts = edges.searchsorted(end - length * np.arange(4, -1, -1) - 1e-7).tolist()
            spans = [range(*pair) for pair in pairwise(cuts)]
        else:
            spans = measure.equal_parts(self.windows, 4)
        return spans if all(spans) else []

    def total(self, scope: str, series: str) -> float:
        """The mean over the runs."""
        return float(measure.pooled(self.recordings, [scope], series, [self.windows])[0])

    def cores_are_full(self) -> bool:
        return self.total(self.name, "busy") > 0.9 * self.total(self.name, "cores")

    def ebbs(self) -> bool:
        """Whether requests are seen to bring ever fewer calls."""
        if not (quarters := self.quarters()):
            return False
        calls = measure.pooled(self.recordings, [self.name], "offered", quarters)
        each = calls / measure.pooled(self.recordings, self.clients, "offered", quarters).clip(1e-9)
        chance = 2 / math.sqrt(max(calls[1] * len(self.recordings), 1))
        return bool(each[3] < each[1] * (0.95 - chance))

    def cold_cache(self) -> str | None:
        """A cache that is still filling, and so will relieve it, if too slowly for runs to show."""
        design, name = self.design, self.name
        # Hits spare what lies behind a cache, and free the threads and consumers in front of it.
        near = upstream(design.routes, name) - {name}
        near |= set() if self.cores_are_full() else set(downstream(design, name))
        keys = sum(space.count for space in design.key_spaces.values())
        first, middle = self.recordings[0], (self.start + self.end) / 2
        for cache, settings in design.components.items():
            if cache not in near or not isinstance(settings, CacheSettings):
                continue
            # Any event may have emptied it.
            emptied = [m.end or m.start for m in first.marks if (m.end or m.start) <= self.start]
            since = max(emptied, default=0.0)
            if (settings.preload and not emptied) or since + (settings.ttl or math.inf) < middle:
                continue
            spans = measure.spans_of(first, [since, middle, self.end])
            lookups, hits = (
                measure.pooled(self.recordings, [cache], s, spans) for s in ("lookups", "hits")
            )
            filled, misses = lookups - hits
            room = min(settings.capacity * settings.nodes, keys)
            if settings.local:
                hosts = {r.caller for r in design.routes if r.link.component == cache}
                room *= max(1, sum(len(first.node_names.get(host, "")) for host in hosts))
            if filled < room and misses > 0.05 * self.total(name, "offered") / 2:
                return cache
        return None


def periods_of(design: Design, name: str) -> list[float]:
    """The lengths of the cycles in the load on a component."""
    return [cycle[1] for client in clients_of(design, name) if (cycle := _cycle(design, client))]


def steady_time(design: Design, recordings: Sequence[Recording], name: str) -> Steady | None:
    """None unless it is at least a quarter of the measured time."""
    clients = clients_of(design, name)
    # A closed loop slows down with the queue, and a log comes to an end.
    if not any(design.clients[client].rate for client in clients):
        return None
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
            return Steady(design, recordings, name, start, end)
    return None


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
