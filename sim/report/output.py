"""Writing a report's files, without harm to any others in its folder."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from sim.errors import InputError
from sim.files import write_together

if TYPE_CHECKING:
    from sim.report.blocks import Page
    from sim.results.document import Document

_SIGNATURES = {
    "index.html": b'<meta name="generator" content="Windtunnel">',
    "summary.md": b"<!-- Windtunnel -->",
    "series.csv": b"variant,start,end",
    "trials.csv": b"trial,verdict,",
    "result.json": b'"format"',
}
"""What stands near the start of each file that we write."""


def check_folder(folder: Path) -> None:
    """Raises `InputError` if a report there would replace a file that is not ours."""
    for name, signature in _SIGNATURES.items():
        _check(folder / name, signature)


def write_report(
    document: Document, folder: Path, *, png: bool = False, result: bool = False
) -> Path:
    """Write index.html, summary.md, series.csv and, if asked, charts/ and result.json.

    Returns the page.
    """
    from sim.report.exports import to_csv, to_markdown, trials_to_csv
    from sim.report.sections import page_of

    page = page_of(document)
    beside = {"summary.md": to_markdown(page), "series.csv": to_csv(document)}
    if result:
        beside["result.json"] = document.to_json()
    if document.exploration:
        beside["trials.csv"] = trials_to_csv(document.exploration)
    written, older = write_page(page, folder, beside, png=png), folder / "trials.csv"
    if not document.exploration and _is_ours(older, _SIGNATURES["trials.csv"]):
        older.unlink()
    return written


def write_page(
    page: Page, folder: Path, beside: dict[str, str] | None = None, *, png: bool = False
) -> Path:
    """Everything is drawn before anything is written. Our older pictures are removed."""
    from sim.report.html import to_html

    texts = {**(beside or {}), "index.html": to_html(page)}
    pictures = _pictures(page) if png else {}
    for name in texts:
        _check(folder / name, _SIGNATURES[name])
    for name in pictures:
        _check(folder / "charts" / name, _picture_signature(name).encode())
    write_together(
        {folder / "charts" / name: picture for name, picture in pictures.items()}
        | {folder / name: text.encode() for name, text in texts.items()}
    )
    for path in (folder / "charts").glob("*.png"):
        if path.name not in pictures and _is_ours(path, _picture_signature(path.name).encode()):
            path.unlink()
    return folder / "index.html"


def _pictures(page: Page) -> dict[str, bytes]:
    from dataclasses import replace

    from sim.report.drawing import drawing, to_png

    pictures = {}
    with drawing():
        for number, (label, chart) in enumerate(page.charts(), 1):
            title = f"{label}: {chart.title}" if label else chart.title
            words = "-".join(re.findall(r"\w+", title.lower()))[:50]
            name = f"{number:02}-{words}.png"
            pictures[name] = to_png(replace(chart, title=title), _picture_signature(name))
    return pictures


def _picture_signature(name: str) -> str:
    """It names the file, so that a copy that the user keeps under another name is theirs."""
    return f"Windtunnel {name!a}"


def _is_ours(path: Path, signature: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return signature in file.read(1024)


def _check(path: Path, signature: bytes) -> None:
    if path.exists() and not _is_ours(path, signature):
        raise InputError(
            f"{path} is not from Windtunnel, and the report would replace it. "
            "Move it, or name another folder with --out."
        )
