"""Drift that the model cannot foresee, such as data that grows, shows as a figure that rises."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from sim.recording.histogram import Floats
from sim.recording.recording import Drift, Recording
from sim.recording.resources import NEAR
from sim.results import measure
from sim.results.drift import Judged, steady_spans
from sim.results.load import SURE
from sim.results.statistics import critical_t
from sim.results.verdicts import slo_ratio
from sim.scenario.design import Design
from sim.scenario.metrics import Metric

_BATCHES, _FEWEST = 20, 4
"""Over all runs, and in each."""
_SLIGHT = 0.01
"""A figure that rises by less in a run is within the accuracy of a percentile."""


def trends(
    design: Design, recordings: Sequence[Recording], slos: Judged, error: float = SURE / 2
) -> Iterator[Drift]:
    """Each lasts until it would do harm, were it to go on in a straight line."""
    spans = steady_spans(design, recordings)
    spans = spans[len(spans) // 4 :]  # What settles at all mostly does so early.
    if len(spans) < _FEWEST:
        return
    cuts = np.linspace(
        0, len(spans), min(len(spans), max(_FEWEST, _BATCHES // len(recordings))) + 1
    ).astype(int)
    batches = [range(spans[a].start, spans[b - 1].stop) for a, b in pairwise(cuts)]
    edges = recordings[0].edges
    times = np.array([(edges[each.start] + edges[each.stop]) / 2 for each in batches])
    for name, values, harmful in _figures(recordings, slos, batches):
        if slope := _rise(times, values, error):
            now = np.nanmean(values) + slope * (design.duration - times.mean())
            until = design.duration + max(0.0, (harmful - now) / slope)
            yield Drift(f"{name} keeps rising", until)


def _figures(
    recordings: Sequence[Recording], slos: Judged, batches: Sequence[range]
) -> Iterator[tuple[str, Floats, float]]:
    """Each one's name, its values by run and batch, and the value at which it does harm."""
    starts, stop = [each.start for each in batches], batches[-1].stop

    def summed(rows: Sequence[Floats]) -> Floats:
        return np.add.reduceat(np.array(rows)[:, :stop], starts, axis=1)

    # A batch that got more requests by chance has more load, which is no trend.
    seconds = summed([np.diff(recordings[0].edges)])
    offered = summed([run.values("", "offered") for run in recordings]) / seconds
    busier = offered / (offered.mean() or 1)
    for name in (
        each for each in recordings[0].resources if all(each in r.resources for r in recordings)
    ):
        records = [run.resources[name] for run in recordings]
        if not records[0].info.inferred:
            asked = summed([each.asked.sum(axis=1) for each in records])
            capacity = summed([each.capacity.sum(axis=1) for each in records])
            yield f"the load on the {name}", measure.ratio(asked, capacity * busier), NEAR
    for slo, judged in slos:
        if slo.wants_better and slo.metric.unit != "per_hour" and not slo.metric.violations:
            for metric in _parts_of(slo.metric):
                values = np.array(
                    [measure.measure(r, slo.scope, metric, batches) for r in recordings]
                )
                if metric.better == "higher":
                    values = (
                        1 - values
                        if metric.unit == "fraction"
                        else measure.ratio(np.ones(values.shape), values)
                    )
                elif metric.formula == "total":
                    values = values / seconds
                if np.isfinite(values).any():
                    mean = values[np.isfinite(values)].mean()
                    is_tail = metric.unit != slo.metric.unit
                    harmful = (
                        1 - slo.metric.share if is_tail else mean / (slo_ratio(judged) or 1e-9)
                    )
                    yield (
                        slo.name if metric.better != "higher" else f"the shortfall in {slo.name}",
                        values,
                        harmful,
                    )


def _parts_of(metric: Metric) -> Iterator[Metric]:
    """A percentile moves with the mean, and with the share that is served. Both are less noisy."""
    if metric.formula != "percentile":
        yield metric
        return
    count = "served" if metric.series == "latency" else f"{metric.series}_count"
    yield replace(metric, formula="ratio", series=f"{metric.series}_sum", per=count)
    if metric.per:
        yield Metric("ratio", count, metric.per, "fraction", "", "higher")


def _rise(times: Floats, values: Floats, error: float) -> float:
    """The slope that the runs share, if it is surely above zero and not slight. Otherwise 0."""
    runs, batches = np.isfinite(values).nonzero()
    if (freedom := len(runs) - 2) < 1 or not np.ptp(batches):
        return 0.0
    x, y = times[batches] - times[batches].mean(), values[runs, batches]
    slope = float(x @ y / (x @ x))
    noise = math.sqrt(np.square(y - y.mean() - slope * x).sum() / freedom / (x @ x))
    is_slight = slope * np.ptp(times) <= _SLIGHT * y.mean() + 1e-12
    return 0.0 if is_slight or slope <= critical_t(freedom, error) * noise else slope
