"""Each case builds in one cause, and the diagnosis must name that one."""

import re

import pytest

import sim
from tests.results.made_up import scenario

QUICK = {"type": "app", "endpoints": {"get": [{"cpu": "1ms"}]}}
FRONT = {"type": "app", "endpoints": {"get": [{"cpu": "1ms"}, {"call": "db"}]}}
STORE = {"type": "store", "cores": 4, "read": "1ms", "write": "1ms"}
FAULT = {"at": "4s", "for": "2s"}


def run(slo, components, client=(), **changes):
    users = {"to": next(iter(components)), "rate": "50/s", "arrivals": "even", **dict(client)}
    source = scenario(components=components, clients={"users": users}, slos=[slo], **changes)
    return sim.run(source, runs=1, jobs=1)


@pytest.mark.parametrize(
    ("db", "client", "event", "told", "share"),
    [
        ({"rate_limit": {"rate": "25/s", "burst": 2}}, {}, None, "the rate limit of db", 0.5),
        (
            {"endpoints": {"get": [{"cpu": "40ms"}]}, "queue": {"limit": 1}},
            {}, None, "a full queue at db", 0.5,
        ),
        ({}, {}, {"crash": "db"}, "because db/0 was down", 0.2),
        ({}, {}, {"errors": "db", "share": "100%"}, "errors injected at db", 0.2),
        (
            {}, {"breaker": {"open_for": "1m", "window": 2}}, {"crash": "db"},
            "an open breaker at users", 0.6,
        ),
    ],
)  # fmt: skip
def test_who_refused_the_requests(db, client, event, told, share):
    events = [FAULT | event] if event else []
    found = run("availability >= 99%", {"app": FRONT, "db": QUICK | db}, client, events=events)
    assert told in found.diagnosis.summary
    assert found.diagnosis.unserved[0].share == pytest.approx(share, abs=0.02)
    total = sum(part.share for part in found.diagnosis.unserved)
    assert total == pytest.approx(1 - found["availability"].value)


def test_a_throttled_partition_is_named_and_latency_is_not():
    table = {"type": "table", "write_units": 12_000, "item_size": "40KiB", "write": "5ms"}
    found = run("p99 < 1s", {"db": table}, {"to": "db.write", "keys": {"count": 1}})
    assert "throttled by db. Its hottest partition got 12.0 times" in found.diagnosis.summary
    assert "Slow requests" not in found.diagnosis.summary


@pytest.mark.parametrize(
    ("event", "client", "activity"),
    [
        ({"pause": "db"}, {}, "paused"),
        ({"pause": "db"}, {"timeout": "1s"}, "paused"),
        ({"loss": "db", "share": "100%"}, {"timeout": "1s"}, "lost"),
        ({"partition": [["app"], ["db"]]}, {"timeout": "1s"}, "partition"),
        ({"crash": "db"}, {"retry": {"attempts": 4, "backoff": "constant", "base": "1s"}}, "down"),
    ],
)
def test_time_lost_to_a_fault_is_told_as_that(event, client, activity):
    found = run("p99 < 100ms", {"app": FRONT, "db": QUICK}, client, events=[FAULT | event])
    first = found.diagnosis.slow_requests[0]
    assert (first.component, first.activity) == ("db", activity)
    assert first.share > 0.95
    for trace in found.recordings[0].traces:
        spent = sum(span.end - span.start for span in trace.spans)
        assert spent == pytest.approx(trace.end - trace.start)


def test_requests_that_a_pause_holds_count_as_waiting():
    found = run("p99 < 1h", {"db": QUICK}, events=[FAULT | {"pause": "db"}])
    assert found.series("db.queue_length").values[3:6] == pytest.approx([0, 25, 75], abs=1)


def test_a_backlog_counts_as_waiting_for_its_consumers():
    components = {
        "jobs": {"type": "queue", "to": "workers.get", "consumers": 1},
        "workers": {"type": "app", "endpoints": {"get": [{"cpu": "40ms"}]}},
    }
    rate = {"steps": {"0s": "5/s", "2s": "50/s"}}
    found = run("jobs.max_age < 1s", components, {"rate": rate})
    assert (found.diagnosis.bottleneck, found.diagnosis.saturated_at) == ("workers", 2)
    assert "The backlog of jobs reached 20" in found.diagnosis.summary
    assert found.overloaded_at == "jobs"


JOBS = {"type": "queue", "to": "app", "visibility_timeout": "1s"}


def test_a_throttle_that_refuses_deliveries_is_the_bottleneck_of_a_queue():
    app = {"type": "app", "endpoints": {"get": [{"cpu": "15ms"}, {"write": "db"}]}}
    table = {"type": "table", "write_units": 5}
    parts = {"jobs": JOBS | {"consumers": 4}, "app": app, "db": table}
    found = run("jobs.max_age < 1s", parts, {"keys": {"count": 100}}, duration="20s").diagnosis
    assert found.bottleneck == "db" and "were throttled by db" in found.summary


def test_consumers_that_wait_for_io_are_the_bottleneck_of_a_queue():
    app = {"type": "app", "endpoints": {"get": [{"wait": "40ms"}]}}
    found = run("jobs.max_age < 1s", {"jobs": JOBS, "app": app}).diagnosis
    assert "The bottleneck is the consumers of jobs" in found.summary


def test_each_missed_slo_gets_its_own_cause():
    limited = QUICK | {"rate_limit": {"rate": "10/s", "burst": 1}}
    clients = {"users": {"to": "app", "rate": "50/s"}, "bot": {"to": "api", "rate": "500/s"}}
    source = scenario(
        clients=clients,
        components={"app": QUICK, "api": limited},
        events=[FAULT | {"crash": "app"}],
        slos=["p99 < 1s", "availability >= 99%", "users.availability >= 99%"],
    )
    told = sim.run(source, runs=1).diagnosis.summary
    assert told.count("rejected by the rate limit of api") == 1
    assert re.search(r"Of the requests of users, \S+ failed because app/0 was down", told)


def test_the_cause_of_a_missed_tile_is_that_of_the_tile():
    events = [{"at": "0s", "errors": "app", "share": "15%"}, FAULT | {"for": "1s", "crash": "db"}]
    found = run("availability >= 50% in every 1s", {"app": FRONT, "db": QUICK}, events=events)
    assert found.diagnosis.unserved[0].reason == "crash"
    assert "during 4s..5s" in found.diagnosis.summary


def test_saturation_outside_an_slos_span_is_not_blamed():
    events = [
        {"at": "0s", "for": "3s", "slow": "app", "by": 30},
        {**FAULT, "at": "7s", "pause": "db"},
    ]
    found = run("p99 < 100ms during 6s..10s", {"app": FRONT, "db": QUICK}, events=events)
    assert "bottleneck is app" not in found.diagnosis.summary
    assert "held by a pause of db" in found.diagnosis.summary


def test_brief_saturation_is_a_bottleneck_only_if_an_slo_is_missed():
    def summary(slo):
        events = [{"at": "4s", "for": "1s", "slow": "db", "by": 30}]
        return run(slo, {"db": QUICK}, events=events).diagnosis.summary

    assert summary("p99 < 5s").startswith("db was saturated for 1s, at 4s")
    assert summary("p99 < 50ms").startswith(
        "The bottleneck is the cores of db: saturated at 4s (slow db"
    )


def test_slow_requests_are_those_that_the_missed_slo_is_about():
    clients = {"users": {"to": "app", "rate": "20/s"}, "batch": {"to": "db", "users": 20}}
    components = {"app": QUICK, "db": {"type": "app", "endpoints": {"get": [{"cpu": "100ms"}]}}}
    source = scenario(clients=clients, components=components, slos=["users.p50 < 1us"], runs=1)
    found = sim.run(source).diagnosis
    assert {found.bottleneck, *(part.component for part in found.slow_requests)} == {"app"}


LAGGING = {"replicas": 1, "replication": {"delay": "500ms"}}
MIXED = {"mix": {"read": "50%", "write": "50%"}, "keys": {"count": 5}}


@pytest.mark.parametrize(
    ("slo", "components", "client", "event", "told"),
    [
        (
            "stale_read_ratio == 0", {"db": STORE | LAGGING | {"read_from": "replicas"}}, {}, None,
            "Old values come from the replicas of db, which lag by up to 50",
        ),
        (
            "stale_read_ratio == 0",
            {
                "cache": {"type": "cache", "to": "db", "capacity": 9},
                "db": STORE | LAGGING | {"network": {"exponential": "50ms"}},
            },
            {}, None, "Old values come from cache, where a miss",
        ),
        (
            "lost_writes == 0", {"db": STORE | LAGGING | {"failover": {"detect": "1s"}}},
            {"keys": {"count": 100_000}}, {"crash": "db/0"},
            "Acknowledged writes get lost in the failover of db",
        ),
        (
            "duplicate_writes == 0", {"db": STORE}, {"timeout": "50ms", "retry": {"attempts": 3}},
            {"loss": "db", "share": "30%"},
            "Writes come again with the retries of users, and db has no idempotency log",
        ),
    ],
)  # fmt: skip
def test_what_is_behind_a_missed_correctness_slo(slo, components, client, event, told):
    found = run(slo, components, MIXED | client, events=[FAULT | event] if event else [])
    assert found.diagnosis.summary.startswith(told)
    assert "saturated" not in found.diagnosis.summary
    assert "Slow requests" not in found.diagnosis.summary


def test_a_missed_slo_on_calls_is_explained_at_the_caller_and_at_the_callee():
    front = {"type": "app", "endpoints": {"get": [{"call": "db", "fallback": "ignore"}]}}
    parts, events = {"app": front, "db": QUICK}, [FAULT | {"crash": "db"}]
    told = run("app.calls.db.availability >= 99%", parts, events=events, warmup="0s").explain()
    assert "Of the calls from app to db, 20% failed." in told and "because db/0 was down" in told


def test_a_full_message_queue_is_put_down_to_its_consumers():
    jobs = {"type": "queue", "to": "app", "consumers": 1, "limit": 5}
    app = {"type": "app", "endpoints": {"get": [{"wait": "50ms"}]}}
    found = run("availability >= 99%", {"jobs": jobs, "app": app}).diagnosis
    assert "The bottleneck is the consumers of jobs" in found.summary


def test_a_slowdown_that_fills_a_pool_is_told_with_its_own_span():
    front = {"type": "app", "endpoints": {"get": [{"read": "db", "pool": {"size": 1}}]}}
    parts, events = {"app": front, "db": STORE}, [FAULT | {"slow": "db", "by": 200}]
    told = run("p99 < 100ms", parts, {"keys": {"count": 10}}, events=events).diagnosis.summary
    assert "The bottleneck is db." in told and "From 4s to 6s, a slowdown" in told


def test_a_pool_that_is_too_small_anyway_keeps_the_blame_though_its_callee_pauses():
    front = {"type": "app", "endpoints": {"get": [{"read": "db", "pool": {"size": 1}}]}}
    parts = {"app": front, "db": STORE | {"read": "22ms"}}
    found = run("p99 < 100ms", parts, {"keys": {"count": 10}}, events=[FAULT | {"pause": "db"}])
    assert found.diagnosis.resource == "connections from app to db"


def test_causes_too_slight_to_name_still_count_in_what_went_unserved():
    errors = {"at": "0s", "for": "9.5s", "errors": "db", "share": "100%"}
    events = [errors, {"at": "9.5s", "crash": "db"}]
    told = run("availability > 99%", {"db": QUICK}, events=events).diagnosis.summary
    assert "95% failed on errors" in told and "100% went unserved" in told
