"""One core with 10 ms of service does 100/s, so its queue gains whatever comes beyond that."""

import pytest

import sim
from tests.results.made_up import scenario

SLO = "p99 < 60s"


def run(rate="110/s", slos=(SLO,), set=None, **changes):
    source = scenario(**{"duration": "30s", "runs": 3, "slos": list(slos), **changes})
    return sim.run(source, set={"users.rate": rate, **(set or {})}, jobs=1)


def test_an_unstable_queue_is_overload_and_not_a_latency():
    found = run(slos=[SLO, "availability >= 99%", "failed == 0"], duration="60s")
    assert [each.verdict for each in found.slos] == ["fail", "fail", "pass"]
    assert found.summary == "base is overloaded at app, and fails 2 of 3 SLOs."
    assert found.variant.overloaded_at == "app"
    assert found.check("app.mean < 60s").verdict == "fail"


def test_an_overloaded_design_fails_though_its_slos_overlook_that():
    found = run("130/s", ["failed == 0"])
    assert (found.slos[0].verdict, found.verdict, found.document.passed) == ("pass", "fail", False)
    assert found.summary == "base is overloaded at app, so it fails, though it meets its SLO."
    with pytest.raises(AssertionError, match="overloaded at app"):
        found.assert_slos()
    source = scenario(slos=["failed == 0"], variants={"busy": {"users.rate": "150/s"}}, runs=2)
    assert sim.compare(source, jobs=1).summary == "Only base meets its SLO without overload."


@pytest.mark.parametrize(
    "changes",
    [
        {"rate": "95/s"},
        {"rate": {"ramp": {"0s": "50/s", "30s": "150/s"}}},
        {"rate": {"spike": {"base": "50/s", "peak": "130/s", "at": "5s", "for": "30s"}}},
        {"rate": "80/s", "events": [{"at": "27s", "slow": "app", "by": 3}]},
        {"rate": "80/s", "events": [{"at": "10s", "for": "25s", "slow": "app", "by": 2}]},
        {"rate": "130/s", "set": {"app.queue": {"limit": 20}}, "slos": ["served_p99 < 1s"]},
        {"rate": None, "set": {"users.users": 2000, "users.think": "15s"}},
        {"set": {"app.endpoints.get": [{"wait": "40s"}]}},
    ],
)
def test_what_is_stable_or_passing_keeps_its_verdict(changes):
    found = run(**changes)
    assert (found.verdict, found.overloaded) == ("pass", False)


def test_a_lasting_fault_overloads_only_what_comes_after_it():
    found = run(
        "80/s", [SLO, f"{SLO} during 0s..10s"], events=[{"at": "10s", "slow": "app", "by": 2}]
    )
    assert [each.verdict for each in found.slos] == ["fail", "pass"]


def test_a_queue_for_connections_counts():
    steps = [{"read": "db", "pool": {"size": 1}}]
    db = {"type": "store", "read": "10ms"}
    assert run("130/s", set={"db": db, "app.endpoints.get": steps}).overloaded_at == "app"


def test_a_backlog_fails_only_the_slos_of_its_queue():
    jobs = {"type": "queue", "to": "app.get", "consumers": 1}
    slos = [SLO, "jobs.max_age < 60s"]
    found = run("130/s", set={"jobs": jobs, "users.to": "jobs", "slos": slos})
    assert ([each.verdict for each in found.slos], found.overloaded) == (["pass", "fail"], False)


def queued(rate, errors=None, app=None, **queue):
    jobs = {"type": "queue", "to": "app.get", "consumers": 4, **queue}
    events = [{"at": "0s", "errors": "app", "share": errors}] if errors else []
    settings = {"jobs": jobs, "users.to": "jobs", "slos": ["jobs.max_age < 1h"], **(app or {})}
    return run(rate, set=settings, events=events, runs=2)


SCALED = {"app.boot": "20s", "app.autoscale": {"target": "60%", "max": 4, "every": "5s"}}


@pytest.mark.parametrize(
    ("rate", "changes", "verdict"),
    [
        ("40/s", {"errors": "30%"}, "pass"),  # Redelivery waits for 30 s, as long as the run.
        ("20/s", {"batch": 1000, "linger": "25s"}, "pass"),
        ("150/s", {"app": SCALED}, "pass"),
        ("130/s", {"errors": "2%"}, "fail"),
        ("20/s", {"errors": "100%"}, "fail"),
        ("20/s", {"app": {"app.rate_limit": {"rate": "10/s", "burst": 5}}}, "fail"),
    ],
)
def test_a_backlog_is_overload_only_if_a_longer_run_would_not_end_it(rate, changes, verdict):
    assert queued(rate, **changes).verdict == verdict


def test_limit_says_why_a_backlog_within_its_slo_fails():
    source = queued("50/s").design.to_data()
    assert "a backlog at jobs that grows without end" in sim.limit(source, jobs=1).summary


def test_a_backlog_that_no_slo_covers_is_a_warning_in_a_run_and_ends_a_search():
    jobs = {"type": "queue", "to": "app.get", "consumers": 4}
    source = run(set={"jobs": jobs, "users.to": "jobs"}, runs=2).design.to_data()
    found = sim.run(source, jobs=1)
    assert found.passed and "backlog of jobs" in found.warnings[0].message
    searched = sim.limit(source, jobs=1)
    assert 85 < searched.limit.rate < 101 and "a backlog at jobs" in searched.summary
    assert searched.limit.bottleneck == "app"
    assert sim.size(source, {"app.cores": "1..3"}, jobs=1).best == {"app.cores": 2}
    assert sim.advise(source, jobs=1).summary.startswith("base has a backlog at jobs")


def test_a_queue_that_fills_up_late_is_not_called_endless():
    found = run("130/s", ["served_p99 < 60s"], {"app.queue": {"limit": 750}})
    assert found.verdict == "inconclusive" and "when it is full" in found.slos[0].reason


def test_a_queue_behind_a_cache_that_is_still_warming_is_not_called_endless():
    cache = {"type": "cache", "to": "db", "capacity": 500_000}
    settings = {"cache": cache, "db": {"type": "store", "read": "10ms"}, "users.to": "cache.read"}
    found = run("260/s", set=settings | {"users.keys": {"count": 100_000, "zipf": 1.0}})
    assert found.verdict == "inconclusive" and "under a falling load" in found.slos[0].reason


@pytest.mark.parametrize(
    ("cache", "app", "keeps_up"),
    [
        ({}, {}, "inconclusive"),  # Warm, it answers 80%, and the store gets 28/s.
        ({}, {"max_concurrent": 4}, "inconclusive"),
        ({"local": True}, {}, "inconclusive"),
        ({"capacity": 100}, {}, "fail"),
        ({"ttl": "5s"}, {}, "fail"),
        ({"capacity": 5000, "preload": True}, {}, "fail"),
        ({"preload": True}, {}, "pass"),
        ({}, {"speeds": [0.1]}, "fail"),  # No hit spares the cores in front of the cache.
    ],
)
def test_a_cache_that_warms_too_slowly_to_see_is_no_overload(cache, app, keeps_up):
    settings = {
        "cache": {"type": "cache", "to": "db", "capacity": 80_000, **cache},
        "db": {"type": "store", "read": "10ms"},
        "app": {"type": "app", "endpoints": {"get": [{"cpu": "1ms"}, {"read": "cache"}]}, **app},
        "users.keys": {"count": 100_000},
    }
    found = run("140/s", ["failed == 0"], settings, runs=1)
    assert (found.keeps_up, found.passed) == (keeps_up, keeps_up != "fail")


def test_searches_stop_short_of_overload():
    source = scenario(duration="30s", runs=3, slos=[SLO])
    sized = sim.size(source, {"app.cores": "1..3"}, set={"users.rate": "120/s"}, jobs=1)
    assert sized.best == {"app.cores": 2}
    assert "app.cores=1, is overloaded at app" in sized.summary
    found = sim.limit(source, jobs=1)
    assert 90 < found.limit.rate < 100 < 50 * found.limit.fails_at < 112
    failed = [each for each in found.trials if each.verdict == "fail" and not each.cut_short]
    assert failed[0].settings == {"load_factor": found.limit.fails_at}


def test_searches_recommend_no_overload_that_the_slos_overlook():
    source = scenario(duration="30s", runs=2, slos=["failed == 0"])
    vary, load = {"app.cores": "1..3"}, {"users.rate": "120/s"}
    assert sim.size(source, vary, set=load, jobs=1).best == {"app.cores": 2}
    assert sim.sweep(source, vary, set=load, jobs=1).best != {"app.cores": 1}
    assert 85 < sim.limit(source, jobs=1).limit.rate < 100


def bursts(peak, every="5s"):
    return {"bursts": {"base": "60/s", "peak": peak, "for": "1s", "every": every}}


@pytest.mark.parametrize(
    ("rate", "overloaded"),
    [
        (bursts("400/s"), True),  # A mean of 128/s.
        (bursts("220/s"), False),  # 92/s.
        (bursts("250/s", "2.5s"), True),  # 136/s, and cycles that end inside windows.
        ({"daily": {"low": "60/s", "high": "200/s", "period": "6s"}}, True),
        ({"daily": {"low": "10/s", "high": "170/s", "period": "6s"}}, False),
        ({"daily": {"low": "20/s", "high": "160/s", "period": "60s"}}, False),  # One rising flank.
        (bursts("800/s", "12s"), True),  # 122/s, in under three cycles.
        (bursts("400/s", "12s"), False),  # 88/s.
    ],
)
def test_a_repeating_load_is_judged_by_its_mean(rate, overloaded):
    found = run(rate)
    assert (found.overloaded, found.passed) == (overloaded, not overloaded)
