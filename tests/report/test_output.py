import csv
import html
import json
import re
import shutil

import matplotlib
import pytest

from sim.cli import main
from sim.errors import InputError
from sim.report.output import write_report
from tests.report.scenarios import FORMULA, MARKUP, OUTAGE


def command(*words):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, words)))
    return stop.value.code


def rows_of(folder):
    with (folder / "series.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_report_is_redrawn_from_result_json_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outage.yaml").write_text(json.dumps(OUTAGE))
    assert command("run", "outage.yaml", "--jobs", 1, "--runs", 1) == 1
    assert "index.html" in capsys.readouterr().out
    (tmp_path / "outage.yaml").unlink()
    for out in ("once", "twice"):
        assert command("report", "reports/outage/result.json", "--out", out) == 0
    first, again = tmp_path / "reports/outage", tmp_path / "once"
    page = (again / "index.html").read_text("utf-8")
    assert page == (tmp_path / "twice/index.html").read_text("utf-8")
    assert (again / "summary.md").read_bytes() == (first / "summary.md").read_bytes()
    assert "sim run outage.yaml --runs 1" in page and "max_in_flight: 500000" in page
    assert re.findall(r'(?:src|href)="(?!data:|#)([^"]*)|url\(', page) == ["series.csv"]


@pytest.mark.parametrize("damage", [{"ranking": ["other"]}, {"variants": {}}, {"format": 2}])
def test_a_damaged_result_is_bad_input(outage, tmp_path, capsys, damage):
    (tmp_path / "result.json").write_text(json.dumps(json.loads(outage.to_json()) | damage))
    assert command("report", tmp_path) == 2
    assert "not a result.json" in capsys.readouterr().err


def test_series_are_written_for_each_window(outage, tmp_path):
    write_report(outage, tmp_path)
    rows = [row for row in rows_of(tmp_path) if row["variant"] == "base"]
    assert [row["start"] for row in rows] == [str(second) for second in range(20)]
    assert [row["start"] for row in rows if row["p99"] == "inf"] == ["10", "11", "12", "13", "14"]
    assert float(rows[12]["availability"]) == pytest.approx(0.5, abs=0.1)


def test_names_stay_text_in_every_file(awkward, tmp_path):
    with matplotlib.rc_context({"text.usetex": True}):
        page = write_report(awkward, tmp_path, png=True).read_text("utf-8")
    assert "<script>alert" not in page and "<i>" not in page and "\x1b" not in page
    drawn = [html.unescape(text) for text in re.findall(r"<text[^>]*>([^<]*)</text>", page)]
    assert MARKUP in "".join(drawn) and f"crash {MARKUP}/0" in drawn and "利用者" in drawn
    assert {row["variant"] for row in rows_of(tmp_path)} == {"base", f"'{FORMULA}"}
    summary = (tmp_path / "summary.md").read_text("utf-8").partition("\n")[2]
    assert not re.search(r"(?<!\\)[<\[$]|@team", summary)
    pictures = list((tmp_path / "charts").iterdir())
    assert len(pictures) >= 8
    assert all(re.fullmatch(r"[\w-]+\.png", each.name) for each in pictures)


def test_only_our_own_old_pictures_are_removed(awkward, tmp_path):
    lone = awkward.model_copy(
        update={"variants": {"base": awkward.variants["base"]}, "ranking": ["base"]}
    )
    write_report(lone, tmp_path, png=True)
    shutil.copy(next((tmp_path / "charts").iterdir()), tmp_path / "charts/keep.png")
    write_report(lone, tmp_path)
    assert [each.name for each in (tmp_path / "charts").iterdir()] == ["keep.png"]


@pytest.mark.parametrize("name", ["index.html", "summary.md"])
def test_a_file_of_the_users_is_never_replaced(awkward, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not from Windtunnel"):
        write_report(awkward, tmp_path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(name, "mine")]
