"""The page of a result, section by section."""

from collections.abc import Callable, Iterable

from sim.report import exploration, trials, verdict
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
from sim.report.cast import Cast, metric_title
from sim.report.diagram import diagram_of
from sim.report.requests import tail_chart, time_spent_chart, waterfall
from sim.report.timeline import Timeline
from sim.results.document import Document, Variant
from sim.results.wording import describe_durations, describe_runs, either
from sim.scenario import dump_yaml

_COMPONENT_METRICS = ("goodput", "availability", "served_p99", "max_utilization", "queue_length")


def page_of(document: Document) -> Page:
    cast = Cast.of(document)
    timeline = Timeline(cast)
    left_out = len(document.variants) - len(cast.variants)
    drawn = f"Charts show the baseline and the {len(cast.variants) - 1} best of the other variants."
    sections = [
        Section("The system", by_variant(cast, _system)),
        Section("Over time", [*[Paragraph(drawn)] * bool(left_out), *timeline.blocks()]),
        Section("Across nodes", timeline.heat_maps()),
        Section("Requests", [*filter(None, [tail_chart(cast)]), *by_variant(cast, _requests)]),
        Section("Figures", list(verdict.findings(document, cast))),
        Section("Reproduce", _reproduce(document, cast)),
    ]
    opening, about = verdict.opening(document, cast), _about(document)
    if explored := document.exploration:
        sections[:0] = exploration.section(document, explored), Section("In detail", opening)
        opening = exploration.opening(document, explored)
        about = f"Simulated: {trials.describe_effort(document, explored)}"
    return Page(
        title=document.name or "Scenario",
        question=document.description,
        about=about,
        answer=document.summary,
        verdict=document.variants[document.ranking[0]].verdict,
        opening=opening,
        sections=[section for section in sections if section.blocks],
        command=document.command,
        named=[cast.looks[label] for label in document.ranking[:2]],
    )


def by_variant(cast: Cast, blocks_of: Callable[[Variant], Iterable[Block | None]]) -> list[Block]:
    """A tab for each variant that has something to show. A lone variant needs no tab."""
    tabs = [
        Tab(cast.looks[label], blocks, printed=label in cast.leads)
        for label, variant in cast.variants.items()
        if (blocks := list(filter(None, blocks_of(variant))))
    ]
    if len(cast.variants) == 1:
        return [block for tab in tabs for block in tab.blocks]
    return [Tabs(tabs)] if tabs else []


def _about(document: Document) -> str:
    count = len(document.variants)
    each = f"{count} variants, each in " if count > 1 else ""
    return f"Simulated: {each}{describe_runs(document)} of {describe_durations(document)}"


def _system(variant: Variant) -> Iterable[Block]:
    yield diagram_of(variant)
    yield Paragraph(variant.diagnosis.summary)
    rows = [
        [
            Cell(name),
            *(
                verdict.estimate_cell(variant.metrics.get(f"{name}.{m}"))
                for m in _COMPONENT_METRICS
            ),
        ]
        for name in variant.components
    ]
    header = ["Component", *map(metric_title, _COMPONENT_METRICS)]
    yield Fold("Figures for each component", [Table(header, rows)])


def _requests(variant: Variant) -> Iterable[Block | None]:
    yield time_spent_chart(variant)
    yield from (waterfall(kind, request) for kind, request in variant.charts.requests.items())
    for name, lines in variant.evidence.items():
        yield Paragraph(f"{metric_title(name)}, the first case:")
        yield Code("\n".join(lines))


def _reproduce(document: Document, cast: Cast) -> list[Block]:
    seeds = either(str(each.seed) for each in document.variants.values())
    facts = Facts([("Seed", seeds), ("Version", f"Windtunnel {document.version}")])
    scenarios = [
        Fold(f"The scenario of {label}, with every default", [Code(dump_yaml(each.scenario))])
        for label, each in cast.variants.items()
    ]
    return [*([Code(document.command)] if document.command else []), facts, *scenarios]
