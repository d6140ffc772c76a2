"""What a page is made of. All text is plain: each format escapes it in its own way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sim.report.diagram import Diagram
from sim.report.style import LineStyle

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    printed: bool = True
    """Whether paper gets it, open, even if the reader has not opened it."""


@dataclass(frozen=True)
class Tab:
    look: LineStyle
    blocks: Sequence[Block]
    printed: bool


@dataclass(frozen=True)
class Tabs:
    """The first is open. Paper has no tabs, so it gets all that are `printed`."""

    tabs: Sequence[Tab]


@dataclass(frozen=True)
class Readout:
    """The figures that a reader gets by pointing at a plot: for each place, a text in each row."""

    xs: Sequence[float]
    headings: Sequence[str]
    rows: Sequence[tuple[LineStyle, Sequence[str]]]
    """An empty text leaves its row out."""
    ys: Sequence[float] = ()
    """Where the places are points, not moments."""


@dataclass(frozen=True)
class Plot:
    """`draw` gets empty axes of this height. All lengths are in pixels."""

    draw: Callable[[Axes], None]
    readout: Readout | None = None
    height: float = 180
    head: float = 10
    foot: float = 24
    gutter: float = 58
    """The room above, below and left of the axes."""
    look: LineStyle | None = None
    """Of the variant that it is about, which is named above it."""


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    legend: Sequence[LineStyle]
    plots: Sequence[Plot]


@dataclass(frozen=True)
class Bar:
    label: str
    parts: Sequence[tuple[float, float, LineStyle]]
    """Each from a start to an end."""
    figure: str
    detail: str = ""
    depth: int = 0
    """In a tree, its parent is the last bar before it that is less deep."""


@dataclass(frozen=True)
class Bars:
    """Named rows on one scale. A page sets them as text, so that a name of any length fits."""

    title: str
    note: str
    bars: Sequence[Bar]

    @property
    def legend(self) -> list[LineStyle]:
        return list(dict.fromkeys(p[2] for bar in self.bars for p in bar.parts if p[2].label))

    @property
    def longest(self) -> float:
        return max((end for bar in self.bars for _, end, _ in bar.parts), default=0) or 1


@dataclass(frozen=True)
class Pairs:
    """Any two variants side by side. Those that are `first` stand until the reader chooses."""

    names: Sequence[str]
    figures: Mapping[LineStyle, Sequence[Cell]]
    """For each variant, a cell for each name."""
    differences: Mapping[str, Mapping[str, Sequence[str]]]
    """By the group of a variant, and then of the one that it is set against."""
    first: tuple[LineStyle, LineStyle]
    note: str


Block = Bars | Cards | Chart | Code | Diagram | Facts | Fold | Pairs | Paragraph | Table | Tabs


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    choice: Sequence[LineStyle] = ()
    """The variants that the reader can show and hide, from a bar that begins above it."""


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
    files: Sequence[str] = ()
    """Those beside the page that it links to."""

    def answer_parts(self) -> Iterator[tuple[str, LineStyle | None]]:
        """The answer in pieces, so that a name such as `more` does not read as a word."""
        looks = {look.label: look for look in self.named}
        names = "|".join(map(re.escape, sorted(looks, key=len, reverse=True)))
        pieces = re.split(rf"(?<!\S)({names})(?= (?!of ))", self.answer) if names else [self.answer]
        return ((piece, looks.get(piece)) for piece in pieces)

    def charts(self) -> Iterator[tuple[str, Chart | Bars]]:
        """Each chart, and the label of the tab that it is in, if any."""

        def within(blocks: Iterable[Block], label: str) -> Iterator[tuple[str, Chart | Bars]]:
            for block in blocks:
                if isinstance(block, Chart | Bars):
                    yield label, block
                elif isinstance(block, Fold):
                    yield from within(block.blocks, label)
                elif isinstance(block, Tabs):
                    for tab in block.tabs:
                        yield from within(tab.blocks, tab.look.label)

        return within([*self.opening, *(b for each in self.sections for b in each.blocks)], "")
