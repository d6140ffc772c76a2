"""Designs side by side: their ranking, and differences paired run by run."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from sim.errors import InputError
from sim.results.document import Document
from sim.results.estimates import Difference, Estimate
from sim.results.result import HEADLINE, Result
from sim.results.score import score
from sim.results.statistics import ERROR, interval, mean
from sim.results.wording import html_table, with_interval
from sim.scenario.problems import unknown

if TYPE_CHECKING:
    import pandas

_PERCENTILE_ERROR = 0.01
_LEAST_UNANIMOUS = 5
"""Where values are infinite, this many runs must agree for a difference to be clear."""


def difference(result: Result, against: Result, name: str, error: float = ERROR) -> Difference:
    """Over the runs that both have. Run i of each saw the same arrivals and keys."""
    better = result.find(name)[1].better
    return _paired(result, against, name, result[name], against[name], better, error)


def slo_difference(result: Result, against: Result, slo: str, error: float = ERROR) -> Difference:
    """The same over an SLO's own span. Both must have that SLO."""
    ours, theirs = (next(s for s in each.slos if s.slo == slo) for each in (result, against))
    if ours.within and theirs.within and math.inf in (ours.value, theirs.value):
        found = _paired(result, against, ours.metric, ours.within, theirs.within, "higher", error)
        return found.model_copy(update={"slo": slo, "within": ours.limit})
    # What the SLO asks for is what is better, even where it asks that fewer be served.
    better = "higher" if ours.comparison[0] == ">" else "lower"
    if ours.comparison == "==" and ours.limit:
        better = ""
    return _paired(result, against, ours.metric, ours, theirs, better, error).model_copy(
        update={"slo": slo}
    )


def _paired(
    result: Result,
    against: Result,
    name: str,
    ours: Estimate,
    theirs: Estimate,
    better: str | None,
    error: float,
) -> Difference:
    pairs = [p for p in zip(ours.runs, theirs.runs, strict=False) if not math.isnan(sum(p))]
    steps = [0.0 if math.isclose(a, b, rel_tol=1e-9) else a - b for a, b in pairs]
    value = low = high = None
    sign, finding = 0, "no clear difference"
    if any(math.inf in pair for pair in pairs):
        if len(steps) >= _LEAST_UNANIMOUS or (len(steps) > 1 and all(map(math.isinf, steps))):
            sign = (min(steps) > 0) - (max(steps) < 0)
    elif not steps or result.stopped or against.stopped:
        finding = "not comparable"
    else:
        value, finding = mean(steps), finding if any(steps) else "same"
        is_exact = all(each.low == each.high == each.value for each in (ours, theirs))
        if len(steps) > 1 or is_exact:
            low, high = interval(steps, error) if steps[1:] else (value, value)
            if ours.unit == "seconds" and result.find(name)[1].formula == "percentile":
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
        variant=result.label,
        against=against.label,
        metric=name,
        unit=ours.unit,
        value=value,
        low=low,
        high=high,
        runs=len(pairs),
        finding=cast(Any, finding),
    )


def _slos_of(result: Result) -> list[str]:
    return [each.slo for each in result.slos]


class UnknownVariantError(InputError, KeyError):
    """Also a `KeyError`, on which `in` and `get` rely."""


class Comparison(Mapping[str, Result]):
    """Results by label. The first is the baseline."""

    def __init__(self, results: Sequence[Result], command: str | None = None) -> None:
        self._results = {result.label: result for result in results}
        self._command = command
        self.baseline = results[0]

    def __getitem__(self, label: str) -> Result:
        if label not in self._results:
            raise UnknownVariantError(unknown("variant", label, self._results))
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @cached_property
    def ranking(self) -> list[Result]:
        return sorted(self.values(), key=score)

    @property
    def best(self) -> Result:
        """The first in the ranking, whether or not it passes."""
        return self.ranking[0]

    @property
    def passed(self) -> bool:
        return any(result.passed for result in self.values())

    def difference(self, metric: str, variant: str, against: str | None = None) -> Difference:
        """`variant` minus `against`, which is the baseline unless given."""
        return difference(self[variant], self[against] if against else self.baseline, metric)

    @cached_property
    def differences(self) -> list[Difference]:
        """Each variant against the baseline, and the best against the second best."""
        pairs = [(result, self.baseline) for result in self.ranking if result is not self.baseline]
        if len(self) > 2 and self.baseline not in self.ranking[:2]:
            pairs.append((self.best, self.ranking[1]))
        return [
            difference(result, against, name)
            for result, against in pairs
            for name in dict.fromkeys([*(each.metric for each in result.slos), *HEADLINE])
            if result.design.metric(name) and against.design.metric(name)
        ]

    @cached_property
    def slo_differences(self) -> list[Difference]:
        """Each variant against the baseline, on each SLO that they share."""
        return [
            slo_difference(result, self.baseline, slo)
            for result in self.ranking
            for slo in _slos_of(result)
            if result is not self.baseline and slo in _slos_of(self.baseline)
        ]

    @property
    def summary(self) -> str:
        from sim.results.headline import describe_ranking

        return describe_ranking(self.ranking)

    @cached_property
    def document(self) -> Document:
        """All of result.json."""
        return self.baseline.document.model_copy(
            update={
                "kind": "compare",
                "command": self._command,
                "summary": self.summary,
                "passed": self.passed,
                "ranking": [result.label for result in self.ranking],
                "differences": self.differences,
                "slo_differences": self.slo_differences,
                "variants": {label: result.variant for label, result in self.items()},
            }
        )

    def to_frame(self, *names: str) -> pandas.DataFrame:
        """A row for each variant, best first: its verdict and the metrics named, or the usual."""
        import pandas

        rows = [
            {"verdict": result.verdict, **{name: result[name].value for name in names or HEADLINE}}
            for result in self.ranking
        ]
        labels = pandas.Index([result.label for result in self.ranking], name="variant")
        return pandas.DataFrame(rows, index=labels)

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary}>"

    def _repr_html_(self) -> str:
        rows = (
            (each.label, each.verdict or "", *(with_interval(each[name]) for name in HEADLINE))
            for each in self.ranking
        )
        table = html_table(("Variant", "Verdict", *HEADLINE), rows)
        return f"<p><b>{html.escape(self.summary)}</b></p>{table}"
