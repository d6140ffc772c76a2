"""What `sweep`, `size`, `limit` and `advise` tried, as rows for a page, a terminal or a CSV."""

import math
from collections.abc import Iterator
from typing import Any

from sim.report.blocks import Block, Cell, Code, Facts, Paragraph, Table
from sim.report.tables import Room, abridged, design_table
from sim.report.verdict import warnings_of
from sim.results.document import Document
from sim.results.estimates import Estimate
from sim.results.explored import Exploration, Trial
from sim.results.wording import describe_settings, dump_setting, some_of
from sim.units import format_value

_MOST_LISTED = 3
"""A longer row of bare values could not be matched to its settings."""
_NO_SIDE_EFFECTS = "none found in requests served, median latency, data, backlogs or retries"


def opening(document: Document, exploration: Exploration, room: Room) -> Iterator[Block]:
    tried, leader = exploration.trials, document.leader
    if exploration.paste and tried[0].reason:
        yield _grounds(tried[0], is_remedy=document.kind == "advise")
    if exploration.paste:
        yield from to_paste(exploration.paste)
    chosen = [i for i, each in enumerate(tried) if each.label == leader]
    chosen += [i for i, each in enumerate(tried) if each.settings == document.best]
    start = max(0, min([*chosen, 0][0] - room.rows // 2, len(tried) - room.rows))
    yield from abridged(_table(document, exploration), range(start, start + room.rows), "designs")
    yield from map(Paragraph, exploration.notes)
    yield from warnings_of(document, [leader], room)


def _grounds(answer: Trial, *, is_remedy: bool) -> Facts:
    """A remedy changes the design, so that it has no side effects is worth saying."""
    effects = "; ".join(answer.side_effects) or _NO_SIDE_EFFECTS * is_remedy
    entries = [("Why", f"{answer.reason}.")] + [("Side effects", f"{effects}.")] * bool(effects)
    return Facts(entries + [("Assumes", " ".join(answer.assumptions))] * bool(answer.assumptions))


def figures_of(trial: Trial) -> dict[str, Estimate]:
    """By column: the SLOs and, if there are none, the usual metrics."""
    usual = {name: trial.metrics[name] for name in ("p50", "p99", "availability")}
    return {each.slo: each for each in trial.slos} or usual


def costs_differ(exploration: Exploration) -> bool:
    return len({f"{each.cost:.3g}" for each in exploration.trials}) > 1


def _table(document: Document, exploration: Exploration) -> Table:
    tried = exploration.trials
    heading, names = "Design", [each.label for each in tried]
    if exploration.limit:
        heading = "Load"
        names = [
            f"{format_value(e.load, 'per_second')} ({e.label.removesuffix(' load')})" for e in tried
        ]
    elif len(exploration.varied) > _MOST_LISTED:
        first = document.best or tried[0].settings
        names = [_describe_change(each.settings, first) for each in tried]
        same = "the answer" if document.best else "the first"
        heading, names = f"Change from {same}", [each or "none" for each in names]
    elif exploration.varied:
        heading = ", ".join(exploration.varied)
        names = [", ".join(map(dump_setting, each.settings.values())) for each in tried]
    extras = {
        "Cost": [format_value(each.cost, "per_hour") for each in tried],
        "Runs": [str(each.runs) for each in tried],
        "Busiest": [each.bottleneck or "–" for each in tried],
    }
    return design_table(
        document,
        heading,
        [Cell(name, "; ".join(e.side_effects)) for name, e in zip(names, tried, strict=True)],
        tried,
        {title: list(map(Cell, texts)) for title, texts in extras.items() if len(set(texts)) > 1},
    )


def _describe_change(settings: dict[str, Any], start: dict[str, Any]) -> str:
    changed = [describe_settings({k: v}) for k, v in settings.items() if v != start.get(k)]
    return some_of(changed, _MOST_LISTED)


def to_paste(paste: str) -> list[Block]:
    where = "under variants: in" if paste.startswith(" ") else "into"
    return [Paragraph(f"Paste this {where} the scenario:"), Code(paste)]


def csv_rows(exploration: Exploration) -> list[dict[str, str | float]]:
    """A row for each trial. A number without data is `nan`."""
    rows = []
    for trial in exploration.trials:
        row: dict[str, str | float] = {"trial": trial.label}
        row |= {"verdict": trial.verdict or "", "runs made": trial.runs, "cost": trial.cost}
        row |= {path: dump_setting(trial.settings[path]) for path in exploration.varied}
        row |= {"load": trial.load, "bottleneck": trial.bottleneck or ""}
        for name, each in {**trial.metrics, **{slo.slo: slo for slo in trial.slos}}.items():
            row[name] = each.value
            row[f"{name} low"] = math.nan if each.low is None else each.low
            row[f"{name} high"] = math.nan if each.high is None else each.high
        rows.append(row | {f"{slo.slo} verdict": slo.verdict for slo in trial.slos})
    return rows
