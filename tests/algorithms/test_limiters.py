import weakref
from fractions import Fraction
from random import Random

import pytest

from sim.algorithms import (
    FixedWindowLimiter,
    LeakyBucketLimiter,
    SlidingWindowLimiter,
    TokenBucketLimiter,
)
from tests.algorithms.clock import Clock

LIMITERS = {
    "token": lambda limit, window, clock: TokenBucketLimiter(limit, limit / window, clock=clock),
    "leaky": lambda limit, window, clock: LeakyBucketLimiter(
        limit / window, limit - 1, clock=clock
    ),
    "fixed": lambda limit, window, clock: FixedWindowLimiter(limit, window, clock=clock),
    "sliding": lambda limit, window, clock: SlidingWindowLimiter(limit, window, clock=clock),
}
every_limiter = pytest.mark.parametrize("kind", LIMITERS)


def admitted(limiter, clock, times):
    count = 0
    for now in times:
        clock.now = now
        count += limiter.allow()
    return count


@every_limiter
@pytest.mark.parametrize("start", [0, 1.7e9])
@pytest.mark.parametrize(("limit", "window"), [(1, 0.1), (1, 1 / 3), (7, 0.3), (100, 1)])
def test_even_arrivals_at_exactly_the_rate_all_pass(kind, start, limit, window):
    clock = Clock()
    times = [start + i * window / limit for i in range(2000)]
    assert admitted(LIMITERS[kind](limit, window, clock), clock, times) == 2000


@every_limiter
def test_arrival_times_that_are_sums_of_steps_all_pass(kind):
    clock = Clock()
    limiter = LIMITERS[kind](1, 0.1, clock)
    for _ in range(10_000):
        assert limiter.allow()
        assert not limiter.allow()
        clock.now += 0.1


@every_limiter
def test_rounding_lets_nothing_extra_through_on_a_large_clock(kind):
    clock = Clock()
    assert admitted(LIMITERS[kind](5, 1e-3, clock), clock, [1.7e9] * 100) == 5


def allowed_by_definition(kind, earlier, now):
    """Exactly, for 3 per 2 s, from the times of all earlier admissions."""
    if kind == "fixed":
        return sum(then // 2 == now // 2 for then in earlier) < 3
    if kind == "sliding":
        return sum(now - then < 2 for then in earlier) < 3
    return all(n + 2 <= 3 + (now - then) * 3 / 2 for n, then in enumerate(reversed(earlier)))


@every_limiter
def test_decisions_follow_the_definition_across_idle_spells(kind):
    rng, clock, now = Random(1), Clock(), Fraction(0)
    limiter, history = LIMITERS[kind](3, 2, clock), {key: [] for key in "abc"}
    for _ in range(500):
        now += Fraction(rng.choices([0, 1, 7, 20, 45], [20, 20, 3, 1, 1])[0], 10)
        clock.now, key = float(now), rng.choice("aaabbc")
        expected = allowed_by_definition(kind, history[key], now)
        assert limiter.allow(key) == expected
        history[key] += [now] * expected
    assert 100 < sum(map(len, history.values())) < 450


@every_limiter
def test_idle_keys_are_forgotten(kind):
    clock, key = Clock(), frozenset("key")
    limiter, reference = LIMITERS[kind](5, 1, clock), weakref.ref(key)
    limiter.allow(key)
    del key
    assert reference() is not None
    admitted(limiter, clock, [i / 2 for i in range(8)])
    assert reference() is None


@pytest.mark.parametrize(("kind", "expected"), [("fixed", 20), ("sliding", 10), ("token", 10)])
def test_only_a_fixed_window_admits_twice_its_limit_at_a_boundary(kind, expected):
    clock = Clock()
    assert admitted(LIMITERS[kind](10, 1, clock), clock, [0.99] * 30 + [1.0] * 30) == expected


def test_a_refused_cost_takes_no_tokens():
    limiter = TokenBucketLimiter(10, 1, clock=Clock())
    verdicts = [limiter.allow("a", cost) for cost in (11, 6, 5, 3.5, 0.5, 0.1)]
    assert verdicts == [False, True, False, True, True, False]


def test_nginx_passes_six_of_ten_and_spaces_them_out():
    clock = Clock()
    limiter = LeakyBucketLimiter(1, burst=5, clock=clock)
    assert [limiter.reserve() for _ in range(10)] == [0, 1, 2, 3, 4, 5] + [None] * 4
    clock.now = 2.5
    assert [limiter.reserve() for _ in range(3)] == [3.5, 4.5, None]
