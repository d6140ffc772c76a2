"""The pages and the terminal text of `sim verify` and `sim import`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from sim.calibration.traces.assumptions import Assumption
from sim.report.blocks import Bar, Bars, Block, Cell, Chart, Code, Facts, Page, Section, Table
from sim.report.fit import tail_overlay
from sim.report.style import BLUE, DASHED, VERMILION, LineStyle
from sim.results.verification import Curve, Figure, Verification
from sim.units import format_value

_TRACED, _SIMULATED = LineStyle("traced", BLUE), LineStyle("simulated", VERMILION, DASHED)
_MOST_CURVES, _MOST_BARS = 8, 8
_COLUMNS = {"Requests": ("mean", "p50", "p90", "p99", "served"), "Service": ("calls", "mean")}


def verification_page(found: Verification, title: str) -> Page:
    curves = [_curve(*each) for each in list(found.curves.items())[:_MOST_CURVES]]
    opening: list[Block] = [*_tables(found)]
    opening += [Facts([("Note", note) for note in found.notes])] if found.notes else []
    sections = [Section("Latency", curves), Section("Services", _own_times(found))]
    verdict = "pass" if found.passed else "fail"
    return Page(title, "", "Checked against traces", found.summary, verdict, opening, sections)


def import_page(
    found: Verification, about: str, text: str, assumptions: Sequence[Assumption], unused: list[str]
) -> Page:
    page = verification_page(found, f"Imported from {about}")
    rows = [[Cell(e.path), Cell(e.text), Cell(e.settle)] for e in assumptions]
    table = Table(["Setting", "Assumed", "Settled by"], rows, "Those that matter most come first.")
    more = [Section("Assumptions", [table])] * bool(rows)
    more += [Section("Not used", [Facts([("Manifest", each) for each in unused])])] * bool(unused)
    return replace(page, sections=[*page.sections, *more, Section("The scenario", [Code(text)])])


def verification_lines(found: Verification) -> Iterator[str]:
    yield found.summary
    for table in _tables(found):
        rows = [list(table.header), *([_brief(cell) for cell in row] for row in table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield ""
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    yield "Simulated, and how far that is from the traces." + " * is too far." * (not found.passed)


def _brief(cell: Cell) -> str:
    return f"{cell.text} {cell.detail.rpartition(' ')[2]}{' *' * (cell.verdict == 'fail')}".strip()


def _tables(found: Verification) -> Iterator[Table]:
    for (title, names), figures in zip(
        _COLUMNS.items(), (found.endpoints, found.services), strict=True
    ):
        rows = []
        for scope, group in groupby(figures, key=lambda each: each.scope):
            cells = {each.name: _cell(each) for each in group}
            if title == "Requests" and "calls" in cells:
                cells = {"mean": replace(cells["calls"], text="not in the scenario", detail="")}
            rows.append([Cell(scope), *(cells.get(name, Cell("–")) for name in names)])
        header = [title, *("calls a request" if name == "calls" else name for name in names)]
        yield from [Table(header, rows, "Simulated, with the traced figure below.")] * bool(rows)


def _cell(figure: Figure) -> Cell:
    model, real = (format_value(e, figure.unit) for e in (figure.simulated, figure.traced))
    error = f"({figure.error:+z.0%})" if np.isfinite(figure.error) else ""
    return Cell(model, f"traced {real} {error}", None if figure.is_close else "fail")


def _curve(scope: str, curve: Curve) -> Chart:
    rarity = 1 / (1 - np.array(curve.shares))
    sides = ((_TRACED, curve.traced), (_SIMULATED, curve.simulated))
    curves = [(look, (rarity, np.array(latencies))) for look, latencies in sides]
    return tail_overlay(scope, "Latency of served requests, by percentile.", curves)


def _own_times(found: Verification) -> list[Block]:
    """The services that differ most."""
    apart = sorted(found.own_times.items(), key=lambda item: -abs(np.subtract(*item[1])))
    bars = [
        Bar(name * (look is _TRACED), [(0, max(0, time), look)], format_value(time, "seconds"))
        for name, times in apart[:_MOST_BARS]
        for look, time in zip((_TRACED, _SIMULATED), times, strict=True)
    ]
    note = "A request's time at each, without its callees'. Calls side by side make it negative."
    return [Bars("Where the time goes", note, bars)] if bars else []
