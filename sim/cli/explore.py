"""`sim sweep`, `sim size`, `sim limit` and `sim advise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sim.cli.options import VariantName, simulating

if TYPE_CHECKING:
    from sim.experiments.study import Study
    from sim.results.document import Document

_VARY = typer.Option(
    "--vary",
    metavar="PATH=VALUES",
    help="Such as app.nodes=2..16. Also 2..16:2, 1..64:x2, 100/s..900/s or lru,lfu. Repeats.",
)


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
