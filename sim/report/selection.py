"""Which series deserve a chart, and in what order."""

import math
from collections import Counter

import numpy as np

from sim.report.cast import Cast, split_metric
from sim.results.document import Variant
from sim.scenario.metrics import CALLS, COST, NODES, find_metric

UNSERVED = ("timed_out", "rejected", "failed", "unfinished")
_MOST_CHARTS = 14
_MOST_ALIKE = 3
_LEAST_MOVEMENT = 0.15
_NOTICEABLE = {"max_utilization": 1.0, "queue_length": 5.0}
"""Movement is measured against at least this, so that an idle component stays flat."""


def values_of(variant: Variant, name: str) -> np.ndarray | None:
    """None where the variant has no such series. The document leaves out those that are zero."""
    if series := variant.charts.series.get(name):
        values = np.array(series.values)
        return None if np.isnan(values).all() else values
    if name not in variant.metrics or variant.metrics[name].value != 0:
        return None
    ends = np.array(variant.charts.edges[1:])
    return np.where(ends > (variant.overload.at if variant.overload else math.inf), math.nan, 0.0)


def is_particular(name: str) -> bool:
    """Whether only some designs have such a metric: a hit ratio, a lag, a plugin's own."""
    return not find_metric({**CALLS, **NODES, **COST}, split_metric(name)[1])


def movement(cast: Cast, name: str) -> float:
    """How far a series moves, over time or between variants, beyond its noise: from 0 to 1."""
    lows, highs = [], []
    for variant in cast.variants.values():
        if (values := values_of(variant, name)) is None:
            continue
        values = values[np.array(variant.charts.edges[1:]) > variant.warmup]
        if np.isinf(values).any():
            return 1.0
        if (values := values[~np.isnan(values)]).size:
            # Chance alone takes some window about three typical steps from the middle.
            noise = 4 * float(np.median(np.abs(np.diff(values)))) if values.size > 1 else 0.0
            lows.append(min(values.min() + noise, values.mean()))
            highs.append(max(values.max() - noise, values.mean()))
    size = max([*highs, _NOTICEABLE.get(split_metric(name)[1], 0.0)])
    return float((max(highs) - min(lows)) / size) if highs and size else 0.0


def chosen_series(cast: Cast) -> list[str]:
    """Missed SLOs, then what explains them, then what users saw, then whatever else moves."""
    variants = list(cast.variants.values())
    present = dict.fromkeys(
        name
        for each in variants
        for name, series in each.charts.series.items()
        if any(value > 0 for value in series.values)
    )
    components = list(dict.fromkeys(name for each in variants for name in each.components))
    slos = [slo for each in variants for slo in each.slos]

    def moving(names: list[str], least: float = _LEAST_MOVEMENT) -> list[str]:
        return [name for name in names if name in present and movement(cast, name) >= least]

    def most_moving(names: list[str]) -> list[str]:
        seen: Counter[str] = Counter()
        kept = []
        for name in sorted(moving(names), key=lambda name: -round(movement(cast, name), 1)):
            seen[metric := split_metric(name)[1]] += 1
            kept += [name] if seen[metric] <= _MOST_ALIKE else []
        return kept

    missed = [
        slo.metric
        for slo in slos
        if slo.verdict != "pass" and any(values_of(v, slo.metric) is not None for v in variants)
    ]
    saturated = dict.fromkeys(
        each.diagnosis.bottleneck
        for each in variants
        if each.diagnosis.saturated_at is not None or each.overload
    )
    causes = [
        name
        for component in list(saturated)[:2]
        for metric in ("max_utilization", "queue_length", "offered")
        if (name := f"{component}.{metric}") in present
        and (metric == "max_utilization" or moving([name]))
    ]
    particular = most_moving(
        [n for n in present if is_particular(n) and split_metric(n)[0] in ("", *components)]
    )
    fleets = most_moving([f"{name}.nodes" for name in components])
    seen_by_users = [
        *(name for name in ("p99",) if name in present),
        *moving(["goodput"]),
        *(name for name in UNSERVED if name in present),
        *moving(["attempts_per_request"], 0.05),
    ]
    loads = [
        f"{name}.{metric}" for metric in ("max_utilization", "queue_length") for name in components
    ]
    asked = moving([slo.metric for slo in slos], 1e-4)
    rest = [*particular[5:], *asked, *most_moving(loads), *moving(["p50"])]
    fleets = [name for name in fleets if any(_changes(each, name) for each in variants)]
    explaining = [*causes, *particular[:5], *fleets]
    if missed:
        first = list(dict.fromkeys([*missed, *explaining, *seen_by_users]))
    else:
        first = list(dict.fromkeys([*seen_by_users, *explaining]))
    return list(dict.fromkeys([*first, *rest]))[: max(_MOST_CHARTS, len(first))]


def _changes(variant: Variant, name: str) -> bool:
    values = values_of(variant, name)
    return values is not None and bool(np.nanmax(values) > 1.001 * np.nanmin(values))
