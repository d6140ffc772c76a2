"""Lines that may be infinite, and the limits that they are held to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from sim.report.canvas import Plot
from sim.report.scales import Scale
from sim.report.style import DASHED, LIMIT, LIMIT_SHADE, LineStyle

LIMIT_LOOK = LineStyle("SLO limit", LIMIT, DASHED)
_LANE = 5


@dataclass(frozen=True)
class Line:
    """A value for each stretch between two `edges`."""

    look: LineStyle
    edges: np.ndarray
    values: np.ndarray
    unserved: np.ndarray
    """The stretches to mark in the band above the plot: all infinite ones, and perhaps more."""


def band_height(lines: Sequence[Line]) -> int:
    """The room to leave above a plot for what is infinite."""
    lanes = sum(bool(line.unserved.any()) for line in lines)
    return max(lanes * _LANE + 6, 16) + 8 if lanes else 0


def describe_overlaps(lines: Sequence[Line], up: Scale) -> list[str]:
    """Says which lines hide one another, unless they are flat."""
    groups: list[tuple[np.ndarray, list[str]]] = []
    for line in lines:
        heights = up.share(line.values) + np.isinf(line.values)
        for other, labels in groups:
            if other.shape == heights.shape and np.allclose(other, heights, 0, 0.02, True):
                labels.append(line.look.label)
                break
        else:
            groups.append((heights, [line.look.label]))
    return [
        "The lines coincide." if len(groups) == 1 else f"{' and '.join(labels)} coincide."
        for heights, labels in groups
        if len(labels) > 1 and (len(groups) == 1 or len(labels) < 4) and np.nanstd(heights) > 0.02
    ]


def draw_lines(plot: Plot, lines: Sequence[Line], band_label: str) -> None:
    """Each line with infinite values has a lane in a band above the plot, and rises to it."""
    canvas, band = plot.canvas, band_height(lines)
    lanes = sum(bool(line.unserved.any()) for line in lines)
    middle = plot.top - band / 2 - 4
    if band:
        canvas.box(plot.left, plot.top - band, plot.right - plot.left, band - 8, LIMIT_SHADE)
        canvas.text(plot.left - 5, middle, band_label, LIMIT, ha="right", size=11)
    free_lanes = count(middle - (lanes - 1) * _LANE / 2, _LANE)
    placed = [(line, next(free_lanes) if line.unserved.any() else middle) for line in lines]
    for line, lane in sorted(placed, key=lambda pair: not pair[0].look.faint):
        edges = plot.x(line.edges)
        xs = (edges[:-1] + edges[1:]) / 2
        ys = np.where(np.isinf(line.values), lane, plot.y(line.values))
        # The first is wider, so that it still shows where another lies on top of it.
        width = 1 if line.look.faint else 2.4 if line is lines[0] and len(lines) > 1 else 1.5
        width *= 0.75 if edges[1] - edges[0] < 2 else 1
        canvas.line(xs, ys, line.look, width, alpha=0.55 if line.look.faint else 1)
        known = np.r_[False, ~np.isnan(ys), False]
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        _dashes(plot, edges, ys, alone, line.look, 2.5)
        _dashes(plot, edges, np.full(len(xs), lane), line.unserved, line.look, _LANE - 1)


def _dashes(
    plot: Plot, edges: np.ndarray, ys: np.ndarray, where: np.ndarray, look: LineStyle, width: float
) -> None:
    """A level stroke, never too short to see, across each run of stretches."""
    starts, ends = np.flatnonzero(np.diff(np.r_[0, where, 0])).reshape(-1, 2).T
    if starts.size:
        gaps = np.full(starts.size, np.nan)
        xs = np.c_[edges[starts], np.maximum(edges[ends], edges[starts] + 2), gaps]
        levels = np.c_[ys[starts], ys[starts], gaps]
        plot.canvas.line(xs.ravel(), levels.ravel(), replace(look, dashes=()), width)
