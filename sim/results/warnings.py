"""Reasons not to take a result's figures at face value."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure, sampled
from sim.results.document import Overload, RunWarning
from sim.results.drift import Judged
from sim.results.outlook import Outlook
from sim.results.stalls import omitted
from sim.results.statistics import clearly_positive
from sim.results.wording import describe_time
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.metrics import CALLS
from sim.scenario.pools import accidental_pools
from sim.units import format_duration, format_value

_FALSE_ALARM = 0.01
_TAIL_SAMPLES = 10


def overload_of(recordings: Sequence[Recording]) -> Overload | None:
    stopped = [run.overload for run in recordings if run.overload]
    return Overload(**min(stopped)._asdict(), runs=len(stopped)) if stopped else None


def warnings_of(
    design: Design,
    judged: Judged,
    recordings: Sequence[Recording],
    outlook: Outlook,
    untested: Sequence[str],
) -> list[RunWarning]:
    """`untested` is what the runs never came to, less what an SLO's reason tells."""
    slos = [slo for slo, _ in judged]
    passing = [slo for slo, each in judged if each.verdict == "pass"]
    if overload := overload_of(recordings):
        message = (
            f"Overloaded: {overload.runs} of {len(recordings)} runs were stopped, the first at "
            f"{format_duration(overload.at)} with {overload.waiting:,} waiting at "
            f"{overload.queue}. Their figures cover only the time until then."
        )
        return [RunWarning(kind="overload", message=message)]
    span = measure.after_warmup(recordings[0], design)
    settled = outlook.keeps_up == "pass"
    found = []
    # An SLO that a backlog holds back gives it as its reason.
    if outlook.keeps_up == "fail" or not (settled or any(outlook.on(s)[1] for s in slos)):
        kind: Any = "overload" if outlook.keeps_up == "fail" else "growing_queue"
        found.append(RunWarning(kind=kind, message=outlook.describe_overload()))
    elif outlook.doubt and not slos:
        found.append(RunWarning(kind="drift", message=outlook.doubt))
    if coverage := sampled.describe(recordings):
        found.append(RunWarning(kind="sampled", message=coverage))
    hidden = (omitted(slo, design, recordings) for slo in passing)
    return [
        *found,
        *(RunWarning(kind="two_pools", message=each) for each in accidental_pools(design)),
        *(RunWarning(kind="untested", message=each) for each in untested),
        *(RunWarning(kind="closed_loop", message=each) for each in hidden if each),
        *_split(recordings, span),
        *(_short_warmup(design, recordings) if settled else ()),
        *_unfinished(recordings, span),
        *_logs_that_do_not_fit(design, recordings[0]),
        *_few_samples(design, slos, recordings),
    ]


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
    # Latency that rises is a drift, which the verdicts follow to its end.
    if np.isnan(means).any() or whole.mean() <= 1.05 * late.mean():
        return
    # A warm-up dies away. Something that happens later, such as a wave of expiry, does not.
    if np.ptp(np.mean(quarters, axis=1)) > 0.6 * abs(early.mean() - late.mean()):
        return
    # Under a load that changes, latency that changes is what the file asked for.
    load = _by_run(recordings, "offered", spans).mean(axis=0) / measure.seconds(first, spans)
    if np.ptp(load) > 0.15 * load[1] or not clearly_positive((early - late).tolist(), _FALSE_ALARM):
        return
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
        elif not run.end_of_load and design.duration - (end := run.edges[ended[0] + 1]) > 0.1 * (
            design.duration - design.warmup
        ):
            yield RunWarning(
                kind="replay",
                message=f"The log of {name} runs out by {describe_time(end)}, and the other "
                "clients go on without it.",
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
        counts = (next(measure.tallies([run], scope, metric, [span]))[1] for run in recordings)
        samples = sum(
            float(sampled.effective(run, [span], np.array([count]))[0])
            for run, count in zip(recordings, counts, strict=True)
        )
        each = samples / len(recordings)
        if samples and (
            samples * (1 - metric.share) < _TAIL_SAMPLES or each * (1 - metric.share) < 1
        ):
            yield RunWarning(
                kind="few_samples",
                message=f"{name} rests on too few samples: {each:,.0f} a run. {cure}",
            )
