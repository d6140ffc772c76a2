"""One rule for every resource: it is overloaded if its lasting demand is above its capacity."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.recording.resources import ResourceInfo
from sim.results import measure, relief
from sim.results.document import WORST_FIRST, Estimate, Resource, Verdict
from sim.results.load import BATCHES, Ratio, Samples, hottest_nodes
from sim.results.reach import connected, downstream, waiting_for
from sim.results.steady import Steady, is_long, steady_time
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_value

NEAR = 0.9
"""A lower load raises no doubt, however wide a short run leaves its interval."""
LEVEL = 1 / 15
"""Times the root of its arrivals: a backlog that strays less than this is being held level.

One that is free to wander at a load of 100% strays three times as far, or further.
"""


@dataclass(frozen=True)
class Load:
    """How a resource stands in the last steady time, on its hottest nodes."""

    info: ResourceInfo
    asked: Estimate
    """All that it was asked for, over its capacity."""
    skew: float
    """How many times the load of all its nodes that is."""
    sheds: bool
    keeps_up: Verdict = "pass"
    reason: str = ""
    steady: Steady | None = None
    since: float = 0.0
    waiters: frozenset[str] = frozenset()
    """The clients and components whose calls wait in its backlog."""

    def describe(self) -> str:
        if self.keeps_up == "fail":
            return f"Overloaded: {self.reason}, so a longer run would look worse."
        return f"It may be overloaded: {self.reason}. Raise duration to tell."

    def spoils(self, slo: Slo, design: Design) -> bool:
        """Whether the SLO is met only because the run is no longer."""
        metric, owner = slo.metric, slo.scope.partition(".")[0]
        if self.waiters:
            waits = not self.waiters.isdisjoint([owner] if owner else design.clients)
        else:
            waits = owner == self.info.component and metric.series not in _OF_CALLS
        worsens = metric.unit == "seconds" or (metric.per or "").endswith("offered")
        worsens |= metric.series in ("waiting", "backlog", "max_backlog")
        return waits and worsens and slo.wants_better and slo.span(design)[1] > self.since

    def to_document(self) -> Resource:
        info = self.info
        return Resource(
            name=info.name,
            component=info.component,
            kind=info.kind,
            load=self.asked,
            keeps_up=self.keeps_up,
            sheds=self.sheds,
        )


_OF_CALLS = {metric.series for metric in CALLS.values()}


def loads_of(design: Design, recordings: Sequence[Recording]) -> list[Load]:
    """Of each resource that was used, the worst first."""
    infos = {name: each.info for run in recordings for name, each in run.resources.items()}
    stopped = any(run.overload for run in recordings)
    steady = cache(partial(steady_time, design, recordings))
    found = (
        _Assessment(
            design, recordings, info, None if stopped else steady(info.component, info.awaited)
        ).load()
        for info in infos.values()
    )

    def precedence(load: Load) -> tuple[float, ...]:
        # What is held while another resource works may be full only because that one is.
        follows = load.keeps_up != "pass" and (load.info.inferred + bool(load.info.held_for))
        return WORST_FIRST.index(load.keeps_up), follows, -load.asked.value

    return sorted(filter(None, found), key=precedence)


class _Assessment:
    def __init__(
        self,
        design: Design,
        recordings: Sequence[Recording],
        info: ResourceInfo,
        steady: Steady | None,
    ) -> None:
        self._design, self._info, self._steady = design, info, steady
        self._runs = runs = [run for run in recordings if info.name in run.resources]
        self._records = [run.resources[info.name] for run in runs]
        self._spans = steady.spans if steady else _all_that_was_lived(design, runs)
        self._counted = self._clear_of_rare_faults()

    def load(self) -> Load | None:
        """None if there is nothing to tell of it."""
        info, sheds = self._info, bool(self._totals("shed").any())
        if not any(each.asked.any() for each in self._records):
            return None
        # Where the capacity is not known, it shows only in what is admitted once some is refused.
        known = info.inferred or any(each.capacity.any() for each in self._records)
        asked, start, skew = self._samples("asked", "capacity" if known else "done")
        ratio, steady = asked[start:].ratio(), self._steady
        in_question = steady and known and ratio.value > NEAR
        verdict, reason = self._judge() if in_question else ("pass", "")
        if in_question and verdict == "pass" and info.awaited and not info.held_for:
            verdict, reason = self._judge_behind_pools()
        if (info.inferred and verdict != "fail") or not (known or sheds):
            return None
        by_run = measure.ratio(
            *(each[:, start:].sum(axis=1) for each in (asked.work, asked.capacity))
        )
        since = float(self._runs[0].edges[self._spans[start].start])
        waiters = waiting_for(self._design, info.component) if info.awaited else frozenset()
        estimate = _estimate(ratio, by_run)
        return Load(info, estimate, skew, sheds, verdict, reason, steady, since, waiters)

    def _judge(self) -> tuple[Verdict, str]:
        samples, start, _ = self._samples("demand", "capacity", with_reserve=True)
        shed = self._totals("shed") > 0
        if shed.any():
            # A backlog stops growing where the shedding begins.
            full = int(np.where(shed.any(axis=1), shed.argmax(axis=1), len(self._spans)).max())
            if self._is_long(full):
                start = max(start, full)
            elif (before := samples.ratio()).is_over:
                return "inconclusive", f"{self._need(before)}, until its queue is full"
        demand = samples[start:].ratio()
        need = self._need(demand)
        if demand.value <= NEAR or self._is_relieved_later():
            return "pass", ""
        if self._steady and self._steady.rates is None:
            # A ramp that climbs past the capacity is a surge. One that begins above it is not.
            first = samples[: self._fewest_spans()].ratio()
            if not (first.is_over and demand.is_over):
                return "pass", ""
        is_level = demand.interval()[1] <= 1 or shed[:, start:].any() or self._is_held_level(start)
        if is_level and not demand.is_over:
            return "pass", ""
        if passing := relief.on_its_way(
            self._design, self._runs, self._info, self._spans[-1], demand.value
        ):
            return "inconclusive", f"{need}, while {passing}"
        return "fail" if demand.is_over else "inconclusive", need

    def _judge_behind_pools(self) -> tuple[Verdict, str]:
        """A pool lets no more through than can be done, and so hides a slight overload.

        That is only a doubt here, since it is the pool's backlog that would grow.
        """
        whole, info = copy(self), self._info
        whole._records = []
        for run, record in zip(self._runs, self._records, strict=True):
            for pool in run.resources.values():
                callee = pool.info.held_for
                if callee and info.component in downstream(self._design, callee):
                    record = record.behind(pool)
            whole._records.append(record)
        verdict, reason = whole._judge()
        return "pass" if verdict == "pass" else "inconclusive", reason

    def _need(self, demand: Ratio) -> str:
        if self._info.inferred:
            return f"the {self._info.name} fall ever further behind"
        if demand.value == math.inf:
            return f"work comes for the {self._info.name}, and none are left"
        return f"the load needs {_describe(demand)} of the {self._info.name}"

    def _samples(
        self, work: str, capacity: str, *, with_reserve: bool = False
    ) -> tuple[Samples, int, float]:
        """Those of the hottest nodes, the span where their last level begins, and their skew."""
        design, runs, info, records = self._design, self._runs, self._info, self._records
        works, sizes = [], []
        for run, record, counted in zip(runs, records, self._counted[:, :, None], strict=True):
            reserve = relief.reserve(design, run, info)[:, None] if with_reserve else 1.0
            works.append(self._by_span(getattr(record, work)) * counted)
            sizes.append(self._by_span(getattr(record, capacity) * reserve) * counted)
        job = sum(r.asked.sum() for r in records) / max(1, sum(r.arrivals.sum() for r in records))
        hot = hottest_nodes([each.nodes for each in records], works, sizes, job)
        of_hot = [np.array(list(map(np.matmul, each, hot))) for each in (works, sizes)]
        shares = [
            a.sum() / (sum(map(np.sum, b)) or 1)
            for a, b in zip(of_hot, (works, sizes), strict=True)
        ]
        samples, start = Samples(of_hot[0], of_hot[1], self._surplus() * self._counted, job), 0
        if self._steady:
            start = samples.last_step(self._fewest_spans())
            if samples[start:].ratio().value > NEAR:
                lasting = relief.lasting_share(design, runs, info, self._spans[start:])
                samples = replace(samples, work=samples.work * lasting)
        return samples, start, float(shares[0] / (shares[1] or 1))

    def _clear_of_rare_faults(self) -> Floats:
        """Runs × spans, as 1 or 0. Random faults count unless they are too few to average out."""
        counted = np.ones((len(self._runs), len(self._spans)))
        for name in connected(self._design, self._info.component) if self._steady else ():
            if 0 < sum(run.values(name, "random_faults").sum() for run in self._runs) < BATCHES:
                struck = (
                    np.array(
                        [self._by_span(r.values(name, "struck_at_random")) for r in self._runs]
                    )
                    > 0
                )
                struck[:, 1:] |= struck[:, :-1]
                counted[struck] = 0
        return counted

    def _surplus(self) -> Floats:
        surplus: Floats = np.zeros((len(self._runs), len(self._spans)))
        seconds = self._by_span(np.diff(self._runs[0].edges))
        for client, rate in ((self._steady and self._steady.rates) or {}).items():
            offered = np.array([self._by_span(run.values(client, "offered")) for run in self._runs])
            surplus += offered - rate * seconds
        return surplus

    def _is_relieved_later(self) -> bool:
        """By a change that came too late to be judged by itself."""
        assert self._steady is not None
        later = self._steady.later
        excess = sum(
            (each.demand - each.capacity)[later].sum(axis=0).max() for each in self._records
        )
        return bool(later) and excess <= 0

    def _is_held_level(self, start: int) -> bool:
        """Whether it is full and yet its backlog stays put, as a pool before it would see to."""
        seconds = self._by_span(np.diff(self._runs[0].edges))[start:]
        backlog, arrivals = (self._totals(each)[:, start:] for each in ("waited", "arrivals"))
        backlog = backlog / seconds
        strays = np.median(np.abs(backlog - np.median(backlog)))
        busy = max(
            np.nanmax(
                measure.ratio(
                    *(self._by_span(a)[start:].sum(axis=0) for a in (r.done, r.capacity))
                ),
                initial=0,
            )
            for r in self._records
        )
        return bool(busy > NEAR and strays < LEVEL * math.sqrt(arrivals.sum(axis=1).mean()))

    def _fewest_spans(self) -> int:
        """That are long enough to be judged."""
        spans = len(self._spans)
        return next((n for n in range(1, spans) if self._is_long(spans - n)), spans)

    def _is_long(self, start: int) -> bool:
        return is_long(self._design, self._runs[0], self._spans[start:])

    def _totals(self, series: str) -> Floats:
        """Runs × spans."""
        return np.array([self._by_span(getattr(each, series)) for each in self._records])

    def _by_span(self, values: Floats) -> Floats:
        totals = np.concatenate([np.zeros((1, *values.shape[1:])), values.cumsum(axis=0)])
        sums: Floats = (
            totals[[s.stop for s in self._spans]] - totals[[s.start for s in self._spans]]
        )
        return sums


def _all_that_was_lived(design: Design, runs: Sequence[Recording]) -> list[range]:
    """The measured time or, if a run was stopped, all time up to and with that window."""
    if stops := [run.overload.at for run in runs if run.overload]:
        spans = measure.grid_within(runs[0], design, 0, design.duration)
        return [span for span in spans if runs[0].edges[span.start] < min(stops)] or spans[:1]
    return measure.grid_within(runs[0], design, design.warmup, design.duration)


def _estimate(ratio: Ratio, by_run: Floats) -> Estimate:
    if ratio.value == math.inf:
        return Estimate(
            state="infinite", value=math.inf, runs=[math.inf] * len(by_run), unit="fraction"
        )
    low, high = ratio.interval()
    return Estimate(
        state="ok", value=ratio.value, low=low, high=high, runs=by_run.tolist(), unit="fraction"
    )


def _describe(ratio: Ratio) -> str:
    value, low, high = (format_value(each, "fraction") for each in (ratio.value, *ratio.interval()))
    return value if low == high else f"{value} ({low} to {high})"
