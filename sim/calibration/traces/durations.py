"""Measured durations as a scenario writes them, as briefly as their weight in a request allows."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from sim.calibration.measured import Floats, rounded
from sim.units import format_duration

_CLOSE = 0.12
_SHARES = (0, 0.25, 0.5, 0.75, 0.9, 0.99)
_Z = np.array([NormalDist().inv_cdf(each) for each in (0.5, 0.9, 0.99)])


def written(seconds: Floats, negligible: float) -> Any:
    """It keeps their mean. A difference of `negligible` seconds is not worth spelling out."""
    mean, seen = float(seconds.mean()), np.quantile(seconds, [0.5, 0.9, 0.99])
    checked = slice(3 if len(seconds) >= 200 else 2)

    def fits(percentiles: Floats) -> bool:
        return bool((abs(percentiles - seen) <= _CLOSE * seen + negligible)[checked].all())

    if len(seconds) < 5 or fits(np.full(3, mean)):
        return spelt(mean)
    spreads = np.linspace(0.02, 2.2, 110)[:, None]
    curves = mean * np.exp(spreads * _Z - spreads**2 / 2)
    best = curves[
        (abs(curves - seen) / (seen + negligible + 1e-9))[:, checked].max(axis=1).argmin()
    ]
    if fits(best):
        return {"p50": spelt(best[0]), "p99": spelt(best[2])}
    return {"quantiles": _quantiles(np.sort(seconds))}


def _quantiles(ordered: Floats) -> dict[str, str]:
    """A straight line between two overstates a long tail, so all are scaled to the true mean."""
    shares = [each for each in _SHARES if (1 - each) * len(ordered) >= 2]
    values = np.quantile(ordered, [0.01, *shares[1:]]).tolist()
    tail = float(ordered[math.floor(shares[-1] * len(ordered)) :].mean())
    points = np.array([*values, max(values[-1], 2 * tail - values[-1])])
    # The last stretch but one is where a tail bends most.
    if len(shares) == len(_SHARES) and points[-2] > 2 * points[-3]:
        shares.insert(-1, 0.97)
        points = np.insert(points, -2, np.quantile(ordered, 0.97))
    points *= ordered.mean() / np.trapezoid(points, [*shares, 1])
    return {f"p{100 * s:g}": spelt(each) for s, each in zip([*shares, 1], points, strict=True)}


def spelt(seconds: float, digits: int = 3) -> str:
    seconds = rounded(seconds, digits if seconds >= 1e-3 else 2)
    if seconds >= 1:
        return format_duration(seconds)
    return f"{seconds * 1000:.4f}".rstrip("0").rstrip(".") + "ms"
