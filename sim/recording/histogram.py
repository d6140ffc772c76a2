"""Durations binned by window, within 1% and exact at round numbers."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[Any]

# Wide enough to absorb the rounding of a clock that has run for days.
_SAME_WITHIN = 2e-10
_CELL_BITS = 42


class Scale:
    """Bins that alternate: exactly at a mark, then between it and the next.

    So a constant 50 ms reads as 50 ms, meets `<= 50ms` and misses `< 50ms`. The marks are the
    round numbers from 1 µs to 11 days, and whatever limits the SLOs name.
    """

    def __init__(self, limits: tuple[float, ...]) -> None:
        self._limits = limits
        digits = np.r_[1000:2000:10, 2000:5000:25, 5000:10000:50]
        round_numbers = [digits / 10.0**shift for shift in range(9, -3, -1)]
        marks = np.unique(np.concatenate([[0.0], *round_numbers, limits]))
        self.marks: Floats = marks[np.r_[True, np.diff(marks) > 4 * _SAME_WITHIN]]
        slack = np.maximum(_SAME_WITHIN, self.marks * 1e-12)
        self._tops = np.c_[self.marks + slack, np.r_[(self.marks - slack)[1:], np.inf]].ravel()
        between = np.r_[(self.marks[:-1] + self.marks[1:]) / 2, self.marks[-1]]
        self.values: Floats = np.c_[self.marks, between].ravel()
        # A float's leading bits point at or just below its bin, which spares a binary search.
        ends = np.array([_SAME_WITHIN, self.marks[-1]]).view(np.int64) >> _CELL_BITS
        self._first_cell = ends[0]
        cells = (np.arange(ends[0], ends[1] + 1) << _CELL_BITS).view(np.float64)
        self._guesses = np.searchsorted(self._tops, cells)

    def __reduce__(self) -> tuple[Any, ...]:
        return scale_with, (self._limits,)

    def bins(self, seconds: Floats) -> Integers:
        cells = (seconds.view(np.int64) >> _CELL_BITS) - self._first_cell
        bins: Integers = self._guesses.take(cells, mode="clip")
        beyond = np.flatnonzero(seconds > self._tops.take(bins))
        bins[beyond] = np.searchsorted(self._tops, seconds[beyond])
        return bins


@cache
def scale_with(limits: tuple[float, ...] = ()) -> Scale:
    return Scale(limits)


class Tally:
    """The durations of some span of time."""

    def __init__(self, scale: Scale, counts: Floats) -> None:
        self._scale = scale
        self._cumulative = counts.cumsum()
        self.count = int(self._cumulative[-1])

    def percentile(self, share: float, population: float | None = None) -> float:
        """By nearest rank. What `population` counts beyond the tally is infinite; none is NaN."""
        population = self.count if population is None else population
        if not population:
            return math.nan
        rank = max(1, math.ceil(share * population - 1e-7))
        if rank > self.count:
            return math.inf
        return float(self._scale.values[np.searchsorted(self._cumulative, rank)])

    def time_beyond(self, limit: float) -> float:
        """The seconds by which the durations pass `limit`, in all."""
        excess = (self._scale.values - limit).clip(min=0)
        return float(excess @ np.diff(self._cumulative, prepend=0))

    def within(self, limit: float, *, inclusive: bool) -> float:
        """How many lie below `limit`: exact at a mark, interpolated between marks."""
        index = int(self._scale.bins(np.array([limit]))[0])
        below = float(self._cumulative[index - 1]) if index else 0.0
        inside = float(self._cumulative[index]) - below
        if index % 2 == 0:
            return below + inside * inclusive
        marks = self._scale.marks
        return below + inside * float(np.interp(limit, marks, np.arange(len(marks))) % 1)


class Histogram:
    """Holds, for each window, only the bins that are in use."""

    def __init__(self, scale: Scale) -> None:
        self.scale = scale
        self._rows: dict[int, tuple[Integers, Integers]] = {}

    def add(self, window: int, bins: Integers) -> None:
        if earlier := self._rows.get(window):
            counts = np.bincount(bins, minlength=earlier[0][-1] + 1)
            counts[earlier[0]] += earlier[1]
        else:
            counts = np.bincount(bins)
        (used,) = counts.astype(bool).nonzero()
        counts = counts[used]
        self._rows[window] = used.astype(np.uint16), counts.astype(np.min_scalar_type(counts.max()))

    def weigh(self, weights: Sequence[int]) -> None:
        for window, (bins, counts) in self._rows.items():
            self._rows[window] = bins, counts.astype(np.int64) * weights[window]

    def rows(self, windows: range) -> list[tuple[Integers, Integers]]:
        return [self._rows[window] for window in windows if window in self._rows]


def tally(scale: Scale, histograms: Iterable[Histogram], windows: range) -> Tally:
    """Merge histograms, of several endpoints or runs, over some windows."""
    counts = np.zeros(len(scale.values))
    for histogram in histograms:
        for bins, added in histogram.rows(windows):
            counts[bins] += added
    return Tally(scale, counts)
