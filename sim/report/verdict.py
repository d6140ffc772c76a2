"""The first screen: which design won, by how much and why, and each variant against the SLOs."""

import json
import math
from collections.abc import Iterator

from sim.report.blocks import Block, Card, Cards, Cell, Facts, Fold, Table
from sim.report.cast import Cast, metric_title, split_metric
from sim.report.selection import is_particular
from sim.results.document import Difference, Document, Estimate, Judgement, Variant
from sim.results.wording import describe_difference, describe_worst_window, with_interval
from sim.units import format_value

_USUAL = ("availability", "goodput", "p50", "p99", "served_p99")
_MOST_CARDS = 3


def estimate_cell(estimate: Estimate | None, verdict: str | None = None) -> Cell:
    """The value, with its interval below it."""
    if estimate is None:
        return Cell("–")
    value = format_value(estimate.value, estimate.unit)
    return Cell(value, with_interval(estimate).removeprefix(value).strip(" ()"), verdict)


def slo_cell(slo: Judgement | None) -> Cell:
    """An infinite percentile says little, so the share within the limit stands beside it."""
    cell = estimate_cell(slo, slo.verdict if slo else None)
    if slo and slo.within and slo.within.state == "ok" and slo.state == "infinite":
        share, limit = format_value(slo.within.value, "fraction"), format_value(slo.limit, slo.unit)
        detail = f"{share} within {limit}"
        return Cell(cell.text, f"{cell.detail}; {detail}" if cell.detail else detail, slo.verdict)
    return cell


def describe_changes(variant: Variant) -> str:
    """Such as `app.nodes: 8, cache.ttl: 5m`."""

    def spell(value: object) -> str:
        return json.dumps(value, ensure_ascii=False).replace('"', "")

    changes = variant.overrides.items()
    return ", ".join(f"no {path}" if v is None else f"{path}: {spell(v)}" for path, v in changes)


def _brief(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _is_priced(document: Document) -> bool:
    return any(_value(each, "cost") > 0 for each in document.variants.values())


def _value(variant: Variant, name: str) -> float:
    return variant.metrics[name].value if name in variant.metrics else math.nan


def _slo(variant: Variant, text: str) -> Judgement | None:
    return next((each for each in variant.slos if each.slo == text), None)


def _difference(document: Document, label: str, against: str, name: str) -> Difference | None:
    wanted = (label, against, name)
    return next(
        (d for d in document.differences if (d.variant, d.against, d.metric) == wanted), None
    )


def cards(document: Document, cast: Cast) -> Cards:
    """The baseline beside the best other variant: on SLOs that either misses, and on cost."""
    leads = {label: cast.variants[label] for label in cast.leads}
    base, rival = cast.leads[0], cast.leads[-1]

    def card(title: str, cells: list[Cell], metric: str | None) -> Card:
        looks = cast.legend(cast.leads) or [None]
        figures = [Cell(c.text, c.detail, c.verdict, k) for c, k in zip(cells, looks, strict=True)]
        paired = _difference(document, rival, base, metric) if metric else None
        return Card(title, figures, describe_difference(paired) if paired else "")

    missed = {s.slo: s for each in leads.values() for s in each.slos if s.verdict != "pass"}
    found, shown = [], set()
    for slo in sorted(missed.values(), key=lambda slo: slo.verdict != "fail")[:_MOST_CARDS]:
        # Paired differences cover the whole run, so they do not go with a narrower SLO.
        whole = not slo.every and slo.during == (leads[base].warmup, leads[base].duration)
        cells = [slo_cell(_slo(each, slo.slo)) for each in leads.values()]
        found.append(card(slo.slo, cells, slo.metric if whole else None))
        shown.add(slo.metric)
    usual = [name for name in ("p99", "availability", "goodput") if name not in shown]
    priced = ["cost"] if _is_priced(document) and "cost" not in shown else []
    for name in usual[: max(_MOST_CARDS - len(found) - len(priced), 0)] + priced:
        cells = [estimate_cell(each.metrics.get(name)) for each in leads.values()]
        found.append(card(metric_title(name), cells, name))
    notes = []
    if any(each.note for each in found):
        notes.append(f"The last line is {rival} against {base}, in runs on the same traffic.")
    if any(figure.text == "∞" for each in found for figure in each.figures):
        notes.append("A request that is not served counts as infinitely slow (∞).")
    return Cards(found, " ".join(notes))


def reasons(document: Document, cast: Cast) -> Facts:
    """What held the baseline back, what the best other variant changes, and what followed."""
    base, rival = cast.leads[0], cast.leads[-1]
    before, after = cast.variants[base], cast.variants[rival]
    entries = [(f"In {base}", _explain(before))]
    if rival != base:
        entries += [
            (f"{rival} sets", _brief(describe_changes(after), 240)),
            (f"In {rival}", _explain(after)),
            ("What moved", "; ".join(_movers(before, after))),
        ]
    return Facts([(term, text) for term, text in entries if text])


def _explain(variant: Variant) -> str:
    """The diagnosis is about time, so it does not explain a design that is only incorrect."""
    missed = [each for each in variant.slos if each.verdict != "pass"]
    wrong = [each for each in missed if is_particular(each.metric)]
    text = " ".join(f"{metric_title(s.metric)}: {with_interval(s)}." for s in wrong[:2])
    return variant.diagnosis.summary if len(wrong) < len(missed) or not wrong else text


def _movers(before: Variant, after: Variant) -> list[str]:
    """The metrics inside the system that differ most, of those whose runs do not overlap."""
    asked = {slo.metric for slo in before.slos if slo.verdict != "pass"}
    floors = {"queue_length": 1, "max_utilization": 0.5, "attempts_per_request": 1, "nodes": 1}
    found = []
    for name, old in before.metrics.items():
        scope, metric = split_metric(name)
        new = after.metrics.get(name)
        inside = scope in before.components and metric != "attempts_per_request"
        if not new or name in asked or not (inside or not scope):
            continue
        if not (is_particular(name) or metric in floors) or not old.state == new.state == "ok":
            continue
        apart = min(old.runs) > max(new.runs) or max(old.runs) < min(new.runs)
        size = max(old.value, new.value)
        if apart and size >= floors.get(metric, 0.01 if old.unit == "fraction" else 0):
            change = abs(old.value - new.value) / size
            values = " → ".join(format_value(each.value, each.unit) for each in (old, new))
            guilty = scope == before.diagnosis.bottleneck
            found += [(change + guilty, f"{name} {values}")] if change > 0.2 else []
    return [text for _, text in sorted(found, reverse=True)[:3]]


def _name_cell(label: str, variant: Variant, cast: Cast, with_changes: bool) -> Cell:
    changes = _brief(describe_changes(variant), 70) if with_changes else ""
    return Cell(label, changes, look=cast.looks.get(label))


def _interval_note(document: Document, of_slos: bool) -> str:
    variants = document.variants.values()
    if all(each.runs == 1 for each in variants):
        return "From a single run, so there are no intervals."
    levels = sorted({slo.confidence for each in variants for slo in each.slos if of_slos} or {0.95})
    return f"Means over runs, with {' or '.join(f'{100 * x:g}%' for x in levels)} intervals."


def slo_table(document: Document, cast: Cast) -> Table:
    """A row for each variant, best first, or for each SLO of a lone variant."""
    note = _interval_note(document, of_slos=True)
    if len(document.variants) == 1:
        [only] = document.variants.values()
        rows = [[Cell(s.slo), slo_cell(s), Cell("", _why(s))] for s in only.slos]
        return Table(["SLO", "Result", ""], rows, note)
    slos = list(dict.fromkeys(s.slo for each in document.variants.values() for s in each.slos))
    priced = _is_priced(document)
    rows = [
        [
            _name_cell(label, each, cast, with_changes=True),
            *(slo_cell(_slo(each, text)) for text in slos),
            *([estimate_cell(each.metrics.get("cost"))] if priced else []),
        ]
        for label, each in _ranked(document)
    ]
    if priced and "95%" not in note:
        note = note.replace("intervals.", "intervals (95% for cost).") if "%" in note else note
    return Table(["Variant, best first", *slos, *["Cost"] * priced], rows, note)


def metric_table(document: Document, cast: Cast) -> Table:
    names = [*_USUAL, *["cost"] * _is_priced(document)]
    no_slos = not any(each.slos for each in document.variants.values())
    rows = [
        [
            _name_cell(label, each, cast, no_slos),
            *(estimate_cell(each.metrics.get(n)) for n in names),
        ]
        for label, each in _ranked(document)
    ]
    return Table(["Variant", *map(metric_title, names)], rows, _interval_note(document, False))


def _ranked(document: Document) -> list[tuple[str, Variant]]:
    return [(label, document.variants[label]) for label in document.ranking]


def _why(slo: Judgement) -> str:
    return f"{slo.reason} {describe_worst_window(slo) if slo.verdict != 'pass' else ''}".strip()


def warnings_of(cast: Cast) -> Facts:
    """A warning that several variants share is given once."""
    labels: dict[str, list[str]] = {}
    for label, variant in cast.variants.items():
        for caveat in variant.warnings:
            labels.setdefault(caveat.message, []).append(label)
    return Facts([(", ".join(who), message) for message, who in labels.items()], warning=True)


def opening(document: Document, cast: Cast) -> list[Block]:
    has_slos = any(each.slos for each in document.variants.values())
    table = slo_table(document, cast) if has_slos else metric_table(document, cast)
    blocks: list[Block] = [cards(document, cast), reasons(document, cast), table]
    if (warnings := warnings_of(cast)).entries:
        count = len(warnings.entries)
        blocks.append(warnings if count <= 4 else Fold(f"{count} warnings", [warnings]))
    return blocks


def findings(document: Document, cast: Cast) -> Iterator[Block]:
    """What stands behind the verdicts, for a reader who wants more than the first screen."""
    ranked, several = _ranked(document), len(document.variants) > 1
    if any(each.slos for _, each in ranked):
        yield metric_table(document, cast)
    misses = [
        (label, f"{slo.slo}: {slo.verdict}, at {with_interval(slo)}. {_why(slo)}")
        for label, each in ranked
        for slo in each.slos
        if slo.verdict != "pass"
    ]
    if misses and several:
        yield Fold("Why each SLO was missed", [Facts(misses)])
    pairs: dict[str, dict[str, Difference]] = {}
    for each in document.differences:
        pairs.setdefault(f"{each.variant} against {each.against}", {})[each.metric] = each
    if names := list(dict.fromkeys(name for row in pairs.values() for name in row)):
        names = [name for name in names if name != "cost" or _is_priced(document)]
        rows = [[Cell(k), *(_difference_cell(v.get(n)) for n in names)] for k, v in pairs.items()]
        note = "Over the whole run. Run by run on the same traffic, with 95% intervals."
        yield Fold("Paired differences", [Table(["", *names], rows, note)])
    alerts = [(label, f"{a.alert}: {a.summary}") for label, each in ranked for a in each.alerts]
    if alerts:
        yield Fold("Alerts", [Facts(alerts)])


def _difference_cell(difference: Difference | None) -> Cell:
    finding, _, figures = (describe_difference(difference) if difference else "–").partition(": ")
    return Cell(finding, figures)
