"""From a series in a file to a distribution that can be sampled."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim.calibration.series import MIN_SAMPLES, Series
from sim.calibration.source import Source, quote
from sim.calibration.table import UNITS, unit_named
from sim.units import format_duration

MAX_SECONDS = 86_400.0
TOLERANCE = 0.001
ROUGH = 1.25
"""A percentile is rough if the file allows it values that differ by more than this factor."""

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Bounds:
    """All that buckets or percentiles fix: a few points of the curve, and perhaps its mean."""

    shares: Floats
    seconds: Floats
    mean: float | None

    def of_mean(self) -> tuple[float, float]:
        widths = np.diff(self.shares)
        least, most = float(widths @ self.seconds[:-1]), float(widths @ self.seconds[1:])
        return self.mean or least, self.mean or most

    def at(self, shares: Floats) -> tuple[Floats, Floats]:
        """The least and the most that these quantiles can be, for shares between 0 and 1."""
        after = np.searchsorted(self.shares, shares - 1e-13)
        low, high = self.seconds[after - 1], self.seconds[after]
        if self.mean is not None:
            # Markov's inequality: only so many requests can be far from an end of their bucket.
            widths = np.diff(self.shares)
            above = max(self.mean - float(widths @ self.seconds[:-1]), 0)
            below = max(float(widths @ self.seconds[1:]) - self.mean, 0)
            most = low + above / np.maximum(self.shares[after] - shares, 1e-15)
            if below < math.inf:
                low = np.maximum(low, high - below / (shares - self.shares[after - 1]))
            high = np.minimum(high, most)
        return np.where(np.isclose(self.shares[after], shares, 0, 1e-13), high, low), high


@dataclass(frozen=True)
class Measured:
    """Latencies as an inverse CDF: straight lines between `quantiles`, each (share, seconds)."""

    quantiles: list[tuple[float, float]]
    count: int | None
    """None where the file does not say."""
    series: str
    notes: list[str]
    bounds: Bounds | None = None
    """Given only where the file leaves the curve rough."""

    @property
    def sample_size(self) -> int:
        """What a fit is judged by: enough for a p99, where the count is not known."""
        return self.count or 1000

    @property
    def mean(self) -> float:
        shares, seconds = np.array(self.quantiles).T
        return float(np.trapezoid(seconds, shares))

    def at(self, shares: Floats) -> Floats:
        """The latency below which each of these shares of the requests falls."""
        known, seconds = np.array(self.quantiles).T
        return np.asarray(np.interp(shares, known, seconds))


def measure(source: Source, series: Series, unit: str | None) -> Measured:
    """Checks that a series can support a distribution, and builds it."""
    count = series.count
    if series.mostly_failed:
        raise source.error(f"{series.failures} Measure again while the service is healthy.")
    if series.counted and count < MIN_SAMPLES:
        raise source.error(
            f"{quote(series.name)} has too few samples to fit: {count}. It takes {MIN_SAMPLES} "
            "for a median, and about 1,000 for a p99."
        )
    scale = UNITS[_settle_unit(source, series, unit)]
    if series.points:
        shares, values = np.array(series.points).T
    else:
        # Each sample sits in the middle of its share, so the line's area is the exact mean.
        values = np.pad(np.sort(series.samples), 1, mode="edge")
        shares = np.concatenate(([0], (np.arange(count) + 0.5) / count, [1]))
    values = values * scale
    if not (np.all(values >= 0) and np.all(values <= MAX_SECONDS)):
        raise source.error(
            f"{quote(series.name)} has values that are negative or longer than a day. "
            "Check the series and its unit."
        )
    if not (np.all(np.diff(values) >= 0) and np.all(np.diff(shares) > 0)):
        raise source.error(f"the percentiles of {quote(series.name)} do not rise in order.")
    if np.interp(0.5, shares, values) < 1e-12:
        raise source.error(f"half or more of {quote(series.name)} is 0. Use a finer timer.")

    notes = source.notes + series.notes + _caveats(series, count)
    bounds = None
    if series.points:
        mean = series.mean * scale if series.mean and 0 < series.mean < math.inf else None
        ceiling = math.inf if series.open_ended else values[-1]
        bounds = Bounds(shares, np.append(values[:-1], ceiling), mean)
        if roughness := _roughness(bounds):
            notes.insert(0, roughness)
        else:
            bounds = None
        shares, values = _interpolate(shares, values, mean, count or 1000)
        if mean and abs(error := float(np.trapezoid(values, shares)) / mean - 1) > 0.03:
            notes.append(f"These percentiles give a mean {error:+.0%} from the file's.")
    quantiles = simplify(shares, values, TOLERANCE)
    return Measured(quantiles, count if series.counted else None, series.name, notes, bounds)


def rounded(value: float, digits: int = 3) -> float:
    """To so many significant digits."""
    return float(f"{value:.{digits}g}")


def format_range(low: float, high: float) -> str:
    start, end = (format_duration(rounded(x)) for x in (low, min(high, MAX_SECONDS)))
    if high == math.inf:
        return f"{start} or more"
    return start if start == end else f"{start} to {end}"


def simplify(shares: Floats, values: Floats, tolerance: float) -> list[tuple[float, float]]:
    """A few of the points, whose line passes within a relative `tolerance` of all the others."""
    floor = float(np.interp(0.5, shares, values)) / 100
    kept = {0, len(shares) - 1}
    spans = [(0, len(shares) - 1)]
    while spans:
        first, last = spans.pop()
        inside = slice(first, last + 1)
        line = np.interp(shares[inside], shares[[first, last]], values[[first, last]])
        gaps = np.abs(line - values[inside])
        misses = gaps > tolerance * np.maximum(values[inside], floor)
        if misses.any():
            split = first + int(np.argmax(gaps * misses))
            kept.add(split)
            spans += [(first, split), (split, last)]
    return [(float(shares[index]), float(values[index])) for index in sorted(kept)]


def bisect(too_low: Callable[[float], bool], low: float, high: float) -> float:
    """Where `too_low` turns false, to a millionth of the range."""
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if too_low(middle) else (low, middle)
    return high


def _roughness(bounds: Bounds) -> str | None:
    percents = np.array([50, 75, 90, 99])
    rough = [
        f"p{percent} {format_range(low, high)}"
        for percent, low, high in zip(percents, *bounds.at(percents / 100), strict=True)
        if high > ROUGH * low
    ]
    if not rough:
        return None
    shape = (
        "shaped to keep the file's mean"
        if bounds.mean
        else "an estimate, and so is the mean, which the file does not state"
    )
    return (
        f"This fit is rough. The file allows {', '.join(rough)}. Between its few points the curve "
        f"is {shape}. For a closer fit, record single requests, or more buckets or percentiles."
    )


def _interpolate(
    shares: Floats, values: Floats, mean: float | None, count: int
) -> tuple[Floats, Floats]:
    """A likely curve through the points, with this mean if there is one.

    A straight line from a p95 of 9 ms to a p98 of 2 s invents a great many slow requests. So each
    gap is filled with a piece of a lognormal. The whole is then tilted exponentially to the mean,
    so that the widest gaps, of which least is known, bend the most.
    """
    if len(shares) > 1000:
        shares, values = np.array(simplify(shares, values, TOLERANCE / 10)).T
    # Shares within each gap, closer together towards its ends.
    inner = np.append(0, 1 / (1 + np.exp(-np.sinh(np.linspace(-3.3, 3.3, 81)))))
    grid = shares[:-1, None] + np.diff(shares)[:, None] * inner
    low, rises = values[:-1, None], np.diff(values)[:, None]

    def score(shares: Floats) -> Floats:
        """In proportion to the normal score, by Tukey's approximation."""
        return np.asarray((shares + 0.5 / count) ** 0.14 - (1 - shares + 0.5 / count) ** 0.14)

    along = (score(grid) - score(grid[:, :1])) / np.maximum(np.diff(score(shares)), 1e-15)[:, None]
    growth = np.maximum(np.log1p(rises / np.maximum(low, 1e-15)), 1e-9)
    base = np.where(low > 0, np.expm1(along * growth) / np.expm1(growth), inner)
    base = np.clip(base, 1e-12, 1 - 1e-12)
    grid = np.append(grid, 1)

    def curve(tilt: float) -> Floats:
        decay = np.maximum(abs(math.sinh(tilt)) * rises / values[-1], 1e-9)
        heights = -np.log1p((base if tilt < 0 else 1 - base) * np.expm1(-decay)) / decay
        heights = (heights if tilt < 0 else 1 - heights) * (inner > 0)
        return np.append(low + rises * heights, values[-1])

    def too_low(tilt: float) -> bool:
        return float(np.trapezoid(curve(tilt), grid)) < (mean or 0)

    tilted = curve(bisect(too_low, -20, 20) if mean else 0)
    grid, first = np.unique(grid, return_index=True)
    return grid, np.maximum.accumulate(tilted[first])


def _settle_unit(source: Source, series: Series, unit: str | None) -> str:
    how = f"with --unit, or `unit:` in a scenario: {', '.join(UNITS)}"
    if unit is None:
        if series.unit is None:
            raise source.error(f"the file states no unit. Choose one {how}")
        if series.unit_by:
            series.notes.append(
                f"The unit is taken to be {series.unit}, as {series.unit_by} writes it. If it is "
                f"not, choose one {how}."
            )
        return series.unit
    given = unit_named(unit)
    if given is None:
        raise source.error(f"{quote(unit)} is not a unit. Choose one {how}")
    if series.unit not in (None, given) and not series.unit_by:
        raise source.error(f"the file is in {series.unit}, not {given}. Leave the unit out.")
    return given


def _caveats(series: Series, count: int) -> list[str]:
    if not series.counted:
        return ["The file does not say how many requests this covers. A p99 takes about 1,000."]
    notes = []
    if series.left_out:
        notes.append(
            f"{series.left_out:,} of {series.requests:,} requests failed and are left out."
        )
    if included := series.failed - series.left_out:
        why = "the file does not set them apart" if series.points else "they got a 4xx reply"
        notes.append(f"{included:,} failed requests are included, because {why}.")
    if count < 1000:
        notes.append(f"{count:,} samples say little beyond p{100 - 1000 / count:.0f}.")
    return notes
