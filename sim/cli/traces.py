"""`sim import` and `sim verify`."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.cli.options import (
    Assignments,
    File,
    Jobs,
    Json,
    NoReport,
    Out,
    Plugins,
    Png,
    Seed,
    VariantName,
    announce,
    noted,
    overrides_of,
    print_json,
    print_lines,
)
from sim.errors import InputError

if TYPE_CHECKING:
    from sim.experiments.importing import Imported

_MOST_LISTED = 10


def import_(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="Traces as OTLP, Jaeger or Zipkin JSON, and Kubernetes and Istio manifests.",
        ),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="In place of standard output.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="PATH=VALUE", help="A fact about the traced system."),
    ] = None,
    cpu: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=640m", help="A service's mean use of CPU, on all its nodes."),
    ] = None,
    report: Out = None,
    no_report: NoReport = False,
    jobs: Jobs = None,
    png: Png = False,
    as_json: Json = False,
) -> None:
    """Write a scenario from a real system's traces and manifests, and check it against them."""
    from sim.experiments.importing import check_replaceable, import_traces
    from sim.report.output import check_folder, write_page
    from sim.report.verification import import_page

    if odd := [each for each in cpu or () if "=" not in each]:
        raise InputError(f'--cpu "{odd[0]}" is not NAME=AMOUNT, such as cart=640m.')
    folder = report or Path("reports", f"{out.stem.strip('.')}-import" if out else "import")
    if out:
        check_replaceable(out)
    if not no_report:
        check_folder(folder)
    use = {name.strip(): cores.strip() for name, _, cores in (e.rpartition("=") for e in cpu or ())}
    found = import_traces(files, set=overrides_of(assignments), cpu=use, jobs=jobs)
    if out:
        found.write(out)
    if as_json:
        print_json(found.to_data())
    else:
        typer.echo(b"" if out else found.text.encode(), nl=False)
        print_lines(_import_lines(found, out), err=not out)
    if not no_report:
        page = import_page(found.check, found.about, found.text, found.assumptions, found.unused)
        announce(write_page(page, folder, png=png), as_json=as_json or not out)


def verify(
    file: File,
    traces: Annotated[
        list[Path], typer.Argument(metavar="TRACES...", help="As OTLP, Jaeger or Zipkin JSON.")
    ],
    tolerance: Annotated[str, typer.Option(metavar="SHARE", help="For each figure.")] = "20%",
    sampled: Annotated[
        str | None, typer.Option(metavar="SHARE", help="Of all requests, that the traces hold.")
    ] = None,
    variant: VariantName = "base",
    assignments: Assignments = None,
    plugins: Plugins = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Of the scenario.")] = None,
    seed: Seed = None,
    jobs: Jobs = None,
    out: Out = None,
    no_report: NoReport = False,
    png: Png = False,
    as_json: Json = False,
) -> None:
    """Play traced requests through a scenario. Exit with 1 if it is too far from the traces."""
    from sim.experiments import verify as experiment
    from sim.report.exports import to_markdown
    from sim.report.output import check_folder, write_page
    from sim.report.verification import verification_lines, verification_page

    folder = out or Path("reports", f"{file.stem.strip('.')}-verify")
    if not no_report:
        check_folder(folder)
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # Plugins may print.
        found = experiment.verify(
            file, traces, variant, tolerance=tolerance, sampled=sampled,
            set=overrides_of(assignments), plugins=plugins, runs=runs, seed=seed, jobs=jobs,
        )  # fmt: skip
    if as_json:
        print_json(found.to_data())
    else:
        print_lines([*verification_lines(found), *noted(found.notes)])
    if not no_report:
        page = verification_page(found, f"{file.name} against its traces")
        written = write_page(page, folder, {"summary.md": to_markdown(page)}, png=png)
        announce(written, as_json=as_json)
    raise typer.Exit(0 if found.passed else 1)


def _import_lines(found: "Imported", out: Path | None) -> Iterator[str]:
    from sim.report.verification import verification_lines

    yield f"{f'Wrote {out}' if out else 'Imported'} from {found.about}."
    yield from verification_lines(found.check)
    assumed = [f"{each.text} {each.settle}".strip() for each in found.assumptions]
    for title, items in (("Assumed, most important first", assumed), ("Not used", found.unused)):
        yield from ["", f"{title}:", *(f"- {each}" for each in items[:_MOST_LISTED])] * bool(items)
        if more := items[_MOST_LISTED:]:
            yield f"The report and --json have {len(more)} more."
    yield from noted(found.notes)
