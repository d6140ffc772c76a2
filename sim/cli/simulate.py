"""The commands that answer a question about a scenario with a result.json."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sim.cli.options import VariantName, simulating

if TYPE_CHECKING:
    from sim.experiments.study import Study
    from sim.results.document import Document

Old = Annotated[Path, typer.Argument(metavar="OLD", help="The scenario before the change.")]
_VARY = typer.Option(
    "--vary",
    metavar="PATH=VALUES",
    help="Such as app.nodes=2..16. Also 2..16:2, 1..64:x2, 100/s..900/s or lru,lfu. Repeats.",
)


@simulating
def run(study: "Study", variant: VariantName = "base") -> "Document":
    """Run one variant, judge its SLOs and write a report."""
    return study.run(variant).document


@simulating
def compare(study: "Study") -> "Document":
    """Run every variant on the same traffic and rank them."""
    return study.compare().document


@simulating
def sweep(
    study: "Study", vary: Annotated[list[str], _VARY], variant: VariantName = "base"
) -> "Document":
    """Run every combination of some settings' values."""
    from sim.experiments.grid import parse_vary
    from sim.experiments.sweep import run_sweep

    return run_sweep(study, parse_vary(vary), variant).document


@simulating
def size(
    study: "Study",
    vary: Annotated[list[str] | None, _VARY] = None,
    one_down: Annotated[
        bool,
        typer.Option("--one-down", help="Must also pass without any one node of what is sized."),
    ] = False,
    zone_down: Annotated[
        bool, typer.Option("--zone-down", help="Must also pass without any one zone.")
    ] = False,
    headroom: Annotated[
        str, typer.Option(metavar="SHARE", help="Must also pass with this much more load.")
    ] = "0%",
    variant: VariantName = "base",
) -> "Document":
    """Find the cheapest fleet, or the cheapest of some settings, that meets every SLO."""
    from sim.experiments.grid import parse_vary
    from sim.experiments.size import run_size
    from sim.experiments.sizing.margins import Margins

    margins = Margins.of(one_down, zone_down, headroom)
    return run_size(study, parse_vary(vary) if vary else None, variant, margins).document


@simulating
def limit(
    study: "Study",
    up_to: Annotated[
        float | None,
        typer.Option(metavar="TIMES", help="Look no further than this multiple of the load."),
    ] = None,
    variant: VariantName = "base",
) -> "Document":
    """Find the highest load that meets every SLO."""
    from sim.experiments.limit import LoadSearch

    return LoadSearch(study, variant, up_to).answer().document


@simulating
def advise(study: "Study", variant: VariantName = "base") -> "Document":
    """Find the bottleneck, simulate remedies and rank them."""
    from sim.experiments.advise import Adviser

    return Adviser(study, variant).answer().document


@simulating
def chaos(
    study: "Study",
    faults: Annotated[int, typer.Option(metavar="1|2", help="2 also tries pairs.")] = 1,
    budget: Annotated[
        int | None,
        typer.Option(metavar="N", help="Pairs to try.", show_default="a fifth, up to 200"),
    ] = None,
    length: Annotated[
        str | None,
        typer.Option("--for", metavar="TIME", help="How long each fault lasts.", show_default="5s"),
    ] = None,
    variant: VariantName = "base",
) -> "Document":
    """Search for faults that leave it down for good, or its data wrong."""
    from sim.experiments.chaos import search_faults

    return search_faults(study, variant, faults, budget, length).document


@partial(simulating, file_is=Old)
def diff(
    study: "Study",
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The scenario after it.")],
    tolerance: Annotated[
        str, typer.Option(metavar="SHARE", help="How much worse an SLO's metric may get.")
    ] = "10%",
    variant: VariantName = "base",
) -> "Document":
    """Judge a change: run two files on the same traffic."""
    from sim.experiments.diff import judge_change

    return judge_change(study, new, variant, tolerance).document
