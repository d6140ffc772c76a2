"""Reasons not to take a result's figures at face value."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.causes import NOTABLE_BACKLOG
from sim.results.document import Overload, RunWarning
from sim.results.overload import Load
from sim.results.statistics import clearly_positive
from sim.results.verdicts import discarded_writes
from sim.results.wording import describe_time
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.units import format_duration, format_value

_FALSE_ALARM = 0.01
_TAIL_SAMPLES = 10


def overload_of(recordings: Sequence[Recording]) -> Overload | None:
    stopped = [run.overload for run in recordings if run.overload]
    return Overload(**min(stopped)._asdict(), runs=len(stopped)) if stopped else None


def warnings_of(
    design: Design, slos: Sequence[Slo], recordings: Sequence[Recording], loads: Sequence[Load]
) -> list[RunWarning]:
    if overload := overload_of(recordings):
        message = (
            f"Overloaded: {overload.runs} of {len(recordings)} runs were stopped, the first at "
            f"{format_duration(overload.at)} with {overload.waiting:,} waiting at "
            f"{overload.queue}. Their figures cover only the time until then."
        )
        return [RunWarning(kind="overload", message=message)]
    span = measure.after_warmup(recordings[0], design)
    if loads and loads[0].keeps_up == "fail":
        growing = [RunWarning(kind="overload", message=loads[0].describe())]
    else:
        # An SLO that a backlog holds back gives it as its reason.
        doubts = (each for each in loads if each.keeps_up != "pass")
        untold = [
            each.describe() for each in doubts if not any(each.spoils(s, design) for s in slos)
        ]
        messages = [*untold, *_still_rising(recordings, loads)]
        growing = [RunWarning(kind="growing_queue", message=each) for each in messages[:1]]
    return [
        *_discarded(design, slos, recordings),
        *_split(recordings, span),
        *growing,
        *(() if growing else _short_warmup(design, recordings)),
        *_unfinished(recordings, span),
        *_logs_that_do_not_fit(design, recordings[0]),
        *_few_samples(design, slos, recordings),
    ]


def _discarded(
    design: Design, slos: Sequence[Slo], recordings: Sequence[Recording]
) -> Iterator[RunWarning]:
    if any(slo.metric.series == "discarded_writes" for slo in slos):
        return
    for slo in slos:
        count = discarded_writes(slo, design, recordings)
        span = slo.span(design)
        lost = (measure.total_between(run, slo.scope, "lost_writes", *span) for run in recordings)
        if count and not any(lost):
            yield RunWarning(
                kind="discarded_writes",
                message="A failover discarded acknowledged writes "
                f"({format_value(count, 'count')} a run). lost_writes is 0 only because their "
                "keys were written again. To rule this out, add discarded_writes == 0.",
            )
            return


def _by_run(recordings: Sequence[Recording], name: str, spans: Sequence[range]) -> Floats:
    """Runs × spans, for all clients."""
    return np.array([measure.measure(run, "", CALLS[name], spans) for run in recordings])


def _split(recordings: Sequence[Recording], span: range) -> Iterator[RunWarning]:
    """Looks for a gap between two groups of runs that dwarfs the spread of the healthy group."""
    if _by_run(recordings, "offered", [span]).min() < 100:
        return
    for name in ("availability", "mean"):
        values = _by_run(recordings, name, [span])[:, 0]
        if len(values) < 2 or np.isnan(values).any():
            continue
        best_first = np.sort(values)[:: -1 if name == "availability" else 1]
        for healthy, (last, following) in enumerate(pairwise(best_first), 1):
            gap = abs(following - last)
            # A collapse halves what is served or triples what is not. One run shows no spread.
            fall = max(0.1, min(last / 2, 2 * (1 - last) if healthy > 1 else 1))
            if gap > max(
                fall if name == "availability" else 4 * last, 3 * abs(last - best_first[0])
            ):
                groups = best_first[healthy:], best_first[:healthy]
                bad, good = (format_value(float(g.mean()), CALLS[name].unit) for g in groups)
                yield RunWarning(
                    kind="split",
                    message=f"The runs split: {len(values) - healthy} of {len(values)} collapsed "
                    f"({name} {bad} against {good}), so averages describe neither group.",
                )
                return


def _still_rising(recordings: Sequence[Recording], loads: Sequence[Load]) -> Iterator[str]:
    """Where no steady time lasts to the end: a backlog that is at its longest then."""
    last_window = len(recordings[0].edges) - 1
    for load in loads:
        if (
            load.steady
            and load.steady.rates is not None
            and load.steady.spans[-1].stop == last_window
        ):
            continue
        runs = [run for run in recordings if load.info.name in run.resources]
        backlogs = np.array(
            [run.resources[load.info.name].waited / np.diff(run.edges) for run in runs]
        )
        longest = backlogs[:, -1] > backlogs[:, :-1].max(axis=1, initial=0)
        if longest.mean() > 0.5 and (waiting := backlogs[:, -1].mean()) >= NOTABLE_BACKLOG:
            yield (
                f"The backlog for the {load.info.name} is still growing when the run ends "
                f"({waiting:,.0f} waiting), so a longer run would look worse."
            )


def _short_warmup(design: Design, recordings: Sequence[Recording]) -> Iterator[RunWarning]:
    """Compares the start of the measured span with its later half, until the first event."""
    first = recordings[0]
    end = min([design.duration, *(mark.start for run in recordings for mark in run.marks)])
    quiet = measure.windows_between(first, design.warmup, end)
    if len(quiet) < 4 or len(recordings) < 2:
        return
    count = len(quiet)
    spans = [quiet[: math.ceil(count / 10)], quiet[count // 2 :], quiet]
    spans += [quiet[count * part // 4 : count * (part + 1) // 4] for part in (1, 2, 3)]
    means = _by_run(recordings, "mean", spans).T
    early, late, whole, *quarters = means
    if np.isnan(means).any() or abs(whole.mean() - late.mean()) <= 0.05 * late.mean():
        return
    # A warm-up dies away. Something that happens later, such as a wave of expiry, does not.
    if np.ptp(np.mean(quarters, axis=1)) > 0.6 * abs(early.mean() - late.mean()):
        return
    # Under a load that changes, latency that changes is what the file asked for.
    load = _by_run(recordings, "offered", spans).mean(axis=0) / measure.seconds(first, spans)
    # So it is when a component gets more to do, as when a preloaded cache begins to expire.
    for name in design.components:
        calls = measure.pooled(recordings, [name], "offered", spans[:2])
        before, after = calls / measure.seconds(first, spans[:2])
        if after > 1.15 * before:
            return
    drift = (early - late) * np.sign(whole.mean() - late.mean())
    if np.ptp(load) > 0.15 * load[1] or not clearly_positive(drift.tolist(), _FALSE_ALARM):
        return
    levels = np.mean(quarters, axis=1)
    if (levels[1:] > 1.05 * levels[:-1]).all():
        yield RunWarning(
            kind="growing_queue",
            message=f"Mean latency is still rising at {describe_time(end)} "
            f"({format_duration(levels[-1])}), so a longer run would look worse.",
        )
    else:
        yield RunWarning(
            kind="warmup",
            message=f"The warm-up looks too short: mean latency is {format_duration(early.mean())} "
            f"until {describe_time(first.edges[spans[0].stop])} and "
            f"{format_duration(late.mean())} later. Raise warmup, unless you mean a cold start.",
        )


def _unfinished(recordings: Sequence[Recording], span: range) -> Iterator[RunWarning]:
    if count := _by_run(recordings, "unfinished", [span]).mean():
        yield RunWarning(
            kind="unfinished",
            message="Requests were still open when the drain ran out "
            f"({format_value(count, 'count')} a run). They count as not served.",
        )


def _logs_that_do_not_fit(design: Design, run: Recording) -> Iterator[RunWarning]:
    for name in (name for name, client in design.clients.items() if client.replay):
        ended = np.flatnonzero(run.values(name, "log_ended"))
        if not ended.size:
            yield RunWarning(
                kind="replay",
                message=f"The run ends before the log of {name} does, after "
                f"{run.values(name, 'offered').sum():,.0f} requests. Raise duration to replay all.",
            )
        elif design.duration - (end := run.edges[ended[0] + 1]) > 0.1 * (
            design.duration - design.warmup
        ):
            yield RunWarning(
                kind="replay",
                message=f"The log of {name} runs out by {describe_time(end)}, so rates and "
                "utilisation are averaged over the time after it too. Lower duration.",
            )


def _few_samples(
    design: Design, slos: Sequence[Slo], recordings: Sequence[Recording]
) -> Iterator[RunWarning]:
    """Of the percentiles that SLOs name, and the p99 that every summary shows."""
    counted = all(client.requests for client in design.clients.values())
    cure = "Raise users or requests." if counted else "Raise duration."
    asked = [(slo.name, slo.during) for slo in slos if not slo.every]
    for name, during in dict.fromkeys([*asked, ("p99", None)]):
        scope, metric = design.metric(name) or ("", CALLS["mean"])
        if metric.formula != "percentile" or metric.share == 1:
            continue
        span = measure.windows_between(recordings[0], *(during or (design.warmup, design.duration)))
        _, samples = next(measure.tallies(recordings, scope, metric, [span]))
        each = samples / len(recordings)
        if samples and (
            samples * (1 - metric.share) < _TAIL_SAMPLES or each * (1 - metric.share) < 1
        ):
            yield RunWarning(
                kind="few_samples",
                message=f"{name} rests on too few samples: {each:,.0f} a run. {cure}",
            )
