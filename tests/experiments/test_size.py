import pytest

import sim
from sim.scenario.reading import read_yaml
from tests.experiments.designs import app, fleet, stack


def tried(found):
    return [tuple(each.settings.values()) for each in found.trials]


def test_it_skips_what_is_overloaded_and_confirms_the_neighbour():
    found = sim.size(fleet(), {"app.nodes": "1..64"})
    assert found.best == found.document.best == {"app.nodes": 5}
    assert [(t.settings["app.nodes"], t.verdict, t.runs) for t in found.trials] == [
        (1, "fail", 1),  # Its load of 475% rules out two and three.
        (4, "fail", 2),
        (5, "pass", 2),
    ]


def test_the_answer_can_be_pasted():
    found = sim.size(fleet(), {"app.nodes": "4..6"})
    pasted = fleet() | read_yaml(found.paste, "pasted").data
    result = sim.run(pasted, *pasted["variants"])
    assert result.passed and result.design.components["app"].nodes == 5


def test_one_down_pays_for_a_spare():
    found = sim.size(fleet(), {"app.nodes": "1..64"}, one_down=True)
    assert found.best == {"app.nodes": 6}
    assert "0.6/h" in found.summary and found.result.design.components["app"].nodes == 5
    with pytest.raises(sim.InputError, match="a node to spare"):
        sim.size(fleet(), {"app.cores": "1..8"}, one_down=True)


@pytest.mark.parametrize(("price", "best"), [("0.01/h", (5, 1)), ("1/h", (1, 5))])
def test_several_ranges_go_by_cost(price, best):
    """Two nodes serve 27/s. Five in either tier make it over 50/s."""
    source = fleet(slos=["goodput > 50/s"], warmup="1s", runs=1)
    source["clients"] = {
        name: {"to": name + "s", "users": 8, "think": "0s"} for name in ("left", "right")
    }
    source["components"] = {
        "lefts": app({"cpu": "75ms"}, cost=price, scheduling="shared"),
        "rights": app({"cpu": "75ms"}, cost="0.1/h", scheduling="shared"),
    }
    vary = {"lefts.nodes": "1..9:4", "rights.nodes": "1..9:4"}
    assert tuple(sim.size(source, vary).best.values()) == best


def pooled():
    """Threads up to the store's four cores help. Beyond its queue of two, calls are rejected."""
    source = stack({"cores": 4, "queue": {"limit": 2}}, slos=["availability == 100%", "p90 < 1s"])
    source["clients"]["users"] = {"to": "app", "users": 150, "requests": 1}
    source["components"]["app"] = app({"read": "db"})
    return source


@pytest.mark.parametrize("values", ["1..40", "1..300"])
def test_a_failing_high_end_does_not_hide_a_window_that_passes(values):
    # 135 calls of 20ms are done within 1s by three threads, but not by two.
    assert not sim.run(pooled(), set={"app.max_concurrent": 40}).passed
    assert sim.size(pooled(), {"app.max_concurrent": values}).best == {"app.max_concurrent": 3}


def test_a_long_range_is_bisected():
    source = fleet(duration="1s", slos=["mean <= 1s"], runs=1)
    source["clients"] = {"users": {"to": "app", "users": 137, "requests": 1}}
    source["components"] = {"app": app({"wait": "1s"})}
    found = sim.size(source, {"app.max_concurrent": "1..300"})
    assert found.best == {"app.max_concurrent": 137}
    assert (136,) in tried(found) and len(found.trials) < 30


@pytest.mark.parametrize("slo", ["p90 < 300ms", "p50 < 300ms"])
def test_if_nothing_passes_it_names_the_obstacle(slo):
    found = sim.size(stack(slos=[slo], runs=1), {"app.nodes": "1..4"})
    assert found.best is None and not found.document.passed
    assert "overloaded at db" in found.summary


def test_inconclusive_does_not_pass():
    found = sim.size(fleet("10/s", slos=["p99.9 < 1s"]), {"app.nodes": "1..2"})
    assert found.best is None
    assert "inconclusive" in found.summary and "does not count as passing" in found.summary


def test_a_passing_overload_that_the_slos_tolerate_is_not_ruled_out():
    # Each second adds a quarter of a second to the queue of four nodes, and 3s are allowed.
    source = fleet({"steps": {"0s": "95/s", "5s": "10/s"}}, slos=["p95 < 3s"])
    del source["clients"]["users"]["timeout"]
    vary = {"app.nodes": "1..6"}
    assert sim.size(source, vary).best == sim.sweep(source, vary).best == {"app.nodes": 3}
    assert sim.size(source, vary, set={"users.rate": "95/s"}).best == {"app.nodes": 5}


def test_an_autoscaled_fleet_is_ranked_by_its_measured_cost():
    source = fleet("30/s", duration="10s", runs=1, slos=["p50 < 60ms during 5s..10s"])
    source["components"]["app"] |= {
        "nodes": 2,
        "autoscale": {"target": "50%", "max": 20, "every": "1s"},
    }
    found = sim.size(source, {"app.autoscale.target": "20%,40%,80%"})
    assert found.best == {"app.autoscale.target": "80%"}


def test_points_that_are_no_design_are_left_out():
    found = sim.size(fleet(), {"app.nodes": "0..8"})
    assert found.best == {"app.nodes": 5}
    assert any("app.nodes=0 is no valid design" in note for note in found.notes)
    with pytest.raises(sim.InputError, match='Did you mean "nodes"'):
        sim.size(fleet(), {"app.nodez": "0..8"})


def test_the_cheapest_says_what_has_no_price():
    assert "0.5/h plus edge, which has no price" in sim.size(fleet(), {"app.nodes": "5,6"}).summary


def test_it_needs_slos():
    with pytest.raises(sim.InputError, match="needs SLOs"):
        sim.size(fleet(slos=[]), {"app.nodes": "1..4"})


def test_one_down_says_whose_node_it_took():
    vary = {"app.nodes": "3..4", "db.shards": "6..7"}
    found = sim.size(stack(), vary, one_down=True, runs=1)
    assert "with one node of app down" in found.summary
    assert any(note.startswith("db has no node or replica to spare") for note in found.notes)
