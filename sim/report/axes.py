"""What all charts do to their Matplotlib axes: ranges, labels in our units, and marks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import FixedFormatter, FixedLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from sim.report.style import FONT_SIZE, PAPER, LineStyle, text_width
from sim.results.wording import show
from sim.text import printable

WIDTH, PHONE_WIDTH, MARGIN = 600, 250, 16
"""In pixels: of the axes, as drawn and as a phone shows them; and the room on their right."""
_CLOCK_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600)
_DAY = 86400
_CLOCK_UNITS = ((_DAY, "d"), (3600, "h"), (60, "min"), (1, "s"))
_LONG_RUN = 900
"""Up to this duration, times are in the seconds that SLOs and events tend to use."""


def set_scale(
    axis: Axis, low: float, high: float, ticks: Sequence[tuple[float, str]] = (), log: bool = False
) -> None:
    if (axis.get_scale() == "log") != log:
        axis.axes.set(**{f"{axis.axis_name}scale": "log" if log else "linear"})  # type: ignore[attr-defined]
    (axis.axes.set_xlim if axis is axis.axes.xaxis else axis.axes.set_ylim)(low, high)
    axis.set_major_locator(FixedLocator([place for place, _ in ticks]))
    axis.set_major_formatter(FixedFormatter([printable(label) for _, label in ticks]))
    axis.set_minor_locator(NullLocator())


def _finite(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return np.extract(np.isfinite(array), array)


def round_ticks(low: float, high: float, unit: str, steps: int = 4) -> list[tuple[float, str]]:
    """From at or below `low` to at or above `high`."""
    shown = 8 if unit == "bits" else 1
    locator = MaxNLocator(steps, steps=[1, 2, 2.5, 5, 10])
    ticks = np.divide(locator.tick_values(shown * low, shown * high), shown).round(12).tolist()
    return [(tick, show(tick, unit) if tick else "0") for tick in ticks]


def linear(axis: Axis, values: ArrayLike, unit: str, *, from_zero: bool = True) -> None:
    """Covers the finite values, and ends on ticks."""
    known = _finite(values)
    high = float(known.max(initial=0)) or 1.0
    low = 0.0 if from_zero or not known.size or known.min() == high else float(known.min())
    ticks = round_ticks(min(low, high * (1 - 1e-7)), high, unit)
    set_scale(axis, ticks[0][0], ticks[-1][0], ticks)


def logarithmic(axis: Axis, values: ArrayLike, unit: str) -> None:
    """Covers the positive, finite values, of which there must be one."""
    known = _finite(values)
    low, high = float(known[known > 0].min()) / 1.2, float(known.max()) * 1.2
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    multiples = (1,) if high > 400 * low else (1, 3) if high > 40 * low else (1, 2, 5)
    ticks = [t for p in powers for n in multiples if low <= (t := n * 10.0**p) <= high]
    set_scale(axis, low, high, [(t, show(t, unit)) for t in ticks[:: len(ticks) // 8 + 1]], True)


def needs_log(values: ArrayLike, unit: str) -> bool:
    known = _finite(values)
    return bool(known.size and unit == "seconds" and known.max() > 20 * known.min() > 0)


def fitting(axis: Axis, values: ArrayLike, unit: str) -> None:
    """Logarithmic for durations far apart, close up for shares near 100%, or else from zero."""
    if needs_log(known := _finite(values), unit):
        logarithmic(axis, known, unit)
    else:
        linear(axis, known, unit, from_zero=unit != "fraction" or known.min(initial=1) <= 0.9)


def clock_time(moment: float, duration: float) -> str:
    """Such as `75s` in a short run, and `2d 4h` in a long one."""
    if duration <= _LONG_RUN:
        return f"{moment:.6g}s"
    parts, moment = [], round(moment, 3)
    for size, unit in _CLOCK_UNITS[duration < 2 * _DAY :]:
        count, moment = divmod(moment, size) if size > 1 else (moment, 0)
        parts += [f"{count:g}{unit}"] * bool(count)
    return " ".join(parts) or "0"


def clock(axis: Axis, duration: float) -> None:
    least = duration / 8
    days = _DAY * math.ceil(least / _DAY) if least > _DAY / 2 else _DAY / 2
    step = next((each for each in _CLOCK_STEPS if each >= least), days)
    step = round_ticks(0, duration, "number", 8)[1][0] if least < 1 else step
    times = [n * step for n in range(int(duration / step + 1e-9) + 1)]
    # One unit for all: `90min` stands better between its neighbours than `1h 30min`.
    units = _CLOCK_UNITS if duration > _LONG_RUN else ()
    size, unit = next((each for each in units if step >= each[0]), (1, "s"))
    set_scale(axis, 0, duration, [(time, f"{time / size:g}{unit}") for time in times])


def percentile_name(rarity: float) -> str:
    """`p99` for one in 100."""
    return f"p{round(100 - 100 / rarity, max(1, math.ceil(math.log10(rarity)))):.10g}"


def percentiles(axis: Axis, rarest: float) -> None:
    """For a tail: the place of a share is 1 / (1 − share), so each nine gets equal room."""
    rarest = max(rarest, 10)
    ticks = [n for n in (2, *(10**power for power in range(1, 8))) if n <= rarest * 1.001]
    set_scale(axis, 2, rarest, [(n, percentile_name(n)) for n in ticks], log=True)


def shares(axis: Axis, values: ArrayLike) -> np.ndarray:
    """How far along the axis each value lies. What is beyond an end lies at that end."""
    ends = axis.get_view_interval()
    places = axis.get_transform().transform(np.r_[ends, np.clip(values, min(ends), max(ends))])
    return np.asarray((places[2:] - places[0]) / (places[1] - places[0]))


def above(axes: Axes, pixels: float) -> float:
    """The share of the axes' height that lies so far above their top."""
    return 1 + pixels / axes.bbox.height


def line(
    axes: Axes, xs: ArrayLike, ys: ArrayLike, look: LineStyle, width: float = 1.6, **style: Any
) -> None:
    """Or points, if the look has a marker. NaN breaks a line."""
    if look.marker:
        style = {"marker": look.marker, "linestyle": "", "markeredgecolor": PAPER} | style
    elif look.dashes:
        style["linestyle"] = (0, look.dashes)
    style.setdefault("transform", axes.transData)
    axes.add_artist(Line2D(xs, ys, color=look.colour, linewidth=width, gid=look.group, **style))


def box(
    axes: Axes, xs: Sequence[float], heights: Sequence[float], colour: str, **style: Any
) -> None:
    """Behind the lines. `heights` are shares of the axes' own."""
    corner, size = (xs[0], heights[0]), (xs[1] - xs[0], heights[1] - heights[0])
    style |= {"transform": axes.get_xaxis_transform(), "linewidth": 0, "zorder": 0.4}
    axes.add_artist(Rectangle(corner, *size, facecolor=colour, **style))


def anchor(x: float, words: str) -> str:
    """How to align a name at this share of the width, so that it fits on a phone too."""
    room, length = (1 - x) * PHONE_WIDTH + MARGIN, text_width(words)
    return "left" if length < room else "center" if length < 2 * room else "right"


def write(axes: Axes, x: float, y: float, words: str, colour: str, **style: Any) -> None:
    """At shares of the axes' width and height. Of texts that would overlap, the first is kept."""
    y -= 0.35 * FONT_SIZE / axes.bbox.height
    axes.text(x, y, printable(words), color=colour, transform=axes.transAxes, **style)
