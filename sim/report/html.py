"""A page as one HTML file that loads nothing, and runs no script but its own."""

import base64
import hashlib
import re
from collections.abc import Sequence
from importlib.resources import files
from itertools import count
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sim.report import style
from sim.report.axes import MARGIN, WIDTH, shares
from sim.report.blocks import Page, Plot
from sim.report.diagram import LEAST_SCALE
from sim.report.drawing import drawing, to_svg
from sim.text import printable, printable_lines

_MOST_BYTES = 2_000_000
_FIRST_CODE = 0x100


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable_lines(value)
    return value


class _Readouts:
    """What the script shows. Charts share most of their lists, and lines most of their texts."""

    def __init__(self) -> None:
        self.lists: dict[tuple[Any, ...], int] = {}
        self.plots: list[dict[str, Any]] = []

    def _once(self, values: Sequence[Any]) -> int:
        return self.lists.setdefault(tuple(values), len(self.lists))

    def add(self, plot: Plot, xs: np.ndarray, ys: np.ndarray) -> int:
        """A row is a string with a character for each place, whose code picks one of `texts`."""
        assert plot.readout
        texts = dict.fromkeys(text for _, row in plot.readout.rows for text in row)
        codes = {text: chr(code) for code, text in enumerate(texts, _FIRST_CODE)}
        self.plots.append(
            {
                "xs": self._once(xs.round(4).tolist()),
                "ys": self._once((plot.head + plot.height * (1 - ys)).round().tolist()),
                "headings": self._once(plot.readout.headings),
                "texts": list(texts),
                "rows": ["".join(map(codes.__getitem__, row)) for _, row in plot.readout.rows],
            }
        )
        return len(self.plots) - 1


def to_html(page: Page) -> str:
    """A page that would be too large keeps only the tabs that paper gets."""
    whole = _render(page, lean=False)
    return whole if len(whole.encode()) < _MOST_BYTES else _render(page, lean=True)


def _render(page: Page, lean: bool) -> str:
    templates = Environment(
        loader=PackageLoader("sim.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    script = files("sim.report").joinpath("templates/page.js").read_text("utf-8")
    readouts = _Readouts()
    with drawing() as axes:

        def draw(plot: Plot) -> tuple[Markup, int | None]:
            svg = to_svg(plot, axes)
            if not plot.readout:
                return svg, None
            ys = np.array(plot.readout.ys, float)
            ys = np.where(np.isinf(ys), 1 + 17 / plot.height, np.nan_to_num(shares(axes.yaxis, ys)))
            return svg, readouts.add(plot, shares(axes.xaxis, plot.readout.xs), ys)

        return templates.get_template("page.html").render(
            page=page,
            lean=lean,
            least_scale=LEAST_SCALE,
            style=style,
            widths={"plot": WIDTH, "margin": MARGIN},
            breakable=lambda text: Markup("<wbr>").join(
                re.split(r"(?<=[._])(?=[^\W\d])", printable(text))
            ),
            next_id=count(1).__next__,
            kind=lambda block: type(block).__name__,
            draw=draw,
            readouts=readouts,
            first_code=_FIRST_CODE,
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
