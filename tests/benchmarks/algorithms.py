"""Times `sim.algorithms` against cachetools, uhashring and limits, in process CPU time.

Run `python -m tests.benchmarks.algorithms`. Exits with 1 if a class is slower than its peer.
"""

import platform
import sys
import time
from functools import partial
from random import Random

import cachetools
import limits
import uhashring

from sim import algorithms as ours

REPEATS = 5
RANKS = range(10_000)
KEYS = [f"key:{i}" for i in Random(1).choices(RANKS, [1 / (i + 1) for i in RANKS], k=20_000)]
NODES = [f"node-{i}" for i in range(1000)]


def cache_aside(make, setter):
    def work():
        cache = make()
        get, store = cache.get, getattr(cache, setter)
        for key in KEYS:
            if get(key) is None:
                store(key, True)

    return work


def each_key(make):
    def work():
        call = make()
        for key in KEYS:
            call(key)

    return work


def look_ups(sharding):
    return each_key(lambda: sharding.get_node)


def their_limiter(strategy):
    def make():
        return partial(strategy(limits.storage.MemoryStorage()).hit, limits.parse("100/minute"))

    return each_key(make)


def balancing(balancer, weights=None):
    balancer.set_nodes(NODES, weights)

    def work():
        for key in KEYS:
            node = balancer.pick(key)
            if balancer.tracks_requests:
                balancer.release(node)

    return work


def cases():
    """Yield a name, the operations in one call, our work, and the peer's name and work."""
    calls = len(KEYS)
    for kind, peer, options in [
        (ours.LRUCache, cachetools.LRUCache, {}),
        (ours.LRUCache, cachetools.TTLCache, {"ttl": 60}),
        (ours.FIFOCache, cachetools.FIFOCache, {}),
        (ours.LFUCache, cachetools.LFUCache, {}),
        (ours.SieveCache, cachetools.LRUCache, {}),
        (ours.S3FIFOCache, cachetools.LRUCache, {}),
    ]:
        yield (
            kind.__name__ + (", with a TTL" if options else ""),
            calls,
            cache_aside(partial(kind, 1000, **options), "set"),
            f"cachetools {peer.__name__}",
            cache_aside(partial(peer, 1000, **options), "__setitem__"),
        )

    shards = NODES[:256]
    for name, ring, peer in [
        ("", ours.ConsistentHashRing(shards, 160), uhashring.HashRing(shards)),
        (
            ", ketama",
            ours.ConsistentHashRing(shards, ketama=True),
            uhashring.HashRing(shards, hash_fn="ketama"),
        ),
    ]:
        yield f"ConsistentHashRing{name}", calls, look_ups(ring), f"uhashring{name}", look_ups(peer)
    yield (
        "ConsistentHashRing, building, per node",
        len(shards),
        partial(ours.ConsistentHashRing, shards, 160),
        "uhashring",
        partial(uhashring.HashRing, shards),
    )
    for kind in (ours.ModuloSharding, ours.JumpSharding, ours.RendezvousSharding):
        yield kind.__name__, calls, look_ups(kind(shards)), "", None

    fixed = limits.strategies.FixedWindowRateLimiter
    for kind, arguments, peer in [
        (ours.FixedWindowLimiter, (100, 60), fixed),
        (ours.SlidingWindowLimiter, (100, 60), limits.strategies.MovingWindowRateLimiter),
        (ours.TokenBucketLimiter, (100, 100 / 60), fixed),
        (ours.LeakyBucketLimiter, (100 / 60, 99), fixed),
    ]:
        work = each_key(lambda kind=kind, arguments=arguments: kind(*arguments).allow)
        yield kind.__name__, calls, work, f"limits {peer.__name__}", their_limiter(peer)

    for kind in (
        ours.RoundRobin,
        ours.RandomChoice,
        ours.LeastRequests,
        ours.PowerOfChoices,
        ours.StickyHash,
        ours.SmoothWeighted,
    ):
        yield kind.__name__, calls, balancing(kind()), "", None
    distinct = balancing(ours.SmoothWeighted(), range(1, len(NODES) + 1))
    yield "SmoothWeighted, all weights different", calls, distinct, "", None


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def main():
    print(f"Python {platform.python_version()}, best of {REPEATS}\n")
    print("| Class | ns | Peer | Peer's ns | Speed-up |\n|---|--:|---|--:|--:|")
    slower = False
    for name, operations, work, peer, peer_work in cases():
        contenders = [work, peer_work] if peer else [work]
        rounds = [[seconds(each) for each in contenders] for _ in range(REPEATS)]
        best = [min(times) / operations * 1e9 for times in zip(*rounds, strict=True)]
        versus = f"{peer} | {best[1]:,.0f} | {best[1] / best[0]:.1f}×" if peer else "| |"
        print(f"| {name} | {best[0]:,.0f} | {versus} |", flush=True)
        slower |= best[0] > best[-1]
    return int(slower)


if __name__ == "__main__":
    sys.exit(main())
