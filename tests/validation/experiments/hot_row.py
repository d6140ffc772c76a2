"""Throughput on one hot PostgreSQL row, and overselling without a lock.

Each Poisson request waits, first come, first served, for one of `connections` and keeps it to the
end. It reads the stock. If none is left it answers "sold out", which counts as served. Otherwise it
sleeps for `think` seconds and writes back the number that it read, less one. `locking` is one of:

- `row_lock`: BEGIN, SELECT FOR UPDATE, sleep, UPDATE, COMMIT. The lock is held from the SELECT to
  the COMMIT. PostgreSQL does not grant it first come, first served, so judge throughput only.
- `optimistic`: SELECT, sleep, UPDATE only if the stock is unchanged. A loser is told so, which
  counts as served, and does not try again.
- `none`: SELECT, sleep, UPDATE. Concurrent buyers overwrite each other, so the stock can rise.

Nothing times out, but a request still waiting after the load's drain is not served. `sold` counts
the sales confirmed within `duration`, and `oversold` those beyond the initial `stock`.
`sales_per_second` leaves out the warm-up.
"""

import asyncio
import time
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

import sim
from sim.scenario.distributions import Varying
from tests.validation import clients, idle, load, loop, servers, spelling

_PLENTY = 1_000_000


@dataclass(frozen=True)
class Setup:
    connections: int
    think: float
    duration: int
    warmup: int


@dataclass(frozen=True)
class Case:
    locking: str
    rate: int
    stock: int


SETUP = Setup(connections=16, think=0.020, duration=30, warmup=2)
CASES = {
    "row_lock_saturated": Case("row_lock", rate=80, stock=_PLENTY),
    "optimistic": Case("optimistic", rate=80, stock=_PLENTY),
    "row_lock_sellout": Case("row_lock", rate=40, stock=500),
    "no_lock_40": Case("none", rate=40, stock=500),
    "no_lock_80": Case("none", rate=80, stock=500),
}
RIVALS = [("sales_per_second", ["row_lock_saturated", "optimistic"])]

_READ = "SELECT stock FROM items WHERE id = 1"
_LOCK = f"{_READ} FOR UPDATE"
_WRITE = "UPDATE items SET stock = $1 - 1 WHERE id = 1 RETURNING true"
_WRITE_IF_UNCHANGED = "UPDATE items SET stock = $1 - 1 WHERE id = 1 AND stock = $1 RETURNING true"


@asynccontextmanager
async def _connect(port, stock):
    async with clients.postgres(port, SETUP.connections) as store:
        await store.value("CREATE TABLE items (id int PRIMARY KEY, stock int)")
        await store.value("INSERT INTO items VALUES (1, $1)", stock)
        yield store


async def _buy(connection, locking):
    """Whether a sale was confirmed."""
    async with connection.transaction() if locking == "row_lock" else nullcontext():
        stock = await connection.fetchval(_LOCK if locking == "row_lock" else _READ)
        if stock <= 0:
            return False
        await asyncio.sleep(SETUP.think)
        write = _WRITE_IF_UNCHANGED if locking == "optimistic" else _WRITE
        return bool(await connection.fetchval(write, stock))


def measure_idle():
    """Each statement's round trip. `read` and `write` are outside a transaction."""
    with servers.postgres() as port:
        return loop.run(_idle(port))


async def _idle(port):
    async with _connect(port, _PLENTY) as store, store.connection() as connection:

        async def probe():
            times = {
                "begin": await idle.timed(connection.execute("BEGIN")),
                "locking_read": await idle.timed(connection.fetchval(_LOCK)),
                "sleep_overshoot": await idle.overshoot(SETUP.think),
                "locked_write": await idle.timed(connection.fetchval(_WRITE, _PLENTY)),
                "commit": await idle.timed(connection.execute("COMMIT")),
                "read": await idle.timed(connection.fetchval(_READ)),
            }
            await asyncio.sleep(SETUP.think)
            return times | {"write": await idle.timed(connection.fetchval(_WRITE, _PLENTY))}

        return await idle.sample(probe)


def measure(case, seed):
    with servers.postgres() as port:
        return loop.run(_loaded(case, seed, port))


async def _loaded(case, seed, port):
    sales = []
    async with _connect(port, case.stock) as store:
        origin = time.monotonic()

        async def send():
            async with store.connection() as connection:
                if await _buy(connection, case.locking):
                    sales.append(time.monotonic() - origin)
            return "served"

        requests = await load.drive(
            send, rate=case.rate, duration=SETUP.duration, seed=seed, origin=origin
        )

    series = load.per_second(sales, SETUP.duration)
    return load.summary(requests, SETUP.duration, SETUP.warmup) | {
        "sales_per_second": sum(series[SETUP.warmup :]) / (SETUP.duration - SETUP.warmup),
        "sold": sum(series),
        "oversold": max(0, sum(series) - case.stock),
    }


def _fill(db: sim.Rows, stock: int):
    db.put("stock", stock)


@sim.handler("validation_buy", setup=_fill, counts=["sold", "sold_after_warmup"])
async def _simulated_buy(ctx, db: sim.Store, locking: str, stock: int, think: Varying):
    async with db.transaction() if locking == "row_lock" else nullcontext(db) as db:
        left = await (db.get("stock", lock=True) if locking == "row_lock" else db.get("stock"))
        if left <= 0:
            return
        await ctx.sleep(think)
        if locking != "optimistic":
            await db.put("stock", left - 1)
        elif not await db.put_if("stock", left - 1, expected=left):
            return
    # A count belongs to the second in which its request was due, but sales follow the clock.
    ctx.count("sold", int(ctx.now < SETUP.duration))
    ctx.count("sold_after_warmup", int(SETUP.warmup <= ctx.now < SETUP.duration))


def scenario(case, at_idle):
    locked = case.locking == "row_lock"
    think = spelling.measured(at_idle["sleep_overshoot"], plus=SETUP.think)
    buy = {"handler": "validation_buy", "db": "postgres", "think": think}
    begin = [{"wait": spelling.measured(at_idle["begin"])}] if locked else []
    steps = [*begin, buy | {"locking": case.locking, "stock": case.stock}]
    components = {
        "app": {"type": "app", "max_concurrent": SETUP.connections, "endpoints": {"get": steps}},
        "postgres": {
            "type": "store",
            "cores": SETUP.connections,
            "read": spelling.measured(at_idle["locking_read" if locked else "read"]),
            "write": spelling.measured(at_idle["locked_write" if locked else "write"]),
        },
    }
    return spelling.scenario(SETUP, {"to": "app", "rate": f"{case.rate}/s"}, components)


def figures(case, result):
    sold, later = (sum(result.series(name).values) for name in ("sold", "sold_after_warmup"))
    return {
        "sales_per_second": later / (SETUP.duration - SETUP.warmup),
        "oversold": max(0, sold - case.stock),
    }
