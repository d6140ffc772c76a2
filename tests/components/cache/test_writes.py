"""What each way of writing lets readers see, and what it can lose."""

import pytest
from pytest import approx

from tests.components.cache.designs import cached, measure, once
from tests.model.traffic import Run, app, at_once

MIXED = {"to": "cache", "rate": "1000/s", "mix": {"read": "80%", "write": "20%"}}
RACY = {"network": {"p50": "2ms", "p99": "100ms"}}


def overtaken_fetch(cache, *reads):
    """A miss at 1s is answered at 3s with what the store held at 2s. A write ends at 2.5s."""
    clients = {"slow": once("cache.read", "1s"), "writer": once("cache.write", "2500ms")}
    clients |= {f"reader{index}": once("cache.read", at) for index, at in enumerate(reads)}
    events = [{"at": "2100ms", "set": {"db.network": "0ms"}}]
    return cached(cache, {"network": "1s"}, clients=clients, events=events)


@pytest.mark.parametrize("writes", ["invalidate", "write_through", "write_behind"])
@pytest.mark.parametrize(
    ("guard", "stale"), [({}, 1), ({"coalesce": True}, 1), ({"leases": True}, 0)]
)
def test_a_slow_miss_refills_an_old_value_unless_it_needs_a_lease(writes, guard, stale):
    scenario = overtaken_fetch({"writes": writes, **guard}, "9s")
    assert measure(scenario, "reader0.stale_read_ratio") == stale


def test_a_read_after_a_write_does_not_join_a_fetch_from_before_it():
    scenario = overtaken_fetch({"coalesce": True}, "2400ms", "2600ms")
    assert measure(scenario, "reader0.mean", "reader1.mean", "stale_read_ratio") == approx(
        [0.6, 0, 0]
    )


@pytest.mark.parametrize("writes", ["invalidate", "write_through", "write_behind"])
@pytest.mark.parametrize("more", [{}, {"ttl": "50ms", "stale_while_revalidate": "1s", "nodes": 3}])
def test_leases_leave_no_stale_read_under_random_races(writes, more):
    def stale(leases):
        cache = {"writes": writes, "leases": leases, "capacity": 3, "lookup": "1ms", **more}
        cache |= {"write_delay": "5ms"} if writes == "write_behind" else {}
        scenario = cached(cache, RACY, MIXED | {"keys": {"count": 10}}, duration="4s")
        return measure(scenario, "stale_read_ratio")

    assert stale(False) > 0.01
    assert stale(True) == 0


@pytest.mark.parametrize(("writes", "hits"), [("invalidate", 0.8), ("write_through", 1)])
def test_a_read_after_a_write_misses_unless_written_through(writes, hits):
    scenario = cached({"writes": writes, "preload": True}, users=MIXED)
    assert measure(scenario, "cache.hit_ratio", "stale_read_ratio") == approx([hits, 0], abs=0.015)


def test_a_write_that_times_out_is_not_cached():
    clients = {"writer": once("cache.write", "1s"), "reader": once("cache.read", "5s")}
    cache = {"writes": "write_through", "timeout": "100ms", "preload": True}
    scenario = cached(cache, {"write": "1s"}, clients=clients)
    assert measure(scenario, "writer.timed_out", "cache.hit_ratio") == [1, 0]


def test_a_page_cache_is_stale_until_its_ttl():
    app = {"type": "app", "endpoints": {"view": [{"read": "db"}]}}
    reader = {"to": "cache.read", "rate": "100/s", "arrivals": "even", "keys": {"count": 1}}
    clients = {"reader": reader, "writer": once("db.write", "1s")}
    scenario = cached({"to": "app.view", "ttl": "4s"}, clients=clients, components={"app": app})
    assert measure(scenario, "stale_read_ratio") == approx(0.3, abs=0.005)


def behind(keys, **top):
    users = {"to": "cache.write", "keys": {"count": keys}, "arrivals": "even"}
    return cached(
        {"writes": "write_behind", "write_delay": "995ms"}, {"write": "1ms"}, users, **top
    )


def test_write_behind_replies_at_once_and_merges_the_writes_of_a_delay():
    figures = measure(behind(1, duration="10500ms"), "mean", "db.offered", "lost_writes")
    assert figures == [0, 10, 0]


@pytest.mark.parametrize(
    ("event", "lost"),
    [
        ({"crash": "cache", "for": "1s"}, 100),
        ({"crash": "db", "for": "3s"}, 0),
        ({"pause": "cache", "for": "1s"}, 0),
        ({"flush": "cache"}, 0),
    ],
)
def test_write_behind_loses_one_delay_of_writes_only_to_its_own_crash(event, lost):
    scenario = behind(10**9, events=[{"at": "5s", **event}])
    assert measure(scenario, "lost_writes", "availability") == approx([lost, 1], rel=0.011)


def one_write_behind(cache, *events):
    """It is made at 0s, and due at the store at 2s."""
    behind = {"to": "db", "capacity": 9, "writes": "write_behind", "write_delay": "2s"}
    parts = {
        "app": app({"write": "cache"}),
        "cache": {"type": "cache", **behind, **cache},
        "db": {"type": "store", "read": "1ms", "write": "1ms"},
    }
    return Run(at_once(keys={"count": 1}), parts, *events)


@pytest.mark.parametrize("later", [[], [{"at": "9s", "for": "100ms", "pause": "cache"}]])
def test_a_local_cache_sends_nothing_while_its_app_is_paused(later):
    run = one_write_behind({"local": True}, {"at": "1s", "for": "4s", "pause": "app"}, *later)
    assert (run.during("db.offered", 0, 5), run.during("db.offered", 5, 10)) == (0, 1)


@pytest.mark.parametrize("cache", [{"when_down": "fail"}, {"local": True}])
def test_a_pause_holds_none_of_the_unsent_writes_that_an_earlier_crash_lost(cache):
    crash = {"at": "1s", "for": "1s", "crash": "app" if "local" in cache else "cache"}
    run = one_write_behind(cache, crash, {"at": "5s", "for": "1s", "pause": "cache"})
    assert run["lost_writes"] == 1
    assert not run.recording.values("cache", "waiting").any()
