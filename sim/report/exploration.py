"""The charts and the extra section of a `sweep`, `size`, `limit` or `advise` report."""

from collections.abc import Iterator

from sim.report import curves, trials
from sim.report.blocks import Block, Chart, Facts, Fold, Section, Table
from sim.results.document import Document
from sim.results.explored import Exploration


def with_chart(opening: list[Block], document: Document, exploration: Exploration) -> list[Block]:
    """The chart that answers the question goes before the table."""
    place = next(index for index, each in enumerate(opening) if isinstance(each, Table))
    return [*opening[:place], *list(_charts(document, exploration))[:1], *opening[place:]]


def section(document: Document, exploration: Exploration) -> Section:
    blocks = list(_charts(document, exploration))[1:]
    remedies = [
        (
            each.label,
            f"Because {each.reason}. "
            + f"Side effects: {'; '.join(each.side_effects)}. " * bool(each.side_effects)
            + " ".join(each.assumptions),
        )
        for each in exploration.trials
        if each.reason and document.kind == "advise"
    ]
    why = Fold("Why each remedy was tried, and what it assumes", [Facts(remedies)])
    return Section("What was tried", [*blocks, *[why] * bool(remedies)])


def _charts(document: Document, exploration: Exploration) -> Iterator[Chart]:
    """The one that answers the question comes first."""
    tried, varied = exploration.trials, exploration.varied
    if len(tried) < 2:
        return
    priced = trials.costs_differ(exploration) and not exploration.limit
    chosen = next((each for each in tried if each.settings == document.best), None)
    by_cost = [curves.cost_chart(exploration, chosen)] if priced else []
    if document.kind == "sweep":
        yield from curves.heat_maps(exploration) if len(varied) > 1 else ()
        yield from (*curves.curve_charts(exploration), *by_cost)
    else:
        yield from by_cost
        yield from curves.heat_maps(exploration) if len(varied) == 2 else ()
        yield from curves.curve_charts(exploration) if len(varied) == 1 else ()
