"""Request rates over time."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import count, pairwise
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, WrapValidator, model_validator

from sim.scenario.base import KeyedChoice, Settings, register
from sim.scenario.quantities import Duration, PositiveDuration, Rate


class Stretch(NamedTuple):
    """A time in which the rate changes linearly."""

    start: float
    end: float
    first_rate: float
    last_rate: float

    @property
    def expected_arrivals(self) -> float:
        return (self.first_rate + self.last_rate) / 2 * (self.end - self.start)


class Profile(KeyedChoice, family="rate profile"):
    """A rate: a constant such as `2000/s`, or one of these."""

    short_forms = (Rate,)

    def stretches(self) -> Iterator[Stretch]:
        """Cover all time from zero, in order. A stretch that never ends is level."""
        raise NotImplementedError

    def memory(self, duration: float) -> float:
        return 0.0

    def cycle(self) -> tuple[float, float] | None:
        """If it repeats for ever: from when, and with what period."""
        return None

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        if isinstance(written, Mapping):
            return super().select(written)
        return "constant", {"constant": written}


@register("constant")
class ConstantRate(Profile):
    """Always the same: `2000/s`."""

    constant: Rate

    def stretches(self) -> Iterator[Stretch]:
        yield Stretch(0.0, math.inf, self.constant, self.constant)

    def dump(self, options: dict[str, Any]) -> Any:
        return options["constant"]


def _each_time_once(written: Any, validate: Callable[[Any], dict[float, float]]) -> Any:
    points = validate(written)
    if len(points) < len(written):
        raise ValueError("one time is given twice, in different spellings")
    return points


Points = Annotated[dict[Duration, Rate], Field(min_length=1), WrapValidator(_each_time_once)]


@register("steps")
class SteppedRate(Profile):
    """Each rate holds from its time on: `{steps: {0s: 100/s, 60s: 500/s}}`."""

    steps: Points

    def stretches(self) -> Iterator[Stretch]:
        points = sorted({0.0: 0.0, **self.steps, math.inf: 0.0}.items())
        for (start, rate), (end, _) in pairwise(points):
            yield Stretch(start, end, rate, rate)


@register("ramp")
class Ramp(Profile):
    """Straight lines between points, level outside them: `{ramp: {10s: 100/s, 60s: 500/s}}`."""

    ramp: Points

    def stretches(self) -> Iterator[Stretch]:
        points = sorted(self.ramp.items())
        points = [(0.0, points[0][1]), *points, (math.inf, points[-1][1])]
        for (start, first), (end, last) in pairwise(points):
            yield Stretch(start, end, first, last)


class Surge(Settings):
    base: Rate
    """The rate at other times."""
    peak: Rate
    """The rate during the surge."""
    at: Duration = 0.0
    """When it begins."""
    length: PositiveDuration = Field(alias="for")
    """How long it lasts."""


@register("spike")
class Spike(Profile):
    """`{spike: {base: 100/s, peak: 1000/s, at: 30s, for: 5s}}`."""

    spike: Surge

    def stretches(self) -> Iterator[Stretch]:
        base, peak, start = self.spike.base, self.spike.peak, self.spike.at
        yield Stretch(0.0, start, base, base)
        yield Stretch(start, start + self.spike.length, peak, peak)
        yield Stretch(start + self.spike.length, math.inf, base, base)


class RepeatedSurge(Surge):
    every: Annotated[Duration, Field(ge=0.001)]
    """From the start of one burst to the start of the next."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.length > self.every:
            raise ValueError('"for" is longer than "every"')
        return self


@register("bursts")
class Bursts(Profile):
    """A spike that repeats: `{bursts: {base: 0/s, peak: 500/s, at: 5s, for: 1s, every: 10s}}`."""

    bursts: RepeatedSurge

    def cycle(self) -> tuple[float, float]:
        return self.bursts.at, self.bursts.every

    def stretches(self) -> Iterator[Stretch]:
        surge, quiet_since = self.bursts, 0.0
        if surge.base == surge.peak or surge.length == surge.every:
            yield Stretch(0.0, surge.at, surge.base, surge.base)
            yield Stretch(surge.at, math.inf, surge.peak, surge.peak)
            return
        for start in (surge.at + turn * surge.every for turn in count()):
            yield Stretch(quiet_since, start, surge.base, surge.base)
            quiet_since = start + surge.length
            yield Stretch(start, quiet_since, surge.peak, surge.peak)


class Cycle(Settings):
    low: Rate
    """The rate at the start of each period."""
    high: Rate
    """The rate half-way through it."""
    period: Annotated[Duration, Field(ge=0.1)] = 86_400.0
    """The length of one wave."""


@register("daily")
class Daily(Profile):
    """A sine wave that starts low: `{daily: {low: 10/s, high: 90/s, period: 24h}}`."""

    daily: Cycle

    def cycle(self) -> tuple[float, float]:
        return 0.0, self.daily.period

    def stretches(self) -> Iterator[Stretch]:
        cycle, pieces = self.daily, 96

        def point(piece: int) -> tuple[float, float]:
            height = math.sin(math.pi * piece / pieces) ** 2
            return piece * cycle.period / pieces, cycle.low + (cycle.high - cycle.low) * height

        level = [(0.0, cycle.low), (math.inf, cycle.low)] * (cycle.low == cycle.high)
        for (start, first), (end, last) in pairwise(level or map(point, count())):
            yield Stretch(start, end, first, last)
