"""When alerts fire, how long after a fault, and when the system recovers."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from math import inf, isnan
from statistics import median

from sim.recording.recording import Mark, Recording
from sim.results import measure, sampled
from sim.results.criterion import Bound, slo_spans
from sim.results.document import Alert, Firing
from sim.results.wording import describe_time
from sim.scenario import Slo
from sim.scenario.design import Design


def watch(alert: Slo, design: Design, recordings: Sequence[Recording]) -> Alert:
    by_run = [list(_firings(alert, design, run, index)) for index, run in enumerate(recordings)]
    firings = [firing for run in by_run for firing in run]
    stopped = any(run.overload for run in recordings)
    silent = "Had not fired when the overload stopped the run." if stopped else "Never fired."
    summary = _summary(by_run, design.duration) if firings else silent
    return Alert(alert=alert.text, summary=summary, firings=firings)


def _firings(alert: Slo, design: Design, run: Recording, index: int) -> Iterator[Firing]:
    """Windows without data change nothing: a real rule looks back further than one of them."""
    if alert.every:
        spans = slo_spans(alert, design, run)
    else:
        spans = measure.grid_within(run, design, *alert.span(design))
    spans = [span for span in spans if len(measure.lived(run, span)) == len(span)]
    find = partial(measure.measure, run, alert.scope, alert.metric)
    values: list[float] = sampled.by_tile(run, alert.scope, alert.metric, spans, find).tolist()
    latest = accumulate(values, _newest_known)
    holds = map(Bound(alert.comparison, alert.limit).met_by, latest)
    faults = _faults(design, run)
    for holding, group in groupby(zip(holds, spans, strict=True), key=lambda pair: pair[0]):
        episode = [span for _, span in group]
        # A rule over a range of its own is first true at that range's end.
        since = run.edges[episode[0].stop if alert.every else episode[0].start]
        due = since + (alert.hold or 0) - 1e-9
        ends = [float(run.edges[span.stop]) for span in episode]
        if not holding or ends[-1] < due:
            continue
        fired = next(end for end in ends if end >= due)
        cleared = None if episode[-1] == spans[-1] else ends[-1]
        before = [mark for mark in faults if mark.start < ends[0]]
        before = before or [mark for mark in faults if mark.start < fired]
        fault = max(before, key=lambda mark: mark.start, default=None)
        recovery = None
        if fault and cleared is not None:
            ended = fault.end is not None and fault.end <= cleared
            recovery = cleared - (fault.end if ended and fault.end else fault.start)
        yield Firing(
            run=index,
            fired_at=fired,
            cleared_at=cleared,
            fault=fault.label if fault else None,
            after_fault=fired - fault.start if fault else None,
            recovery=recovery,
        )


def _newest_known(before: float, value: float) -> float:
    return before if isnan(value) else value


def _faults(design: Design, run: Recording) -> list[Mark]:
    """The marks of the file's events, without what followed from them."""
    times = {at for event in design.events for at, _ in event.occurrences_before(design.duration)}
    random = tuple(event.kind for event in design.events if getattr(event, "mtbf", None))
    return [mark for mark in run.marks if mark.start in times or mark.label.startswith(random)]


def _summary(by_run: list[list[Firing]], duration: float) -> str:
    """Medians, over the runs, of the first incident: all episodes that follow the same fault."""
    incidents = [
        [each for each in run if each.fault == run[0].fault and _onset(each) == _onset(run[0])]
        for run in by_run
        if run
    ]
    firsts, lasts = [each[0] for each in incidents], [each[-1] for each in incidents]
    text = f"Fired at {describe_time(median(each.fired_at for each in firsts))}"
    if delays := [each.after_fault for each in firsts if each.after_fault is not None]:
        fault = next(each.fault for each in firsts if each.fault is not None)
        text += f", {describe_time(median(delays))} after {fault}"
    if len(incidents) < len(by_run):
        text += f", in {len(incidents)} of {len(by_run)} runs"
    # A run that never clears counts as the latest, so there is no median while most still fire.
    ends = [_cleared_at(each, duration) for each in incidents]
    if (cleared := median(ends)) < inf:
        text += f". Cleared at {describe_time(cleared)}"
        recoveries = [inf if end == inf else e.recovery for e, end in zip(lasts, ends, strict=True)]
        if (recovery := median([each for each in recoveries if each is not None] or [inf])) < inf:
            text += f"; recovery took {describe_time(recovery)}"
    if sum(map(len, by_run)) > sum(map(len, incidents)):
        text += ". Fired again later"
    if stuck := sum(_cleared_at(run, duration) == inf for run in by_run if run):
        text += f". Still firing at the end of {stuck} of {len(by_run)} runs"
    return f"{text}."


def _cleared_at(firings: list[Firing], duration: float) -> float:
    """Infinite if it still fires, or has come back before after a longer quiet than the last."""
    last, same = firings[-1], (each for each in firings if _onset(each) == _onset(firings[-1]))
    gaps = [later.fired_at - (one.cleared_at or 0.0) for one, later in pairwise(same)]
    is_over = last.cleared_at is not None and duration - last.cleared_at > max(gaps, default=0.0)
    return (last.cleared_at or 0.0) if is_over else inf


def _onset(firing: Firing) -> float | None:
    return None if firing.after_fault is None else round(firing.fired_at - firing.after_fault, 6)
