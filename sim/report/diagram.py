"""The system as boxes and arrows, with the load on each."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sim.report.layout import Edge, Layout, lanes_of, lay_out, rows_of
from sim.report.style import ON_DARK, ON_LIGHT, PAPER, load_colours, text_width
from sim.report.variants import figure_of
from sim.results.document import Variant
from sim.text import printable
from sim.units import format_value

LEAST_SCALE = 0.75
"""A drawing that would have to shrink further cannot be read."""
_PHONE_WIDTH, _SHEET = 344, (680, 870)
_WIDEST_BOX, _NAME_SIZE, _LINE = 156, 15, 15
_HEAD, _LANDING = 7, 50
"""An arrow ends in a straight stretch, which carries its label, and a head."""
Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    name: str
    x: float
    y: float
    width: float
    height: float
    title: list[str]
    """The whole name, in as many lines as it takes."""
    beside: str
    lines: list[str]
    """What is said of it: beside the name, or below."""
    fill: str
    ink: str | None
    is_client: bool
    saturated: bool


@dataclass(frozen=True)
class Arrow:
    about: str
    path: str
    head: str
    width: float
    idle: bool
    label: str
    label_at: Point


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    boxes: list[Box]
    arrows: list[Arrow]


@dataclass(frozen=True)
class Diagram:
    """Layers from left to right where there is room for them, and else a row for each box."""

    layers: Drawing
    rows: Drawing
    """As wide as a phone."""
    paper: Drawing
    """The layers if they can be read on a sheet, or else rows as wide as it is."""

    @property
    def drawings(self) -> list[Drawing]:
        """A screen shows the last that it has room for."""
        return [self.rows, *[self.paper] * (self.paper is not self.layers), self.layers]


def diagram_of(variant: Variant) -> Diagram:
    names = list(dict.fromkeys([*variant.clients, *variant.components]))
    rates = {(each.caller, each.callee): each.rate for each in variant.charts.traffic}
    rates = {edge: rate for edge, rate in rates.items() if set(edge) <= set(names)}
    layout = lay_out(names, list(rates))
    layers = _in_layers(variant, rates, layout)
    fits = min(_SHEET[0] / layers.width, _SHEET[1] / layers.height) >= LEAST_SCALE
    paper = layers if fits else _in_rows(variant, rates, layout, _SHEET[0])
    return Diagram(layers, _in_rows(variant, rates, layout, _PHONE_WIDTH), paper)


def _busy(variant: Variant, name: str) -> float:
    """Of what its hottest node may use, which can be more than it requests."""
    usage = figure_of(variant, f"{name}.max_cpu_usage")
    return usage if usage >= 0 else figure_of(variant, f"{name}.max_utilization")


def _describe(variant: Variant, name: str, own_calls: float | None) -> list[str]:
    served = figure_of(variant, f"{name}.availability")
    if name not in variant.components:
        return ["clients", f"{format_value(served, 'fraction')} served" if served >= 0 else ""]
    kind = variant.components[name].replace("_", " ")
    nodes, hits = (figure_of(variant, f"{name}.{metric}") for metric in ("nodes", "hit_ratio"))
    busy = _busy(variant, name)
    figures = [f"{x:.0%} {what}" for x, what in ((busy, "busy"), (hits, "hits")) if x >= 0]
    if (backlog := figure_of(variant, f"{name}.backlog")) >= 0:
        figures.append(f"backlog {format_value(round(backlog), 'count')}")
    if served < 0.99:
        figures[1:] = [f"{served:.0%} served"]
    figures += [f"↻ {format_value(own_calls, 'per_second')}"] if own_calls else []
    return [kind + (f" × {format_value(nodes, 'number')}" if nodes > 1 else ""), ", ".join(figures)]


def _wrap(text: str, width: float, size: float) -> list[str]:
    """Breaks after a hyphen or the like, and within a word only if it must."""
    lines = [""]
    for word in re.split(r"(?<=[-_./ ])|(?<=[a-z])(?=[A-Z])", printable(text)):
        for piece in [word] if text_width(word, size) <= width else word:
            if lines[-1] and text_width((lines[-1] + piece).rstrip(), size) > width:
                lines.append("")
            lines[-1] += piece
    return [line.strip() for line in lines if line]


def _box(variant: Variant, name: str, rates: dict[Edge, float], widest: float) -> Box:
    """Of the size that its text needs, and not yet placed."""
    busy, saturated = _busy(variant, name), name == variant.diagnosis.saturated
    fill = f"#{load_colours(np.array(busy)).tobytes().hex()}" if busy >= 0 else PAPER
    ink = ON_DARK if busy > 0.83 else ON_LIGHT if busy >= 0 else None
    title = _wrap(name, widest - 10, _NAME_SIZE)
    texts = _describe(variant, name, rates.get((name, name)))
    together, beside = ", ".join(filter(None, texts)), ""
    if widest > _PHONE_WIDTH and text_width(name, _NAME_SIZE) + text_width(together) < widest - 30:
        texts, beside = [], together
    elif widest > _WIDEST_BOX and text_width(together) < widest - 10:
        texts = [together]
    lines = [line for text in texts for line in _wrap(text, widest - 10, 11)]
    width = max(80, *(text_width(each, _NAME_SIZE) for each in title), *map(text_width, lines))
    size = math.ceil(width) + 14, _LINE * len(title + lines) + 10 + 4 * bool(lines) + 4 * saturated
    is_client = name in variant.clients
    return Box(name, 0, 0, *size, title, beside, lines, fill, ink, is_client, saturated)


def _arrow(
    edge: Edge, rates: dict[Edge, float], path: str, tip: Point, label_at: Point, back: bool = False
) -> Arrow:
    base = tip[0] + (_HEAD if back else -_HEAD)
    head = _svg([tip, (base, tip[1] - 4), (base, tip[1] + 4)])
    label = format_value(rates[edge], "per_second")
    width = round(1 + 2.2 * math.sqrt(rates[edge] / (max(rates.values()) or 1)), 1)
    about = f"{edge[0]} → {edge[1]}: {label}"
    return Arrow(about, path, head, width, not rates[edge], label, label_at)


def _in_rows(variant: Variant, rates: dict[Edge, float], layout: Layout, width: int) -> Drawing:
    """Each caller has a lane on the left, with a branch to each callee."""
    order = rows_of(layout)
    lanes = lanes_of(order, list(layout.routes))
    count = max(lanes.values(), default=0) + 1
    spacing = min(14, 0.27 * width / count)
    left = round(count * spacing + _LANDING + _HEAD)
    boxes, top, ports = [], 2.0, dict[Edge, float]()
    for name in order:
        # The nearest lane arrives first, so that branches to one box do not cross.
        callers = sorted((a for a, b in layout.routes if b == name), key=lanes.__getitem__)
        side = [*callers, *[name] * (name in lanes)]
        box = _box(variant, name, rates, width - left - 2)
        height = max(box.height, 13 * len(side) + 2)
        boxes.append(replace(box, x=left, y=top, width=width - left - 2, height=height))
        ports |= {(e, name): top + height * (n + 0.5) / len(side) for n, e in enumerate(side)}
        top += height + 4 + 9 * box.saturated
    arrows = []
    for edge in layout.routes:
        start, end = ports[edge[0], edge[0]], ports[edge]
        x, turn = (count - lanes[edge[0]] - 0.5) * spacing, math.copysign(6, end - start)
        path = f"M{left},{start:.0f}H{x + 6:.0f}q-6,0 -6,{turn:g}"
        path += f"V{end - turn:.0f}q0,{turn:g} 6,{turn:g}"
        tip, label_at = (left, round(end)), (left - _HEAD - _LANDING / 2 + 3, round(end))
        arrows.append(_arrow(edge, rates, f"{path}H{left - _HEAD}", tip, label_at))
    return Drawing(width, top, boxes, arrows)


def _in_layers(variant: Variant, rates: dict[Edge, float], layout: Layout) -> Drawing:
    depth = {stop: index for index, layer in enumerate(layout.layers) for stop in layer}
    boxes = {s: _box(variant, s, rates, _WIDEST_BOX) for s in depth if isinstance(s, str)}
    widths = [max(boxes[s].width for s in layer if isinstance(s, str)) for layer in layout.layers]
    tall = max(box.height for box in boxes.values())
    ys = layout.offsets(tall + 18, 20)
    bends = [16.0] * len(widths)
    sides: dict[tuple[Hashable, bool], list[tuple[float, Edge]]] = defaultdict(list)
    for edge, route in layout.routes.items():
        for one, other in pairwise(route):
            bends[depth[one]] = max(bends[depth[one]], min(abs(ys[one] - ys[other]) / 4, 60))
            sides[one, True].append((ys[other], edge))
            sides[other, False].append((ys[one], edge))
    xs = np.cumsum([2, *(np.add(widths, bends).round() + _LANDING + _HEAD)]).tolist()

    def port(edge: Edge, stop: Hashable, leaving: bool) -> float:
        """Arrows meet a box side by side, in the order of their other ends."""
        side = [each for _, each in sorted(sides[stop, leaving])]
        spacing = min(15, (tall - 4) / len(side))
        return round(ys[stop] + (side.index(edge) - (len(side) - 1) / 2) * spacing)

    arrows: list[Arrow] = []

    def overlap(spot: Point) -> float:
        others = (each.label_at for each in arrows)
        return sum(max(46 - abs(spot[0] - x), 0) * max(13 - abs(spot[1] - y), 0) for x, y in others)

    for edge, route in sorted(layout.routes.items(), key=lambda item: -rates[item[0]]):
        back, pieces, landings, spots = route[0] != edge[0], [], [], []
        for one, other in pairwise(route):
            # One that runs backwards has its head at its start.
            start = xs[depth[one]] + widths[depth[one]] + _HEAD * back
            end = xs[depth[other]] - _HEAD * (not back)
            a, b, level = port(edge, one, True), port(edge, other, False), end - _LANDING
            curve = [(start, a), ((start + level) / 2, a), ((start + level) / 2, b), (level, b)]
            pieces.append(f"{_svg(curve[:1])}C{_svg(curve[1:])}H{end:g}")
            landings.append((end - _LANDING / 2 - (8 if a == b else 0), b))
            spots += [_along(curve, t) for t in (0.35, 0.5, 0.25, 0.65, 0.8)]
        # Where many arrows land on one box, their labels only fit further back.
        crowded = len(sides[route[-1], False]) > tall // 13
        label_at = min([*landings[::-1][crowded:], *spots], key=overlap)
        first = (xs[depth[route[0]]] + widths[depth[route[0]]], port(edge, route[0], True))
        tip = first if back else (end + _HEAD, b)
        arrows.append(_arrow(edge, rates, "M" + "L".join(pieces), tip, label_at, back))
    placed = [
        replace(box, x=xs[depth[n]], y=round(ys[n] - tall / 2), width=widths[depth[n]], height=tall)
        for n, box in boxes.items()
    ]
    return Drawing(xs[-2] + widths[-1] + 2, round(max(ys.values()) + tall / 2 + 14), placed, arrows)


def _along(curve: list[Point], t: float) -> Point:
    weights = np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3])
    x, y = (weights @ np.array(curve)).round(1).tolist()
    return x, y


def _svg(points: list[Point]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)
