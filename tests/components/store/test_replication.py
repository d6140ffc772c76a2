"""What writers wait for, what readers see, and what a failover keeps."""

import gc

import pytest

from sim.model import simulate
from sim.model.service import Reply
from sim.scenario import Scenario
from tests.components.store.designs import MIXED, even, marks, run, scenario, values

WRITE_THEN_READ = [{"write": "db"}, {"read": "db"}]


def replicated(mode="async", replicas=2, **more):
    replication = {"mode": mode, "delay": "20ms", "apply": "2ms"}
    return {"replicas": replicas, "cores": 4, "write": "1ms", "replication": replication, **more}


@pytest.mark.parametrize(
    ("mode", "latency", "stale"), [("async", 0.001, 1), ("semi_sync", 0.041, 0), ("sync", 0.043, 0)]
)
def test_a_write_waits_for_what_its_mode_asks(mode, latency, stale):
    result = run(replicated(mode, read_from="replicas"), even("10/s"), WRITE_THEN_READ)
    assert values(result, "mean", "db.lag_p99") == pytest.approx((latency, 0.022), rel=0.01)
    assert result["stale_read_ratio"].value == stale


@pytest.mark.parametrize(("mode", "stale"), [("semi_sync", 1), ("sync", 0)])
def test_a_replica_that_has_a_write_need_not_show_it(mode, stale):
    db = replicated(read_from="replicas", replication={"mode": mode, "apply": "50ms"})
    assert run(db, even("10/s"), WRITE_THEN_READ)["stale_read_ratio"].value == stale


def test_staleness_is_the_chance_of_a_write_within_the_lag():
    db = {"replicas": 1, "read_from": "replicas", "replication": {"delay": "100ms"}}
    result = run(db, {**MIXED, "rate": "1000/s", "keys": {"count": 100}})
    # Each key is written 5 times a second: 1 - e^-0.5.
    assert result["stale_read_ratio"].value == pytest.approx(0.393, abs=0.03)


def test_a_replica_applies_in_order_however_many_cores_it_has():
    db = {"replicas": 1, "cores": 64, "replication": {"apply": "20ms"}}
    result = run(db, even("100/s", "write"))
    # The write at t is applied at 2t.
    assert values(result, "db.lag_p50", "db.lag_p100") == pytest.approx((5, 10), rel=0.02)


def test_replicas_apply_at_the_cost_of_a_write_unless_told_otherwise():
    result = run({"replicas": 3, "write": "4ms"}, even("100/s", "write"))
    assert result["db.utilization"].value == pytest.approx(0.4, rel=0.01)


@pytest.mark.parametrize(
    ("read_from", "misses_own", "goes_back"),
    [
        ("primary", False, False),
        ("replicas", True, True),
        ("any", True, True),
        ({"type": "pin_after_write", "for": "2s"}, False, None),
        ({"type": "pin_after_write", "for": "10ms"}, True, True),
        ("wait_for_version", False, False),
    ],
)
def test_session_guarantees(read_from, misses_own, goes_back):
    lagging = {"delay": {"exponential": "100ms"}}
    db = {"shards": 2, "replicas": 2, "read_from": read_from, "replication": lagging}
    result = run(db, {**MIXED, "keys": {"count": 5}, "sessions": 5}, duration="5s")
    assert (result["read_your_writes_violations"].value > 0) == misses_own
    assert goes_back in (None, result["monotonic_read_violations"].value > 0)


def test_waiting_for_a_version_takes_the_lag():
    db = replicated(read_from="wait_for_version")
    result = run(db, even("10/s", sessions=1000), WRITE_THEN_READ)
    assert values(result, "mean", "stale_read_ratio") == pytest.approx((0.023, 0))


@pytest.mark.parametrize(("mode", "lost"), [("async", 10), ("semi_sync", 0), ("sync", 0)])
def test_a_failover_loses_what_was_acknowledged_but_not_sent(mode, lost):
    db = replicated(mode, failover={"detect": "1s"})
    result = run(db, even("500/s", "write"), events=[{"at": "2s", "crash": "db/0"}], duration="4s")
    assert result["lost_writes"].value == pytest.approx(lost, abs=bool(lost))
    assert result["failed"].value == pytest.approx(500, abs=25)
    assert (3, "failover to db/0/1") in marks(result)


@pytest.mark.parametrize("failover", [None, {"detect": "3s"}])
def test_a_crash_alone_loses_nothing(failover):
    events = [{"at": "2s", "for": "2s", "crash": "db/0"}]
    result = run(replicated(failover=failover), even("100/s", "write"), events=events)
    assert values(result, "lost_writes", "db.failovers") == (0, 0)
    assert result["availability"].value == pytest.approx(0.8, abs=0.003)


@pytest.mark.parametrize(("mode", "lost"), [("async", 102), ("semi_sync", 0)])
def test_a_primary_that_is_cut_off_goes_on_until_it_is_deposed(mode, lost):
    db = replicated(mode, failover={"detect": "1s"})
    events = [{"at": "2s", "for": "4s", "partition": ["db/0", "db/0/*"]}]
    result = run(db, even("100/s", "write"), events=events)
    assert result["lost_writes"].value == pytest.approx(lost, abs=bool(lost))
    assert result["db.failovers"].value == 1


@pytest.mark.parametrize(("alone", "failovers"), [("db/0/1", 0), ("db/0", 1)])
def test_of_two_nodes_the_one_that_callers_reach_leads(alone, failovers):
    events = [{"at": "2s", "partition": [alone, ["db", "users"]]}]
    db = replicated(replicas=1, failover={"detect": "1s"})
    result = run(db, even("50/s", "write", timeout="1s"), events=events)
    assert result["db.failovers"].value == failovers
    result.assert_slos("availability > 90% during 4s..10s")


def test_a_new_primary_first_applies_its_backlog():
    db = {"replicas": 1, "replication": {"apply": "20ms"}, "failover": {"detect": "1s"}}
    result = run(db, even("100/s", "write"), events=[{"at": "3s", "crash": "db/0"}])
    # The 300 writes before the crash take until 6s.
    assert values(result, "failed", "lost_writes") == pytest.approx((300, 0), abs=2)


@pytest.mark.parametrize(("failover", "stall"), [(None, 4), ({"detect": "1s"}, 1)])
def test_a_silent_replica_stalls_synchronous_writes(failover, stall):
    db = replicated("sync", failover=failover, read_from="replicas")
    result = run(
        db, even("20/s"), WRITE_THEN_READ, events=[{"at": "2s", "for": "4s", "pause": "db/0/2"}]
    )
    assert result["p100"].value == pytest.approx(stall, abs=0.15)
    assert values(result, "availability", "stale_read_ratio") == (1, 0)


def test_a_replica_that_never_hears_again_lags_without_end():
    events = [{"at": "5s", "partition": ["db/0", "db/0/1"]}]
    result = run(replicated(), even("50/s", "write"), events=events)
    assert result["db.lag_p70"].value == pytest.approx(0.022, rel=0.01)
    assert result["db.lag_p80"].state == "infinite"


def test_replicas_cores_and_routing_change_live():
    change = {"db.replicas": 2, "db.cores": 2, "db.read_from": "replicas", "db.read": "20ms"}
    db = {"read": "5ms", "cost": "1/h"}
    result = run(db, even("100/s", "read"), events=[{"at": "5s", "set": change}])
    assert values(result, "cost", "db.nodes") == pytest.approx((2, 2))
    # 2.5 and then 10 busy seconds, of 5 and then 30.
    assert result["db.utilization"].value == pytest.approx(12.5 / 35, rel=0.01)
    assert result["stale_read_ratio"].value == 0


def test_a_node_forgets_its_rate_limit_when_it_crashes():
    limit = {"type": "fixed_window", "limit": 10, "window": "1m", "counted": "per_node"}
    events = [{"at": "5s", "for": "1s", "crash": "db"}]
    assert run({"rate_limit": limit}, even("10/s", "read"), events=events)["served"].value == 20


@pytest.mark.parametrize(
    "fault", [{"pause": "db/0/1"}, {"crash": "db/0/1"}, {"partition": ["db/0", "db/0/1"]}]
)
def test_lag_covers_a_fault_that_ends_after_the_run(fault):
    events = [{"at": "3s", "for": "12s", **fault}]
    result = run({"replicas": 1}, even("100/s", "write"), events=events)
    assert result["db.lag_p99"].value == pytest.approx(15 - 3.1, rel=0.01)


@pytest.mark.parametrize(("crash", "kept"), [({}, 0), ({"for": "20s"}, 900)])
def test_writes_are_kept_only_for_a_replica_that_can_come_back(crash, kept):
    events = [{"at": "0s", "crash": "db/0/1", **crash}]
    file = scenario(replicated(), even("100/s", "write", keys=1), events=events)
    design = Scenario(file).resolve()
    counts = []

    def count_rows(share):
        if share in (0.1, 1):
            counts.append(sum(type(each) is Reply for each in gc.get_objects()))

    simulate(design, 0, count_rows)
    assert counts[1] - counts[0] == pytest.approx(kept, abs=20)
