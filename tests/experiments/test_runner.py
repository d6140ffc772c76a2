import os

import pytest

import sim
from sim.experiments import local, runner, saved
from sim.experiments.jobs import Job, code_digest, perform
from sim.experiments.runner import Runner
from tests.experiments.designs import fleet
from tests.results.made_up import design, scenario


def test_auto_adds_runs_only_while_a_verdict_is_inconclusive():
    variants = {"rare": {"slos": ["p99.95 < 10s"]}, "hopeless": {"slos": ["p99.9999 < 10s"]}}
    compared = sim.compare(scenario(slos=["p50 < 1s"], variants=variants), jobs=1)
    found = {label: (each.runs, each.verdict) for label, each in compared.items()}
    assert found == {"base": (5, "pass"), "rare": (20, "pass"), "hopeless": (40, "inconclusive")}
    assert compared["rare"]["offered"].runs[:5] == compared["base"]["offered"].runs
    assert sim.run(scenario(slos=["p99.95 < 10s"]), runs=3).runs == 3


@pytest.fixture
def made(monkeypatch):
    """The runs that this process makes. The fourth is interrupted."""
    runs = []

    def counted(job, progress):
        runs.append(job.run)
        if len(runs) == 4:
            raise KeyboardInterrupt
        return perform(job, progress)

    monkeypatch.setattr(local, "perform", counted)
    return runs


def interrupt(source):
    with pytest.raises(KeyboardInterrupt) as caught:
        sim.run(source, jobs=1)
    return caught.value


def test_an_interrupted_command_resumes_and_then_cleans_up(made, saved_runs):
    assert "saved (3)" in interrupt(scenario()).__notes__[0]
    assert saved_runs.stat().st_mode & 0o777 == 0o700
    resumed = sim.run(scenario(), jobs=1)
    assert (made[4:], list(saved_runs.iterdir())) == ([3, 4], [])
    assert resumed.document.to_json() == sim.run(scenario(), jobs=1).document.to_json()


@pytest.mark.parametrize("change", ["design", "code", "data", "folder", "file", "damage"])
def test_saved_runs_are_not_reused_after(change, made, saved_runs, monkeypatch, tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time,endpoint,key\n0,get,a\n1,get,b\n2,get,a\n")
    source = scenario(clients={"users": {"to": "app", "replay": {"file": str(log)}}})
    interrupt(source)
    if change == "design":
        source["drain"] = "61s"
    elif change == "code":
        monkeypatch.setattr(saved, "code_digest", lambda: "another")
    elif change == "data":
        log.write_text(log.read_text().replace("b", "c"))
    elif change == "folder":
        saved_runs.chmod(0o777)
    for path in saved_runs.iterdir():
        if change == "file":
            path.chmod(0o666)
        elif change == "damage":
            path.write_bytes(path.read_bytes()[:200])
    sim.run(source, jobs=1)
    assert made[4:] == [0, 1, 2, 3, 4]


def test_a_cluster_gives_the_same_runs_though_a_worker_is_killed():
    distributed = pytest.importorskip("distributed")
    jobs = [Job(design(duration="60s"), run) for run in range(12)]
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Runner(cluster=cluster.scheduler_address) as runner,
    ):
        found = {}
        code_digest.cache_clear()  # The workers read the source as it is now.
        for index, recording in runner.run(jobs):
            if not found:
                os.kill(cluster.workers[0].pid, 9)
            found[index] = recording.values("", "latency_sum").tolist()
    assert found == {
        i: perform(job).values("", "latency_sum").tolist() for i, job in enumerate(jobs)
    }


SEARCHES = {
    "size": lambda source: sim.size(source, {"app.nodes": "1..8"}, jobs=1),
    "limit": lambda source: sim.limit(source, jobs=1),
    "advise": lambda source: sim.advise(source, jobs=1),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_a_search_that_is_sure_to_be_too_much_work_is_refused(search, made):
    with pytest.raises(sim.InputError, match=r"20,000 runs .* the most is 1e\+12"):
        search(fleet("10000/s", duration="3h", runs=10_000, sampling="none"))
    assert not made


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_a_search_stops_at_the_most_work_and_goes_on_when_repeated(search, monkeypatch, saved_runs):
    source = fleet(runs=1, slos=["p50 < 10ms"])
    whole, stops = search(source), []
    monkeypatch.setattr(runner, "MOST_RUNS", 2)
    for _ in range(20):
        try:
            found = search(source)
            break
        except sim.InputError as error:
            stops.append(f"{error} {error.__notes__[0]}")
    assert "after 2 runs" in stops[0] and "repeat the command" in stops[0]
    assert found.document.to_json() == whole.document.to_json()
    assert not list(saved_runs.iterdir())


def test_a_closed_loop_is_charged_for_the_calls_that_it_made(monkeypatch):
    # A core that is never idle answers 1,000 calls in a run.
    monkeypatch.setattr(runner, "MOST_WORK_IN_ALL", 2500)
    with pytest.raises(sim.InputError, match="after 3 runs"):
        source = scenario(clients={"users": {"to": "app", "users": 2}}, slos=["p50 < 1ms"], runs=1)
        sim.limit(source, set={"load_factor": 4, "app.cores": 1}, jobs=1)


def test_settings_in_the_command_lines_spelling_are_refused_with_an_example():
    with pytest.raises(sim.InputError, match="set takes a mapping"):
        sim.run(scenario(), set="app.cores=2")
    with pytest.raises(sim.InputError, match="vary takes a mapping"):
        sim.sweep(scenario(), "app.cores=1..2")
