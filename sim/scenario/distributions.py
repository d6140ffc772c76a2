"""The ways to write a duration that varies."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from statistics import NormalDist
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, ValidationInfo, model_validator

from sim.errors import InputError
from sim.files import file_version
from sim.scenario.base import KeyedChoice, OneOf, Settings, register
from sim.scenario.metrics import percentile_share
from sim.scenario.quantities import Duration, PositiveDuration, Share, check_shares

if TYPE_CHECKING:
    from numpy.random import Generator
    from numpy.typing import NDArray

    Samples = NDArray[Any]

_TwoPercentiles = Annotated[
    dict[Annotated[str, Field(pattern=r"^[pP][0-9.]+$")], Duration],
    Field(min_length=2, max_length=2, json_schema_extra={"additionalProperties": False}),
]


class Distribution(KeyedChoice, family="distribution"):
    """A duration: a constant such as `2ms`, or one of these."""

    takes_plugins = True
    short_forms = (Duration, _TwoPercentiles)

    def sample(self, rng: Generator, count: int) -> Samples:
        """Return `count` durations in seconds, none of them negative."""
        raise NotImplementedError

    def checked_sample(self, rng: Generator, count: int) -> Samples:
        """For plugins: a negative duration would turn the clock back."""
        import numpy as np

        drawn = np.asarray(self.sample(rng, count), dtype=float)
        wrong = drawn[~np.isfinite(drawn) | (drawn < 0)]
        if drawn.shape != (count,) or wrong.size:
            given = f"{drawn.size} values" if drawn.shape != (count,) else wrong[0]
            raise InputError(
                f'the distribution "{self.kind}" gave {given}, where sample must return {count}'
                " durations in seconds, all finite and none negative."
            )
        return drawn

    def average(self) -> float:
        """The mean in seconds, estimated from samples."""
        from numpy.random import default_rng

        return float(self.checked_sample(default_rng(0), 20_000).mean())

    def greatest_of(self, draws: float) -> float:
        """Of so many, about, or more: the tail is taken to go on by the same factor a decade."""
        import numpy as np

        drawn = self.checked_sample(np.random.default_rng(0), 200_000)
        rare, rarer = np.quantile(drawn, [0.999, 0.9999])
        return float(rarer * (rarer / (rare or rarer or 1)) ** max(0, np.log10(draws / 10_000)))

    def memory(self, duration: float) -> float:
        return self.average()

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        if not isinstance(written, Mapping):
            return "constant", {"constant": written}
        if "type" not in written and any(percentile_share(str(k)) is not None for k in written):
            return "lognormal", {"lognormal": written}
        return super().select(written)

    @classmethod
    def lacks_kind(cls, written: Mapping[str, Any]) -> str:
        if written.keys() & {"min", "max"}:
            return "for any value between two, write {uniform: [1ms, 5ms]}"
        if written.keys() & {"mean", "avg", "median"}:
            return (
                "needs a shape, such as {exponential: 5ms}, {normal: {mean: 5ms, sd: 1ms}} or"
                " {p50: 3ms, p99: 20ms}"
            )
        return super().lacks_kind(written)


Varying = OneOf[Distribution]


def _points(written: Mapping[str, float]) -> list[tuple[float, float]]:
    points = []
    for name, seconds in written.items():
        share = percentile_share(name)
        if share is None:
            raise ValueError(f'"{name}" is not a percentile, such as p50 or p99.9')
        points.append((share, seconds))
    return sorted(points)


def _rising(written: dict[str, float]) -> dict[str, float]:
    for (low_share, low), (high_share, high) in pairwise(_points(written)):
        if high < low or high_share == low_share:
            raise ValueError(
                f"p{100 * high_share:g} must be given once, and be at least p{100 * low_share:g}"
            )
    return written


def _interpolate(points: list[tuple[float, float]], rng: Generator, count: int) -> Samples:
    import numpy as np

    shares, seconds = zip(*points, strict=True)
    return np.asarray(np.interp(rng.random(count), shares, seconds))


@register("constant")
class Constant(Distribution):
    """Always the same: `2ms`."""

    constant: Duration

    def sample(self, rng: Generator, count: int) -> Samples:
        import numpy as np

        return np.full(count, self.constant)

    def dump(self, options: dict[str, Any]) -> Any:
        return options["constant"]


@register("exponential")
class Exponential(Distribution):
    """`{exponential: MEAN}`."""

    exponential: Duration

    def sample(self, rng: Generator, count: int) -> Samples:
        return rng.exponential(self.exponential, count)


@register("lognormal")
class Lognormal(Distribution):
    """The lognormal through any two percentiles: `{p50: 3ms, p99: 20ms}`."""

    lognormal: Annotated[dict[str, PositiveDuration], AfterValidator(_rising)]

    @model_validator(mode="after")
    def _two_inner_points(self) -> Self:
        if [0 < share < 1 for share, _ in _points(self.lognormal)] != [True, True]:
            raise ValueError(
                "needs exactly two percentiles between p0 and p100, such as {p50: 3ms, p99: 20ms}."
                " For more, write {quantiles: {p0: ..., p50: ..., p100: ...}}"
            )
        return self

    def sample(self, rng: Generator, count: int) -> Samples:
        (low_share, low), (high_share, high) = _points(self.lognormal)
        low_z, high_z = NormalDist().inv_cdf(low_share), NormalDist().inv_cdf(high_share)
        sigma = math.log(high / low) / (high_z - low_z)
        return rng.lognormal(math.log(low) - sigma * low_z, sigma, count)

    def dump(self, options: dict[str, Any]) -> Any:
        return options["lognormal"]


@register("uniform")
class Uniform(Distribution):
    """`{uniform: [LOW, HIGH]}`."""

    uniform: tuple[Duration, Duration]

    def sample(self, rng: Generator, count: int) -> Samples:
        return rng.uniform(min(self.uniform), max(self.uniform), count)


class NormalShape(Settings):
    mean: Duration
    """The centre."""
    sd: Duration
    """The standard deviation; at most half the mean."""

    @model_validator(mode="after")
    def _mostly_positive(self) -> Self:
        if self.sd > self.mean / 2:
            raise ValueError(
                "with sd over half the mean, so many values are negative that the mean would not"
                " hold. For a wide spread, write {p50: ..., p99: ...}"
            )
        return self


@register("normal")
class Normal(Distribution):
    """`{normal: {mean: A, sd: B}}`. The rare negative value is mirrored."""

    normal: NormalShape

    def sample(self, rng: Generator, count: int) -> Samples:
        return abs(rng.normal(self.normal.mean, self.normal.sd, count))


class ParetoShape(Settings):
    min: PositiveDuration
    """The least value."""
    alpha: Annotated[float, Field(gt=0.1, strict=True)]
    """The lower, the heavier the tail. At 1 or below, the mean is infinite."""


@register("pareto")
class Pareto(Distribution):
    """A heavy tail: `{pareto: {min: A, alpha: X}}`."""

    pareto: ParetoShape

    def sample(self, rng: Generator, count: int) -> Samples:
        return self.pareto.min * (1 + rng.pareto(self.pareto.alpha, count))


class MixturePart(Settings):
    share: Share
    """The share of values that come from this part."""
    of: Varying
    """This part's distribution."""


@register("mixture")
class Mixture(Distribution):
    """`{mixture: [{share: 99%, of: 2ms}, {share: 1%, of: {exponential: 1s}}]}`."""

    mixture: list[MixturePart]

    @model_validator(mode="after")
    def _whole(self) -> Self:
        check_shares((part.share for part in self.mixture), "the shares add up to")
        return self

    def sample(self, rng: Generator, count: int) -> Samples:
        import numpy as np

        shares = np.array([part.share for part in self.mixture])
        sizes = rng.multinomial(count, shares / shares.sum())
        parts = [
            part.of.checked_sample(rng, n) for part, n in zip(self.mixture, sizes, strict=True)
        ]
        return rng.permutation(np.concatenate(parts))


@register("quantiles")
class Quantiles(Distribution):
    """Straight lines between percentiles: `{quantiles: {p0: 1ms, p50: 3ms, p100: 80ms}}`."""

    quantiles: Annotated[dict[str, Duration], AfterValidator(_rising)]

    @model_validator(mode="after")
    def _has_both_ends(self) -> Self:
        if not {0, 1} <= {share for share, _ in _points(self.quantiles)}:
            raise ValueError("needs p0 and p100, the least and the greatest value")
        return self

    def sample(self, rng: Generator, count: int) -> Samples:
        return _interpolate(_points(self.quantiles), rng, count)


def beside_scenario(file: str, info: ValidationInfo) -> Path:
    """Resolve a data file's name against the folder of the scenario that names it."""
    path = Path((info.context or {}).get("folder", "."), file).absolute()
    if not os.path.isfile(path):
        raise ValueError(f"there is no file {path}")
    return path


@lru_cache(maxsize=64)
def _read_quantiles(
    path: Path, version: object, series: str | None, unit: str | None
) -> list[tuple[float, float]]:
    """Kept for each `version` of the file, since a search validates a design hundreds of times."""
    from sim.calibration import read_latencies

    return list(read_latencies(path, series=series, unit=unit).quantiles)


@register("file")
class Measured(Distribution):
    """Measured latencies, in any format that `sim fit` reads: `{file: db.csv, unit: ms}`."""

    file: str
    """Relative to the scenario file."""
    series: str | None = None
    """Which series, where the file holds several."""
    unit: str | None = None
    """Where the file states none."""
    _path: Path = PrivateAttr()
    _quantiles: list[tuple[float, float]] = PrivateAttr()

    @model_validator(mode="after")
    def _read(self, info: ValidationInfo) -> Self:
        self._path = beside_scenario(self.file, info)
        version = file_version(self._path)
        self._quantiles = _read_quantiles(self._path, version, self.series, self.unit)
        return self

    @property
    def path(self) -> Path:
        return self._path

    def sample(self, rng: Generator, count: int) -> Samples:
        return _interpolate(self._quantiles, rng, count)
