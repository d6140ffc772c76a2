"""From a series in a file to a distribution that can be sampled."""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from sim.calibration.source import Source, listing, quote
from sim.calibration.table import UNITS, unit_named

MIN_SAMPLES = 30
MAX_SAMPLES = 10_000_000
MAX_SECONDS = 86_400.0
TOLERANCE = 0.001
CHOOSE_SERIES = "with --series, or `series:` in a scenario"

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Measured:
    """Latencies as an inverse CDF: straight lines between `quantiles`, each (share, seconds)."""

    quantiles: list[tuple[float, float]]
    count: int
    series: str
    notes: list[str]

    @property
    def mean(self) -> float:
        shares, seconds = np.array(self.quantiles).T
        return float(np.trapezoid(seconds, shares))

    def at(self, shares: Floats) -> Floats:
        """The latency below which each of these shares of the requests falls."""
        known, seconds = np.array(self.quantiles).T
        return np.asarray(np.interp(shares, known, seconds))


@dataclass
class Series:
    """What a file says of one latency, in the file's unit: raw `samples`, or else `points`."""

    name: str
    unit: str | None
    samples: "array[float]" = field(default_factory=lambda: array("d"))
    points: list[tuple[float, float]] = field(default_factory=list)
    mean: float | None = None
    requests: int = 0
    failed: int = 0
    notes: list[str] = field(default_factory=list)

    def record(self, value: float, status: str = "", failed: bool = False) -> None:
        """Adds a request. An application's own refusal (404, 409) is a real latency, and stays."""
        refusal = len(status) == 3 and status[0] == "4" and status not in ("408", "429", "499")
        failed = failed or status == "0" or (len(status) == 3 and status[0] in "45")
        self.requests += 1
        self.failed += failed
        if refusal or not failed:
            self.samples.append(value)

    @property
    def mostly_failed(self) -> bool:
        return self.failed * 2 > self.requests


def choose(source: Source, names: Iterable[str], wanted: str | None) -> str:
    """The one series that `wanted` names in whole or in part, or the only one there is."""
    names = list(names)

    def plain(name: str) -> str:
        return re.sub(r"""["'\s]""", "", name).casefold()

    found = (
        [name for name in names if name == wanted]
        or [name for name in names if plain(name) == plain(wanted or "")]
        or [name for name in names if plain(wanted or "") in plain(name)]
    )
    if len(found) == 1:
        return found[0]
    if not names:
        raise source.error("it holds no latencies.")
    if not found:
        problem = f"no series is called {quote(wanted or '')}"
    elif wanted:
        problem = f"{len(found)} series match {quote(wanted)}"
    else:
        problem = f"it holds {len(found)} series"
    shown = found or names
    families = list(dict.fromkeys(name.partition("{")[0] for name in shown))
    if len(shown) > 12 and len(families) > 1:
        shown = families
    raise source.error(f"{problem}. Choose one {CHOOSE_SERIES}: {listing(shown)}")


def choose_part(source: Source, parts: dict[str, Series], whole: str, wanted: str | None) -> Series:
    """Like `choose`, for a file in which the series `whole` pools the others and is the default."""
    series = parts[choose(source, parts, wanted or (whole if whole in parts else None))]
    others = [
        name
        for name, part in parts.items()
        if part is not series and not part.mostly_failed and part.requests >= MIN_SAMPLES
    ]
    if series.mostly_failed and others:
        raise source.error(
            f"{_failures(series)} Choose another series {CHOOSE_SERIES}: {listing(others)}"
        )
    if not wanted and any(parts[name].requests != series.requests for name in others):
        series.notes.append(
            f"This pools every request in the file. Choose another series {CHOOSE_SERIES}: "
            + listing(others)
        )
    return series


def measure(source: Source, series: Series, unit: str | None) -> Measured:
    """Checks that a series can support a distribution, and builds it."""
    count = series.requests if series.points else len(series.samples)
    if series.mostly_failed:
        raise source.error(f"{_failures(series)} Measure again while the service is healthy.")
    if count < MIN_SAMPLES:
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

    notes = series.notes + _caveats(series, count)
    if series.mean and 0 < (stated := series.mean * scale) < math.inf:
        shares, values = _bend_to_mean(shares, values, stated)
        if abs(error := float(np.trapezoid(values, shares)) / stated - 1) > 0.03:
            notes.append(f"These percentiles give a mean {error:+.0%} from the one in the file.")
    return Measured(simplify(shares, values, TOLERANCE), count, series.name, notes)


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


def rising(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Parts points with equal shares by a hair, so that a jump in latency stays a jump."""
    parted = list(points)
    for index in reversed(range(len(parted) - 1)):
        if points[index][0] == points[index + 1][0]:
            parted[index] = (parted[index + 1][0] - 1e-12, parted[index][1])
    return parted


def bisect(too_low: Callable[[float], bool], low: float, high: float) -> float:
    """Where `too_low` turns false, to a millionth of the range."""
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if too_low(middle) else (low, middle)
    return high


def _bend_to_mean(shares: Floats, values: Floats, mean: float) -> tuple[Floats, Floats]:
    """Puts a knee between each two points, so that the curve keeps them and has this mean.

    A straight line from a p95 of 9 ms to a p98 of 2 s invents a great many slow requests.
    The steeper a stretch, the less is known of it, and the more it bends.
    """
    widths, rises = np.diff(shares), np.diff(values)
    steepness = rises / (values[:-1] + np.interp(0.5, shares, values))

    def heights(bend: float) -> Floats:
        return np.clip(0.5 + math.sinh(bend) / 1000 * steepness, 0.01, 0.99)

    height = heights(
        bisect(lambda bend: float(widths @ (values[:-1] + rises * heights(bend))) < mean, -9, 9)
    )
    after = np.arange(1, len(shares))
    return (
        np.insert(shares, after, shares[:-1] + widths * (1 - height)),
        np.insert(values, after, values[:-1] + rises * height),
    )


def _settle_unit(source: Source, series: Series, unit: str | None) -> str:
    how = f"with --unit, or `unit:` in a scenario: {', '.join(UNITS)}"
    if unit is None:
        if series.unit is None:
            raise source.error(f"the file states no unit. Choose one {how}")
        return series.unit
    given = unit_named(unit)
    if given is None:
        raise source.error(f"{quote(unit)} is not a unit. Choose one {how}")
    if series.unit not in (None, given):
        raise source.error(f"the file is in {series.unit}, not {given}. Leave the unit out.")
    return given


def _failures(series: Series) -> str:
    return (
        f"{series.failed:,} of the {series.requests:,} requests in {quote(series.name)} failed, "
        "so it shows how long a failure takes."
    )


def _caveats(series: Series, count: int) -> list[str]:
    notes = []
    if left_out := series.requests - count:
        notes.append(f"{left_out:,} of {series.requests:,} requests failed and are left out.")
    if included := series.failed - left_out:
        why = "the file does not set them apart" if series.points else "they got a 4xx reply"
        notes.append(f"{included:,} failed requests are included, because {why}.")
    if count < 1000:
        notes.append(f"{count:,} samples say little beyond p{100 - 1000 / count:.0f}.")
    return notes
