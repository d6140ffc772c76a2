"""Whether an SLO is met, and how sure that is."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import COUNTED_ONLY, Recording
from sim.results import measure, sampled
from sim.results.criterion import Bound, Criterion, slo_spans
from sim.results.document import Judgement, WorstWindow
from sim.results.estimates import WORST_FIRST, Estimate, Verdict
from sim.results.stalls import is_about_service, never_ends
from sim.results.statistics import ERROR, LOOKS, estimate, next_run, spread
from sim.results.wording import with_interval
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.handlers import CHECKED
from sim.scenario.metrics import UNPRICED
from sim.units import format_duration, format_value

_FAR = 1e6
"""More than the ratio of any finite figure."""
_INDEPENDENT = 20
"""With fewer independent samples than this in the tail, runs may have missed its bursts."""


def error_of(design: Design) -> float:
    """The chance of error that one look may take."""
    return ERROR / len(LOOKS) if design.runs == "auto" else ERROR


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


def judge(slo: Slo, design: Design, recordings: Sequence[Recording]) -> Judgement:
    """On these runs' own figures. Raises `InputError` if its times are off their grid."""
    criterion, spans = Criterion(slo), slo_spans(slo, design, recordings[0])
    shown, judged, samples, stalled, doubts = [], [], 0.0, False, 0
    for run in recordings:
        values, counts = criterion.observe(run, spans)
        tile = criterion.worst(values)
        doubts += _is_in_doubt(slo, criterion, run, spans, (values, counts))
        judged.append(math.nan if tile is None else float(values[tile]))
        stalled |= (
            tile is not None and not counts[tile] and not criterion.bound.met_by(values[tile])
        )
        samples += float(counts[counts > 0].mean()) if counts.any() else 0
        own = criterion.metric(run, spans) if criterion.by_share else values
        # The window with the fewest requests in time need not have the highest percentile.
        known = [value for value in own.tolist() if not math.isnan(value)]
        shown.append(max(known, key=Bound(slo.comparison, slo.limit).miss, default=math.nan))
    error = None if slo.metric.violations else error_of(design)
    value, found = estimate(shown, slo.metric.unit, error), estimate(judged, criterion.unit, error)
    verdict, reason = criterion.decide(found, samples, max(np.nan_to_num(shown)))
    if 2 * doubts > len(recordings):
        verdict, reason = "inconclusive", f"It is too near for a sample: {sampled.IN_FULL}."
    early = design.runs == "auto" and len(recordings) < LOOKS[-1] and not criterion.is_exact
    if early and verdict == "pass":
        if not _agrees(value, slo):
            # A few runs can all miss a rare burst and agree on 100%; their percentiles scatter.
            verdict, reason = (
                "inconclusive",
                "But the percentile's interval reaches past the limit.",
            )
        elif criterion.caps_percentile and _may_miss_bursts(slo, design, recordings, shown):
            verdict, reason = "inconclusive", "But slow requests come in bursts that runs can miss."
    if (
        criterion.by_share
        and found.state == "ok"
        and not (verdict == "pass" and _agrees(value, slo))
    ):
        needs = "needs" if slo.comparison[0] == "<" else "needs under"
        reason = (
            f"{with_interval(found)} {'were served' if slo.metric.per else 'were'} within "
            f"{format_duration(slo.limit)}; it {needs} "
            f"{format_value(slo.metric.share, 'fraction')}. {reason}"
        ).strip()
    if stalled and is_about_service(slo):
        reason = f"{reason} In one tile requests waited, and none was served.".strip()
    idle = not any(run.values("", "offered").any() for run in recordings)
    if idle and verdict == "pass":
        verdict, reason = "fail", "There is no data: no request was made."
    if verdict != "fail" and (stuck := never_ends(slo, design, recordings)):
        verdict, reason = "fail", f"Every user of {stuck} ends up waiting for ever."
    if verdict == "pass" and (count := _discarded_writes(slo, design, recordings)):
        verdict, reason = (
            "fail",
            (
                f"A failover discarded acknowledged writes ({format_value(count, 'count')} a run)."
                " They are not lost only because their keys were written again."
            ),
        )
    if verdict == "pass" and _is_underdated(slo, recordings):
        verdict, reason = "inconclusive", "This counts only caches: the table behind has no lag."
    reason = f"{reason} {_left_out(slo, design, recordings)}".strip()
    if stopped := [run.overload for run in recordings if run.overload]:
        verdict, reason = "fail", f"Overloaded at {stopped[0].queue}."
    return Judgement(
        **dict(value),
        slo=slo.text,
        verdict=verdict,
        reason=reason,
        metric=slo.name,
        comparison=slo.comparison,
        limit=slo.limit,
        during=slo.span(design),
        every=slo.every,
        confidence=1 - error_of(design),
        within=found if criterion.by_share else None,
        worst_window=_worst_window(slo, criterion, design, recordings, spans, judged),
    )


def _is_in_doubt(
    slo: Slo,
    criterion: Criterion,
    run: Recording,
    spans: Sequence[range],
    observed: Sequence[Floats],
) -> bool:
    """Whether a full run might be judged otherwise than this sampled one."""
    bound, (values, counts) = criterion.bound, observed
    if run.speeds is None:
        return False
    if slo.metric.series in COUNTED_ONLY:
        weighted = measure.sums(run, run.values(slo.scope, slo.metric.series) * run.speeds, spans)
        return all(map(bound.met_by, values)) and not all(map(bound.met_by, weighted))
    misses = np.array([bound.miss(each) for each in values])
    # Agresti and Coull's share, which leaves room for what a small sample has not seen.
    share = (np.nan_to_num(values).clip(0, 1) * counts + 2) / (counts + 4)
    noise = np.sqrt(share * (1 - share) / (counts + 4)) * criterion.is_proportion
    return not criterion.is_exact and sampled.is_in_doubt(run, spans, misses, noise)


def runs_for_samples(slo: Slo, design: Design, recordings: Sequence[Recording]) -> float:
    """How many runs like these would give an SLO the samples that it needs."""
    criterion, spans = Criterion(slo), slo_spans(slo, design, recordings[0])
    counts = (criterion.observe(run, spans)[1] for run in recordings)
    samples = sum(float(each[each > 0].mean()) for each in counts if each.any())
    return len(recordings) * criterion.samples_needed / samples if samples else math.inf


def slo_ratio(slo: Judgement) -> float:
    """How much of its allowance an SLO uses: 1 at the limit, and more beyond it."""
    value, limit = slo.value, slo.limit
    if math.isnan(value):
        return math.inf
    if slo.within and value == math.inf and slo.comparison[0] == "<":
        # Beyond any finite percentile, and told apart by the share that was served in time.
        return _FAR * (2 - slo.within.value)
    if slo.comparison[0] == ">":
        value, limit = (1 - value, 1 - limit) if slo.unit == "fraction" else (limit, value)
    elif slo.comparison == "==":
        value, limit = abs(value - limit), 0
    return min(value / limit if limit > 0 else (value > 0) + value, _FAR)


def _discarded_writes(slo: Slo, design: Design, recordings: Sequence[Recording]) -> float:
    """Their mean in a run, if the SLO allows no `lost_writes` and no other is about these."""
    says_more = any("discarded_writes" in each.lower() for each in design.slos)
    if (
        slo.metric.series != "lost_writes"
        or Bound(slo.comparison, slo.limit).met_by(1)
        or says_more
    ):
        return 0.0
    span = slo.span(design)
    counts = [
        measure.total_between(run, slo.scope, "discarded_writes", *span) for run in recordings
    ]
    return float(np.mean(counts))


def _is_underdated(slo: Slo, recordings: Sequence[Recording]) -> bool:
    """Whether it is about stale reads, of which only a part can be known."""
    is_about_reads = slo.metric.per in ("reads", "own_reads", "repeat_reads")
    counted = (run.values(slo.scope, "underdated_reads").any() for run in recordings)
    return is_about_reads and any(counted)


def _left_out(slo: Slo, design: Design, recordings: Sequence[Recording]) -> str:
    """What a figure does not count, though a reader might think so."""
    if slo.metric == UNPRICED["cost"]:
        return f"Give {slo.scope or 'the components'} a cost, such as cost: 0.17/h."
    if slo.name == "cost" and (free := design.unpriced()):
        return f"It leaves out what gives no cost: {', '.join(free)}."
    if slo.metric.per == "reads" and not any(
        r.values(slo.scope, "reads").any() for r in recordings
    ):
        return (
            "Nothing was read, or its age is not known: that takes a table's lag, and"
            " cached pages made by steps that read the key."
        )
    metric, span = slo.metric, measure.windows_between(recordings[0], *slo.span(design))
    is_rare = metric.formula in ("total", "peak") or metric.share == 1 or Criterion(slo).is_exact
    share = float(np.mean([sampled.shares(run, [span]) for run in recordings]))
    if is_rare and share < 1:
        return f"It goes by the {format_value(share, 'fraction')} of the time that was simulated."
    return ""


def _may_miss_bursts(
    slo: Slo, design: Design, recordings: Sequence[Recording], percentiles: Sequence[float]
) -> bool:
    """Whether a further run could well miss the limit, and these hold too few bursts to tell.

    Every run has requests on both sides of the median. How much that share scatters between runs,
    against a coin's, tells how many independent samples the runs are worth.
    """
    if len(percentiles) < 2 or min(percentiles) <= 0:
        return False
    if next_run([math.log(each) for each in percentiles]) < math.log(slo.limit):
        return False
    span = [measure.windows_between(recordings[0], *slo.span(design))]
    pooled, count = next(measure.tallies(recordings, slo.scope, slo.metric, span))
    median = pooled.percentile(0.5, count)
    runs = (next(measure.tallies([run], slo.scope, slo.metric, span)) for run in recordings)
    scatter = spread([each.within(median, inclusive=True) / n for each, n in runs])
    return len(recordings) * 0.25 * (1 - slo.metric.share) < _INDEPENDENT * scatter**2


def _agrees(value: Estimate, slo: Slo) -> bool:
    ends = [end for end in (value.value, value.low, value.high) if end is not None]
    return all(map(Bound(slo.comparison, slo.limit).met_by, ends))


def _worst_window(
    slo: Slo,
    criterion: Criterion,
    design: Design,
    recordings: Sequence[Recording],
    spans: list[range],
    judged: list[float],
) -> WorstWindow | None:
    """The worst run's worst tile or, for an SLO without tiles, its worst window of the grid."""
    index = criterion.worst(np.array(judged))
    if index is None or slo.metric.per == CHECKED:  # An invariant is checked only at the end.
        return None
    run = recordings[index]
    if not slo.every:
        spans = measure.grid_within(run, design, *slo.span(design))
    window = criterion.worst(criterion.observe(run, spans)[0])
    if window is None:
        return None
    span = spans[window]
    value = float(criterion.metric(run, [span])[0])
    return WorstWindow(
        run=index,
        start=float(run.edges[span.start]),
        end=float(run.edges[span.stop]),
        value=value if math.isfinite(value) else None,
    )
