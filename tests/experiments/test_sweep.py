import math

import pytest

import sim
from tests.experiments.designs import app, fleet, stack


def test_every_point_is_judged_and_matches_a_plain_run():
    found = sim.sweep(fleet(), {"app.nodes": "2..5", "users.rate": ["50/s", "90/s"]})
    verdicts = {tuple(each.settings.values()): each.verdict for each in found.trials}
    assert verdicts == {
        (nodes, f"{rate}/s"): "pass" if 20 * nodes > rate else "fail"
        for nodes in (2, 3, 4, 5)
        for rate in (50, 90)
    }
    assert found.best == {"app.nodes": 3, "users.rate": "50/s"}
    alone = sim.run(fleet(), set=found.trials[1].settings)
    assert found.trials[1].metrics["served_p99"].value == alone["served_p99"].value
    assert list(found.to_frame()["app.nodes"]) == [2, 2, 3, 3, 4, 4, 5, 5]


def test_a_large_sweep_keeps_few_points_in_full():
    found = sim.sweep(fleet("10/s", duration="2s", runs=1, slos=[]), {"app.nodes": range(1, 41)})
    assert found.passed and len(found.trials) == 40
    assert len(found.document.variants) <= 6
    assert len(found.document.exploration.model_dump_json()) < 40 * 1200


def test_an_invalid_point_is_refused_before_anything_runs():
    runs = []
    source = fleet(events=[{"at": "1s", "crash": "app/2"}])
    source["components"]["app"]["nodes"] = 3
    with pytest.raises(sim.InputError, match=r"app\.nodes=2 is no valid design"):
        sim.sweep(source, {"app.nodes": "2..4"}, progress=lambda *done: runs.append(done))
    assert not runs


def test_too_many_points_are_refused():
    with pytest.raises(sim.InputError, match="1,600 points, and the most is 1,000"):
        sim.sweep(fleet(), {"app.nodes": "1..40", "app.cores": "1..40"})


def test_a_point_that_is_stopped_in_its_warmup_still_has_its_cost():
    found = sim.sweep(fleet("5000/s", warmup="2s", max_in_flight=50), {"app.nodes": [3]})
    assert found.trials[0].cost == pytest.approx(0.3) and "overloaded" in found.summary


@pytest.mark.parametrize("search", [sim.sweep, sim.size])
def test_a_trial_has_no_cost_unless_the_file_gives_one(search):
    unpriced, free = (
        search(fleet(), {"app.nodes": [5]}, set={"app.cost": cost}).trials[0].cost
        for cost in (None, "0/h")
    )
    assert math.isnan(unpriced) and free == 0


def test_it_claims_the_lowest_p99_only_for_the_point_that_has_it():
    # More threads let more calls into the store at once, which is slower for the store alone.
    source = stack({"cores": 4}, slos=["db.mean < 10s"], runs=1)
    source["components"]["app"] = app({"read": "db"}, {"wait": "5ms"})
    found = sim.sweep(source, {"app.max_concurrent": [5, 50]})
    assert found.best == {"app.max_concurrent": 5}
    assert "p99" not in found.summary


@pytest.mark.parametrize(
    ("vary", "worst", "verdict"),
    [
        ({"events.0.by": [1.1, 4, 2.5]}, "events.0.by=4", "fail"),
        ({"events.0.by": [1.15, 1.05]}, "events.0.by=1.15", "pass"),
        ({"users.rate": ["10/s", "50/s"]}, "users.rate=50/s", "fail"),
    ],
)
def test_a_sweep_of_faults_or_load_leads_with_the_hardest_point(vary, worst, verdict):
    found = sim.sweep(fleet("10/s", events=[{"at": "1s", "slow": "app", "by": 1.1}]), vary)
    assert f"the hardest, {worst}," in found.summary
    assert (found.document.verdict, next(iter(found.results))) == (verdict, worst)
