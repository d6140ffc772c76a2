"""Any two variants side by side, with their differences paired run by run."""

from itertools import permutations
from typing import TYPE_CHECKING, cast

from sim.report.blocks import Pairs
from sim.report.tables import USUAL, VERDICT, estimate_cell, slo_cell, verdict_cell
from sim.report.variants import ShownVariants, metric_title, split_metric
from sim.results.document import Variant
from sim.results.estimates import Estimate
from sim.results.wording import describe_difference
from sim.scenario.metrics import CALLS, COST, Metric, find_metric

if TYPE_CHECKING:
    from sim.results.result import Result


class _Written:
    """As much of a `Result` as pairing reads, from result.json alone."""

    def __init__(self, label: str, variant: Variant) -> None:
        self.label, self.slos, self.stopped = label, variant.slos, bool(variant.overload)
        self._metrics = variant.metrics

    def __getitem__(self, name: str) -> Estimate:
        return self._metrics[name]

    def find(self, name: str) -> tuple[str, Metric]:
        """Of a component's own metric, all that matters is whether it is a percentile."""
        scope, metric = split_metric(name)
        known = find_metric({**CALLS, **COST}, metric) or find_metric(CALLS, metric.split("_")[-1])
        return scope, known or CALLS["mean"]


def pairs_of(charted: ShownVariants) -> Pairs:
    from sim.results.comparison import difference, slo_difference

    variants, looks = charted.variants, charted.styles
    slos = list(dict.fromkeys(slo.slo for each in variants.values() for slo in each.slos))
    asked = {slo.metric for each in variants.values() for slo in each.slos if each.is_whole(slo)}
    asked |= set() if any(each.is_priced for each in variants.values()) else {"cost"}
    metrics = [name for name in (*USUAL, "cost") if name not in asked]
    figures = {
        looks[label]: [
            *[verdict_cell(each)] * bool(slos),
            *(slo_cell(each.judgement(slo)) for slo in slos),
            *(estimate_cell(each.metrics.get(name)) for name in metrics),
        ]
        for label, each in variants.items()
    }
    differences: dict[str, dict[str, list[str]]] = {looks[label].group: {} for label in variants}
    for (label, ours), (other, theirs) in permutations(variants.items(), 2):
        sides = cast("tuple[Result, Result]", (_Written(label, ours), _Written(other, theirs)))
        found = [
            *(
                ours.judgement(s) and theirs.judgement(s) and slo_difference(*sides, s)
                for s in slos
            ),
            *(n in ours.metrics and n in theirs.metrics and difference(*sides, n) for n in metrics),
        ]
        texts = [describe_difference(each) if each else "–" for each in found]
        differences[looks[label].group][looks[other].group] = [""] * bool(slos) + texts
    names = [VERDICT] * bool(slos) + slos + list(map(metric_title, metrics))
    note = (
        "Differences are from pairs of runs with the same seed. Each interval is 95% by itself, so"
        " among many pairs a few can look clear by chance."
    )
    base, rival = (looks[label] for label in charted.leads)
    return Pairs(names, figures, differences, (rival, base), note)
