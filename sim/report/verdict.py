"""The first screen of `run` and `compare`: each design against its SLOs, by how much, and why."""

import re
from collections.abc import Iterator
from dataclasses import replace

from sim.report.blocks import Block, Card, Cards, Cell, Code, Facts, Fold, Paragraph, Table
from sim.report.reasons import LONGEST_CHANGE, describe_changes, first_case, reasons
from sim.report.tables import (
    USUAL,
    VERDICT,
    Room,
    abridged,
    design_table,
    estimate_cell,
    interval_note,
    slo_cell,
    verdict_cell,
)
from sim.report.variants import ShownVariants, metric_title
from sim.results.criterion import Bound
from sim.results.document import Document, Judgement, Variant
from sim.results.estimates import WORST_FIRST, Difference
from sim.results.wording import (
    describe_coverage,
    describe_difference,
    describe_worst_window,
    plural,
    some_of,
    with_interval,
)

_MOST_PUZZLES = 3


def opening(document: Document, room: Room) -> list[Block]:
    charted = ShownVariants.of(document)
    blocks = _several(document, charted, room) if charted.leads[1:] else _one(document, room)
    return [*blocks, *warnings_of(document, [document.leader, *document.variants], room)]


def _one(document: Document, room: Room) -> Iterator[Block]:
    [variant] = document.variants.values()
    slos = sorted(variant.slos, key=lambda each: WORST_FIRST.index(each.verdict))
    own = verdict_cell(variant)
    is_overloaded = own.text == "overloaded"
    rows = [
        [
            Cell(slo.slo),
            Cell("met") if is_overloaded and slo.verdict == "pass" else _said(slo),
            replace(slo_cell(slo), verdict=None),
        ]
        for slo in slos
    ]
    if slos:
        place = Cell(f"at {variant.overloaded_at}" if variant.overloaded_at else "–")
        keeping_up = [Cell("keeps up with the load"), own, place]
        table = Table(["SLO", VERDICT, "Result"], [keeping_up] * is_overloaded + rows)
        yield from abridged(table, range(room.rows), "SLOs")
    whys = [(slo.slo, _why(slo)) for slo in slos if _why(slo) and not variant.overload]
    yield Facts(whys[: room.remarks])
    yield Cards(list(_usual_cards(variant)), interval_note(document))
    yield Paragraph(variant.diagnosis.summary)
    name, lines = first_case(variant)
    if steps := [each for each in lines if each not in variant.diagnosis.summary]:
        first = f"{metric_title(name)}, the first case:"
        yield from (Paragraph(first if steps == lines else "Step by step:"), Code("\n".join(steps)))
    yield Facts([(f"Alert {each.alert}", each.summary) for each in variant.alerts])
    yield Paragraph(" ".join(describe_coverage(variant)))


def _said(slo: Judgement) -> Cell:
    return Cell(slo.verdict, verdict=slo.verdict)


def _usual_cards(variant: Variant) -> Iterator[Card]:
    """Those that no SLO shows. Where a percentile is infinite, that of the served says more."""
    for name in ("availability", "goodput", "p50", "p99", *["cost"] * variant.is_priced):
        name = f"served_{name}" if variant.metrics[name].state == "infinite" else name
        if name in variant.metrics and name not in variant.judged_metrics:
            yield Card(metric_title(name), [estimate_cell(variant.metrics[name])])


def _several(document: Document, charted: ShownVariants, room: Room) -> Iterator[Block]:
    ranking, ranked = document.order, dict(_ranked(document))
    names = [
        Cell(label, describe_changes(label, each, LONGEST_CHANGE), look=charted.styles.get(label))
        for label, each in ranked.items()
    ]
    costs = [estimate_cell(each.metrics.get("cost")) for each in ranked.values()]
    extras = {"Cost": costs} if document.is_priced else {}
    heading = "Worst first" if document.worst_first else "Best first"
    table = design_table(document, heading, names, list(ranked.values()), extras)
    kept = list(dict.fromkeys([charted.leads[0], *ranking]))[: room.rows]
    yield from abridged(table, list(map(ranking.index, kept)), "variants")
    # A figure that seems to pass needs its mark explained.
    puzzles = [
        (f"{label}, {slo.slo}", slo.reason)
        for label in kept
        for slo in ranked[label].slos
        if slo.verdict != "pass" and slo.reason and not ranked[label].overload
        if Bound(slo.comparison, slo.limit).met_by(slo.value)
    ]
    yield Facts(puzzles[: min(room.remarks, _MOST_PUZZLES)])
    yield Cards(list(_differences(document, charted))[: room.differences])
    yield Facts(reasons(charted)[: room.remarks])


def _differences(document: Document, charted: ShownVariants) -> Iterator[Card]:
    """The two leads side by side: on the SLOs that either misses, then on what differs."""
    base, rival = charted.leads
    leads = [charted.variants[label] for label in charted.leads]
    paired = {
        each.slo or each.metric: each
        for each in (*document.differences, *document.slo_differences)
        if (each.variant, each.against) == (rival, base)
    }
    slos = {slo.slo: slo for each in leads for slo in each.slos}
    asked = {slo.metric for slo in slos.values() if leads[0].is_whole(slo)}
    usual = [name for name in ("cost", "availability", "p99") if name not in asked]
    figures = {text: [slo_cell(each.judgement(text)) for each in leads] for text in slos}
    figures |= {n: [estimate_cell(each.metrics.get(n)) for each in leads] for n in usual}
    for name, cells in sorted(figures.items(), key=lambda e: not any(c.verdict for c in e[1])):
        moved, marked = paired.get(name), cells[0].verdict != cells[1].verdict
        is_clear = bool(moved and moved.is_clear)
        if cells[0].text == cells[1].text or not (is_clear or marked):
            continue
        # Verdicts that differ speak for themselves, however unclear the difference in the mean.
        note = describe_difference(moved) if moved and moved.value and is_clear else ""
        looks = charted.legend(charted.leads)
        shown = [replace(cell, look=look) for cell, look in zip(cells, looks, strict=True)]
        title = name if name in slos else f"{name} overall" if name != "cost" else "Cost"
        yield Card(title, shown, note)


def _ranked(document: Document) -> list[tuple[str, Variant]]:
    return [(label, document.variants[label]) for label in document.order]


def _why(slo: Judgement) -> str:
    is_missed = slo.verdict != "pass"
    return f"{slo.reason} {describe_worst_window(slo) * bool(is_missed and slo.every)}".strip()


def warnings_of(document: Document, labels: list[str], room: Room) -> Iterator[Block]:
    """Of these variants, in this order. One that only repeats with other figures is given once."""
    alike: dict[str, dict[str, str]] = {}
    for label in dict.fromkeys(labels):
        for warning in document.variants[label].warnings:
            form = re.sub(r"(?<![\w/.-])\d[\d.,]*", "", warning.message)
            alike.setdefault(form, {}).setdefault(label, warning.message)
    entries = []
    for (label, message), *rest in map(dict.items, alike.values()):
        likewise = f" Likewise for {some_of([each for each, _ in rest])}." if rest else ""
        where = f" for {label}" * (len(document.variants) > 1)
        entries.append((f"Warning{where}", message + likewise))
    yield Facts(entries[: room.remarks], warning=True)
    if more := entries[room.remarks :]:
        yield Paragraph(f"The report has {plural(len(more), 'more warning')}.")
        yield Fold("More warnings", [Facts(more, warning=True)])


def findings(document: Document, charted: ShownVariants) -> Iterator[Block]:
    """What stands behind a comparison, for a reader who wants more than the first screen."""
    if len(ranked := _ranked(document)) == 1:
        return
    if any(each.slos for _, each in ranked):
        rows = [
            [
                Cell(label, look=charted.styles.get(label)),
                *(estimate_cell(each.metrics.get(name)) for name in USUAL),
            ]
            for label, each in ranked
        ]
        note = f"Over the whole run. {interval_note(document, of_slos=False)}"
        yield Table(["Variant", *map(metric_title, USUAL)], rows, note)
    misses = [
        (label, f"{slo.slo}: {slo.verdict}, at {with_interval(slo)}. {_why(slo)}")
        for label, each in ranked
        for slo in each.slos
        if slo.verdict != "pass"
    ]
    if misses:
        yield Fold("Why each SLO was missed", [Facts(misses)])
    pairs: dict[str, dict[str, Difference]] = {}
    for each in document.differences:
        pairs.setdefault(f"{each.variant} against {each.against}", {})[each.metric] = each
    if names := list(dict.fromkeys(name for row in pairs.values() for name in row)):
        names = [name for name in names if name != "cost" or document.is_priced]
        rows = [[Cell(k), *(_difference_cell(v.get(n)) for n in names)] for k, v in pairs.items()]
        note = "Over the whole run. From pairs of runs with the same seed, with 95% intervals."
        yield Fold("Paired differences", [Table(["", *names], rows, note)])
    alerts = [(label, f"{a.alert}: {a.summary}") for label, each in ranked for a in each.alerts]
    if alerts:
        yield Fold("Alerts", [Facts(alerts)])
    if notes := [(label, " ".join(n)) for label, each in ranked if (n := describe_coverage(each))]:
        yield Fold("Longer runs, and settings that never acted", [Facts(notes)])


def _difference_cell(difference: Difference | None) -> Cell:
    finding, _, figures = describe_difference(difference).partition(": ")
    return Cell(finding, figures)
