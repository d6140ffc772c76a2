"""The shipped services' own logic. The scenarios' verdicts are tested with all the others."""

import math
from pathlib import Path

import pytest
from pytest import approx

import sim
from sim.case_studies import booking, bookmarks, inventory, shortener
from sim.experiments.jobs import Job, perform
from sim.experiments.local import process_pool
from tests.benchmarks import backoff
from tests.handlers.bench import run, values

SCENARIOS = Path(__file__).parents[2] / "scenarios"


def once(name, variant, **changes):
    return sim.run(SCENARIOS / f"{name}.yaml", variant=variant, set={"runs": 1, **changes})


@pytest.mark.parametrize("variant", backoff.EXPECTED)
def test_backoffs_match_the_published_experiment(variant):
    """Within three standard errors of four runs, and the histogram's 1%."""
    for ours, (mean, deviation) in zip(
        backoff.measure(variant, 4), backoff.EXPECTED[variant], strict=True
    ):
        assert ours == approx(mean, abs=3 * deviation / math.sqrt(4) + 0.01 * mean)


def test_simultaneous_read_then_writes_keep_one_addition():
    assert once("lost-updates", "base", **{"db.network": "10ms"})["lost_updates"].value == 99


def test_bookings_may_touch_but_not_overlap():
    async def script(ctx, db: sim.Store):
        wishes = [(10, 18, 1), (18, 20, 2), (8, 10, 3), (17, 18, 4), (6, 9, 5), (10, 18, 1)]
        statuses = [(await booking.reserve(db, 0, *each)).status for each in wishes]
        assert statuses == [201, 201, 201, 409, 409, 201]
        assert (await booking.reserve(db, 1, 10, 18, 6)).status == 201
        assert (await booking.cancel(ctx, db)).status == 204
        assert (await booking.reserve(db, 0, 18, 19, 7)).status == 201
        await db.put(("booking", 0, 11, 8), 12)
        await db.put(("booking", 0, 14, 9), 15)

    client = {"users": 1, "requests": 1, "keys": {"count": 1}}
    result = run(script, client=client, declared={"invariants": [booking.double_bookings]})
    assert values(result, "served", "double_bookings") == [1, 2]


def test_orders_are_all_or_nothing_keep_their_price_and_expire():
    async def script(ctx, db: sim.Store, products: int = 2, stock: int = 5):
        async def units():
            return sum(left for _, left in await db.range(("stock",)))

        held = []
        for _ in range(12):
            await ctx.sleep(0.01)
            status, lines = await inventory.order(ctx, db, products, stock, hold=2)
            held += [sum(count for count, _ in lines.values())] if status == 201 else []
            assert await units() == 10 - sum(held)
        assert 0 < len(held) <= 5
        await db.put(("price", 0), 1)
        assert (await inventory.pay(ctx, db)).status == 200
        await ctx.sleep(2)
        assert (await inventory.pay(ctx, db)).status == 404
        await inventory.expire(ctx, db)
        ((_, lines),) = await db.range(("order",))
        assert lines[0][1] == 1000
        assert await units() == 10 - sum(count for count, _ in lines.values())

    declared = {
        "setup": inventory.stock_up,
        "invariants": [inventory.oversold],
        "counts": ["sold_out", "revenue", "expired_holds"],
    }
    client = {"users": 1, "requests": 1, "keys": {"count": 1}}
    assert values(run(script, client=client, declared=declared), "served", "oversold") == [1, 0]


def test_codes_are_base62():
    assert [shortener.base62(n) for n in (0, 61, 62, 11157)] == ["0", "Z", "10", "2TX"]


def test_a_counter_that_fails_over_asynchronously_gives_a_code_out_twice():
    ids = {"type": "store", "replicas": 1, "replication": {"delay": "0.2s"}}
    result = once(
        "url-shortener", "base", duration="3s", events=[{"at": "2s", "crash": "ids/0"}],
        ids=ids | {"failover": {"detect": "0.1s"}},
    )  # fmt: skip
    assert result["wrong_links"].value > 0
    assert result["uncounted_clicks"].value == 0 < result["not_found"].value
    assert result["spammer.availability"].value < 0.1


def test_clicks_that_a_cache_of_redirects_absorbs_go_uncounted():
    edge = {"type": "cache", "to": "web.redirect", "capacity": 100}
    result = once(
        "url-shortener", "base", duration="3s", events=[], edge=edge, **{"visitors.to": "edge"}
    )
    assert result["uncounted_clicks"].value > 100


def test_offset_and_keyset_give_the_same_page():
    async def script(ctx, db: sim.Store, users: int = 1, saved: int = 50):
        pages = [await bookmarks.page(ctx, db, 3, by) for by in ("offset", "keyset") * 60]
        expected = [f"https://example.com/old/{number}" for number in range(1, 51)]
        wanted = {tuple(expected[first : first + 20]) for first in (0, 20, 40)}
        assert set(map(tuple, pages[::2])) == set(map(tuple, pages[1::2])) == wanted
        statuses = [(await bookmarks.save(ctx, db, unique=True)).status for _ in range(2)]
        assert statuses == [201, 200]

    client = {"users": 1, "requests": 1, "keys": {"count": 1}}
    declared = {"setup": bookmarks.collections, "invariants": [bookmarks.duplicate_bookmarks]}
    result = run(script, client=client, declared=declared)
    assert values(result, "served", "duplicate_bookmarks") == [1, 0]


def test_a_resumed_load_skips_finished_tasks_and_loads_each_chunk_once():
    result = once("bulk-load", "idempotent")
    assert values(result, "served", "duplicate_chunks", "missing_chunks") == [12, 0, 0]
    assert result["tasks_skipped"].value > 0


def test_a_job_that_ignores_failed_tasks_is_found_out():
    result = once("bulk-load", "base", **{"coordinator.endpoints.load.workers.fallback": "ignore"})
    assert result["missing_chunks"].value > 0


def test_a_new_process_finds_a_shipped_handler_and_gives_the_same_result():
    design = sim.Scenario.load(SCENARIOS / "inventory.yaml").resolve(set={"duration": "1s"})
    job = Job(design, 0)
    with process_pool(1) as pool:
        there = pool.submit(perform, job).result()
    assert there.values("", "latency_sum") == perform(job).values("", "latency_sum") > 0
