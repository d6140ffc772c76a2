import math
import os
import tracemalloc
from pathlib import Path
from random import Random

import pytest

from sim.algorithms import (
    FIFOCache,
    LFUCache,
    LRUCache,
    S3FIFOCache,
    SieveCache,
    should_refresh_early,
)
from tests.algorithms.clock import Clock

CACHES = [LRUCache, FIFOCache, LFUCache, SieveCache, S3FIFOCache]
every_cache = pytest.mark.parametrize("kind", CACHES)


def misses(cache, keys):
    count = 0
    for key in keys:
        if cache.get(key) is None:
            count += 1
            cache.set(key, True)
    return count


@every_cache
def test_stores_overwrites_invalidates_and_clears_without_a_clock(kind):
    cache = kind(3, clock=lambda: pytest.fail("the clock was read"))
    cache.set("a", 1)
    cache.set("a", 2)
    cache.set("b", None)
    assert (cache.get("a"), cache.get("b", 9), cache.get("c", 9), len(cache)) == (2, None, 9, 2)
    cache.invalidate("a")
    cache.invalidate("never there")
    assert "a" not in cache and "b" in cache
    cache.clear()
    assert len(cache) == 0
    assert misses(cache, "xxyzw") == 4
    assert len(cache) == 3


@every_cache
def test_an_entry_expires_exactly_at_its_own_ttl(kind):
    clock = Clock()
    cache = kind(5, ttl=10, clock=clock)
    cache.set("usual", 1)
    cache.set("long", 1, ttl=20)
    clock.now = math.nextafter(10, 0)
    assert cache.get("usual") == 1
    clock.now = 10
    assert ("usual" in cache, len(cache)) == (False, 1)
    assert (cache.get("usual"), cache.get("long")) == (None, 1)


@every_cache
def test_a_popular_expired_entry_goes_before_a_live_one(kind):
    clock = Clock()
    cache = kind(2, clock=clock)
    cache.set("live", 1)
    cache.set("popular", 1, ttl=1)
    assert misses(cache, ["popular"] * 5) == 0
    clock.now = 1
    cache.set("new", 1)
    assert "live" in cache and "new" in cache


@every_cache
@pytest.mark.parametrize("capacity", [1, 3, 20])
def test_random_use_loses_entries_only_to_expiry_and_single_evictions(kind, capacity):
    rng, clock = Random(1), Clock()
    cache, live = kind(capacity, clock=clock), {}
    for step in range(2000):
        clock.now += rng.random() < 0.2
        live = {key: entry for key, entry in live.items() if clock.now < entry[1]}
        key, action = rng.randrange(2 * capacity + 1), rng.random()
        if action < 0.45:
            assert cache.get(key) == live.get(key, [None])[0]
        elif action < 0.9:
            ttl = rng.choice([None, 1, 30])
            cache.set(key, step, ttl)
            if key not in live and len(live) == capacity:
                (victim,) = (other for other in live if other not in cache)
                del live[victim]
            live[key] = (step, clock.now + (ttl or math.inf))
        else:
            cache.invalidate(key)
            live.pop(key, None)
        assert len(cache) == len(live)


@every_cache
def test_memory_stays_bounded_as_keys_pass_through(kind):
    cache = kind(10, ttl=1000, clock=Clock())
    tracemalloc.start()
    misses(cache, range(5000))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 30_000


@pytest.mark.parametrize(
    ("kind", "uses", "left"),
    [
        (FIFOCache, "abcaad", "bcd"),
        (LRUCache, "abcad", "acd"),
        (LFUCache, "aaabbcd", "abd"),
        (LFUCache, "abcbcad", "acd"),
        (SieveCache, "abcade", "ade"),
        (S3FIFOCache, "abcaad", "acd"),
    ],
)
def test_who_is_evicted(kind, uses, left):
    cache = kind(3)
    misses(cache, uses)
    assert "".join(key for key in "abcde" if key in cache) == left


@pytest.mark.skipif("SIM_SAMPLES" not in os.environ, reason="needs SIM_SAMPLES")
@pytest.mark.parametrize(
    ("capacity", "expected"),
    [
        (50, [4768, 5249, 4456, 4365, 4270]),
        (100, [3892, 4345, 3870, 3807, 3338]),
        (500, [2078, 2375, 1918, 1918, 1871]),
    ],
)
def test_miss_counts_equal_those_of_libcachesim(capacity, expected):
    log = Path(os.environ["SIM_SAMPLES"], "apache_access.log")
    targets = [line.split()[6] for line in log.read_bytes().splitlines()]
    assert [misses(kind(capacity), targets) for kind in CACHES] == expected


@pytest.mark.parametrize(("zipf", "che"), [(0.8, 0.4367), (1.0, 0.6756)])
def test_lru_hit_ratio_follows_ches_approximation(zipf, che):
    keys = Random(1).choices(range(10_000), [(i + 1) ** -zipf for i in range(10_000)], k=110_000)
    cache = LRUCache(1000)
    misses(cache, keys[:10_000])
    assert 1 - misses(cache, keys[10_000:]) / 100_000 == pytest.approx(che, abs=0.006)


@pytest.mark.parametrize("beta", [1, 2])
def test_early_refresh_makes_e_to_the_one_over_beta_recomputes(beta):
    rng, recomputes, expiries = Random(1), 0, 600
    for _ in range(expiries):
        now, refreshed = -10.0 * beta, math.inf
        while (now := now + rng.expovariate(20)) < refreshed:
            if should_refresh_early(now, 0, 1, beta, rng.random):
                recomputes += 1
                refreshed = min(refreshed, now + 1)
    assert recomputes / expiries == pytest.approx(math.exp(1 / beta), rel=0.1)


def test_early_refresh_is_certain_at_expiry_and_survives_a_draw_of_zero():
    assert should_refresh_early(5, 5, 1, 1, lambda: 0.0)
    assert not should_refresh_early(4, 5, 1, 1, lambda: 0.0)
