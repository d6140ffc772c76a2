"""Every kind of message between two nodes meets the same delay, loss and partitions."""

import pytest

from tests.model.traffic import Run, app, at_once, balancer, evenly

KEYS = {"keys": {"count": 1000}}


def store(mode, **settings):
    return {"db": {"type": "store", "replicas": 1, "replication": mode, **settings}}


@pytest.mark.parametrize("mode", ["sync", "semi_sync"])
@pytest.mark.parametrize("cut", [{"loss": "db/0/1"}, {"partition": ["db/0", "db/0/1"]}])
def test_a_write_waits_for_a_replica_that_nothing_reaches(mode, cut):
    client = at_once(to="db.write", think="1s", **KEYS)
    assert Run(client, store(mode), {"at": "0s", "for": "3s", **cut}).ends() == [(3, "served")]


def test_a_lost_log_entry_or_acknowledgement_is_sent_again_as_tcp_would():
    loss = {"at": "0s", "loss": "db/0/1", "share": "10%"}
    run = Run(evenly(0.5, to="db.write", **KEYS), store("sync"), loss, duration="2000s")
    times = [round(end - start, 3) for start, end, _ in run.answers]
    # Two messages, each lost one time in ten and then 200ms late.
    assert times.count(0) / len(times) == pytest.approx(0.81, abs=0.04)
    assert times.count(0.2) / len(times) == pytest.approx(2 * 0.09 * 0.9, abs=0.04)


def test_a_primary_that_loses_every_message_is_replaced():
    db = store("async", failover={"detect": "1s"})
    users = evenly(1, to="db.write", timeout="100ms", **KEYS)
    assert Run(users, db, {"at": "2.5s", "loss": "db/0"}).starts("timed_out") == [3]


@pytest.mark.parametrize(
    ("event", "seconds"),
    [
        ({"loss": "db/1", "for": "4s"}, 3),
        ({"partition": ["db/0", "db/1"], "for": "4s"}, 3),
        ({"delay": "db/1", "by": "2s"}, 2),
    ],
)
def test_rows_move_over_the_network(event, seconds):
    parts = {"db": {"type": "store", "rebalance": {"batch": 1000}}}
    events = {"at": "0s", **event}, {"at": "1s", "set": {"db.shards": 2}}
    assert Run(evenly(1, to="db.read", **KEYS), parts, *events)["db.migration_time"] == seconds


def test_a_callers_metrics_show_what_its_callee_never_sees():
    # One connection, held for 100ms, takes every second call of 16/s.
    step = {"call": "db", "timeout": "120ms", "pool": {"size": 1, "queue": 0}}
    run = Run(evenly(16), {"app": app(step), "db": app({"wait": "100ms"})})
    assert (run["db.rejected"], run["db.offered"], run["app.calls.db.offered"]) == (0, 80, 160)
    assert (run["app.calls.db.rejected"], run["app.calls.db.availability"]) == (80, 0.5)
    assert run["app.calls.db.pool_utilization"] == pytest.approx(0.8)


def test_a_call_counts_once_with_all_its_attempts_and_before_its_fallback():
    step = {"call": "db", "timeout": "10ms", "retry": {"attempts": 3}, "fallback": "ignore"}
    parts = {"edge": balancer(), "app": app(step), "db": app({"wait": "1s"})}
    run = Run(evenly(10), parts)
    assert (run["app.calls.db.offered"], run["app.calls.db.timed_out"]) == (100, 100)
    assert (run["db.offered"], run["db.timed_out"]) == (300, 0)
    assert run["users.calls.edge.availability"] == run["edge.calls.app.availability"] == 1


def test_each_caller_of_one_component_has_its_own_figures():
    parts = {
        "a": app({"call": "db"}, {"call": "b"}),
        "b": app({"call": "db", "times": 2}),
        "db": app(),
    }
    run = Run(evenly(10), parts, {"at": "5s", "crash": "db"})
    assert [run[f"{name}.calls.db.offered"] for name in "ab"] == [100, 100]
    assert [run[f"{name}.calls.db.failed"] for name in "ab"] == [50, 0]
