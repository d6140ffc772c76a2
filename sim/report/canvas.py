"""Charts, drawn by Matplotlib as SVG for the page and as PNG.

Marks go straight onto a figure, in pixels from its top left. Axes, tick objects and layout
engines would take several times as long as all the rest.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.image import BboxImage
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Rectangle
from matplotlib.text import Text
from matplotlib.transforms import Affine2D, Bbox, TransformedBbox
from numpy.typing import ArrayLike

from sim.report.scales import Scale
from sim.report.style import FONT_SIZE, GRID, INK, MUTED, RULE, LineStyle, shorten, text_width
from sim.text import printable

WIDE, NARROW = 780, 360
"""A chart is drawn at both widths, so that its text is no smaller on a phone."""
GUTTER, MARGIN, FOOT = 58, 16, 24
"""The room left of, right of and below a plot."""
_EAST_ASIAN_FONTS = (
    "Noto Sans CJK JP", "Noto Sans JP", "Hiragino Sans", "Yu Gothic", "Meiryo", "IPAexGothic",
    "IPAGothic", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS", "Droid Sans Fallback",
)  # fmt: skip


class Canvas:
    """A drawing surface. Later marks cover earlier ones."""

    def __init__(self, width: float, height: float, above: float = 0, below: float = 0) -> None:
        """`above` and `below` are extra room outside the chart's own height."""
        self.width, self.height = width, height
        self.figure = Figure((width / 72, (above + height + below) / 72), dpi=72)
        to_inches = Affine2D().scale(1, -1).translate(0, height + below).scale(1 / 72)
        self._transform = to_inches + self.figure.dpi_scale_trans

    @property
    def narrow(self) -> bool:
        return self.width < WIDE

    def _add(self, artist: Artist, group: int | None = None) -> None:
        artist.set_transform(self._transform)
        artist.set_zorder(1)
        artist.set_gid(None if group is None else f"group-{group}")
        self.figure.add_artist(artist)

    def line(
        self, xs: ArrayLike, ys: ArrayLike, look: LineStyle, width: float = 1, alpha: float = 1
    ) -> None:
        """NaN breaks the line."""
        line = Line2D(
            xs, ys, color=look.colour, linewidth=width, alpha=alpha, solid_capstyle="butt"
        )
        if look.dashes:
            line.set_dashes([length / width for length in look.dashes])
        self._add(line, look.group)

    def rule(self, left: float, right: float, y: float, colour: str = GRID) -> None:
        self.line([left, right], [y, y], LineStyle("", colour))

    def box(
        self, x: float, y: float, width: float, height: float, colour: str, alpha: float = 1
    ) -> None:
        self._add(Rectangle((x, y), width, height, facecolor=colour, linewidth=0, alpha=alpha))

    def dot(self, x: float, y: float, radius: float, colour: str) -> None:
        self._add(Circle((x, y), radius, facecolor=colour, linewidth=0))

    def text(self, x: float, y: float, words: str, colour: str = MUTED, **style: Any) -> None:
        """`y` is the middle of the line. The words are never read as mathematics."""
        size = style.setdefault("size", FONT_SIZE)
        self._add(
            Text(x, y + 0.35 * size, printable(words), color=colour, parse_math=False, **style)
        )

    def image(self, x: float, y: float, width: float, height: float, pixels: np.ndarray) -> None:
        bounds = TransformedBbox(Bbox.from_bounds(x, y, width, height), self._transform)
        image = BboxImage(bounds, interpolation="nearest", zorder=1)
        image.set_data(pixels)
        self.figure.add_artist(image)


class Plot:
    """A rectangle of a canvas with a scale along each side."""

    def __init__(
        self, canvas: Canvas, across: Scale, up: Scale, top: float = 10, left: float = GUTTER
    ) -> None:
        self.canvas, self.across, self.up = canvas, across, up
        self.left, self.right = left, canvas.width - MARGIN
        self.top, self.bottom = top, canvas.height - FOOT

    def x(self, values: ArrayLike) -> Any:
        return self.left + self.across.share(values) * (self.right - self.left)

    def y(self, values: ArrayLike) -> Any:
        return self.bottom - self.up.share(values) * (self.bottom - self.top)

    def frame(self) -> None:
        """The grid and the labels of both scales."""
        canvas = self.canvas
        for value, label in self.up.ticks:
            canvas.rule(self.left, self.right, self.y(value))
            canvas.text(self.left - 7, self.y(value), label, ha="right", size=11)
        canvas.rule(self.left, self.right, self.bottom, RULE)
        for value, label in self.across.ticks:
            canvas.line([self.x(value)] * 2, [self.bottom, self.bottom + 4], LineStyle("", RULE))
            x = min(self.x(value), canvas.width - text_width(label, 11) / 2)
            canvas.text(x, self.bottom + 14, label, ha="center", size=11)

    def curve(self, xs: ArrayLike, ys: ArrayLike, look: LineStyle, width: float = 1.6) -> None:
        self.canvas.line(self.x(xs), self.y(ys), look, width)


@dataclass(frozen=True)
class Chart:
    """`draw` is called once for each width, with an empty canvas of this height."""

    title: str
    note: str
    legend: Sequence[LineStyle]
    height: float
    draw: Callable[[Canvas], None]


@contextmanager
def drawing() -> Iterator[None]:
    """Charts are rendered inside this, which sets the user's own Matplotlib style aside."""
    installed = {font.name for font in fontManager.ttflist}
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams["svg.fonttype"] = "none"
        fallbacks = [name for name in _EAST_ASIAN_FONTS if name in installed]
        matplotlib.rcParams["font.family"] = ["DejaVu Sans", *fallbacks[:2]]
        # A browser finds its own fonts, and a PNG shows a box for a missing letter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def to_svg(chart: Chart, width: float) -> str:
    """An element to put in a page. It has no ids, and its text is left to the browser."""
    canvas = Canvas(width, chart.height)
    canvas.figure.set_frameon(False)
    chart.draw(canvas)
    written = io.StringIO()
    FigureCanvasSVG(canvas.figure).print_svg(written)  # type: ignore[no-untyped-call]
    body = written.getvalue().partition("</defs>")[2]
    return f'<svg viewBox="0 0 {width} {chart.height:g}">' + re.sub(r"\s*<[^>]*>", _tidy, body)


def _tidy(match: re.Match[str]) -> str:
    tag = " ".join(match[0].split()).replace('id="group-', 'class="mark group-')
    tag = re.sub(r' id="[^"]*"|font-family: [^;"]*;? ?| transform="rotate\(-?0 [^"]*"', "", tag)
    return tag if tag.startswith("<image") else re.sub(r"(\.\d\d)\d+", r"\1", tag)


def to_png(chart: Chart, signature: str) -> bytes:
    """The chart with its title, legend and note. `signature` goes into the file's metadata."""
    places, x, row = [], float(MARGIN), 0
    for look in chart.legend:
        label = shorten(look.label, WIDE / 2)
        if x + (length := text_width(label) + 44) > WIDE:
            x, row = MARGIN, row + 1
        places.append((look, label, x, row))
        x += length
    note = textwrap.wrap(chart.note, 118)
    above = 42 + (20 * (row + 1) if places else 0)
    canvas = Canvas(WIDE, chart.height, above, 16 * len(note) + 12)
    title = shorten(chart.title, WIDE - 2 * MARGIN, 17)
    canvas.text(MARGIN, 22 - above, title, INK, size=15, weight="bold")
    for look, label, x, row in places:
        y = 46 + 20 * row - above
        canvas.line([x, x + 18], [y, y], look, 10 if look.filled else 2.5)
        canvas.text(x + 24, y, label, INK)
    for index, line in enumerate(note):
        canvas.text(MARGIN, chart.height + 12 + 16 * index, line, size=11)
    chart.draw(canvas)
    image = io.BytesIO()
    canvas.figure.savefig(image, format="png", dpi=144, metadata={"Software": signature})
    return image.getvalue()
