"""Loads so near the capacity that a short run's queue does not tell which side they are on."""

import pytest

import sim
from sim.results.result import Result
from tests.benchmarks.verdicts import app, exponential, full_at_100
from tests.results.made_up import scenario


def run(rate, components=None, runs=3, **changes):
    source = scenario(**{"duration": "20s", "slos": ["p99 < 60s"], **changes})
    source["components"] = components or source["components"]
    return sim.run(source, set={"users.rate": rate} if rate else {}, runs=runs, jobs=1)


def demand(found, name):
    return next(each for each in found.resources if each.name == f"cores of {name}").load.value


@pytest.mark.parametrize("name", full_at_100(0))
def test_a_little_over_capacity_does_not_pass_and_a_tenth_under_does(name):
    over, under = (sim.run(full_at_100(rate)[name], runs=2, jobs=1) for rate in (103, 90))
    assert (over.passed, under.passed) == (False, True)


def test_fixed_work_gives_the_exact_demand_whatever_arrived():
    fixed = {"app": app({"cpu": "10ms"})}
    found = run("101/s", fixed, runs=1)
    assert demand(found, "app") == pytest.approx(1.01, abs=1e-3)
    assert found.overloaded_at == "app" and "needs 101%" in found.warnings[0].message
    assert run("99/s", fixed, runs=1).passed
    assert run("103/s", fixed, runs=5, duration="3s").keeps_up != "pass"


def test_where_runs_cannot_tell_the_verdict_or_else_a_warning_says_so():
    [slo] = run("100/s").slos
    assert slo.verdict == "inconclusive" and "of the cores of app" in slo.reason
    assert "growing_queue" in [each.kind for each in run("100/s", slos=[]).warnings]


def test_one_slow_node_is_not_averaged_away():
    # In turn each node gets a quarter, and the one at half speed can do 25/s.
    fleet = {"app": app({"cpu": "20ms"}, nodes=4, speeds=[0.5])}
    fleet["edge"] = {"type": "load_balancer", "to": "app"}
    found = (
        run(None, fleet, clients={"users": {"to": "edge", "rate": r}}) for r in ("102/s", "95/s")
    )
    assert [each.passed for each in found] == [False, True]


def test_a_link_is_a_resource():
    linked = {"app": app({"cpu": "1ms"}, bandwidth="1MB/s", reply_size="10kB")}
    assert [run(rate, linked).passed for rate in ("101/s", "95/s")] == [False, True]


def test_a_long_wait_after_the_work_is_no_backlog():
    assert run("95/s", {"app": app({"cpu": "10ms"}, {"wait": "2s"})}).passed


CORE = {"cpu": exponential(10)}
DB = {"type": "store", "read": exponential(10)}
BATCH = {"to": "app", "users": 20}
SPIKE = {"spike": {"base": "70/s", "peak": "400/s", "at": "1s", "for": "2s"}}


@pytest.mark.parametrize(
    ("client", "components", "others"),
    [
        ({"rate": "30/s"}, {"app": app(CORE)}, {"batch": BATCH}),
        ({"rate": "100/s", "arrivals": "even"}, {"app": app({"cpu": "10ms"})}, {}),
        ({"rate": "102/s"}, {"app": app(CORE, queue={"limit": 20})}, {}),
        ({"rate": "150/s"}, {"app": app(CORE, queue={"order": "codel"})}, {}),
        ({"rate": "150/s", "timeout": "1s", "propagate_deadline": True}, {"app": app(CORE)}, {}),
        ({"rate": "150/s", "pool": {"size": 5, "queue": 10}}, {"app": app(CORE)}, {}),
        ({"rate": "150/s"}, {"app": app(CORE, rate_limit={"rate": "85/s", "burst": 10})}, {}),
        (
            {"rate": "150/s"},
            {"app": app({"read": "db"}, max_concurrent=8, queue={"limit": 5}), "db": DB},
            {},
        ),
        ({"rate": SPIKE}, {"app": app({"read": "db"}, max_concurrent=8), "db": DB}, {}),
        (
            {"rate": "170/s"},
            {"app": app(CORE, autoscale={"target": "60%", "max": 2, "every": "3s"})},
            {},
        ),
    ],
)
def test_what_is_full_but_has_a_steady_state_keeps_up(client, components, others):
    clients = {"users": {"to": "app", **client}, **others}
    assert run(None, components, clients=clients).keeps_up == "pass"


@pytest.mark.parametrize(
    "other",
    [
        {"to": "app", "users": 2, "think": "100ms"},
        {"to": "jobs", "rate": "5/s"},
        {"to": "app", "rate": "5/s", "pool": {"size": 1, "queue": 1}},
    ],
)
def test_a_load_over_capacity_fails_beside_one_that_gives_way(other):
    parts = {"app": app(CORE), "jobs": {"type": "queue", "to": "app"}}
    clients = {"users": {"to": "app", "rate": "103/s"}, "other": other}
    found = run(None, parts, runs=20, clients=clients, slos=["users.p99 < 60s"])
    assert found.verdict == "fail"
    assert "pass" not in {Result(found.candidate, [each]).verdict for each in found.recordings}


def test_many_queues_that_fill_from_empty_are_not_overloaded():
    fleet = {"app": app({"cpu": exponential(200)}, nodes=64)}  # 320/s.
    fleet["edge"] = {"type": "load_balancer", "to": "app"}
    assert run(None, fleet, clients={"users": {"to": "edge", "rate": "298/s"}}, runs=5).passed


def test_nor_are_they_where_only_the_open_calls_are_seen_to_rise():
    edge = {"type": "load_balancer", "to": "app", "policy": "random"}
    fleet = {"edge": edge, "app": app({"cpu": exponential(200)}, nodes=32)}  # 160/s.
    clients = {"users": {"to": "edge", "rate": "136/s"}}
    found = run(None, fleet, runs=12, clients=clients, duration="10s")
    threes = (found.recordings[i : i + 3] for i in range(0, 12, 3))
    assert {Result(found.candidate, each).keeps_up for each in threes} == {"pass"}


def test_a_short_run_alone_raises_no_doubt_about_a_moderate_load():
    found = run("70/s", {"app": app(CORE, {"wait": exponential(3000)})}, runs=20, duration="15s")
    assert {Result(found.candidate, [each]).keeps_up for each in found.recordings} == {"pass"}


def test_work_counts_though_nobody_waits_for_it():
    steps = {"parallel": [{"read": "db"}], "wait_for": "none"}
    found = run("102/s", {"app": app(steps), "db": {"type": "store", "read": "10ms"}}, runs=1)
    assert demand(found, "db") == pytest.approx(1.02, abs=0.01)


def test_moving_rows_with_spare_cores_is_no_overload():
    parts = {"app": app({"read": "db"}), "db": {**DB, "shards": 2, "rows": 100_000}}
    clients = {"users": {"to": "app", "rate": "60/s", "keys": {"count": 2000}}}
    assert run(None, parts, clients=clients, events=[{"at": "5s", "set": {"db.shards": 3}}]).passed


@pytest.mark.parametrize("patience", [{}, {"timeout": "5s"}])
def test_lost_messages_are_no_backlog(patience):
    clients = {"users": {"to": "app", "rate": "100/s", **patience}}
    found = run(None, clients=clients, events=[{"at": "0s", "loss": "app", "share": "20%"}])
    assert demand(found, "app") == pytest.approx(0.8, abs=0.04)


def test_dead_letters_are_no_backlog():
    jobs = {"type": "queue", "to": "app", "consumers": 20, "visibility_timeout": "1s"}
    parts = {"jobs": {**jobs, "dead_letter": {"after": 1}}, "app": app(CORE, {"read": "db"})}
    parts["db"] = {"type": "store", "read": "1ms"}
    clients = {"users": {"to": "jobs", "rate": "80/s"}}
    found = run(None, parts, clients=clients, events=[{"at": "0s", "errors": "db", "share": "30%"}])
    assert demand(found, "app") == pytest.approx(0.8, abs=0.04)


def test_a_handful_of_requests_raise_no_doubt_about_a_moderate_load():
    found = run("1/s", {"app": app({"cpu": exponential(700)})}, runs=20)
    alone = [Result(found.candidate, [each]).resources[0] for each in found.recordings]
    wide = [each for each in alone if each.load.value < 0.9 and each.load.high > 1]
    assert wide and {each.keeps_up for each in wide} == {"pass"}
