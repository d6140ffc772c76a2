"""The part of result.json that a search or a `diff` adds."""

from typing import Any

from pydantic import Field

from sim.results.estimates import Difference, Estimate, Outcome, Verdict
from sim.results.numbers import Measurement, Number, Part


class Trial(Part):
    """One design that was tried, in brief: its estimates leave out the values of single runs."""

    label: str
    settings: dict[str, Any]
    verdict: Verdict | None
    runs: int
    cut_short: bool
    """A run missed an SLO, which rules out a pass, so the other runs were not made."""
    cost: Measurement
    load: Number
    """Requests offered per second."""
    metrics: dict[str, Estimate]
    slos: list[Outcome]
    bottleneck: str | None
    overloaded_at: str | None = None
    reason: str = ""
    """For a remedy, the symptom that called for it."""
    side_effects: list[str] = Field(default_factory=list)
    assumptions: list[str] = Field(default_factory=list)


class LoadLimit(Part):
    """The limit lies between two values of `load_factor`. None is an end that was not found."""

    passes_at: Number | None
    """The highest that was shown to pass."""
    fails_at: Number | None
    """A higher one that does not pass: the lowest that was shown to fail, if any was."""
    estimate: Number | None = None
    """Where the tightest SLO's figure reaches its limit, if the two are far apart."""
    rate: Number | None
    """Requests offered per second at `passes_at`."""
    headroom: Number | None
    """Over the file's load: 0.5 is half as much again, and below zero the file does not pass."""
    bottleneck: str | None
    set_by: str | None = None
    """The SLO that is missed first, as the file gives it, or `overload` if that comes sooner."""


class FaultTrial(Part):
    """What came of one fault, or of two together, beyond what happens without any."""

    label: str
    kinds: list[str]
    targets: list[str]
    events: list[dict[str, Any]]
    """As a file would give them."""
    verdict: Verdict
    """`inconclusive` if it had not recovered when running on became too costly."""
    met_work: bool
    unserved: int
    """Requests, in all the time that was watched."""
    degraded: int
    """Slow requests, and fallbacks."""
    recovery_time: Number | None
    """From the fault's end. None if it did not recover."""
    watched: Number
    """For how long after the fault's end."""
    lasting_harm: str
    """What is still wrong then."""
    is_down: bool = False
    """Whether it was shown never to recover, and not merely watched for too short a time."""
    violations: int
    wrong_data: dict[str, int]
    """The violations, by metric."""
    mildest: list[dict[str, Any]] | None = None
    """The mildest events that were found to do the same."""
    mildest_label: str = ""
    cause: str = ""
    command: str | None = None
    """The `sim run` that replays it."""


class Exploration(Part):
    """What a search tried. `variants` has only a few in full."""

    varied: list[str]
    trials: list[Trial]
    notes: list[str]
    limit: LoadLimit | None = None
    headroom: Number | None = None
    """From `size`: how much more than the file's load the answer was shown to take."""
    paste: str | None = None
    """The advice as a variant, in YAML."""
    faults: list[FaultTrial] = Field(default_factory=list)
    """From `chaos`, the worst first."""
    remedy: str = ""
    """What was found for the worst of them."""
    worst: str | None = None
    """From a `sweep` of faults or of the load alone: the label of the point that is hardest."""


class SettingChange(Part):
    path: str
    old: Any
    new: Any
    """None where it is absent."""


class Check(Part):
    """An SLO of the new design or, where it has none, a usual metric."""

    name: str
    old: Outcome | Estimate | None
    new: Outcome | Estimate
    difference: Difference | None
    regression: bool
    reason: str
    is_open: bool = False
    """Whether further runs might show a regression."""


class Diff(Part):
    """From `diff`, whose variants are `old` and `new`."""

    tolerance: Number
    settings: list[SettingChange]
    checks: list[Check]
    moved: list[Difference]
    """The other metrics that clearly moved by more than the tolerance, the furthest first."""
    notes: list[str]
