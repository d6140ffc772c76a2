"""What a result's measurements say about each part, for choosing and sizing remedies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from sim.components.cache.settings import CacheSettings
from sim.results.demand import Demand
from sim.results.result import Result
from sim.scenario import overrides
from sim.scenario.calls import Link, split_target
from sim.scenario.events import Event
from sim.scenario.handlers import CHECKED
from sim.units import format_value

_BUSY = 0.75
_PEAK_SECONDS = 5


T = TypeVar("T")


@dataclass(frozen=True)
class Remedy:
    name: str
    symptom: str
    overrides: dict[str, Any]
    assumption: str = ""
    """What the simulation takes for granted, or cannot show."""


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
        return f"{self.target_path.rpartition('.')[0]}.{name}"


class Symptoms:
    def __init__(self, result: Result) -> None:
        self.result, self.design = result, result.design
        self._data = result.design.to_data()
        self.demand = Demand()

    def value(self, metric: str) -> float:
        """Zero where the design has no such metric, or no data."""
        value = self.result[metric].value if self.design.metric(metric) else 0
        return 0 if math.isnan(value) else value

    def peak(self, metric: str, seconds: float = _PEAK_SECONDS) -> float:
        """The highest mean over a few seconds after the warm-up. Counts are per second."""
        times, values, _ = self.result.series(metric)
        known = values[~np.isnan(values)]
        measured = values[~np.isnan(values) & (times >= self.design.warmup)]
        values = measured if measured.size else known if known.size else np.zeros(1)
        width = max(1, min(len(values), round(seconds / self.design.window)))
        return float(np.convolve(values, np.ones(width) / width, "valid").max())

    def of_type(self, kind: type[T]) -> list[tuple[str, T]]:
        return [(name, c) for name, c in self.design.components.items() if isinstance(c, kind)]

    def written(self, path: str) -> Any:
        return overrides.value_at(self._data, path)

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
            if event.kind in kinds and any(t.partition("/")[0] == name for t in event.targets())
        ]

    def time_share(self, name: str, *activities: str) -> float:
        """Of slow requests' time."""
        parts = self.result.diagnosis.slow_requests
        return sum(p.share for p in parts if p.component == name and p.activity in activities)

    def total(self, name: str, *series: str) -> float:
        """Over all windows and runs."""
        runs = self.result.recordings
        return float(sum(run.values(name, each).sum() for run in runs for each in series))

    def service_time(self, name: str) -> float:
        """Core-seconds for each call, of those that ended or are held up beyond its cores."""
        levels = (
            run.values(name, "waiting") / np.diff(run.edges) for run in self.result.recordings
        )
        # A window holds its mean level, which a growing queue has passed by the window's end.
        queued = sum(float((each + np.diff(each, prepend=0) / 2).max()) for each in levels)
        unserved = self.total(name, "rejected", "failed", "timed_out")
        done = max(self.total(name, "completed"), self.total(name, "offered") - unserved - queued)
        return self.total(name, "busy") / done if done else 0.0

    def pressure(self, name: str) -> float:
        """Work that arrives at the peak over what the file's cores can do. It can pass 1."""
        settings = self.design.components[name]
        cores = getattr(settings, "cores", None) or 0
        cores *= getattr(settings, "nodes", None) or len(settings.node_names())
        if not cores:
            return 0.0
        arriving = self.peak(f"{name}.offered") * self.service_time(name) / cores
        # Retries bring work that more capacity would not see.
        arriving /= max(1, self.peak(f"{name}.attempts_per_request"))
        if self.faults(name, "slow") or getattr(settings, "autoscale", None):
            return max(arriving, self.peak(f"{name}.utilization"))
        mean, hottest = (self.value(f"{name}.{m}utilization") for m in ("", "max_"))
        # A primary or a hot shard takes more than its share; chance skews a fleet only a little.
        skew = hottest / mean if mean and hottest > 1.2 * mean else 1
        return max(arriving * skew, hottest)

    @cached_property
    def strained(self) -> list[str]:
        """The components that are short of cores, the bottleneck first."""
        diagnosis = self.result.diagnosis

        def is_strained(name: str) -> bool:
            saturated = name == diagnosis.bottleneck and diagnosis.saturated_at is not None
            busy = self.pressure(name)
            return (
                busy > _BUSY or (saturated and busy > 0.3) or self.time_share(name, "queue") > 0.2
            )

        names = filter(is_strained, self.design.components)
        return sorted(names, key=lambda name: name != diagnosis.bottleneck)

    def describe_strain(self, name: str) -> str:
        share = format_value(float(f"{self.pressure(name):.2g}"), "fraction")
        return f"{name} is asked for {share} of its capacity at the peak"

    def read_share(self, store: str) -> float | None:
        """Of a store's work; None if the file's steps do not tell."""
        design, seconds = self.design, {"read": 0.0, "write": 0.0}
        caches = (n for n, each in design.components.items() if isinstance(each, CacheSettings))
        misses = {name: 1 - self.value(f"{name}.hit_ratio") for name in caches}
        for name, client in design.clients.items():
            for endpoint in design.client_endpoints(name):
                offered = self.value(f"{name}.{endpoint}.offered")
                entry = split_target(client.to)[0]
                for (owner, kind), work in self.demand.of_call(design, entry, endpoint, misses):
                    if owner == store and kind in seconds:
                        seconds[kind] += work * offered
        total = sum(seconds.values())
        return seconds["read"] / total if total else None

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
