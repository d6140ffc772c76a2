"""The bottleneck, and where slow requests spent their time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording, SampledRequest
from sim.results import measure
from sim.results.document import Diagnosis, TimeSpent
from sim.results.wording import describe_time
from sim.scenario.design import Design
from sim.units import format_value

_FULL = 0.95
_WAITING = ("queue", "pool", "lock")
_DOING = {
    "service": "being served by",
    "queue": "queueing at",
    "pool": "waiting for a pool at",
    "network": "on the network to",
    "wait": "waiting on I/O at",
    "backoff": "backing off at",
    "lock": "waiting for a lock at",
}


def sampled_requests(design: Design, recordings: Sequence[Recording]) -> list[SampledRequest]:
    """The traces from the measured span, quickest first."""
    traces = (t for run in recordings for t in run.traces if _start(design, run) <= t.start)
    return sorted((t for t in traces if t.start < design.duration), key=lambda t: t.end - t.start)


def slowest(traces: list[SampledRequest]) -> list[SampledRequest]:
    """The slowest 1%, widened to 20 traces or a tenth of them where that is too few to go by."""
    least = min(20, math.ceil(len(traces) / 10))
    weights = np.cumsum([trace.weight for trace in reversed(traces)])
    count = int(np.searchsorted(weights, weights[-1] / 100)) + 1 if traces else 0
    return traces[len(traces) - max(least, count) :]


def _start(design: Design, run: Recording) -> float:
    """A run that was stopped early has little to show but its warm-up."""
    return (
        0.0 if run.overload and run.overload.at < design.warmup + design.window else design.warmup
    )


@dataclass(frozen=True)
class _Load:
    """How full a component's hottest node, its thread pool or its link was."""

    average: float
    saturated_at: float | None
    saturated_for: float


def _load(
    design: Design, recordings: Sequence[Recording], name: str, used: str, size: str
) -> _Load | None:
    edges = measure.grid_edges(design)
    averages, moments, lengths = [], [], []
    for run in recordings:
        whole = measure.windows_between(run, _start(design, run), design.duration)
        spans = [whole, *measure.spans_of(run, edges)]
        together = measure.ratio(*(measure.totals(run, name, s, spans) for s in (used, size)))
        by_node = np.c_[together, measure.node_ratios(run, name, used, size, spans)]
        if np.isnan(by_node[0]).all():
            continue
        hottest: Floats = by_node[:, np.nanargmax(by_node[0])]
        averages.append(float(hottest[0]))
        # A node is often busy for one whole window by chance; saturation also leaves a queue.
        queued = measure.totals(run, name, "waiting", spans) >= measure.seconds(run, spans)
        full = ((np.fmax(hottest, together) >= _FULL) & (queued | (hottest[0] >= _FULL)))[1:]
        full &= np.array(edges[1:]) > _start(design, run)
        lengths.append(float(np.diff(edges)[full].sum()))
        moments.append(full)
    if not averages:
        return None
    # Saturation that the design causes comes at the same time in most runs, or else it lasts.
    agreed = np.mean(moments, axis=0) > 0.5
    if not agreed.any() and max(lengths) >= (design.duration - design.warmup) / 4:
        agreed = moments[int(np.argmax(lengths))]
    first = edges[int(agreed.argmax())] if agreed.any() else None
    return _Load(float(np.mean(averages)), first, float(np.diff(edges)[agreed].sum()))


def _downstream(design: Design, name: str) -> list[str]:
    reached = [name]
    for caller in reached:
        callees = (route.link.component for route in design.routes if route.caller == caller)
        reached += [callee for callee in dict.fromkeys(callees) if callee not in reached]
    return reached


def _holder(
    design: Design, name: str, traces: list[SampledRequest], cores: dict[str, _Load]
) -> str:
    """Where the requests that hold the threads or connections of `name` spend their time."""
    below = _downstream(design, name)
    waits = [s for t in traces for s in t.spans if (s.component, s.activity) == (name, "pool")]
    starts, ends = np.sort([s.start for s in waits]), np.sort([s.end for s in waits])
    held: dict[str, float] = defaultdict(float)
    for trace in traces:
        # Only requests under way while some other was waiting can have been in its way.
        overlaps = np.searchsorted(starts, trace.end) > np.searchsorted(ends, trace.start)
        if (overlaps or not waits) and any(span.component == name for span in trace.spans):
            for span in trace.spans:
                if span.component in below and (span.component, span.activity) != (name, "pool"):
                    held[span.component] += (span.end - span.start) * trace.weight
    if held:
        return max(held, key=held.__getitem__)
    saturated = [each for each in below if each in cores and cores[each].saturated_for]
    return max(saturated, key=lambda each: cores[each].saturated_for, default=name)


def diagnose(design: Design, recordings: Sequence[Recording]) -> Diagnosis:
    cores, pools, links = (
        {n: load for n in design.components if (load := _load(design, recordings, n, *series))}
        for series in (("busy", "cores"), ("threads_busy", "threads"), ("link_busy", "link"))
    )
    # A link counts in place of its component's cores where it is the fuller of the two.
    links = {
        n: load for n, load in links.items() if n not in cores or load.average > cores[n].average
    }
    cores |= links
    full_pools = {name: load for name, load in pools.items() if load.saturated_for}
    traces = sampled_requests(design, recordings)
    slow = slowest(traces)
    spent: dict[tuple[str, str], float] = defaultdict(float)
    weight = sum(trace.weight for trace in slow)
    for trace in slow:
        for span in trace.spans:
            spent[span.component, span.activity] += (span.end - span.start) * trace.weight / weight
    pooled = [*full_pools, *(name for name, activity in spent if activity == "pool")]
    holders = {name: _holder(design, name, traces, cores) for name in dict.fromkeys(pooled)}

    def blame(name: str) -> str:
        seen = [name]
        while (name := holders.get(name, name)) not in seen:
            seen.append(name)
        return name

    breakdown = [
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
    waiting: dict[str, float] = defaultdict(float)
    for part in breakdown:
        waiting[part.blamed] += part.share * (part.activity in _WAITING)
    suspects = [name for name, load in cores.items() if load.saturated_for]
    suspects += map(blame, full_pools)
    if stopped := [run.overload.queue for run in recordings if run.overload]:
        suspects = [blame(stopped[0].partition("/")[0])]
    suspects = suspects or [name for name, share in waiting.items() if share > 0.5]
    idle = _Load(0.0, None, 0.0)

    def guilt(name: str) -> tuple[float, ...]:
        load = cores.get(name, idle)
        return waiting[name] if suspects else 0, load.saturated_for, load.average

    name = max(suspects or cores, key=guilt, default=None)
    if name is None:
        return Diagnosis(summary=_time_spent(breakdown), slow_requests=breakdown)
    behind = {pool: full_pools.get(pool) for pool in holders if blame(pool) == name}
    filled = [load.saturated_at for load in behind.values() if load]
    saturated_at = next(
        (t for t in (cores.get(name, idle).saturated_at, *filled) if t is not None), None
    )
    summary = _finding(name, cores.get(name), behind, bool(stopped), name in links)
    return Diagnosis(
        summary=f"{summary} {_time_spent(breakdown)}".strip(),
        bottleneck=name,
        utilization=cores[name].average if name in cores else None,
        saturated_at=saturated_at,
        slow_requests=breakdown,
    )


def _finding(
    name: str, load: _Load | None, pools: dict[str, _Load | None], stopped: bool, link: bool
) -> str:
    part = "link" if link else "hottest node"
    busy = f"{format_value(load.average, 'fraction')} busy" if load else ""
    if load and load.saturated_at is not None:
        text = (
            f"The bottleneck is {name}: it saturated at {describe_time(load.saturated_at)}, for "
            f"{describe_time(load.saturated_for)} in all ({part} {busy} on average)."
        )
    elif stopped or any(pools.values()):
        text = f"The bottleneck is {name}{f' ({part} {busy})' if load else ''}."
    else:
        text = f"Nothing stayed saturated{f'; the {part} of {name} is {busy}' if load else ''}."
    for pool, full in pools.items():
        if full and full.saturated_at is not None:
            cause = "" if pool == name else f", held by requests that wait for {name}"
            text += f" The threads of {pool} ran out at {describe_time(full.saturated_at)}{cause}."
    return text


def _time_spent(breakdown: list[TimeSpent]) -> str:
    parts = [
        f"{part.share:.0%} {'' if index else 'of their time '}"
        f"{_DOING.get(part.activity, part.activity)} {part.component}"
        + (f" (held up by {part.blamed})" if part.blamed != part.component else "")
        for index, part in enumerate(breakdown[:2])
        if not index or part.share >= 0.1
    ]
    return f"Slow requests spent {' and '.join(parts)}." if parts else ""
