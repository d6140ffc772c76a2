"""Whether an SLO is met, and how sure that is."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from sim.errors import InputError
from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.document import WORST_FIRST, Estimate, Judgement, Verdict, WorstWindow
from sim.results.overload import Load
from sim.results.statistics import ERROR, LOOKS, critical_t, estimate, next_run, spread
from sim.results.wording import show, unit_as_in, with_interval
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.handlers import CHECKED
from sim.scenario.metrics import UNPRICED
from sim.units import format_duration, format_value

_COMPARE: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
}
TOO_FEW = "samples to tell"
"""In the reason of an SLO that only lacks samples."""
_FAR = 10
"""A run has collapsed if it misses by this many times what chance does."""
_INDEPENDENT = 20
"""With fewer independent samples than this in the tail, runs may have missed its bursts."""


@dataclass(frozen=True)
class Bound:
    comparison: str
    limit: float

    def met_by(self, value: float) -> bool:
        """False for no data. A value that only rounding keeps from the limit is at the limit."""
        if math.isnan(value):
            return False
        at_limit = math.isclose(value, self.limit, rel_tol=1e-11, abs_tol=1e-15)
        return _COMPARE[self.comparison](self.limit if at_limit else value, self.limit)

    def miss(self, value: float) -> float:
        """How far a value lies on the wrong side; negative on the right one."""
        excess = value - self.limit
        return {"<": excess, ">": -excess, "=": abs(excess)}[self.comparison[0]]


def error_of(design: Design) -> float:
    """The chance of error that one look may take."""
    return ERROR / len(LOOKS) if design.runs == "auto" else ERROR


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=WORST_FIRST.index)


def slo_spans(slo: Slo, design: Design, recording: Recording) -> list[range]:
    """The whole span that an SLO covers, or each of its tiles."""
    edges = slo.tile_edges(design)
    for edge in edges:
        if measure.edge_at(recording, edge) is None:
            raise InputError(
                f'"{slo.text}": {format_duration(edge)} is off the grid of '
                f"{format_duration(design.window)} windows that the run recorded. "
                "Add the SLO to the scenario, or set a finer resolution."
            )
    return measure.spans_of(recording, edges)


class _Criterion:
    """The quantity on which an SLO is judged: for a percentile, the share within its limit."""

    def __init__(self, slo: Slo) -> None:
        self._slo, metric = slo, slo.metric
        self.by_share = metric.formula == "percentile" and slo.comparison[0] in "<>"
        self.caps_percentile = self.by_share and slo.comparison[0] == "<"
        self.unit = "fraction" if self.by_share else metric.unit
        self.bound = Bound(slo.comparison, slo.limit)
        if self.by_share:
            self.bound = Bound(">=" if slo.comparison[0] == "<" else "<", metric.share)
        counted = metric.formula == "ratio" and metric.unit == "fraction" and metric.better
        self.is_proportion = self.by_share or bool(counted)
        below = self.bound.comparison[0] == "<"
        self.tail = self.bound.limit if below else 1 - self.bound.limit
        """For a proportion, the share of samples that may go wrong."""
        at_extreme = self.bound.limit == 0 if below else self.is_proportion and self.tail == 0
        self.is_exact = metric.violations or slo.comparison == "==" or at_extreme
        """One run that misses settles it, as no other run can make up for it."""

    def observe(self, run: Recording, spans: Sequence[range]) -> tuple[Floats, Floats]:
        """The quantity in each span, and the number of samples behind it."""
        slo = self._slo
        if self.by_share:
            inclusive = slo.comparison in ("<=", ">")
            found = measure.tallies([run], slo.scope, slo.metric, spans)
            pairs = [(each.within(slo.limit, inclusive=inclusive), n) for each, n in found]
            within, samples = np.array(pairs, float).reshape(-1, 2).T
            return measure.ratio(within, samples), samples
        samples = measure.totals(run, slo.scope, slo.metric.per or "", spans)
        return measure.measure(run, slo.scope, slo.metric, spans), samples

    def worst(self, values: Floats) -> int | None:
        known = [(self.bound.miss(v), -i) for i, v in enumerate(values) if not math.isnan(v)]
        return -max(known)[1] if known else None

    def collapsed(self, values: Sequence[float], samples: float, highest: float) -> bool:
        """Whether a run misses by far more than chance.

        `samples` is for one run, and `highest` is the greatest of the runs' own values.
        """
        misses = sorted(map(self.bound.miss, values))
        if self.is_proportion:
            # Slow requests come in bursts: a healthy queue's runs are often 0, 0, 0, 0 and 5 times
            # the tail, so neither sampling error nor the other runs' spread tells what chance does.
            tail, samples = self.tail, max(samples, 1)
            sampling = max(math.sqrt(tail * (1 - tail) / samples), 1 / samples)
            bursts = min((5 if misses[0] > 0 else 15) * tail, 0.8 * (1 - tail))
            # One long burst can take much of a short run just past the limit, but not far past.
            if self.caps_percentile and misses[0] <= 0 and highest <= 2 * self._slo.limit:
                bursts = 0.8 * (1 - tail)
            return misses[-1] > max(bursts, _FAR * sampling)
        limit = self.bound.limit
        sampling = math.sqrt(max(limit, 1)) if self.unit == "count" else 0.0
        return misses[-1] > _FAR * max(limit, sampling) or any(
            misses[rest] > max(limit / 2, _FAR * sampling)
            and misses[rest] - misses[rest - 1]
            > max(_FAR, critical_t(rest - 1, 0.01)) * spread(misses[:rest])
            for rest in range(2, len(misses))
        )

    def decide(self, found: Estimate, samples: float, highest: float) -> tuple[Verdict, str]:
        """`samples` is for all runs together."""
        runs = len(found.runs)
        values = [value for value in found.runs if not math.isnan(value)]
        if not values:
            return "fail", "There is no data."
        missing = [value for value in values if not self.bound.met_by(value)]
        ends = [self.bound.met_by(end) for end in (found.low, found.high) if end is not None]
        if missing:
            furthest = show(
                max(missing, key=self.bound.miss), unit_as_in(self._slo.text, self.unit)
            )
            if runs == 1 or (ends and not any(ends) and not self.is_exact):
                return "fail", ""
            tally = f"{len(missing)} of {runs} runs missed it, the worst with {furthest}"
            if self.is_exact:
                return "fail", f"{tally}."
            if self.collapsed(values, samples / runs, highest):
                return "fail", f"{tally}: far more than chance."
            return "inconclusive", f"{tally}."
        if self._slo.metric.violations:
            return "pass", ""
        if len(values) < runs:
            return "inconclusive", f"{runs - len(values)} of {runs} runs have no data."
        if self.is_exact:
            return "pass", ""
        if not all(ends):
            return "inconclusive", "Every run meets it, but the interval reaches past the limit."
        tail = min(self.tail, 1 - self.bound.limit) if self.by_share else self.tail
        sampled = self.by_share or (self.is_proportion and runs > 1)
        if sampled and tail > 0 and samples < (needed := math.ceil(3 / tail - 1e-6)):
            return "inconclusive", f"It takes {needed:,} {TOO_FEW}; there are {samples:,.0f}."
        return "pass", ""


def judge(
    slo: Slo, design: Design, recordings: Sequence[Recording], loads: Sequence[Load] = ()
) -> Judgement:
    """Raises `InputError` if the SLO's times are not boundaries of the recorded windows."""
    criterion, spans = _Criterion(slo), slo_spans(slo, design, recordings[0])
    shown, judged, samples = [], [], 0.0
    for run in recordings:
        values, counts = criterion.observe(run, spans)
        tile = criterion.worst(values)
        judged.append(math.nan if tile is None else float(values[tile]))
        samples += float(counts[counts > 0].mean()) if counts.any() else 0
        own = measure.measure(run, slo.scope, slo.metric, spans) if criterion.by_share else values
        # The window with the fewest requests in time need not have the highest percentile.
        known = [value for value in own.tolist() if not math.isnan(value)]
        shown.append(max(known, key=Bound(slo.comparison, slo.limit).miss, default=math.nan))
    error = None if slo.metric.violations else error_of(design)
    value, found = estimate(shown, slo.metric.unit, error), estimate(judged, criterion.unit, error)
    verdict, reason = criterion.decide(found, samples, max(np.nan_to_num(shown)))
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
    idle = not any(run.values("", "offered").any() for run in recordings)
    if idle and verdict == "pass":
        verdict, reason = "fail", "There is no data: no request was made."
    behind = (each for each in loads if each.keeps_up != "pass" and each.spoils(slo, design))
    if verdict != "fail" and (load := next(behind, None)):
        verdict, reason = load.keeps_up, load.describe()
    reason = f"{reason} {_left_out(slo, design, recordings, verdict)}".strip()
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


def discarded_writes(slo: Slo, design: Design, recordings: Sequence[Recording]) -> float:
    """For an SLO on `lost_writes`, the mean count a run within its scope and span. Otherwise 0."""
    if slo.metric.series != "lost_writes":
        return 0.0
    span = slo.span(design)
    counts = [
        measure.total_between(run, slo.scope, "discarded_writes", *span) for run in recordings
    ]
    return float(np.mean(counts))


def _left_out(slo: Slo, design: Design, recordings: Sequence[Recording], verdict: Verdict) -> str:
    """What a figure does not count, though a reader might think so."""
    if slo.metric == UNPRICED["cost"]:
        return f"Give {slo.scope or 'the components'} a cost, such as cost: 0.17/h."
    if slo.name == "cost" and (free := design.unpriced()):
        return f"It leaves out what gives no cost: {', '.join(free)}."
    if slo.metric.per == "reads" and not any(
        r.values(slo.scope, "reads").any() for r in recordings
    ):
        return "Nothing was read, or a cache serves pages made by a handler or from other keys."
    if verdict == "pass" and (count := discarded_writes(slo, design, recordings)):
        return f"But discarded_writes is {format_value(count, 'count')}."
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
    criterion: _Criterion,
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
    value = float(measure.measure(run, slo.scope, slo.metric, [span])[0])
    return WorstWindow(
        run=index,
        start=float(run.edges[span.start]),
        end=float(run.edges[span.stop]),
        value=value if math.isfinite(value) else None,
    )
