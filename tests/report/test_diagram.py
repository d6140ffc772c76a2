from itertools import combinations

import pytest

import sim
from sim.report.diagram import diagram_of
from sim.report.layout import lay_out


def test_thirty_components_fit_a_page_and_nothing_overlaps(thirty):
    drawing = diagram_of(thirty.variants["base"]).wide
    assert len(drawing.boxes) == 31 and len(drawing.arrows) == 1 + 9 + 16 + 12
    assert drawing.width < 1300
    for a, b in combinations(drawing.boxes, 2):
        assert abs(a.y - b.y) >= drawing.box_height or a.x + a.width < b.x or b.x + b.width < a.x
    for a, b in combinations((arrow.label_at for arrow in drawing.arrows), 2):
        assert abs(a[0] - b[0]) >= 40 or abs(a[1] - b[1]) >= 12


def test_arrows_carry_the_rate_and_a_phone_gets_a_column(outage):
    diagram = diagram_of(outage.variants["base"])
    [arrow] = diagram.wide.arrows
    assert float(arrow.label.removesuffix("/s")) == pytest.approx(100, rel=0.05)
    assert diagram.narrow.width <= 360


def test_components_that_call_each_other_or_themselves_are_laid_out():
    layout = lay_out(["u", "a", "b"], [("u", "a"), ("a", "b"), ("b", "a"), ("b", "b")])
    assert layout.layers == [["u"], ["a"], ["b"]]
    assert layout.routes["b", "a"] == ["a", "b"]


def test_crossings_are_undone():
    layout = lay_out(list("abcxyz"), [("a", "z"), ("b", "y"), ("c", "x")])
    assert layout.layers == [list("abc"), list("zyx")]


def test_a_component_that_turns_calls_away_says_so():
    scenario = {
        "duration": "10s",
        "clients": {"users": {"to": "db.read", "rate": "100/s", "arrivals": "even"}},
        "components": {"db": {"type": "store", "rate_limit": {"rate": "50/s", "burst": 2}}},
    }
    variant = sim.run(scenario, runs=1).document.variants["base"]
    assert diagram_of(variant).wide.boxes[-1].lines[-1].endswith("50% served")


def test_calls_in_both_directions_get_an_arrow_and_a_label_each():
    back = {"type": "app", "endpoints": {"charge": [{"call": "orders.lookup"}]}}
    orders = {"type": "app", "endpoints": {"place": [{"call": "billing"}], "lookup": []}}
    clients = {"web": {"to": "orders.place", "rate": "5/s"}}
    parts = {"orders": orders, "billing": back}
    result = sim.run({"duration": "2s", "clients": clients, "components": parts}, runs=1)
    diagram = diagram_of(result.document.variants["base"])
    for drawing in (diagram.wide, diagram.narrow):
        for a, b in combinations((arrow.label_at for arrow in drawing.arrows), 2):
            assert abs(a[0] - b[0]) >= 40 or abs(a[1] - b[1]) >= 12
