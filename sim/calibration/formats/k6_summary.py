"""k6's end-of-test summary: as printed, from `--summary-export`, or as `handleSummary` gets it."""

import re
from typing import Any

from sim.calibration.formats.k6 import TIMINGS, default_metric
from sim.calibration.series import MAX_SERIES, POOLED, Series, choose
from sim.calibration.source import Source, listing, quote
from sim.calibration.table import go_duration

_SERVED = "{expected_response:true}"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PRINTED = re.compile(r"[\s✓✗]*(\w+|\{.*\})\.{2,}: (.*)")
_SHARES = {"min": 0.0, "med": 0.5, "max": 1.0}
_COUNTERS = {"http_req_": "http_reqs", "iteration_duration": "iterations"}

_Metrics = dict[str, dict[str, float]]
"""For each metric, its statistics. `is_time` is among them where the file says so."""


def matches(source: Source) -> bool:
    text = _COLOUR.sub("", "\n".join(source.head))
    if text.lstrip().startswith("{"):
        return bool(re.search(r'"root_group"\s*:|"(http|grpc)_req_duration"\s*:\s*\{', text))
    return bool(re.search(r"_duration\.{2,}: +(avg|min|med|max|count|p\(.*\))=", text))


def latencies(source: Source, wanted: str | None) -> Series:
    is_json = source.head[0].lstrip().startswith("{")
    try:
        metrics = _from_json(source.document()) if is_json else _from_text(source)
    except (LookupError, TypeError, AttributeError, OverflowError):
        raise source.error("its metrics are not as k6 writes them.") from None
    trends = [name for name, stats in metrics.items() if {"avg", "med", "p(95)"} & set(stats)]
    name = choose(source, trends, wanted or default_metric(trends) or None)
    if name + _SERVED in metrics:
        name += _SERVED
    stats, (metric, brace, tags) = metrics[name], name.partition("{")
    is_time = stats.get("is_time", bool(TIMINGS.fullmatch(metric)))
    series = Series(name, "ms" if is_time else None, mean=stats.get("avg"))

    points = {_SHARES[stat]: value for stat, value in stats.items() if stat in _SHARES}
    for stat, value in stats.items():
        if match := re.fullmatch(r"p\((100|\d\d?(?:\.\d+)?)\)", stat):
            points[float(match[1]) / 100] = value
    if not {0, 0.5, 1} <= set(points):
        raise source.error(
            f"{quote(name)} lacks its min, med or max. Run k6 with "
            '--summary-trend-stats "avg,min,med,p(90),p(95),p(99),max,count".'
        )
    series.points = sorted(points.items())

    # A rate's `passes` are the times that it was true, so here they are the failures.
    scope = "" if brace + tags == _SERVED else brace + tags
    outcomes = metrics.get(f"http_req_failed{scope}", {}) if metric.startswith("http_req_") else {}
    counter = next((each for start, each in _COUNTERS.items() if metric.startswith(start)), "")
    failed = outcomes.get("passes", 0)
    count = outcomes.get("fails", 0) + failed or stats.get("count")
    count = count or metrics.get(counter + brace + tags, {}).get("count", 0)
    if not 0 <= failed <= count < 1e15:
        raise source.error("the counts of requests and failures do not agree.")
    series.requests, series.failed, series.counted = int(count), int(failed), count > 0
    series.left_out = series.failed if name.endswith(_SERVED) else 0
    if not outcomes and not name.endswith(_SERVED):
        series.notes.append(
            "Any failed requests are included: the summary does not set them apart."
        )
    parts = [each for each in trends if each.startswith(metric + "{") and each != name]
    if parts and not wanted:
        series.notes.append(POOLED + listing(parts))
    return series


def _from_json(document: Any) -> _Metrics:
    """Times are in milliseconds, whatever `summaryTimeUnit` says."""
    metrics: _Metrics = {}
    for name, metric in document["metrics"].items():
        stats = metric.get("values", metric).items()
        metrics[name] = {stat: float(x) for stat, x in stats if isinstance(x, int | float)}
        if "contains" in metric:
            metrics[name]["is_time"] = metric["contains"] == "time"
    return metrics


def _from_text(source: Source) -> _Metrics:
    metrics: _Metrics = {}
    metric = ""
    for line, text in source.lines():
        if not (match := _PRINTED.match(_COLOUR.sub("", text))):
            continue
        metric = metric if match[1].startswith("{") else match[1]
        name = metric + (f"{{{match[1][1:-1].strip()}}}" if match[1] != metric else "")
        stats: dict[str, float] = {}
        for stat, value in re.findall(r"(\S+)=(\S+)", match[2]):
            if (seconds := go_duration(value)) is not None:
                stats |= {stat: seconds * 1000, "is_time": True}
            elif re.fullmatch(r"\d+(\.\d+)?", value):
                stats[stat] = float(value)
        if rate := re.search(r"(\d+) +out of (\d+)|✓ (\d+) +✗ (\d+)", match[2]):
            passes = float(rate[1] or rate[3])
            stats = {"passes": passes, "fails": float(rate[4] or float(rate[2]) - passes)}
        elif count := re.match(r" *(\d+) ", match[2]):
            stats["count"] = float(count[1])
        # With --summary-mode=full, each scenario and group follows the totals.
        metrics.setdefault(name, stats)
        if len(metrics) > MAX_SERIES:
            raise source.error(f"more than {MAX_SERIES:,} metrics. Keep only the one to fit.", line)
    return metrics
