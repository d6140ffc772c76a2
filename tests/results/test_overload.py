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
        {"rate": {"ramp": {"0s": "50/s", "28s": "150/s", "40s": "50/s"}}},
        {"rate": {"spike": {"base": "50/s", "peak": "130/s", "at": "5s", "for": "30s"}}},
        {"rate": "80/s", "events": [{"at": "27s", "for": "5s", "slow": "app", "by": 3}]},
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


def test_a_backlog_fails_the_design_but_only_the_slos_of_its_queue():
    jobs = {"type": "queue", "to": "app.get", "consumers": 1}
    slos = [SLO, "jobs.max_age < 60s"]
    found = run("130/s", set={"jobs": jobs, "users.to": "jobs", "slos": slos})
    assert ([each.verdict for each in found.slos], found.overloaded) == (["pass", "fail"], True)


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
    assert "is overloaded at jobs" in sim.limit(source, jobs=1).summary


def test_a_backlog_that_no_slo_covers_fails_in_every_command():
    jobs = {"type": "queue", "to": "app.get", "consumers": 4}
    source = run(set={"jobs": jobs, "users.to": "jobs"}, runs=2).design.to_data()
    found = sim.run(source, jobs=1)
    assert (found.verdict, found.overloaded_at) == ("fail", "jobs")
    variants = {"variants": {"two": {"app.cores": 2}}}
    assert sim.compare(source | variants, jobs=1).best.label == "two"
    assert sim.sweep(source, {"app.cores": "1..2"}, jobs=1).best == {"app.cores": 2}
    searched = sim.limit(source, jobs=1)
    assert 85 < searched.limit.rate < 101 and "overloaded at jobs" in searched.summary
    assert searched.limit.bottleneck == "app"
    assert sim.size(source, {"app.cores": "1..3"}, jobs=1).best == {"app.cores": 2}
    advice = sim.advise(source, jobs=1)
    assert advice.passed and advice.results["base"].overloaded_at == "jobs"


def test_a_queue_that_fills_up_late_is_not_called_endless():
    found = run("130/s", ["served_p99 < 60s"], {"app.queue": {"limit": 750}})
    assert (found.verdict, found.resources[0].sheds) == ("pass", True)


def test_a_queue_behind_a_cache_that_is_still_warming_is_not_called_endless():
    cache = {"type": "cache", "to": "db", "capacity": 500_000}
    settings = {"cache": cache, "db": {"type": "store", "read": "10ms"}, "users.to": "cache.read"}
    found = run("260/s", set=settings | {"users.keys": {"count": 100_000, "zipf": 1.0}})
    assert (found.verdict, found.overloaded) == ("pass", False)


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
    assert found.verdict == keeps_up


def test_searches_stop_short_of_overload():
    source = scenario(duration="30s", runs=3, slos=[SLO])
    sized = sim.size(source, {"app.cores": "1..3"}, set={"users.rate": "120/s"}, jobs=1)
    assert sized.best == {"app.cores": 2}
    assert "app.cores=1, is overloaded at app" in " ".join(sized.notes)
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


@pytest.mark.parametrize(
    "events",
    [
        [{"mtbf": "3s", "for": "20ms", "pause": "app"}],
        [{"mtbf": "10s", "for": "200ms", "crash": "app"}],
        [{"at": f"{at}s", "for": "20ms", "pause": "app"} for at in range(2, 30, 4)],
        [{"at": "28s", "errors": "app", "share": "1%"}],
    ],
)
def test_faults_do_not_hide_an_overload(events):
    assert run("130/s", ["failed < 1M"], events=events).overloaded_at == "app"


def test_random_faults_take_capacity():
    # Paused a third of the time, so that 80/s meet a capacity of 67/s.
    found = run("80/s", events=[{"mtbf": "400ms", "for": "200ms", "pause": "app"}])
    assert found.resources[0].load.value == pytest.approx(1.2, rel=0.05) and found.overloaded


def test_a_late_change_that_cures_an_overload_is_believed():
    assert run("130/s", events=[{"at": "26s", "set": {"app.cores": 2}}]).passed


def test_a_fault_that_lasts_is_judged_however_late_it_comes():
    def slow_from(at):
        return run("80/s", events=[{"at": at, "slow": "app", "by": 2}]).overloaded

    assert (slow_from("22s"), slow_from("29s")) == (True, True)


@pytest.mark.parametrize(
    ("steps", "client", "overloaded"),
    [
        ([{"read": "db"}], {}, False),
        ([{"read": "db"}], {"timeout": "50ms"}, True),
        ([{"parallel": [{"read": "db"}], "wait_for": "none"}, {"wait": "50ms"}], {}, True),
    ],
)
def test_a_closed_loop_overloads_only_what_it_does_not_wait_for(steps, client, overloaded):
    settings = {"db": {"type": "store", "read": "10ms"}, "app.endpoints.get": steps}
    settings |= {"users.users": 10, **{f"users.{name}": each for name, each in client.items()}}
    assert run(None, ["failed == 0"], settings).overloaded_at == ("db" if overloaded else None)


def test_an_autoscaler_is_judged_by_the_most_that_it_can_bring():
    def scaled_to(most):
        return run("250/s", set=SCALED | {"app.autoscale.max": most, "app.boot": "1m"})

    assert (scaled_to(2).overloaded, scaled_to(4).overloaded) == (True, False)


def test_a_handler_that_sheds_load_keeps_its_callee_up():
    """Its limit moves, so the backlog strays by two or three. A free one would stray by ten."""

    @sim.handler("shed")
    async def shed(ctx: sim.Context, to: sim.Endpoint):
        if ctx.state.setdefault("open", 0) >= 12 + int(ctx.now) % 9:
            return sim.Response(503)
        ctx.state["open"] += 1
        await to.call()
        ctx.state["open"] -= 1

    gate = {"type": "app", "endpoints": {"get": {"handler": "shed", "to": "app"}}}
    settings = {"gate": gate, "users.to": "gate"}
    assert run("300/s", ["served_p99 < 1s"], settings, duration="20s").passed


def test_waits_that_lengthen_a_little_are_no_overload():
    @sim.handler("ever_slower")
    async def ever_slower(ctx: sim.Context, pace: sim.Share):
        await ctx.sleep(max(0, ctx.now) * pace)

    def at(pace):
        return run("20/s", set={"app.endpoints.get": {"handler": "ever_slower", "pace": pace}})

    assert (at("1.5%").overloaded, at("5%").overloaded) == (False, True)


def test_one_message_in_ten_that_always_fails_piles_up():
    @sim.handler("poisoned")
    async def poisoned(ctx: sim.Context):
        return sim.Response(500 if ctx.id % 10 == 0 else 200)

    app = {"app.endpoints.get": {"handler": "poisoned"}}
    assert queued("20/s", app=app).resources[0].name == "acknowledgements of jobs"
    assert queued("20/s", app=app, dead_letter={"after": 3}).passed


def test_locks_that_are_held_in_the_queue_for_a_core_are_not_blamed_for_the_overload():
    users = {"to": "db", "rate": "150/s", "mix": {"read": "90%", "write": "10%"}}
    source = scenario(
        clients={"users": users | {"keys": {"count": 3}}},
        components={"db": {"type": "store", "cores": 1, "read": "10ms", "write": "10ms"}},
    )
    found = sim.run(source, runs=2, jobs=1)
    cores, locks = found.resources
    assert (locks.name, locks.keeps_up) == ("row locks of db", "fail")
    assert locks.load.value > cores.load.value
    assert found.diagnosis.resource == "cores of db" and "cores of db" in found.warnings[0].message
