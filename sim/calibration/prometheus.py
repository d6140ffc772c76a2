"""Histograms in Prometheus's text format."""

import itertools
import math
import re
from collections import defaultdict

from sim.calibration.measured import MIN_SAMPLES, Series, choose, rising
from sim.calibration.source import Source, quote
from sim.calibration.table import unit_in

MAX_SERIES = 100_000

_EXPOSITION = re.compile(r'\s*(# (TYPE|HELP) \S+ |[\w:]+\{.*\b(le|quantile)=")')
_RELEVANT = re.compile(r'\s*[\w:]+(_sum[\s{]|\s*\{.*\b(le|quantile)=")')


def is_exposition(text: str) -> bool:
    return _EXPOSITION.match(text) is not None


def read_histogram(source: Source, wanted: str | None) -> Series:
    """Reads one histogram, named as `family{label="value",...}` or by a part of that."""
    from prometheus_client.parser import text_string_to_metric_families

    buckets: defaultdict[str, dict[float, float]] = defaultdict(dict)
    summaries: defaultdict[str, dict[float, float]] = defaultdict(dict)
    sums: dict[str, float] = {}
    for line, text in source.lines():
        if not _RELEVANT.match(text):
            continue
        try:
            # An OpenMetrics exemplar follows ` # `.
            (family,) = text_string_to_metric_families(text.partition(" # {")[0])
            sample = family.samples[0]
            labels = dict(sample.labels)
            bound, share = labels.pop("le", None), labels.pop("quantile", None)
            name = _series_name(re.sub("_(bucket|sum)$", "", sample.name), labels)
            if bound is not None:
                repeated = float(bound) in buckets[name]
                buckets[name][float(bound)] = float(sample.value)
            elif share is not None:
                repeated, summaries[name][float(share)] = False, float(sample.value)
            else:
                repeated, sums[name] = False, float(sample.value)
        except (ValueError, LookupError, OverflowError):
            raise source.error(f"{quote(text)} is not a Prometheus sample.", line) from None
        if repeated:
            raise source.error(f"a bucket of {quote(name)} repeats. Keep one scrape.", line)
        if len(buckets) + len(summaries) > MAX_SERIES:
            raise source.error(f"more than {MAX_SERIES:,} series. Keep only the one to fit.")

    names = [name for name in buckets if not re.match(r"[^{]*_bytes", name)]
    names.sort(key=lambda name: -buckets[name].get(math.inf, 0))
    if wanted and (match := re.fullmatch(r"([\w:]+?)(?:_bucket)?(?:\{(.*)\})?", wanted)):
        pairs = re.findall(r'(\w+)\s*=\s*(?:"([^"]*)"|([^,]*))', match[2] or "")
        if pairs or not match[2]:
            wanted = _series_name(match[1], {key: a or b for key, a, b in pairs})
    if not names or (wanted and any(name.startswith(wanted) for name in summaries)):
        name = choose(source, [*names, *summaries], wanted)
        if name in summaries:
            known = ", ".join(f"p{q * 100:g} = {value:.3g}" for q, value in summaries[name].items())
            raise source.error(
                f"{quote(name)} is a summary, whose few recent quantiles ({known}) do not make a "
                "distribution. Use a histogram, or write two of them as {p50: A, p99: B}."
            )
    name = choose(source, names, wanted)
    return _from_buckets(source, name, buckets[name], sums.get(name))


def _series_name(family: str, labels: dict[str, str]) -> str:
    pairs = ",".join(f'{key}="{value}"' for key, value in sorted(labels.items()))
    return f"{family}{{{pairs}}}" if pairs else family


def _from_buckets(
    source: Source, name: str, buckets: dict[float, float], total: float | None
) -> Series:
    count = buckets.get(math.inf, math.nan)
    edges = [(0.0, 0.0), *sorted(buckets.items())]
    spans = list(itertools.pairwise(edges))
    if not count < 1e18 or not all(a[0] <= b[0] and a[1] <= b[1] for a, b in spans):
        raise source.error(f'the buckets of {quote(name)} must count upwards to le="+Inf".')
    unit = unit_in(name.partition("{")[0])
    series = Series(name, unit, requests=int(count), points=[(0, 0)])
    if count < MIN_SAMPLES:
        return series
    series.mean = None if total is None else total / count
    # Go's runtime has no true sum, and publishes what the buckets' lower edges add up to.
    if (total or 0) <= 1.001 * sum(a[0] * (b[1] - a[1]) for a, b in spans):
        series.mean = None
    series.points = []
    for (low, before), (high, through) in spans:
        share = (through - before) / count
        if share == 0:
            continue
        if high == math.inf:
            lacks = "the p99" if share > 0.01 else None
        else:
            wide = high > 1.25 * low
            lacks = "the median" if wide and share > (0.9 if low else 0.5) else None
        if lacks:
            mean = f" The mean is {series.mean:.3g}{unit or ''}." if series.mean else ""
            raise source.error(
                f"{share:.0%} of {quote(name)} falls in one bucket, from {low:g} to {high:g}, so "
                f"the buckets cannot give {lacks}.{mean} Add buckets there, or record raw samples."
            )
        if high == math.inf:
            high = _ceiling(series, low, share)
            series.notes.append(
                f"The last bucket ends at {low:g}, with {through - before:,.0f} of the requests "
                f"above it. They are taken to reach {high:.3g}, which is a guess."
            )
        if not series.points or series.points[-1][1] != low:
            series.points.append((before / count, low))
        series.points.append((through / count, high))
    series.points = rising(series.points)
    p50, p99 = (
        next(f"{a[0]:.3g} to {b[0]:.3g}{unit or ''}" for a, b in spans if b[1] >= share * count)
        for share in (0.5, 0.99)
    )
    series.notes.append(
        f"The buckets say only that p50 is from {p50} and p99 from {p99}; figures within a "
        "bucket are estimates. They cover the process's whole life."
    )
    return series


def _ceiling(series: Series, low: float, share: float) -> float:
    """An end for the open bucket: twice its start, or further if only that explains the mean."""
    most = sum((b[0] - a[0]) * b[1] for a, b in itertools.pairwise(series.points))
    if (series.mean or 0) <= most + share * 2 * low:
        return 2 * low
    middle = sum((b[0] - a[0]) * (a[1] + b[1]) / 2 for a, b in itertools.pairwise(series.points))
    return 2 * ((series.mean or 0) - middle) / share - low
