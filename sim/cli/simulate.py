"""`sim run` and `sim compare`."""

from typing import TYPE_CHECKING

from sim.cli.options import VariantName, simulating

if TYPE_CHECKING:
    from sim.experiments.study import Study
    from sim.results.document import Document


@simulating
def run(study: "Study", variant: VariantName = "base") -> "Document":
    """Run one variant, judge its SLOs and write a report."""
    return study.run(variant).document


@simulating
def compare(study: "Study") -> "Document":
    """Run every variant on the same traffic and rank them."""
    return study.compare().document
