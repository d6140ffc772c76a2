"""Which series deserve a chart, and in what order."""

import math
import re
from collections import Counter
from collections.abc import Container
from functools import cache, partial

import numpy as np

from sim.report.variants import ShownVariants, split_metric
from sim.results.document import Variant
from sim.scenario.metrics import CALLS, COST, NODES, find_metric

_UNSERVED = ("timed_out", "rejected", "failed", "unfinished")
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


def kind_of(name: str, clients: Container[str] = ()) -> str:
    """The same for a backlog and its peak, for two percentiles, and for one or all clients."""
    scope, metric = split_metric(name)
    scope = "" if scope.partition(".")[0] in clients else scope
    return f"{scope}.{re.sub(r'^max_|_p[0-9.]+$', '', metric)}"


def movement(charted: ShownVariants, name: str) -> float:
    """How far a series moves, over time or between variants, beyond its noise: from 0 to 1."""
    lows, highs = [], []
    for variant in charted.variants.values():
        if (values := values_of(variant, name)) is None:
            continue
        values = values[np.array(variant.charts.edges[1:]) > variant.warmup]
        if np.isinf(values).any():
            return 1.0
        if (values := values[~np.isnan(values)]).size:
            # Second differences measure noise, and are blind to a steady climb.
            noise = 2.5 * float(np.median(np.abs(np.diff(values, 2)))) if values.size > 2 else 0.0
            lows.append(min(values.min() + noise, values.mean()))
            highs.append(max(values.max() - noise, values.mean()))
    size = max([*highs, _NOTICEABLE.get(split_metric(name)[1], 0.0)])
    return float((max(highs) - min(lows)) / size) if highs and size else 0.0


def chosen_series(charted: ShownVariants) -> list[str]:
    """Missed SLOs, then what explains them, then what users saw, then whatever else moves."""
    variants = list(charted.variants.values())
    components = list(dict.fromkeys(name for each in variants for name in each.components))
    slos = [slo for each in variants for slo in each.slos]
    present = dict.fromkeys(
        name
        for each in variants
        for name, series in each.charts.series.items()
        if any(value > 0 for value in series.values) and not is_one_off(charted, name)
    )
    moved = cache(partial(movement, charted))
    kind = partial(kind_of, clients={name for each in variants for name in each.clients})

    def moving(names: list[str], least: float = _LEAST_MOVEMENT) -> list[str]:
        return [name for name in names if name in present and moved(name) >= least]

    def most_moving(names: list[str]) -> list[str]:
        seen: Counter[str] = Counter()
        kept = []
        for name in sorted(moving(names), key=lambda name: -round(moved(name), 1)):
            seen[metric := split_metric(name)[1]] += 1
            kept += [name] if seen[metric] <= _MOST_ALIKE else []
        return kept

    missed = [slo.metric for slo in slos if slo.verdict != "pass" and slo.metric in present]
    asked = moving([slo.metric for slo in slos], 1e-4)
    own = [n for n in present if is_particular(n) and split_metric(n)[0] in ("", *components)]
    first_of_kind: dict[str, str] = {}
    for name in [*missed, *asked, *sorted(moving(own), key=lambda name: name.endswith("p50"))]:
        first_of_kind.setdefault(kind(name), name)
    particular = most_moving([name for name in own if first_of_kind.get(kind(name)) == name])
    saturated = dict.fromkeys(
        each.diagnosis.bottleneck for each in variants if each.diagnosis.saturated or each.overload
    )
    explaining = []
    for component in list(saturated)[:2]:
        pools = [name for name in present if name.startswith(f"{component}.calls.")]
        explaining += moving([f"{component}.max_utilization", *pools[:_MOST_ALIKE]], 0)
        explaining += moving([f"{component}.queue_length", f"{component}.offered"])
    fleets = (f"{name}.nodes" for name in components)
    explaining += particular[:5] + [n for n in fleets if any(_changes(v, n) for v in variants)][:3]
    seen_by_users = [
        *moving(["p99"], 0),
        *moving(["goodput"]),
        *(name for name in _UNSERVED if name in present),
        *moving(["attempts_per_request"], 0.05),
    ]
    loads = [f"{n}.{metric}" for metric in ("max_utilization", "queue_length") for n in components]
    first = [*missed, *explaining, *seen_by_users] if missed else [*seen_by_users, *explaining]
    rest = [*asked, *particular[5:], *most_moving(loads)]
    return list(dict.fromkeys([*first, *rest]))[: max(_MOST_CHARTS, len(set(first)))]


def is_one_off(charted: ShownVariants, name: str) -> bool:
    """Whether a metric makes no curve: a failover, say, or an invariant checked at the end."""
    variants = [each for each in charted.variants.values() if name in each.charts.series]
    inside = any(split_metric(name)[0] in each.components for each in variants)
    curves = (np.array(each.charts.series[name].values) for each in variants)
    return is_particular(name) and all(np.sum(c > 0 if inside else c >= 0) <= 1 for c in curves)


def _changes(variant: Variant, name: str) -> bool:
    values = values_of(variant, name)
    return values is not None and bool(np.nanmax(values) > 1.001 * np.nanmin(values))
