"""Why a design does as it does: what is behind its missed SLOs, and its bottleneck."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from sim.recording.recording import Recording
from sim.results import causes
from sim.results.capacity import strain_of
from sim.results.consistency import describe_incorrect
from sim.results.document import Diagnosis, Unserved
from sim.results.reach import consumer_of, holds_messages, within_reach
from sim.results.saturation import Load, load_of
from sim.results.slow import (
    describe_time_spent,
    holder,
    sampled_requests,
    slow_requests,
    time_spent,
)
from sim.results.steady import steady_time
from sim.results.wording import describe_time
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.handlers import own_series
from sim.scenario.metrics import CORRECTNESS, LINK, NODES
from sim.units import format_value

_WAITING = ("queue", "pool", "lock")
_OUTCOMES = ("served", "completed", "failed", "timed_out", "rejected", "unfinished")
_TIMES = ("latency", "latency_sum")
_FROM_SLOWNESS = ("timeout", "unfinished", "full_queue", "shed", "breaker")
"""Reasons for going unserved that themselves need explaining."""


@dataclass
class _Misses:
    """What the missed SLOs call for."""

    sentences: list[str] = field(default_factory=list)
    unserved: list[Unserved] = field(default_factory=list)
    slow: list[Slo] = field(default_factory=list)
    """Those that slowness explains."""
    about_load: list[Slo] = field(default_factory=list)
    cap: str | None = None
    """The component whose cap on its rate holds a message queue back."""


Missed = Mapping[Slo, tuple[float, float] | None]
"""SLOs, each with its worst tile if it has tiles, or else with its `during`."""


def _explain(design: Design, recordings: Sequence[Recording], missed: Missed) -> _Misses:
    found, told = _Misses(), set[tuple[str, str]]()

    def tell_unserved(
        scope: str, during: tuple[float, float] | None, least: float
    ) -> list[Unserved]:
        """Empty unless they are over `least`. Tells of them unless their main cause was told."""
        parts = causes.unserved(
            design, recordings, scope, during or (design.warmup, design.duration)
        )
        if sum(part.share for part in parts) <= least:
            return []
        if (parts[0].reason, parts[0].by) not in told:
            told.update((part.reason, part.by) for part in causes.foremost(parts))
            found.sentences.append(causes.describe_unserved(design, scope, during, parts))
            if parts[0].reason == "throttled":
                found.sentences.append(causes.describe_imbalance(design, recordings, parts[0].by))
        return parts

    for slo, during in missed.items():
        metric = slo.metric
        if metric.violations or metric == CORRECTNESS["stale_read_ratio"]:
            found.sentences.append(describe_incorrect(slo, design, recordings))
            continue
        wants_better = slo.wants_better or slo.comparison == "=="
        slow, refused = wants_better and metric.series in _TIMES, False
        counts_unserved = metric.series in _OUTCOMES or (slow and metric.per == "offered")
        if wants_better and counts_unserved:
            tail = 1 - metric.share if slow else 0
            if parts := tell_unserved(slo.scope, during, tail / 10):
                found.unserved = found.unserved or parts
                late = sum(part.share for part in parts if part.reason in _FROM_SLOWNESS)
                outright = sum(part.share for part in parts) - late
                refused = outright > max(tail, 10 * late)
                slow = not refused
        about_load = slow or metric in (*NODES.values(), *LINK.values())
        if holds_messages(design, slo.scope):
            found.sentences.append(causes.describe_backlog(recordings, slo.scope))
            if causes.failed_deliveries(design, recordings, slo.scope, slo.span(design)):
                tell_unserved(consumer_of(design, slo.scope), during, 0.001)
            cap = causes.capped_deliveries(design, recordings, slo.scope, slo.span(design))
            found.cap, about_load = found.cap or cap, not cap
        elif wants_better and counts_unserved:
            about_load = not refused
        elif not about_load:
            found.sentences.append(causes.describe_peak(slo, design, recordings))
            found.sentences.append(
                causes.describe_moves(recordings[0], slo.scope, slo.span(design))
            )
        found.slow += [slo] * slow
        found.about_load += [slo] * about_load
    return found


class _Loads(NamedTuple):
    """By component."""

    cores: dict[str, Load]
    """A link counts in place of its component's cores where it is the fuller of the two."""
    links: dict[str, Load]
    """The links that do so."""
    full_pools: dict[str, Load]
    brief: dict[str, Load]
    """Short spells of saturation that did no harm, and that `cores` therefore leaves out."""


def _loads(
    design: Design, recordings: Sequence[Recording], slos: Sequence[Slo], harmless: bool
) -> _Loads:
    """Saturation counts only where and when it can bear on the SLOs, if any are given."""

    def during(name: str) -> tuple[float, float]:
        spans = [slo.span(design) for slo in slos if name in within_reach(design, slo.scope)]
        starts, ends = zip(*spans or [(0, 0 if slos else design.duration)], strict=True)
        return min(starts), max(ends)

    cores, pools, links = (
        {
            name: load
            for name in design.components
            if (load := load_of(design, recordings, name, *series, during(name)))
        }
        for series in (("busy", "cores"), ("threads_busy", "threads"), ("link_busy", "link"))
    )
    links = {
        n: load for n, load in links.items() if n not in cores or load.average > cores[n].average
    }
    cores |= links
    brief = {n: load for n, load in cores.items() if harmless and _is_brief(design, load)}
    cores |= {n: replace(load, saturated_at=None, saturated_for=0) for n, load in brief.items()}
    pools = {n: load for n, load in pools.items() if not (harmless and _is_brief(design, load))}
    return _Loads(cores, links, {n: load for n, load in pools.items() if load.saturated_for}, brief)


def _last_holder(holders: dict[str, str], name: str) -> str:
    """Where a chain of pools ends, each held by requests that wait for the next."""
    seen = [name]
    while (name := holders.get(name, name)) not in seen:
        seen.append(name)
    return name


def diagnose(design: Design, recordings: Sequence[Recording], missed: Missed) -> Diagnosis:
    """`missed` are the SLOs that do not pass, the worst first."""
    misses = _explain(design, recordings, missed)
    stopped = [run.overload.queue for run in recordings if run.overload]
    # Saturation is a bottleneck only where it costs something that the file asks for.
    harmless = not misses.about_load and not stopped
    asked = [] if stopped else misses.about_load
    cores, links, full_pools, brief = _loads(design, recordings, asked, harmless)
    traces = sampled_requests(design, recordings)
    first_slow = next(iter(misses.slow), None)
    slow = slow_requests(design, traces, first_slow)
    pooled = [*full_pools, *(s.component for t in slow for s in t.spans if s.activity == "pool")]
    holders = {name: holder(design, name, traces, cores) for name in dict.fromkeys(pooled)}
    blame = partial(_last_holder, holders)
    breakdown = time_spent(slow, blame)
    waiting: dict[str, float] = defaultdict(float)
    for part in breakdown:
        waiting[part.blamed] += part.share * (part.activity in _WAITING)
    suspects = [name for name, load in cores.items() if load.saturated_for]
    suspects += map(blame, full_pools)
    if stopped:
        suspects = [blame(stopped[0].partition("/")[0])]
    saturated = bool(suspects)
    suspects = suspects or [name for name, share in waiting.items() if share > 0.5]

    def guilt(name: str) -> tuple[float, ...]:
        load = cores.get(name, Load(0.0))
        return waiting[name] if suspects else 0, load.saturated_for, load.average

    # An SLO on latency cannot be missed because of a component that its requests never reach.
    near = within_reach(design, first_slow.scope if first_slow else "")
    name = max(suspects or [each for each in near if each in cores], key=guilt, default=None)
    if misses.cap and harmless:
        name, saturated = misses.cap, False
        misses.sentences.append(f"The bottleneck is the rate that {name} allows.")
    load = cores.get(name or "")
    behind = {pool: full_pools[pool] for pool in full_pools if blame(pool) == name}
    moments = [each.saturated_at for each in (load, *behind.values()) if each]
    saturated_at = next((moment for moment in moments if moment is not None), None)
    sentences, run = misses.sentences, recordings[0]
    if name and saturated:
        lead = name if harmless and design.slos else f"The bottleneck is {name}: it"
        sentences.append(_saturation(design, run, name, lead, load, name in links))
        for pool, full in behind.items():
            cause = "" if pool == name else f", held by requests that wait for {name}"
            at = describe_time(full.saturated_at or 0)
            sentences.append(f"The threads of {pool} ran out at {at}{cause}.")
    elif brief and not missed:
        first, spell = max(brief.items(), key=lambda item: item[1].saturated_for)
        when = causes.describe_moment(design, run, spell.saturated_at or 0)
        length = describe_time(spell.saturated_for)
        sentences.append(f"Nothing stayed saturated, though {first} was for {length}, {when}.")
    elif name and (misses.about_load or not missed):
        fullest = "link" if name in links else "hottest node"
        busy = f"; the {fullest} of {name} is {_busy(load)}" if load and load.average else ""
        locked = first_slow and breakdown and breakdown[0].activity == "lock"
        lead = f"The bottleneck is a lock at {name}" if locked and waiting[name] > 0.5 else ""
        lead = lead or _too_few_consumers(design, recordings, misses.about_load)
        sentences.append(f"{lead or 'Nothing stayed saturated'}{busy}.")
    if name and load and saturated_at is not None:
        span = (
            saturated_at,
            min(design.duration, saturated_at + max(load.saturated_for, design.window)),
        )
        sentences += causes.describe_pressures(design, recordings, name, span)
    elif name and first_slow and waiting[name] > 0.5:
        sentences += causes.describe_pressures(design, recordings, name, first_slow.span(design))
    if first_slow or not missed:
        sentences.append(describe_time_spent(design, breakdown, first_slow))
    told = {(part.component, part.activity) for part in breakdown[:1]}
    for slo in misses.slow[1:]:
        parts = time_spent(slow_requests(design, traces, slo), blame)
        if parts and (main := (parts[0].component, parts[0].activity)) not in told:
            told.add(main)
            sentences.append(describe_time_spent(design, parts, slo))
    if missed and not any(sentences):
        sentences.append(_unexplained(next(iter(missed)), name, load))
    return Diagnosis(
        summary=" ".join(dict.fromkeys(filter(None, sentences))),
        bottleneck=name,
        utilization=load.average if load else None,
        saturated_at=saturated_at,
        slow_requests=breakdown,
        unserved=misses.unserved,
    )


def _too_few_consumers(design: Design, recordings: Sequence[Recording], slos: Sequence[Slo]) -> str:
    """Consumers that wait for I/O can all be taken while no core is. Empty if they keep up."""
    queues = (slo.scope for slo in slos if holds_messages(design, slo.scope))
    times = (steady_time(design, recordings, queue) for queue in queues)
    strains = (strain_of(steady) for steady in times if steady)
    return next((f"The bottleneck is the {s.resource}" for s in strains if s and s.clear), "")


def _unexplained(slo: Slo, busiest: str | None, load: Load | None) -> str:
    """For a miss that neither load nor a known cause accounts for."""
    text = f"Load does not explain the miss on {slo.name}: nothing stayed saturated"
    text += f", and the busiest, {busiest}, is {_busy(load)}." if load and load.average else "."
    if slo.metric.series.startswith(own_series("")):
        text += " A handler measures it, so look at that handler's logic and settings."
    return text


def _is_brief(design: Design, load: Load) -> bool:
    return 0 < load.saturated_for <= min(2 * design.window, (design.duration - design.warmup) / 5)


def _busy(load: Load) -> str:
    return f"{format_value(load.average, 'fraction')} busy on average"


def _saturation(
    design: Design, run: Recording, name: str, lead: str, load: Load | None, link: bool
) -> str:
    part = "link" if link else "hottest node"
    if load is None or load.saturated_at is None:
        return f"The bottleneck is {name}{f' ({part} {_busy(load)})' if load else ''}."
    average = f"its {part} {_busy(load)}"
    if load.hot_node:
        overall = format_value(load.overall, "fraction")
        average = f"{load.hot_node} {_busy(load)}, against {overall} for all nodes"
    return (
        f"{lead} saturated {causes.describe_moment(design, run, load.saturated_at)}, "
        f"for {describe_time(load.saturated_for)} in all, with {average}."
    )
