"""What the charts show, held to the result that they are drawn from."""

import base64
import io
import re
from itertools import permutations
from typing import get_args

import numpy as np
import pytest
from matplotlib.image import imread

import sim
from sim.recording.recording import Activity
from sim.report import axes as marks
from sim.report.axes import WIDTH
from sim.report.blocks import Chart
from sim.report.drawing import GRAIN, draw, drawing, to_png, to_svg
from sim.report.html import to_html
from sim.report.pairs import pairs_of
from sim.report.requests import request_chart
from sim.report.sections import page_of
from sim.report.style import LIMIT, NO_LOAD
from sim.report.timeline import Timeline
from sim.report.variants import ShownVariants
from sim.results.comparison import slo_difference
from sim.results.drawn import Call, Request, Series, Span
from sim.results.wording import describe_difference
from tests.report.scenarios import queue, repeated


def svg_of(plot):
    with drawing() as axes:
        return str(to_svg(plot, axes))


def strokes(svg, style):
    """The points, in pixels, of each path whose attributes contain this."""
    paths = [
        d for before, d in re.findall(r'<path ([^>]*) d="([^"]*)"', svg) if re.search(style, before)
    ]
    steps = (re.findall(r"-?\d+", piece) for d in paths for piece in d.split("M")[1:])
    return [np.array(each, float).reshape(-1, 2).cumsum(axis=0) / GRAIN for each in steps]


def timeline(document):
    return Timeline(ShownVariants.of(document))


def over(document, duration, values, **charts):
    """The first variant, with these values as its p99 over this duration."""
    edges = np.linspace(0, duration, len(values) + 1).tolist()
    series = {"p99": Series(unit="seconds", values=list(values))}
    old = next(iter(document.variants.values())).charts
    changed = old.model_copy(update={"edges": edges, "series": series} | charts)
    return repeated(document, 1, duration=duration, charts=changed)


@pytest.mark.parametrize("metric", ["p99", "served_p99"])
def test_unserved_requests_show_in_latency_charts_for_just_the_outage(outage, metric):
    svg = svg_of(timeline(outage).chart(metric).plots[0])
    [lane] = strokes(svg, 'stroke-width="4" class="variant-0"')
    assert lane[:, 0] / WIDTH * 20 == pytest.approx([10, 15], abs=0.01)
    assert ">unserved<" in svg and ">crash web/0<" in svg and ">warm-up<" in svg


def test_each_of_twelve_variants_has_its_own_style_in_the_band(outage):
    chart = timeline(repeated(outage, 12)).chart("p99")
    lanes = re.findall(r'<path ([^>]*) stroke-width="4" class="([^"]*)"', svg_of(chart.plots[0]))
    styles = {group: style for style, group in lanes}
    assert len(set(styles.values())) == 12
    for look in chart.legend:
        assert look.colour in styles[look.group]
        assert ("dasharray" in styles[look.group]) == bool(look.dashes)


def test_a_limit_is_drawn_at_its_value_over_the_measured_span(outage):
    svg = svg_of(timeline(outage).chart("served_p99").plots[0])
    [limit] = strokes(svg, f"dasharray.*{LIMIT}")
    label = float(re.search(r'y="([\d.]+)"[^>]*>1s<', svg)[1])
    assert limit[:, 0] / WIDTH * 20 == pytest.approx([4, 20], abs=0.01)
    assert limit[:, 1] == pytest.approx(label - 4, abs=1.5)


def test_the_heat_map_shows_the_dead_node_in_its_own_row(outage):
    chart = timeline(outage).heat_map("web")
    grey = np.array(list(bytes.fromhex(NO_LOAD[1:]))) / 255

    def is_grey(png):
        return (np.abs(imread(io.BytesIO(png))[..., :3] - grey) < 0.005).all(axis=-1)

    tag = re.search(r"<image[^>]*>", svg_of(chart.plots[0]))[0]
    wide, _, _, tall, left, _ = map(float, re.search(r"matrix\((.*?)\)", tag)[1].split())
    rows, columns = np.nonzero(is_grey(base64.b64decode(re.search(r'base64,([^"]*)', tag)[1])))
    assert tall > 0 and set(rows) == {0}
    spell = (left + wide * np.array([columns.min(), columns.max() + 1])) / WIDTH * 20
    assert spell == pytest.approx([10, 15], abs=0.1)
    with drawing():
        assert is_grey(to_png(chart, "")).sum() > 2 * 14 * WIDTH / 4


def test_a_plot_is_the_same_whatever_was_drawn_before_it(outage, swept):
    charts = [chart for each in (outage, swept) for _, chart in page_of(each).charts()]
    plots = [chart.plots[0] for chart in charts if isinstance(chart, Chart)]
    with drawing() as axes:
        forwards = [to_svg(plot, axes) for plot in plots]
    assert forwards == list(map(svg_of, plots))


@pytest.mark.parametrize(
    ("duration", "labels", "heading"),
    [
        (3600, "0min 10min 20min 30min 40min 50min 60min", "45min to 46min"),
        (86400, "0h 4h 8h 12h 16h 20h 24h", "18h to 18h 24min"),
        (7 * 86400, "0d 1d 2d 3d 4d 5d 6d 7d", "5d 6h to 5d 8h 48min"),
    ],
)
def test_a_long_run_has_round_times_and_shows_where_it_was_sampled(
    outage, duration, labels, heading
):
    document = over(outage, duration, [0.1] * 60, simulated=[1] * 30 + [0.05] * 20 + [1] * 10)
    chart = timeline(document).chart("p99")
    svg, readout = svg_of(chart.plots[0]), chart.plots[0].readout
    assert re.findall(r">(\d+(?:min|h|d))<", svg) == labels.split()
    [sampled] = strokes(svg, 'stroke-width="5"')
    assert sampled[:, 0] / WIDTH * 60 == pytest.approx([30, 50], abs=0.1)
    assert [look.label for look in chart.legend] == ["sampled"]
    assert readout.headings[45] == heading
    assert [[row[at] for _, row in readout.rows] for at in (0, 45)] == [
        ["100ms", ""],
        ["100ms", "5% simulated"],
    ]


def test_windows_beyond_the_pixels_keep_their_peak(outage):
    values = np.full(30_000, 0.1)
    values[12_345] = 0.8
    [plot] = timeline(over(outage, 300, values)).chart("p99").plots
    [(_, texts)] = plot.readout.rows
    assert {e: t for e, t in zip(plot.readout.headings, texts, strict=True) if t != "100ms"} == {
        "123s to 124s": "100ms to 800ms"
    }
    assert ">800ms<" in svg_of(plot)


def verdicts_drawn(plot):
    """Each marked point's place along the foot and up the side, and its verdict."""
    with drawing() as axes:
        draw(plot, axes)
        marked = [e for e in axes.lines if e.get_gid() in ("pass", "fail", "inconclusive")]
        return [(x, y, each.get_gid()) for each in marked for x, y in each.get_xydata()]


def test_every_point_of_a_sweep_has_its_designs_own_verdict(swept):
    trials = swept.exploration.trials
    assert any(t.verdict == "fail" and t.slos[0].verdict == "pass" for t in trials)
    charts = {chart.title: chart for _, chart in page_of(swept).charts()}
    rates = ["10/s", "30/s", "50/s"]
    cells = verdicts_drawn(charts["cost < 6.5/h, by web.nodes and users.rate"].plots[0])
    assert sorted((x + 1, rates[int(3 - 3 * y)], verdict) for x, y, verdict in cells) == sorted(
        (t.settings["web.nodes"], t.settings["users.rate"], t.verdict) for t in trials
    )
    for title in ("p99 < 1m, by web.nodes", "p99 < 1m, by cost"):
        # A node costs 1/h, so both have the nodes along their foot.
        points = sorted(verdicts_drawn(charts[title].plots[0]))
        ordered = sorted(trials, key=lambda t: (t.settings["web.nodes"], t.slos[0].value))
        assert [(round(x), verdict) for x, _, verdict in points] == [
            (t.settings["web.nodes"], t.verdict) for t in ordered
        ]


def test_every_point_of_a_sizing_has_its_designs_own_verdict():
    document = sim.size(queue(), {"web.nodes": "1..6"}, jobs=1).document
    expected = sorted((t.settings["web.nodes"], t.verdict) for t in document.exploration.trials)
    charts = [e for _, e in page_of(document).charts() if re.search("by (cost|web.nodes)", e.title)]
    assert len(charts) == 3 and {"pass", "fail"} <= {verdict for _, verdict in expected}
    for chart in charts:
        assert sorted({(round(x), v) for x, _, v in verdicts_drawn(chart.plots[0])}) == expected


def test_a_sizing_of_two_settings_that_cost_nothing_has_a_map_of_its_trials():
    vary = {"web.cores": "1..2", "web.max_concurrent": [1, 8]}
    document = sim.size(queue("100/s"), vary, jobs=1).document
    [chart] = [each for each in page_of(document).opening if isinstance(each, Chart)]
    drawn = sorted(verdict for *_, verdict in verdicts_drawn(chart.plots[0]))
    assert drawn == sorted(each.verdict for each in document.exploration.trials)


@pytest.mark.parametrize(
    ("set_by", "title"),
    [
        ("web.utilization < 50%", "web.utilization < 50%, by load"),
        (None, "web.utilization < 50%, by load"),
        ("overload", "Utilisation of the hottest node, by load"),
    ],
)
def test_a_limit_leads_with_what_sets_it_and_marks_it_and_todays_load(limited, set_by, title):
    limit = limited.exploration.limit.model_copy(update={"set_by": set_by})
    exploration = limited.exploration.model_copy(update={"limit": limit})
    _, chart = next(page_of(limited.model_copy(update={"exploration": exploration})).charts())
    assert chart.title == title
    with drawing() as axes:
        draw(chart.plots[0], axes)
        low, high = axes.get_xlim()
        named = {
            e.get_text().split(":")[0]: e.get_position()[0] for e in axes.texts if e.get_visible()
        }
    assert low + named["limit"] * (high - low) == pytest.approx(limit.rate)
    assert low + named["today"] * (high - low) == pytest.approx(20, rel=0.1)


def test_any_two_variants_differ_as_their_comparison_says(three):
    written = type(three.document).model_validate_json(three.document.to_json())
    charted = ShownVariants.of(written)
    pairs = pairs_of(charted)
    for one, other in permutations(three, 2):
        texts = pairs.differences[charted.styles[one].group][charted.styles[other].group]
        shown = dict(zip(pairs.names, texts, strict=True))
        for slo in ("availability >= 95%", "served_p99 < 1s"):
            assert shown[slo] == describe_difference(slo_difference(three[one], three[other], slo))
        for title, name in (("Goodput", "goodput"), ("p50 latency", "p50"), ("Cost", "cost")):
            assert shown[title] == describe_difference(three.difference(name, one, other))


def test_each_thing_that_a_request_can_wait_for_has_its_own_colour():
    spans = [
        Span(component="db", activity=activity, start=start, end=start + 1, attempt=1)
        for start, activity in enumerate(get_args(Activity))
    ]
    request = Request(scope="users", start=0, latency=len(spans), outcome="served", spans=spans)
    legend = request_chart("slow", request, 60).legend
    assert len({look.colour for look in legend}) == len(spans) > 10


def test_a_request_is_a_tree_with_every_parallel_branch():
    rows = [
        (None, "front", 0, 9, "served", 1),
        (0, "cart", 1, 3, "timed_out", 1),
        (0, "stock", 1, 4, "served", 1),
        (1, "db", 2, 80, "served", 1),
        (2, "db", 2, 4, "served", 1),
        (0, "cart", 3, 8, "served", 2),
    ]
    fields = ("parent", "component", "start", "end", "outcome", "attempt")
    calls = [Call(endpoint="", **dict(zip(fields, row, strict=True))) for row in rows]
    spans = [
        Span(component=name, activity="queue", start=start, end=start + 1, attempt=attempt)
        for name, start, attempt in (("db", 2, 1), ("cart", 4, 2))
    ]
    request = Request(scope="users", start=0, latency=9, outcome="served", spans=spans, calls=calls)
    bars = request_chart("slow", request, 60).bars
    assert [(bar.depth, bar.label, bar.detail, bar.figure, len(bar.parts)) for bar in bars] == [
        (0, "users", "", "9s", 2),
        (1, "front", "", "9s", 1),
        (2, "cart", "timed out", "2s", 1),
        (3, "db", "", "78s", 1),
        (2, "stock", "", "3s", 1),
        (3, "db", "", "2s", 1),
        (2, "cart", "try 2", "5s", 2),
    ]
    assert bars[3].parts[0][:2] == (2, 18)
    late = request.model_copy(
        update={"spans": [spans[0].model_copy(update={"start": 3, "end": 4})]}
    )
    assert [len(bar.parts) for bar in request_chart("slow", late, 60).bars[3:6:2]] == [1, 2]
    assert "leaves out" not in request_chart("slow", request, 60).note
    huge = request.model_copy(update={"calls_left_out": 103})
    assert "leaves out 103 shorter calls" in request_chart("slow", huge, 60).note
    older = request_chart("slow", request.model_copy(update={"calls": []}), 60).bars
    assert [(bar.label, bar.detail) for bar in older[1:]] == [("db", ""), ("cart", "try 2")]


def test_thirty_services_in_nine_variants_over_a_long_noisy_run_stay_under_2_mb(thirty):
    old, noise = thirty.variants["base"], np.random.default_rng(1)
    slow = old.charts.requests["slow"]
    calls = slow.calls + slow.calls[-1:] * (200 - len(slow.calls))
    requests = dict.fromkeys(("typical", "slow"), slow.model_copy(update={"calls": calls}))

    def variant():
        series = {
            name: each.model_copy(update={"values": (noise.random(600) * np.arange(600)).tolist()})
            for name, each in old.charts.series.items()
        }
        changes = {"edges": list(range(601)), "series": series, "requests": requests}
        return old.model_copy(
            update={"duration": 600, "charts": old.charts.model_copy(update=changes)}
        )

    nine = repeated(thirty, 9)
    page = to_html(
        page_of(nine.model_copy(update={"variants": {e: variant() for e in nine.variants}}))
    )
    assert page.count("data-readout=") >= 8
    assert len(page.encode()) < 2_000_000


@pytest.mark.parametrize("unit", ["seconds", "fraction", "number"])
@pytest.mark.parametrize(
    "values", [[0], [1, 1], [1e-6, 0.9], [0.99991, 1], [0.3, np.inf], [np.nan], [0, 0.07]]
)
def test_a_scale_covers_its_values_with_distinct_labels(values, unit):
    with drawing() as axes:
        marks.fitting(axes.yaxis, values, unit)
        labels, (low, high) = [each.get_text() for each in axes.get_yticklabels()], axes.get_ylim()
    assert len(set(labels)) == len(labels) >= 2
    assert all(low - 1e-12 <= x <= high + 1e-12 for x in values if np.isfinite(x))
