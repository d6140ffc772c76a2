"""What one run leaves behind. Plain data: it pickles, and refers to no running model."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from sim.recording.histogram import Floats, Histogram, Scale, Tally, tally
from sim.recording.resources import ResourceRecord

Activity = Literal[
    "service", "queue", "pool", "network", "wait", "backoff", "lock",
    "paused", "down", "lost", "partition", "throttled", "zones",
]  # fmt: skip
"""`queue` is waiting for a core, `pool` for a thread or a connection that other requests hold.

`down` is backing off after a crashed node's refusal. `lost` and `partition` are waiting for a reply
that will never come.
"""

Reason = Literal[
    "error", "timeout", "crash", "no_node", "injected",
    "rate_limit", "full_queue", "shed", "breaker", "throttled", "concurrency_limit",
]  # fmt: skip


COUNTED_ONLY = ("lost_writes", "discarded_writes")
"""Series that sampling does not weight: a fault can take writes of any age, but each only once."""


class Cause(NamedTuple):
    """Why a call was not served."""

    reason: Reason
    by: str
    """The client, component or node that gave the answer."""


class Span(NamedTuple):
    component: str
    activity: Activity
    start: float
    end: float
    attempt: int


BareSpan = tuple[str, Activity, float, float, int]


class Attempt(NamedTuple):
    """One call as its caller saw it, from when it was sent until the reply or the timeout."""

    parent: int | None
    """The index of the call that made it."""
    component: str
    endpoint: str
    start: float
    end: float | None
    outcome: str
    attempt: int


class SampledRequest(NamedTuple):
    """One request, from a sample that takes no notice of the outcome.

    Few are ever read, and bare tuples are far cheaper than named ones to make, pickle and collect.
    """

    scope: str
    start: float
    end: float
    outcome: Literal["served", "failed", "timed_out", "rejected", "unfinished"]
    path: Sequence[BareSpan]
    weight: float
    """How many requests it stands for."""
    attempts: Sequence[tuple[Any, ...]] = ()

    @property
    def spans(self) -> list[Span]:
        """Its critical path."""
        return list(map(Span._make, self.path))

    @property
    def calls(self) -> list[Attempt]:
        return list(map(Attempt._make, self.attempts))

    def later(self, seconds: float, weight: float) -> "SampledRequest":
        """As it stands on the scenario's clock, in a sampled run."""

        def moved(part: Any) -> Any:
            end = None if part.end is None else part.end + seconds
            return part._replace(start=part.start + seconds, end=end)

        path, attempts = [*map(moved, self.spans)], [*map(moved, self.calls)]
        found: SampledRequest = moved(self)
        return found._replace(path=path, attempts=attempts, weight=self.weight * weight)


class Mark(NamedTuple):
    """Something that happened: an event of the file, or one that followed, such as a failover."""

    start: float
    end: float | None
    label: str


class Overload(NamedTuple):
    at: float
    queue: str
    """The node, or else the component, where most of the work was waiting."""
    waiting: int


class Drift(NamedTuple):
    """Something that may be worse for the design later than it was in most of a run."""

    what: str
    """A clause, such as `entries of cache expire at 10m`."""
    until: float
    """From this time on it is as it will stay."""
    due: bool = False
    """Whether it is sure to come, and so must be seen even if that takes over ten times the run."""
    at_worst: tuple[Mapping[str, object], ...] = ()
    """Events, as a file gives them but for `at`, that do at once no less harm than it will."""
    only_in: tuple[str, ...] = ()
    """The series that it shows in, if it harms nothing else."""


@dataclass
class Recording:
    """Series with one value for each window, by scope and name.

    Every series can be summed over windows: a level is held as level × seconds. A scope is a
    component or `client.endpoint`; a client and `""` are the sums of the scopes below them.
    """

    edges: Floats
    """The windows' boundaries, from 0 to the duration: the grid and the SLOs' own times."""
    scale: Scale
    series: dict[tuple[str, str], Floats] = field(default_factory=dict)
    histograms: dict[tuple[str, str], Histogram] = field(default_factory=dict)
    node_names: dict[str, list[str]] = field(default_factory=dict)
    node_series: dict[tuple[str, str], Floats] = field(default_factory=dict)
    """Windows × nodes, for `busy` and `cores` (core-seconds) of each component that has cores."""
    resources: dict[str, ResourceRecord] = field(default_factory=dict)
    """By name."""
    traffic: dict[tuple[str, str], Floats] = field(default_factory=dict)
    """Attempts in each window, by caller and callee."""
    causes: dict[tuple[str, Cause], Floats] = field(default_factory=dict)
    """Unserved calls in each window, by scope and cause."""
    traces: list[SampledRequest] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    evidence: dict[str, list[str]] = field(default_factory=dict)
    """For a correctness metric, the lines that tell of its first violation."""
    end_of_load: float | None = None
    """When replayed logs ran out, if they were all the load. It is one of the edges."""
    longest_call: float = 0.0
    """How long a request can take where nothing queues or fails."""
    drifts: list[Drift] = field(default_factory=list)
    strikes: dict[int, int] = field(default_factory=dict)
    """How often each event of the file began within the duration, by its index."""
    touched: set[int] = field(default_factory=set)
    """The events that met any work."""
    acted: set[str] = field(default_factory=set)
    """The safeguards that came into play."""
    hot_nodes: dict[str, str] = field(default_factory=dict)
    """For a component that records no work by node, the node that its keys favour."""
    overload: Overload | None = None
    """Set if the run was stopped; the windows after that are empty."""
    speeds: Floats | None = None
    """If it was sampled: how many times as long each window is as the time that was simulated."""
    unsampled: dict[str, float] = field(default_factory=dict)
    """The seconds that could not be sampled for reasons that the run showed, by those."""

    @property
    def simulated_share(self) -> float:
        if self.speeds is None:
            return 1.0
        return float((np.diff(self.edges) / self.speeds).sum() / self.edges[-1])

    @property
    def simulated_calls(self) -> float:
        speeds = 1.0 if self.speeds is None else self.speeds
        return float(sum((each / speeds).sum() for each in self.traffic.values()))

    def weigh(self, speeds: Sequence[int], exempt: Container[str]) -> None:
        """Make each window's sample stand for all of it, but in the series that are exempt."""
        self.speeds = weights = np.array(speeds, float)
        weighed: tuple[dict[Any, Floats], ...] = self.node_series, self.traffic, self.causes
        for series in weighed:
            series |= {key: (values.T * weights).T for key, values in series.items()}
        self.series |= {k: v * weights for k, v in self.series.items() if k[1] not in exempt}
        self.resources = {name: each.times(weights) for name, each in self.resources.items()}
        for histogram in self.histograms.values():
            histogram.weigh(speeds)

    def values(self, scope: str, name: str) -> Floats:
        """Zero throughout where nothing was recorded."""
        if (scope, name) in self.series:
            return self.series[scope, name]
        parts = [each for key, each in self.series.items() if _below(key, scope, name)]
        return sum(parts, np.zeros(len(self.edges) - 1))

    def histograms_of(self, scope: str, name: str) -> list[Histogram]:
        return [each for key, each in self.histograms.items() if _below(key, scope, name)]

    def tally(self, scope: str, name: str, windows: range) -> Tally:
        return tally(self.scale, self.histograms_of(scope, name), windows)


def _below(key: tuple[str, str], scope: str, name: str) -> bool:
    return key[1] == name and covers(scope, key[0])


def covers(scope: str, recorded: str) -> bool:
    """Whether what was recorded under one scope counts towards `scope`."""
    client, separator, _ = recorded.partition(".")
    return recorded == scope or (bool(separator) and scope in ("", client))
