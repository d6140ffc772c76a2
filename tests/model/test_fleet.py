"""Scaling, draining, restarts and the autoscaler."""

import pytest
from pytest import approx

from tests.model.traffic import Run, app, at_once, balancer, evenly


def behind_a_balancer(*steps, **settings):
    return {"edge": balancer(), "app": app(*steps, **settings)}


def sizes(run, *times):
    return [round(run.during("app.nodes", time, time + 1), 3) for time in times]


def test_a_new_node_costs_while_it_boots_and_serves_only_then():
    parts = behind_a_balancer({"cpu": "1ms"}, boot="3s", cost="1/h")
    run = Run(evenly(10), parts, {"at": "2s", "set": {"app.nodes": 2}})
    assert run["cost"] == approx(1.8)
    assert run.work_by_node("app")[1] == approx(0.025, abs=0.0011)


def test_a_node_that_is_taken_away_finishes_its_requests_and_gets_no_more():
    parts = behind_a_balancer({"wait": "2.5s"}, nodes=2)
    run = Run(evenly(1), parts, {"at": "3s", "set": {"app.nodes": 1}})
    assert run["availability"] == 1
    assert sizes(run, 2, 3, 4) == [2, 1.5, 1]


@pytest.mark.parametrize(("grace", "end"), [({}, 31), ({"grace": "5s"}, 6)])
def test_a_request_that_never_ends_fails_when_the_grace_period_does(grace, end):
    parts = {**behind_a_balancer({"call": "db"}, nodes=2, **grace), "db": app()}
    events = {"at": "0s", "loss": "db"}, {"at": "1s", "set": {"app.nodes": 1}}
    run = Run(at_once(2), parts, *events, duration="40s")
    assert run.ends() == [(end, "failed")]
    assert sizes(run, end - 1, end) == [2, 1]


def test_a_paused_node_is_not_drained_of_the_requests_that_it_holds():
    events = {"at": "0s", "pause": "app"}, {"at": "1s", "restart": "app"}
    assert Run(at_once(), {"app": app(grace="2s")}, *events).ends() == [(3, "failed")]


def test_a_node_that_is_called_back_keeps_its_requests():
    parts = behind_a_balancer({"wait": "5s"}, nodes=2, grace="2s")
    run = Run(at_once(2), parts, {"at": "1s", "for": "1s", "set": {"app.nodes": 1}})
    assert run.ends() == [(5, "served")] * 2


@pytest.mark.parametrize(
    ("batch", "live"), [(1, [4] + [3] * 8 + [4]), (2, [4] + [2] * 4 + [4] * 5)]
)
def test_a_rolling_restart_takes_a_batch_at_a_time_and_fails_nothing(batch, live):
    parts = behind_a_balancer(nodes=4, boot="2s")
    run = Run(evenly(10), parts, {"at": "1s", "restart": "app", "batch": batch})
    assert (run.series("app", "cores"), run["availability"]) == (live, 1)


def test_restarting_an_only_node_is_an_outage():
    run = Run(evenly(1), {"app": app(boot="2.5s")}, {"at": "3s", "restart": "app"})
    assert run.starts("failed") == [3, 4, 5]


def test_cores_and_threads_change_live():
    parts = {"app": app({"cpu": "2s"}, max_concurrent=1)}
    run = Run(at_once(3), parts, {"at": "1s", "set": {"app.cores": 3, "app.max_concurrent": 3}})
    assert [end for end, _ in run.ends()] == [2, 3, 3]


def autoscaled(rate, nodes, *events, duration="60s", boot="0s", **rules):
    """Each request is one core-second, so that a rate of 45/s keeps 45 nodes busy."""
    rules = {"target": "50%", "max": 100, **rules}
    parts = behind_a_balancer({"cpu": "1s"}, nodes=nodes, boot=boot, autoscale=rules)
    parts["edge"]["health_check"] = {"every": "100ms"}
    return Run({"rate": rate, "arrivals": "even"}, parts, *events, duration=duration)


def test_fifty_nodes_at_ninety_percent_become_sixty():
    parts = behind_a_balancer({"cpu": "0.1s"}, nodes=50, autoscale={"target": "75%", "max": 100})
    assert sizes(Run(evenly(450), parts, duration="32s"), 14, 15, 31) == [50, 60, 60]


def test_nothing_happens_within_a_tenth_of_the_target():
    assert autoscaled("10.8/s", 20)["app.nodes"] == 20


def test_it_grows_by_four_nodes_or_doubles_in_each_period_up_to_its_maximum():
    run = autoscaled("40/s", 1, target="10%", max=30, duration="70s")
    assert sizes(run, 14, 15, 30, 45, 60) == [1, 5, 10, 20, 30]


def test_booting_nodes_count_as_idle():
    assert sizes(autoscaled("4/s", 4, boot="40s"), 14, 15, 30, 45) == [4, 8, 8, 8]


def test_it_shrinks_only_after_five_quiet_minutes():
    run = autoscaled({"steps": {"0s": "5/s", "59s": "0.9/s"}}, 10, duration="400s")
    assert sizes(run, 359, 360) == [10, 2]


def test_it_makes_up_for_a_crashed_node():
    run = autoscaled("2/s", 4, {"at": "1s", "crash": "app/[01]"}, target="40%")
    assert sizes(run, 14, 15) == [4, 5]
    assert run.during("availability", 5, 60) == 1


def test_shrinking_takes_dead_nodes_first():
    run = autoscaled("0.2/s", 3, {"at": "1s", "crash": "app/0"}, stabilization="0s")
    assert sizes(run, 50) == [1]
    assert run.during("availability", 5, 60) == 1


def test_it_waits_out_a_total_outage():
    run = autoscaled("2/s", 4, {"at": "1s", "for": "40s", "crash": "app"})
    assert (run["app.nodes"], run.during("availability", 42, 60)) == (4, 1)


def test_a_rolling_restart_does_not_set_it_off():
    run = autoscaled("4/s", 8, {"at": "5s", "restart": "app"}, boot="6s", duration="90s")
    assert (run["app.nodes"], run["availability"]) == (approx(8), 1)


def test_cores_that_are_taken_away_count_as_live_until_their_work_is_done():
    shrink = {"at": "1s", "set": {"app.cores": 1}}
    run = Run(at_once(4), {"app": app({"cpu": "5s"}, cores=4)}, shrink)
    assert run.during("app.utilization", 1, 5) == 1
    assert run["app.utilization"] == 4 * 5 / (4 * 5 + 5)
