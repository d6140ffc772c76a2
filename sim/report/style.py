"""Colours and type. Every palette here survives the common kinds of colour blindness."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sim.text import printable

PAPER, INK, MUTED, RULE, GRID = "#ffffff", "#1b2230", "#5b6472", "#aab1bc", "#e6e9ee"
SHADE, LIMIT, LIMIT_SHADE, PASS, UNSURE = "#f2f4f7", "#b3261e", "#fcefed", "#0b6e4f", "#8a5a00"
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION = (
    "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00",
)  # fmt: skip
"""Okabe and Ito's palette."""
CHARCOAL, PURPLE, BROWN, INDIGO, WINE = "#3b4250", "#7b3fbf", "#8c564b", "#332288", "#882255"
DARK = {
    PAPER: "#14181f", INK: "#e6e9ee", MUTED: "#a0a9b8", RULE: "#636d7c", GRID: "#2b323d",
    SHADE: "#1e242e", LIMIT: "#ff8a80", LIMIT_SHADE: "#3a1f1f", PASS: "#5fd0a5", UNSURE: "#f0c060",
    BLUE: "#2f8fe0", SKY: "#9ad8ff", CHARCOAL: "#d5dae3", PURPLE: "#b088ee", BROWN: "#c08e80",
    INDIGO: "#8478e8", WINE: "#c04888",
}  # fmt: skip
"""What the dark theme shows for a colour. Others suit both themes."""
LOAD = ("#fbf8ef", "#fdeab8", "#fbc069", "#e5732b", "#8f2410")
"""From idle to saturated, darker all the way, so that it also reads in grey."""
NO_LOAD, ON_LIGHT, ON_DARK = "#d3d8e0", "#111111", "#fefefe"
"""A node that is not running, and text on a load's colour, in both themes."""
DASHED, DOTTED = (5.0, 3.0), (1.5, 2.5)
FONT_SIZE = 11
MOST_DISTINCT = 5
"""Of more lines than this, only those that matter most are drawn at full strength."""
_LINES = (CHARCOAL, BLUE, ORANGE, GREEN, PINK, SKY)
_DASHED_LINES = (PURPLE, BROWN, "#999933", "#00a5b5", VERMILION, "#8d96a3")


@dataclass(frozen=True)
class LineStyle:
    """A name in a legend, and how its marks are drawn."""

    label: str
    colour: str
    dashes: tuple[float, ...] = ()
    filled: bool = False
    """An area, not a line."""
    marker: str = ""
    """A point of this Matplotlib shape, not a line."""
    group: str = ""
    """The page's class for all that belongs to it, by which the reader hides it or picks it out."""
    faint: bool = False
    """One of a crowd, which is drawn behind the lines that matter most."""


def line_styles(
    labels: Sequence[str], leads: Sequence[str] = (), kind: str = "variant"
) -> dict[str, LineStyle]:
    """A style for each of up to 12 lines. The first, the baseline, is neutral beside others."""
    colours = (*_LINES, *_DASHED_LINES) if len(labels) > 1 else (BLUE,)
    return {
        label: LineStyle(
            label,
            colours[index],
            DASHED if index >= len(_LINES) else (),
            group=f"{kind}-{index}",
            faint=len(labels) > MOST_DISTINCT and bool(leads) and label not in leads,
        )
        for index, label in enumerate(labels)
    }


def load_colours(utilization: np.ndarray) -> np.ndarray:
    """Red, green and blue bytes along a new last axis; grey where there is no data."""
    ramp = np.array([list(bytes.fromhex(colour[1:])) for colour in LOAD])
    stops = np.linspace(0, 1, len(LOAD))
    colours = np.stack([np.interp(utilization, stops, channel) for channel in ramp.T], axis=-1)
    return np.where(np.isnan(colours), list(bytes.fromhex(NO_LOAD[1:])), colours).astype(np.uint8)


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """A generous estimate, as the reader's browser chooses the font."""

    def ems(character: str) -> float:
        if unicodedata.east_asian_width(character) in "WF" or character in "MWmw%@…":
            return 1.0
        if character in " .,:;/'|ijlftr()-":
            return 0.38
        return 0.63 if character.islower() or character.isdigit() else 0.8

    return size * sum(map(ems, text))


def shorten(text: str, width: float, size: float = FONT_SIZE) -> str:
    """Cuts the middle out, because names that are alike tend to differ at their ends."""
    text = printable(text)
    if text_width(text, size) <= width:
        return text
    keep = min(len(text), int(width))
    cuts = (f"{text[: n - n // 2]}…{text[len(text) - n // 2 :]}" for n in range(keep, 0, -1))
    return next((cut for cut in cuts if text_width(cut, size) <= width), "…")
