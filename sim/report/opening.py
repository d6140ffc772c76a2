"""What follows the answer, as blocks that the page, the terminal and the Markdown all show."""

from collections.abc import Iterable

from sim.report import changes, faults, trials, verdict
from sim.report.blocks import Block, Cards, Facts, Paragraph
from sim.report.tables import Room
from sim.results.document import Document
from sim.results.wording import either, plural
from sim.units import format_duration


def opening_of(document: Document, room: Room) -> list[Block]:
    explored = document.exploration
    if document.diff:
        return filled(changes.opening(document, document.diff))
    if explored and explored.faults:
        return filled(faults.opening(explored))
    if explored:
        return filled(trials.opening(document, explored, room))
    return filled(verdict.opening(document, room))


def filled(blocks: Iterable[Block]) -> list[Block]:
    return [
        each
        for each in blocks
        if each != Paragraph("")
        and not (isinstance(each, Facts) and not each.entries)
        and not (isinstance(each, Cards) and not each.cards)
    ]


def describe_effort(document: Document) -> str:
    """Such as `5 runs of 60s`, or `12 designs in 44 runs of 60s`."""
    explored, variants = document.exploration, document.variants.values()
    durations = either(format_duration(each.duration) for each in variants)
    if explored and explored.faults:
        return plural(len(explored.faults), "fault")
    if explored:
        runs = plural(sum(each.runs for each in explored.trials), "run")
        return f"{plural(len(explored.trials), 'design')} in {runs} of {durations}"
    fewest, most = (pick(each.runs for each in variants) for pick in (min, max))
    runs = plural(most, "run") if fewest == most else f"{fewest} to {most} runs"
    return f"{runs} of {durations}{' each' * (len(variants) > 1)}"
