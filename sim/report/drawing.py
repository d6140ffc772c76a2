"""Charts, drawn by Matplotlib as SVG for the page and as PNG.

A plot is drawn once, at one width. In the page its lines stretch to the screen, while its text
and markers keep their size.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from xml.etree import ElementTree

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D

from sim.report.axes import MARGIN, PHONE_WIDTH, WIDTH, box, set_scale, write
from sim.report.blocks import Bars, Chart, Plot
from sim.report.style import FONT_SIZE, GRID, INK, MUTED, RULE, shorten, text_width

GRAIN = 4
"""A path's points are whole numbers, of which so many make a pixel."""
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none", "font.size": FONT_SIZE, "text.parse_math": False, "text.color": INK,
    "axes.edgecolor": RULE, "axes.facecolor": "none", "axes.linewidth": 1, "axes.titley": 1,
    "axes.spines.left": False, "axes.spines.right": False, "axes.spines.top": False,
    "axes.grid": True, "axes.grid.axis": "y", "axes.axisbelow": True,
    "grid.color": GRID, "grid.linewidth": 1, "lines.solid_capstyle": "butt",
    "lines.scale_dashes": False, "lines.markersize": 9, "path.snap": False,
    "xtick.color": RULE, "xtick.labelcolor": MUTED, "ytick.labelcolor": MUTED, "ytick.left": False,
}  # fmt: skip
_EAST_ASIAN_FONTS = (
    "Noto Sans CJK JP", "Noto Sans JP", "Hiragino Sans", "Yu Gothic", "Meiryo", "IPAexGothic",
    "IPAGothic", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS", "Droid Sans Fallback",
)  # fmt: skip
_KEPT_STYLE = re.compile(
    r"(fill|opacity|text-anchor|stroke(?:-width|-opacity|-dasharray)?): ([^;]*)"
)
_LINK = "{http://www.w3.org/1999/xlink}href"


@contextmanager
def drawing() -> Iterator[Axes]:
    """Charts are drawn inside this, which sets the user's own Matplotlib style aside.

    One set of axes serves all of a page's plots, since new ticks take longer than all the rest.
    """
    installed = {font.name for font in fontManager.ttflist}
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        fallbacks = [name for name in _EAST_ASIAN_FONTS if name in installed]
        matplotlib.rcParams.update(_STYLE | {"font.family": ["DejaVu Sans", *fallbacks[:2]]})
        # A browser finds its own fonts, and a PNG shows a box for a missing letter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure(dpi=72, frameon=False).add_axes((0, 0, 1, 1))


def draw(plot: Plot, axes: Axes, left: float = 0, bottom: float = 0) -> None:
    """In place of what the axes held, with the foot so many pixels from the figure's corner."""
    for artist in [*axes.lines, *axes.patches, *axes.texts, *axes.images]:
        artist.remove()
    width, height = axes.figure.bbox.size
    bottom += plot.foot
    axes.set_position((left / width, bottom / height, WIDTH / width, plot.height / height))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_label_coords(0, 0)  # Or Matplotlib measures every tick to place an empty label.
    plot.draw(axes)
    for artist in axes.get_children():
        artist.set_clip_on(False)
    _thin_out(axes, plot.gutter)


def _thin_out(axes: Axes, gutter: float) -> None:
    """Hides each text that would meet an earlier one, and marks those that would on a phone."""
    ticks = axes.xaxis.get_major_ticks()
    for tick in ticks:
        tick.label1.set_gid("")
    places = np.c_[axes.xaxis.get_majorticklocs(), np.full(len(ticks), axes.get_ylim()[0])]
    labels = axes.xaxis.get_major_formatter().format_ticks(list(places[:, 0]))
    xs = (axes.transData - axes.transAxes).transform(places)[:, 0]
    texts = [(t.label1, words, x, -14.0) for t, words, x in zip(ticks, labels, xs, strict=True)]
    tall = axes.bbox.height
    texts += [(t, t.get_text(), (at := t.get_position())[0], at[1] * tall) for t in axes.texts]
    taken: dict[float, list[tuple[float, float, float]]] = {WIDTH: [], PHONE_WIDTH: []}
    for text, words, x, y in texts:
        fits, length = list[bool](), text_width(words)
        anchor = ("left", "center", "right").index(text.get_horizontalalignment())
        for width, others in taken.items():
            room = width if width == WIDTH else width + Plot.gutter - gutter
            end = (start := x * room - length * anchor / 2) + length
            clear = all(a > end + 3 or b < start - 3 or abs(y - c) > 11 for a, b, c in others)
            fits.append(all(fits) and clear and start >= -gutter and end <= room + MARGIN + 2)
            others += [(start, end, y)] if fits[-1] else []
        text.set_visible(fits[0])
        if not fits[1]:
            text.set_gid(f"{text.get_gid() or ''} roomy")


class _BrowserRenderer(RendererSVG):
    """The browser sets the text, so Matplotlib is spared measuring it."""

    def get_text_width_height_descent(self, *_: Any, **__: Any) -> tuple[float, float, float]:
        return 0, FONT_SIZE, 0.2 * FONT_SIZE


def to_svg(plot: Plot, axes: Axes) -> Markup:
    """An element as wide as the axes, whose labels reach out into the gutter."""
    height = plot.head + plot.height + plot.foot
    assert isinstance(axes.figure, Figure)
    axes.figure.set_size_inches(WIDTH / 72, height / 72)
    draw(plot, axes)
    written = io.StringIO()
    renderer: Any = _BrowserRenderer(WIDTH, height, written)  # type: ignore[no-untyped-call]
    axes.draw(renderer)
    renderer.finalize()
    root = ElementTree.fromstring(re.sub("[\ufffe\uffff]", "\ufffd", written.getvalue()))
    shapes = {f"#{each.get('id')}": each.get("d", "") for each in root.iterfind(".//{*}defs/*")}
    stretched, fixed = [], []
    for tag, element, group in _marks(root, ""):
        style = dict(_KEPT_STYLE.findall(element.get("style", "")))
        style |= {"class": group} if group else {}
        if tag == "path":
            stretched.append(_tag(tag, style | {"d": _path(element.attrib["d"])}))
        elif tag == "image":
            own = {name: element.attrib[name] for name in ("width", "height")}
            own["transform"] = f"scale({GRAIN}) {element.attrib['transform']}"
            stretched.append(_tag(tag, own | {"href": "".join(element.attrib[_LINK].split())}))
        else:
            x, y = float(element.attrib["x"]), float(element.attrib["y"])
            style |= {"x": f"{x:.0f}" if x < 0 else f"{x / WIDTH:.2%}", "y": f"{y:.1f}"}
            if tag == "text":
                fixed.append(_tag(tag, style, element.text or ""))
            else:
                shape = re.sub(r"(?<=\.\d)\d+|\n", "", shapes[element.attrib[_LINK]])
                fixed.append(_tag("svg", style, _tag("path", {"d": shape})))
    inner = {"viewBox": f"0 0 {GRAIN * WIDTH} {GRAIN * height:g}", "preserveAspectRatio": "none"}
    lines = _tag("svg", inner, Markup().join(stretched))
    return _tag("svg", {"height": f"{height:g}"}, Markup().join([lines, *fixed]))


def _marks(
    parent: ElementTree.Element, group: str
) -> Iterator[tuple[str, ElementTree.Element, str]]:
    """Each with the `gid` of its artist. Those that Matplotlib makes up have an underscore."""
    for element in parent:
        tag, name = element.tag.partition("}")[2], element.get("id", "_")
        if tag == "g":
            yield from _marks(element, group if "_" in name else name.strip())
        elif tag in ("text", "use", "image") or element.get("d"):
            yield tag, element, group


def _tag(name: str, attributes: dict[str, str], content: str = "") -> Markup:
    """Only `content` may be a user's text."""
    written = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{Markup.escape(content)}</{name}>")


def _path(absolute: str) -> str:
    """Straight lines, as steps from point to point, which take a fifth of the room."""
    pieces = []
    for piece in absolute.split("M")[1:]:
        points = np.array(piece.replace("L", "").replace("z", "").split(), float).reshape(-1, 2)
        steps = np.diff((GRAIN * points).round().astype(int), axis=0, prepend=0).ravel().tolist()
        rest = " ".join(map(str, steps[2:])).replace(" -", "-")
        pieces.append(f"M{steps[0]} {steps[1]}" + f"l{rest}" * bool(rest) + "z" * ("z" in piece))
    return "".join(pieces)


def to_png(chart: Chart | Bars, signature: str) -> bytes:
    """The chart with its title, legend and note. `signature` goes into the file's metadata."""
    plots = chart.plots if isinstance(chart, Chart) else [_bar_plot(chart)]
    left = max(plot.gutter for plot in plots) + 8
    width = left + WIDTH + MARGIN
    labels = [shorten(look.label, WIDTH) for look in chart.legend]
    columns = max(1, int(WIDTH // (max(map(text_width, labels), default=0) + 40)))
    note = textwrap.wrap(chart.note, 105)
    heights = [plot.head + plot.height + plot.foot + 16 * bool(plot.look) for plot in plots]
    bottom = sum(heights) + 14 * len(note) + 12
    height = bottom + 36 + 18 * -(-len(labels) // columns)
    figure = Figure((width / 72, height / 72), dpi=72)
    title = shorten(chart.title, width - 2 * MARGIN, 16)
    figure.text(MARGIN / width, 1 - 24 / height, title, size=14, weight="bold")
    figure.text(MARGIN / width, 8 / height, "\n".join(note), color=MUTED, va="bottom")
    handles = [
        Line2D([], [], color=e.colour, marker=e.marker or "s" * e.filled, linewidth=2.5)
        for e in chart.legend
    ]
    for handle, look in zip(handles, chart.legend, strict=True):
        handle.set_linestyle("" if look.marker or look.filled else (0, look.dashes))
    corner = (MARGIN / width, 1 - 30 / height)
    style: dict[str, Any] = {"loc": "upper left", "frameon": False, "borderaxespad": 0}
    figure.legend(handles, labels, bbox_to_anchor=corner, ncols=columns, **style)
    for plot, tall in zip(plots, heights, strict=True):
        if plot.look:
            name = shorten(plot.look.label, WIDTH, 13)
            figure.text(left / width, (bottom - 14) / height, name, weight="bold")
        bottom -= tall
        draw(plot, figure.add_axes((0, 0, 1, 1)), left, bottom)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=144, metadata={"Software": signature})
    return image.getvalue()


def _bar_plot(chart: Bars) -> Plot:
    row = 1 / len(chart.bars)

    def bars(axes: Axes) -> None:
        set_scale(axes.xaxis, 0, chart.longest)
        set_scale(axes.yaxis, 0, 1)
        for index, bar in enumerate(chart.bars):
            top = 1 - index * row
            words = f"{'· ' * bar.depth}{bar.label} {bar.detail}".strip() + f": {bar.figure}"
            write(axes, 0, top - 0.3 * row, shorten(words, WIDTH), INK)
            for start, end, look in bar.parts:
                span = (start, max(end, start + chart.longest / WIDTH))
                box(axes, span, (top - 0.9 * row, top - 0.6 * row), look.colour)

    return Plot(bars, height=28 / row, head=0, foot=4, gutter=8)
