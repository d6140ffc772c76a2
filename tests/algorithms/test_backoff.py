import math
from heapq import heappop, heappush
from itertools import islice
from random import Random
from statistics import mean

import pytest

from sim.algorithms import (
    ConstantBackoff,
    DecorrelatedJitter,
    EqualJitter,
    ExponentialBackoff,
    FullJitter,
    NoBackoff,
)


@pytest.mark.parametrize(
    ("backoff", "expected"),
    [
        (NoBackoff(), [0, 0, 0, 0, 0]),
        (ConstantBackoff(3), [3, 3, 3, 3, 3]),
        (ExponentialBackoff(1, 10), [1, 2, 4, 8, 10]),
        (FullJitter(1, 10, random=lambda: 0.5), [0.5, 1, 2, 4, 5]),
        (EqualJitter(1, 10, random=lambda: 0.5), [0.75, 1.5, 3, 6, 7.5]),
        (DecorrelatedJitter(1, 10, random=lambda: 0.5), [2, 3.5, 5.75, 9.125, 10]),
    ],
)
def test_each_call_starts_the_schedule_afresh(backoff, expected):
    assert list(islice(backoff.delays(), 5)) == expected
    assert list(islice(backoff.delays(), 5)) == expected


@pytest.mark.parametrize("kind", [ExponentialBackoff, FullJitter, EqualJitter, DecorrelatedJitter])
@pytest.mark.parametrize("cap", [2.0, math.inf])
def test_thousands_of_attempts_do_not_overflow(kind, cap):
    delays = list(islice(kind(0.01, cap).delays(), 5000))
    assert all(math.isfinite(delay) and 0 <= delay <= cap for delay in delays)


def contend(backoff, rng):
    """100 clients each update one row optimistically. Returns write calls and milliseconds."""

    def hop():
        return abs(rng.gauss(10, 2))

    delays = [backoff.delays() for _ in range(100)]
    arrivals = sorted((hop(), client, None) for client in range(100))
    version = writes = 0
    while arrivals:
        now, client, seen = heappop(arrivals)
        if seen is None:
            heappush(arrivals, (now + hop() + hop(), client, version))
            continue
        writes += 1
        if seen == version:
            version += 1
        else:
            heappush(arrivals, (now + hop() + next(delays[client]) + hop(), client, None))
    return writes, now + hop()


@pytest.mark.parametrize(
    ("make", "writes", "finish"),
    [
        (lambda random: NoBackoff(), (2422, 32), (2029, 43)),
        (lambda random: ExponentialBackoff(10, 2000), (1854, 58), (63445, 4017)),
        (lambda random: EqualJitter(10, 2000, random=random), (812, 8), (6637, 656)),
        (lambda random: FullJitter(10, 2000, random=random), (796, 7), (4874, 499)),
        (lambda random: DecorrelatedJitter(5, 2000, random=random), (1005, 29), (4516, 671)),
    ],
)
def test_contention_matches_the_aws_backoff_simulator(make, writes, finish):
    rng = Random(1)
    runs = [contend(make(rng.random), rng) for _ in range(16)]
    # One run's standard deviation is four standard errors of a mean of 16.
    for index, (expected, deviation) in enumerate([writes, finish]):
        assert mean(run[index] for run in runs) == pytest.approx(expected, abs=deviation)
