"""What lies beside the page: the series as CSV, and its first screen as Markdown."""

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from sim.report import faults, trials
from sim.report.blocks import Block, Cards, Cell, Code, Facts, Page, Paragraph, Table
from sim.report.selection import values_of
from sim.results.document import Document
from sim.results.explored import Exploration
from sim.text import printable, printable_lines

_SIGNS = {"pass": "✅ ", "fail": "❌ ", "inconclusive": "❔ "}


def to_csv(document: Document) -> str:
    """A row for each variant and window. No data is an empty cell, and infinite is `inf`."""
    names = list(
        dict.fromkeys(n for each in document.variants.values() for n in each.charts.series)
    )

    def rows() -> Iterator[list[str]]:
        for label, variant in document.variants.items():
            windows = list(pairwise(variant.charts.edges))
            found = (values_of(variant, name) for name in names)
            columns = [[math.nan] * len(windows) if v is None else v.tolist() for v in found]
            for window, *values in zip(windows, *columns, strict=True):
                yield [_inert(label), *(f"{edge:.9g}" for edge in window), *map(_csv_cell, values)]

    return _csv(["variant", "start", "end", *names], rows())


def trials_to_csv(exploration: Exploration) -> str:
    """A row for each design that was tried."""
    rows = [*trials.csv_rows(exploration), *faults.csv_rows(exploration.faults)]
    names = list(dict.fromkeys(name for row in rows for name in row))
    return _csv(names, ([_csv_cell(row.get(name, "")) for name in names] for row in rows))


def _csv(header: list[str], rows: Iterable[list[str]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_inert, header))
    writer.writerows(rows)
    # The byte order mark is what makes a spreadsheet read names as UTF-8.
    return f"\ufeff{text.getvalue()}"


def _csv_cell(value: str | float) -> str:
    if isinstance(value, str):
        return _inert(value)
    return "" if math.isnan(value) else f"{value:.6g}"


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_markdown(page: Page) -> str:
    parts = [f"## {_plain(page.title)}", _plain(page.question)]
    parts.append(f"{_SIGNS.get(page.verdict or '', '')}**{_plain(page.answer)}**")
    parts += [part for block in page.opening for part in _markdown(block)]
    parts.append(f"{_plain(page.about)}.")
    if page.command:
        parts.append(f"    {printable(page.command)}")
    return "<!-- Windtunnel -->\n" + "\n\n".join(filter(None, parts)) + "\n"


def _markdown(block: Block) -> Iterator[str]:
    if isinstance(block, Table) and block.rows:
        rows = [list(map(_plain, block.header)), ["---"] * len(block.header)]
        rows += [list(map(_cell, row)) for row in block.rows]
        yield "\n".join(f"| {' | '.join(row)} |" for row in rows)
        yield _plain(block.note)
    elif isinstance(block, Facts):
        sign = "⚠️ " * block.warning
        yield "\n".join(f"- {sign}**{_plain(k)}:** {_plain(v)}" for k, v in block.entries)
    elif isinstance(block, Cards):
        yield from _markdown(block.as_table())
    elif isinstance(block, Paragraph):
        yield _plain(block.text)
    elif isinstance(block, Code):
        yield _fenced(block.text)


def _fenced(code: str) -> str:
    fence = "``" + max(re.findall("`+", code), key=len, default="`")
    return f"{fence}\n{printable_lines(code.rstrip())}\n{fence}"


def _cell(cell: Cell) -> str:
    detail = f"({cell.detail})" if cell.text and cell.detail else cell.detail
    return _SIGNS.get(cell.verdict or "", "") + _plain(f"{cell.text} {detail}")


def _plain(text: str) -> str:
    """One line that is no markup, link or mention. A word joiner breaks what `\\` does not."""
    text = re.sub(r"[\\`*_\[\]<>|~$&#]|^[-+=]", r"\\\g<0>", printable(" ".join(text.split())))
    text = re.sub(r"^(\d+)([.)])(?= )", r"\1\\\2", text)
    return re.sub(r"[@#]|:(?=//)|www(?=\.)", "\\g<0>\u2060", text)
