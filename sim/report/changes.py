"""What `diff` found, as tables for the page, the terminal and a pull request's comment."""

from collections.abc import Iterator
from dataclasses import replace

from sim.report.blocks import Block, Cell, Facts, Table
from sim.report.tables import VERDICT, estimate_cell, verdict_cell
from sim.report.variants import metric_title
from sim.results.document import Document
from sim.results.estimates import Difference, Estimate
from sim.results.explored import Check, Diff
from sim.results.wording import describe_difference, dump_setting
from sim.scenario import dump_flow

_MOST_SETTINGS, _MOST_MOVED, _LONGEST_VALUE = 30, 6, 200


def opening(document: Document, diff: Diff) -> list[Block]:
    return [*tables(document, diff), Facts(list(facts(document, diff)))]


def tables(document: Document, diff: Diff) -> Iterator[Table]:
    old, new = document.variants.values()
    own = [Cell(VERDICT), verdict_cell(old), verdict_cell(new), Cell("")]
    rows = [own] * bool(new.verdict) + list(map(_check, diff.checks))
    yield Table(["Checked", "old", "new", "Change"], rows)
    checked = new.judged_metrics | {each.name for each in diff.checks}
    moved = [each for each in diff.moved if each.metric not in checked][:_MOST_MOVED]
    moved += [e for e in document.differences if e.metric == "cost" and e.value]
    rows = [
        [
            Cell(metric_title(each.metric)),
            *(_figure(side.metrics[each.metric]) for side in (old, new)),
            _change(each),
        ]
        for each in moved
    ]
    if rows:
        note = "Changes are from pairs of runs on the same traffic, with 95% intervals."
        yield Table(["Also", "old", "new", "Change"], rows, note)
    if shown := diff.settings[:_MOST_SETTINGS]:
        rows = [[Cell(each.path), _setting(each.old), _setting(each.new)] for each in shown]
        more = len(diff.settings) - len(shown)
        yield Table(["Setting", "old", "new"], rows, f"result.json has {more} more." * bool(more))


def facts(document: Document, diff: Diff) -> Iterator[tuple[str, str]]:
    """Explains the worse of the two, if one is."""
    findings = {each.difference.finding for each in diff.checks if each.difference}
    is_worse = not document.passed or "worse" in findings
    label = "new" if is_worse else "old" if "better" in findings else None
    if label and (why := document.variants[label].diagnosis.summary):
        yield f"Why {label} is worse", why
    yield from (("Note", each) for each in diff.notes)


def _check(check: Check) -> list[Cell]:
    change = _change(check.difference)
    if check.reason:
        verdict = "fail" if check.regression else "inconclusive"
        change = Cell(
            check.reason, change.text.rpartition(": ")[2] * bool(check.difference), verdict
        )
    return [Cell(check.name), _figure(check.old), _figure(check.new), change]


def _figure(estimate: Estimate | None) -> Cell:
    return replace(estimate_cell(estimate), detail="")


def _change(difference: Difference | None) -> Cell:
    return Cell(describe_difference(difference))


def _setting(value: object) -> Cell:
    text = dump_flow(value) if isinstance(value, dict | list) else dump_setting(value)
    text = text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE].rpartition(' ')[0]} …"
    return Cell("–" if value is None else text)
