"""The one order of results, for comparisons and every search."""

import math
from collections.abc import Sequence

from sim.results.document import WORST_FIRST, Judgement
from sim.results.result import Result

Score = tuple[float, ...]
_FAR = 1e6
"""More than the ratio of any finite figure."""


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


def score(result: Result, preferences: Sequence[float] = ()) -> Score:
    """Lower is better: by SLOs missed, by overload, and then by the SLOs' own figures.

    Designs that pass go by cost first, and then by `preferences`.
    """

    def figure(value: float) -> float:
        return math.inf if math.isnan(value) else float(f"{value:.9g}")

    verdicts, cost = [each.verdict for each in result.slos], figure(result["cost"].value)
    asked = sorted(map(slo_ratio, result.slos), reverse=True) or [
        result["p99"].value, -result["availability"].value, result["served_p99"].value
    ]  # fmt: skip
    return (
        result.stopped,
        len(verdicts) - verdicts.count("pass"),
        verdicts.count("fail"),
        -WORST_FIRST.index(result.keeps_up),
        *((cost, *preferences) if result.verdict == "pass" else ()),
        *map(figure, asked),
        cost,
    )
