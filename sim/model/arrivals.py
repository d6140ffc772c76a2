"""Open-loop arrival times, exact for any profile of rates.

Points are laid out at one per unit of expected arrivals, and mapped back to time. So no spike
is stepped over, and variants that differ in load still see the same pattern.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sim.scenario.traffic import Stretch

_BLOCK = 2048


class Arrivals:
    """Poisson, or evenly spaced without `rng`."""

    def __init__(self, rng: np.random.Generator | None) -> None:
        self._rng = rng
        self._points, self._last, self._passed = np.empty(0), 0.0 if rng else -1.0, 0.0

    def within(self, stretch: Stretch) -> Iterator[Sequence[float]]:
        """Blocks of times. Each stretch follows the last."""
        (start, end, rate, last_rate), rng = stretch, self._rng
        mass, passed = stretch.expected_arrivals, self._passed
        self._passed += mass
        while mass:
            if not len(points := self._points):
                gaps = rng.standard_exponential(_BLOCK) if rng else np.ones(_BLOCK)
                points = self._last + gaps.cumsum()
                self._last = points[-1]
            inside, self._points = np.split(points, [points.searchsorted(passed + mass - 1e-7)])
            due = (inside - passed).clip(min=0)
            if slope := (last_rate - rate) / (end - start):
                offsets = (np.sqrt((rate**2 + 2 * slope * due).clip(min=0)) - rate) / slope
            else:
                offsets = due / rate
            yield (start + offsets).clip(start, end).data
            if len(self._points):
                break
