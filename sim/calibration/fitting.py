"""Finds the simplest distribution, as a scenario would write it, that matches measurements."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from sim.calibration.measured import Floats, Measured, rounded, simplify
from sim.units import format_duration

PERCENTILE_TOLERANCE = 0.05
HEADLINE_TOLERANCE = 0.1
MEAN_TOLERANCE = 0.02

_TAIL = (0.98, 0.99, 0.995, 0.999, 0.9999, 0.99999)
_Z99 = NormalDist().inv_cdf(0.99)


@dataclass(frozen=True)
class Fit:
    """A distribution. `mean` and `at` (its inverse CDF) are those of `text`, rounding included."""

    kind: str
    text: str
    mean: float
    at: Callable[[Floats], Floats]


def fit_distribution(measured: Measured) -> Fit:
    """The first of the candidates, simplest first, that fits; a table of quantiles always does.

    To fit, the mean is within 2%, and percentiles from p5 to the furthest that the samples reach
    are within 5% of the range that two standard errors of sampling allow them. However wide
    that range, p50, p90, p95 and p99 are within 10% if five samples lie beyond them.
    """
    tail = [share for share in _TAIL if (1 - share) * measured.sample_size >= 2]
    shares = np.append(np.linspace(0.05, 0.95, 19), tail)
    if measured.bounds:
        known = measured.bounds.shares
        shares = np.append(shares, known[(known > 0.05) & (known < shares[-1])])
    noise = 2 * np.sqrt(shares * (1 - shares) / measured.sample_size)
    low = _allowed(measured, shares - noise)[0] * (1 - PERCENTILE_TOLERANCE)
    high = _allowed(measured, shares + noise)[1] * (1 + PERCENTILE_TOLERANCE)
    headlines = np.array([p for p in (0.5, 0.9, 0.95, 0.99) if (1 - p) * measured.sample_size >= 5])
    shares = np.append(shares, headlines)
    least, most = _allowed(measured, headlines)
    low = np.append(low, least * (1 - HEADLINE_TOLERANCE))
    high = np.append(high, most * (1 + HEADLINE_TOLERANCE))
    for fit in _candidates(measured):
        values = fit.at(shares)
        if _keeps_mean(fit, measured) and np.all((low <= values) & (values <= high)):
            return fit
    for tolerance in (0.04, 0.02, 0.01):
        if _keeps_mean(fit := _table(measured, tolerance), measured):
            break
    return fit


def _allowed(measured: Measured, shares: Floats) -> tuple[Floats, Floats]:
    """Where the curve is only an estimate, a fit need keep only to what the file says."""
    if measured.bounds:
        return measured.bounds.at(np.clip(shares, 1e-9, 1 - 1e-9))
    return measured.at(shares), measured.at(shares)


def _keeps_mean(fit: Fit, measured: Measured) -> bool:
    return abs(fit.mean / measured.mean - 1) <= MEAN_TOLERANCE


def _candidates(measured: Measured) -> Iterator[Fit]:
    mean = rounded(measured.mean)
    least, p10, median, p90, p99, most = measured.at(np.array([0, 0.1, 0.5, 0.9, 0.99, 1])).tolist()
    # A small sample allows nearly any shape, but it does show whether there is a spread.
    if most - least <= 2 * PERCENTILE_TOLERANCE * mean:
        yield Fit("constant", format_duration(mean), mean, lambda p: np.full_like(p, mean))
    text = f"{{exponential: {format_duration(mean)}}}"
    yield Fit("exponential", text, mean, lambda p: -mean * np.log1p(-p))

    yield _lognormal(median, p99)
    spread = math.log(p90 / median) / NormalDist().inv_cdf(0.9)
    if spread < 5:
        matching_mean = mean * math.exp(-(spread**2) / 2)
        yield _lognormal(matching_mean, matching_mean * math.exp(_Z99 * spread))

    start, end = rounded(least), rounded(most)
    text = f"{{uniform: [{format_duration(start)}, {format_duration(end)}]}}"
    yield Fit("uniform", text, (start + end) / 2, lambda p: start + (end - start) * p)

    sd = rounded((p90 - p10) / (2 * NormalDist().inv_cdf(0.9)))
    if mean > 3 * sd > 0:  # any wider, and cutting it off at zero would change it
        text = f"{{normal: {{mean: {format_duration(mean)}, sd: {format_duration(sd)}}}}}"
        yield Fit("normal", text, mean, lambda p: mean + sd * _normal_scores(p))

    if mean > start > 0 and 1 < (alpha := round(mean / (mean - start), 2)) < 100:
        text = f"{{pareto: {{min: {format_duration(start)}, alpha: {alpha:g}}}}}"
        pareto_mean = start * alpha / (alpha - 1)
        yield Fit("pareto", text, pareto_mean, lambda p: start * (1 - p) ** (-1 / alpha))

    yield from _two_lognormals(measured)


def _lognormal(median: float, p99: float) -> Fit:
    median = rounded(median)
    p99 = rounded(max(p99, median * 1.02))
    sigma = math.log(p99 / median) / _Z99
    return Fit(
        "lognormal",
        f"{{p50: {format_duration(median)}, p99: {format_duration(p99)}}}",
        median * math.exp(sigma**2 / 2),
        lambda p: median * np.exp(sigma * _normal_scores(p)),
    )


def _two_lognormals(measured: Measured) -> Iterator[Fit]:
    """Expectation-maximisation on log latency, from a split at the widest gap and at two others."""
    shares = (np.arange(5000) + 0.5) / 5000
    values = measured.at(shares)
    logs = np.log(np.maximum(values, values[2500] / 1000))
    for split in (250 + int(np.argmax(np.diff(logs[250:]))) + 1, 2500, 4500):
        slow = (np.arange(len(logs)) >= split).astype(float)
        for _ in range(60):
            belongs = np.array([1 - slow, slow]) + 1e-12
            sizes = belongs.sum(axis=1, keepdims=True)
            centres = (belongs * logs).sum(axis=1, keepdims=True) / sizes
            squares = (logs - centres) ** 2
            variances = (belongs * squares).sum(axis=1, keepdims=True) / sizes + 1e-5
            scores = np.log(sizes) - np.log(variances) / 2 - squares / variances / 2
            slow = np.exp(scores[1] - np.logaddexp(*scores))
        percent = round(100 * float(slow.mean()), 2)
        if 0 < percent < 100 and variances.max() < 25:
            fast_part, slow_part = (
                _lognormal(math.exp(centre), math.exp(centre + _Z99 * math.sqrt(variance)))
                for centre, variance in zip(centres[:, 0], variances[:, 0], strict=True)
            )
            yield _mixture(fast_part, slow_part, percent)


def _mixture(fast: Fit, slow: Fit, slow_percent: float) -> Fit:
    share = slow_percent / 100
    grid = 1 / (1 + np.exp(-np.linspace(-16, 16, 1500)))
    fast_values, slow_values = fast.at(grid), slow.at(grid)
    values = np.sort(np.append(fast_values, slow_values))
    below = (1 - share) * np.interp(values, fast_values, grid)
    below += share * np.interp(values, slow_values, grid)
    return Fit(
        "mixture",
        f"{{mixture: [{{share: {100 - slow_percent:g}%, of: {fast.text}}}, "
        f"{{share: {slow_percent:g}%, of: {slow.text}}}]}}",
        (1 - share) * fast.mean + share * slow.mean,
        lambda p: np.asarray(np.interp(p, below, values)),
    )


def _table(measured: Measured, tolerance: float) -> Fit:
    shares, values = np.array(measured.quantiles).T
    shares, values = np.array(simplify(shares, values, tolerance)).T
    # Each share gets just the digits that keep it well apart from its neighbours.
    gaps = np.diff(shares, prepend=-1, append=2)
    digits = np.ceil(-np.log10(np.maximum(np.minimum(gaps[:-1], gaps[1:]), 1e-12))).astype(int)
    points = {
        round(100 * float(share), max(int(places) - 1, 0)): rounded(value)
        for share, places, value in zip(shares, digits, values, strict=True)
    }
    text = ", ".join(
        f"p{np.format_float_positional(percent, trim='-')}: {format_duration(value)}"
        for percent, value in points.items()
    )
    table = Measured(
        [(p / 100, value) for p, value in points.items()], measured.sample_size, "", []
    )
    return Fit("quantiles", f"{{quantiles: {{{text}}}}}", table.mean, table.at)


def _normal_scores(shares: Floats) -> Floats:
    return np.array([NormalDist().inv_cdf(share) for share in shares])
