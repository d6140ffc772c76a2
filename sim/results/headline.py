"""The sentence that says which design is best, and by what. It follows the order of `score`."""

from collections.abc import Iterator, Sequence

from sim.results.comparison import difference, slo_difference
from sim.results.document import Judgement
from sim.results.result import Result
from sim.results.score import least_served, unserved
from sim.results.verdicts import slo_ratio
from sim.results.wording import bare_value, plural, some_of, with_interval
from sim.scenario.design import Design
from sim.units import format_duration


def describe_ranking(ranking: Sequence[Result]) -> str:
    """Of variants, the best first."""
    best, *rest = ranking
    if not rest:
        return best.summary
    # A variant can meet its SLOs and yet fail.
    also = " without overload" * any(
        not each.passed and all(slo.verdict == "pass" for slo in each.slos) for each in ranking
    )
    if not any(each.passed for each in ranking):
        return f"No variant meets every SLO{also}. The closest: {best.summary}"
    rivals = [each for each in rest if each.verdict == best.verdict]
    if not rivals:
        return f"Only {best.summary.removesuffix('.')}{also}."
    # A variant that costs more may well be faster than the best.
    peers = [
        e for e in rivals if not best.verdict or difference(best, e, "cost").finding != "better"
    ]
    names = [each.label for each in (best, *peers)]
    return describe_lead(best, peers, names, 1 + len(rivals), "variant", also)


def describe_faults(ranking: Sequence[Result]) -> str:
    """Of variants that differ only in their faults, the best first."""
    worst, opening = ranking[-1], "The variants differ only in their faults"
    if worst.overloaded or not worst.passed:
        return f"{opening}. The worst: {worst.summary}"
    verdicts = "all meet every SLO" if worst.verdict else "there are no SLOs"
    served = with_interval(worst["availability"])
    return f"{opening}, and {verdicts}. {worst.label} ranks last, and serves {served}."


def describe_lead(
    best: Result,
    rivals: Sequence[Result],
    peers: Sequence[str],
    count: int,
    noun: str,
    also: str = "",
) -> str:
    """`count` designs pass. `peers` are those that cost no more than the best, itself first.

    A claim must hold against all the `rivals`, which are the closest of those.
    """
    lead = next(_leads(best, rivals), None) if peers[1:] or not best.verdict else None
    unclear = "one run cannot tell" if best.runs == 1 else "nothing clearly tells"
    if not best.verdict:
        told = f"{best.label} {lead}" if lead else f"{unclear} which {noun} is best"
        return f"There are no SLOs, and {told}."
    opening = f"Of the {plural(count, noun)} that meet every SLO{also}"
    if len(peers) == count and lead:
        return f"{opening}, {best.label} {lead}."
    if len(peers) == count:
        return f"{some_of(peers)} meet every SLO{also}, and {unclear} which is best."
    cheapest = f"{some_of(peers)} {'are' if peers[1:] else 'is'} the cheapest"
    then = f", and of those {best.label} {lead}" if lead else ""
    told = f"{opening}, {cheapest}, at {bare_value(best['cost'])}{then}."
    return f"{told} {describe_unpriced(best.design)}".strip()


def describe_unpriced(design: Design) -> str:
    """What a cost leaves out. Empty where that is nothing."""
    if not (unpriced := design.unpriced()):
        return ""
    count = len(unpriced) + len(design.priced)
    most = f"{len(unpriced)} of {count} components, which have no price"
    left_out = most if 2 * len(unpriced) > count else "what has no price"
    return f"The cost leaves out {left_out}: {some_of(unpriced)}."


def _leads(best: Result, rivals: Sequence[Result]) -> Iterator[str]:
    """What the best clearly has over all its rivals. It stops at what ranks them but is unclear."""

    def on_the_whole(name: str, claim: str) -> Iterator[str]:
        shared = all(each.design.metric(name) for each in rivals)
        if shared and {difference(best, each, name).finding for each in rivals} == {"better"}:
            yield f"has the {claim}: {with_interval(best[name])}"

    availability = least_served(best)
    most_served = on_the_whole(availability, f"highest {availability} over the whole run")
    if not best.verdict and best["p99"].state == "ok":
        yield from on_the_whole("p99", "lowest p99")
    if all(unserved(best) < unserved(each) for each in rivals):
        yield from most_served
    shared = [s for s in best.slos if all(s.slo in (o.slo for o in e.slos) for e in rivals)]
    tightest = {slo.slo: slo_ratio(slo) for each in rivals[:1] for slo in each.slos}
    # The SLOs that are closest to their limits come first, as they decide the ranking.
    for slo in sorted(shared, key=lambda s: -max(slo_ratio(s), tightest.get(s.slo, 0))):
        findings = {slo_difference(best, each, slo.slo).finding for each in rivals}
        if findings == {"better"}:
            extreme = "highest" if slo.comparison[0] == ">" else "lowest"
            yield f"has the {extreme} {slo.metric}{_when(slo, best)}: {with_interval(slo)}"
        if findings != {"same"}:
            return
    yield from most_served


def _when(slo: Judgement, result: Result) -> str:
    """Such as ` in its worst 5s`. Empty for an SLO on the whole run."""
    text = f" in its worst {format_duration(slo.every)}" if slo.every else ""
    whole = slo.during == (result.design.warmup, result.design.duration)
    return text if whole else "{} from {:g}s to {:g}s".format(text, *slo.during)
