import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from multiprocessing import active_children
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import sim
from sim.experiments import local
from sim.experiments.jobs import Job
from sim.experiments.runner import Runner
from tests.experiments.workers import waiting_for_workers
from tests.results.made_up import design, scenario

SCRIPT = """
import os, signal, sys, time
import sim
from sim.cli import main
from tests.experiments.workers import waiting_for_workers

parent = os.getpid()

@sim.handler("mine")
async def mine(ctx):
    if os.getpid() != parent:
        {in_worker}

with waiting_for_workers():
    main(["run", "mine.yaml", "--jobs", "2", "--no-report", "--json"])
"""


def test_workers_give_the_same_bytes_and_are_gone_afterwards(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "12345")
    source, workers = scenario(variants={"two": {"app.cores": 2}}, runs=3), []
    others, environment = set(active_children()), dict(os.environ)
    with waiting_for_workers(lambda: workers.extend(set(active_children()) - others)):
        spread = sim.compare(source, jobs=3).document.to_json()
    assert [psutil.pid_exists(each.pid) for each in workers] == [False, False]
    assert os.environ == environment
    assert spread == sim.compare(source, jobs=1).document.to_json()


def test_progress_rises_to_the_total():
    told = []
    with waiting_for_workers():
        sim.run(scenario(runs=4), jobs=2, progress=lambda done, total: told.append(done / total))
    assert told == sorted(told) and told[-1] == 1 and len(set(told)) > 4


def test_what_a_worker_has_finished_is_saved_while_this_process_is_busy(saved_runs):
    def interrupt():
        raise KeyboardInterrupt

    with waiting_for_workers(interrupt), pytest.raises(KeyboardInterrupt):
        sim.run(scenario(runs=2), jobs=2)
    assert [path.name[-6:] for path in saved_runs.iterdir()] == ["-1.run"]


@pytest.mark.parametrize(("seconds_each", "workers"), [(0.1, []), (0.3, [2]), (60, [4])])
def test_workers_start_as_the_work_warrants_and_nothing_waits_for_them(
    seconds_each, workers, monkeypatch
):
    real_pool, real_perform, started, now = local.process_pool, local.perform, [], [0.0]

    @contextmanager
    def never_ready(count):
        started.append(count)
        with real_pool(count) as pool:
            for each in set(active_children()) - others:
                os.kill(each.pid, signal.SIGSTOP)
            yield pool

    def slow(job, progress):
        progress(0.0)
        now[0] += seconds_each
        progress(1.0)
        return real_perform(job)

    others = set(active_children())
    monkeypatch.setattr(local, "process_pool", never_ready)
    monkeypatch.setattr(local, "perform", slow)
    monkeypatch.setattr(local, "time", SimpleNamespace(monotonic=lambda: now[0]))
    with Runner(jobs=8) as runner:
        assert list(dict(runner.run([Job(design(), run) for run in range(5)]))) == [0, 1, 2, 3, 4]
    assert started == workers


@pytest.fixture
def command(tmp_path):
    """Starts a script, with no `__main__` guard, whose handler does something in a worker.

    Its pipes close only once every process that it started, and that shares them, has gone.
    """
    source = {
        "duration": "1s",
        "runs": 2,
        "clients": {"users": {"to": "app", "users": 1, "requests": 1}},
        "components": {"app": {"type": "app", "endpoints": {"go": {"handler": "mine"}}}},
    }
    (tmp_path / "mine.yaml").write_text(json.dumps(source))
    started = []

    def start(in_worker):
        (tmp_path / "script.py").write_text(SCRIPT.format(in_worker=in_worker))
        process = subprocess.Popen(
            [sys.executable, "-P", "script.py"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if not process.stderr.closed:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_script_needs_no_main_guard_and_workers_print_to_standard_error(command):
    process = command("print('from Python'); os.write(1, b'from C')")
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "from Python\nfrom C")
    assert json.loads(output)["variants"]


def test_workers_import_nothing_from_the_current_folder(command, tmp_path):
    for name in ("queue", "signal"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    process = command("pass")
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGSEGV])
def test_a_dead_worker_is_one_clear_error(command, death):
    process = command(f"os.kill(os.getpid(), {death:d})")
    [line] = process.communicate(timeout=60)[1].splitlines()
    assert process.returncode == 3 and f"died (status -{death:d})" in line


def test_ctrl_c_is_one_line_and_leaves_no_process(command):
    process = command("print('busy'); time.sleep(600)")
    assert process.stderr.readline() == "busy\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "Interrupted.\n")
    assert process.returncode == 130


def test_ctrl_c_does_not_reach_a_worker_that_is_still_starting():
    script = """
import multiprocessing, os, signal
from sim.experiments.local import process_pool

with process_pool(1) as pool:
    [worker] = multiprocessing.active_children()
    os.kill(worker.pid, signal.SIGINT)
    assert pool.submit(os.getpid).result() == worker.pid
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, "")


def test_a_killed_parent_leaves_no_process(command):
    process = command("print('busy'); time.sleep(600)")
    assert process.stderr.readline() == "busy\n"
    process.kill()
    assert process.communicate(timeout=60) == ("", "")
