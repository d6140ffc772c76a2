import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from threading import Lock

import pytest
from pytest import approx

import sim
from sim import plugins
from sim.cli import main
from sim.experiments import local
from sim.experiments.jobs import Job, perform
from sim.experiments.runner import Runner
from sim.experiments.serialization import serialize
from sim.scenario import plugins as loading
from tests.docs.manual import ROOT, blocks, sandbox
from tests.experiments.workers import waiting_for_workers
from tests.model.traffic import Run, app, at_once, balancer, evenly

MANUAL = ROOT / "docs/extending.md"
POLICIES = ["cachetools_lru.py", "ring.py"]
FIXED = """
from sim import plugins

@plugins.register("fixed")
class Fixed(plugins.Distribution):
    def sample(self, rng, count):
        return [{}] * count
"""


def waiting(duration, **top):
    clients = {"users": {"to": "app", **evenly(10)}}
    parts = {"app": app({"wait": duration})}
    return {"duration": "2s", "runs": 2, "clients": clients, "components": parts, **top}


@pytest.fixture(autouse=True)
def manual(tmp_path):
    """A folder with the manual's files, and registrations that end with the test."""
    with sandbox(tmp_path):
        for block in blocks(MANUAL):
            block.save()
        Path("fixed.yaml").write_text(json.dumps(waiting({"type": "fixed"}, slos=["p50 < 1s"])))
        yield


@pytest.fixture
def command(capsys):
    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line)[1:])
        return stop.value.code, *capsys.readouterr()

    return call


def test_cachetools_and_uhashring_run_unchanged():
    theirs = sim.run("shop.yaml", plugins=POLICIES, runs=1)
    ours = sim.run("shop.yaml", set={"cache.eviction": "lru"}, runs=1)
    assert 0.2 < theirs["cache.hit_ratio"].value == approx(ours["cache.hit_ratio"].value, abs=0.003)
    assert theirs["db.keys_moved_ratio"].value == approx(1 / 5, abs=0.04)


def test_the_ring_serves_quorums_and_cache_nodes_too():
    wider = {"db.replication": {"mode": "quorum"}, "cache.nodes": 3, "cache.sharding": "uhashring"}
    result = sim.run("shop.yaml", plugins=POLICIES, set=wider | {"duration": "6s"}, runs=1)
    assert result["availability"].value == 1


def test_the_command_that_a_result_names_repeats_it(command):
    line = f"sim run shop.yaml --plugin {' --plugin '.join(POLICIES)} --runs 1 --no-report --json"
    status, first, _ = command(line)
    named = json.loads(first)["command"]
    assert (status, named.count("--plugin")) == (0, 2)
    again = subprocess.run(
        [sys.executable, "-m", *shlex.split(named), "--no-report", "--json"], capture_output=True
    )
    assert json.loads(again.stdout) == json.loads(first)


def test_what_a_plugin_prints_stays_out_of_the_json(command):
    Path("fixed.py").write_text("print('loading')" + FIXED.format("print('sampling') or 0.1"))
    status, output, error = command("sim run fixed.yaml --plugin fixed.py --no-report --json")
    assert (status, set(error.split())) == (0, {"loading", "sampling"})
    assert json.loads(output)["variants"]


def test_options_are_typed_checked_and_described(command):
    status, _, error = command(
        "sim check inference.yaml --plugin batcher.py --set model.batch_time=4"
    )
    assert (status, "needs a unit" in error) == (2, True)
    assert "batch_time: 40ms" in command("sim check inference.yaml --plugin batcher.py")[1]
    assert "batch_time" in command("sim schema --plugin batcher.py")[1]


def batcher(**settings):
    loading.load_files(["batcher.py"])
    return {"type": "batcher", "batch": 4, "batch_time": "1s", **settings}


def test_a_simpy_process_serves_a_component_behind_the_network_and_a_rate_limit():
    model = batcher(network="100ms", rate_limit={"rate": "1/s", "burst": 6})
    run = Run(at_once(7), {"edge": balancer("model"), "model": model})
    assert run.ends() == [(0.2, "rejected"), *[(1.2, "served")] * 4, *[(2.2, "served")] * 2]
    assert (run["model.served"], run["in_gpu"]) == (6, approx((4 * 1 + 2 * 2) / 10))


def test_a_component_dies_with_its_node_and_starts_afresh():
    crash = {"at": "0.5s", "for": "1s", "crash": "model"}
    run = Run({"users": 1, "think": "0.3s", "requests": 5}, {"model": batcher()}, crash)
    assert run.ends() == [*[(t, "failed") for t in (0.5, 0.8, 1.1, 1.4)], (2.7, "served")]
    assert run["in_gpu"] == approx(1.2 / 10)


def test_the_manual_s_scenario_passes_under_pytest():
    os.mkdir("models")
    os.rename("inference.yaml", "models/inference.yaml")
    words = ["-m", "pytest", "-p", "sim.pytest_plugin", "--scenarios", "models"]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    line = [sys.executable, *words, "--sim-plugin", "batcher.py"]
    assert b"2 passed" in subprocess.run(line, capture_output=True, env=alone).stdout


def test_a_balancer_a_limiter_and_a_backoff_of_one_s_own():
    @plugins.register("last")
    class Last(plugins.Balancing):
        def build(self, sources):
            return type("Picker", (plugins.Balancer,), {"pick": lambda it, key: it.nodes[-1]})()

    @plugins.register("opens")
    class Opens(plugins.RateLimit):
        at: sim.Duration

        def build(self, sources):
            return type("Gate", (), {"allow": lambda it, key: sources.clock() >= self.at})()

    @plugins.register("linear")
    class Linear(plugins.Backoff):
        def build(self, base, cap, sources):
            return type("Steps", (), {"delays": lambda it: (base * n for n in range(1, 99))})()

    server = app({"cpu": "1s"}, nodes=3, rate_limit={"type": "opens", "at": "4s"})
    client = at_once(retry={"attempts": 9, "backoff": "linear", "base": "1s"})
    run = Run(client, {"edge": balancer(policy="last"), "app": server})
    assert (run.ends(), run.work_by_node("app")) == ([(1 + 2 + 3 + 1, "served")], [0, 0, 1])


def test_a_worker_runs_code_that_it_could_not_import():
    seconds = 0.25

    @sim.handler("nap")
    async def nap(ctx, then: sim.Varying):
        await ctx.sleep(seconds)
        await ctx.sleep(then)
        assert ctx.now < 30, "too late"

    Path("fixed.py").write_text(FIXED.format(0.5))
    loading.load_files(["fixed.py"])
    source = waiting("0s")
    source["components"] = {
        "app": app({"handler": "nap", "then": {"type": "fixed"}}, {"call": "model"}),
        "model": batcher(batch=100, batch_time="0s", network="1s"),
    }
    design = sim.Scenario(source).resolve()
    os.remove("fixed.py")
    os.remove("batcher.py")
    with local.process_pool(1) as pool:
        for run in range(2):
            made = pool.submit(perform, Job(design, run, serialize(design))).result()
            mean = made.values("", "latency_sum").sum() / made.values("", "served").sum()
            assert mean == approx(0.25 + 0.5 + 2)
        longer = design.model_copy(update={"duration": 40.0})
        with pytest.raises(sim.InputError, match=r'test_plugins.py", line \d+, in nap\n.*too late'):
            pool.submit(perform, Job(longer, 0, serialize(longer))).result()


def uncopyable():
    lock = Lock()

    @plugins.register("locked")
    class Locked(plugins.Distribution):
        def sample(self, rng, count):
            with lock:
                return [0.5] * count

    return waiting({"type": "locked"})


def test_what_cannot_be_copied_runs_here(capsys):
    design = sim.Scenario(uncopyable()).resolve()
    with waiting_for_workers(), Runner(jobs=3) as runner:
        assert sorted(dict(runner.run([Job(design, run) for run in range(4)]))) == [0, 1, 2, 3]
    assert capsys.readouterr().err.count("cannot be copied") == 1


def test_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        short = {"plugins": POLICIES, "set": {"duration": "6s"}}
        there = sim.run("shop.yaml", cluster=cluster.scheduler_address, **short)
        assert sim.run(uncopyable(), cluster=cluster.scheduler_address)["mean"].value == approx(0.5)
    assert there.document.to_json() == sim.run("shop.yaml", jobs=1, **short).document.to_json()


def test_a_changed_plugin_gives_new_runs_even_after_an_interruption(monkeypatch):
    def interrupted(job, progress):
        if job.run:
            raise KeyboardInterrupt
        return perform(job, progress)

    Path("fixed.py").write_text(FIXED.format(0.1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(local, "perform", interrupted)
        sim.run("fixed.yaml", plugins=["fixed.py"], jobs=1)
    loaded_before = sim.Scenario.load("fixed.yaml")
    Path("fixed.py").write_text(FIXED.format(0.2))
    assert sim.run(loaded_before, plugins=["fixed.py"])["mean"].runs == approx([0.2, 0.2])


def test_an_installed_plugin_is_imported_only_when_a_file_needs_it(monkeypatch, tmp_path):
    Path("fixed.py").write_text(FIXED.format(0.1))
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[windtunnel.plugins]\nacme = fixed\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(loading, "_declared", loading._declared.__wrapped__)
    sim.Scenario(waiting("1ms"))
    assert "fixed" not in sys.modules
    result = sim.run("fixed.yaml")
    assert (result["mean"].value, result.document.command) == (approx(0.1), "sim run fixed.yaml")


def test_a_scenario_imports_nothing_that_lies_beside_it(command):
    Path("fixed.py").write_text(FIXED.format(0.1))
    assert 'unknown distribution "fixed"' in command("sim check fixed.yaml")[2]


SIMPY_FAILS = """
from sim import plugins

def work(env):
    yield env.timeout(1)
    1 / 0

@plugins.register("broken")
class Broken(plugins.Component):
    async def call(self, ctx):
        {}(ctx.env.process(work(ctx.env)))
"""


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (FIXED.format("1 / 0"), ['mine.py", line 7, in sample', "ZeroDivisionError"]),
        (FIXED.format(-1), ['the distribution "fixed" gave -1']),
        (FIXED.replace("fixed", "uniform"), ['the distribution "uniform" is built in']),
        ("import sim\n@sim.handler('chat_post')\nasync def f(ctx): ...", ["is built in"]),
        (FIXED.replace('"fixed"', '"taken"'), ['"taken" is registered by', "other.py"]),
        ("def broken(:", ['mine.py", line 1', "SyntaxError"]),
        ("import no_such_library", ['mine.py", line 1', "ModuleNotFoundError"]),
        (SIMPY_FAILS.format("await ctx.wait_for"), ["line 6, in work", "ZeroDivisionError"]),
        (SIMPY_FAILS.format("id"), ["line 6, in work", "ZeroDivisionError"]),
    ],
)
def test_a_plugin_s_mistakes_are_the_user_s(command, source, told):
    Path("other.py").write_text(FIXED.replace('"fixed"', '"taken"'))
    Path("mine.py").write_text(source)
    if "Broken" in source:
        Path("fixed.yaml").write_text(json.dumps(waiting("", components={"app": "broken"})))
    status, _, error = command("sim run fixed.yaml --plugin other.py --plugin mine.py --no-report")
    assert status == 2 and all(each in error for each in told), error
    assert str(Path(sim.__file__).parent) not in error
