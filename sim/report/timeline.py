"""Charts on the run's time axis: series of every variant, and heat maps of nodes."""

import math
import re
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from sim.report import axes as marks
from sim.report import style
from sim.report.axes import above, box, line, write
from sim.report.blocks import Block, Chart, Facts, Fold, Paragraph, Plot, Readout
from sim.report.lines import LIMIT_LOOK, Line, band_height, describe_overlaps, draw_lines, strokes
from sim.report.selection import chosen_series, is_particular, values_of
from sim.report.style import INK, MUTED, LineStyle, shorten
from sim.report.variants import ShownVariants, metric_title, split_metric
from sim.results.document import Judgement, Variant
from sim.results.drawn import NodeLoad
from sim.results.wording import display_unit, either, plural
from sim.scenario.metrics import percentile_share
from sim.units import format_value

_NAME_ROW = 13
_MOST_DRAWN_EVENTS = 12
_MOST_LISTED_EVENTS = 200
_MOST_WINDOWS = 600
_MOST_POINTS = 80_000
"""Of one line, and of all lines together, which keeps the page under 2 MB."""
_SAMPLED = LineStyle("sampled", style.RULE, filled=True)
_NOTES = {
    "max_utilization": "Whichever node is hottest at each point.",
    "goodput": "Requests served per second.",
    "attempts_per_request": "Retries and hedges raise it above 1.",
}


@dataclass(frozen=True)
class _Event:
    start: float
    end: float | None
    label: str
    variants: tuple[str, ...]
    """Empty where it happens in all."""


class Timeline:
    """The time axis that a report's charts share, with the warm-up and the events on it."""

    def __init__(self, charted: ShownVariants) -> None:
        self._charted = charted
        found: dict[tuple[float, float | None, str], dict[str, None]] = {}
        for label, variant in charted.variants.items():
            marks = [(mark.start, mark.end, mark.label) for mark in variant.marks]
            if variant.overload:
                which = "first run" if variant.runs > 1 else "run"
                marks.append((variant.overload.at, None, f"overloaded, {which} stopped"))
            for mark in marks:
                found.setdefault(mark, {})[label] = None
        events = (
            _Event(*mark, tuple(labels) if len(labels) < len(charted.variants) else ())
            for mark, labels in found.items()
            if mark[0] <= charted.duration
        )
        self._events = sorted(events, key=lambda event: (event.start, len(event.variants)))
        self._head = 9 + _NAME_ROW * (1 + (len(self._events) > 1))
        """The room above a plot for the names of events, which take turns at two rows."""
        grids = [np.array(each.charts.edges) for each in charted.variants.values()]
        self._edges = np.unique(np.concatenate(grids).round(9))
        """Of the stretches that a reader can point at."""
        self._merged = len(self._edges) > _MOST_WINDOWS + 1
        if self._merged:
            finest, end = self._edges[1], self._edges[-1]
            step = finest * math.ceil(2 * end / finest / _MOST_WINDOWS)
            self._edges = np.r_[np.arange(0, end - 1e-9, step), end]
        self._middles = (self._edges[1:] + self._edges[:-1]) / 2
        self._headings = [self._span(*window) for window in pairwise(self._edges)]
        self._simulated = np.ones(len(self._middles))
        """The least share of each stretch that any variant simulated."""
        for edges, each in zip(grids, charted.variants.values(), strict=True):
            shares = np.r_[each.charts.simulated or np.ones(len(edges) - 1), 1]
            ours = shares[np.searchsorted(edges, self._middles) - 1]
            self._simulated = np.fmin(self._simulated, ours)
        self._key = [_SAMPLED] * bool((self._simulated < 1).any())

    def _span(self, *times: float | None) -> str:
        duration = self._charted.duration
        return " to ".join(marks.clock_time(t, duration) for t in times if t is not None)

    def _frame(self, axes: Axes, top: float, events: list[_Event], shade: bool = True) -> None:
        """Time, with all that is marked on it up to `top` pixels above the axes."""
        charted = self._charted
        marks.clock(axes.xaxis, charted.duration)
        roof, on_time = above(axes, top), axes.get_xaxis_transform()
        shared = [event for event in events if not event.variants]
        drawn = next((e for e in (events, shared) if len(e) <= _MOST_DRAWN_EVENTS), [])
        if others := [event.start / charted.duration for event in events if event not in drawn]:
            xs = np.repeat(np.unique(np.round(others, 3)), 3)
            ys = np.resize([roof, above(axes, top + 5), np.nan], xs.size)
            line(axes, xs, ys, LineStyle("", MUTED), 1, transform=axes.transAxes)
        for index, event in enumerate(drawn):
            row = top + _NAME_ROW * (index % 2)
            look = charted.styles[event.variants[0]] if len(event.variants) == 1 else None
            colour, group = (look.colour, look.group) if look else (MUTED, "")
            look = LineStyle("", colour, style.DOTTED, group=group)
            line(axes, [event.start] * 2, [0, above(axes, row + 5)], look, 1, transform=on_time)
            if event.end is not None and shade:
                span = (event.start, min(event.end, charted.duration))
                box(axes, span, (0, roof), colour, alpha=0.09, gid=group)
            x, words = event.start / charted.duration, shorten(event.label, 270)
            write(axes, x, above(axes, row + 12), words, INK, ha=marks.anchor(x, words), gid=group)
        if shade and (warmup := min(each.warmup for each in charted.variants.values())):
            box(axes, (0, warmup), (0, 1), style.SHADE)
            write(axes, 0, above(axes, top + 12), "warm-up", MUTED)
        below = np.full(len(self._middles), -2.5 / axes.bbox.height)
        strokes(axes, self._edges / charted.duration, below, self._simulated < 1, _SAMPLED, 5)

    def key(self) -> list[Block]:
        """The events in full."""
        entries = [
            (
                self._span(round(each.start, 2), each.end and round(each.end, 2)),
                each.label + (f" (in {', '.join(each.variants)})" if each.variants else ""),
            )
            for each in self._events
        ]
        if len(entries) <= 6:
            return [Facts(entries)] if entries else []
        if (more := len(entries) - _MOST_LISTED_EVENTS) > 0:
            entries[_MOST_LISTED_EVENTS:] = [("Later", f"{more:,} more are in result.json.")]
        title = f"{plural(len(self._events), 'event')} in the first run"
        return [Fold(title, [Facts(entries)], printed=False)]

    def blocks(self) -> list[Block]:
        variants = self._charted.variants.values()
        windows = either(self._span(each.charts.edges[1]) for each in variants)
        text = f"Each point covers {windows}."
        if self._merged:
            text += f" Lines join the lowest and highest in each {self._span(self._edges[1])}."
        if any(each.runs > 1 for each in variants):
            text += " Percentiles are pooled over the runs, and other figures averaged."
        if any(each.warmup for each in variants):
            text += " The shaded warm-up counts towards no metric."
        if self._key:
            text += " Where the time axis is thick, only a sample of the time was simulated."
        names = chosen_series(self._charted)
        most = _MOST_POINTS // (len(variants) * len(self._middles) * (1 + self._merged))
        if len(names) > most:
            text += f" There is no room for {', '.join(names[most:])}, which series.csv has."
        return [Paragraph(text), *self.key(), *map(self.chart, names[:most])]

    def chart(self, name: str) -> Chart:
        """One metric, for each variant that has it."""
        charted = self._charted
        series = next(s for v in charted.variants.values() if (s := v.charts.series.get(name)))
        lines = {
            label: Line(
                charted.styles[label],
                np.array(each.charts.edges),
                values,
                _unserved(each, name, values),
            )
            for label, each in charted.variants.items()
            if (values := values_of(each, name)) is not None
        }
        slos = {s.slo: s for v in charted.variants.values() for s in v.slos if s.metric == name}
        # A count is drawn per second, where a limit on its total has no place.
        limits = [slo for slo in slos.values() if slo.unit == series.unit]
        drawn, guides = (list(map(self._thinned, e)) for e in (lines.values(), self._guides(name)))
        values = np.concatenate([*(e.values for e in drawn + guides), [s.limit for s in limits]])
        values = np.r_[values, 0, 1] if name.endswith("utilization") else values
        unit = display_unit(limits[0]) if limits else series.unit
        band, log = band_height(drawn), marks.needs_log(values, unit)

        def draw(axes: Axes) -> None:
            marks.fitting(axes.yaxis, values, unit)
            self._frame(axes, band, self._events)
            draw_lines(axes, guides, "")
            draw_lines(axes, drawn, "unserved" if _latency_share(name) else "∞")
            for slo in limits:
                line(axes, slo.during, [slo.limit] * 2, LIMIT_LOOK, 1.2)

        about = re.sub(r"^Any percentile of t", "T", series.about)
        notes = [about if is_particular(name) else _NOTES.get(split_metric(name)[1], "")]
        if band and (share := _latency_share(name)):
            most = format_value(1 - share, "fraction")
            notes.append(f"In the top band, more than {most} of requests were not served.")
        notes += ["Log scale." * log, f"SLO: {'; '.join(slos)}." if slos else ""]
        if any(
            slo.verdict == "pass" and slo.slo in (s.slo for s in limits) and _crosses(each, slo)
            for label, each in lines.items()
            for slo in charted.variants[label].slos
        ):
            notes.append("It is judged over a longer span, so single points can cross it and pass.")
        notes += describe_overlaps(drawn, log) if drawn else []
        if lacking := [label for label in charted.variants if label not in lines]:
            notes.append(f"No data in {', '.join(lacking)}.")
        legend = [*charted.legend(list(lines)), *(guide.look for guide in guides)]
        legend += [LIMIT_LOOK] * bool(limits) + self._key
        plot = Plot(draw, self._readout(drawn + guides, unit), height=136, head=self._head + band)
        return Chart(metric_title(name), " ".join(filter(None, notes)), legend, [plot])

    def _thinned(self, whole: Line) -> Line:
        """Where windows outnumber pixels: the lowest and the highest of each stretch."""
        if whole.edges[1] > self._edges[1] - 1e-9 or not self._merged:
            return whole
        edges = self._edges[: np.searchsorted(self._edges, whole.edges[-1] - 1e-9) + 1]
        starts = np.searchsorted(whole.edges, edges[:-1] + 1e-9) - 1
        ends = [pick.reduceat(whole.values, starts) for pick in (np.fmin, np.fmax)]
        halves = np.interp(np.arange(2 * len(edges) - 1) / 2, np.arange(len(edges)), edges)
        unserved = np.logical_or.reduceat(whole.unserved, starts).repeat(2)
        return Line(whole.look, halves, np.ravel(ends, "F"), unserved)

    def _readout(self, lines: list[Line], unit: str) -> Readout:
        rows = []
        for each in lines:
            # A thinned line has its lowest in the first half of a stretch, and then its highest.
            shifts = (-1e-6, 1e-6) if self._merged else (0,)
            ends = zip(*(each.texts(self._middles + by, unit) for by in shifts), strict=True)
            rows.append((each.look, [" to ".join(dict.fromkeys(end)) for end in ends]))
        if self._key:
            shares = [
                f"{format_value(x, 'fraction')} simulated" * (x < 1)
                for x in self._simulated.tolist()
            ]
            rows.append((_SAMPLED, shares))
        return Readout(self._middles.tolist(), self._headings, rows)

    def _guides(self, name: str) -> list[Line]:
        """Goodput means little without the load, if one line can stand for every variant's."""
        loads = [values_of(each, "offered") for each in self._charted.variants.values()]
        first = loads[0]
        if name != "goodput" or first is None:
            return []
        if not all(each is not None and each.shape == first.shape for each in loads):
            return []
        if np.ptp(np.nan_to_num(np.array(loads)), axis=0).max() > 0.1 * np.nanmax(first):
            return []
        edges = np.array(self._charted.variants[self._charted.leads[0]].charts.edges)
        return [Line(LineStyle("offered", style.RULE), edges, first, np.isinf(first))]

    def heat_map(self, component: str) -> Chart:
        """A strip for each variant, with a row for each node."""
        charted = self._charted
        loads = {
            label: each.charts.nodes[component]
            for label, each in charted.variants.items()
            if component in each.charts.nodes
        }
        row = min(14.0, (150 if len(loads) < 5 else 60) / max(len(e.nodes) for e in loads.values()))
        plots = [
            Plot(
                partial(self._draw_strip, label, load),
                height=max(round(row * len(load.nodes)), 10),
                head=self._head if self._events else 4,
                look=next(iter(charted.legend([label])), None),
            )
            for label, load in loads.items()
        ]
        legend = [LineStyle(f"{25 * n}%", each, filled=True) for n, each in enumerate(style.LOAD)]
        if any(math.isnan(x) for e in loads.values() for node in e.utilization for x in node):
            legend.append(LineStyle("not running", style.NO_LOAD, filled=True))
        note = "A row for each node, in the first run."
        return Chart(f"{component}: utilisation by node", note, legend + self._key, plots)

    def _draw_strip(self, label: str, load: NodeLoad, axes: Axes) -> None:
        # The last column can be shorter than the others.
        times = np.linspace(load.edges[0], load.edges[-1], 4 * len(load.edges) - 4, endpoint=False)
        busy = np.array(load.utilization)[:, np.searchsorted(load.edges, times + 1e-9) - 1]
        # Where nodes outnumber pixels, a row shows the hottest of its nodes.
        count, height = len(busy), round(axes.bbox.height)
        busy = np.fmax.reduceat(busy, range(0, count, math.ceil(count / height)))
        extent = (load.edges[0], load.edges[-1], count, 0)
        axes.imshow(style.load_colours(busy), extent=extent, aspect="auto", interpolation="none")
        names = [shorten(node.partition("/")[2] or node, Plot.gutter - 6) for node in load.nodes]
        marks.set_scale(axes.yaxis, count, 0)
        for index in range(0, count, math.ceil(13 * count / height)):
            write(axes, -0.007, 1 - (index + 0.5) / count, names[index], MUTED, ha="right")
        own = [event for event in self._events if label in (event.variants or [label])]
        self._frame(axes, 0, own, shade=False)

    def heat_maps(self) -> list[Block]:
        """Of one component with several nodes, and of two more if their load is uneven."""
        variants = self._charted.variants.values()
        saturated = {each.diagnosis.saturated for each in variants}
        cells: dict[str, list[float]] = {}
        for name, load in (pair for each in variants for pair in each.charts.nodes.items()):
            if len(load.nodes) > 1:
                cells.setdefault(name, []).extend(np.ravel(load.utilization).tolist())
        ranks = {}
        for name, values in cells.items():
            low, high = np.percentile(np.nan_to_num(values), [1, 99])
            uneven = name in saturated or high - low > 0.2 or np.isnan(values).any()
            if high > 0:
                ranks[name] = (uneven, name in saturated, high)
        first = sorted(ranks, key=ranks.__getitem__, reverse=True)[:3]
        return [self.heat_map(name) for name in first if name == first[0] or ranks[name][0]]


def _latency_share(name: str) -> float | None:
    """For a latency, the percentile that tells whether too many requests went unserved."""
    metric = split_metric(name)[1]
    return 0.99 if re.fullmatch(r"mean|served_p[\d.]+", metric) else percentile_share(metric)


def _unserved(variant: Variant, name: str, values: np.ndarray) -> np.ndarray:
    """A latency of served requests looks its best when most are turned away, so say when."""
    scope, metric = split_metric(name)
    if _latency_share(name) and not percentile_share(metric):
        offered = values_of(variant, f"{scope}.p99" if scope else "p99")
        values = values if offered is None else offered
    infinite: np.ndarray = np.isinf(values)
    return infinite


def _crosses(drawn: Line, slo: Judgement) -> bool:
    within = drawn.values[(drawn.edges[1:] > slo.during[0]) & (drawn.edges[:-1] < slo.during[1])]
    return bool((within < slo.limit if ">" in slo.comparison else within > slo.limit).any())
