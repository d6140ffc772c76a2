"""The system as boxes and arrows, with the load on each."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sim.report.layout import Layout, lay_out
from sim.report.style import INK, load_colours, shorten, text_width
from sim.results.document import Variant
from sim.results.wording import describe_time
from sim.units import format_value

_PAGE_WIDTH, _PHONE_WIDTH = 1040, 360
_BOX_HEIGHT = 58
Point = tuple[float, float]


@dataclass(frozen=True)
class Box:
    name: str
    x: float
    y: float
    lines: list[str]
    fill: str
    ink: str
    is_client: bool
    flag: str
    """Marks the bottleneck."""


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
    box_width: float
    box_height: float
    boxes: list[Box]
    arrows: list[Arrow]


@dataclass(frozen=True)
class Diagram:
    wide: Drawing
    narrow: Drawing


def diagram_of(variant: Variant) -> Diagram:
    """For each screen: left to right, unless top to bottom overflows it less."""
    names = list(dict.fromkeys([*variant.clients, *variant.components]))
    rates = {(each.caller, each.callee): each.rate for each in variant.charts.traffic}
    rates = {edge: rate for edge, rate in rates.items() if set(edge) <= set(names)}
    layout = lay_out(names, list(rates))
    drawings = [_draw(variant, rates, layout, downwards) for downwards in (False, True)]
    wide, narrow = (
        min(drawings, key=lambda each: max(each.width, room))
        for room in (_PAGE_WIDTH * 1.25, _PHONE_WIDTH)
    )
    return Diagram(wide, narrow)


def _figure(variant: Variant, name: str) -> float:
    return variant.metrics[name].value if name in variant.metrics else math.nan


def _describe(variant: Variant, name: str, own_calls: float | None) -> list[str]:
    if name not in variant.components:
        served = _figure(variant, f"{name}.availability")
        return ["clients", f"{format_value(served, 'fraction')} served" if served >= 0 else ""]
    kind = variant.components[name].replace("_", " ")
    nodes, busy, hits = (
        _figure(variant, f"{name}.{metric}") for metric in ("nodes", "max_utilization", "hit_ratio")
    )
    figures = [f"{x:.0%} {what}" for x, what in ((busy, "busy"), (hits, "hits")) if x >= 0]
    figures += [f"↻ {format_value(own_calls, 'per_second')}"] if own_calls else []
    return [kind + (f" × {format_value(nodes, 'number')}" if nodes > 1 else ""), ", ".join(figures)]


def _draw(
    variant: Variant, rates: dict[tuple[str, str], float], layout: Layout, downwards: bool
) -> Drawing:
    names = [stop for layer in layout.layers for stop in layer if isinstance(stop, str)]
    texts = {name: _describe(variant, name, rates.get((name, name))) for name in names}
    widest = max(
        max(text_width(name, 14), *(text_width(line, 11) for line in texts[name])) for name in names
    )
    box_width = min(max(widest + 18, 104), 168)
    length, breadth = (_BOX_HEIGHT, box_width) if downwards else (box_width, _BOX_HEIGHT)
    offsets = layout.offsets(breadth + 18, 52 if downwards else 20)
    # Arrows that fan out far need a longer gap, or their labels would lie on one another.
    depth = {stop: index for index, layer in enumerate(layout.layers) for stop in layer}
    gaps = [54.0 if downwards else 84.0] * len(layout.layers)
    for one, other in (pair for route in layout.routes.values() for pair in pairwise(route)):
        fan = min(abs(offsets[one] - offsets[other]) / 3 + 40, 130)
        gaps[depth[one]] = max(gaps[depth[one]], fan)
    starts = np.cumsum([10, *(length + gap for gap in gaps)]).tolist()

    def point(along: float, across: float) -> Point:
        return (round(across, 1), round(along, 1))[:: 1 if downwards else -1]  # type: ignore[return-value]

    def port(stop: Hashable, other: Hashable) -> float:
        """Arrows meet a box side by side, in the order of their other ends."""
        side = [n for n in layout.neighbours[stop] if depth[n] == depth[other]]
        if not isinstance(stop, str):
            return offsets[stop]
        index = sorted(side, key=offsets.__getitem__).index(other)
        return offsets[stop] + (index - (len(side) - 1) / 2) * min(12, (breadth - 16) / len(side))

    arrows, taken = [], list[Point]()
    busiest = max(rates.values(), default=0) or 1
    for edge, route in sorted(layout.routes.items(), key=lambda item: -rates[item[0]]):
        curves = []
        for one, other in pairwise(route):
            start, end = starts[depth[one]] + length, starts[depth[other]]
            start += 7 * (one == edge[1])
            end -= 7 * (other == edge[1])
            a, b, middle = port(one, other), port(other, one), (start + end) / 2
            curves.append([point(start, a), point(middle, a), point(middle, b), point(end, b)])
        backwards = route[0] == edge[1]
        along, across = (curves[0][0] if backwards else curves[-1][-1])[:: -1 if downwards else 1]
        tip = along + (-7 if backwards else 7)
        head = [point(tip, across), point(along, across - 4), point(along, across + 4)]
        label = format_value(rates[edge], "per_second")
        taken.append(_free_spot(curves, taken))
        arrows.append(
            Arrow(
                about=f"{edge[0]} → {edge[1]}: {label}",
                path="M" + " L".join(f"{_svg(c[:1])} C{_svg(c[1:])}" for c in curves),
                head=_svg(head),
                width=round(1 + 2.2 * math.sqrt(rates[edge] / busiest), 1),
                idle=not rates[edge],
                label=label,
                label_at=taken[-1],
            )
        )
    boxes = [
        _box(
            variant,
            name,
            point(starts[depth[name]], offsets[name] - breadth / 2),
            [
                shorten(name, box_width - 12, 14),
                *(shorten(t, box_width - 8, 11) for t in texts[name]),
            ],
        )
        for name in names
    ]
    size = point(starts[-2] + length + 10, max(offsets.values()) + breadth / 2 + 9)
    return Drawing(*size, box_width, _BOX_HEIGHT, boxes, arrows)


def _svg(points: list[Point]) -> str:
    return " ".join(f"{x:g},{y:g}" for x, y in points)


def _free_spot(curves: list[list[Point]], taken: list[Point]) -> Point:
    """The point of an arrow nearest the middle of a gap that other labels leave free."""
    spots: list[Point] = []
    for t in (0.5, 0.6, 0.4, 0.7, 0.3, 0.76, 0.24):
        weights = np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3])
        spots += [(x, y) for x, y in (weights @ np.array(curves)).round(1).tolist()]
    spots += [((a[-1][0] + b[0][0]) / 2, (a[-1][1] + b[0][1]) / 2) for a, b in pairwise(curves)]

    def overlap(spot: Point) -> float:
        return sum(max(48 - abs(spot[0] - x), 0) * max(15 - abs(spot[1] - y), 0) for x, y in taken)

    return min(spots, key=overlap)


def _box(variant: Variant, name: str, corner: Point, lines: list[str]) -> Box:
    busy, diagnosis = _figure(variant, f"{name}.max_utilization"), variant.diagnosis
    fill = f"#{load_colours(np.array(busy)).tobytes().hex()}" if busy >= 0 else "#ffffff"
    at = diagnosis.saturated_at if name == diagnosis.bottleneck else None
    flag = "" if at is None else f"saturated at {describe_time(at)}"
    ink = "#ffffff" if busy > 0.83 else INK
    return Box(name, *corner, lines, fill, ink, name in variant.clients, flag)
