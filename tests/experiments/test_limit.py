import pytest

import sim
from sim.experiments.trials import describe_miss
from sim.results.result import Result
from tests.experiments.designs import app, fleet
from tests.results.made_up import scenario


@pytest.mark.parametrize("rate", [12, 5000])
def test_the_bracket_holds_the_capacity_whether_or_not_the_file_passes(rate):
    found = sim.limit(fleet(f"{rate}/s", duration="10s"), set={"app.nodes": 2})
    limit = found.limit
    # Above 40/s the queue grows, and by 40.1/s it adds the 10ms that the SLO allows.
    assert limit.passes_at * rate <= 40.1 and limit.fails_at * rate > 40
    assert limit.fails_at <= 1.03 * limit.passes_at
    assert limit.rate == pytest.approx(limit.passes_at * rate)
    assert limit.headroom == pytest.approx(40 / rate - 1, abs=1.3 / rate)
    assert limit.bottleneck == "app" and found.best == {"load_factor": limit.passes_at}
    # The first load tells where the limit is, so that no other lies far beyond it.
    assert all(each.load < 60 or each.load == pytest.approx(rate) for each in found.trials)


@pytest.mark.parametrize(
    ("slos", "set_by"),
    [
        (["p50 < 1m", "app.utilization < 50%"], "app.utilization < 50%"),
        (["p50 < 1m"], "overload"),
    ],
)
def test_it_tells_what_sets_the_limit(slos, set_by):
    source = fleet("5/s", duration="10s", slos=slos)
    del source["clients"]["users"]["timeout"]
    found = sim.limit(source)
    assert found.limit.set_by == set_by and set_by in found.summary
    assert ". " not in found.summary


def test_the_headroom_is_over_the_files_own_load_factor():
    limit = sim.limit(fleet("5/s", load_factor=2, duration="10s")).limit
    assert limit.passes_at == pytest.approx(4, rel=0.03)
    assert limit.headroom == pytest.approx(1, abs=0.06)


def test_users_are_scaled():
    # n users who never think wait n × 50ms.
    source = fleet(
        slos=["mean < 520ms"], clients={"users": {"to": "edge", "users": 4}}, warmup="1s"
    )
    found = sim.limit(source)
    assert round(4 * found.limit.passes_at) == 10
    assert found.limit.rate == pytest.approx(20, rel=0.05)
    assert any("10 users" in note for note in found.notes)


def test_a_design_that_never_fails():
    source = fleet("20/s")
    source["components"]["app"] = app({"wait": "10ms"})
    found = sim.limit(source, up_to=10)
    assert (found.limit.passes_at, found.limit.fails_at) == (10, None)
    assert found.passed and "No limit found" in found.summary


def test_a_design_that_never_passes():
    found = sim.limit(fleet("15/s", slos=["p50 < 10ms"]))
    assert not found.passed and found.limit.passes_at is None
    assert "No load" in found.summary


def test_a_floor_on_goodput_is_met_by_more_load():
    found = sim.limit(fleet("5/s", slos=["goodput > 15/s", "p50 < 60ms"]))
    assert found.limit.rate == pytest.approx(20, rel=0.03)


def test_a_replay_is_sped_up(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time,endpoint,key\n" + "".join(f"{n / 10},get,k\n" for n in range(100)))
    clients = {"users": {"to": "edge", "replay": {"file": str(log)}}}
    limit = sim.limit(fleet(clients=clients, duration="10s"), set={"app.nodes": 2}).limit
    assert limit.passes_at == pytest.approx(4, rel=0.03)
    assert limit.rate == pytest.approx(40, rel=0.04)


def test_the_bracket_holds_a_latency_boundary_and_the_estimate_is_near_it():
    # M/M/1 has a mean of 1 / (100/s - rate), which is 25ms at 60/s.
    source = scenario(duration="60s", warmup="2s", runs=5, slos=["mean < 25ms"])
    found = sim.limit(source, jobs=1)
    limit = found.limit
    assert 50 * limit.passes_at < 60 < 50 * limit.fails_at
    assert 50 * limit.estimate == pytest.approx(60, rel=0.05)
    assert sim.run(source, set={"load_factor": limit.fails_at}, jobs=1).verdict == "fail"
    assert sim.run(source, set=found.best, jobs=1).passed
    assert "put the limit near" in found.notes[0]


def test_a_load_too_large_to_simulate_ends_the_search_and_keeps_its_answer():
    source = fleet(clients={"users": {"to": "edge", "users": 2}}, max_in_flight=50)
    source["components"]["app"] = app({"wait": "50ms"})
    found = sim.limit(source, up_to=1000)
    assert 1 < found.limit.passes_at <= 25 and found.limit.fails_at is None
    assert any("too much to simulate" in note for note in found.notes)


@pytest.mark.parametrize(
    ("slo", "waits", "expected"),
    [
        ("p99 < 1s", (5, 5, 5), "at 5s"),
        ("p99 < 1s", (2, 3, 30), "with 0% served in time"),
        ("p99 < 1s", (0.1, 2, 30), "in 2 of 3 runs, the worst with 0% served in time"),
        ("mean < 1s", (0.1, 0.1, 30), "in 1 of 3 runs, the worst at 30s"),
    ],
)
def test_a_miss_is_told_by_a_figure_that_agrees_with_the_verdict(slo, waits, expected):
    source = scenario(duration="4s", slos=[slo], runs=3)
    steps = ({"app.endpoints.get": [{"wait": f"{each}s"}]} for each in waits)
    made = [sim.run(source, set=each, jobs=1) for each in steps]
    mixed = Result(made[0].candidate, [each.recordings[0] for each in made])
    assert describe_miss(mixed).startswith(f"fails {slo}, {expected}")
