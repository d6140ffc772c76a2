"""Collects series while a model runs."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import compress
from struct import Struct
from typing import Protocol

import numpy as np

from sim.recording.histogram import Floats, Histogram, scale_with
from sim.recording.recording import Cause, Mark, Recording
from sim.recording.resources import ResourceRecord

UNSERVED = ("failed", "timed_out", "rejected")


class Counter:
    """Adds to the window that a time falls in. Times outside the windows are left out."""

    __slots__ = ("_edges", "values")

    def __init__(self, edges: list[float]) -> None:
        self._edges = edges
        self.values = [0.0] * len(edges)

    def add(self, at: float, amount: float = 1.0) -> None:
        self.values[bisect_right(self._edges, at) - 1] += amount

    def raise_to(self, at: float, value: float) -> None:
        """Keep the window's greatest value, for a `peak` metric."""
        window = bisect_right(self._edges, at) - 1
        self.values[window] = max(self.values[window], value)


class Level:
    """A quantity that holds until it is changed, and its integral over time."""

    __slots__ = ("_area", "_clock", "_since", "value")

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._area = self._since = self.value = 0.0

    def set(self, value: float) -> None:
        now = self._clock()
        self._area += self.value * (now - self._since)
        self._since, self.value = now, value

    def add(self, amount: float) -> None:
        self.set(self.value + amount)

    def area(self) -> float:
        return self._area + self.value * (self._clock() - self._since)


class Timings:
    """Durations, by the window in which each began. NumPy bins them in bulk.

    The quickest way in is to keep `current` at the start, and append the duration to it.
    """

    def __init__(self, recording: Recording, edges: list[float], window: int) -> None:
        self.histogram = Histogram(recording.scale)
        self._edges = edges
        self._unbinned: list[list[float]] = [[] for _ in edges]
        self.current = self._unbinned[window]
        self.began, self.total = np.zeros((2, len(edges)))
        self._flushed = self._settled = 0
        self.oldest = 0
        """No earlier window gets another duration. `_settled` counts those that wait there."""
        self._newest = min(window, len(edges) - 2)
        self.closed = False

    def add(self, start: float, end: float) -> None:
        self._unbinned[bisect_right(self._edges, start) - 1].append(end - start)

    def open_window(self, window: int) -> None:
        self.current, self._newest = self._unbinned[window], min(window, len(self._edges) - 2)

    def ended_in(self, window: int) -> float:
        return float(self.began[window]) + len(self._unbinned[window])

    def settle_oldest(self) -> None:
        self._settled += len(self._unbinned[self.oldest])
        self.oldest += 1

    def waiting(self) -> int:
        open_windows = self._unbinned[self.oldest : self._newest + 1]
        return self._settled + sum(map(len, open_windows)) + len(self._unbinned[-1])

    def count(self) -> int:
        return self._flushed + self.waiting()

    def mean(self) -> float:
        """Of all so far."""
        self.flush()
        return float(self.total.sum() / max(1.0, self.began.sum()))

    def flush(self) -> None:
        waiting = dict(compress(enumerate(self._unbinned), self._unbinned))
        if kept := [] if self.closed else [each for each in waiting if each < len(self._edges) - 1]:
            counts = np.array([len(waiting[window]) for window in kept])
            seconds = np.frombuffer(b"".join([_packed(waiting[window]) for window in kept]))
            starts = counts.cumsum() - counts
            self.began[kept] += counts
            self.total[kept] += np.add.reduceat(seconds, starts)
            bins = self.histogram.scale.bins(seconds)
            for window, start, count in zip(kept, starts.tolist(), counts.tolist(), strict=True):
                self.histogram.add(window, bins[start : start + count])
        for durations in waiting.values():
            self._flushed += len(durations)
            durations.clear()
        self._settled = 0


def _packed(numbers: list[float]) -> bytes:
    """Twice as fast as NumPy is at reading a list."""
    return Struct(f"{len(numbers)}d").pack(*numbers)


class Meter:
    """The calls that one scope is offered, and how they end."""

    __slots__ = ("_new_counter", "causes", "given_up", "offered", "repeats", "timings", "unserved")

    def __init__(self, recorder: "Recorder", scope: str) -> None:
        self.offered = self.given_up = 0.0  # CPython makes floats more cheaply than large integers.
        self.timings = recorder.timings(scope, "latency")
        self.unserved = {outcome: recorder.counter(scope, outcome) for outcome in UNSERVED}
        self.causes: dict[Cause, Counter] = {}
        self._new_counter = recorder.new_counter
        self.repeats = recorder.counter(scope, "repeats")
        recorder.poll(scope, "offered", lambda: self.offered)
        recorder.poll(scope, "completed", self.timings.count)
        recorder.poll(scope, "given_up", lambda: self.given_up)

    def count_unserved(self, start: float, outcome: str, cause: Cause) -> None:
        self.given_up += 1.0
        if not self.timings.closed:
            self.unserved[outcome].add(start)
            if cause not in self.causes:
                self.causes[cause] = self._new_counter()
            self.causes[cause].add(start)

    def settle(self, offered: Floats, window: int) -> None:
        """Set aside the windows whose calls have all ended, or counting would take ever longer."""
        while (oldest := self.timings.oldest) < window:
            unserved = sum([each.values[oldest] for each in self.unserved.values()])
            if self.timings.ended_in(oldest) + unserved != offered[oldest + 1] - offered[oldest]:
                break
            self.timings.settle_oldest()

    def open(self) -> int:
        """How many calls are under way."""
        return round(self.offered - self.timings.count() - self.given_up)


class Outcomes:
    """How calls end, by the window in which each began: a `Meter` without the times."""

    __slots__ = ("ended", "offered")

    def __init__(self, windows: int) -> None:
        self.offered = [0.0] * windows
        self.ended = {outcome: [0.0] * windows for outcome in ("served", *UNSERVED)}


class Recorded(Protocol):
    """A resource on one node."""

    def close_window(self) -> None: ...

    def record(self) -> ResourceRecord: ...


class Recorder:
    """Hands out instruments by scope and name; asking twice gives the same one."""

    def __init__(
        self, edges: Sequence[float], limits: tuple[float, ...], clock: Callable[[], float]
    ) -> None:
        self.recording = Recording(np.array(edges, dtype=float), scale_with(limits))
        self.edges = list(edges)
        """On the clock of requests. In a sampled run, each is set as the window before it opens."""
        self.clock = clock
        self.scenario_time: Callable[[float], float] = float
        """For a time on `clock`, which is behind in a sampled run."""
        self.window = -1
        """The index of the one that is open. The time before 0 shares the slot after the last."""
        self._counters: dict[tuple[str, str], Counter] = {}
        self._levels: dict[tuple[str, str], Level] = {}
        self._timings: dict[tuple[str, str], Timings] = {}
        self.meters: dict[str, Meter] = {}
        self._outcomes: dict[tuple[str, str], Outcomes] = {}
        self.resources: list[Recorded] = []
        self._exports: dict[tuple[str, str, str], None] = {}
        self._polls: list[tuple[str, str, str | None, Callable[[], float], Floats]] = []
        self._readings: dict[tuple[str, str], Floats] = {}

    def counter(self, scope: str, name: str) -> Counter:
        if (scope, name) not in self._counters:
            self._counters[scope, name] = Counter(self.edges)
        return self._counters[scope, name]

    def new_counter(self) -> Counter:
        """One that is no series of the recording."""
        return Counter(self.edges)

    def level(self, scope: str, name: str) -> Level:
        if (scope, name) not in self._levels:
            self._levels[scope, name] = Level(self.clock)
            self.poll(scope, name, self._levels[scope, name].area)
        return self._levels[scope, name]

    def timings(self, scope: str, name: str) -> Timings:
        """Also records `NAME_count` and `NAME_sum`."""
        if (scope, name) not in self._timings:
            self._timings[scope, name] = Timings(self.recording, self.edges, self.window)
        return self._timings[scope, name]

    def meter(self, scope: str) -> Meter:
        if scope not in self.meters:
            self.meters[scope] = Meter(self, scope)
        return self.meters[scope]

    def outcomes(self, scope: str, prefix: str) -> Outcomes:
        """Records `PREFIX.offered`, `PREFIX.served` and so on."""
        if (scope, prefix) not in self._outcomes:
            self._outcomes[scope, prefix] = Outcomes(len(self.edges))
        return self._outcomes[scope, prefix]

    def add_resource(self, resource: Recorded) -> None:
        self.resources.append(resource)

    def export(self, resource: str, **series: str) -> None:
        """Add fields of a resource's record to its component's series, as `done="busy"` does."""
        self._exports |= dict.fromkeys((resource, *each) for each in series.items())

    def sample(self, scope: str, name: str, value: Callable[[], float]) -> None:
        """Record a level that is read as each window ends. Samples of one name add up."""
        total = 0.0

        def area() -> float:
            nonlocal total
            total += value() * (self.edges[self.window] - self.edges[max(0, self.window - 1)])
            return total

        self.poll(scope, name, area)

    def poll(
        self, scope: str, name: str, total: Callable[[], float], node: str | None = None
    ) -> None:
        """Record how much a running total grows in each window: the cheapest way to count.

        Polls of one name add up. With `node`, the series is also kept for that node alone.
        """
        readings = self._readings[scope, name] = np.zeros(len(self.edges))
        self._polls.append((scope, name, node, total, readings))

    def mark(self, label: str, start: float, end: float | None = None) -> None:
        if start < self.recording.edges[-1]:
            self.recording.marks.append(Mark(start, end, label))

    def close_window(self) -> None:
        self.window += 1
        for timings in self._timings.values():
            timings.open_window(self.window)
        for resource in self.resources:
            resource.close_window()
        for _, _, _, total, readings in self._polls:
            readings[self.window] = total()
        for scope, meter in self.meters.items():
            meter.settle(self._readings[scope, "offered"], self.window)

    def flush(self, beyond: int = 0) -> None:
        for timings in self._timings.values():
            if timings.waiting() > beyond:
                timings.flush()

    def open_calls(self, scope: str) -> int:
        """How many of the calls offered in closed windows have not ended."""
        meter = self.meters[scope]
        meter.timings.flush()
        offered = self._readings[scope, "offered"]
        unserved = sum(sum(each.values[: self.window]) for each in meter.unserved.values())
        served = meter.timings.began[: self.window].sum()
        return int(offered[self.window] - offered[0] - served - unserved)

    def close_meters(self) -> None:
        """Calls that end from now on stay unfinished."""
        for meter in self.meters.values():
            meter.timings.flush()
            meter.timings.closed = True
            meter.unserved.update({outcome: self.new_counter() for outcome in UNSERVED})
        self._finish_outcomes()

    def finish(self) -> Recording:
        self.flush()
        series = self.recording.series
        for key, counter in self._counters.items():
            series[key] = np.array(counter.values[:-1])
        for (scope, name), timings in self._timings.items():
            self.recording.histograms[scope, name] = timings.histogram
            series[scope, f"{name}_count"] = timings.began[:-1]
            series[scope, f"{name}_sum"] = timings.total[:-1]
        self._finish_outcomes()
        self._finish_polls()
        self._finish_resources()
        for scope, meter in self.meters.items():
            self._finish_meter(scope, meter)
        return self.recording

    def _finish_outcomes(self) -> None:
        while self._outcomes:
            (scope, prefix), outcomes = self._outcomes.popitem()
            for name, values in {"offered": outcomes.offered, **outcomes.ended}.items():
                self.recording.series.setdefault((scope, f"{prefix}.{name}"), np.array(values[:-1]))

    def _finish_resources(self) -> None:
        recording, by_name = self.recording, dict[str, list[ResourceRecord]]()
        for resource in self.resources:
            record = resource.record()
            by_name.setdefault(record.info.name, []).append(record)
        recording.resources |= {name: ResourceRecord.joined(each) for name, each in by_name.items()}
        for exported, field, name in self._exports:
            record = recording.resources[exported]
            key, values = (record.info.component, name), getattr(record, field)
            if values.ndim > 1:
                recording.node_series[key], values = values, values.sum(axis=1)
            recording.series[key] = recording.series.get(key, 0.0) + values

    def _finish_polls(self) -> None:
        recording = self.recording
        columns: dict[tuple[str, str], dict[str, Floats]] = {}
        for scope, name, node, _, readings in self._polls:
            growth = np.diff(readings).round(9).clip(min=0)
            recording.series[scope, name] = recording.series.get((scope, name), 0.0) + growth
            if node is not None:
                columns.setdefault((scope, name), {})[node] = growth
        for (scope, name), by_node in columns.items():
            recording.node_names[scope] = list(by_node)
            recording.node_series[scope, name] = np.column_stack(list(by_node.values()))

    def _finish_meter(self, scope: str, meter: Meter) -> None:
        series = self.recording.series
        offered, repeats = series[scope, "offered"], series.pop((scope, "repeats"))
        series[scope, "served"] = series.pop((scope, "latency_count"))
        unfinished = offered - sum(series[scope, outcome] for outcome in ("served", *UNSERVED))
        if unfinished.min() < 0:
            raise AssertionError(f"{scope} ended more requests than it was offered")
        series[scope, "unfinished"] = unfinished
        came, served, lost = (
            self._readings[scope, e] for e in ("offered", "completed", "given_up")
        )
        series[scope, "open"] = (came - served - lost)[:-1]  # As each window begins.
        for cause, counter in meter.causes.items():
            self.recording.causes[scope, cause] = np.array(counter.values[:-1])
        # A client's meter sits outside its retries, and a component's inside its callers'.
        attempts = offered + repeats if "." in scope else offered
        series[scope, "attempts"] = attempts
        series[scope, "calls"] = attempts - repeats  # Which a repeat on its way makes one too few.
