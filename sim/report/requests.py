"""Charts of requests: the latency tail, where the slow ones waited, and single requests."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes

from sim.report import axes as marks
from sim.report.blocks import Bar, Bars, Chart, Plot, Readout
from sim.report.lines import Line, band_height, draw_lines
from sim.report.style import CHARCOAL, INDIGO, LIMIT, RULE, WINE, LineStyle
from sim.report.variants import ShownVariants
from sim.results.document import Variant
from sim.results.drawn import Request, Span
from sim.results.wording import plural
from sim.scenario.metrics import percentile_share
from sim.units import format_duration

_ACTIVITIES = {
    "service": LineStyle("being served", INDIGO, filled=True),
    "queue": LineStyle("queueing", "#cc6677", filled=True),
    "throttled": LineStyle("throttled", "#ee8866", filled=True),
    "pool": LineStyle("waiting for a pool", WINE, filled=True),
    "lock": LineStyle("waiting for a lock", "#999933", filled=True),
    "wait": LineStyle("waiting on I/O", "#44aa99", filled=True),
    "network": LineStyle("network", "#88ccee", filled=True),
    "zones": LineStyle("crossing zones", "#6699cc", filled=True),
    "backoff": LineStyle("backing off", "#ddcc77", filled=True),
    "paused": LineStyle("held by a paused node", "#aa4499", filled=True),
    "down": LineStyle("waiting out a crash", "#117733", filled=True),
    "lost": LineStyle("waiting for a lost message", "#777777", filled=True),
    "partition": LineStyle("cut off by a partition", CHARCOAL, filled=True),
}
"""In Tol's palettes, which keep them apart from the variants' colours."""
_CALL, _UNSERVED = LineStyle("call", RULE, filled=True), LineStyle("not served", LIMIT, filled=True)
_SLO = LineStyle("SLO limit", LIMIT, marker="o")
_Parts = list[tuple[float, float, LineStyle]]


def _look(activity: str) -> LineStyle:
    return _ACTIVITIES.get(activity) or LineStyle(activity, "#aa4499", filled=True)


def tail_chart(charted: ShownVariants) -> Chart | None:
    """None if too few requests were made, or none took any time."""
    lines = {}
    for label, variant in charted.variants.items():
        shares, values = np.array(variant.charts.tail.shares), np.array(variant.charts.tail.offered)
        if variant.overload or (shares > 0.49).sum() < 2:
            continue
        rarity, values = 1 / (1 - shares[shares > 0.49]), values[shares > 0.49]
        half_step = (rarity[1] / rarity[0]) ** 0.5
        edges = np.r_[rarity / half_step, rarity[-1] * half_step]
        lines[label] = Line(charted.styles[label], edges, values, np.isinf(values))
    if not any(line.values.any() for line in lines.values()):
        return None
    limits = {
        (1 / (1 - share), slo.limit)
        for each in charted.variants.values()
        for slo in each.slos
        if 0.5 <= (share := percentile_share(slo.metric) or 0) < 1 and each.is_whole(slo)
    }
    drawn = list(lines.values())
    longest = max(drawn, key=lambda each: each.edges[-1])
    marked = sorted(limit for limit in limits if limit[0] <= max(longest.edges[-1], 10))
    values = np.concatenate([*(line.values for line in drawn), [limit for _, limit in marked]])
    band = band_height(drawn)

    def draw(axes: Axes) -> None:
        marks.percentiles(axes.xaxis, longest.edges[-1])
        marks.fitting(axes.yaxis, values, "seconds")
        draw_lines(axes, drawn, "unserved")
        marks.line(axes, [x for x, _ in marked], [y for _, y in marked], _SLO)

    notes = [
        "All requests after the warm-up, in all runs.",
        "A line reaches the top band where the requests that were not served begin." * bool(band),
        "A line must pass below each red dot." * bool(marked),
        "Log scale." * marks.needs_log(values, "seconds"),
        "Variants that were stopped are left out."
        * any(v.overload for v in charted.variants.values()),
    ]
    places = np.sqrt(longest.edges[1:] * longest.edges[:-1])
    rows = [(each.look, each.texts(places, "seconds")) for each in drawn]
    readout = Readout(places.tolist(), list(map(marks.percentile_name, places)), rows)
    legend = charted.legend(list(lines)) + [_SLO] * bool(marked)
    plot = Plot(draw, readout, head=band + 10)
    return Chart("Latency by percentile", " ".join(filter(None, notes)), legend, [plot])


def time_spent_chart(variant: Variant) -> Bars | None:
    """A bar for each component that slow requests spent time at, the longest first."""
    parts: dict[str, _Parts] = {}
    for each in variant.diagnosis.slow_requests:
        so_far = parts.setdefault(each.component, [])
        start = so_far[-1][1] if so_far else 0.0
        so_far.append((start, start + each.seconds, _look(each.activity)))
    if not parts:
        return None
    spent = {name: each[-1][1] for name, each in parts.items()}
    names, total = sorted(spent, key=lambda name: -spent[name])[:8], sum(spent.values())
    shares = {n: f"{spent[n] / total:.0%}" if spent[n] >= total / 200 else "<1%" for n in names}
    bars = [Bar(name, parts[name], format_duration(spent[name]), shares[name]) for name in names]
    note = f"The slowest of the sampled requests. They took {format_duration(total)} on average."
    return Bars("Where slow requests spent their time", note, bars)


def request_chart(kind: str, request: Request, duration: float) -> Bars | None:
    """The whole request, and below it the tree of its calls."""
    if not (request.spans or request.calls):
        return None
    whole = Bar(request.scope, _parts(request.spans), format_duration(request.latency))
    sent = marks.clock_time(round(request.start, 2), duration)
    note = f"Sent at {sent}: {request.outcome.replace('_', ' ')} after {whole.figure}."
    if request.calls:
        note += " Each call is below its caller. Colours follow the critical path."
    if left_out := request.calls_left_out:
        note += f" It leaves out {plural(left_out, 'shorter call')}."
    if request.spans and (last := request.spans[-1].end) < 0.99 * request.latency:
        note += f" The path is drawn as far as {format_duration(last)}."
    # Work that goes on long after the answer would squeeze all the rest out of sight.
    horizon = 2 * request.latency or math.inf
    if any(call.end > horizon for call in request.calls):
        note += f" Calls that outlast it are drawn as far as {format_duration(horizon)}."
    rows = _tree(request, horizon) if request.calls else _path(request)
    return Bars(f"A {kind} request", note, [whole, *rows])


def _parts(spans: Sequence[Span]) -> _Parts:
    return [(span.start, span.end, _look(span.activity)) for span in spans]


def _tree(request: Request, horizon: float) -> Iterator[Bar]:
    calls = request.calls
    made: dict[int | None, list[int]] = defaultdict(list)
    for index, call in sorted(enumerate(calls), key=lambda pair: pair[1].start):
        made[call.parent].append(index)
    awaited: list[float] = []
    for call in calls:
        awaited.append(call.end if call.parent is None else min(call.end, awaited[call.parent]))
    spans: dict[int, list[Span]] = defaultdict(list)
    for span in request.spans:
        owners = [
            index
            for index, call in enumerate(calls)
            if call.component == span.component
            and call.start <= span.start < span.end <= awaited[index]
        ]
        # A span names no call, so among calls side by side to one component it is left unplaced.
        if len(owners) == 1:
            spans[owners[0]].append(span)
    waiting = [(index, 1) for index in reversed(made[None])]
    while waiting:
        index, depth = waiting.pop()
        waiting += [(each, depth + 1) for each in reversed(made[index])]
        call = calls[index]
        served = call.outcome == "served"
        details = [call.endpoint, f"try {call.attempt}" * (call.attempt > 1)]
        details.append(call.outcome.replace("_", " ") * (not served))
        look = _CALL if served or call.outcome == "cancelled" else _UNSERVED
        parts = [(min(call.start, horizon), min(call.end, horizon), look), *_parts(spans[index])]
        took = format_duration(call.end - call.start)
        yield Bar(call.component, parts, took, ", ".join(filter(None, details)), depth)


def _path(request: Request) -> Iterator[Bar]:
    """Where a result has no calls: a row for each component in each attempt."""
    rows: dict[tuple[str, int], list[Span]] = defaultdict(list)
    for span in request.spans:
        rows[span.component, span.attempt].append(span)
    for (name, attempt), spans in rows.items():
        took = format_duration(sum(span.end - span.start for span in spans))
        yield Bar(name, _parts(spans), took, f"try {attempt}" * (attempt > 1), 1)
