"""`size`: the cheapest design that passes."""

from typing import Unpack

from sim.experiments.findings import Findings
from sim.experiments.grid import Vary
from sim.experiments.sizing.fleet import FleetSizing
from sim.experiments.sizing.margins import Margins
from sim.experiments.sizing.ranges import RangeSizing
from sim.experiments.study import Options, Source, Study


def size(
    scenario: Source,
    vary: Vary | None = None,
    variant: str = "base",
    *,
    one_down: bool = False,
    zone_down: bool = False,
    headroom: float | str = 0,
    **options: Unpack[Options],
) -> Findings:
    """Find the cheapest values of `vary` that pass or, without it, the nodes of every priced app.

    They must also pass without any one node, without any one zone, or with `headroom` more load.
    """
    with Study(scenario, **options) as study:
        return run_size(study, vary, variant, Margins.of(one_down, zone_down, headroom))


def run_size(study: Study, vary: Vary | None, variant: str, margins: Margins) -> Findings:
    if vary is None:
        return FleetSizing(study, variant, margins).answer()
    return RangeSizing(study, variant, margins, vary).answer()
