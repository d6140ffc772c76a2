import errno
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sim.cli import app, main, scenarios
from sim.experiments import local
from tests.benchmarks.commands import SMALL
from tests.results.made_up import scenario


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source = scenario(slos=["p90 < 32ms"], variants={"big": {"app.cores": 4}}, description="Big?")
    Path("shop.yaml").write_text(json.dumps(source))


@pytest.fixture
def sim(capsys):
    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return call


def process(*words, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "sim", *words], **pipes | options)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("run shop.yaml", 1),
        ("run shop.yaml --variant big", 0),
        ("run shop.yaml --set slos=[]", 0),
        ("compare shop.yaml", 0),
        ("compare shop.yaml --set 'slos=[p50 < 1ms]'", 1),
    ],
)
def test_exit_status(sim, line, status):
    assert sim(f"{line} --no-report")[::2] == (status, "")
    assert not Path("reports").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run nothing.yaml", "nothing.yaml"),
        ("run shop.yaml --variant bigg", '"big"'),
        ("run shop.yaml --set app.core=2", '"cores"'),
        ("run shop.yaml --runs many", "runs"),
        ("run shop.yaml --runs 0", "at least 1"),
        ("run shop.yaml --jobs 0", "at least 1"),
        ("run shop.yaml --out shop.yaml/report", "cannot write the report"),
        ("check shop.yaml --set duration=5", "unit"),
        ("new nothing", "no example"),
    ],
)
def test_bad_input_is_one_line(sim, line, message):
    status, out, err = sim(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_json_is_the_file_and_its_command_reproduces_it_in_another_process(sim, tmp_path):
    options = "--set 'users.retry={attempts: 2}' --set 'name=\"5\"' --runs 2 --seed 7"
    _, out, _ = sim(f"compare {tmp_path}/shop.yaml {options} --json")
    assert out == Path("reports/shop/result.json").read_text()
    assert str(tmp_path) not in out
    words = shlex.split(json.loads(out)["command"])[1:]
    again = process(*words, "--json", "--no-report", env=os.environ | {"PYTHONHASHSEED": "9"})
    assert again.communicate() == (out, "")


def test_check_prints_a_file_that_means_the_same(sim):
    status, out, _ = sim("check shop.yaml --variant big")
    Path("filled.yaml").write_text(out)
    assert (status, "cores: 4" in out, "seed: 1" in out) == (0, True, True)
    assert sim("check filled.yaml")[1] == out


def test_schema_is_json(sim):
    assert "clients" in json.loads(sim("schema")[1])["properties"]


def test_new_lists_copies_and_never_overwrites(sim, monkeypatch, tmp_path):
    monkeypatch.setattr(scenarios, "_examples", lambda: {"shop": tmp_path / "shop.yaml"})
    Path("mine").mkdir()
    monkeypatch.chdir("mine")
    assert sim("new")[1].startswith("shop  Big?")
    assert sim("new shop")[0] == 0
    assert Path("shop.yaml").read_text() == Path("../shop.yaml").read_text()
    Path("shop.yaml").write_text("edited")
    assert sim("new shop")[0] == 2
    assert Path("shop.yaml").read_text() == "edited"


def test_a_full_disk_keeps_the_previous_result_and_the_runs(sim, monkeypatch):
    sim("run shop.yaml")
    before, write = Path("reports/shop/result.json").read_bytes(), Path.write_bytes

    def full(path, data):
        written = write(path, data[:10] if "reports" in path.parts else data)
        if written < len(data):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    status, _, err = sim("run shop.yaml --seed 2")
    assert (status, err.count("\n"), "No space left" in err, "resume" in err) == (2, 1, True, True)
    assert Path("reports/shop/result.json").read_bytes() == before


def test_a_bug_is_not_mistaken_for_a_failed_slo(sim, monkeypatch):
    monkeypatch.setattr(local, "perform", lambda job, progress: 1 / 0)
    assert sim("run shop.yaml")[0] == 3


def test_a_closed_pipe_is_quiet():
    running = process("check", "shop.yaml")
    running.stdout.close()
    assert (running.communicate()[1], running.returncode) == ("", 141)


def test_ctrl_c_is_one_line_and_leaves_no_process():
    running = process(
        *("run", "shop.yaml", "--runs=1000", "--jobs=2", "--set=duration=5m"),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while running.poll() is None and len(list(Path("cache").rglob("*.run"))) < 2:
        time.sleep(0.02)
    running.send_signal(signal.SIGINT)
    # A worker that lived on would hold standard error open.
    _, err = running.communicate(timeout=30)
    [told] = [line for line in err.splitlines() if not line.startswith("About ")]
    assert running.returncode == 130
    assert told.startswith("Interrupted. Finished runs are saved")


def test_a_summary_alone_loads_nothing_that_draws():
    code = (
        "import atexit, sys; from sim.cli import main;"
        "atexit.register(lambda: print({'matplotlib', 'jinja2'} & sys.modules.keys()));"
        "main(['compare', 'shop.yaml', '--no-report', '--runs=1', '--jobs=1'])"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "Verdict" in out and out.endswith("set()\n")


def test_every_command_has_a_benchmark():
    assert {each.name for each in app.registered_commands} <= {
        e.split()[1] for e in SMALL if " " in e
    }


def test_help_and_the_pytest_plugin_load_no_simulator():
    code = "import sys, sim.cli, sim.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pydantic", "simpy", "rich"} & set(loaded)


def test_a_disk_that_fills_at_the_last_file_mixes_no_old_with_new(sim, monkeypatch):
    def report():
        return {path.name: path.read_bytes() for path in Path("reports/shop").iterdir()}

    def full(path, data):
        if "index.html" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    sim("run shop.yaml --runs 1")
    before, write = report(), Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", full)
    status, _, err = sim("run shop.yaml --runs 1 --seed 2")
    assert (status, report()) == (2, before)
    assert "index.html: No space left" in err


def test_no_standard_output_at_all_still_gives_the_verdict(sim, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert sim("run shop.yaml --variant big --no-report")[::2] == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a file's name is always Unicode")
def test_a_file_whose_name_is_not_utf8(sim):
    Path("shop.yaml").rename("caf\udce9.yaml")
    _, out, err = sim("run caf\udce9.yaml --runs 1 --json --no-report")
    assert (err, "caf" in json.loads(out)["command"]) == ("", True)


def test_a_result_saved_by_an_editor(sim):
    result = json.loads(sim("sweep shop.yaml --vary app.cores=1,2 --runs 1 --json --no-report")[1])
    Path("saved.json").write_text(json.dumps(result, indent=2), "utf-8-sig")
    assert sim("report saved.json")[0] == 0
    result["exploration"]["trials"][0]["metrics"].clear()
    Path("saved.json").write_text(json.dumps(result))
    status, _, err = sim("report saved.json")
    assert (status, err.count("\n"), "edited" in err) == (2, 1, True)


def test_a_bug_in_drawing_is_not_blamed_on_the_file(sim, monkeypatch):
    sim("run shop.yaml --runs 1")
    monkeypatch.setattr("sim.report.sections.page_of", lambda document: 1 / 0)
    status, _, err = sim("report reports/shop")
    assert (status, "edited" in err, "ZeroDivisionError" in err) == (3, False, True)


def test_new_lists_whole_descriptions(sim):
    listed = sim("new")[1]
    assert "What happens when all its entries expire together?" in " ".join(listed.split())
    assert max(map(len, listed.splitlines())) <= 80


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--runs 10000", "200,000 runs of 20 designs"),
        ("--runs 1000 --set duration=30d --set sampling=none", "steps"),
    ],
)
def test_runs_times_points_is_limited(sim, options, message):
    status, _, err = sim(f"sweep shop.yaml --vary app.cores=1..20 {options}")
    assert (status, message in err, "fewer designs" in err) == (2, True, True)


def test_check_spells_out_what_would_reorder_a_terminal(sim):
    _, printed, _ = sim("""check shop.yaml --set 'description="a\\u202eb\\nc"'""")
    Path("again.yaml").write_text(printed)
    assert 'description: "a\\u202eb\\nc"' in printed
    assert sim("check again.yaml")[1] == printed
