import re

import pytest

import sim
from sim.report.blocks import Cards, Facts, Table
from sim.report.html import to_html
from sim.report.reasons import describe_changes
from sim.report.sections import page_of
from sim.report.selection import chosen_series
from sim.report.variants import ShownVariants, split_metric
from tests.report.scenarios import OUTAGE, app


def test_the_opening_says_who_won_by_how_much_and_why(outage):
    page = page_of(outage)
    table, cards, facts = page.opening[:3]
    assert (type(cards), type(facts), type(table)) == (Cards, Facts, Table)
    assert (page.question, page.verdict) == ("Do users notice a dead node?", "pass")
    assert [words for words, look in page.answer_parts() if look] == ["retry"]

    first = cards.cards[0]
    base, retry = first.figures
    assert (first.title, base.verdict, retry.verdict) == ("availability >= 95%", "fail", None)
    assert float(base.text.rstrip("%")) == pytest.approx(100 * (1 - 0.5 * 5 / 16), abs=2)
    assert re.match(r"better: \+1\d(\.\d)? pts", first.note)
    assert "failed because web/0 was down" in dict(facts.entries)["In base"]
    assert [(row[0].text, row[0].detail, row[-1].text) for row in table.rows] == [
        ("retry", "users.retry={attempts: 12}", "1/h"),
        ("base", "", "1/h"),
    ]


def test_a_design_that_is_fast_but_wrong_is_explained_by_its_lag_and_a_case():
    store = {"type": "store", "replicas": 1, "read_from": "replicas", "read": "1ms", "write": "1ms"}
    store["replication"] = {"mode": "async", "apply": "40ms"}
    users = {"to": "db", "rate": "100/s", "mix": {"read": "50%", "write": "50%"}}
    scenario = {
        "duration": "10s",
        "runs": 1,
        "clients": {"users": users | {"keys": {"count": 20}}},
        "components": {"db": store},
        "slos": ["stale_read_ratio < 1%"],
    }
    document = sim.run(scenario, jobs=1).document
    findings = " ".join(getattr(each, "text", "") for each in page_of(document).opening)
    assert "replicas of db, which lag" in findings and "Stale reads, the first case" in findings
    assert chosen_series(ShownVariants.of(document))[0] == "stale_read_ratio"
    assert "db.lag_p99" in chosen_series(ShownVariants.of(document))


def test_the_missed_slo_comes_first_and_flat_or_empty_series_are_left_out(outage):
    names = chosen_series(ShownVariants.of(outage))
    assert names[0] == "availability"
    assert {"p99", "failed", "attempts_per_request"} <= set(names)
    assert not {"timed_out", "web.nodes", "web.queue_length", "spare.max_utilization"} & set(names)


def test_a_stopped_run_is_marked_and_has_no_tail_curve():
    scenario = {
        "duration": "20s",
        "runs": 1,
        "max_in_flight": 200,
        "clients": {"users": {"to": "web", "rate": "200/s"}},
        "components": {"web": app(cpu="10ms")},
    }
    page = to_html(page_of(sim.run(scenario, jobs=1).document))
    assert "overloaded, run stopped" in page and ">unserved<" in page
    assert "Latency by percentile" not in page


def test_a_run_without_requests_still_has_a_page():
    changes = {"users.rate": "0.00001/s", "runs": 1}
    page = to_html(page_of(sim.run(OUTAGE, set=changes, jobs=1).document))
    assert "no data" in page and not re.search(r"\bnan\b", page)


def test_beyond_twelve_variants_the_table_has_all_and_charts_the_baseline_and_the_best(outage):
    variants = {"base": outage.variants["base"]}
    variants |= {f"v{n}": outage.variants["retry"] for n in range(20)}
    many = outage.model_copy(update={"variants": variants, "ranking": list(variants)[::-1]})
    charted = ShownVariants.of(many)
    assert list(charted.variants) == ["base", *(f"v{n}" for n in range(9, 20))]
    assert len({(look.colour, look.dashes) for look in charted.styles.values()}) == 12
    assert len(page_of(many).opening[1].blocks[0].rows) == 21


@pytest.mark.parametrize(
    ("name", "parts"),
    [("p99.9", ("", "p99.9")), ("db.p99.9", ("db", "p99.9")), ("a.b.mean", ("a.b", "mean"))],
)
def test_a_point_in_a_percentile_is_no_separator(name, parts):
    assert split_metric(name) == parts


def test_a_long_change_is_never_cut_within_a_number(outage):
    variant = outage.variants["base"].model_copy(update={"overrides": {"db.rows": 1234567}})
    shown = {describe_changes("big", variant, most) for most in range(9, 16)}
    assert shown == {"db.rows=…", "db.rows=1234567"}
