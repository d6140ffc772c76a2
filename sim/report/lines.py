"""Lines that may be infinite, and the limits that they are held to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count

import numpy as np
from matplotlib.axes import Axes

from sim.report.axes import above, box, line, shares, write
from sim.report.style import DASHED, LIMIT, LIMIT_SHADE, LineStyle
from sim.results.wording import show

LIMIT_LOOK = LineStyle("SLO limit", LIMIT, DASHED)
_LANE = 5
_shown = lru_cache(maxsize=10_000)(show)


@dataclass(frozen=True)
class Line:
    """A value for each stretch between two `edges`."""

    look: LineStyle
    edges: np.ndarray
    values: np.ndarray
    unserved: np.ndarray
    """The stretches to mark in the band above the plot: all infinite ones, and perhaps more."""

    def texts(self, places: np.ndarray, unit: str) -> list[str]:
        """Its figure at each place, or nothing beyond its ends."""
        figures = [
            _shown(value, unit) + ", some unserved" * (unserved and value != np.inf)
            for value, unserved in zip(self.values.tolist(), self.unserved.tolist(), strict=True)
        ]
        figures = ["", *figures, ""]
        return [figures[index] for index in np.searchsorted(self.edges, places)]


def band_height(lines: Sequence[Line]) -> int:
    """The room to leave above a plot for what is infinite."""
    lanes = sum(bool(each.unserved.any()) for each in lines)
    return max(lanes * _LANE + 6, 16) + 8 if lanes else 0


def draw_band(axes: Axes, height: int, label: str) -> None:
    box(axes, axes.get_xlim(), (above(axes, 8), above(axes, height)), LIMIT_SHADE)
    write(axes, -0.007, above(axes, height / 2 + 4), label, LIMIT, ha="right")


def describe_overlaps(lines: Sequence[Line], log: bool) -> list[str]:
    """Says which lines hide one another, unless they are flat."""
    heights = [np.log(each.values) if log else each.values for each in lines]
    known = np.concatenate(heights)
    near = 0.02 * np.ptp(known[np.isfinite(known)]) if np.isfinite(known).any() else 0
    groups: list[tuple[np.ndarray, list[str]]] = []
    for each, ours in zip(lines, heights, strict=True):
        for other, labels in groups:
            if other.shape == ours.shape and np.allclose(other, ours, 0, near, True):
                labels.append(each.look.label)
                break
        else:
            groups.append((ours, [each.look.label]))
    return [
        "The lines coincide." if len(groups) == 1 else f"{' and '.join(labels)} coincide."
        for ours, labels in groups
        if len(labels) > 1 and (len(groups) == 1 or len(labels) < 4)
        if np.nanmax(ours) > np.nanmin(ours) + 2 * near
    ]


def draw_lines(axes: Axes, lines: Sequence[Line], band_label: str) -> None:
    """Each line with infinite values has a lane in a band above the plot, and rises to it."""
    band, lanes = band_height(lines), sum(bool(each.unserved.any()) for each in lines)
    if band:
        draw_band(axes, band, band_label)
    free_lanes = count(band / 2 + 4 + (lanes - 1) * _LANE / 2, -_LANE)
    placed = [(each, above(axes, next(free_lanes)) if each.unserved.any() else 1) for each in lines]
    for each, lane in sorted(placed, key=lambda pair: not pair[0].look.faint):
        look, edges = each.look, shares(axes.xaxis, each.edges)
        ys = np.where(np.isinf(each.values), lane, shares(axes.yaxis, each.values))
        # The first is wider, so that it still shows where another lies on top of it.
        width = 1.2 if look.faint else 2.4 if each is lines[0] and len(lines) > 1 else 1.6
        width *= 0.75 if len(ys) > 300 else 1
        xs, alpha = (edges[:-1] + edges[1:]) / 2, 0.6 if look.faint else 1
        line(axes, xs, ys, look, width, alpha=alpha, transform=axes.transAxes)
        known = np.r_[False, ~np.isnan(ys), False]
        strokes(axes, edges, ys, known[1:-1] & ~known[:-2] & ~known[2:], look, 2.5)
        strokes(axes, edges, np.full(len(xs), lane), each.unserved, look, _LANE - 1)


def strokes(
    axes: Axes, edges: np.ndarray, ys: np.ndarray, where: np.ndarray, look: LineStyle, width: float
) -> None:
    """A level stroke, never too short to see, across each run of stretches. In axes' shares."""
    if where.any():
        starts, ends = np.flatnonzero(np.diff(np.r_[0, where, 0])).reshape(-1, 2).T
        gaps = np.full(starts.size, np.nan)
        xs = np.c_[edges[starts], np.maximum(edges[ends], edges[starts] + 0.004), gaps]
        levels = np.c_[ys[starts], ys[starts], gaps]
        line(axes, xs.ravel(), levels.ravel(), look, width, transform=axes.transAxes)
