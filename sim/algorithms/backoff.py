"""How long to sleep between attempts. Below, v = min(cap, base × 2**(a − 1)) after failure a."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from itertools import repeat

from ._checks import at_least


class Backoff(ABC):
    """A schedule of sleeps. Thread-safe, if each thread takes its own `delays()`."""

    @abstractmethod
    def delays(self) -> Iterator[float]:
        """Yield seconds without end, starting with the sleep after the first failure."""


class NoBackoff(Backoff):
    """Never sleeps. Thread-safe."""

    def delays(self) -> Iterator[float]:
        return repeat(0.0)


class ConstantBackoff(Backoff):
    """Always sleeps `base`. Thread-safe."""

    def __init__(self, base: float) -> None:
        self._base = at_least("base", base)

    def delays(self) -> Iterator[float]:
        return repeat(self._base)


class ExponentialBackoff(Backoff):
    """Sleeps v: `base`, then twice as long each time, up to `cap` (may be inf). Thread-safe."""

    def __init__(self, base: float, cap: float) -> None:
        self._base = at_least("base", base)
        if not cap >= base:
            raise ValueError(f"cap must be at least base ({base}), not {cap!r}")
        # Doubling must stop short of infinity, which jitter would turn into NaN.
        self._cap = min(cap, 1e300)

    def delays(self) -> Iterator[float]:
        delay = self._base
        while delay < self._cap:
            yield delay
            delay *= 2
        yield from repeat(self._cap)


class _Jittered(ExponentialBackoff):
    def __init__(
        self, base: float, cap: float, *, random: Callable[[], float] = random.random
    ) -> None:
        super().__init__(base, cap)
        self._random = random


class FullJitter(_Jittered):
    """Sleeps U(0, v). Thread-safe if `random` is."""

    def delays(self) -> Iterator[float]:
        return (ceiling * self._random() for ceiling in super().delays())


class EqualJitter(_Jittered):
    """Sleeps v/2 + U(0, v/2). Thread-safe if `random` is."""

    def delays(self) -> Iterator[float]:
        return (ceiling * (1 + self._random()) / 2 for ceiling in super().delays())


class DecorrelatedJitter(_Jittered):
    """Sleeps s = min(cap, U(base, 3s)), with s starting at `base`. Thread-safe if `random` is."""

    def delays(self) -> Iterator[float]:
        delay = base = self._base
        while True:
            delay = min(self._cap, base + (3 * delay - base) * self._random())
            yield delay
