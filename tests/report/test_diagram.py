from itertools import combinations

import pytest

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
