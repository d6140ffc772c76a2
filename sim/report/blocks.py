"""What a page is made of. All text is plain: each format escapes it in its own way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from sim.report.canvas import Chart
from sim.report.diagram import Diagram
from sim.report.style import LineStyle


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""
    """Smaller, below the text."""
    verdict: str | None = None
    look: LineStyle | None = None
    """Puts a variant's line before the text."""


@dataclass(frozen=True)
class Table:
    """The first cell of a row names it. On a phone, each row becomes a card."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Card:
    """One large figure, or one for each of two variants."""

    title: str
    figures: Sequence[Cell]
    note: str = ""


@dataclass(frozen=True)
class Cards:
    cards: Sequence[Card]
    note: str = ""

    def as_table(self) -> Table:
        """For formats that have no large type. Of two variants, it gives only the differences."""
        looks = [each.look.label for each in self.cards[0].figures if each.look]
        if not looks:
            return Table(["", ""], [[Cell(e.title), *e.figures] for e in self.cards], self.note)
        rows = [[Cell(each.title), Cell(each.note)] for each in self.cards if each.note]
        return Table([" against ".join(looks[::-1]), "Paired difference"], rows, self.note)


@dataclass(frozen=True)
class Facts:
    """Terms, each with a sentence or two."""

    entries: Sequence[tuple[str, str]]
    warning: bool = False


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Fold:
    """Closed until the reader opens it."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Tab:
    look: LineStyle
    blocks: Sequence[Block]
    printed: bool


@dataclass(frozen=True)
class Tabs:
    """The first is open. Paper has no tabs, so it gets all that are `printed`."""

    tabs: Sequence[Tab]


Block = Cards | Chart | Code | Diagram | Facts | Fold | Paragraph | Table | Tabs


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    title: str
    question: str
    about: str
    """The small print above the title: what was run."""
    answer: str
    verdict: str | None
    opening: Sequence[Block]
    """With the answer, these make the first screen and the Markdown summary."""
    sections: Sequence[Section]
    command: str | None = None
    named: Sequence[LineStyle] = ()
    """The variants that the answer may name."""

    def answer_parts(self) -> Iterator[tuple[str, LineStyle | None]]:
        """The answer in pieces, so that a name such as `more` does not read as a word."""
        looks = {look.label: look for look in self.named}
        names = "|".join(map(re.escape, sorted(looks, key=len, reverse=True)))
        pieces = re.split(rf"(?<!\S)({names})(?= (?!of ))", self.answer) if names else [self.answer]
        return ((piece, looks.get(piece)) for piece in pieces)

    def charts(self) -> Iterator[tuple[str, Chart]]:
        """Each chart, and the label of the tab that it is in, if any."""

        def within(blocks: Iterable[Block], label: str) -> Iterator[tuple[str, Chart]]:
            for block in blocks:
                if isinstance(block, Chart):
                    yield label, block
                elif isinstance(block, Fold):
                    yield from within(block.blocks, label)
                elif isinstance(block, Tabs):
                    for tab in block.tabs:
                        yield from within(tab.blocks, tab.look.label)

        return within([*self.opening, *(b for each in self.sections for b in each.blocks)], "")
