"""Where keys live, what moving them takes, and what a query costs."""

from math import log2

import pytest

import sim
from sim.model import simulate
from sim.model.run import build
from sim.model.service import Request
from tests.components.store.designs import MIXED, even, marks, run, scenario, values


def resize(shards, at="1s"):
    return {"at": at, "set": {"db.shards": shards}}


@pytest.mark.parametrize(
    ("sharding", "moved", "within"),
    [
        ("modulo", 0.75, 0.015),
        ("consistent_hash", 0.25, 0.06),
        ({"type": "consistent_hash", "ketama": True}, 0.25, 0.05),
        ("jump", 0.25, 0.015),
        ("rendezvous", 0.25, 0.015),
        ("range", 1 / 6, 0.015),
    ],
)
def test_share_of_keys_moved_from_three_shards_to_four(sharding, moved, within):
    db = {"shards": 3, "sharding": sharding}
    result = run(db, even("1/s", "read", keys=10_000), events=[resize(4)])
    assert result["db.keys_moved_ratio"].value == pytest.approx(moved, abs=within)


def test_the_throttle_sets_the_time_and_copying_takes_cores():
    rebalance = {"rate": "1_500_000/s", "batch": 10_000, "per_row": "0.5us"}
    db = {"shards": 3, "cores": 4, "rebalance": rebalance}
    result = run(db, even("1/s", "read", keys=10**7), events=[resize(4)])
    assert result["db.migration_time"].value == pytest.approx(5, rel=0.02)
    # 7.5 million rows at both ends, on 4 × 39 core-seconds; and a backlog that falls evenly.
    assert result["db.utilization"].value == pytest.approx(7.5 / 156, rel=0.02)
    assert result["db.rows_to_move"].value == pytest.approx(7.5e6 / 2 * 5 / 10, rel=0.02)
    assert marks(result)[-1][1] == "db rebalanced to 4 shards"


def test_a_migration_is_timed_past_the_duration_and_may_never_end():
    db, users = {"shards": 1, "rebalance": {"rate": "10/s"}}, even("1/s", "read", keys=2000)
    assert run(db, users, events=[resize(2)])["db.migration_time"].value == pytest.approx(
        100, rel=0.1
    )
    stuck = run(db, users, events=[resize(2), {"at": "0s", "crash": "db/1"}])
    assert stuck["db.migration_time"].state == "infinite"
    assert stuck["availability"].value == 1


@pytest.mark.parametrize(
    "replication", ["sync", {"mode": "quorum", "delay": {"exponential": "20ms"}}]
)
def test_reads_and_writes_stay_right_while_shards_come_and_go(replication):
    db = {
        "shards": 3, "cores": 8, "read": "5ms", "write": {"exponential": "20ms"}, "cost": "1/h",
        "replication": replication, "rebalance": {"rate": "30/s", "batch": 2},
    }  # fmt: skip
    result = run(db, events=[resize(7), resize(4, "2s")])
    assert values(result, "stale_read_ratio", "lost_writes", "duplicate_writes") == (0, 0, 0)
    assert result["availability"].value == 1
    assert result.series("db.cost").values[-1] == pytest.approx(4)


def test_ranges_are_hot_only_where_popular_keys_lie_together():
    def imbalance(clustered):
        db = {"shards": 4, "sharding": {"type": "range", "clustered": clustered}}
        users = {"to": "db.read", "rate": "1000/s", "keys": {"count": 100_000, "zipf": 0.5}}
        return run(db, users)["db.imbalance"].value

    # The first quarter of the ranks has (1/4)^0.5 of the traffic.
    assert (imbalance(True), imbalance(False)) == pytest.approx((2, 1), abs=0.08)


def test_salting_spreads_writes_and_multiplies_reads():
    db = {"shards": 4, "read": "1ms", "write": "1ms"}
    salted = {**db, "salt": {"ways": 64}}
    assert run(db, even("100/s", "write", keys=1))["db.imbalance"].value == pytest.approx(4)
    assert run(salted, even("100/s", "write", keys=1))["db.imbalance"].value < 1.7
    result = run(salted, even("10/s", keys=1), [{"write": "db"}, {"read": "db"}])
    assert result["db.utilization"].value == pytest.approx(10 * 0.065 / 4, rel=0.02)
    assert values(result, "stale_read_ratio", "lost_writes") == (0, 0)


@pytest.mark.parametrize("rows", [2**10, 2**20])
@pytest.mark.parametrize(
    ("query", "examined"),
    [
        ({"access": "key"}, lambda rows: 1),
        ({"access": "index", "returns": 5}, lambda rows: log2(rows) + 5),
        ({"access": "scan"}, lambda rows: rows),
        ({"access": "offset", "skip": 900, "returns": 20}, lambda rows: log2(rows) + 920),
        ({"access": "keyset", "skip": 900, "returns": 20}, lambda rows: log2(rows) + 20),
    ],
)
def test_a_query_costs_what_it_examines_on_its_shard(query, examined, rows):
    db = {"shards": 2, "rows": 2 * rows, "read": "1ms", "per_row": "0.5us", "queries": {"q": query}}
    assert run(db, even("1/s", "q"))["mean"].value == pytest.approx(1e-3 + 5e-7 * examined(rows))


def test_scatter_gather_waits_for_the_slowest_of_all_shards():
    queries = {"q": {"access": "key", "scatter": True}}
    db = {
        "shards": 4,
        "cores": 50,
        "read": {"exponential": "10ms"},
        "per_row": "0s",
        "queries": queries,
    }
    result = run(db, even("300/s", "q"))
    assert result["mean"].value == pytest.approx(0.01 * (1 + 1 / 2 + 1 / 3 + 1 / 4), rel=0.04)


def test_rows_grow_live_and_each_index_makes_writes_dearer():
    db = {"rows": 1000, "per_row": "10us", "queries": {"q": {"access": "scan"}}}
    result = run(db, even("2/s", "q"), events=[{"at": "5s", "set": {"db.rows": 10_000}}])
    assert values(result, "p10", "p90") == pytest.approx((0.01, 0.1))
    indexed = {"write": "2ms", "indexes": 3, "index_write": "1ms"}
    assert run(indexed, even("1/s", "write"))["mean"].value == pytest.approx(0.005)


def test_missing_keys_stay_missing_until_written():
    def misses(users):
        cache = {"cache": {"type": "cache", "to": "db", "capacity": 1000}}
        result = run({"missing": "30%"}, users, components=cache, warmup="5s")
        return 1 - result["cache.hit_ratio"].value

    readers = {"to": "cache.read", "rate": "1000/s", "keys": {"count": 500}}
    assert misses(readers) == pytest.approx(0.3, abs=0.06)
    db = {"missing": "100%"}
    world = build(sim.Scenario(scenario(db, even("1/s", "read"))).resolve(), 0)
    assert world.components["db"].unwritten(("user", 1)).value is None


def test_any_hashable_key_survives_a_migration():
    db = {"shards": 2, "sharding": "range", "rebalance": {"rate": "100/s"}}
    world = build(sim.Scenario(scenario(db, MIXED, events=[resize(5)])).resolve(), 0)
    store, flow = world.components["db"], world.clients["users"].flows["read"]
    keys, written, read = ["", "a", ("a", 1), *(f"user{i}" for i in range(30))], [], []

    def visit(endpoint, replies):
        for key in keys:
            reply = yield from store.route(endpoint)(Request(flow, 0.0, key, None))
            replies.append(reply.version)

    world.env.start(visit("write", written))
    world.env.wake_at(5, visit("read", read))
    world.env.advance(6)
    assert read == written and all(read) and len(store.shards) == 5


def test_a_large_store_needs_no_memory_for_its_keys():
    db = {"shards": 256, "sharding": "consistent_hash"}
    design = sim.Scenario(scenario(db, even("10/s", "read", keys=10**12))).resolve()
    assert simulate(design, 0).values("", "served").sum() == 100


@pytest.mark.parametrize(
    ("db", "message"),
    [
        ({"replication": "quorum"}, "keeps each key on 3 shards"),
        ({"shards": 3, "replicas": 1, "replication": "quorum"}, "no primary"),
        ({"shards": 3, "replication": {"mode": "quorum", "r": 4}}, "at most n"),
        ({"replication": {"w": 2}}, "go with mode: quorum"),
        ({"queries": {"q": {"access": "scan"}}}, "need per_row"),
        ({"per_row": "1us", "queries": {"read": {"access": "scan"}}}, "another name"),
        ({"per_row": "1us", "queries": {"q": {"access": "scan", "skip": 5}}}, "skip goes with"),
        ({"replicas": 1, "read_from": "wait_for_version"}, "goes by session"),
        ({"type": "table", "queries": {"q": {"index": "x"}}}, "not among"),
        ({"type": "table", "queries": {"q": {"items": 2000}}}, "over 1 MiB"),
    ],
)
def test_settings_that_make_no_sense_are_refused(db, message):
    with pytest.raises(sim.InputError, match=message):
        run(db)


@pytest.mark.parametrize("more", [{}, {"salt": {"ways": 4}}, {"replication": "quorum"}])
def test_a_query_on_all_shards_finds_the_newest_row(more):
    queries = {"q": {"access": "scan", "scatter": True}}
    db = {
        "shards": 5,
        "write": {"exponential": "9ms"},
        "per_row": "1us",
        "queries": queries,
        **more,
    }
    result = run(db, even("10/s", keys=1), [{"write": "db"}, {"call": "db.q"}])
    assert values(result, "availability", "stale_read_ratio") == (1, 0)
