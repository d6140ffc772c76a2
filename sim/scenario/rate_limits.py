"""The rate limiters that a file can name, and what a long time of calls leaves of each."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import model_validator

from sim import algorithms
from sim.scenario.base import Choice, register
from sim.scenario.policies import Identity, Sources
from sim.scenario.quantities import Count, PositiveDuration, PositiveRate, Whole

if TYPE_CHECKING:
    from numpy.random import Generator


@dataclass(frozen=True)
class Past:
    """The calls of one identity before a limiter takes over."""

    identity: Hashable
    rate: float
    rng: Generator
    sources: Sources
    rewind: Callable[[float], None]
    """Sets the clock to this many seconds before the past ends."""
    future: float
    """The seconds for which the limiter is needed."""

    def replay(self, limiter: algorithms.Limiter, calls: int, since: float, until: float) -> None:
        """At random times, in seconds ago."""
        for ago in sorted(self.rng.uniform(until, since, calls).tolist(), reverse=True):
            self.rewind(ago)
            limiter.allow(self.identity)


_SELDOM = 3e-5
"""As often as chance passes four standard deviations. A rarer refusal shows in no figure."""
_LAST_CALLS = 10


class RateLimit(Choice, family="rate limiter"):
    """Turns calls beyond a rate away with 429. Without `type` it is a token bucket."""

    default_kind = "token_bucket"
    short_forms = (PositiveRate,)

    per: Identity | None = None
    """Gives each of these its own allowance. Without it all calls share one."""
    counted: Literal["shared", "per_node"] = "shared"
    """One count for the component, or one on each node."""

    def build(self, sources: Sources) -> algorithms.Limiter:
        raise NotImplementedError

    def sustained_rate(self) -> float | None:
        """The calls that one allowance admits each second in the long run, if that is known."""
        return getattr(self, "rate", None)

    def queues(self) -> bool:
        """Whether it holds calls back to fit its rate. Like any queue, it then starts empty."""
        return False

    def runs_out(self, rate: float) -> float | None:
        """The seconds that a whole allowance lasts at this rate of calls; None for ever."""
        return math.inf if rate > (self.sustained_rate() or math.inf) else None

    def has_past(self) -> bool:
        """Whether `left_by` can tell how earlier calls would leave it."""
        return False

    def left_by(self, past: Past) -> algorithms.Limiter:
        """One allowance, as a long time of random calls leaves it."""
        raise NotImplementedError

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        if isinstance(written, Mapping):
            if "type" not in written and written.keys() & {"limit", "window"}:
                raise ValueError(
                    "a limit in a window needs type: sliding_window or type: fixed_window, as in"
                    " {type: sliding_window, limit: 100, window: 1m}. With no type it is a token"
                    " bucket, which takes rate and burst"
                )
            return super().select({"type": "token_bucket", **written})
        if str(written)[:1].isdigit():
            return "token_bucket", {"rate": written}
        return super().select(written)


class Bucket(RateLimit):
    def capacity(self) -> int:
        raise NotImplementedError

    def build(self, sources: Sources) -> algorithms.TokenBucketLimiter:
        raise NotImplementedError

    def runs_out(self, rate: float) -> float | None:
        """By the excess of calls, or else by chance."""
        size, excess = self.capacity(), rate - (self.sustained_rate() or 0.0)
        if not rate or self._steepness(rate) * size > -math.log(_SELDOM):
            return None
        return size / max(abs(excess), rate / size)

    def memory(self, duration: float) -> float:
        """A run shows how full a shared one is, and not each caller's."""
        return self.capacity() / (self.sustained_rate() or math.inf) if self.per else 0.0

    def has_past(self) -> bool:
        return not self.queues()

    def left_by(self, past: Past) -> algorithms.Limiter:
        """The tokens that are missing are about exponential. A few real calls make that exact."""
        limiter, size = self.build(past.sources), self.capacity()
        if not past.rate:
            return limiter
        steepness = self._steepness(past.rate) or 1e-9
        rarity = -math.log1p(past.rng.random() * math.expm1(-abs(steepness) * size))
        missing = rarity / steepness if steepness > 0 else size + rarity / steepness
        past.rewind(seconds := _LAST_CALLS / past.rate)
        limiter.allow(past.identity, min(max(missing, 0), size))
        past.replay(limiter, past.rng.poisson(_LAST_CALLS), seconds, 0.0)
        return limiter

    def _steepness(self, rate: float) -> float:
        """Each further token is missing e to this power times less often, as in an M/D/1 queue."""
        return 2 * math.log((self.sustained_rate() or 0.0) / rate)


@register("token_bucket")
class TokenBucket(Bucket):
    """Allows `rate` on average and `burst` at once."""

    rate: PositiveRate
    """The refill rate."""
    burst: Count | None = None
    """The bucket's capacity; one second's worth unless given."""

    def capacity(self) -> int:
        return self.burst or math.ceil(self.rate)

    def build(self, sources: Sources) -> algorithms.TokenBucketLimiter:
        return algorithms.TokenBucketLimiter(self.capacity(), self.rate, clock=sources.clock)


class WindowLimit(RateLimit):
    limit: Count | None = None
    """Calls allowed in each window."""
    rate: PositiveRate | None = None
    """In place of `limit`: the window's worth of this rate."""
    window: PositiveDuration = 1.0
    """The window's length."""

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if (self.limit is None) == (self.rate is None):
            raise ValueError("needs either a limit or a rate, such as {limit: 100, window: 1m}")
        if self.rate and abs(self.rate * self.window - max(1, self.allowance())) > 1e-6:
            raise ValueError("the rate must come to a whole number of calls in each window")
        return self

    def sustained_rate(self) -> float:
        return self.allowance() / self.window

    def allowance(self) -> int:
        return self.limit or round((self.rate or 0) * self.window)

    def runs_out(self, rate: float) -> float | None:
        calls = rate * self.window
        return self.window if calls + 4 * math.sqrt(calls) > self.allowance() else None

    def recovery_timers(self) -> Iterator[float]:
        yield self.window

    def memory(self, duration: float) -> float:
        return self.window


@register("fixed_window")
class FixedWindow(WindowLimit):
    """Counts in windows that start on the clock, so twice the limit can pass at a boundary."""

    def build(self, sources: Sources) -> algorithms.Limiter:
        return algorithms.FixedWindowLimiter(self.allowance(), self.window, clock=sources.clock)


@register("sliding_window")
class SlidingWindow(WindowLimit):
    """Allows no more than the limit in any stretch of the window's length."""

    def build(self, sources: Sources) -> algorithms.Limiter:
        return algorithms.SlidingWindowLimiter(self.allowance(), self.window, clock=sources.clock)

    def has_past(self) -> bool:
        return True

    def left_by(self, past: Past) -> algorithms.Limiter:
        """Calls that outlast the run only take up room, so a month's quota needs no long log."""
        limit, soon = self.allowance(), min(past.future, self.window)
        held = _erlang_busy(past.rate * self.window, limit, past.rng)
        leaving = max(int(past.rng.binomial(held, soon / self.window)), held - limit + 1)
        limiter = algorithms.SlidingWindowLimiter(
            limit - held + leaving, self.window, clock=past.sources.clock
        )
        past.replay(limiter, leaving, self.window, self.window - soon)
        return limiter


def _erlang_busy(load: float, places: int, rng: Generator) -> int:
    """How many places of a loss system are taken at a random moment: Poisson, up to `places`."""
    import numpy as np

    if (drawn := int(rng.poisson(load))) <= places:
        return drawn
    counts = np.arange(places, max(-1, places - 10 - 12 * math.isqrt(places)), -1)
    weights = np.r_[1.0, np.cumprod(counts[:-1] / load)].cumsum()
    return int(counts[weights.searchsorted(rng.random() * weights[-1])])


@register("leaky_bucket")
class LeakyBucket(Bucket):
    """nginx's `limit_req`."""

    rate: PositiveRate
    """The rate at which calls drain."""
    burst: Whole = 0
    """How many calls may be ahead of the rate."""
    nodelay: bool = False
    """Lets a burst through at once. Otherwise it is delayed to fit the rate."""

    def capacity(self) -> int:
        return self.burst + 1

    def queues(self) -> bool:
        return self.burst > 0 and not self.nodelay

    def build(self, sources: Sources) -> algorithms.TokenBucketLimiter:
        return algorithms.LeakyBucketLimiter(self.rate, self.burst, clock=sources.clock)
