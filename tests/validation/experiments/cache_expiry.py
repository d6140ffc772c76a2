"""A cache expiry wave, with and without jitter: Redis in front of PostgreSQL.

Each Poisson request draws one of `keys` uniformly and GETs it from Redis. On a miss it waits, first
come, first served, for one of `connections`, runs a query that sleeps for `query` seconds inside
PostgreSQL, frees the connection and SETs the key. Hit or miss, it then sleeps for `render` seconds,
holding nothing. Misses are not coalesced: each queries the store, and each SET starts a new TTL.

Every key is set at time 0. Each TTL, those included, is uniform within `jitter` either side of
`ttl`. A hit does not extend it, and nothing is evicted. A store query is counted in the second of
its miss, and a latency in the second when its request was due.
"""

import asyncio
import random
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.validation import clients, idle, load, loop, servers, spelling


@dataclass(frozen=True)
class Setup:
    rate: int
    keys: int
    ttl: float
    connections: int
    query: float
    render: float
    duration: int


@dataclass(frozen=True)
class Case:
    jitter: float


SETUP = Setup(rate=300, keys=500, ttl=15.0, connections=4, query=0.030, render=0.020, duration=45)
CASES = {"fixed": Case(jitter=0.0), "jitter": Case(jitter=0.3)}
RIVALS = [("peak_store_queries", list(CASES)), ("peak_p99", list(CASES))]

_QUERY = f"SELECT name FROM products, pg_sleep({SETUP.query}) WHERE id = $1"


@asynccontextmanager
async def _connect(redis_port, postgres_port):
    async with (
        clients.redis(redis_port) as cache,
        clients.postgres(postgres_port, SETUP.connections) as store,
    ):
        await store.value("CREATE TABLE products (id int PRIMARY KEY, name text)")
        await store.value(
            "INSERT INTO products SELECT id, 'product' FROM generate_series(0, $1 - 1) id",
            SETUP.keys,
        )
        # Open Redis connections and prepare the query before anything is timed.
        await asyncio.gather(*(cache.ping() for _ in range(16)))
        await asyncio.gather(*(store.value(_QUERY, 0) for _ in range(SETUP.connections)))
        yield cache, store


def measure_idle():
    """`store_query` is the whole time that a connection is held, its sleep included."""
    with servers.redis() as redis, servers.postgres() as postgres:
        return loop.run(_idle(redis, postgres))


async def _idle(*ports):
    async with _connect(*ports) as (cache, store):

        async def probe():
            return {
                "redis_get": await idle.timed(cache.get(0)),
                "store_query": await idle.timed(store.value(_QUERY, 0)),
                "redis_set": await idle.timed(cache.set(0, "product", px=60_000)),
                "sleep_overshoot": await idle.overshoot(SETUP.render),
            }

        return await idle.sample(probe)


def measure(case, seed):
    with servers.redis() as redis, servers.postgres() as postgres:
        return loop.run(_loaded(case, seed, redis, postgres))


async def _loaded(case, seed, *ports):
    keys, ttls = random.Random(f"{seed}/keys"), random.Random(f"{seed}/ttls")
    misses = []

    def ttl_ms():
        return round(1000 * SETUP.ttl * ttls.uniform(1 - case.jitter, 1 + case.jitter))

    async with _connect(*ports) as (cache, store):

        async def view():
            key = keys.randrange(SETUP.keys)
            if await cache.get(key) is None:
                misses.append(time.monotonic() - origin)
                await cache.set(key, await store.value(_QUERY, key), px=ttl_ms())
            await asyncio.sleep(SETUP.render)
            return "served"

        # Time 0 lies a second ahead, so that filling the cache is over by then.
        origin, origin_ms = time.monotonic() + 1, round(1000 * (time.time() + 1))
        for key in range(SETUP.keys):
            await cache.set(key, "product", pxat=origin_ms + ttl_ms())
        requests = await load.drive(
            view, rate=SETUP.rate, duration=SETUP.duration, seed=seed, origin=origin
        )

    queries = load.per_second(misses, SETUP.duration)
    p99 = [load.percentile(second, 99) for second in load.by_second(requests, SETUP.duration)]
    return load.summary(requests, SETUP.duration) | {
        "hit_ratio": 1 - sum(queries) / len(requests),
        "peak_store_queries": max(queries),
        "peak_p99": max(p99),
        "series": {"store_queries": queries, "p99": p99},
    }


def scenario(case, at_idle):
    render = spelling.measured(at_idle["sleep_overshoot"], plus=SETUP.render)
    components = {
        "app": {"type": "app", "endpoints": {"get": [{"read": "redis"}, {"wait": render}]}},
        "redis": {
            "type": "cache",
            "to": "postgres",
            "capacity": SETUP.keys,
            "preload": True,
            "ttl": spelling.seconds(SETUP.ttl),
            "ttl_jitter": f"{case.jitter:%}",
            "lookup": spelling.measured(at_idle["redis_get"]),
        },
        "postgres": {
            "type": "store",
            "cores": SETUP.connections,
            "read": spelling.measured(at_idle["store_query"]),
            # The SET lengthens a miss and holds no connection, as a network does.
            "network": spelling.measured(at_idle["redis_set"], times=0.5),
        },
    }
    users = {"to": "app", "rate": f"{SETUP.rate}/s", "keys": {"count": SETUP.keys}}
    return spelling.scenario(SETUP, users, components)


def figures(case, result):
    queries, p99 = (result.series(name).values for name in ("postgres.offered", "served_p99"))
    return {
        "hit_ratio": result["redis.hit_ratio"].value,
        "peak_store_queries": max(queries),
        "peak_p99": max(p99),
        "series": {"store_queries": queries, "p99": p99},
    }
