from pathlib import Path

import pytest
import simpy

import sim
from sim import plugins
from sim.scenario import dump_yaml
from tests.experiments.designs import app, fleet, stack


def pasted(found, source, tmp_path, **options):
    file = tmp_path / "pasted.yaml"
    file.write_text(dump_yaml(source) + found.paste)
    return sim.run(file, "advised", **options)


def test_two_bottlenecks_take_two_remedies_and_the_winner_pastes(tmp_path):
    found = sim.advise(stack())
    assert found.best["app.nodes"] >= 2 and found.best["db_cache"]["cost"] == "0.5/h"
    assert "half the price" in found.trials[0].assumptions[0]
    costs = [each.cost for each in found.trials if each.verdict == "pass"]
    assert len(costs) > 1 and costs == sorted(costs)
    again = pasted(found, stack(), tmp_path)
    assert again.passed and again["p90"] == found.result["p90"]


def test_the_paste_carries_the_variant_and_the_overrides(tmp_path):
    source = fleet(variants={"slow": {"app.endpoints.get.0.cpu": "55ms"}})
    found = sim.advise(source, "slow", set={"users.rate": "120/s"})
    again = pasted(found, source, tmp_path)
    assert again.passed and again.design.components == found.result.design.components
    assert again["offered"].value == 120 * 5


def test_writes_call_for_shards_not_for_a_cache():
    source = stack(clients={"users": {"to": "db.write", "rate": "80/s", "keys": {"count": 500}}})
    del source["components"]["app"]
    found = sim.advise(source)
    assert any("db.shards" in t.settings for t in found.trials if t.verdict == "pass")
    assert not any("cache" in t.label or "replica" in t.label for t in found.trials)


def test_an_abuser_is_limited_and_the_rejections_are_named():
    source = fleet(slos=["users.p90 < 300ms"], duration="8s")
    source["clients"] = {
        "users": {"to": "edge", "rate": "30/s", "sessions": 100},
        "bot": {"to": "edge", "rate": "150/s"},
    }
    found = sim.advise(source, set={"app.nodes": 4})
    assert found.best["edge.rate_limit"]["per"] == "api_key"
    assert [each.partition("% ")[2] for each in found.trials[0].side_effects] == [
        "of the requests of bot are rejected"
    ]


def test_a_remedy_that_passes_in_the_end_says_what_it_lost_before():
    source = fleet("30/s", duration="10s", slos=["p90 < 100ms during 8s..10s"], runs=1)
    source["events"] = [{"at": "1s", "for": "2s", "crash": "app"}]
    best = sim.advise(source).trials[0]
    [lost] = [each for each in best.side_effects if "unserved" in each]
    assert best.verdict == "pass" and float(lost.partition("%")[0]) == pytest.approx(20, abs=2)


def test_heavy_work_is_queued_and_the_backlog_is_named():
    source = fleet("10/s", slos=["p50 < 50ms"])
    source["components"]["app"] = app({"cpu": "1ms"}, {"wait": "400ms"})
    found = sim.advise(source)
    assert found.best["app_jobs"]["type"] == "queue"
    assert "deferred to app_jobs" in found.trials[0].side_effects[0]


def test_a_backlog_that_only_grows_does_not_win():
    source = fleet("30/s", slos=["p50 < 150ms"], duration="10s")
    source["components"]["app"] = app({"cpu": "1ms"}, {"cpu": "100ms"}, cost="0.1/h")
    found = sim.advise(source)
    queued = next(each for each in found.trials if each.label == "queue the last step of app.get")
    assert queued.verdict == "fail" and "still growing" in queued.side_effects[-1]
    assert queued.cost < found.trials[0].cost and found.best["app.nodes"] >= 4


def test_a_retry_storm_gets_a_budget():
    source = fleet("60/s", duration="20s", runs=1, slos=["availability > 95% during 16s..20s"])
    source["clients"]["users"] |= {"retry": {"attempts": 4}, "timeout": "300ms"}
    source["events"] = [{"at": "1s", "for": "2s", "pause": "app"}]
    found = sim.advise(source, set={"app.nodes": 4})
    assert any(
        list(t.settings) == ["users.retry.budget"] and t.verdict == "pass" for t in found.trials
    )


def test_an_expiry_wave_gets_jitter_and_coalescing():
    source = stack({"cores": 2}, duration="8s", runs=1, slos=["p90 < 100ms in every 1s"])
    source["clients"]["users"] |= {"to": "cache.read", "rate": "400/s", "keys": {"count": 30}}
    source["components"] = {
        "cache": {"type": "cache", "to": "db", "capacity": 100, "ttl": "5s", "preload": True},
        "db": source["components"]["db"],
    }
    found = sim.advise(source)
    assert {"cache.ttl_jitter", "cache.coalesce"} <= {p for t in found.trials for p in t.settings}
    assert found.passed and all(path.startswith("cache.") for path in found.best)


@pytest.mark.parametrize(("slo", "passed"), [("p50 < 1s", True), ("p50 < 1ms", False)])
def test_there_is_no_advice_without_a_passing_run(slo, passed):
    found = sim.advise(fleet("5/s", slos=[slo]))
    assert found.passed == passed and found.paste is None


def test_a_full_link_gets_more_bandwidth():
    source = fleet("15/s", slos=["p90 < 200ms"])
    source["components"]["app"] = app({"cpu": "1ms"}, bandwidth="1MB/s", reply_size="100kB")
    assert list(sim.advise(source).best) == ["app.bandwidth"]


def test_a_remedy_that_breaks_a_handler_is_left_out():
    # Its transactions span several keys, which a sharded store refuses.
    file = Path(__file__).parents[2] / "scenarios" / "inventory.yaml"
    changes = {"db.cores": 1, "db.write": "30ms", "slos": ["p50 < 1ms"], "drain": "1s"}
    found = sim.advise(file, set=changes | {"duration": "2s", "events": []}, runs=1)
    assert any("handler raises" in note and "shards of db" in note for note in found.notes)


def test_advice_calls_a_step_by_its_name():
    app = {"type": "app", "endpoints": {"view": [{"cpu": "1ms"}, {"name": "page", "read": "db"}]}}
    source = {
        "duration": "4s",
        "runs": 1,
        "clients": {"users": {"to": "app", "rate": "150/s", "keys": {"count": 20}}},
        "components": {"app": app, "db": {"type": "store", "read": "10ms"}},
        "slos": ["p90 < 100ms"],
    }
    trials = sim.advise(source, jobs=1).document.exploration.trials
    paths = {path for each in trials for path in each.settings if ".endpoints." in path}
    assert "app.endpoints.view.page.read" in paths
    assert not any(".view.1" in path for path in paths)


def test_a_link_is_sized_for_its_traffic_and_idle_cores_are_not_blamed():
    source = fleet("100/s", slos=["p90 < 200ms"])
    source["components"]["app"] = app({"cpu": "1ms"}, bandwidth="2Mbit/s", reply_size="50kB")
    found = sim.advise(source)
    assert found.best == {"app.bandwidth": "50Mbit/s"}  # 40Mbit/s at 80%.
    assert not any("nodes" in each.label for each in found.trials)


@pytest.mark.parametrize("on_a_core", [True, False])
def test_a_component_of_ones_own_gets_more_nodes(on_a_core):
    @plugins.register("one_at_a_time")
    class OneAtATime(plugins.Component):
        async def call(self, ctx):
            if on_a_core:
                return await ctx.compute(0.05)
            with ctx.state.setdefault("turn", simpy.Resource(ctx.env)).request() as turn:
                await ctx.wait_for(turn)
                await ctx.sleep(0.05)

    source = fleet("50/s")
    source["components"]["app"] = {"type": "one_at_a_time"}
    assert sim.advise(source, jobs=1).best == {"app.nodes": 4}  # 2.5 nodes' work, at 80%.


def test_an_invariant_that_a_failover_breaks_calls_for_semi_sync():
    def vanished(db: sim.Rows, told):
        yield from (sim.Violation("gone") for n in told if db.get(("order", n)) is None)

    @sim.handler("take_order", invariants=[vanished])
    async def take_order(ctx: sim.Context, db: sim.Store):
        await db.put(("order", ctx.id), True)
        ctx.promise(ctx.id)

    store = {"write": "1ms", "replicas": 1, "replication": {"delay": "100ms"}}
    source = stack(store | {"failover": {"detect": "200ms"}}, slos=["vanished == 0"], duration="2s")
    source["components"]["app"] = app({"handler": "take_order", "db": "db"})
    found = sim.advise(source | {"events": [{"at": "1s", "crash": "db/0"}]}, jobs=1)
    assert found.best == {"db.replication.mode": "semi_sync"}


def test_a_race_is_laid_at_the_handlers_door():
    file = Path(__file__).parents[2] / "scenarios" / "booking.yaml"
    found = sim.advise(file, runs=1, set={"duration": "3s"})
    assert any("double_bookings in the handler's logic" in note for note in found.notes)


def test_a_resource_that_is_half_used_gets_no_remedy():
    assert len(sim.advise(fleet("10/s", slos=["p50 < 1ms"])).trials) == 1


def test_a_spike_is_sized_for_as_far_as_a_few_seconds_of_queue_cannot_absorb_it():
    # Its worst five seconds bring 46/s, which is 2.3 nodes' work.
    spike = {"spike": {"base": "10/s", "peak": "100/s", "at": "4s", "for": "2s"}}
    found = sim.advise(fleet(spike, duration="20s"))
    assert "3 nodes of app" in [each.label for each in found.trials]


def test_less_ejection_cures_a_stall_for_nothing():
    source = fleet("100/s", duration="20s", slos=["availability >= 99% during 14s.."])
    source["components"]["edge"] |= {"timeout": "1s", "ejection": {"max_share": "50%"}}
    source["components"]["app"] = app({"cpu": "40ms"}, {"read": "db"}, nodes=6, cost="1/h")
    source["components"]["db"] = {"type": "store", "read": "0.1ms"}
    found = sim.advise(source | {"events": [{"at": "2s", "for": "3s", "pause": "db"}]})
    assert list(found.best) == ["edge.ejection.max_share"]


def test_a_pool_that_slow_requests_wait_for_is_widened_though_it_is_seldom_full():
    source = stack({"cores": 8, "read": {"exponential": "14ms"}}, slos=["p99 < 100ms"])
    # By Erlang C, p99 is about 115ms with two connections. With no wait it is 64ms.
    source["clients"]["users"]["rate"] = "100/s"
    source["components"]["app"] = app({"name": "load", "read": "db", "pool": {"size": 2}})
    assert list(sim.advise(source).best) == ["app.endpoints.get.load.pool.size"]


@pytest.mark.parametrize("pool", [{"size": 2}, {"size": 2, "queue": 0}])
def test_a_pool_that_two_steps_share_is_widened_in_both(pool):
    source = stack({"cores": 16, "read": "10ms"}, slos=["p99 < 100ms"])
    source["clients"]["users"]["rate"] = "110/s"
    source["components"]["app"] = app(*({"name": n, "read": "db", "pool": pool} for n in "ab"))
    best = sim.advise(source).best
    assert list(best) == [f"app.endpoints.get.{step}.pool.size" for step in "ab"]
    assert len(set(best.values())) == 1


def test_a_remedy_reaches_a_handler_that_is_written_without_a_list():
    lost = {"events": [{"at": "1s", "for": "1s", "loss": "db"}], "drain": "1s", "duration": "3s"}
    found = sim.advise(Path(__file__).parents[2] / "scenarios/booking.yaml", set=lost, runs=1)
    assert any("app.endpoints.cancel.0.db.timeout" in each.settings for each in found.trials)
