"""The summary that a command prints: 80 columns, one screen, and plain when piped."""

import re
import sys
from collections.abc import Iterator, Sequence

from rich import table as rich_table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from sim.report.blocks import Block, Cards, Cell, Code, Facts, Paragraph, Table
from sim.report.opening import describe_effort, opening_of
from sim.report.tables import Room
from sim.results.document import Document
from sim.results.wording import plural
from sim.text import printable, printable_lines

_WIDTH = 80
_WRAPPED = 30
"""A column of sentences can be folded to this."""
_HEIGHT = 22
"""With the report's path and the prompt, this fills 24 lines."""
_COLOURS = {"pass": "green", "fail": "bold red", "inconclusive": "yellow", None: ""}
_IN_ASCII = str.maketrans({"∞": "inf", "µ": "u", "→": "->", "–": "-", "×": "x"})
_ROOMS = (Room(8, 3), Room(8, 2, 2), Room(8, 1, 1), *(Room(rows, 1, 0) for rows in (8, 6, 5, 3)))
"""A comparison takes the first in which it fits."""
_OF_A_SEARCH = Room(16, 3)


def print_summary(document: Document) -> None:
    console = Console(highlight=False)
    console.width = min(console.width, _WIDTH) if console.is_terminal else _WIDTH
    rooms = _ROOMS if document.kind == "compare" else _ROOMS[:1]
    for room in [_OF_A_SEARCH] if document.exploration else rooms:
        with console.capture() as captured:
            _print(console, document, room)
        if len(lines := captured.get().splitlines()) <= _HEIGHT:
            break
    text = "".join(f"{line.rstrip()}\n" for line in lines)
    if console.options.ascii_only:
        text = text.translate(_IN_ASCII)
    sys.stdout.write(text.encode(console.encoding, "replace").decode(console.encoding))


def _print(console: Console, document: Document, room: Room) -> None:
    seed = next(iter(document.variants.values())).seed
    effort = _text(f"  {describe_effort(document)}, seed {seed}", "not bold dim")
    console.print(_text(document.name or "Scenario", "bold") + effort)
    console.print(_text(document.summary, f"bold {_COLOURS[document.verdict]}"))
    last = None
    for block in opening_of(document, room):
        if parts := list(_parts(block)):
            if not (_is_prose(last) and (_is_prose(block) or isinstance(block, Code))):
                console.print()
            # What is to be pasted must keep its lines.
            console.print(*parts, sep="\n", soft_wrap=isinstance(block, Code))
            last = block


def _is_prose(block: Block | None) -> bool:
    return isinstance(block, Paragraph | Facts)


def _text(words: str, style: str = "") -> Text:
    """Never read as markup or as terminal codes."""
    return Text(printable(words), style, overflow="fold")


def _parts(block: Block) -> Iterator[Text | rich_table.Table]:
    if isinstance(block, Paragraph):
        yield _text(block.text)
    elif isinstance(block, Code):
        yield Text(printable_lines(block.text.rstrip()))
    elif isinstance(block, Facts):
        style = "yellow" * block.warning
        for term, said in block.entries:
            yield _text(f"{term}: ", f"bold {style}") + _text(
                said.replace("\n", " "), f"not bold {style}"
            )
    elif isinstance(block, Cards):
        yield from _parts(block.as_table())
    elif isinstance(block, Table) and block.rows:
        yield from _table(block)


def _table(table: Table) -> Iterator[Text | rich_table.Table]:
    """To fit, it leaves out the details, and then the columns that tell the least."""
    cells = dict(enumerate(zip(*table.rows, strict=True)))
    marked = {index for index, each in cells.items() if any(map(_needs_mark, each))}

    def column(index: int, *, detail: bool) -> list[str]:
        return [_cell(each, detail=detail) for each in cells[index]]

    def fits(columns: dict[int, list[str]], widest: int) -> bool:
        lines = ([*_heading(table.header[i]), *texts] for i, texts in columns.items())
        return sum(min(widest, max(map(cell_len, each))) + 2 for each in lines) <= _WIDTH + 2

    columns = {index: column(index, detail=False) for index in cells}
    needed = marked | {index for index in cells if table.header[index] in ("Cost", "Runs")}
    spare = sorted(list(cells)[3:], key=lambda i: (i in needed, len(set(columns[i])) > 1, -i))
    for index in spare:
        if not fits(columns, _WRAPPED):
            del columns[index]
    for index in sorted(list(columns)[1:], key=lambda i: i not in marked):
        if fits(wider := columns | {index: column(index, detail=True)}, _WIDTH):
            columns = wider
    grid = rich_table.Table(box=None, pad_edge=False, show_header=any(table.header))
    for index in columns:
        title = Text("\n").join(
            _text(line, "not bold dim") for line in _heading(table.header[index])
        )
        grid.add_column(title, overflow="fold")
    for number, row in enumerate(table.rows):
        grid.add_row(
            *(_text(columns[i][number], _COLOURS.get(row[i].verdict, "")) for i in columns)
        )
    yield grid
    hidden = f"The report has {plural(len(cells) - len(columns), 'more column')}."
    notes = ["* does not pass." * bool(marked), table.note, hidden * (len(columns) < len(cells))]
    if any(notes):
        yield _text(" ".join(filter(None, notes)), "dim")


def _needs_mark(cell: Cell) -> bool:
    """A figure does, where words say it themselves."""
    return bool(cell.verdict) and (cell.text == "no data" or not cell.text[:1].isalpha())


def _cell(cell: Cell, *, detail: bool) -> str:
    more = f" ({cell.detail})" if detail and cell.detail else ""
    return f"{cell.text}{more}{' *' * _needs_mark(cell)}"


def _heading(title: str) -> Sequence[str]:
    """Long ones take two lines."""
    gap = re.search(" (?=during|in every|overall)", title) or re.search(
        "(?<=.{11}) (?=[<>=])", title
    )
    return [title[: gap.start()], title[gap.end() :]] if gap else [title]
