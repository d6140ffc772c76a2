"""Predicted against measured, as a PNG."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sim.report import axes as marks
from sim.report import style
from sim.report.drawing import drawing
from tests.validation.judge import TARGETS
from tests.validation.measure import EXPERIMENTS

_COLOURS = (
    style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.VERMILION, style.SKY,
    style.CHARCOAL, "#7b3fbf", "#b5bd00", style.RULE, "#8c564b",
)  # fmt: skip
_COLOUR_OF = dict(zip(EXPERIMENTS, _COLOURS, strict=True))
_SCATTERS = {
    "Latency: p50 and p99": ["served_p99", "served_p50", "peak_p99"],
    "Throughput": [name for name, target in TARGETS.items() if target.unit == "per_second"],
    "Shares: served, hit and others": [n for n, t in TARGETS.items() if t.unit == "fraction"],
}
# The cases whose lines are drawn, and the second at which each is labelled.
_WAVES, _STORMS = {"fixed": 16, "jitter": 2}, {"no_retries": 20, "retries": 20}
_SERIES = {
    "Expiry wave: store queries": ("cache_expiry", "store_queries", "per_second", _WAVES),
    "Expiry wave: p99": ("cache_expiry", "p99", "seconds", _WAVES),
    "After a pause: served": ("retry_storm", "served", "per_second", _STORMS),
}
_NOTE = (
    "Above: each dot is one figure of one case, and the band is the target (for latency, that of"
    " p99).\nBelow: means over runs; real servers in colour, the simulation dashed."
)


def png(measured, simulated, figures):
    """`simulated` holds the runs of each experiment's each case."""
    with drawing():
        figure = Figure((11, 8.6), layout="constrained")
        top, bottom = figure.subplots(2, 3)
        for axes, (title, names) in zip(top, _SCATTERS.items(), strict=True):
            axes.set_title(title, loc="left", weight="bold", size=11, pad=14)
            if dots := [each for each in figures if each.judged and each.name in names]:
                _scatter(axes, dots, TARGETS[names[0]])
        for axes, (title, (name, series, unit, cases)) in zip(bottom, _SERIES.items(), strict=True):
            axes.set_title(title, loc="left", weight="bold", size=11, pad=14)
            if name in measured:
                real = [_mean(measured[name]["cases"][case]["runs"], series) for case in cases]
                predicted = [_mean(simulated[name, case], series) for case in cases]
                _lines(axes, real, predicted, unit, _COLOUR_OF[name])
                for (case, second), curve in zip(cases.items(), real, strict=True):
                    place = (second, max(curve[second : second + 12]))
                    axes.annotate(
                        case.replace("_", " "), place, (10, 6), textcoords="offset points"
                    )
        key = [Patch(color=_COLOUR_OF[name], label=name.replace("_", " ")) for name in measured]
        title = "Predictions against real nginx, Redis, PostgreSQL and cgroups"
        heading = {"title": title, "title_fontproperties": {"size": 15, "weight": "bold"}}
        figure.legend(handles=key, loc="outside upper left", ncols=6, frameon=False, **heading)
        figure.supxlabel(_NOTE, size=11, color=style.MUTED)
        figure.savefig(image := io.BytesIO(), dpi=144, metadata={"Software": "Windtunnel"})
    return image.getvalue()


def _mean(runs, series):
    return np.mean([run["series"][series] for run in runs], axis=0)


def _scatter(axes, dots, target):
    real, simulated = np.array([(each.real, each.simulated) for each in dots]).T
    scale = marks.logarithmic if target.unit == "seconds" else marks.linear
    for axis in (axes.xaxis, axes.yaxis):
        scale(axis, np.r_[real, simulated], target.unit)
    xs = np.linspace(*axes.get_xlim(), 400)
    for side in (-1, 1):
        axes.plot(xs, xs + side * (target.share * xs + target.amount), color=style.RULE, lw=0.8)
    colours = [_COLOUR_OF[each.experiment] for each in dots]
    axes.scatter(real, simulated, 18, colours, zorder=3, clip_on=False)
    axes.set(xlabel="real", ylabel="simulated")


def _lines(axes, real, predicted, unit, colour):
    seconds = np.arange(len(real[0])) + 0.5
    marks.clock(axes.xaxis, len(seconds))
    marks.linear(axes.yaxis, [*real, *predicted], unit)
    axes.plot(seconds, np.transpose(real), color=colour, lw=2.6)
    axes.plot(seconds, np.transpose(predicted), color=style.INK, lw=1, dashes=(3, 2))
