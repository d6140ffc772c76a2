"""The page of a result, section by section."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from sim.report import exploration, faults, verdict
from sim.report.blocks import (
    Block,
    Cell,
    Code,
    Facts,
    Fold,
    Page,
    Paragraph,
    Section,
    Tab,
    Table,
    Tabs,
)
from sim.report.diagram import diagram_of
from sim.report.opening import describe_effort, filled, opening_of
from sim.report.pairs import pairs_of
from sim.report.requests import request_chart, tail_chart, time_spent_chart
from sim.report.tables import Room, estimate_cell
from sim.report.timeline import Timeline
from sim.report.variants import ShownVariants, metric_title
from sim.results.document import Document, Resource, Variant
from sim.results.wording import either
from sim.scenario import dump_yaml

_COMPONENT_METRICS = ("goodput", "availability", "served_p99", "max_utilization", "queue_length")
_OWN_LABELS = ("chaos", "diff")
"""Commands that name their variants themselves, with words that an answer may use."""


def page_of(document: Document) -> Page:
    charted = ShownVariants.of(document)
    opening, of_trials, of_variants = opening_of(document, Room()), [], _sections(document, charted)
    if (explored := document.exploration) and explored.faults:
        of_trials = [faults.section(explored)]
        of_variants = {"The worst over time": of_variants.pop("Over time"), **of_variants}
    elif explored:
        opening = exploration.with_chart(opening, document, explored)
        of_trials = [exploration.section(document, explored)]
        told = filled(verdict.opening(document, Room()))
        # The table of trials has these rows already.
        detail: list[Block] = [each for each in told if not isinstance(each, Table)]
        if len(document.order) == 1:  # It may be under a load or a loss that the headline is not.
            detail.insert(0, Paragraph(f"The figures from here on are of {document.order[0]}."))
        of_variants = {"In detail": detail, **of_variants}
    first, *rest = (Section(title, blocks) for title, blocks in of_variants.items() if blocks)
    first = replace(first, choice=charted.legend(list(charted.variants)))
    return Page(
        title=document.name or "Scenario",
        question=document.description,
        about=f"Simulated: {describe_effort(document)}",
        answer=document.summary,
        verdict=document.verdict,
        opening=opening,
        sections=[*(each for each in of_trials if each.blocks), first, *rest],
        command=document.command,
        named=[charted.styles[e] for e in document.order[:2] if document.kind not in _OWN_LABELS],
        files=["series.csv", *["trials.csv"] * bool(document.exploration)],
    )


def _sections(document: Document, charted: ShownVariants) -> dict[str, list[Block]]:
    """Those about the variants, by title."""
    timeline, count = Timeline(charted), len(charted.variants)
    which = f"{count - 1} {'worst' if document.worst_first else 'best'}"
    drawn = Paragraph(f"Charts show the baseline and the {which} of the other variants.")
    return {
        "The system": _by_variant(charted, partial(_system, is_alone=count == 1)),
        "Over time": [*[drawn] * (count < len(document.variants)), *timeline.blocks()],
        "Any two": [pairs_of(charted)] if count > 2 else [],
        "Across nodes": timeline.heat_maps(),
        "Requests": [*filter(None, [tail_chart(charted)]), *_by_variant(charted, _requests)],
        "Figures": list(verdict.findings(document, charted)),
        "Reproduce": _reproduce(document, charted),
    }


def _by_variant(
    charted: ShownVariants, blocks_of: Callable[[Variant], Iterable[Block | None]]
) -> list[Block]:
    """A tab for each variant that has something to show. A lone variant needs no tab."""
    tabs = [
        Tab(charted.styles[label], blocks, printed=label in charted.leads)
        for label, variant in charted.variants.items()
        if (blocks := list(filter(None, blocks_of(variant))))
    ]
    if len(charted.variants) == 1:
        return [block for tab in tabs for block in tab.blocks]
    return [Tabs(tabs)] if tabs else []


def _system(variant: Variant, is_alone: bool) -> Iterable[Block]:
    yield diagram_of(variant)
    if not is_alone:  # Or the first screen has said it.
        yield Paragraph(variant.diagnosis.summary)
    rows = [
        [
            Cell(name),
            *(estimate_cell(variant.metrics.get(f"{name}.{m}")) for m in _COMPONENT_METRICS),
        ]
        for name in variant.components
    ]
    header = ["Component", *map(metric_title, _COMPONENT_METRICS)]
    yield Fold("Figures for each component", [Table(header, rows)], printed=False)
    loads = [
        [Cell(each.name), estimate_cell(each.load), Cell(_state(each))]
        for each in variant.resources
    ]
    if loads:
        table = Table(["Resource", "Work asked for / capacity", "State"], loads)
        yield Fold("The load on each resource, in the last steady time", [table], printed=False)


def _state(resource: Resource) -> str:
    keeping_up = "turns work away" if resource.sheds else "keeps up"
    states = {"pass": keeping_up, "inconclusive": "may be overloaded", "fail": "overloaded"}
    return states[resource.keeps_up]


def _requests(variant: Variant) -> Iterable[Block | None]:
    yield time_spent_chart(variant)
    for kind, request in sorted(variant.charts.requests.items()):
        if chart := request_chart(kind, request, variant.duration):
            yield chart if kind == "slow" else Fold(chart.title, [chart], printed=False)
    for name, lines in variant.evidence.items():
        yield Paragraph(f"{metric_title(name)}, the first case:")
        yield Code("\n".join(lines))


def _reproduce(document: Document, charted: ShownVariants) -> list[Block]:
    seeds = either(str(each.seed) for each in document.variants.values())
    facts = Facts([("Seed", seeds), ("Version", f"Windtunnel {document.version}")])
    scenarios = [
        Fold(
            f"The scenario of {label}, with every default", [Code(dump_yaml(each.scenario))], False
        )
        for label, each in charted.variants.items()
    ]
    return [*([Code(document.command)] if document.command else []), facts, *scenarios]
