"""A page as one HTML file that loads nothing and runs no script."""

import re
from itertools import count

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from sim.report import style
from sim.report.blocks import Page
from sim.report.canvas import NARROW, WIDE, drawing, to_svg
from sim.report.variants import MOST_DRAWN
from sim.text import printable, printable_lines


def _as_text(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable_lines(value)
    return value


def to_html(page: Page) -> str:
    templates = Environment(
        loader=PackageLoader("sim.report"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    with drawing():
        return templates.get_template("page.html").render(
            page=page,
            style=style,
            groups=range(MOST_DRAWN),
            breakable=lambda text: Markup("<wbr>").join(
                re.split(r"(?<=[._])(?=[^\W\d])", printable(text))
            ),
            next_id=count(1).__next__,
            kind=lambda block: type(block).__name__,
            wide=lambda chart: Markup(to_svg(chart, WIDE)),
            narrow=lambda chart: Markup(to_svg(chart, NARROW)),
        )
