import csv
import json
import shlex
from pathlib import Path

import pytest

from sim.cli import main
from tests.experiments.designs import fleet


@pytest.fixture
def sim(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    Path("shop.yaml").write_text(json.dumps(fleet()))

    def call(line):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("sweep --vary app.nodes=1,2", 1, "No point meets"),
        ("sweep --vary app.nodes=1,2 --set slos=[]", 0, "no SLOs"),
        ("sweep --vary app.nodez=1,2", 2, 'Did you mean "nodes"'),
        ("sweep", 2, "--vary"),
        ("size --vary app.nodes=1..3", 1, "bottleneck is the cores of app"),
        ("size --vary app.nodes=0", 2, "app.nodes=0 is no valid design"),
        ("size --headroom 20%", 0, "variants: advised: app.nodes: 6"),
        ("limit --set app.nodes=6", 0, "headroom of 2"),
        ("limit --set slos=[]", 2, "needs SLOs"),
        ("limit --up-to nan", 2, "--up-to"),
        ("advise", 0, "variants: advised: app.nodes: 6"),
    ],
)
def test_status_and_message(sim, line, status, words):
    code, out, err = sim(f"{line} shop.yaml --no-report")
    assert code == status and words in " ".join((out + err).split())


def test_the_command_in_the_result_repeats_it(sim):
    first = sim("size shop.yaml --vary app.nodes=1..64 --one-down --json --no-report")[1]
    assert json.loads(first)["best"] == {"app.nodes": 6}
    again = json.loads(first)["command"].removeprefix("sim ")
    assert sim(f"{again} --json --no-report --jobs 1")[1] == first


def test_a_sweep_writes_its_charts_and_a_csv_in_which_text_stays_text(sim):
    assert sim("sweep shop.yaml --vary app.nodes=4,5 --vary 'name=\"=1+1\",b' --out out")[0] == 0
    with open("out/trials.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["app.nodes"], row["name"], row["verdict"]) for row in rows] == [
        ("4", "'=1+1", "fail"),
        ("4", "b", "fail"),
        ("5", "'=1+1", "pass"),
        ("5", "b", "pass"),
    ]
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert "by app.nodes and name" in page and "by cost" in page
    assert sim("report out --out again")[0] == 0
    assert Path("again/trials.csv").read_bytes() == Path("out/trials.csv").read_bytes()
    sim("run shop.yaml --out out")
    assert not Path("out/trials.csv").exists()


@pytest.mark.parametrize(("command", "words"), [("limit", "by load"), ("advise", "advised:")])
def test_reports(sim, command, words):
    assert sim(f"{command} shop.yaml --out out")[0] == 0
    assert words in Path("out/index.html").read_text(encoding="utf-8")
