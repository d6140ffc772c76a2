"""Open-loop arrival times, exact for any profile of rates.

Points are laid out at one per unit of expected arrivals, and mapped back to time. So no spike
is stepped over, and variants that differ in load still see the same pattern.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sim.scenario.traffic import Stretch

_BLOCK = 2048


def arrival_times(
    load: Iterator[Stretch], rng: np.random.Generator | None
) -> Iterator[Sequence[float]]:
    """Blocks of times: Poisson, or evenly spaced without `rng`."""
    points, last_point, passed = np.empty(0), 0.0 if rng else -1.0, 0.0
    for stretch in load:
        start, end, rate, last_rate = stretch
        mass, slope = stretch.expected_arrivals, (last_rate - rate) / (end - start)
        while mass:
            if not len(points):
                gaps = rng.standard_exponential(_BLOCK) if rng else np.ones(_BLOCK)
                points = last_point + gaps.cumsum()
                last_point = points[-1]
            inside, points = np.split(points, [points.searchsorted(passed + mass - 1e-7)])
            due = (inside - passed).clip(min=0)
            if slope:
                offsets = (np.sqrt((rate**2 + 2 * slope * due).clip(min=0)) - rate) / slope
            else:
                offsets = due / rate
            yield (start + offsets).clip(start, end).data
            if len(points):
                break
        passed += mass
