import re
from itertools import combinations

import pytest

import sim
from sim.report.diagram import diagram_of
from sim.report.layout import lanes_of, lay_out, rows_of


@pytest.mark.parametrize(("form", "widest"), [("layers", 1300), ("rows", 344), ("paper", 680)])
def test_thirty_components_fit_a_screen_and_nothing_overlaps(thirty, form, widest):
    drawing = getattr(diagram_of(thirty.variants["base"]), form)
    assert len(drawing.boxes) == 31 and len(drawing.arrows) == 1 + 9 + 16 + 12
    assert all(box.x + box.width <= widest for box in drawing.boxes)
    assert all("".join(box.title) == box.name for box in drawing.boxes)
    for a, b in combinations(drawing.boxes, 2):
        assert (
            a.y + a.height <= b.y or b.y + b.height <= a.y or abs(a.x - b.x) > min(a.width, b.width)
        )
    for a, b in combinations((arrow.label_at for arrow in drawing.arrows), 2):
        assert abs(a[0] - b[0]) >= 40 or abs(a[1] - b[1]) >= 12


def test_each_arrow_carries_the_rate_from_its_caller_to_its_callee(outage, thirty):
    [arrow] = diagram_of(outage.variants["base"]).layers.arrows
    assert float(arrow.label.removesuffix("/s")) == pytest.approx(100, rel=0.05)
    diagram = diagram_of(thirty.variants["base"])
    for drawing in (diagram.layers, diagram.rows):

        def touched(points, boxes=drawing.boxes):
            x, y = map(float, re.findall(r"[\d.]+", points)[:2])
            return [b.name for b in boxes if 0 <= x - b.x <= b.width and 0 < y - b.y < b.height]

        for arrow in drawing.arrows:
            ends = arrow.about.partition(":")[0].split(" → ")
            assert touched(arrow.path) + touched(arrow.head) == ends


def test_in_rows_callers_come_first_and_share_a_lane_only_where_they_do_not_meet():
    edges = [("a", "b"), ("a", "d"), ("b", "c"), ("d", "e"), ("c", "e")]
    order = rows_of(lay_out(list("edcba"), edges))
    assert order == list("abcde")
    lanes = lanes_of(order, edges)
    assert lanes["b"] == lanes["d"] and len({lanes[name] for name in "abc"}) == 3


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
    assert diagram_of(variant).layers.boxes[-1].lines[-1].endswith("50% served")


def test_calls_in_both_directions_get_an_arrow_and_a_label_each():
    back = {"type": "app", "endpoints": {"charge": [{"call": "orders.lookup"}]}}
    orders = {"type": "app", "endpoints": {"place": [{"call": "billing"}], "lookup": []}}
    clients = {"web": {"to": "orders.place", "rate": "5/s"}}
    parts = {"orders": orders, "billing": back}
    result = sim.run({"duration": "2s", "clients": clients, "components": parts}, runs=1)
    diagram = diagram_of(result.document.variants["base"])
    for drawing in (diagram.layers, diagram.rows):
        for a, b in combinations((arrow.label_at for arrow in drawing.arrows), 2):
            assert abs(a[0] - b[0]) >= 40 or abs(a[1] - b[1]) >= 12
