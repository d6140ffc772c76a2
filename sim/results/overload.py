"""One rule for every resource: it is overloaded if its lasting demand is above its capacity."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import get_args

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.recording.resources import NEAR, ResourceInfo
from sim.results import measure, relief
from sim.results.document import Resource
from sim.results.estimates import WORST_FIRST, Estimate, Verdict
from sim.results.load import Ratio
from sim.results.reach import waiting_for
from sim.results.steady import Steady, steady_time
from sim.results.usage import Usage
from sim.scenario import Slo
from sim.scenario.clients import Priority
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_value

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

    def describe(self, longer: str) -> str:
        """`longer` is a duration that would tell more."""
        if self.keeps_up == "fail":
            return f"Overloaded: {self.reason}, so a longer run would look worse."
        return f"It may be overloaded: {self.reason}. A duration of {longer} may tell."

    def spoils(self, slo: Slo, design: Design) -> bool:
        """Whether the SLO is met only because the run is no longer."""
        metric, owner = slo.metric, slo.scope.partition(".")[0]
        if self.waiters:
            waits = not self.waiters.isdisjoint([owner] if owner else design.clients)
        else:
            waits = owner == self.info.component and metric.series not in _OF_CALLS
        waits &= not _goes_first(design, owner, self.info.component)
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
        _load_of(
            Usage(
                design, recordings, info, None if stopped else steady(info.component, info.awaited)
            )
        )
        for info in infos.values()
    )

    def precedence(load: Load) -> tuple[float, ...]:
        # What is held while another resource works may be full only because that one is. A pool
        # is held across a wait for a lock, and a lock across a wait for a core.
        info = load.info
        follows = info.inferred + bool(info.held_for), info.kind.endswith("locks")
        causes_first = (0, 0) if load.keeps_up == "pass" else follows
        return WORST_FIRST.index(load.keeps_up), *causes_first, -load.asked.value

    return sorted(filter(None, found), key=precedence)


def _load_of(usage: Usage) -> Load | None:
    """None if there is nothing to tell of it."""
    info, steady, sheds = usage.info, usage.steady, bool(usage.totals("shed").any())
    if not any(each.asked.any() for each in usage.records):
        return None
    # Where the capacity is not known, it shows only in what is admitted once some is refused.
    known = info.inferred or any(each.capacity.any() for each in usage.records)
    asked, start, skew = usage.samples("asked", "capacity" if known else "done")
    ratio = asked[start:].ratio()
    in_question = steady and known and ratio.value > NEAR
    verdict, reason = _judge(usage, steady) if steady and in_question else ("pass", "")
    if steady and in_question and verdict == "pass" and info.awaited and not info.held_for:
        # A pool lets no more through than can be done, and so hides a slight overload. That is
        # only a doubt here, since it is the pool's backlog that would grow.
        hidden, reason = _judge(usage.behind_pools(), steady)
        verdict = "pass" if hidden == "pass" else "inconclusive"
    if (info.inferred and verdict != "fail") or not (known or sheds):
        return None
    by_run = measure.ratio(*(each[:, start:].sum(axis=1) for each in (asked.work, asked.capacity)))
    since = float(usage.runs[0].edges[usage.spans[start].start])
    waiters = waiting_for(usage.design, info.component) if info.awaited else frozenset()
    return Load(
        info, _estimate(ratio, by_run), skew, sheds, verdict, reason, steady, since, waiters
    )


def _goes_first(design: Design, client: str, component: str) -> bool:
    """Whether the component serves the client ahead of another, who then has the backlog."""
    queue = getattr(design.components.get(component), "queue", None)
    if client not in design.clients or not (queue and queue.order == "priority"):
        return False
    callers = {route.client for route in design.routes if route.link.component == component}
    ranks = {name: get_args(Priority).index(each.priority) for name, each in design.clients.items()}
    return any(ranks[each] > ranks[client] for each in callers)


def _judge(usage: Usage, steady: Steady) -> tuple[Verdict, str]:
    samples, start, _ = usage.samples("demand", "capacity", with_reserve=True)
    info, shed = usage.info, usage.totals("shed") > 0
    if shed.any():
        # A backlog stops growing where the shedding begins.
        full = int(np.where(shed.any(axis=1), shed.argmax(axis=1), len(usage.spans)).max())
        if usage.is_long(full):
            start = max(start, full)
        elif (before := samples.ratio()).is_over:
            return "inconclusive", f"{_need(info, before)}, until its queue is full"
    demand = samples[start:].ratio()
    if demand.value <= NEAR or _is_relieved_later(usage, steady):
        return "pass", ""
    # A ramp that climbs past the capacity is a surge. One that begins above it is not.
    if steady.rates is None and not (
        demand.is_over and samples[: usage.fewest_spans].ratio().is_over
    ):
        return "pass", ""
    is_level = demand.interval()[1] <= 1 or shed[:, start:].any() or _is_held_level(usage, start)
    if is_level and not demand.is_over:
        return "pass", ""
    if passing := relief.on_its_way(usage.design, usage.runs, info, usage.spans[-1], demand.value):
        return "inconclusive", f"{_need(info, demand)}, while {passing}"
    return "fail" if demand.is_over else "inconclusive", _need(info, demand)


def _is_relieved_later(usage: Usage, steady: Steady) -> bool:
    """By a change that came too late to be judged by itself."""
    excess = ((e.demand - e.capacity)[steady.later].sum(axis=0).max() for e in usage.records)
    return bool(steady.later) and sum(excess) <= 0


def _is_held_level(usage: Usage, start: int) -> bool:
    """Whether it is full and yet its backlog stays put, as a pool before it would see to."""
    backlog = (usage.totals("waited") / usage.seconds)[:, start:]
    strays = np.median(np.abs(backlog - np.median(backlog)))
    arrivals = usage.totals("arrivals")[:, start:].sum(axis=1).mean()
    by_node = (
        measure.ratio(*(usage.by_span(a)[start:].sum(axis=0) for a in (each.done, each.capacity)))
        for each in usage.records
    )
    is_full = any((each > NEAR).any() for each in by_node)
    return bool(is_full and strays < LEVEL * math.sqrt(arrivals))


def _need(info: ResourceInfo, demand: Ratio) -> str:
    if info.inferred:
        return f"the {info.name} fall ever further behind"
    if demand.value == math.inf:
        return f"work comes for the {info.name}, and none are left"
    return f"the load needs {_describe(demand)} of the {info.name}"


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
