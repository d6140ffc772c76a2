"""What the file says of a large run: which stretches may be sampled, and how thinly.

Requests keep their own clock. Through a quiet window the scenario's clock runs faster by a whole
number, and what is recorded there is then multiplied by that number.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, pairwise, takewhile

from sim.algorithms import OutlierDetector
from sim.scenario import events, timing
from sim.scenario.base import Settings
from sim.scenario.component import FleetSettings
from sim.scenario.design import Design
from sim.scenario.effort import Effort
from sim.scenario.routing import Connections, Ejection
from sim.scenario.slo import window_edges
from sim.scenario.traffic import Stretch
from sim.units import format_duration

SAMPLED_FROM = 20_000_000
"""Calls. A run with fewer is simulated in full."""
SAMPLE = 6_000_000
"""The calls that a sampled run would simulate, were it quiet throughout."""
_LEAST_MEMORY = 1.0
"""Seconds, in which a queue that is not near full forgets."""
_MEMORIES_PLAYED = 5
"""A sample is at least this many times as long as the memory, to hold several waves of expiry."""
_DRIFT = 0.05
"""The share by which the load may change within one memory of played time."""
_SURGE = 0.25
"""A greater change of load that comes sooner than `_DRIFT` allows is played like a fault."""
_MOST_REFINED = 50
"""Of the disturbances, so many get finer windows. The others cost whole windows of real time."""

Span = tuple[float, float]


@dataclass(frozen=True)
class Plan:
    edges: list[float]
    """Of the windows: the usual ones, and finer ones around each disturbance."""
    fastest: float
    memory: float
    """Seconds after which the system no longer shows what load it had."""
    settling: float
    """How long after trouble a timer may yet change things."""
    disturbances: list[Span]
    changes: list[float]
    """For each window, the shares by which a client's rate changes, added up."""
    rates: dict[str, list[tuple[float, float]]]
    """Of each open loop: its mean and its highest rate in each window."""

    def speed(self, window: int, memory: float = 0.0) -> int:
        """The highest for a quiet window. `memory` is one that shows only in a run."""
        memory, length = max(memory, self.memory), self.edges[window + 1] - self.edges[window]
        shortest = self.changes[window] / _DRIFT * memory
        limits = self.fastest, self.edges[-1] / (_MEMORIES_PLAYED * memory)
        return max(1, int(min(*limits, length / shortest if shortest else math.inf)))

    def load(self, window: int) -> float:
        """The requests a second of all open loops."""
        return sum(rates[window][0] for rates in self.rates.values())

    def windows(self, start: float, end: float) -> slice:
        """Those that a span touches, or that an instant begins."""
        first = max(0, bisect_right(self.edges, start) - 1)
        return slice(first, max(first + 1, bisect_left(self.edges, end)))


def plan_of(design: Design) -> Plan | None:
    """None for a run that is simulated in full."""
    if design.sampling == "none" or (calls := calls_of(design)) <= SAMPLED_FROM:
        return None
    if (memory := _memory(design)[0]) * _MEMORIES_PLAYED * 2 > design.duration:
        return None
    settling = max([2 * memory, *_timers(design)])
    disturbances = sorted({*_events(design), *_surges(design, memory)})
    edges = _refined(design, disturbances, memory, settling)
    changes, rates = [0.0] * (len(edges) - 1), {}
    for name in (n for n in design.clients if any(e.rate for e in design.client_versions(n))):
        own, rates[name] = _by_window(design.load(name, design.duration), edges)
        changes = list(map(max, changes, own))
    return Plan(edges, calls / SAMPLE, memory, settling, disturbances, changes, rates)


def expected_share(design: Design) -> float:
    """Of the duration, where the system is quiet as soon as it can be."""
    return planned_share(design, plan_of(design))


def planned_share(design: Design, plan: Plan | None) -> float:
    """The same, for a caller that has the design's plan."""
    if not plan:
        return 1.0
    shares = [1 / plan.speed(window) for window in range(len(plan.edges) - 1)]
    spans = [(start - plan.memory, end + plan.settling) for start, end in plan.disturbances]
    for span in (0.0, 2 * plan.memory), *spans:
        shares[plan.windows(*span)] = [1.0] * len(shares[plan.windows(*span)])
    played = sum(
        s * (end - start) for s, (start, end) in zip(shares, pairwise(plan.edges), strict=True)
    )
    random = (e for e in design.events if isinstance(e, events.Fault) and e.mtbf)
    struck = sum(
        len(design.nodes_named(e))
        * (design.window + plan.settling + (e.length or 0))
        / (e.mtbf or 1)
        for e in random
    )
    return 1 - (1 - played / design.duration) * math.exp(-struck)


def obstacle(design: Design) -> str:
    """A sentence on why sampling saves too little."""
    memory, owner = _memory(design)
    if design.sampling == "none":
        return " With sampling: auto, only a share of its quiet stretches would be simulated."
    if memory == math.inf:
        return f" It cannot be sampled, as {owner} has state of its own."
    if memory > _LEAST_MEMORY and memory * _MEMORIES_PLAYED * 100 > design.duration:
        return f" Sampling saves little, as {owner} remembers {format_duration(memory)}."
    return " Too little of it is quiet enough to be sampled."


def cut(load: Iterable[Stretch], edges: Sequence[float]) -> Iterator[Stretch]:
    """The same load, in stretches that cross no edge."""
    for start, end, first, last in load:
        inner = edges[bisect_right(edges, start) : bisect_left(edges, end)]
        slope = (last - first) / (end - start)
        for low, high in pairwise([start, *inner, end]):
            yield Stretch(low, high, first + slope * (low - start), first + slope * (high - start))


def spans_of(design: Design, event: events.Event, start: float, end: float) -> list[Span]:
    """What must be played in real time of one occurrence, apart from what follows from it.

    Between the two ends of a fault the system may be steady. It is not if anything builds up
    that no queue shows: what a node with data has missed, or calls that never end.
    """
    if isinstance(event, events.FastForward):
        return [(start + event.after,) * 2]
    parts = (design.components.get(name) for name in design.named_by(event))
    has_data = any(each and not isinstance(each, FleetSettings) for each in parts)
    holds_up = isinstance(event, events.Pause | events.Loss | events.Partition)
    if holds_up or (has_data and end < math.inf):
        return [(start, end)]
    return [(start, start), (end, end)][: 1 + (end < math.inf)]


def calls_of(design: Design) -> float:
    def requests(name: str) -> float:
        if design.clients[name].users is None:
            return design.expected_requests(name, 0, design.duration)
        return timing.closed_loop_requests(design, name, design.duration)

    effort = Effort(design, calls_only=True)
    return sum(effort.on_average(name) * requests(name) for name in design.clients)


def _memory(design: Design) -> tuple[float, str]:
    """The longest, and whose it is."""

    def longest(parts: Iterable[Settings]) -> float:
        return max(each.memory(design.duration) for part in parts for each in part.walk())

    found = [
        (longest(design.versions(name)), name) for name in (*design.clients, *design.components)
    ]
    found += [(math.inf, n) for n, each in design.clients.items() if each.replay or each.requests]
    found += [(each.longest, name) for name, each in timing.call_times(design, ever=True).items()]
    found += [(longest([each]), each.describe()) for each in design.events]
    return max([(_LEAST_MEMORY, ""), *found])


def _timers(design: Design) -> Iterator[float]:
    """A node that is ejected holds real time itself. Connections that last never age."""
    for each in design.all_settings():
        if isinstance(each, Ejection):
            yield OutlierDetector.interval if each.success_rate else 0.0
        elif not isinstance(each, Connections):
            yield from each.recovery_timers()


def _events(design: Design) -> Iterator[Span]:
    """A fault that strikes at random is announced in the run."""
    yield from ((change.at, change.at) for change in design.changes)
    for event in design.events:
        if isinstance(event, events.Set) or getattr(event, "mtbf", None):
            continue
        if event.every and event.every < design.window:
            yield event.at or 0.0, math.inf
            continue
        for start, end in event.occurrences_before(design.duration):
            yield from spans_of(design, event, start, end)


def _change(before: float, after: float) -> float:
    return abs(after - before) / max(before, after) if before != after else 0.0


def _surges(design: Design, memory: float) -> Iterator[Span]:
    for name in design.clients:
        rate = timing.first_rate(design, name)
        for start, end, first, last in design.load(name, design.duration):
            if _change(rate, first) > _SURGE:
                yield start, start
            if _change(first, last) > max(_SURGE, _DRIFT * (end - start) / memory):
                yield start, end
            rate = last


def _by_window(
    load: Iterable[Stretch], edges: list[float]
) -> tuple[list[float], list[tuple[float, float]]]:
    changes, rates, rate = [0.0] * (len(edges) - 1), [(0.0, 0.0)] * (len(edges) - 1), None
    for each in cut(load, edges):
        window = bisect_right(edges, each.start) - 1
        _, _, first, last = each
        changes[window] += _change(first if rate is None else rate, first) + _change(first, last)
        (mean, peak), length = rates[window], edges[window + 1] - edges[window]
        rates[window], rate = (mean + each.expected_arrivals / length, max(peak, first, last)), last
    return changes, rates


def _refined(
    design: Design, disturbances: list[Span], memory: float, settling: float
) -> list[float]:
    """Windows grow by a quarter each after a disturbance, so that real time can end soon."""
    steps = (round(_LEAST_MEMORY * 1.25**power) for power in count())
    later = {*takewhile(lambda step: step < 4 * design.window + settling, steps), settling}
    wanted = {2 * memory, *later}
    for start, end in islice(disturbances, _MOST_REFINED):
        wanted |= {start - memory, start, end, *(end + step for step in later)}
    edges = window_edges(design)
    for time in sorted(each for each in wanted if 0 < each < design.duration):
        place = bisect_left(edges, time)
        if min(time - edges[place - 1], edges[place] - time) > _LEAST_MEMORY / 10:
            edges.insert(place, time)
    return edges
