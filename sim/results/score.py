"""The one order of results, for comparisons and every search."""

import math
from collections.abc import Sequence

from sim.results.estimates import WORST_FIRST
from sim.results.result import Result
from sim.results.verdicts import slo_ratio

Score = tuple[float, ...]


def score(result: Result, preferences: Sequence[float] = ()) -> Score:
    """Lower is better: by SLOs missed, by overload, and then by the SLOs' own figures.

    Designs that pass go by cost first, then by `preferences`, and then by what they leave unserved,
    which an SLO on a part of the run does not see. The whole run's latency breaks what ties remain.
    """

    def figure(value: float) -> float:
        return math.inf if math.isnan(value) else float(f"{value:.9g}")

    verdicts, cost = [each.verdict for each in result.slos], figure(result["cost"].value)
    asked = sorted(map(slo_ratio, result.slos), reverse=True) or [
        result["p99"].value, -result["availability"].value, result["served_p99"].value
    ]  # fmt: skip
    availability = least_served(result)
    return (
        result.stopped,
        len(verdicts) - verdicts.count("pass"),
        verdicts.count("fail"),
        -WORST_FIRST.index(result.keeps_up),
        *((cost, *preferences, unserved(result)) if result.verdict == "pass" else ()),
        *map(figure, asked),
        cost,
        figure(-result[availability].value),
        figure(result[availability.removesuffix("availability") + "served_p99"].value),
    )


def least_served(result: Result) -> str:
    """Of the availabilities of those whom the SLOs protect, the name of the lowest."""
    scopes = [
        scope
        for slo in result.slos
        for scope, metric in [result.find(slo.metric)]
        if not scope or scope.partition(".")[0] in result.design.clients
        if ".calls." not in scope and not (metric.better == "higher" and slo.comparison[0] == "<")
    ]
    names = [f"{scope}.availability".lstrip(".") for scope in dict.fromkeys(scopes or [""])]
    return min(names, key=lambda name: result[name].value)


def unserved(result: Result) -> float:
    """Over the whole run, to the nearest percent, so that a trifle outweighs no SLO's figure."""
    return round(max(0.0, 1 - result[least_served(result)].value), 2)
