"""`sim report`: a result drawn again, without simulating."""

from pathlib import Path
from typing import Annotated

import typer

from sim.cli.options import Png, announce
from sim.errors import InputError


def report(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A result.json, or its folder.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where the report goes.", show_default="beside RESULT"),
    ] = None,
    png: Png = False,
) -> None:
    """Draw the report of a result.json again, without simulating."""
    from sim.report.output import write_report
    from sim.results.reading import is_as_written, read_document

    file = result / "result.json" if result.is_dir() else result
    document = read_document(file)
    try:
        page = write_report(document, out or file.parent, png=png)
    except InputError:
        raise
    except (LookupError, ValueError, ArithmeticError) as error:
        if is_as_written(file):
            raise
        raise InputError(
            f"{file}: its parts do not fit together ({error!r}). It has been edited since it was"
            " written. Run the scenario again."
        ) from None
    announce(page)
