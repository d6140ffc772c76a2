"""Charts across trials: curves along a setting, a heat map of two, and cost against latency."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from sim.report import axes as marks
from sim.report import style
from sim.report.axes import above, line, write
from sim.report.blocks import Chart, Plot, Readout
from sim.report.lines import LIMIT_LOOK, draw_band
from sim.report.style import INK, LineStyle, line_styles, shorten, text_width
from sim.report.trials import figures_of
from sim.results.estimates import Estimate, Outcome
from sim.results.explored import Exploration, Trial
from sim.results.wording import (
    bare_value,
    describe_settings,
    display_unit,
    dump_setting,
    with_interval,
)
from sim.units import format_value

_MOST_LINES = 6
_MOST_CHARTS = 4
_BAND, _FOOT = 26, 42
_VERDICTS = {
    "pass": LineStyle("passes", style.PASS, marker="o", group="pass"),
    "inconclusive": LineStyle("inconclusive", style.UNSURE, marker="^", group="inconclusive"),
    "fail": LineStyle("fails", style.LIMIT, marker="X", group="fail"),
    None: LineStyle("", style.MUTED, marker="o"),
}
_WHOLE = "A point has the verdict of the whole design, on every SLO and on overload."
_Line = tuple[LineStyle, list[tuple[Trial, Estimate]]]


@dataclass(frozen=True)
class _Axis:
    """Where each trial lies along a chart's foot."""

    title: str
    places: dict[str, float]
    """By the trial's label."""
    names: dict[float, str]
    ticks: list[tuple[float, str]]
    margin: float = 0
    landmarks: Sequence[tuple[float, str]] = ()

    def draw(self, axes: Axes, top: float) -> None:
        low, high = min(self.names), max(self.names)
        margin = self.margin or (high - low) / 25 or abs(high) / 10 or 1
        low, high = low - margin, high + margin
        marks.set_scale(axes.xaxis, low, high, [t for t in self.ticks if low <= t[0] <= high])
        _name_foot(axes, self.title)
        # Each name has a line of its own, as the two can be close together.
        for row, (place, name) in enumerate(self.landmarks):
            x, y = (place - low) / (high - low), above(axes, top + 8 + 14 * row)
            look = LineStyle("", INK, style.DOTTED if row else ())
            line(axes, [x, x], [0, y - 7 / axes.bbox.height], look, 1, transform=axes.transAxes)
            write(axes, x, y, name, INK, ha=marks.anchor(x, name))


def _name_foot(axes: Axes, title: str) -> None:
    write(axes, 0.5, -32 / axes.bbox.height, shorten(title, 270), INK, ha="center")


def _values(trials: Sequence[Trial], path: str) -> list[str]:
    distinct = {dump_setting(each.settings[path]): each.settings[path] for each in trials}
    numeric = all(isinstance(value, int | float) for value in distinct.values())
    return sorted(distinct, key=distinct.__getitem__) if numeric else list(distinct)


def _quantity(title: str, places: dict[str, float], unit: str) -> _Axis:
    names = {place: format_value(place, unit) for place in sorted(places.values())}
    ticks = marks.round_ticks(min(names), max(names), unit, 6) if len(names) > 1 else names.items()
    return _Axis(title, places, names, list(ticks))


def _axis(exploration: Exploration, path: str) -> _Axis:
    trials = exploration.trials
    if limit := exploration.limit:
        axis = _quantity("load", {each.label: each.load for each in trials}, "per_second")
        found = [(limit.rate, "limit" if limit.fails_at else "still passes")]
        found.append((axis.places.get("1× load"), "today"))
        named = [(x, f"{name}: {format_value(x, 'per_second')}") for x, name in found if x]
        return replace(axis, landmarks=named)
    numeric = all(type(each.settings[path]) in (int, float) for each in trials)
    at = {v: float(v) if numeric else float(i) for i, v in enumerate(_values(trials, path))}
    places = {each.label: at[dump_setting(each.settings[path])] for each in trials}
    ticks = [(place, shorten(value, max(90, 550 / len(at)))) for value, place in at.items()]
    if numeric and len(at) > 16:
        ticks = marks.round_ticks(ticks[0][0], ticks[-1][0], "number", 8)
    names = {place: f"{path}={value}" for value, place in at.items()}
    return _Axis(path, places, names, ticks, margin=0 if numeric else 0.5)


def _groups(trials: Sequence[Trial], paths: Sequence[str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[describe_settings({path: trial.settings[path] for path in paths})].append(trial)
    return groups


def _spread(names: Sequence[str], most: int) -> list[str]:
    chosen = np.unique(np.linspace(0, len(names) - 1, most).round().astype(int))
    return [names[index] for index in chosen]


def _by_misses(trials: Sequence[Trial]) -> list[str]:
    """The figures' names, first that which is most often beyond its limit."""
    misses = Counter(
        slo.slo
        for trial in trials
        for slo in trial.slos
        # Overload fails an SLO whose figure is within its limit.
        if slo.verdict != "pass" and (slo.value < slo.limit) == (">" in slo.slo)
    )
    return sorted(figures_of(trials[0]), key=lambda name: -misses[name])


def _draw_verdicts(
    axes: Axes, trials: Sequence[Trial], xs: ArrayLike, ys: ArrayLike, size: float = 9
) -> None:
    """`ys` are shares of the axes' height."""
    for verdict, look in _VERDICTS.items():
        if any(ours := [each.verdict == verdict for each in trials]):
            points = np.compress(ours, xs), np.compress(ours, ys)
            line(axes, *points, look, markersize=size, transform=axes.get_xaxis_transform())


def _verdict_key(trials: Sequence[Trial]) -> list[LineStyle]:
    found = {each.verdict for each in trials}
    return [look for verdict, look in _VERDICTS.items() if verdict and verdict in found]


def _frame(axes: Axes, axis: _Axis, values: list[float], unit: str, limits: list[float]) -> None:
    """With a band above it if any value is infinite."""
    marks.fitting(axes.yaxis, values + limits, unit)
    axis.draw(axes, _BAND * (math.inf in values))
    if math.inf in values:
        draw_band(axes, _BAND, "∞")
    for limit in limits:
        line(axes, axes.get_xlim(), [limit] * 2, LIMIT_LOOK, 1.2)


def _head(axis: _Axis, values: list[float]) -> int:
    return 10 + _BAND * (math.inf in values) + 14 * len(axis.landmarks)


def _heights(axes: Axes, values: Sequence[float]) -> np.ndarray:
    return np.where(np.isinf(values), above(axes, _BAND / 2 + 4), marks.shares(axes.yaxis, values))


def _curve_chart(title: str, note: str, axis: _Axis, lines: Sequence[_Line]) -> Chart:
    lines = [(look, sorted(e, key=lambda p: axis.places[p[0].label])) for look, e in lines if e]
    trials, estimates = zip(*(point for _, points in lines for point in points), strict=True)
    limits = sorted({each.limit for each in estimates if isinstance(each, Outcome)})
    values = [x for e in estimates for x in (e.value, e.high or e.value)]
    unit = display_unit(estimates[0])

    def draw(axes: Axes) -> None:
        _frame(axes, axis, values, unit, limits)
        on_axis = axes.get_xaxis_transform()
        for look, points in lines:
            xs = [axis.places[trial.label] for trial, _ in points]
            ys = _heights(axes, [each.value for _, each in points])
            line(axes, xs, ys, look, transform=on_axis)
            ends = np.array([(each.low, each.high, None) for _, each in points], float).ravel()
            line(axes, np.repeat(xs, 3), _heights(axes, ends.tolist()), look, 1, transform=on_axis)
        xs = [axis.places[each.label] for each in trials]
        ys = _heights(axes, [each.value for each in estimates])
        _draw_verdicts(axes, trials, xs, ys, 9 if len(axis.names) <= 30 else 6)

    rows = []
    for look, points in lines:
        texts = {
            axis.places[trial.label]: f"{with_interval(each)}, {_VERDICTS[trial.verdict].label}"
            for trial, each in points
        }
        rows.append((look, [texts.get(place, "").removesuffix(", ") for place in axis.names]))
    readout = Readout(list(axis.names), list(axis.names.values()), rows)
    key = _verdict_key(trials)
    notes = [
        _WHOLE * bool(key),
        "Bars are 95% intervals." * any(each.low is not None for each in estimates),
        "Log scale." * marks.needs_log(values + limits, unit),
        note,
    ]
    legend = [look for look, _ in lines if look.label] + key + [LIMIT_LOOK] * bool(limits)
    plot = Plot(draw, readout, head=_head(axis, values), foot=_FOOT)
    return Chart(title, " ".join(filter(None, notes)), legend, [plot])


def curve_charts(exploration: Exploration) -> Iterator[Chart]:
    """Along the setting that has the most values: each SLO, and how busy the components are.

    What sets a limit comes first.
    """
    trials = exploration.trials
    path = max(exploration.varied, key=lambda path: len(_values(trials, path)))
    axis = _axis(exploration, path)
    groups = _groups(trials, [each for each in exploration.varied if each != path])
    looks = line_styles(_spread(list(groups), _MOST_LINES), kind="curve")
    note = f"These are {len(looks)} of {len(groups)} curves; trials.csv has all."
    cause = exploration.limit and exploration.limit.set_by
    busy = list(_utilization_chart(trials, axis)) if len(groups) == 1 else []
    yield from busy if cause == "overload" else ()
    for name in sorted(_by_misses(trials), key=lambda name: name != cause)[:_MOST_CHARTS]:
        lines = [
            (look, [(t, figures_of(t)[name]) for t in groups[label] if name in figures_of(t)])
            for label, look in looks.items()
        ]
        if any(points for _, points in lines):
            title = f"{name}, by {axis.title}"
            yield _curve_chart(title, note * (len(looks) < len(groups)), axis, lines)
    yield from busy if cause != "overload" else ()


def _utilization_chart(trials: Sequence[Trial], axis: _Axis) -> Iterator[Chart]:
    loads: dict[str, list[tuple[Trial, Estimate]]] = defaultdict(list)
    for trial in trials:
        for name, estimate in trial.metrics.items():
            if name.endswith(".max_utilization") and estimate.state == "ok":
                loads[name.partition(".")[0]].append((trial, estimate))
    if busiest := sorted(loads, key=lambda name: -max(each.value for _, each in loads[name])):
        looks = line_styles(busiest[:_MOST_LINES], kind="curve")
        lines = [(look, loads[name]) for name, look in looks.items()]
        yield _curve_chart(f"Utilisation of the hottest node, by {axis.title}", "", axis, lines)


def _point_readout(
    trials: Sequence[Trial], xs: list[float], ys: list[float], figures: dict[str, list[str]]
) -> Readout:
    rows = [(LineStyle(name, ""), texts) for name, texts in figures.items()]
    for look in _verdict_key(trials):
        texts = [look.label * (_VERDICTS[each.verdict] is look) for each in trials]
        rows.append((replace(look, label="the design"), texts))
    return Readout(xs, [each.label for each in trials], rows, ys)


def heat_maps(exploration: Exploration) -> Iterator[Chart]:
    """Of the two settings with the most values, on the SLO that is missed most often."""
    trials = exploration.trials
    across, down, *rest = sorted(exploration.varied, key=lambda p: -len(_values(trials, p)))

    name = _by_misses(trials)[0] if trials[0].slos else "p99"
    groups = _groups([trial for trial in trials if name in figures_of(trial)], rest)
    for label in _spread(list(groups), _MOST_CHARTS):
        yield _heat_map(name, label, groups[label], across, down)


def _heat_map(name: str, label: str, trials: list[Trial], across: str, down: str) -> Chart:
    columns, rows = _values(trials, across), _values(trials, down)
    xs = [columns.index(dump_setting(each.settings[across])) for each in trials]
    ys = [rows.index(dump_setting(each.settings[down])) for each in trials]
    figures = [figures_of(trial)[name] for trial in trials]
    values, key = np.array([each.value for each in figures]), _verdict_key(trials)
    gutter = min(max(Plot.gutter, *(text_width(row) + 10 for row in rows)), 130)
    widest = max(text_width(bare_value(each)) + 4 for each in figures) * len(columns)
    tall = 36 if widest < marks.WIDTH and len(rows) <= 16 else 16

    def draw(axes: Axes) -> None:
        # The figures' own scale gives the shades. The darkest is kept for what is infinite.
        marks.fitting(axes.yaxis, values, figures[0].unit)
        shades = marks.shares(axes.yaxis, values)
        grid = np.full((len(rows), len(columns)), np.nan)
        grid[ys, xs] = np.where(
            np.isinf(values), 0.7, 0.5 * (1 - shades if ">" in name else shades)
        )
        marks.set_scale(axes.yaxis, len(rows) - 0.5, -0.5)
        axes.imshow(style.load_colours(grid), aspect="auto", interpolation="none")
        ticks = [(n, shorten(e, max(70, 550 / len(columns)))) for n, e in enumerate(columns)]
        marks.set_scale(axes.xaxis, -0.5, len(columns) - 0.5, ticks[:: len(ticks) // 25 + 1])
        _name_foot(axes, across)
        write(axes, 0, above(axes, 10), f"↓ {shorten(down, 240)}", INK)
        heights = 1 - (np.arange(len(rows)) + 0.5) / len(rows)
        for row, y in zip(rows, heights, strict=True):
            write(axes, -0.012, y, shorten(row, gutter - 10), style.MUTED, ha="right")
        for edge in heights[1:] + 0.5 / len(rows):
            line(axes, [0, 1], [edge] * 2, LineStyle("", style.PAPER), 1, transform=axes.transAxes)
        shift = 7.5 / axes.bbox.height * (tall > 16 and bool(key))
        if key:
            _draw_verdicts(axes, trials, xs, heights[ys] + shift, 11 if len(columns) < 24 else 6)
        for x, y, figure in zip(xs, heights[ys] - shift, figures, strict=True) if tall > 16 else ():
            place, group = (
                (x + 0.5) / len(columns),
                "roomy" * (widest > marks.PHONE_WIDTH + Plot.gutter - gutter),
            )
            write(axes, place, y, bare_value(figure), style.ON_LIGHT, ha="center", gid=group)

    readout = _point_readout(trials, [*xs], [*ys], {name: list(map(with_interval, figures))})
    title = f"{name}, by {across} and {down}" + f", with {label}" * bool(label)
    plot = Plot(draw, readout, tall * len(rows), head=20, foot=_FOOT, gutter=gutter)
    note = "Darker is worse." + " Grey was not tried." * (len(trials) < len(rows) * len(columns))
    return Chart(title, note + f" {_WHOLE}" * bool(key), key, [plot])


def cost_chart(exploration: Exploration, chosen: Trial | None) -> Chart:
    """Each trial as a point. Latency is that of the SLO on it that is missed most, or else p99."""
    trials = sorted((t for t in exploration.trials if t.cost >= 0), key=lambda each: each.cost)
    slos = sorted(trials[0].slos, key=lambda each: _by_misses(trials).index(each.slo))
    timed = [each for each in slos if each.unit == "seconds"][:1]
    name, limits = timed[0].slo if timed else "p99 latency", [each.limit for each in timed]
    figures = [figures_of(each).get(name, each.metrics["p99"]) for each in trials]
    costs, values = [each.cost for each in trials], [each.value for each in figures]
    axis = _quantity("cost", {each.label: each.cost for each in trials}, "per_hour")
    best = [LineStyle(each.label, INK, marker="D") for each in trials if each is chosen]

    def draw(axes: Axes) -> None:
        _frame(axes, axis, values, "seconds", limits)
        ys = _heights(axes, values)
        for look in best:
            at, on_axis = [each is chosen for each in trials], axes.get_xaxis_transform()
            line(axes, np.compress(at, costs), ys[at], look, markersize=13, transform=on_axis)
        _draw_verdicts(axes, trials, costs, ys)

    texts = {"cost": [axis.names[cost] for cost in costs], name: list(map(with_interval, figures))}
    key, readout = _verdict_key(trials), _point_readout(trials, costs, values, texts)
    note = _WHOLE * bool(key) + " Log scale." * marks.needs_log(values + limits, "seconds")
    plot = Plot(draw, readout, 200, _head(axis, values), _FOOT)
    return Chart(f"{name}, by cost", note.strip(), key + best + [LIMIT_LOOK] * bool(limits), [plot])
