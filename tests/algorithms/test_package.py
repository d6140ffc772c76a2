import subprocess
import sys
from math import inf, nan

import pytest

from sim import algorithms as a
from tests.docs.manual import ROOT, blocks


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: a.LRUCache(0), "capacity"),
        (lambda: a.LFUCache(1.5), "capacity"),
        (lambda: a.SieveCache(1, ttl=0), "ttl"),
        (lambda: a.FIFOCache(1).set("k", 1, ttl=nan), "ttl"),
        (lambda: a.should_refresh_early(0, 1, -1), "recompute_time"),
        (lambda: a.stable_hash(1.5), "key"),
        (lambda: a.jump_hash(1, 0), "buckets"),
        (lambda: a.ConsistentHashRing(vnodes=0), "vnodes"),
        (lambda: a.ModuloSharding("node"), "list of names"),
        (lambda: a.JumpSharding([1]), "string"),
        (lambda: a.RendezvousSharding(["a"]).get_nodes(1, 0), "count"),
        (lambda: a.TokenBucketLimiter(1, inf), "refill_per_second"),
        (lambda: a.TokenBucketLimiter(1, 1).allow(cost=-1), "cost"),
        (lambda: a.LeakyBucketLimiter(1, -1), "burst"),
        (lambda: a.FixedWindowLimiter(1, nan), "window"),
        (lambda: a.SlidingWindowLimiter(0, 1), "limit"),
        (lambda: a.RoundRobin().set_nodes("aa"), "twice"),
        (lambda: a.SmoothWeighted().set_nodes("ab", [1]), "weights"),
        (lambda: a.RandomChoice().set_nodes("ab", [1, 0]), "weight"),
        (lambda: a.LeastRequests().release("a"), "in flight"),
        (lambda: a.PowerOfChoices(0), "choices"),
        (lambda: a.StickyHash().pick(), "key"),
        (lambda: a.FullJitter(2, 1), "cap"),
        (lambda: a.ConstantBackoff("1s"), "base"),
        (lambda: a.RetryBudget(0), "max_tokens"),
        (lambda: a.CircuitBreaker(50), "failure_ratio"),
        (lambda: a.OutlierDetector(max_share=10), "max_share"),
        (lambda: a.HorizontalAutoscaler(0.5, 3, 2), "maximum"),
        (lambda: a.CoDel(0.2, 0.1), "interval"),
    ],
)
def test_a_bad_argument_is_named(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()


def test_every_class_says_whether_it_is_thread_safe():
    classes = [value for value in vars(a).values() if isinstance(value, type)]
    assert classes
    assert [kind for kind in classes if "thread-safe" not in kind.__doc__.lower()] == []


def test_the_documented_example_runs_without_the_simulators_libraries():
    code, output = (block.text for block in blocks(ROOT / "docs/algorithms.md")[:2])
    # -S leaves site-packages off the path.
    assert subprocess.check_output([sys.executable, "-Sc", code], cwd=ROOT, text=True) == output
