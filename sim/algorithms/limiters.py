"""Rate limiters, which count per key and forget keys that have gone idle."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Hashable
from math import floor, inf
from typing import Generic, TypeVar

from ._checks import at_least, positive, whole

State = TypeVar("State")

# Two readings of a clock differ from the true interval by up to this share of their size.
_ROUNDING = 5e-16
# A window ends early by this share of its length, to allow for times that are sums of steps.
_DRIFT = 1e-7


class Limiter(ABC):
    """Decides which requests may pass. Not thread-safe. The clock must never run backwards."""

    @abstractmethod
    def allow(self, key: Hashable = None) -> bool:
        """Whether a request for `key` may pass now. A refused one uses nothing up."""


class _Forgetful(Limiter, Generic[State]):
    """Keeps a state per key, which is as good as new after `memory` idle seconds.

    States live in two generations. Use moves one to the newer, and the older is dropped whole.
    """

    def __init__(self, memory: float, clock: Callable[[], float]) -> None:
        self._memory = memory
        self._clock = clock
        self._states: dict[Hashable, State] = {}
        self._older: dict[Hashable, State] = {}
        self._next_generation = -inf

    def _age(self, now: float) -> None:
        all_idle = now > self._next_generation + self._memory
        self._older = {} if all_idle else self._states
        self._states = {}
        self._next_generation = now + self._memory


class TokenBucketLimiter(_Forgetful[list[float]]):
    """Allows bursts of up to `capacity` per key, and `refill_per_second` on average.

    A bucket starts full. Not thread-safe.
    """

    def __init__(
        self,
        capacity: float,
        refill_per_second: float,
        *,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._capacity = float(positive("capacity", capacity))
        self._rate = float(positive("refill_per_second", refill_per_second))
        super().__init__(capacity / refill_per_second, clock)

    def allow(self, key: Hashable = None, cost: float = 1) -> bool:
        """Take `cost` tokens if the bucket of `key` has them."""
        if not cost >= 0:
            raise ValueError(f"cost must be at least 0, not {cost!r}")
        now = self._clock()
        if now > self._next_generation:
            self._age(now)
        bucket = self._states.get(key)
        if bucket is None:
            bucket = self._states[key] = self._older.pop(key, [self._capacity, now])
        tokens = bucket[0] + (now - bucket[1]) * self._rate
        if tokens > self._capacity:
            tokens = self._capacity
        tokens -= cost
        if tokens < 0.0:
            # Forgive a shortfall that rounding explains, but never a real part of the cost.
            if -tokens > 1e-3 * cost or -tokens > (
                1e-9 * self._capacity + abs(now) * _ROUNDING * self._rate
            ):
                return False
            tokens = 0.0
        bucket[0] = tokens
        bucket[1] = now
        return True


class LeakyBucketLimiter(TokenBucketLimiter):
    """nginx's `limit_req`: `rate` per second per key, and up to `burst` ahead of that schedule.

    `allow` is the `nodelay` form, and admits just what a token bucket of burst + 1 does.
    Not thread-safe.
    """

    def __init__(
        self, rate: float, burst: float = 0, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(at_least("burst", burst) + 1, positive("rate", rate), clock=clock)

    def reserve(self, key: Hashable = None) -> float | None:
        """Admit a request and return the seconds for which to hold it, or None to reject it."""
        if not self.allow(key):
            return None
        excess = self._capacity - 1 - self._states[key][0]
        return excess / self._rate if excess > 1e-9 else 0.0


class FixedWindowLimiter(Limiter):
    """Allows `limit` per key in each window. Windows start at multiples of `window` seconds.

    Up to twice the limit can pass around a boundary. Not thread-safe.
    """

    def __init__(
        self, limit: int, window: float, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._limit = whole("limit", limit)
        self._window = positive("window", window)
        self._clock = clock
        self._counts: dict[Hashable, int] = {}
        self._end = -inf

    def allow(self, key: Hashable = None) -> bool:
        now = self._clock()
        if now >= self._end:
            slack = self._window * _DRIFT + abs(now) * _ROUNDING
            # Twice the slack, so that a time at the very end counts towards the next window.
            self._end = (floor((now + 2 * slack) / self._window) + 1) * self._window - slack
            self._counts = {}
        count = self._counts.get(key, 0)
        if count >= self._limit:
            return False
        self._counts[key] = count + 1
        return True


class SlidingWindowLimiter(_Forgetful[deque[float]]):
    """Allows `limit` per key in any `window` seconds, by keeping the time of each admission.

    Not thread-safe.
    """

    def __init__(
        self, limit: int, window: float, *, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(positive("window", window), clock)
        self._limit = whole("limit", limit)
        self._span = window * (1 - _DRIFT)

    def allow(self, key: Hashable = None) -> bool:
        now = self._clock()
        if now > self._next_generation:
            self._age(now)
        ends = self._states.get(key)
        if ends is None:
            ends = self._states[key] = self._older.pop(key, deque())
        while ends and ends[0] <= now:
            ends.popleft()
        if len(ends) >= self._limit:
            return False
        ends.append(now + self._span - abs(now) * _ROUNDING)
        return True
