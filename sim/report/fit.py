"""Charts of measurements against what was fitted to them."""

import io
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from sim.calibration import Fit, LogSummary, Measured
from sim.calibration.source import printable
from sim.units import format_duration

MEASURED = "#0072b2"
FITTED = "#d55e00"

_DURATIONS = FuncFormatter(lambda seconds, _: format_duration(float(f"{seconds:.3g}")))


def draw_latencies(measured: Measured, fit: Fit, title: str) -> bytes:
    """A PNG of latency by percentile: the body, and the tail as far as the samples reach."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    body, tail = figure.subplots(1, 2)
    shares = np.linspace(0.005, 0.95, 400)
    _compare(body, "Body", (shares, measured.at(shares)), (shares, fit.at(shares)))
    body.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"p{share * 100:.0f}"))
    body.set(xlim=(0, 0.95), ylim=(0, None), ylabel="Latency")
    body.legend(["Measured", f"Fitted ({fit.kind})"], frameon=False, loc="upper left")

    rarity = np.geomspace(2, min(2 * measured.count, 1e7), 800)
    shares = 1 - 1 / rarity
    _compare(tail, "Tail", (rarity, measured.at(shares)), (rarity, fit.at(shares)))
    tail.set(xscale="log", yscale="log", ylabel="Latency (log scale)")
    ticks = [n for n in (2, *(10**power for power in range(1, 8))) if n <= rarity[-1]]
    tail.set_xticks(ticks, [f"p{100 - 100 / n:.8g}" for n in ticks])
    low, high = tail.get_ylim()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    tail.yaxis.set_major_locator(LogLocator(subs=list(steps)))
    for axes in (body, tail):
        axes.yaxis.set_major_formatter(_DURATIONS)
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel("Percentile")
    return _png(figure, title)


def draw_traffic(summary: LogSummary, title: str) -> bytes:
    """A PNG of a log's rate over time, its mix, and how often each key was asked for."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = figure.subplot_mosaic("rr;mk" if summary.key_counts else "r;m")

    rate = panels["r"]
    unit, seconds = next(
        (unit, seconds)
        for unit, seconds in (("Hours", 3600), ("Minutes", 60), ("Seconds", 1))
        if summary.span > 5 * seconds or seconds == 1
    )
    measured, fitted = (
        np.array([*profile, (summary.span, profile[-1][1])]).T / [[seconds], [1]]
        for profile in (summary.rates, summary.steps)
    )
    _compare(rate, "Rate", tuple(measured), tuple(fitted))
    for line in rate.lines:
        line.set_drawstyle("steps-post")
    rate.lines[0].set_linewidth(0.8)
    rate.set(xlabel=f"{unit} from the first request", ylabel="Requests per second", ylim=(0, None))
    rate.legend(["Measured", "Fitted"], frameon=False, ncols=2, loc=(0.78, 1))

    mix = panels["m"]
    rows = range(len(summary.mix))
    mix.barh(rows, [count / summary.count for count in summary.mix.values()], color=MEASURED)
    mix.set_yticks(rows, list(summary.mix), parse_math=False)
    mix.invert_yaxis()
    mix.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    mix.set_xlabel("Share of requests")
    _label(mix, "Mix")

    if summary.key_counts:
        curves = []
        for counts in (np.array(summary.key_counts), summary.fitted_key_counts()):
            ranks = np.unique(np.geomspace(1, len(counts), 500).round().astype(int))
            curves.append((ranks, counts[ranks - 1]))
        _compare(panels["k"], f"Keys (fitted: Zipf {summary.zipf:g})", *curves)
        panels["k"].set(xscale="log", yscale="log", xlabel="Rank of key", ylabel="Requests")
    return _png(figure, title)


def _compare(
    axes: Axes, title: str, measured: tuple[np.ndarray, ...], fitted: tuple[np.ndarray, ...]
) -> None:
    axes.plot(*measured, color=MEASURED, linewidth=2.5)
    axes.plot(*fitted, color=FITTED, linewidth=1.6, linestyle="--")
    axes.grid(alpha=0.25)
    _label(axes, title)


def _label(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)


def _png(figure: Figure, title: str) -> bytes:
    figure.suptitle(printable(title)[:110], parse_math=False)
    image = io.BytesIO()
    with warnings.catch_warnings():
        # A name in a script that the font lacks shows as boxes, which is warning enough.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return image.getvalue()
