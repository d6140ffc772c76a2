"""Any two variants side by side, with their differences paired run by run."""

from collections.abc import Iterator
from itertools import permutations

from sim.report.blocks import Pairs
from sim.report.tables import USUAL, VERDICT, estimate_cell, slo_cell, verdict_cell
from sim.report.variants import ShownVariants, metric_title
from sim.results.document import Variant
from sim.results.estimates import Difference
from sim.results.pairing import Pairing
from sim.results.wording import describe_difference
from sim.scenario.metrics import CALLS, COST, find_metric


def pairs_of(charted: ShownVariants) -> Pairs:
    variants, looks = charted.variants, charted.styles
    slos = list(dict.fromkeys(slo.slo for each in variants.values() for slo in each.slos))
    asked = {name for each in variants.values() for name in each.judged_metrics}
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
        pairing = Pairing(label, other, bool(ours.overload or theirs.overload))
        texts = [describe_difference(e) for e in _differences(pairing, ours, theirs, slos, metrics)]
        differences[looks[label].group][looks[other].group] = [""] * bool(slos) + texts
    names = [VERDICT] * bool(slos) + slos + list(map(metric_title, metrics))
    note = (
        "Differences are from pairs of runs with the same seed. Each interval is 95% by itself, so"
        " among many pairs a few can look clear by chance."
    )
    base, rival = (looks[label] for label in charted.leads)
    return Pairs(names, figures, differences, (rival, base), note)


def _differences(
    pairing: Pairing, ours: Variant, theirs: Variant, slos: list[str], metrics: list[str]
) -> Iterator[Difference | None]:
    """None for what only one of them has."""
    for slo in slos:
        one, other = ours.judgement(slo), theirs.judgement(slo)
        yield pairing.on_slo(one, other) if one and other else None
    for name in metrics:
        metric = find_metric({**CALLS, **COST}, name)
        old, new = theirs.metrics.get(name), ours.metrics.get(name)
        yield pairing.on_metric(name, metric, new, old) if metric and old and new else None
