import pytest

import sim
from tests.results.made_up import design, recording, result, scenario


def behind_a_pool(backend_step, **changes):
    front = {
        "type": "app",
        "max_concurrent": 5,
        "endpoints": {"get": [{"cpu": "1ms"}, {"call": "db"}]},
    }
    back = {"type": "app", "endpoints": {"get": [backend_step]}}
    return sim.run(scenario(components={"app": front, "db": back}, runs=2, **changes)).diagnosis


def test_a_pool_that_a_saturated_store_fills_blames_the_store():
    found = behind_a_pool({"cpu": "10ms"}, events=[{"at": "4s", "slow": "db", "by": 4}])
    assert (found.bottleneck, found.saturated_at) == ("db", pytest.approx(4.5, abs=0.5))
    first = found.slow_requests[0]
    assert (first.component, first.activity, first.blamed) == ("app", "pool", "db")


def test_a_pool_that_a_slow_but_idle_store_fills_blames_the_store():
    found = behind_a_pool({"wait": "200ms"})
    assert found.bottleneck == "db"
    assert "threads of app ran out" in found.summary


def test_a_pool_that_its_own_io_fills_blames_itself():
    steps = [{"wait": "200ms"}, {"call": "db"}]
    front = {"type": "app", "max_concurrent": 5, "endpoints": {"get": steps}}
    back = {"type": "app", "endpoints": {"get": [{"cpu": "15ms"}]}}
    found = sim.run(scenario(components={"app": front, "db": back}, runs=2)).diagnosis
    assert found.bottleneck == "app"


def test_a_healthy_system_has_no_saturation_and_no_warnings():
    found = sim.run(scenario(duration="30s"))
    assert (found.diagnosis.saturated_at, found.warnings) == (None, [])
    assert found.diagnosis.utilization == pytest.approx(0.5, abs=0.03)
    assert sum(part.share for part in found.diagnosis.slow_requests) == pytest.approx(1)


def kinds(found):
    return [each.kind for each in found.warnings]


def test_a_queue_that_grows_is_reported():
    assert kinds(sim.run(scenario(), set={"users.rate": "130/s"})) == ["overload"]


def test_overload_names_the_queue_even_within_the_warmup():
    found = sim.run(scenario(warmup="8s", max_in_flight=500, runs=2), set={"users.rate": "400/s"})
    assert (found.diagnosis.bottleneck, found["p99"].state) == ("app", "infinite")
    assert found.document.variants["base"].overload.queue.startswith("app")
    assert "overloaded" in found.summary


def test_runs_that_split():
    of = design(runs=5)
    healthy, collapsed = recording(of, [0.01] * 100), recording(of, [0.01] * 20, unserved=80)
    [warning] = result(of, [healthy] * 3 + [collapsed] * 2).warnings
    assert "2 of 5 collapsed (availability 20% against 100%)" in warning.message
    assert kinds(result(of, [collapsed] * 5)) == []


@pytest.mark.parametrize(
    ("served", "split"),
    [([72, 59], False), ([72, 71, 72, 59], False), ([100, 20], True), ([100, 100, 85], True)],
)
def test_a_run_that_is_merely_worse_has_not_collapsed(served, split):
    of = design(runs=len(served))
    runs = [recording(of, [0.01] * count, unserved=100 - count) for count in served]
    assert ("split" in kinds(result(of, runs))) == split


@pytest.mark.parametrize(("end", "warned"), [([40, 45, 50, 55], True), ([60, 60, 20, 5], False)])
def test_a_queue_that_has_peaked_is_not_still_growing(end, warned):
    of = design(runs=1, duration="16s", clients={"users": {"to": "app", "users": 100}})
    run = recording(of, [0.01] * 100, app__waiting=[*range(0, 36, 3), *end])
    assert ("growing_queue" in kinds(result(of, [run]))) == warned


@pytest.mark.parametrize(
    ("warmup", "slow", "expected"),
    [("0s", [0, 1], ["warmup"]), ("2s", [0, 1], []), ("0s", [6], []), ("0s", range(5, 10), [])],
)
def test_a_warmup_that_is_too_short(warmup, slow, expected):
    of = design(runs=3, warmup=warmup)
    run = recording(of, lambda w: [0.1 if w in slow else 0.01] * 100)
    assert kinds(result(of, [run] * 3)) == expected


@pytest.mark.parametrize(("early_calls", "expected"), [(0, []), (50, ["warmup"])])
def test_latency_that_rises_with_the_load_on_a_component_is_no_warmup(early_calls, expected):
    of = design(runs=3)
    calls = [early_calls] * 2 + [50] * 8
    run = recording(of, lambda w: [0.01 if w < 2 else 0.1] * 100, app__offered=calls)
    assert kinds(result(of, [run] * 3)) == expected


def test_latency_that_never_settles_is_no_warmup():
    of = design(runs=3)
    run = recording(of, lambda w: [(w + 0.5) ** 0.5] * 100)
    assert kinds(result(of, [run] * 3)) == ["growing_queue"]


def test_a_percentile_with_too_few_samples():
    of = design(runs=2, slos=["p99.99 < 1s"])
    [warning] = result(of, [recording(of, [0.01] * 100)] * 2).warnings
    assert warning.message.startswith("p99.99 rests on too few samples")


def test_a_missed_slo_on_a_components_latency_tells_where_its_time_went():
    source = scenario(duration="5s", runs=1, slos=["app.p90 < 1ms"])
    assert {each.component for each in sim.run(source, jobs=1).diagnosis.slow_requests} == {"app"}
