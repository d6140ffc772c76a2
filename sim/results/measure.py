"""A metric's value in one run, over any span of windows."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from sim.recording.histogram import Floats, Tally, tally
from sim.recording.recording import Recording
from sim.scenario.design import Design
from sim.scenario.metrics import Metric, find_metric

_SAME_TIME = 1e-8


def edge_at(recording: Recording, time: float) -> int | None:
    """The index of the boundary at `time`, if there is one."""
    index = int(np.abs(recording.edges - time).argmin())
    return index if abs(recording.edges[index] - time) < _SAME_TIME else None


def windows_between(recording: Recording, start: float, end: float) -> range:
    """The windows that lie wholly between two times."""
    first = np.searchsorted(recording.edges, start - _SAME_TIME)
    last = np.searchsorted(recording.edges, end + _SAME_TIME) - 1
    return range(int(first), int(max(first, last)))


def windows_over(recording: Recording, start: float, end: float) -> range:
    """The fewest windows that cover the time between two times."""
    first = np.searchsorted(recording.edges, start + _SAME_TIME) - 1
    return range(int(first), int(np.searchsorted(recording.edges, end - _SAME_TIME)))


def after_warmup(recording: Recording, design: Design) -> range:
    """The windows that metrics cover."""
    return windows_between(recording, design.warmup, design.duration)


def grid_edges(design: Design) -> list[float]:
    """The regular grid, with a shorter last window where the duration asks for one."""
    count = max(1, math.ceil((design.duration - _SAME_TIME) / design.window))
    return [*(index * design.window for index in range(count)), design.duration]


def grid_within(recording: Recording, design: Design, start: float, end: float) -> list[range]:
    """The grid's windows from one boundary to another, the outer two cut short if need be."""
    inner = [edge for edge in grid_edges(design) if start < edge < end]
    return [span for span in spans_of(recording, [start, *inner, end]) if span]


def spans_of(recording: Recording, edges: Sequence[float]) -> list[range]:
    indices = np.searchsorted(recording.edges, np.array(edges) - _SAME_TIME).tolist()
    return [range(first, last) for first, last in pairwise(indices)]


def lived(recording: Recording, span: range) -> range:
    """The part of a span that the run got through, which is less if it was stopped."""
    if recording.overload is None:
        return span
    last = windows_between(recording, 0, recording.overload.at).stop
    return range(min(span.start, last), min(span.stop, last))


def ratio(above: Floats, below: Floats) -> Floats:
    """NaN where there is nothing to divide by."""
    quotient: Floats = np.divide(above, below, out=np.full(above.shape, np.nan), where=below > 0)
    return quotient


def known_mean(rows: Floats) -> Floats:
    """The mean down each column, of the entries that have data."""
    return ratio(np.nansum(rows, axis=0), (~np.isnan(rows)).sum(axis=0))


def sums(recording: Recording, values: Floats, spans: Sequence[range]) -> Floats:
    last = lived(recording, range(len(values))).stop
    if len(spans) == 1:
        return np.array([np.add.reduce(values[spans[0].start : min(spans[0].stop, last)])], float)
    ends = np.array([[each.start for each in spans], [each.stop for each in spans]], int).clip(
        0, last
    )
    padded = np.concatenate([values, np.zeros((1, *values.shape[1:]))])
    totals: Floats = np.add.reduceat(padded, ends.T.ravel())[::2]
    totals[ends[0] >= ends[1]] = 0.0
    return totals


def totals(recording: Recording, scope: str, series: str, spans: Sequence[range]) -> Floats:
    return sums(recording, recording.values(scope, series), spans)


def pooled(
    recordings: Sequence[Recording], scopes: Sequence[str], series: str, spans: Sequence[range]
) -> Floats:
    """`totals` of all the scopes together, as a mean over the runs."""
    each = (totals(run, scope, series, spans) for run in recordings for scope in scopes)
    return sum(each, np.zeros(len(spans))) / len(recordings)


def total_between(recording: Recording, scope: str, series: str, start: float, end: float) -> float:
    return float(totals(recording, scope, series, [windows_between(recording, start, end)])[0])


def seconds(recording: Recording, spans: Sequence[range]) -> Floats:
    return sums(recording, np.diff(recording.edges), spans)


def means(recording: Recording, rows: Floats, spans: Sequence[range]) -> Floats:
    """Rows × spans: the average over time of rows that have a level for each window."""
    return sums(recording, (rows * np.diff(recording.edges)).T, spans).T / seconds(recording, spans)


def node_ratios(
    recording: Recording, scope: str, series: str, per: str, spans: Sequence[range]
) -> Floats:
    """Spans × nodes."""
    if (scope, per) not in recording.node_series or (scope, series) not in recording.node_series:
        return np.empty((len(spans), 0))
    above, below = (sums(recording, recording.node_series[scope, s], spans) for s in (series, per))
    return ratio(above, below)


def tallies(
    recordings: Sequence[Recording], scope: str, metric: Metric, spans: Sequence[range]
) -> Iterator[tuple[Tally, float]]:
    """For each span, a percentile's durations and its population, pooled over the runs."""
    histograms = [each for run in recordings for each in run.histograms_of(scope, metric.series)]
    populations = np.zeros(len(spans))
    for run in recordings if metric.per else ():
        values = run.values(scope, metric.per or "")
        populations += [values[span.start : span.stop].sum() for span in spans]
    for span, population in zip(spans, populations.tolist(), strict=True):
        durations = tally(recordings[0].scale, histograms, span)
        yield durations, population if metric.per else durations.count


def measure(recording: Recording, scope: str, metric: Metric, spans: Sequence[range]) -> Floats:
    """The metric over each span: NaN where there is no data."""
    if recording.end_of_load and metric.averages_time:
        # The silence after a log is no part of the traffic that it stands for.
        end = int(np.abs(recording.edges - recording.end_of_load).argmin())
        spans = [range(each.start, end) if end in each[1:] else each for each in spans]
    if metric.formula == "percentile":
        found = tallies([recording], scope, metric, spans)
        values = np.array([durations.percentile(metric.share, n) for durations, n in found])
        if metric.per:
            # The requests of a stopped run were never served, however fast the earlier ones were.
            values[[len(lived(recording, span)) < len(span) for span in spans]] = math.inf
        return values
    if metric.formula == "hottest":
        by_node = node_ratios(recording, scope, metric.series, metric.per or "", spans)
        hottest: Floats = np.fmax.reduce(by_node, axis=1, initial=np.nan)
        return hottest
    if metric.formula == "peak":
        values = recording.values(scope, metric.series)
        return np.array([max(values[lived(recording, s)], default=np.nan) for s in spans], float)
    total = totals(recording, scope, metric.series, spans)
    per = totals(recording, scope, metric.per, spans) if metric.per else seconds(recording, spans)
    if metric.formula == "total":
        return np.where(per > 0, total, np.nan)
    return ratio(total, per)


def over_time(
    recordings: Sequence[Recording], scope: str, metrics: Sequence[Metric], spans: Sequence[range]
) -> list[Floats]:
    """Each metric in each span, over all runs: percentiles pooled, counts per second."""
    found: dict[Metric, Floats] = {}
    for metric in metrics:
        if metric in found:
            continue
        if metric.formula == "percentile":
            # Merging histograms is the slow part, so one pass serves all percentiles of a series.
            kin = [m for m in metrics if (m.formula, m.series) == (metric.formula, metric.series)]
            counted = next((m for m in kin if m.per), metric)
            kin = [m for m in kin if m.per in (None, counted.per)]
            rows = [
                [durations.percentile(m.share, n if m.per else None) for m in kin]
                for durations, n in tallies(recordings, scope, counted, spans)
            ]
            stopped = [any(len(lived(r, s)) < len(s) for r in recordings) for s in spans]
            for each, column in zip(kin, np.array(rows).T, strict=True):
                found[each] = np.where(stopped, math.inf, column) if each.per else column
            continue
        runs = np.array([measure(run, scope, metric, spans) for run in recordings])
        if metric.formula == "total":
            runs = ratio(runs, np.array([seconds(run, spans) for run in recordings]))
        found[metric] = known_mean(runs)
    return [found[metric] for metric in metrics]


def overall(recordings: Sequence[Recording], scope: str, metric: Metric, span: range) -> float:
    """`over_time` for one metric and one span."""
    return float(over_time(recordings, scope, [metric], [span])[0][0])


def listed_metrics(design: Design, scope: str, percentiles: Sequence[str]) -> dict[str, Metric]:
    """A scope's metrics by full name, with each family of percentiles spelt out."""
    catalog, listed = design.scopes[scope], {}
    for family in catalog:
        names = [family[:-2] + p for p in percentiles] if family.endswith("pN") else [family]
        for name in names:
            if metric := find_metric(catalog, name):
                listed[f"{scope}.{name}" if scope else name] = metric
    return listed
