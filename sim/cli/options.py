"""What the commands have in common: their options, progress and output."""

import inspect
import json
import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim.errors import InputError
from sim.text import printable

if TYPE_CHECKING:
    from sim.experiments.study import Study
    from sim.results.document import Document

File = Annotated[Path, typer.Argument(metavar="FILE", help="A scenario file.")]
VariantName = Annotated[str, typer.Option("--variant", metavar="NAME", help="One of its variants.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change a setting, such as app.nodes=8."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="Load your own Python code first. May repeat."),
]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where the report goes.", show_default="reports/<stem>/"),
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write no files.")]
Png = Annotated[bool, typer.Option("--png", help="Also write each chart as a PNG, in charts/.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]
Seed = Annotated[int | None, typer.Option(metavar="N", help="In place of the file's.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", help="Processes to use.", show_default="all cores")
]
_SEARCHES = ("size", "limit", "advise", "chaos")
"""Commands that choose their next runs from the last ones."""


@dataclass(frozen=True)
class Shared:
    """Each field is an option of every command that simulates."""

    file: File
    assignments: Assignments = None
    plugins: Plugins = None
    runs: Annotated[
        str | None, typer.Option(metavar="N|auto", help="Independent runs of each design.")
    ] = None
    seed: Seed = None
    jobs: Jobs = None
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send the runs to this Dask scheduler.")
    ] = None
    out: Out = None
    no_report: NoReport = False
    png: Png = False
    as_json: Annotated[bool, typer.Option("--json", help="Print result.json and nothing else.")] = (
        False
    )


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from sim.scenario import parse_assignment

    return dict(map(parse_assignment, assignments or ()))


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    typer.echo("\n".join(map(printable, lines)), err=err)


def print_json(data: dict[str, Any]) -> None:
    typer.echo(json.dumps({"format": 1, **data}, indent=2))


def noted(notes: Iterable[str]) -> list[str]:
    return [f"Note: {note}" for note in notes]


def announce(page: Path, *, as_json: bool = False) -> None:
    """Say where the report is: on standard error, if standard output holds JSON."""
    print_lines([f"Report: {page}"], err=as_json)


def simulating(command: Callable[..., "Document"], file_is: Any = File) -> Callable[..., None]:
    """Make a command of a function that takes a `Study` and its own options, and answers."""
    shared = inspect.signature(Shared).parameters
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def wrapper(**given: Any) -> None:
        options = Shared(**{name: given.pop(name) for name in shared})
        _carry_out(command.__name__, options, lambda study: command(study, **given))

    file, *rest = shared.values()
    file = file.replace(annotation=file_is)
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (file, *own, *rest)]
    vars(wrapper)["__signature__"] = inspect.Signature(parameters)
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _carry_out(name: str, options: Shared, answer: Callable[["Study"], "Document"]) -> None:
    from sim.cli.progress import showing_progress
    from sim.experiments.study import Study
    from sim.report.output import write_report
    from sim.report.terminal import print_summary

    folder = options.out or Path("reports", options.file.stem.strip(".") or "scenario")
    runs: Any = options.runs
    with suppress(ValueError):
        runs = runs and int(runs)
    if options.cluster:
        logging.disable(logging.ERROR)  # Dask logs a traceback for what we report in one line.
    # The report is written while the runs are still saved, so that a full disk loses none.
    with (
        redirect_stdout(sys.stderr if options.as_json else sys.stdout),  # Plugins may print.
        Study(
            options.file,
            set=overrides_of(options.assignments),
            runs=runs,
            seed=options.seed,
            jobs=options.jobs,
            cluster=options.cluster,
            plugins=options.plugins,
        ) as study,
        showing_progress(study.runner, is_search=name in _SEARCHES),
    ):
        if not options.no_report:
            _check_writable(folder)
        document = answer(study)
        if not options.no_report:
            page = write_report(document, folder, png=options.png, result=True)
    if options.as_json:
        typer.echo(document.to_json().encode(), nl=False)
    else:
        print_summary(document)
    if not options.no_report:
        announce(page, as_json=options.as_json)
    raise typer.Exit(0 if document.passed else 1)


def _check_writable(folder: Path) -> None:
    """Before the simulation, not after it."""
    from sim.report.output import check_folder

    existing = next(each for each in (folder, *folder.parents) if each.exists())
    try:
        TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report there ({error.strerror}). Use --out or --no-report."
        ) from None
    check_folder(folder)
