"""What each fault does to the requests that meet it."""

import pytest
from pytest import approx

from tests.model.traffic import Run, app, at_once, evenly

SCHEDULING = pytest.mark.parametrize("scheduling", ["fifo", "shared"])


@SCHEDULING
def test_a_crash_fails_what_the_node_held_and_leaves_it_empty(scheduling):
    clients = {"early": at_once(5, to="app"), "late": evenly(0.4, to="app")}
    parts = {"app": app({"cpu": "2s"}, max_concurrent=2, scheduling=scheduling)}
    run = Run(None, parts, {"at": "1s", "for": "2s", "crash": "app"}, clients=clients)
    assert run.ends() == [(1, "failed")] * 6 + [(2.5, "failed"), (7, "served"), (9.5, "served")]


@SCHEDULING
def test_a_crash_kills_parallel_work_but_not_the_calls_that_it_had_sent(scheduling):
    branches = [{"cpu": "3s", "times": 3}, {"steps": [{"call": "db"}, {"call": "db"}]}]
    parts = {"app": app({"parallel": branches}, scheduling=scheduling), "db": app({"cpu": "2s"})}
    run = Run(at_once(), parts, {"at": "1s", "for": "100ms", "crash": "app"})
    assert run.ends() == [(1, "failed")]
    assert (run.work_by_node("app"), run.work_by_node("db"), run["db.served"]) == ([1], [2], 1)


def test_a_crash_kills_work_that_nobody_waits_for():
    step = {"parallel": [{"steps": [{"wait": "2s"}, {"call": "db"}]}], "wait_for": "none"}
    run = Run(
        at_once(), {"app": app(step), "db": app()}, {"at": "1s", "for": "1ms", "crash": "app"}
    )
    assert (run["served"], run["db.offered"]) == (1, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"timeout": "100ms", "retry": {"attempts": 3, "base": "2s"}},
        {"hedge": {"after": "2s"}},
        {"pool": {"size": 1}, "times": 2},
        {"timeout": "2s", "fallback": "db"},
    ],
)
def test_a_caller_that_crashed_sends_nothing_more(options):
    parts = {"app": app({"parallel": [{"call": "db", **options}]}), "db": app({"wait": "3s"})}
    run = Run(at_once(), parts, {"at": "1s", "for": "100ms", "crash": "app"})
    assert run["db.offered"] == 1


@pytest.mark.parametrize(
    "parts",
    [
        {"app": app({"cpu": "2s"})},
        {"app": app({"cpu": "2s"}, scheduling="shared")},
        {"app": app({"wait": "2s"})},
        {"app": app({"parallel": [{"cpu": "1s", "times": 2}]})},
    ],
)
def test_overlapping_pauses_freeze_work_where_it_is(parts):
    pauses = [{"at": at, "for": "2s", "pause": "app"} for at in ("0.5s", "1.5s")]
    assert Run(at_once(), parts, *pauses).ends() == [(5, "served")]


def test_a_reply_waits_for_its_paused_caller():
    parts = {"app": app({"call": "db"}), "db": app({"cpu": "2s"})}
    run = Run(at_once(), parts, {"at": "1s", "for": "4s", "pause": "app"})
    assert (run.ends(), run["db.mean"]) == ([(5, "served")], 2)


def test_a_crash_in_a_pause_fails_what_was_frozen():
    faults = {"at": "1s", "for": "5s", "pause": "app"}, {"at": "2s", "for": "1s", "crash": "app"}
    run = Run(evenly(0.25), {"app": app({"cpu": "2s"})}, *faults)
    assert run.ends() == [(2, "failed"), (8, "served"), (10, "served")]


def test_cores_that_are_added_in_a_pause_start_when_it_ends():
    events = {"at": "1s", "for": "2s", "pause": "app"}, {"at": "2s", "set": {"app.cores": 2}}
    run = Run(at_once(2), {"app": app({"cpu": "2s"})}, *events)
    assert run.ends() == [(4, "served"), (5, "served")]


def test_what_piles_up_at_a_paused_node_is_an_overload():
    run = Run(evenly(1000), {"app": app()}, {"at": "0s", "pause": "app"}, max_in_flight=1000)
    assert run.recording.overload.queue == "app/0"


def test_slowdowns_multiply_and_spare_waits():
    faults = [{"at": at, "for": "4s", "slow": "app", "by": 3} for at in ("2s", "4s")]
    run = Run(evenly(0.5), {"app": app({"cpu": "0.1s"}, {"wait": "1s"})}, *faults)
    assert [end - start for start, end, _ in run.answers] == approx([1.1, 1.3, 1.9, 1.3, 1.1])


def test_a_delay_holds_no_thread():
    parts = {"app": app(max_concurrent=1)}
    run = Run(at_once(2), parts, {"at": "0s", "delay": "app", "by": "1s"})
    assert run.ends() == [(1, "served")] * 2


def test_loss_takes_requests_and_replies():
    fault = {"at": "0s", "loss": "app", "share": "20%"}
    run = Run(evenly(1000, timeout="1s"), {"app": app({"cpu": "0.1ms"})}, fault)
    assert run["availability"] == approx(0.8**2, abs=0.02)
    assert run.work_by_node("app") == approx([0.8], abs=0.02)


def test_a_partition_cuts_only_its_two_sides_and_holds_up_replies_under_way():
    clients = {name: evenly(1, to="app", timeout="1s") for name in ("near", "far")}
    cut = {"at": "2.2s", "for": "3s", "partition": ["far", "app"]}
    run = Run(None, {"app": app({"wait": "0.5s"})}, cut, clients=clients)
    assert run.series("far", "timed_out") == [0, 0, 1, 1, 1, 0, 0, 0, 0, 0]
    assert run["near.availability"] == 1


def test_random_crashes_leave_mtbf_over_mtbf_plus_repair():
    fault = {"crash": "app", "mtbf": "3s", "for": "1s"}
    run = Run(evenly(10), {"app": app(nodes=10)}, fault, duration="500s")
    assert run["availability"] == approx(0.75, abs=0.03)


def test_a_node_that_joins_during_a_fault_suffers_it():
    events = {"at": "1s", "for": "6s", "errors": "app"}, {"at": "3s", "set": {"app.nodes": 5}}
    assert Run(evenly(10), {"app": app()}, *events).series("", "served") == [
        10,
        *[0] * 6,
        *[10] * 3,
    ]


def test_a_hot_key_takes_its_share_to_one_shard_while_it_lasts():
    db = {"type": "store", "shards": 4, "read": "0.1ms"}
    client = evenly(1000, to="db.read", keys={"count": 10_000})
    run = Run(client, {"db": db}, {"at": "3s", "for": "4s", "hot_key": "users", "share": "60%"})
    hottest = [run.during("db.max_utilization", *span) for span in ((0, 3), (3, 7), (7, 10))]
    assert hottest == approx([0.025, 0.07, 0.025], abs=0.005)


@pytest.mark.parametrize("fault", ["crash", "pause"])
def test_a_fault_meets_work_that_is_out_on_a_call_only_when_that_returns(fault):
    parts = {
        "front": app({"call": "app"}, {"call": "last"}),
        "app": app({"wait": "1s"}, {"cpu": "1s"}),
        "last": app(),
    }
    run = Run(at_once(), parts, {"at": "0.5s", "for": "3s", fault: "front"})
    assert (run["app.p50"], run["front.calls.app.availability"]) == (2, 1)
    assert run.ends() == ([(0.5, "failed")] if fault == "crash" else [(3.5, "served")])
    assert run.during("last.offered", 0, 3) == 0
    assert run["last.offered"] == (fault == "pause")
