"""Message queues."""

import math

import pytest
from pytest import approx

from sim.errors import InputError
from tests.model.traffic import Run, app, at_once, evenly


def queued(worker, **settings):
    return {"jobs": {"type": "queue", "to": "worker", **settings}, "worker": worker}


def test_publishing_is_quick_while_the_backlog_grows_and_ages():
    run = Run(evenly(20), queued(app({"cpu": "100ms"})))
    assert (run["served"], run["mean"]) == (200, 0)
    assert run["jobs.throughput"] == approx(10, abs=0.11)
    assert run["jobs.backlog"] == approx(50, abs=1.1)
    assert run["jobs.max_backlog"] == approx(100, abs=1)
    assert run["jobs.max_age"] == approx(5, abs=0.11)
    assert run["jobs.age_p100"] == approx(10.05, rel=0.01)


def test_consumers_are_the_servers_of_erlang_c():
    worker = app({"wait": {"exponential": "1s"}}, nodes=2)
    run = Run({"rate": "2/s"}, queued(worker, consumers=2), duration="6000s")
    waits = (2**4 / 24 * 2) / (1 + 2 + 2 + 8 / 6 + 2**4 / 24 * 2)
    assert run["jobs.backlog"] == approx(2 + waits, rel=0.05)


def test_a_batch_shares_its_fetch_and_is_acknowledged_together():
    parts = queued(app({"cpu": "100ms"}), batch=5, fetch="1.5s", linger="1s")
    run = Run(at_once(12), parts)
    assert run.series("jobs", "age_sum")[0] == approx(5 * 2 + 5 * 4 + 2 * 5.7)


def test_a_batch_that_does_not_fill_goes_after_linger():
    run = Run(evenly(1), queued(app(), batch=100, linger="4.5s"))
    assert run.series("jobs", "processed") == [0, 0, 0, 0, 5, 0, 0, 0, 0, 5]


def test_a_failed_message_returns_after_the_visibility_timeout():
    parts = queued(app({"cpu": "0.5s"}), visibility_timeout="2s")
    run = Run(at_once(), parts, {"at": "0s", "for": "3s", "errors": "worker"})
    assert (run["jobs.redeliveries"], run["jobs.max_age"]) == (2, approx(4.5))


def test_a_crashed_worker_pulls_nothing_and_its_whole_batch_returns():
    parts = queued(app({"cpu": "1s"}), batch=3, linger="1ms", visibility_timeout="4s")
    run = Run(at_once(6), parts, {"at": "1.5s", "for": "5s", "crash": "worker"}, duration="20s")
    assert (run["jobs.redeliveries"], run["worker.served"]) == (3, 1 + 6)
    assert run["jobs.max_age"] == approx(12.5)


def test_work_that_outlasts_the_visibility_timeout_is_done_twice():
    parts = queued(app({"wait": "3s"}), consumers=5, visibility_timeout="2s")
    run = Run(at_once(), parts)
    assert (run["worker.served"], run["jobs.max_age"], run["jobs.throughput"]) == (2, 3, 0.1)


@pytest.mark.parametrize(("visibility", "duplicates"), [("2s", 1), ("4s", 0)])
def test_a_redelivered_write_is_a_duplicate(visibility, duplicates):
    worker = app({"write": "db"}, {"wait": "3s"})
    parts = queued(worker, consumers=2, visibility_timeout=visibility)
    run = Run(at_once(keys={"count": 1000}), {**parts, "db": {"type": "store"}})
    assert (run["duplicate_writes"], run["lost_writes"]) == (duplicates, 0)


def test_dead_letters_go_on_after_their_last_delivery():
    dead_letter = {"after": 3, "to": "dead"}
    parts = queued(app(), visibility_timeout="1s", dead_letter=dead_letter)
    parts |= {"dead": {"type": "queue", "to": "audit"}, "audit": app()}
    run = Run(at_once(4), parts, {"at": "0s", "errors": "worker"})
    assert (run["worker.offered"], run["jobs.dead_letters"]) == (12, 4)
    assert run.series("audit", "served")[3] == 4
    assert (run["jobs.age_p50"], run.during("jobs.max_backlog", 4, 10)) == (math.inf, 0)


def test_a_message_that_always_fails_ages_in_every_window_and_the_run_still_ends():
    run = Run(at_once(), queued(app()), {"at": "0s", "errors": "worker"})
    assert run.series("jobs", "max_age") == list(range(1, 11))
    assert run.series("jobs", "max_backlog") == [1] * 10
    assert run.world.env.now < 200


def test_a_full_queue_rejects():
    assert Run(at_once(10), queued(app({"cpu": "1s"}), limit=4))["rejected"] == 6


@pytest.mark.parametrize(
    "fault",
    [
        {"crash": "jobs"},
        {"pause": "jobs"},
        {"pause": "worker"},
        {"loss": "worker"},
        {"partition": ["jobs", "worker"]},
    ],
)
def test_no_message_and_no_consumer_is_lost_to_a_fault(fault):
    parts = queued(app({"cpu": "300ms"}), visibility_timeout="3s")
    run = Run(at_once(10), parts, {"at": "1s", "for": "2s", **fault})
    assert run.series("jobs", "processed")[:3] == [3, 0, 0]
    assert (run["jobs.throughput"], run.during("jobs.max_backlog", 9, 10)) == (1, 0)


def test_the_publishers_deadline_does_not_follow_the_message():
    client = at_once(3, timeout="10ms", propagate_deadline=True)
    assert Run(client, queued(app({"cpu": "1s"})))["worker.served"] == 3


def test_consumers_come_with_new_workers_and_with_a_live_change():
    changes = {"at": "2s", "set": {"worker.nodes": 2}}, {"at": "4s", "set": {"jobs.consumers": 3}}
    run = Run(at_once(100), queued(app({"wait": "1s"})), *changes)
    assert run.series("worker", "offered")[:6] == [1, 1, 2, 2, 6, 6]


def test_a_worker_that_is_restarted_finishes_its_batch():
    parts = queued(app({"cpu": "1s"}, boot="2s"), batch=3, linger="1ms", timeout="5s")
    run = Run(at_once(6), parts, {"at": "0.5s", "restart": "worker"})
    assert (run["jobs.redeliveries"], run["jobs.max_age"]) == (0, 8)


def test_a_queue_can_feed_a_store():
    jobs = {"type": "queue", "to": "db.write", "consumers": 2}
    db = {"type": "store", "cores": 8, "write": "1s"}
    assert Run(at_once(6, keys={"count": 1000}), {"jobs": jobs, "db": db})["jobs.max_age"] == 3


@pytest.mark.parametrize(("messages", "overloaded"), [(3000, None), (5000, "jobs")])
def test_a_backlog_may_be_four_times_max_in_flight(messages, overloaded):
    run = Run(evenly(messages // 10), queued(app({"cpu": "20s"})), max_in_flight=1000, drain="0s")
    assert getattr(run.recording.overload, "queue", None) == overloaded


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"linger": "1s"}, "needs a batch"), ({"dead_letter": {"after": 1, "to": "jobs"}}, "cycle")],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Run(at_once(), queued(app(), **settings))


def test_a_consumer_that_is_at_work_when_the_run_ends_gets_to_finish():
    jobs = {"type": "queue", "to": "worker", "consumers": 100}
    components = {"jobs": jobs, "worker": app({"wait": "2s"})}
    run = Run(evenly(10), components)
    assert (run["worker.availability"], run["worker.p99"]) == (1, pytest.approx(2))
    assert Run(evenly(10), components, drain="1s")["worker.unfinished"] == pytest.approx(10, abs=1)
