"""A node of `cpu: 50ms` keeps up with 20/s of evenly spaced calls, so the answers are sums."""

import json

import pytest

import sim
from sim.report.sections import page_of
from sim.scenario.reading import read_yaml
from tests.experiments.designs import app, fleet, stack

IN_TURN = {"policy": "round_robin"}


def chain(nodes=1, **changes):
    """95/s need 4.75 nodes of front, 1.9 of middle and 8.55 of back. Nothing waits with more."""
    source = fleet(slos=["p95 < 165ms"], runs=1, **changes)
    source["components"] = {
        "edge": {"type": "load_balancer", "to": "front"},
        "front": app({"cpu": "50ms"}, {"call": "inner"}, cost="0.1/h", nodes=nodes),
        "inner": {"type": "load_balancer", "to": "middle"},
        "middle": app({"cpu": "20ms"}, {"call": "last"}, core_cost="0.2/h", nodes=nodes),
        "last": {"type": "load_balancer", "to": "back"},
        "back": app({"cpu": "90ms"}, cost="0.1/h", nodes=nodes),
    }
    return source


def zoned():
    source = fleet(zones={"names": ["a", "b", "c"]}, runs=1)
    source["clients"]["users"] |= {"to": "app", **IN_TURN}
    del source["components"]["edge"]
    return source


@pytest.mark.parametrize("nodes", [1, 300])
def test_a_fleet_that_is_too_small_or_too_large_gets_what_each_app_needs(nodes):
    found = sim.size(chain(nodes))
    assert found.best == {"front.nodes": 5, "middle.nodes": 2, "back.nodes": 9}
    assert len(found.trials) <= 12
    assert "1.8/h plus edge, inner and last, which have no price" in found.summary
    # Each app is at 95%.
    assert found.document.exploration.headroom == pytest.approx(0.04, abs=0.02)


def test_the_answer_can_be_pasted():
    found = sim.size(chain(), set={"users.rate": "35/s"})
    pasted = chain() | read_yaml(found.paste, "pasted").data
    result = sim.run(pasted, *pasted["variants"])
    assert result.passed and [result.design.components[n].nodes for n in ("front", "back")] == [
        2,
        4,
    ]


@pytest.mark.parametrize("vary", [None, {"app.nodes": "1..20"}])
@pytest.mark.parametrize(
    ("margins", "nodes", "left"),
    [
        ({}, 5, 5),
        ({"one_down": True}, 6, 5),
        ({"zone_down": True}, 8, 5),
        ({"headroom": "20%"}, 6, 6),
        ({"zone_down": True, "headroom": 0.4}, 11, 7),
    ],
)
def test_margins_and_the_headroom_that_is_left(vary, margins, nodes, left):
    found = sim.size(zoned(), vary, **margins)
    assert found.best == {"app.nodes": nodes}
    headroom = json.loads(found.document.to_json())["exploration"]["headroom"]
    assert 20 * left / 1.03 <= 95 * (1 + headroom) <= 20.1 * left
    assert f"{headroom:.0%} of headroom" in found.summary


def test_a_zone_that_holds_all_of_something_cannot_be_spared():
    source = fleet(zones={"names": ["a", "b"]}, runs=1)
    found = sim.size(source, zone_down=True)
    [stressed] = found.document.variants
    detail = next(each for each in page_of(found.document).sections if each.title == "In detail")
    assert "down" in stressed and stressed in detail.blocks[0].text
    assert not found.passed and len(found.trials) < 10
    assert "No node or replica outside zone a can stand in for edge." in found.notes


def test_it_tells_if_the_moment_of_a_zones_loss_is_too_much():
    # Without a health check, a third of the calls go on going to the lost nodes.
    found = sim.size(zoned(), zone_down=True)
    assert "but not through the crash" in found.summary and "crash of zone a" in found.notes[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"zone_down": True}, "two or more zones"),
        ({"headroom": 20}, "Did you mean 20%"),
        ({"headroom": "-5%"}, "--headroom"),
        ({"set": {"events": [{"at": "1s", "set": {"app.nodes": 9}}]}}, "no app whose nodes"),
    ],
)
def test_bad_requests(options, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.size(fleet(), **options)


@pytest.mark.parametrize("vary", [None, {"app.nodes": "1..500"}])
def test_it_stops_early_where_more_does_not_help(vary):
    found = sim.size(stack(runs=1), vary)
    assert not found.passed and len(found.trials) <= 9
    assert "not help" in found.summary and "overloaded at db" in found.summary


def test_a_range_stops_early_where_the_work_itself_takes_too_long():
    found = sim.size(fleet(slos=["p50 < 40ms"], runs=1), {"app.nodes": "1..500"})
    assert "does not help" in found.summary and len(found.trials) <= 9


def test_too_few_samples_are_told_as_that():
    found = sim.size(fleet("10/s", slos=["p99.9 < 1s"]))
    assert not found.passed and len(found.trials) == 2 and "samples to tell" in found.notes[0]


def test_a_range_that_is_too_narrow_is_not_called_hopeless():
    source = fleet({"steps": {"0s": "950/s", "2s": "1/s"}}, runs=1)
    found = sim.size(source, {"app.nodes": "1..40"})
    assert "too narrow" in found.summary and len(found.trials) <= 9


def test_more_nodes_can_be_what_fails():
    """Each node's one thread holds a connection, and the store turns away any beyond its six."""
    source = stack({"cores": 4, "queue": {"limit": 2}}, slos=["availability == 100%", "p90 < 2s"])
    source["clients"]["users"] = {"to": "app", "users": 12, "think": "0s", **IN_TURN}
    source["components"]["app"] = app({"read": "db"}, max_concurrent=1, nodes=40, cost="0.1/h")
    assert not sim.run(source).passed
    assert sim.size(source).best == {"app.nodes": 1}


def test_without_prices_it_counts_cores_and_with_some_it_leaves_the_other_apps():
    source = chain(20)
    for name in ("front", "middle"):
        source["components"][name] |= {"cost": None, "core_cost": None}
    found = sim.size(source)
    assert found.best == {"back.nodes": 9}
    assert "Not sized, for lack of a price: front, middle." in found.notes
    found = sim.size(source, set={"back.cost": None})
    assert list(found.best.values()) == [5, 2, 9] and "smallest" in found.summary


def test_an_event_keeps_the_node_that_it_names():
    events = [{"at": "1s", "for": "1s", "slow": "app/7", "by": 1.01}]
    source = fleet(events=events, runs=1)
    source["components"]["app"]["nodes"] = 12
    assert sim.size(source).best == {"app.nodes": 8}


@pytest.mark.parametrize(("cap", "best"), [("0.55/h", {"app.nodes": 5}), ("0.45/h", None)])
def test_a_cap_on_the_cost_does_not_hinder_the_search(cap, best):
    found = sim.size(fleet(slos=["p95 < 60ms", f"cost < {cap}"], runs=1))
    assert found.best == best and (best or f"other SLOs fails cost < {cap}" in found.summary)


def test_an_autoscaler_gets_the_floor_and_the_ceiling_that_it_needs():
    """The first 55/s must be met at once. For the 100/s that follow, it has time to grow."""
    rate = {"steps": {"0s": "55/s", "4s": "100/s"}}
    slos = ["p95 < 60ms during 0s..3s", "p95 < 60ms during 15s..20s"]
    source = fleet(rate, duration="20s", runs=1, slos=slos)
    source["components"]["app"]["autoscale"] = {"target": "50%", "max": 4, "every": "1s"}
    found = sim.size(source)
    assert found.best["app.autoscale.min"] == found.best["app.nodes"] == 3
    assert found.best["app.autoscale.max"] >= 6
    assert found.trials[0].cost == sim.run(source, set=found.best)["cost"].value


@pytest.mark.parametrize(("loss", "nodes"), [("one_down", 6), ("zone_down", 8)])
def test_an_autoscalers_floor_covers_a_loss(loss, nodes):
    source = zoned()
    source["components"]["app"] |= {"nodes": 2, "autoscale": {"target": "70%", "min": 2, "max": 4}}
    assert sim.size(source, **{loss: True}).best["app.autoscale.min"] == nodes


def test_more_nodes_can_keep_local_caches_too_cold():
    """A node reads each of 40 keys every 2s, so the store's 100/s are too few for sixty."""
    source = stack({"cores": 2}, runs=1, warmup="2s")
    source["clients"]["users"]["keys"] = {"count": 40}
    source["components"] |= {
        "app": app({"cpu": "10ms"}, {"read": "near"}, cost="0.1/h", nodes=60),
        "near": {"type": "cache", "to": "db", "local": True, "capacity": 1000, "ttl": "2s"},
    }
    assert sim.run(source).overloaded_at == "db"
    assert sim.size(source).best == {"app.nodes": 2}
