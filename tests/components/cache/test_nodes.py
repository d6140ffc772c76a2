"""Rings, faults, local caches and tiers."""

import pytest
from pytest import approx

import sim
from tests.components.cache.designs import cached, measure, once

MANY = {"rate": "1000/s", "keys": {"count": 1000}}
RING = {"nodes": 4, "preload": True, "sharding": {"type": "consistent_hash", "vnodes": 1000}}
LOSS = [{"at": "1s", "crash": "cache/1"}]


@pytest.mark.parametrize(
    ("when_down", "served", "fetched"), [("origin", 1, 0.25), ("fail", 0.75, 0)]
)
def test_a_dead_nodes_reads_go_to_the_origin_or_fail(when_down, served, fetched):
    scenario = cached(RING | {"when_down": when_down}, users=MANY, events=LOSS, warmup="2s")
    availability, fetches, bypassed, offered = measure(
        scenario, "availability", "db.offered", "cache.bypassed", "offered"
    )
    assert [availability, fetches / offered] == approx([served, fetched], abs=0.04)
    assert bypassed == fetches


@pytest.mark.parametrize(("sharding", "moved"), [(RING["sharding"], 250), ("modulo", 750)])
def test_rehashing_fetches_each_moved_key_once(sharding, moved):
    cache = RING | {"sharding": sharding, "rehash_after": "1s"}
    scenario = cached(cache, users=MANY, events=LOSS, warmup="2s")
    assert measure(scenario, "db.offered") == approx(moved, abs=45)


def test_a_node_that_is_added_takes_its_share_cold():
    events = [{"at": "1s", "set": {"cache.nodes": 5}}]
    scenario = cached(RING | {"cost": "1/h"}, users=MANY, events=events)
    fetches, cost = measure(scenario, "db.offered", "cost")
    assert (fetches, cost) == (approx(200, abs=40), approx(4.9))


@pytest.mark.parametrize("event", [{"crash": "cache", "for": "1s"}, {"flush": "cache"}])
def test_a_restart_or_a_flush_leaves_it_cold(event):
    users = {"rate": "500/s", "keys": {"count": 50}}
    result = sim.run(cached(RING, users=users, events=[{"at": "2s", **event}]))
    since = "3s" if "crash" in event else "2s"
    result.assert_slos("db.offered == 0 during 0s..2s", f"db.offered == 50 during {since}..10s")


@pytest.mark.parametrize(("when_down", "failed"), [("origin", 0), ("fail", 2)])
def test_a_crash_takes_its_shared_fetches_with_it(when_down, failed):
    clients = {name: once("cache.read", f"{at}ms") for name, at in [("a", 1), ("b", 2), ("c", 700)]}
    events = [{"at": "500ms", "for": "100ms", "crash": "cache"}]
    cache = {"coalesce": True, "when_down": when_down}
    scenario = cached(cache, {"read": "1s"}, clients=clients, events=events)
    assert measure(scenario, "failed", "c.mean", "db.offered") == approx([failed, 1, 2])


@pytest.mark.parametrize(("cache", "slowest"), [({}, 2), ({"lookup_timeout": "50ms"}, 0.05)])
def test_a_paused_node_holds_calls_until_the_lookup_timeout(cache, slowest):
    users = {"to": "cache", "mix": {"read": "90%", "write": "10%"}, "arrivals": "even"}
    scenario = cached(cache, users=users, events=[{"at": "1s", "for": "2s", "pause": "cache"}])
    figures = measure(scenario, "p100", "availability", "stale_read_ratio")
    assert figures == approx([slowest, 1, 0], rel=0.02)


@pytest.mark.parametrize(("fault", "stale"), [("pause", 1), ("crash", 0)])
def test_a_node_that_rejoins_with_its_memory_serves_old_values(fault, stale):
    """One of the two nodes owns the key."""

    def stale_reads(node):
        clients = {"writer": once("cache.write", "3s"), "reader": once("cache.read", "8s")}
        events = [{"at": "1s", "for": "4s", fault: f"cache/{node}"}]
        cache = {"nodes": 2, "preload": True, "rehash_after": "1s"}
        return measure(cached(cache, clients=clients, events=events), "stale_read_ratio")

    assert stale_reads(0) + stale_reads(1) == stale


def through_app(cache, edits="0%", components=None, **top):
    endpoints = {"view": [{"read": "cache"}], "edit": [{"write": "cache"}]}
    app = {"type": "app", "nodes": 4, "endpoints": endpoints}
    users = {"to": "app.view", "rate": "1000/s", "keys": {"count": 20}}
    if edits != "0%":
        users |= {"to": "app", "mix": {"view": "90%", "edit": edits}}
    components = {"app": app, **(components or {})}
    return cached({"local": True, **cache}, users=users, components=components, **top)


@pytest.mark.parametrize(
    ("event", "fetches"),
    [
        ({"crash": "app/0", "for": "1s"}, 20),
        ({"restart": "app"}, 80),
        ({"flush": "cache"}, 80),
        ({"set": {"app.nodes": 6}}, 40),
    ],
)
def test_each_calling_node_has_its_own_local_cache(event, fetches):
    scenario = through_app({"preload": True}, events=[{"at": "1s", **event}], duration="5s")
    assert measure(scenario, "db.offered") == fetches


def test_a_write_reaches_only_its_own_nodes_local_cache():
    """Stale if, since the node's own last write, it has read and then another has written."""
    scenario = through_app({}, "10%", warmup="3s", duration="30s")
    assert measure(scenario, "stale_read_ratio") == approx(0.9 * 0.75, abs=0.04)


@pytest.mark.parametrize(("second", "fetches"), [({}, 20), ({"local": True}, 80)])
def test_tiers_chain(second, fetches):
    tier = {"type": "cache", "to": "db", "capacity": 100, **second}
    scenario = through_app({"to": "second", "capacity": 5}, components={"second": tier})
    first_hits, reached = measure(scenario, "cache.hit_ratio", "db.offered")
    assert (first_hits, reached) == (approx(5 / 20, abs=0.02), fetches)
