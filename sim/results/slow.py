"""Where slow requests spent their time, from the sampled traces."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from sim.recording.recording import Recording, SampledRequest, covers
from sim.recording.resources import ResourceInfo
from sim.results.document import TimeSpent
from sim.results.reach import downstream
from sim.results.saturation import start_of
from sim.results.wording import describe_during
from sim.scenario import Slo
from sim.scenario.design import Design

_DOING = {
    "service": "being served by {}",
    "queue": "queueing at {}",
    "throttled": "throttled by the CPU limit of {}",
    "pool": "waiting for a pool at {}",
    "network": "on the network to {}",
    "zones": "crossing zones to {}",
    "wait": "on I/O or asleep at {}",
    "backoff": "backing off at {}",
    "lock": "waiting for a lock at {}",
    "paused": "held by a pause of {}",
    "down": "waiting to retry after a crash of {}",
    "lost": "waiting for messages lost to or from {}",
    "partition": "cut off from {} by a partition",
}


def sampled_requests(design: Design, recordings: Sequence[Recording]) -> list[SampledRequest]:
    """The traces from the measured span, quickest first."""
    traces = (t for run in recordings for t in run.traces if start_of(design, run) <= t.start)
    return sorted((t for t in traces if t.start < design.duration), key=lambda t: t.end - t.start)


def slowest(traces: list[SampledRequest]) -> list[SampledRequest]:
    """The slowest 1%, widened to 20 traces or a tenth of them where that is too few to go by."""
    least = min(20, math.ceil(len(traces) / 10))
    weights = np.cumsum([trace.weight for trace in reversed(traces)])
    count = int(np.searchsorted(weights, weights[-1] / 100)) + 1 if traces else 0
    return traces[len(traces) - max(least, count) :]


def holder(design: Design, pool: ResourceInfo, traces: list[SampledRequest]) -> str | None:
    """Where the requests that hold a resource spend their time, if any were traced."""
    name, below = pool.component, downstream(design, pool.held_for or pool.component)
    waits = [s for t in traces for s in t.path if s[:2] == (name, "pool")]
    starts, ends = np.sort([s[2] for s in waits]), np.sort([s[3] for s in waits])
    held: dict[str, float] = defaultdict(float)
    for trace in traces:
        # Only requests under way while some other was waiting can have been in its way.
        overlaps = np.searchsorted(starts, trace.end) > np.searchsorted(ends, trace.start)
        if (overlaps or not waits) and any(span[0] == name for span in trace.path):
            for component, activity, start, end, _ in trace.path:
                if component in below and (component, activity) != (name, "pool"):
                    held[component] += (end - start) * trace.weight
    return max(held, key=held.__getitem__, default=None) if pool.awaited else None


def slow_requests(
    design: Design, traces: list[SampledRequest], slo: Slo | None
) -> list[SampledRequest]:
    """Of those that the SLO is about, if any were traced."""
    if slo is None:
        return slowest(traces)
    start, end = slo.span(design)
    asked = [trace for trace in traces if start <= trace.start < end]
    if slo.scope not in design.components:
        return slowest([trace for trace in asked if covers(slo.scope, trace.scope)] or traces)
    below, parts = downstream(design, slo.scope), []
    for trace in asked:
        # A component's own latency leaves out the network to it.
        path = [s for s in trace.path if s[0] in below and s[:2] != (slo.scope, "network")]
        if path:
            spent = sum(end - start for _, _, start, end, _ in path)
            parts.append(trace._replace(end=trace.start + spent, path=path))
    return slowest(sorted(parts, key=lambda trace: trace.end - trace.start))


def time_spent(slow: list[SampledRequest], blame: Callable[[str], str]) -> list[TimeSpent]:
    spent: dict[tuple[str, str], float] = defaultdict(float)
    weight = sum(trace.weight for trace in slow)
    for trace in slow:
        for span in trace.spans:
            spent[span.component, span.activity] += (span.end - span.start) * trace.weight / weight
    return [
        TimeSpent(
            component=name,
            activity=activity,
            seconds=seconds,
            share=seconds / sum(spent.values()),
            blamed=blame(name) if activity == "pool" else name,
        )
        for (name, activity), seconds in sorted(spent.items(), key=lambda item: -item[1])
        if seconds > 0
    ]


def describe_time_spent(design: Design, breakdown: list[TimeSpent], slo: Slo | None) -> str:
    def doing(part: TimeSpent) -> str:
        settings = design.components.get(part.component)
        words = (settings and settings.activities.get(part.activity)) or _DOING.get(
            part.activity, "at {}"
        )
        held = f" (held up by {part.blamed})" if part.blamed != part.component else ""
        return words.format(part.component) + held

    parts = [
        f"{part.share:.0%} {'' if index else 'of their time '}{doing(part)}"
        for index, part in enumerate(breakdown[:2])
        if not index or part.share >= 0.1
    ]
    scope, when = (slo.scope, describe_during(slo.during)) if slo else ("", "")
    whose = f" {'to' if scope in design.components else 'of'} {scope}" if scope else ""
    return f"Slow requests{whose}{when} spent {' and '.join(parts)}." if parts else ""
