"""The types of result.json. Units are seconds, per second, fractions and per hour.

In Python a number that is infinite is `inf`, and one without data is `nan`. Numbers are rounded
only when they are written.
"""

import hashlib
from typing import Any, Literal

from pydantic import Field, model_validator

from sim.results.drawn import Charts
from sim.results.estimates import WORST_FIRST, Difference, Estimate, Verdict
from sim.results.explored import Diff, Exploration
from sim.results.numbers import Number, Part

CHECKSUM = ',"checksum":'


class WorstWindow(Part):
    """Where, in any run, the metric was worst."""

    run: int
    start: Number
    end: Number
    value: Number | None
    """None where it is infinite."""


class Judgement(Estimate):
    """An SLO's verdict, with the estimate of its metric over the SLO's own span."""

    slo: str
    verdict: Verdict
    reason: str
    """Empty only where the value and its interval speak for themselves."""
    metric: str
    comparison: str
    limit: Number
    during: tuple[Number, Number]
    every: Number | None
    confidence: Number
    """Of the intervals here: above 95% where `runs: auto` shares the error among its looks."""
    within: Estimate | None
    """For a percentile, the share of requests within the limit, on which it is judged."""
    worst_window: WorstWindow | None


class Firing(Part):
    """One episode of an alert in one run."""

    run: int
    fired_at: Number
    cleared_at: Number | None
    """None if the condition still held when the run ended."""
    fault: str | None
    """The last event of the file before it fired."""
    after_fault: Number | None
    recovery: Number | None
    """From the end of the fault, or its start if it outlasted the alert, until it cleared."""


class Alert(Part):
    alert: str
    summary: str
    firings: list[Firing]


class TimeSpent(Part):
    component: str
    activity: str
    seconds: Number
    """For each slow request, on average."""
    share: Number
    blamed: str
    """The component itself or, for `pool`, the one where the pool's holders spend their time."""


class Unserved(Part):
    reason: str
    """Such as `timeout`, `crash`, `rate_limit`, `full_queue`, `breaker` or `throttled`."""
    by: str
    """Who gave that answer. Empty for a client's own timeout, and for `unfinished`."""
    share: Number
    """Of the requests offered."""


class Resource(Part):
    """Something with a capacity, on its hottest nodes and in the last steady time."""

    name: str
    component: str
    """Or the client that has it."""
    kind: str
    load: Estimate
    """The work that it was asked for, over its capacity."""
    keeps_up: Verdict
    """`fail` if its backlog grows without end."""
    sheds: bool
    """Whether it turned work away, which lets it keep up at any load."""


class Diagnosis(Part):
    summary: str
    bottleneck: str | None = None
    """What saturated or kept slow requests waiting; failing that, the busiest component."""
    resource: str | None = None
    """Which of its resources that is."""
    utilization: Number | None = None
    """Of that resource, on its hottest node."""
    saturated_at: Number | None = None
    slow_requests: list[TimeSpent] = Field(default_factory=list)
    """Largest first."""
    unserved: list[Unserved] = Field(default_factory=list)
    """Within the first missed SLO that unserved requests count against; largest first."""

    @property
    def saturated(self) -> str | None:
        """The bottleneck, if it was full and not merely the busiest."""
        return None if self.saturated_at is None else self.bottleneck


class RunWarning(Part):
    kind: Literal[
        "overload",
        "split",
        "growing_queue",
        "warmup",
        "few_samples",
        "unfinished",
        "discarded_writes",
        "replay",
        "drift",
        "untested",
        "closed_loop",
        "two_pools",
        "sampled",
    ]
    message: str


class Mark(Part):
    start: Number
    end: Number | None
    label: str


class Overload(Part):
    """The earliest of the `runs` that were stopped."""

    at: Number
    queue: str
    waiting: int
    runs: int


class LongerRun(Part):
    """One that was made to see whether the verdicts hold. No other figure comes from it."""

    duration: Number
    drift: str
    """What called for it."""
    holds: bool


class Variant(Part):
    """Everything that is known about one design."""

    verdict: Verdict | None
    """The worst of its SLOs' verdicts and its resources' `keeps_up`; None without SLOs."""
    runs: int
    seed: int
    duration: Number
    warmup: Number
    overrides: dict[str, Any]
    metrics: dict[str, Estimate]
    slos: list[Judgement]
    warnings: list[RunWarning]
    diagnosis: Diagnosis
    alerts: list[Alert]
    marks: list[Mark]
    """Of the first run."""
    evidence: dict[str, list[str]]
    overload: Overload | None
    overloaded_at: str | None = None
    """The queue that stopped a run, or the component whose backlog grows without end."""
    resources: list[Resource] = Field(default_factory=list)
    """The worst first."""
    simulated_share: Number = 1.0
    """Of the duration. Below 1, the quiet stretches were sampled."""
    longer_run: LongerRun | None = None
    idle_settings: list[str] = Field(default_factory=list)
    """The paths of those that never acted in any run."""
    clients: list[str]
    components: dict[str, str]
    """Each component's type."""
    scenario: dict[str, Any]
    """The design as a file would give it, with every default filled in."""
    charts: Charts

    @property
    def is_priced(self) -> bool:
        return "cost" in self.metrics and self.metrics["cost"].value > 0

    def judgement(self, slo: str) -> Judgement | None:
        return next((each for each in self.slos if each.slo == slo), None)

    def is_whole(self, slo: Judgement) -> bool:
        """Whether an SLO covers the same time as `metrics` do, in one piece."""
        return not slo.every and slo.during == (self.warmup, self.duration)

    @property
    def judged_metrics(self) -> set[str]:
        """Those of `metrics` that an SLO shows already."""
        return {slo.metric for slo in self.slos if self.is_whole(slo)}


class Document(Part):
    format: Literal[1] = 1
    kind: str
    """The command: `run`, `compare` and so on."""
    command: str | None
    """Reproduces this document. None where the scenario came from no file."""
    version: str
    name: str
    description: str
    summary: str
    """The answer, in plain sentences."""
    passed: bool
    """Whether some variant meets all of its SLOs, if any."""
    ranking: list[str]
    """The variants, best first."""
    only_faults: bool = False
    """Whether each variant is the baseline with other faults."""
    differences: list[Difference]
    slo_differences: list[Difference] = Field(default_factory=list)
    """Each variant against the baseline, on each SLO that they share."""
    variants: dict[str, Variant]
    best: dict[str, Any] | None = None
    """The settings that a search chose; None if nothing passes."""
    exploration: Exploration | None = None
    diff: Diff | None = None

    @model_validator(mode="after")
    def _fits_together(self) -> "Document":
        if not self.variants or sorted(self.ranking) != sorted(self.variants):
            raise ValueError("the ranking must name each variant")
        for charts in (each.charts for each in self.variants.values()):
            windows = len(charts.edges) - 1
            if windows < 1 or any(len(s.values) != windows for s in charts.series.values()):
                raise ValueError("a series must have a value for each window")
        return self

    @property
    def is_priced(self) -> bool:
        return any(each.is_priced for each in self.variants.values())

    @property
    def worst_first(self) -> bool:
        """Among faults there is nothing to choose, and the question is which does most harm."""
        return self.kind == "compare" and self.only_faults

    @property
    def order(self) -> list[str]:
        """The variants as a report lists them."""
        return self.ranking[::-1] if self.worst_first else self.ranking

    @property
    def leader(self) -> str:
        """The variant that the answer is about."""
        return (self.exploration and self.exploration.worst) or self.order[0]

    @property
    def verdict(self) -> Verdict | None:
        """Of its answer."""
        if self.diff:
            is_open = self.diff.settings and any(each.is_open for each in self.diff.checks)
            return "fail" if not self.passed else "inconclusive" if is_open else "pass"
        explored = self.exploration
        if explored and explored.faults:
            return min((each.verdict for each in explored.faults), key=WORST_FIRST.index)
        if explored and explored.limit and (explored.limit.headroom or 0) < 0:
            # The file's own load is the question. A search goes no higher once that does not pass.
            return "fail" if any(e.verdict == "fail" for e in explored.trials) else "inconclusive"
        return self.variants[self.leader].verdict

    def to_json(self) -> str:
        return with_checksum(self.model_dump_json()[:-1]) + "\n"


def with_checksum(body: str) -> str:
    return f'{body}{CHECKSUM}"{hashlib.sha256(body.encode()).hexdigest()[:16]}"}}'
