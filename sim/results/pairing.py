"""The difference between two designs' figures, paired run by run."""

import math
import re
from dataclasses import dataclass
from typing import Any

from sim.results.document import Judgement
from sim.results.estimates import Difference, Estimate
from sim.results.statistics import ERROR, interval, mean
from sim.scenario.metrics import Metric

_PERCENTILE_ERROR = 0.01
_LEAST_UNANIMOUS = 5
"""Where values are infinite, this many runs must agree for a difference to be clear."""


@dataclass(frozen=True)
class Pairing:
    """Over the runs that both have. Run i of each saw the same arrivals and keys."""

    variant: str
    against: str
    stopped: bool
    """Whether a run of either was."""
    error: float = ERROR

    def on_metric(self, name: str, metric: Metric, ours: Estimate, theirs: Estimate) -> Difference:
        return self._paired(name, ours, theirs, metric.better, metric.formula == "percentile")

    def on_slo(self, ours: Judgement, theirs: Judgement) -> Difference:
        """Over the SLO's own span."""
        if ours.within and theirs.within and math.inf in (ours.value, theirs.value):
            found = self._paired(ours.metric, ours.within, theirs.within, "higher", False)
            return found.model_copy(update={"slo": ours.slo, "within": ours.limit})
        # What the SLO asks for is what is better, even where it asks that fewer be served.
        better = "higher" if ours.comparison[0] == ">" else "lower"
        if ours.comparison == "==" and ours.limit:
            better = ""
        is_percentile = bool(re.search(r"(^|[._])p\d+(\.\d+)?$", ours.metric))
        found = self._paired(ours.metric, ours, theirs, better, is_percentile)
        return found.model_copy(update={"slo": ours.slo})

    def _paired(
        self, name: str, ours: Estimate, theirs: Estimate, better: str | None, is_percentile: bool
    ) -> Difference:
        pairs = [p for p in zip(ours.runs, theirs.runs, strict=False) if not math.isnan(sum(p))]
        steps = [0.0 if math.isclose(a, b, rel_tol=1e-9) else a - b for a, b in pairs]
        value = low = high = None
        sign = 0
        finding: Any = "no clear difference"
        if any(math.inf in pair for pair in pairs):
            if len(steps) >= _LEAST_UNANIMOUS or (len(steps) > 1 and all(map(math.isinf, steps))):
                sign = (min(steps) > 0) - (max(steps) < 0)
        elif not steps or self.stopped:
            finding = "not comparable"
        else:
            value, finding = mean(steps), finding if any(steps) else "same"
            is_exact = all(each.low == each.high == each.value for each in (ours, theirs))
            if len(steps) > 1 or is_exact:
                low, high = interval(steps, self.error) if steps[1:] else (value, value)
                if ours.unit == "seconds" and is_percentile:
                    # Runs that agree to the bin are no more exact than the bins are.
                    least = _PERCENTILE_ERROR * max(ours.value, theirs.value)
                    low, high = min(low, value - least), max(high, value + least)
                if ours.unit == "fraction" and max(map(max, pairs)) <= 1:
                    low, high = max(low, -1.0), min(high, 1.0)
                sign = (low > 0) - (high < 0)
        if sign:
            direction = "higher" if sign > 0 else "lower"
            finding = direction if not better else "better" if better == direction else "worse"
        return Difference(
            variant=self.variant,
            against=self.against,
            metric=name,
            unit=ours.unit,
            value=value,
            low=low,
            high=high,
            runs=len(pairs),
            finding=finding,
        )
