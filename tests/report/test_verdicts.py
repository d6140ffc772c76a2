"""The page, the terminal and the Markdown, held to the verdicts in result.json."""

import json
import re

import pytest

import sim
from sim.report import faults
from sim.report.exports import to_markdown
from sim.report.html import to_html
from sim.report.sections import page_of
from sim.report.terminal import print_summary
from sim.results.explored import FaultTrial
from tests.experiments.designs import fleet


def overlooked(**changes):
    """Under 3 nodes it is overloaded, which its SLO does not see."""
    source = fleet("50/s", slos=["failed == 0"], **changes)
    del source["clients"]["users"]["timeout"]
    return source


COMMANDS = {
    "compare": lambda: sim.compare(overlooked(variants={"big": {"app.nodes": 3}}), jobs=1),
    "sweep": lambda: sim.sweep(overlooked(), {"app.nodes": "1..4"}, jobs=1),
    "size": lambda: sim.size(overlooked(), {"app.nodes": "1..4"}, jobs=1),
    "limit": lambda: sim.limit(overlooked(), jobs=1),
    "advise": lambda: sim.advise(overlooked(), jobs=1),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_row_has_a_tick_only_if_its_design_passes(command, capsys):
    document = COMMANDS[command]().document
    written = json.loads(document.to_json())
    designs = [written["variants"][label] for label in written["ranking"]]
    designs = written["exploration"]["trials"] if written["exploration"] else designs
    passes = [each["verdict"] == "pass" for each in designs]
    assert set(passes) == {True, False}
    assert any(e["verdict"] == "fail" and e["slos"][0]["verdict"] == "pass" for e in designs)

    page = page_of(document)
    body = re.search(r"<tbody>(.*?)</tbody>", to_html(page).partition("</header>")[2], re.S)[1]
    assert ["✓" in row for row in body.split("</tr>")[:-1]] == passes
    rows = re.search(r"\| --- \|\n(.*?)\n\n", to_markdown(page), re.S)[1].splitlines()
    assert ["✅" in row for row in rows] == passes
    print_summary(document)
    words = re.findall(r"  (pass|fail|inconclusive|overloaded)  ", capsys.readouterr().out)
    assert [each == "pass" for each in words] == passes


def test_nothing_has_a_tick_in_an_overloaded_run():
    assert "✅" not in to_markdown(page_of(sim.run(overlooked(), jobs=1).document))


@pytest.mark.parametrize(("nodes", "verdict"), [(2, "fail"), (3, "pass")])
def test_a_limit_has_a_tick_only_with_headroom(nodes, verdict):
    found = sim.limit(fleet("50/s"), set={"app.nodes": nodes}, jobs=1)
    assert found.limit.rate and found.document.verdict == verdict


def test_a_change_that_one_run_cannot_judge_has_no_tick():
    old, new = fleet("10/s"), fleet("10/s")
    new["components"]["app"]["endpoints"]["get"] = [{"cpu": "58ms"}]
    found = sim.diff(old, new, runs=1, jobs=1)
    assert (found.passed, found.document.verdict) == (True, "inconclusive")


def test_among_many_settings_a_row_names_those_that_differ_from_the_answer():
    vary = {"app.nodes": [1, 2], "app.cores": [1], "app.max_concurrent": [9], "seed": [3]}
    table = page_of(sim.sweep(fleet("10/s"), vary, jobs=1).document).opening
    [names] = [[row[0].text for row in each.rows] for each in table if hasattr(each, "header")]
    assert names == ["none", "app.nodes=2"]


def test_the_markdown_has_the_advice_to_paste_and_the_notes():
    found = sim.advise(fleet("50/s"), jobs=1)
    text = to_markdown(page_of(found.document))
    assert f"```\n{found.paste.rstrip()}\n```" in text and "The bottleneck is" in text


@pytest.mark.parametrize(
    ("is_down", "told"), [(True, "and no recovery"), (False, "and not yet back")]
)
def test_the_map_claims_no_recovery_only_where_that_was_shown(is_down, told):
    fault = FaultTrial.model_construct(
        verdict="fail", violations=3, recovery_time=None, is_down=is_down
    )
    assert faults._cell(fault).detail == told


def test_a_comparison_of_faults_leads_with_the_most_harmful():
    def crash(length):
        return {"events": [{"at": "1s", "for": length, "crash": "app"}]}

    variants = {"long": crash("2s"), "brief": crash("100ms")}
    source = fleet("10/s", slos=["availability >= 90%"], variants=variants)
    document = sim.compare(source, jobs=1).document
    page = page_of(document)
    assert document.ranking == ["base", "brief", "long"] and document.passed
    assert page.verdict == "fail" and page.answer.endswith("long fails its SLO.")
    assert [row[0].text for row in page.opening[0].rows] == ["long", "brief", "base"]
    variants["brief"]["app.nodes"] = 2
    assert page_of(sim.compare(source, jobs=1).document).verdict == "pass"


def test_a_size_is_given_to_paste_but_not_as_a_remedy():
    found = sim.size(fleet("50/s"), jobs=1)
    text = to_html(page_of(found.document))
    assert "app.nodes: 3" in text and "no cheaper fleet" in text
    assert "remedy" not in text and "Side effects" not in text
