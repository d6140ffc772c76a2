"""Designs as the rows of a table. Only a design's own verdict gets a tick."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sim.report.blocks import Block, Cell, Fold, Table
from sim.results.document import Document, Judgement, Variant
from sim.results.estimates import Estimate, Outcome
from sim.results.explored import Trial
from sim.results.wording import bare_value, with_interval
from sim.units import format_value

VERDICT = "Verdict"
USUAL = ("availability", "goodput", "p50", "p99", "served_p99")
_MOST_FIGURES = 4


class Room(NamedTuple):
    """How much a format shows at first: rows of a table, remarks of each kind, and differences."""

    rows: int = 20
    remarks: int = 50
    differences: int = 3


def estimate_cell(estimate: Estimate | None) -> Cell:
    """The value, with its interval below it. That of an SLO is marked unless it passes."""
    if estimate is None:
        return Cell("–")
    value, runs = bare_value(estimate), estimate.runs
    detail = with_interval(estimate).removeprefix(value).strip(" ()")
    if estimate.unit == "count" and not detail and len(set(runs)) > 1 and estimate.state == "ok":
        detail = f"{min(runs):,.0f} to {max(runs):,.0f} in a run"
    verdict = estimate.verdict if isinstance(estimate, Judgement | Outcome) else None
    return Cell(value, detail, None if verdict == "pass" else verdict)


def slo_cell(slo: Judgement | Outcome | None) -> Cell:
    """A percentile is judged on the share within its limit.

    That share is shown where the percentile is infinite, or its interval would belie the verdict.
    """
    cell = estimate_cell(slo)
    if not isinstance(slo, Judgement) or not slo.within or slo.within.state != "ok":
        return cell
    straddles = slo.low is not None and slo.high is not None and slo.low < slo.limit < slo.high
    if slo.state == "ok" and not straddles:
        return cell
    share, limit = format_value(slo.within.value, "fraction"), format_value(slo.limit, slo.unit)
    some_runs = f"{cell.detail}; " if cell.detail and slo.state == "infinite" else ""
    return replace(cell, detail=f"{some_runs}{share} within {limit}")


def verdict_cell(design: Variant | Trial) -> Cell:
    """What fails with no SLO to blame is overloaded, even where an older result does not say so."""
    blameless = design.verdict == "fail" and all(each.verdict != "fail" for each in design.slos)
    if design.overloaded_at or blameless or (isinstance(design, Variant) and design.overload):
        return Cell("overloaded", verdict=design.verdict)
    return Cell(design.verdict or "–", verdict=design.verdict)


def design_table(
    document: Document,
    heading: str,
    names: Sequence[Cell],
    designs: Sequence[Variant | Trial],
    extras: Mapping[str, Sequence[Cell]],
) -> Table:
    """The verdict and the SLOs, then those of the usual figures that add something."""
    slos = [{slo.slo: slo for slo in each.slos} for each in designs]
    figures = {
        text: [slo_cell(each.get(text)) for each in slos]
        for text in dict.fromkeys(text for each in slos for text in each)
    }
    has_slos = bool(figures)
    for name in _usual(document):
        cells = [estimate_cell(each.metrics.get(name)) for each in designs]
        texts = [each.text for each in cells]
        is_new = all(texts != [each.text for each in column] for column in figures.values())
        adds = len(set(texts)) > 1 and "∞" not in texts and len(figures) < _MOST_FIGURES
        if is_new and (adds or not has_slos):
            figures[f"{name} overall" if has_slos else name] = cells
    verdicts = list(map(verdict_cell, designs))
    judged = {VERDICT: verdicts} if any(each.text != "–" for each in verdicts) else {}
    columns = [(heading, names), *(judged | figures).items(), *extras.items()]
    rows = list(zip(*(cells for _, cells in columns), strict=True))
    return Table([title for title, _ in columns], rows, interval_note(document))


def _usual(document: Document) -> Sequence[str]:
    slos = [(slo, each) for each in document.variants.values() for slo in each.slos]
    # Figures for all clients would mislead beside SLOs that single some out.
    if any(s.metric.partition(".")[0] in v.clients and len(v.clients) > 1 for s, v in slos):
        return ()
    return ("availability", "p99") if slos else USUAL


def interval_note(document: Document, *, of_slos: bool = True) -> str:
    variants = document.variants.values()
    if all(each.runs == 1 for each in variants):
        return "From a single run, so there are no intervals."
    levels = {slo.confidence for each in variants for slo in each.slos if of_slos} - {0.95}
    stricter = "".join(f" ({100 * level:g}% for SLOs)" for level in sorted(levels))
    return f"Means over runs; intervals are 95%{stricter}."


def abridged(table: Table, kept: Container[int], noun: str) -> list[Block]:
    """These rows of it, and all in a fold, which only the page has."""
    rows, count = [row for i, row in enumerate(table.rows) if i in kept], len(table.rows)
    if len(rows) == count:
        return [table]
    note = f"{table.note} {len(rows)} of {count:,} {noun} are shown.".strip()
    return [replace(table, rows=rows, note=note), Fold(f"All {count:,} {noun}", [table])]
