"""The page of `sim fit`: measurements against what was fitted to them."""

from dataclasses import replace

import numpy as np

from sim.calibration import Fit, LogSummary, Measured
from sim.report import scales
from sim.report.blocks import Block, Cell, Code, Facts, Page, Section, Table
from sim.report.canvas import Canvas, Chart, Plot
from sim.report.requests import Bar, bar_chart
from sim.report.scales import Scale
from sim.report.style import BLUE, DASHED, VERMILION, LineStyle
from sim.units import format_value

_MEASURED, _FITTED = LineStyle("measured", BLUE), LineStyle("fitted", VERMILION, DASHED)
Curve = tuple[np.ndarray, np.ndarray]


def fit_page(
    title: str,
    answer: str,
    paste: str,
    notes: list[str],
    table: list[list[str]],
    charts: list[Chart],
) -> Page:
    """`table` starts with its header, and may be empty."""
    opening: list[Block] = [Code(paste)]
    if table:
        opening.append(Table(table[0], [list(map(Cell, row)) for row in table[1:]]))
    opening += [Facts([("Note", note) for note in notes])] if notes else []
    return Page(
        title, "", "Fitted to measurements", answer, None, opening, [Section("The fit", charts)]
    )


def latency_charts(measured: Measured, fit: Fit) -> list[Chart]:
    """Latency by percentile: the body, and the tail as far as the samples reach."""
    shares = np.linspace(0.005, 0.95, 400)
    ticks = [(share, f"p{share * 100:.0f}") for share in (0, 0.25, 0.5, 0.75, 0.95)]
    body = (shares, measured.at(shares)), (shares, fit.at(shares))
    rarity = np.geomspace(2, max(min(2 * measured.count, 1e6), 10), 400)
    shares = 1 - 1 / rarity
    tail = (rarity, measured.at(shares)), (rarity, fit.at(shares))
    up = scales.fitting(_heights(tail), "seconds")
    return [
        _compare(
            "Latency up to p95",
            "",
            body,
            Scale(0, 0.95, ticks),
            scales.linear(_heights(body), "seconds"),
        ),
        _compare(
            "Latency in the tail", "Log scale." * up.log, tail, scales.percentiles(shares[-1]), up
        ),
    ]


def traffic_charts(summary: LogSummary) -> list[Chart]:
    """A log's rate over time, its mix, and how often each key was asked for."""

    def steps(profile: list[tuple[float, float]]) -> Curve:
        starts, rates = np.array(profile).T
        return np.repeat(np.r_[starts, summary.span], 2)[1:-1], np.repeat(rates, 2)

    rates = steps(summary.rates), steps(summary.steps)
    across, up = scales.clock(summary.span, 6), scales.linear(_heights(rates), "per_second")
    look = replace(_MEASURED, label="")
    shares = {name: count / summary.count for name, count in summary.mix.items()}
    bars = [Bar(name, [(0, x, look)], format_value(x, "fraction")) for name, x in shares.items()]
    charts = [
        _compare("Rate", "From the first request on.", rates, across, up),
        bar_chart("Mix", "Share of requests.", bars, "fraction"),
    ]
    if summary.key_counts:

        def by_rank(counts: np.ndarray) -> Curve:
            ranks = np.unique(np.geomspace(1, len(counts), 500).round().astype(int))
            return ranks, counts[ranks - 1]

        keys = by_rank(np.array(summary.key_counts)), by_rank(summary.fitted_key_counts())
        across = scales.logarithmic(np.r_[keys[0][0], keys[1][0]], "count")
        note = f"Requests for each key, by its rank. Log scales. Fitted: Zipf {summary.zipf:g}."
        charts.append(
            _compare("Keys", note, keys, across, scales.logarithmic(_heights(keys), "count"))
        )
    return charts


def _heights(curves: tuple[Curve, Curve]) -> np.ndarray:
    return np.concatenate([heights for _, heights in curves])


def _compare(title: str, note: str, curves: tuple[Curve, Curve], across: Scale, up: Scale) -> Chart:
    def draw(canvas: Canvas) -> None:
        plot = Plot(canvas, across, up)
        plot.frame()
        plot.curve(*curves[0], _MEASURED, 2.2 if len(curves[0][0]) <= 500 else 0.25)
        plot.curve(*curves[1], _FITTED, 2)

    return Chart(title, note, [_MEASURED, _FITTED], 230, draw)
