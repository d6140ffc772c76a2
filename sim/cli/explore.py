"""`sim sweep`, `sim size`, `sim limit` and `sim advise`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sim.cli.options import VariantName, simulating

if TYPE_CHECKING:
    from sim.experiments.study import Study
    from sim.results.document import Document

Varied = Annotated[
    list[str],
    typer.Option(
        "--vary",
        metavar="PATH=VALUES",
        help="Such as app.nodes=2..16. Also 2..16:2, 1..64:x2, 100/s..900/s or lru,lfu. Repeats.",
    ),
]


@simulating
def sweep(study: "Study", vary: Varied, variant: VariantName = "base") -> "Document":
    """Run every combination of some settings' values."""
    from sim.experiments.grid import parse_vary
    from sim.experiments.sweep import run_sweep

    return run_sweep(study, parse_vary(vary), variant).document


@simulating
def size(
    study: "Study",
    vary: Varied,
    one_down: Annotated[
        bool,
        typer.Option("--one-down", help="Must also pass without one node of a varied component."),
    ] = False,
    variant: VariantName = "base",
) -> "Document":
    """Find the cheapest setting that meets every SLO."""
    from sim.experiments.grid import parse_vary
    from sim.experiments.size import Sizing

    return Sizing(study, parse_vary(vary), variant, one_down).answer().document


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
