"""The share of stale reads from a delayed PostgreSQL streaming replica.

Each Poisson request draws one of `keys` rows, with weight 1 / rank ** `zipf`. With probability
`write_share` it adds one to the row's version on the primary; otherwise it reads the version from
the replica. Each is a single statement, on one of `connections` to that server.

Replication is asynchronous. With `recovery_min_apply_delay`, the replica applies each commit, in
order, once `delay` seconds have passed since the primary made it: the delay overlaps the time in
transit. A read is stale if it returns a version older than one acknowledged before it was sent.
"""

import asyncio
import itertools
import random
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.validation import clients, idle, load, loop, servers, spelling


@dataclass(frozen=True)
class Setup:
    rate: int
    write_share: float
    connections: int
    duration: int
    warmup: int


@dataclass(frozen=True)
class Case:
    delay: float
    keys: int
    zipf: float


SETUP = Setup(rate=250, write_share=0.2, connections=4, duration=35, warmup=3)
CASES = {
    "uniform_100ms": Case(delay=0.1, keys=50, zipf=0.0),
    "uniform_1s": Case(delay=1.0, keys=50, zipf=0.0),
    "zipf_250ms": Case(delay=0.25, keys=1000, zipf=0.99),
}
RIVALS = []

_IDLE_DELAY = 0.05
_READ = "SELECT version FROM records WHERE id = $1"
_WRITE = "UPDATE records SET version = version + 1 WHERE id = $1 RETURNING version"


@asynccontextmanager
async def _connect(keys, primary_port):
    """Yields the primary, filled before any replica copies it."""
    async with clients.postgres(primary_port, SETUP.connections) as primary:
        await primary.value("CREATE TABLE records (id int PRIMARY KEY, version int)")
        await primary.value(
            "INSERT INTO records SELECT id, 0 FROM generate_series(0, $1 - 1) id", keys
        )
        yield primary


def _run(experiment, keys, delay):
    """Runs `experiment(primary, replica)` once the replica is seen to follow."""

    async def connected(port):
        async with _connect(keys, port) as primary:
            with servers.replica(port, delay) as replica_port:
                async with clients.postgres(replica_port, SETUP.connections) as replica:
                    await asyncio.wait_for(_visible(replica, await primary.value(_WRITE, 0)), 30)
                    return await experiment(primary, replica)

    with servers.postgres() as port:
        return loop.run(connected(port))


async def _visible(replica, version):
    while await replica.value(_READ, 0) < version:
        await asyncio.sleep(0.0002)


def measure_idle():
    """`write` includes its commit. `lag_beyond_delay` runs from a write's acknowledgement to the
    first reply from the replica that shows it, less the replica's configured delay."""

    async def experiment(primary, replica):
        async def probe():
            read = await idle.timed(replica.value(_READ, 0))
            began = time.monotonic()
            version = await primary.value(_WRITE, 0)
            return {
                "read": read,
                "write": time.monotonic() - began,
                "lag_beyond_delay": await idle.timed(_visible(replica, version)) - _IDLE_DELAY,
                "sleep_overshoot": await idle.overshoot(0.005),
            }

        return await idle.sample(probe)

    return _run(experiment, keys=1, delay=_IDLE_DELAY)


def measure(case, seed):
    draws = random.Random(f"{seed}/requests")
    weights = list(itertools.accumulate(rank**-case.zipf for rank in range(1, case.keys + 1)))
    acknowledged = [0] * case.keys
    stale = []

    async def experiment(primary, replica):
        origin = time.monotonic()

        async def send():
            [key] = draws.choices(range(case.keys), cum_weights=weights)
            if draws.random() < SETUP.write_share:
                version = await primary.value(_WRITE, key)
                acknowledged[key] = max(acknowledged[key], version)
            else:
                sent, expected = time.monotonic() - origin, acknowledged[key]
                version = await replica.value(_READ, key)
                if SETUP.warmup <= sent < SETUP.duration:
                    stale.append(version < expected)
            return "served"

        return await load.drive(
            send, rate=SETUP.rate, duration=SETUP.duration, seed=seed, origin=origin
        )

    requests = _run(experiment, case.keys, case.delay)
    return load.summary(requests, SETUP.duration, SETUP.warmup) | {
        "reads": len(stale),
        "stale_read_ratio": sum(stale) / len(stale),
    }


def scenario(case, at_idle):
    users = {
        "to": "postgres",
        "rate": f"{SETUP.rate}/s",
        "mix": {"read": f"{1 - SETUP.write_share:%}", "write": f"{SETUP.write_share:%}"},
        "keys": {"count": case.keys, "zipf": case.zipf},
    }
    lag = spelling.measured(at_idle["lag_beyond_delay"], plus=case.delay)
    postgres = {
        "type": "store",
        "replicas": 1,
        "read_from": "replicas",
        "cores": SETUP.connections,
        "read": spelling.measured(at_idle["read"]),
        "write": spelling.measured(at_idle["write"]),
        "replication": {"delay": lag, "apply": "0s"},  # the measured lag includes applying
    }
    return spelling.scenario(SETUP, users, {"postgres": postgres})


def figures(case, result):
    return {"stale_read_ratio": result["stale_read_ratio"].value}
