"""The page of `sim fit`: measurements against what was fitted to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from sim.calibration import Fit, LogSummary, Measured
from sim.report import axes as marks
from sim.report.blocks import (
    Bar,
    Bars,
    Block,
    Cell,
    Chart,
    Code,
    Facts,
    Page,
    Plot,
    Readout,
    Section,
    Table,
)
from sim.report.style import BLUE, DASHED, DOTTED, MUTED, VERMILION, LineStyle
from sim.units import format_value

_MEASURED, _FITTED = LineStyle("measured", BLUE), LineStyle("fitted", VERMILION, DASHED)
_BOUNDS = LineStyle("what the file allows", MUTED, DOTTED)
_MOST_PLACES = 5000
Curve = tuple[np.ndarray, np.ndarray]


def fit_page(
    title: str,
    answer: str,
    paste: str,
    notes: list[str],
    table: list[list[str]],
    charts: Sequence[Block],
) -> Page:
    """`table` starts with its header, and may be empty."""
    opening: list[Block] = [Code(paste)]
    if table:
        opening.append(Table(table[0], [list(map(Cell, row)) for row in table[1:]]))
    opening += [Facts([("Note", note) for note in notes])] if notes else []
    return Page(
        title, "", "Fitted to measurements", answer, None, opening, [Section("The fit", charts)]
    )


def traffic_and_latency_page(traffic: Page, latency: Page) -> Page:
    """The two pages of an access log as one."""
    blocks = [Facts([("Latency", f"{latency.title}. {latency.answer}")]), *latency.opening]
    sections = [
        Section("Latency", [*blocks, *latency.sections[0].blocks]),
        replace(traffic.sections[0], title="Traffic"),
    ]
    return replace(traffic, sections=sections)


def latency_charts(measured: Measured, fit: Fit) -> list[Chart]:
    """Latency by percentile: the body, and the tail as far as the samples reach."""

    def curves(xs: np.ndarray, shares: np.ndarray) -> list[tuple[LineStyle, Curve]]:
        bounds = measured.bounds.at(shares) if measured.bounds else ()
        look = replace(_MEASURED, label="estimated") if measured.bounds else _MEASURED
        lines = [(look, measured.at(shares)), (_FITTED, fit.at(shares))]
        lines += [(_BOUNDS, each) for each in bounds]
        return [(look, (xs, ys)) for look, ys in lines]

    shares = np.linspace(0.005, 0.95, 190)
    ticks = [(share, f"p{share * 100:.0f}") for share in (0, 0.25, 0.5, 0.75, 0.95)]
    rarity = np.geomspace(2, max(min(2 * measured.sample_size, 1e6), 10), 400)
    body = partial(marks.set_scale, low=0, high=0.95, ticks=ticks)
    return [
        overlay("Latency up to p95", "", curves(shares, shares), body, lambda x: f"p{100 * x:.3g}"),
        tail_overlay("Latency in the tail", "", curves(rarity, 1 - 1 / rarity)),
    ]


def traffic_charts(summary: LogSummary) -> list[Block]:
    """A log's rate over time, its mix, and how often each key was asked for."""

    def steps(profile: list[tuple[float, float]]) -> Curve:
        starts, rates = np.array(profile).T
        return np.repeat(np.r_[starts, summary.span], 2)[1:-1], np.repeat(rates, 2)

    rates = [(_MEASURED, steps(summary.rates)), (_FITTED, steps(summary.steps))]
    clock = partial(marks.clock, duration=summary.span)
    time = partial(marks.clock_time, duration=summary.span)
    look = replace(_MEASURED, label="")
    shares = {name: count / summary.count for name, count in summary.mix.items()}
    bars = [Bar(name, [(0, x, look)], format_value(x, "fraction")) for name, x in shares.items()]
    charts: list[Block] = [
        overlay("Rate", "From the first request on.", rates, clock, time, "per_second"),
        Bars("Mix", "Share of requests.", bars),
    ]
    if summary.key_counts:

        def by_rank(counts: np.ndarray) -> Curve:
            ranks = np.unique(np.geomspace(1, len(counts), 500).round().astype(int))
            return ranks, counts[ranks - 1]

        counts = by_rank(np.array(summary.key_counts)), by_rank(summary.fitted_key_counts())
        keys = list(zip((_MEASURED, _FITTED), counts, strict=True))
        ranks = partial(marks.logarithmic, values=np.r_[counts[0][0], counts[1][0]], unit="count")
        note = f"Requests for each key, by its rank. Fitted: Zipf {summary.zipf:g}."
        charts.append(overlay("Keys", note, keys, ranks, "rank {:,.0f}".format, "count"))
    return charts


def tail_overlay(title: str, note: str, curves: Sequence[tuple[LineStyle, Curve]]) -> Chart:
    across = partial(marks.percentiles, rarest=curves[0][1][0][-1])
    return overlay(title, note, curves, across, marks.percentile_name)


def overlay(
    title: str,
    note: str,
    curves: Sequence[tuple[LineStyle, Curve]],
    across: Callable[[Axis], None],
    name: Callable[[float], str],
    unit: str = "seconds",
) -> Chart:
    """What was measured, and then what is set against it. `name` names a place along the foot."""
    values = np.concatenate([ys for _, (_, ys) in curves])
    log = unit == "count" or marks.needs_log(values, unit)

    def draw(axes: Axes) -> None:
        across(axes.xaxis)
        (marks.logarithmic if log else marks.linear)(axes.yaxis, values, unit)
        for look, (xs, ys) in curves:
            width = 0.5 if len(xs) > marks.WIDTH else 1.2 if look is _BOUNDS else 2
            marks.line(axes, xs, np.where((ys > 0) | (not log), ys, np.nan), look, width)

    places = np.unique(curves[0][1][0])
    places = places[:: len(places) // _MOST_PLACES + 1]
    rows = [
        (look, [format_value(y, unit) for y in np.interp(places, *curve, right=np.nan).tolist()])
        for look, curve in curves
    ]
    readout = Readout(places.tolist(), list(map(name, places.tolist())), rows)
    legend = list(dict.fromkeys(look for look, _ in curves))
    return Chart(title, f"{note}{' Log scale.' * log}".strip(), legend, [Plot(draw, readout)])
