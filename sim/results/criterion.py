"""The quantity on which an SLO is judged, and what the runs' values of it come to."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sim.errors import InputError
from sim.recording.histogram import Floats
from sim.recording.recording import Recording
from sim.results import measure, sampled
from sim.results.estimates import Estimate, Verdict
from sim.results.stalls import is_about_service, stall_lengths
from sim.results.statistics import critical_t, spread
from sim.results.wording import show, unit_as_in
from sim.scenario import Slo
from sim.scenario.design import Design
from sim.scenario.timing import FAR_TAIL
from sim.units import format_duration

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


def slo_spans(slo: Slo, design: Design, recording: Recording) -> list[range]:
    """The whole span that an SLO covers, or each of its tiles."""
    tiles = slo.tiles(design)
    # A last tile that overlaps may begin anywhere within a window.
    for edge in [tiles[0][0], *(end for _, end in tiles)]:
        if measure.edge_at(recording, edge) is None:
            raise InputError(
                f'"{slo.text}": {format_duration(edge)} is off the grid of '
                f"{format_duration(design.window)} windows that the run recorded. "
                "Add the SLO to the scenario, or set a finer resolution."
            )
    return [measure.windows_over(recording, *tile) for tile in tiles]


class Criterion:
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
        tail = min(self.tail, 1 - self.bound.limit) if self.by_share else self.tail
        is_counted = self.is_proportion and not self.is_exact and tail > 0
        self.samples_needed = math.ceil(3 / tail - 1e-6) if is_counted else 0
        """Over all runs. With none in the tail, that leaves a 5% chance of a wrong pass."""

    def observe(self, run: Recording, spans: Sequence[range]) -> tuple[Floats, Floats]:
        """The quantity in each span, and the number of samples behind it."""
        values, samples = self._by_tile(run, spans, lambda pooled: self._observe(run, pooled))
        return values, samples

    def metric(self, run: Recording, spans: Sequence[range]) -> Floats:
        """The SLO's own metric. A tile in which requests wait and none is served has data."""
        return self._by_tile(run, spans, lambda pooled: self._metric(run, pooled))

    def _by_tile(
        self, run: Recording, spans: Sequence[range], find: Callable[[Sequence[range]], Floats]
    ) -> Floats:
        tail = self.tail if self.is_proportion else 1.0
        return sampled.by_tile(run, self._slo.scope, self._slo.metric, spans, find, tail)

    def _observe(self, run: Recording, spans: Sequence[range]) -> Floats:
        slo = self._slo
        if self.by_share:
            inclusive = slo.comparison in ("<=", ">")
            found = measure.tallies([run], slo.scope, slo.metric, spans)
            pairs = [(each.within(slo.limit, inclusive=inclusive), n) for each, n in found]
            within, samples = np.array(pairs, float).reshape(-1, 2).T
            shares = measure.ratio(within, samples)
            if self._tells_of_stalls and np.isnan(shares).any():
                waited = self._metric(run, spans)
                stalled = np.isnan(shares) & ~np.isnan(waited)
                shares[stalled] = waited[stalled] <= slo.limit
        else:
            shares = self._metric(run, spans)
            samples = measure.totals(run, slo.scope, slo.metric.per or "", spans)
        return np.array([shares, sampled.effective(run, spans, samples)])

    def _metric(self, run: Recording, spans: Sequence[range]) -> Floats:
        slo = self._slo
        values = measure.measure(run, slo.scope, slo.metric, spans)
        if not self._tells_of_stalls or not (empty := np.flatnonzero(np.isnan(values))).size:
            return values
        waited = stall_lengths(run, slo.scope, [spans[each] for each in empty.tolist()])
        usual, is_time = FAR_TAIL * run.longest_call, slo.metric.unit == "seconds"
        stalled = waited > (min(usual, slo.limit) if is_time else usual)
        values[empty] = np.where(stalled, waited if is_time else 0.0, np.nan)
        return values

    @property
    def _tells_of_stalls(self) -> bool:
        return bool(self._slo.every) and is_about_service(self._slo)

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
        is_counted = self.samples_needed and (self.by_share or runs > 1)
        if len(values) < runs and not is_counted:
            return "inconclusive", f"{runs - len(values)} of {runs} runs have no data."
        if self.is_exact:
            return "pass", ""
        if not all(ends):
            return "inconclusive", "Every run meets it, but the interval reaches past the limit."
        if is_counted and samples < (needed := self.samples_needed):
            return "inconclusive", f"It takes {needed:,} {TOO_FEW}; there are {samples:,.0f}."
        return "pass", ""
