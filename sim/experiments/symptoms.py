"""What a result's measurements say about each part, for choosing and sizing remedies."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sim.errors import InputError
from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.recording.resources import NEAR, ResourceInfo
from sim.results import measure
from sim.results.causes import losses_of
from sim.results.overload import Load
from sim.results.reach import downstream
from sim.results.result import Result
from sim.scenario import overrides
from sim.scenario.calls import Link
from sim.scenario.events import Event
from sim.scenario.handlers import CHECKED
from sim.units import format_value

TARGETS = (0.8, 0.55)
"""Capacity is tried at each of these loads: enough, and then with room for a tight SLO."""
_BUSY = 0.75
"""From here on a queue adds more to the latency than the work itself, three times over."""
_PEAK_SECONDS = 5
"""A shorter peak is mostly chance, or is absorbed by a queue."""


@dataclass(frozen=True, eq=False)
class Remedy:
    """A change that might cure a symptom. Only a simulation tells whether it does."""

    name: str
    symptom: str
    overrides: dict[str, Any]
    assumption: str = ""
    """What the simulation takes for granted, or cannot show."""
    excess: int = 0
    """How many smaller sizes of it are tried."""


Remedies = Iterator[Remedy]


@dataclass(frozen=True)
class Call:
    """A place in the file where one part calls another."""

    caller: str
    link: Link

    @property
    def target_path(self) -> str:
        return ".".join(map(str, (self.caller, *self.link.path)))

    def option(self, name: str) -> str:
        """The path of one of its call options."""
        return self.link.option_path(self.caller, name)


@dataclass(frozen=True)
class Shortage:
    """A resource that there is too little of."""

    info: ResourceInfo
    load: float
    """At the peak, on its hottest nodes. It can pass 1."""
    work: float
    """That which arrives each second at the peak."""

    @property
    def symptom(self) -> str:
        share = format_value(float(f"{self.load:.2g}"), "fraction")
        return f"the load needs {share} of the {self.info.name} at the peak"


def sizes(count: int, load: float) -> list[int]:
    """Enough for the load, and then with room to spare."""
    enough = max(count + 1, math.ceil(count * load / TARGETS[0] - 1e-6))
    return [enough, max(enough + 1, math.ceil(count * max(load / TARGETS[1], 1.5)))]


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


class Symptoms:
    def __init__(self, result: Result) -> None:
        self.result, self.design = result, result.design
        self._data = result.design.to_data()

    def value(self, metric: str) -> float:
        """Zero where the design has no such metric, or no data."""
        value = self.result[metric].value if self.design.metric(metric) else 0
        return 0 if math.isnan(value) else value

    def peak(self, metric: str, seconds: float = _PEAK_SECONDS) -> float:
        """The highest mean over a few seconds after the warm-up. Counts are per second."""
        return self._peak_of(self.result.series(metric).values, seconds)

    def _peak_of(self, values: Floats, seconds: float = _PEAK_SECONDS) -> float:
        times = np.array(measure.grid_edges(self.design)[:-1])
        known = values[~np.isnan(values)]
        measured = values[~np.isnan(values) & (times >= self.design.warmup)]
        values = measured if measured.size else known if known.size else np.zeros(1)
        width = max(1, min(len(values), round(seconds / self.design.window)))
        return float(np.convolve(values, np.ones(width) / width, "valid").max())

    def written(self, path: str) -> Any:
        """None for what only a `set` event brings."""
        with suppress(InputError):
            return overrides.value_at(self._data, path)
        return None

    def by_name(self, path: str) -> str:
        return overrides.by_name(self._data, path)

    def missed(self, *metrics: str) -> bool:
        """Whether an SLO on any of these metrics, in any scope, does not pass."""
        return any(s.verdict != "pass" and s.metric.endswith(metrics) for s in self.result.slos)

    def broken_invariants(self) -> list[str]:
        failed = (s.metric for s in self.result.slos if s.verdict != "pass")
        return [n for n in failed if (found := self.design.metric(n)) and found[1].per == CHECKED]

    def wrong(self, *metrics: str) -> bool:
        """Whether these correctness metrics miss an SLO, or may be what breaks an invariant."""
        suspect = self.broken_invariants() and any(map(self.value, metrics))
        return self.missed(*metrics) or bool(suspect)

    def calls_to(self, *names: str) -> list[Call]:
        found = (Call(r.caller, r.link) for r in self.design.routes if r.link.component in names)
        return list({call.target_path: call for call in found}.values())

    def faults(self, name: str, *kinds: str) -> list[Event]:
        return [
            event
            for event in self.design.events
            if event.kind in kinds and name in self.design.named_by(event)
        ]

    def time_share(self, name: str, *activities: str) -> float:
        """Of slow requests' time."""
        parts = self.result.diagnosis.slow_requests
        return sum(p.share for p in parts if p.component == name and p.activity in activities)

    def total(self, name: str, *series: str) -> float:
        """Over all windows and runs."""
        runs = self.result.recordings
        return float(sum(run.values(name, each).sum() for run in runs for each in series))

    def lost_nodes(self, name: str, cause: str) -> float:
        """How many a component lacked on average, as by being `ejected`."""
        span = self.design.warmup, self.design.duration
        return losses_of(self.result.recordings, name, span).get(cause, 0.0)

    def service_time(self, info: ResourceInfo) -> float:
        """A resource's work for each call to its component."""
        asked = sum(run.resources[info.name].asked.sum() for run in self.result.recordings)
        return float(asked) / max(self.total(info.component, "offered"), 1)

    @cached_property
    def shortages(self) -> list[Shortage]:
        """The bottleneck first. More of a pool cannot help while its holders wait for cores."""
        diagnosis, found = self.result.diagnosis, []
        for load in self.result.loads:
            info, shortage = load.info, self._measure(load)
            runs_out = load.sheds or diagnosis.saturated_at is not None
            saturated = info.name == diagnosis.resource and runs_out
            waits = (
                ["queue", "throttled"] if info.kind == "cores" else ["pool"] * bool(info.held_for)
            )
            waited_for = self.time_share(info.component, *waits) > 0.2
            if shortage.load > _BUSY or saturated or waited_for:
                found.append(shortage)
        full = {e.info.component for e in found if e.info.kind == "cores" and e.load > NEAR}

        def waits_for_cores(info: ResourceInfo) -> bool:
            if not info.held_for or info.is_serial:
                return False
            return not full.isdisjoint(downstream(self.design, info.held_for))

        found = [each for each in found if not waits_for_cores(each.info)]
        return sorted(found, key=lambda each: each.info.name != diagnosis.resource)

    def shortage(self, name: str, kind: str = "cores") -> Shortage | None:
        return next(
            (e for e in self.shortages if (e.info.component, e.info.kind) == (name, kind)), None
        )

    def _measure(self, load: Load) -> Shortage:
        info = load.info
        runs = [run for run in self.result.recordings if info.name in run.resources]
        spans = measure.spans_of(runs[0], measure.grid_edges(self.design))

        def totals(run: Recording) -> list[Floats]:
            record = run.resources[info.name]
            series = record.asked.sum(axis=1), record.capacity.sum(axis=1), np.diff(run.edges)
            return [measure.sums(run, each, spans) for each in series]

        asked, capacity, seconds = np.sum([totals(run) for run in runs], axis=0)
        # Retries bring work that more capacity would not see.
        repeats = max(1, self.peak(f"{info.component}.attempts_per_request"))
        peak = self._peak_of(measure.ratio(asked, capacity)) * load.skew
        if self.result.stopped or load.keeps_up == "fail":
            peak = max(peak, load.asked.value if load.asked.state == "ok" else 0)
        return Shortage(
            info, peak / repeats, self._peak_of(measure.ratio(asked, seconds)) / repeats
        )

    def key_count(self, name: str) -> int:
        """How many keys can reach a component."""
        spaces = self.design.key_spaces

        def counts() -> Iterator[tuple[str, int]]:
            for route in self.design.routes:
                if route.link.component == name and (space := route.key_space):
                    users = self.design.clients[route.client].population
                    yield space, spaces[space].count if space in spaces else users or 100_000

        return sum(dict(counts()).values())

    def unused_name(self, wanted: str) -> str:
        taken = {*self.design.clients, *self.design.components}
        names = (wanted, *(f"{wanted}{number}" for number in range(2, len(taken) + 3)))
        return next(name for name in names if name not in taken)
