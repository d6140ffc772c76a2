"""Designs side by side: their ranking, and differences paired run by run."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from sim.results.document import Difference, Document
from sim.results.result import HEADLINE, Result
from sim.results.statistics import interval, mean
from sim.results.wording import html_table, with_interval
from sim.units import format_value

if TYPE_CHECKING:
    import pandas

_LEAST_UNANIMOUS = 5
"""Where values are infinite, this many runs must agree for a difference to be clear."""


def difference(result: Result, against: Result, name: str) -> Difference:
    """Over the runs that both have. Run i of each saw the same arrivals and keys."""
    ours, theirs = result[name], against[name]
    pairs = [p for p in zip(ours.runs, theirs.runs, strict=False) if not math.isnan(sum(p))]
    steps = [0.0 if math.isclose(a, b, rel_tol=1e-9) else a - b for a, b in pairs]
    value = low = high = None
    sign, finding = 0, "no clear difference"
    if any(math.inf in pair for pair in pairs):
        if len(steps) >= _LEAST_UNANIMOUS or (len(steps) > 1 and all(map(math.isinf, steps))):
            sign = (min(steps) > 0) - (max(steps) < 0)
    elif not steps or result.overloaded or against.overloaded:
        finding = "not comparable"
    else:
        value, finding = mean(steps), finding if any(steps) else "same"
        if len(steps) > 1:
            low, high = interval(steps)
            sign = (low > 0) - (high < 0)
    if sign:
        direction, better = "higher" if sign > 0 else "lower", result.find(name)[1].better
        finding = direction if better is None else "better" if better == direction else "worse"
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


def rank(result: Result) -> tuple[float, ...]:
    """Sorts the best first: by SLOs missed, then by cost if all are met, then by latency."""

    def figure(name: str, sign: int = 1) -> float:
        value = result[name].value
        return math.inf if math.isnan(value) else sign * float(f"{value:.9g}")

    verdicts = [each.verdict for each in result.slos]
    return (
        result.overloaded,
        len(verdicts) - verdicts.count("pass"),
        verdicts.count("fail"),
        figure("cost") if result.verdict == "pass" else 0,
        figure("p99"),
        figure("availability", -1),
        figure("served_p99"),
    )


class Comparison(Mapping[str, Result]):
    """Results by label. The first is the baseline."""

    def __init__(self, results: Sequence[Result], command: str | None = None) -> None:
        self._results = {result.label: result for result in results}
        self._command = command
        self.baseline = results[0]

    def __getitem__(self, label: str) -> Result:
        return self._results[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    @cached_property
    def ranking(self) -> list[Result]:
        return sorted(self.values(), key=rank)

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

    @property
    def summary(self) -> str:
        best = self.best
        if len(self) == 1:
            return best.summary
        if not self.passed:
            return f"No variant meets every SLO. The closest: {best.summary}"
        rivals = [result for result in self.ranking[1:] if result.verdict == best.verdict]
        if not rivals:
            return f"Only {best.summary}"
        opening, among, lead = "There are no SLOs.", "", "lead"
        if best.verdict:
            opening = f"{len(rivals) + 1} of {len(self)} variants meet every SLO."
            if difference(best, rivals[0], "cost").finding == "better":
                cost = format_value(best["cost"].value, "per_hour")
                return f"{opening} {best.label} is the cheapest of them, at {cost}."
            # A variant that fails, or that costs more, may well be faster than the best.
            among = " among them"
            if any(difference(best, each, "cost").finding == "better" for each in rivals):
                among, lead = " among the cheapest", "are the cheapest"
        for name, claim in (("p99", "lowest p99"), ("availability", "highest availability")):
            if difference(best, rivals[0], name).finding == "better":
                return (
                    f"{opening} {best.label} has the {claim}{among}, {with_interval(best[name])}."
                )
        return (
            f"{opening} {best.label} and {rivals[0].label} {lead}, with no clear difference in p99."
        )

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
