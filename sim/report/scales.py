"""Axes' ranges, and round values to label along them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sim.results.wording import show
from sim.units import format_value

_CLOCK_STEPS = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200)


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    log: bool = False

    def share(self, values: ArrayLike) -> Any:
        """How far along the axis each value lies. What is beyond an end lies at that end."""
        points = np.r_[self.low, self.high, np.ravel(np.clip(values, self.low, self.high))]
        points = np.log(points) if self.log else points
        shares = (points[2:] - points[0]) / (points[1] - points[0])
        return shares.reshape(np.shape(values))


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(n * power for n in (1, 2, 2.5, 5, 10) if n * power >= least * (1 - 1e-9))


def _finite(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values, float)
    return np.extract(np.isfinite(array), array)


def linear(values: ArrayLike, unit: str, steps: int = 4, *, from_zero: bool = True) -> Scale:
    """Covers the finite values, and ends on ticks."""
    known = _finite(values)
    high = float(known.max(initial=0)) or 1.0
    low = 0.0 if from_zero or not known.size or known.min() == high else float(known.min())
    shown = 8 if unit == "bits" else 1
    step = _round_step(shown * max(high - low, high * 1e-7) / steps) / shown
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [n * step for n in range(first, max(last, first + 1) + 1)]
    return Scale(ticks[0], ticks[-1], [(t, show(t, unit) if t else "0") for t in ticks])


def logarithmic(values: ArrayLike, unit: str) -> Scale:
    """Covers the positive, finite values, of which there must be one."""
    known = _finite(values)
    low, high = float(known[known > 0].min()) / 1.2, float(known.max()) * 1.2
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    multiples = (1,) if high > 2000 * low else (1, 3) if high > 40 * low else (1, 2, 5)
    ticks = [t for p in powers for n in multiples if low <= (t := n * 10.0**p) <= high]
    ticks = ticks[:: len(ticks) // 8 + 1]
    return Scale(low, high, [(tick, format_value(tick, unit)) for tick in ticks], log=True)


def fitting(values: ArrayLike, unit: str) -> Scale:
    """Logarithmic for durations far apart, close up for shares near 100%, or else from zero."""
    known = _finite(values)
    if known.size and unit == "seconds" and known.max() > 20 * known.min() > 0:
        return logarithmic(known, unit)
    nearly_all = bool(known.size) and unit == "fraction" and known.min() > 0.9
    return linear(known, unit, from_zero=not nearly_all)


def clock(duration: float, steps: int) -> Scale:
    """The time of a run, in the seconds that SLOs use unless it is long."""
    least = duration / steps
    step = next((s for s in _CLOCK_STEPS if s >= least), 86400 * math.ceil(least / 86400))
    size, unit = (3600, "h") if step >= 3600 else (60, "min") if duration > 900 else (1, "s")
    exact = _round_step(least) if least < 1 else step
    ticks = [n * exact for n in range(int(duration / exact + 1e-9) + 1)]
    return Scale(0, duration, [(tick, f"{tick / size:g}{unit}") for tick in ticks])


def percentiles(highest: float) -> Scale:
    """For a tail: the position of a share is 1 / (1 − share), so each nine gets equal room."""
    rarest = max(1 / (1 - highest), 10)
    ticks = [n for n in (2, *(10**power for power in range(1, 8))) if n <= rarest * 1.001]
    return Scale(2, rarest, [(n, f"p{100 - 100 / n:.8g}") for n in ticks], log=True)
