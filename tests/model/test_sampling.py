"""Sampled runs, against theory. The designs are small, and are sampled twenty times over."""

import math

import pytest

import sim
from sim.errors import InputError
from sim.scenario import Scenario
from sim.scenario.sampling import expected_share
from tests.designs import app, file, spike, steps
from tests.sampled import one_run, sampled_run, sampling_at

EXPONENTIAL = {"cpu": {"exponential": "2ms"}}


def sampled(*parts, **top):
    given = file(*parts, **({"duration": "20m", "runs": 1} | top))
    with sampling_at(Scenario(given).resolve()):
        result = sim.run(given, jobs=1)
        assert result.variant  # While the longer runs are sampled too.
    return result


def planned(*parts, **top):
    """At its real size, without a run."""
    return expected_share(Scenario(file(*parts, **({"duration": "1h"} | top))).resolve())


def share_at(result, time):
    charts = result.variant.charts
    return charts.simulated[int(time / charts.edges[1])]


def test_an_ordinary_run_is_the_same_with_and_without_sampling():
    parts = spike("100/s", "900/s", "5s", "2s"), {"app": app(EXPONENTIAL)}
    auto, none = (sim.run(file(*parts, sampling=each), jobs=1) for each in ("auto", "none"))
    assert auto.simulated_share == 1 and auto.variant.charts.simulated is None
    assert repr(auto.metrics) == repr(none.metrics)


def test_sampling_begins_at_twenty_million_calls():
    chain = {"front": app({"cpu": "1us"}, {"call": "back"}), "back": app({"cpu": "1us"})}
    assert planned("2700/s", chain) == 1
    assert 0.25 < planned("2900/s", chain) < 0.35
    assert planned("2900/s", chain, sampling="none") == 1


def test_a_sample_stands_for_the_whole_of_an_mm1_queue():
    result = sampled("250/s", {"app": app(EXPONENTIAL, cost="3/h")}, runs=3)
    assert result.variant.simulated_share < 0.06
    assert result["offered"].value == pytest.approx(250 * 1200, rel=0.02)
    assert result["offered"].value == result["served"].value
    assert result["goodput"].value == pytest.approx(250, rel=0.02)
    assert result["app.utilization"].value == pytest.approx(0.5, rel=0.03)
    assert result["cost"].value == pytest.approx(3)
    assert result["p99"].value == pytest.approx(math.log(100) / (500 - 250), rel=0.08)
    assert result["mean"].low < 1 / (500 - 250) < result["mean"].high
    assert [each.kind for each in result.warnings] == ["sampled"]


def test_a_closed_loop_is_sampled():
    result = sampled(
        {"users": 200, "think": {"exponential": "1s"}}, {"app": app({"wait": "250ms"})}
    )
    assert result.simulated_share < 0.06
    assert result["goodput"].value == pytest.approx(200 / 1.25, rel=0.03)


@pytest.mark.parametrize("at", [700, 700.37])
@pytest.mark.parametrize("length", [0.5, 4, 300])
def test_a_late_fault_does_the_harm_that_it_would_in_full(at, length):
    event = {"at": f"{at}s", "for": f"{length}s", "crash": "app"}
    result = sampled({"rate": "200/s", "arrivals": "even"}, {"app": app()}, events=[event])
    assert result.simulated_share < 0.08
    assert result["failed"].value == pytest.approx(200 * length, abs=2, rel=0.001)
    assert (result.variant.marks[0].start, result.variant.marks[0].end) == (at, at + length)


def test_an_event_that_repeats_strikes_every_time():
    event = {"at": "100s", "every": "100.1s", "for": "1s", "errors": "app"}
    result = sampled({"rate": "200/s", "arrivals": "even"}, {"app": app()}, events=[event])
    assert result.simulated_share < 0.15
    assert result["failed"].value == pytest.approx(11 * 200, abs=11)


def test_faults_at_random_strike_as_they_do_in_full():
    parts = {"rate": "50/s", "arrivals": "even"}, {"app": app()}
    event = {"mtbf": "200s", "for": "2s", "crash": "app"}
    full = one_run(Scenario(file(*parts, duration="20m", events=[event])).resolve())
    result = sampled(*parts, events=[event])
    assert result.simulated_share < 0.3 and full["failed"].value > 200
    assert result["failed"].value == pytest.approx(full["failed"].value, rel=0.03)


def test_a_short_surge_leaves_its_whole_backlog():
    """Two seconds at twice the capacity leave two seconds of work."""
    client = spike("100/s", "1000/s", "15m", "2s") | {"arrivals": "even"}
    result = sampled(client, {"app": app({"cpu": "2ms"})})
    assert result.simulated_share < 0.08
    assert result["p100"].value == pytest.approx(2, rel=0.01)


def test_a_slow_ramp_past_the_capacity_leaves_its_whole_backlog():
    """The load is over 100/s for 100s, and by 2.5/s on average."""
    ramp = {"0s": "20/s", "850s": "105/s", "1700s": "20/s"}
    client = {"rate": {"ramp": ramp}, "arrivals": "even"}
    result = sampled(client, {"app": app({"cpu": "10ms"})}, duration="1700s")
    assert result.simulated_share < 0.5
    assert result["p100"].value == pytest.approx(250 * 0.01, rel=0.02)


def test_one_overloaded_node_among_many_is_played_in_real_time():
    fleet = app({"cpu": "10ms"}, nodes=8)
    client = {"rate": "160/s", "arrivals": "even", "policy": "round_robin"}
    slow = {"at": "5m", "slow": "app/3", "by": 5.1}
    result = sampled(client, {"app": fleet}, duration="10m", events=[slow])
    assert result["p100"].value == pytest.approx(0.02 * 300, rel=0.25)


def test_a_storm_that_outlasts_its_cause_is_not_skipped():
    client = {"rate": "60/s", "timeout": "1s", "retry": {"attempts": 3, "backoff": "none"}}
    pause = {"at": "19m", "for": "5s", "pause": "app"}
    result = sampled(client, {"app": app({"cpu": "10ms"})}, "availability >= 99%", events=[pause])
    assert share_at(result, 600) < 0.1 and share_at(result, 1190) == 1
    assert result["availability"].value == pytest.approx(19 / 20, abs=0.005)
    assert result.verdict == "fail"


def test_a_design_that_chance_could_tip_over_is_not_sampled():
    def share(timeout):
        client = {"rate": "50/s", "timeout": timeout, "retry": {"attempts": 3}}
        return sampled(client, {"app": app({"cpu": {"exponential": "10ms"}})}, duration="5m")

    near = share("250ms")
    assert near.simulated_share > 0.9 > 0.2 > share("5s").simulated_share
    assert any("retries could have tipped" in each.message for each in near.warnings)


def test_a_tail_that_could_start_a_storm_is_not_sampled():
    """One job in 22,500 takes longer than the timeout. The run has 60,000, and a sample 3,000."""
    client = {"rate": "100/s", "timeout": "150ms", "retry": {"attempts": 6}}
    heavy, light = {"pareto": {"min": "1ms", "alpha": 2}}, {"exponential": "2ms"}
    assert sampled(client, {"app": app({"cpu": heavy})}, duration="10m").simulated_share > 0.9
    assert sampled(client, {"app": app({"cpu": light})}, duration="10m").simulated_share < 0.1


def test_trouble_that_comes_by_chance_ends_the_sampling_of_all_the_run():
    """About one job a minute holds the core for 20s, so the sample meets about six."""
    work = [{"cpu": "1ms"}, {"cpu": "20s", "probability": 1 / 6000}]
    design = Scenario(file("100/s", {"app": app(*work)}, duration="2h")).resolve()
    assert sampled_run(design).simulated_share == 1


def test_a_table_that_spends_its_burst_after_a_change_is_played_until_it_throttles():
    """300s of 15 units last 300s against 15 more than accrue."""
    table = {"type": "table", "write": "1ms", "write_units": 15}
    thrice = {"set": {"app.endpoints.get": [{"write": "db", "times": 3}]}, "at": "50m"}
    parts = {"rate": "10/s", "arrivals": "even"}, {"app": app({"write": "db"}), "db": table}
    result = sampled_run(Scenario(file(*parts, duration="1h", events=[thrice])).resolve())
    times, availability, _ = result.series("availability")
    assert times[(availability < 0.99).argmax()] == pytest.approx(3300, abs=20)


def test_a_cache_warms_in_real_time():
    """Each key is missed once, however long the run."""
    cache = {"type": "cache", "to": "db", "capacity": 5000}
    client = {"to": "cache.read", "rate": "200/s", "keys": {"count": 2000}}
    result = sampled(client, {"cache": cache, "db": {"type": "store", "read": "1ms"}})
    assert result.simulated_share < 0.2
    assert result["db.offered"].value == pytest.approx(2000, rel=0.05)


def test_entries_expire_on_the_clock_of_requests():
    """A key that is asked for at rate r is missed once in each TTL + 1/r."""
    cache = {"type": "cache", "to": "db", "capacity": 5000, "ttl": "5s"}
    client = {"to": "cache.read", "rate": "200/s"}
    result = sampled(client, {"cache": cache, "db": {"type": "store", "read": "1ms"}})
    assert result.simulated_share < 0.1
    assert result["cache.hit_ratio"].value == pytest.approx(1 - 1 / (1 + 0.2 * 5), abs=0.02)


def test_a_queue_drains_in_real_time():
    """A backlog of 600 drains at 50/s."""
    jobs = {"type": "queue", "to": "worker", "consumers": 1}
    client = spike("50/s", "400/s", "10m", "2s") | {"arrivals": "even"}
    result = sampled(client, {"jobs": jobs, "worker": app({"cpu": "10ms"})})
    assert result.simulated_share < 0.15
    assert result["jobs.max_backlog"].value == pytest.approx(600, rel=0.02)
    assert result["jobs.backlog"].value * 1200 == pytest.approx(600 * 14 / 2, rel=0.2)


def test_an_autoscaler_follows_a_wave_on_the_scenarios_clock():
    wave = {"rate": {"daily": {"low": "250/s", "high": "750/s", "period": "1h"}}}
    rules = {"target": "50%", "tolerance": "0%", "min": 1, "max": 60, "stabilization": "0s"}
    fleet = app({"cpu": "20ms"}, nodes=10, autoscale=rules, boot="10s", cost="1/h")
    given = file(wave | {"arrivals": "even"}, {"app": fleet}, duration="1h")
    result = sampled_run(Scenario(given).resolve())
    assert result.simulated_share < 0.15
    # 20 nodes on average, and half a node for rounding up.
    assert result["cost"].value == pytest.approx(20.5, rel=0.02)


def test_an_allowance_runs_down_in_real_time():
    limit = {"rate": "100/s", "burst": 3000}
    client = steps(("0s", "50/s"), ("10m", "200/s")) | {"arrivals": "even"}
    result = sampled(client, {"app": app(rate_limit=limit)})
    assert result["rejected"].value == pytest.approx(100 * 600 - 3000, rel=0.005)


def test_fixed_windows_begin_at_the_files_round_times():
    """A burst across a boundary gets the allowance of both windows."""
    limit = {"type": "fixed_window", "limit": 500, "window": "10s"}
    client = spike("10/s", "1000/s", "999.5s", "1s") | {"arrivals": "even"}
    result = sampled(client, {"app": app({"cpu": "0.1ms"}, rate_limit=limit)})
    assert result.simulated_share < 0.5
    assert result["rejected"].value == pytest.approx(95 + 95, abs=3)


def test_lost_writes_are_counted_as_they_were_and_say_what_they_cover():
    """The replica is half a second behind."""
    db = {"type": "store", "write": "1ms", "replicas": 1, "replication": {"delay": "500ms"}}
    client = {"to": "db.write", "rate": "100/s", "arrivals": "even", "keys": {"count": 10**8}}
    result = sampled(
        client,
        {"db": db | {"failover": {"detect": "2s"}}},
        "lost_writes == 0",
        "duplicate_writes == 0",
        events=[{"at": "15m", "crash": "db/0"}],
    )
    assert result.simulated_share < 0.08
    assert result["lost_writes"].value == pytest.approx(50, abs=2)
    assert [each.verdict for each in result.slos] == ["fail", "pass"]
    assert "of the time that was simulated" in result.slos[1].reason
    assert " at 899." in " ".join(result.variant.evidence["lost_writes"])
    assert result.variant.marks[1].start == pytest.approx(902, abs=0.6)


@pytest.mark.parametrize(
    ("target", "verdict"), [("97%", "pass"), ("98.6%", "inconclusive"), ("99.9%", "fail")]
)
def test_sampled_tiles_are_not_taken_for_worse_than_they_are(target, verdict):
    """A real tile of 2,000 has 1% ± 0.22% of errors. Its own sample of 100 often has 3%."""
    errors = {"at": "0s", "errors": "app", "share": "1%"}
    slo = f"availability >= {target} in every 5s"
    assert sampled("400/s", {"app": app()}, slo, events=[errors]).slos[0].verdict == verdict


def test_an_outage_is_not_thinned_by_the_quiet_tiles_around_it():
    errors = {"at": "620s", "for": "6s", "errors": "app"}
    rules = {"events": [errors], "alerts": ["availability < 95% in every 1m"]}
    result = sampled("200/s", {"app": app()}, "availability >= 95% in every 1m", **rules)
    assert result.slos[0].verdict == "fail"
    assert result.slos[0].value == pytest.approx(54 / 60, abs=0.015)
    assert [each.fired_at for each in result.alerts[0].firings] == [660]


def test_a_lasting_change_is_not_taken_for_the_scatter_of_tiles():
    slow = {"at": "10m", "slow": "app", "by": 3}
    result = sampled("200/s", {"app": app(cores=8)}, "p95 < 2ms in every 20s", events=[slow])
    assert result.verdict == "fail"


def test_an_allowance_fills_again_between_bursts():
    """A burst takes 2,400 of its 3,000, which are back within a minute."""
    bursts = {"base": "50/s", "peak": "400/s", "at": "5m", "for": "8s", "every": "5m"}
    limited = app(rate_limit={"rate": "100/s", "burst": 3000})
    given = file({"rate": {"bursts": bursts}}, {"app": limited}, duration="20m")
    result = sampled_run(Scenario(given).resolve())
    assert result.simulated_share < 0.5 and result["rejected"].value == 0


@pytest.mark.parametrize(
    "first",
    [app(rate_limit={"rate": "50/s", "per": "key"}), {"type": "table", "read": "1ms"}],
    ids=["limit", "table"],
)
def test_an_allowance_for_each_key_does_not_prevent_sampling(first):
    client = {"rate": "100/s", "to": "first.read" if first["type"] == "table" else "first"}
    assert sampled(client, {"first": first}).simulated_share < 0.1


BUDGET = {"tokens": 10, "ratio": "10%"}
STORE = {"type": "store", "read": "1ms", "write": "1ms"}
MIXED = {"rate": "80/s", "mix": {"read": "50%", "write": "50%"}}
SLOW_STATE = {
    "budgets of devices": (
        {"rate": "100/s", "sessions": 500, "retry": {"attempts": 3, "budget": BUDGET}},
        {"app": app()},
        [{"at": "1m", "errors": "app", "share": "12%"}],
        "availability",
    ),
    "a node that missed writes": (
        MIXED,
        {"db": STORE | {"shards": 3, "replication": {"mode": "quorum", "r": 1, "w": 1}}},
        [{"at": "2m", "for": "60s", "crash": "db/0"}],
        "stale_read_ratio",
    ),
    "rows that are added": (MIXED, {"db": STORE | {"missing": "80%"}}, [], "offered"),
    "entries that writes go around": (
        "80/s",
        {
            "app": app({"read": "cache"}, {"write": "db", "probability": "0.05%"}),
            "cache": {"type": "cache", "to": "db", "capacity": 900},
            "db": STORE,
        },
        [],
        "stale_read_ratio",
    ),
    "connections that are placed anew": (
        "100/s",
        {
            "app": app({"call": "back", "connections": {"max_age": "1m"}}, nodes=6),
            "back": app({"cpu": "16ms"}, nodes=6),
        },
        [],
        "mean",
    ),
}


@pytest.mark.parametrize("name", SLOW_STATE)
def test_state_that_only_requests_move_is_not_left_behind(name):
    *parts, events, metric = SLOW_STATE[name]
    design = Scenario(file(*parts, duration="10m", events=events)).resolve()
    full = one_run(design)
    sample = sampled_run(design) or full
    rel = 0.2 if metric == "stale_read_ratio" else 0.005
    assert sample[metric].value == pytest.approx(full[metric].value, rel=rel)


def test_weights_do_not_pass_for_samples():
    result = sampled("20/s", {"app": app()}, "p99.9 < 1s")
    assert result.slos[0].verdict == "inconclusive"


def test_a_slow_request_has_its_time_on_the_scenarios_clock():
    result = sampled("200/s", {"app": app()}, events=[{"at": "10m", "slow": "app", "by": 3}])
    slow = result.variant.charts.requests["slow"]
    assert slow.start > 600 and slow.latency >= 0.003
    assert slow.spans[-1].end == pytest.approx(slow.latency)


def test_a_day_is_refused_only_where_it_cannot_be_sampled():
    fleet = {"app": app({"cpu": "1us"}, {"call": "back", "times": 10}), "back": app({"cpu": "1us"})}
    assert planned("20000/s", fleet, duration="24h") < 0.002
    with pytest.raises(InputError, match="With sampling: auto"):
        planned("20000/s", fleet, duration="24h", sampling="none")
    with pytest.raises(InputError, match="Too little of it is quiet"):
        planned("20000/s", fleet, duration="24h", events=[{"at": "1h", "pause": "back"}])


def test_what_has_state_of_its_own_is_not_sampled():
    @sim.handler("keeps_count")
    async def keeps_count(ctx):
        await ctx.cpu(1e-6)

    assert planned("20000/s", {"app": app({"cpu": "1us"})}) < 0.2
    assert planned("20000/s", {"app": app({"handler": "keeps_count"})}) == 1
    batch = {"users": 1000, "requests": 10**5}
    assert planned(batch, {"app": app({"cpu": "1ms"}, cores=1000)}) == 1


def test_a_component_may_still_be_called_sampling():
    given = file("10/s", {"sampling": app()}, duration="2s")
    assert sim.run(given, set={"sampling.nodes": 2}, jobs=1)["sampling.nodes"].value == 2
