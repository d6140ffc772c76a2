"""`advise`: simulates the remedies for what is wrong, alone and together, and ranks them."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.remedies import Remedy, remedies_for
from sim.experiments.remedies.symptoms import Symptoms
from sim.experiments.study import Options, Source, Study
from sim.results.demand import cores_of
from sim.results.document import Exploration, Trial
from sim.results.reach import holds_messages
from sim.results.result import Candidate, Result
from sim.scenario import dump_yaml
from sim.scenario.handlers import Handler
from sim.scenario.metrics import CORRECTNESS
from sim.units import format_duration, format_value

MOST_COMBINED = 4
_KEPT_IN_FULL = 3
_HARMS = {
    "stale_read_ratio": "of reads are stale",
    **{name: name.replace("_", " ") for name, metric in CORRECTNESS.items() if metric.violations},
}


def advise(scenario: Source, variant: str = "base", **options: Unpack[Options]) -> Findings:
    """Find changes that make a failing design meet its SLOs."""
    with Study(scenario, **options) as study:
        return Adviser(study, variant).answer()


@dataclass(frozen=True)
class _Attempt:
    remedies: tuple[Remedy, ...]
    result: Result


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    """One set of overrides that does what these would do in turn."""
    merged: dict[str, Any] = {}
    for layer in layers:
        replaced = tuple(f"{path}." for path in layer)
        merged = {p: v for p, v in merged.items() if not p.startswith(replaced)} | layer
    return merged


def _with(plan: tuple[Remedy, ...], new: Remedy) -> tuple[Remedy, ...]:
    """A remedy that resizes an earlier one takes its place."""
    resized = [old for old in plan if new.overrides.keys() <= old.overrides.keys()]
    overrides = _merged(*(each.overrides for each in (*resized, new)))
    return *(old for old in plan if old not in resized), replace(new, overrides=overrides)


class Adviser:
    def __init__(self, study: Study, variant: str) -> None:
        self._study, self._variant = study, variant
        trials.starting_point(study, variant, "advise")
        self._sampling = {p: v for p, v in study.overrides.items() if p in ("runs", "seed")}
        given = {p: v for p, v in study.overrides.items() if p not in self._sampling}
        self._start = _merged(study.scenario.variants[variant], given)
        self._base = study.run(variant)
        self._attempts: list[_Attempt] = []
        self._broken: list[str] = []
        self._seen = [self._base.design]

    def _candidate(self, remedies: Sequence[Remedy]) -> Candidate | None:
        """Resolved just as the pasted variant will be. None if it is invalid, or nothing new."""
        changes = _merged(self._start, *(each.overrides for each in remedies))
        try:
            design = self._study.scenario.resolve(set=changes | self._sampling)
        except InputError:
            return None
        if design in self._seen:
            return None
        self._seen.append(design)
        label = " + ".join(each.name for each in remedies)
        while label in (self._base.label, *(each.result.label for each in self._attempts)):
            label += " again"
        return Candidate(label, design, changes, self._study.command("run", set=changes))

    def _try(self, plans: Sequence[tuple[Remedy, ...]]) -> list[_Attempt]:
        valid = [(plan, made) for plan in plans if (made := self._candidate(plan))]
        # Application code may raise under a remedy, such as shards, and that ends a whole batch.
        fragile = any(isinstance(each, Handler) for each in self._base.design.walk())
        attempts = []
        for batch in [[each] for each in valid] if fragile else [valid]:
            try:
                firsts = trials.first_runs(self._study, [candidate for _, candidate in batch])
            except InputError:
                if not fragile:
                    raise
                self._broken.append(batch[0][1].label)
                continue
            for (plan, _), first in zip(batch, firsts, strict=True):
                attempts.append(_Attempt(plan, trials.complete_runs(self._study, first)))
        self._attempts += attempts
        return sorted(attempts, key=self._rank)

    def _search(self) -> None:
        """Builds on the most promising attempts, as curing one bottleneck uncovers the next."""
        leads = [_Attempt((), self._base)]
        for _ in range(MOST_COMBINED):
            plans = [_with(lead.remedies, r) for lead in leads for r in remedies_for(lead.result)]
            ranked = self._try(plans)
            if not ranked or (trials.passes(ranked[0].result) and not _piling_up(ranked[0].result)):
                break
            # The SLOs may show no gain until the second bottleneck is cured too.
            before = {lead.result.diagnosis.bottleneck for lead in leads}
            moved = [a for a in ranked[1:] if a.result.diagnosis.bottleneck not in before]
            leads = [ranked[0], *(moved or ranked[1:])[:1]]
        while self._attempts:
            best = min(self._attempts, key=self._rank)
            parts = best.remedies if trials.passes(best.result) and best.remedies[1:] else ()
            if not self._try([(*parts[:i], *parts[i + 1 :]) for i in range(len(parts))]):
                break

    def _rank(self, attempt: _Attempt) -> tuple[float, ...]:
        result, design = attempt.result, attempt.result.design
        return (
            sum(each.verdict != "pass" for each in result.slos),
            round(trials.shortfall(result), 2),
            _piling_up(result),
            float(f"{trials.cost_of(result):.3g}"),
            # Where the file gives no prices, fewer cores and parts stand in for a lower cost.
            sum(cores_of(design, name) + 1 for name in design.components),
            len(attempt.remedies),
            sum(each.bandwidth or 0 for each in design.components.values()),
            len(list(_side_effects(result, self._base))),
            sum(bool(each.assumption) for each in attempt.remedies),
            result["p99"].value,
        )

    def _trial(self, attempt: _Attempt) -> Trial:
        remedies = attempt.remedies
        trial = trials.trial_of(attempt.result, _merged(*(each.overrides for each in remedies)))
        return trial.model_copy(
            update={
                "reason": "; then ".join(dict.fromkeys(each.symptom for each in remedies)),
                "side_effects": list(_side_effects(attempt.result, self._base)),
                "assumptions": list(dict.fromkeys(r.assumption for r in remedies if r.assumption)),
            }
        )

    def answer(self) -> Findings:
        base = self._base
        if not trials.passes(base):
            self._search()
        ranked = sorted([_Attempt((), base), *self._attempts], key=self._rank)
        # The first few are shown in full, so they get all their runs even if they fail.
        kept = [
            _Attempt(each.remedies, trials.complete_runs(self._study, each.result, to_the_end=True))
            for each in ranked[:_KEPT_IN_FULL]
        ]
        ranked[:_KEPT_IN_FULL] = kept = sorted(kept, key=self._rank)
        winner, results = kept[0].result, [each.result for each in kept]
        listed = [self._trial(each) for each in ranked]
        notes = [f"In {base.label}: {base.diagnosis.summary}"] if base.diagnosis.summary else []
        if not trials.passes(winner) and winner is not base:
            notes.append(f"With the closest: {winner.diagnosis.summary}")
        if broken := Symptoms(winner).broken_invariants():
            notes.append(
                f"Look for the cause of {', '.join(broken)} in the handler's logic, which advice "
                "never changes. sim run shows the first case step by step."
            )
        if self._attempts and not any(each.cost > 0 for each in listed):
            notes.append("The file gives no costs, so remedies with fewer cores come first.")
        if self._broken:
            notes.append(
                f"Left out, as a handler raises under them: {'; '.join(self._broken[:4])}."
            )
        cured = trials.passes(winner) and winner is not base
        return Findings(
            "advise",
            self._study.command("advise", *trials.variant_words(self._variant)),
            self._summary(winner),
            listed[0].settings if trials.passes(winner) else None,
            results if base in results else [*results, base],
            Exploration(
                varied=[], trials=listed, notes=notes, paste=self._paste(winner) if cured else None
            ),
            [base, *(each for each in results if each is not base)],
        )

    def _summary(self, winner: Result) -> str:
        base = self._base
        if trials.passes(base):
            return (
                f"{base.summary} There is nothing to cure: sim limit and sim size show the slack."
            )
        if not self._attempts:
            return f"{base.label} {trials.describe_miss(base)}. No known remedy fits its symptoms."
        if winner is base:
            return (
                f"{base.label} {trials.describe_miss(base)}. "
                f"No remedy does better, of {len(self._attempts)} tried."
            )
        if not trials.passes(winner):
            return (
                f"No remedy meets every SLO, of {len(self._attempts)} tried. "
                f"The closest, {winner.label}, {trials.describe_miss(winner)}."
            )
        before, after = (format_value(trials.cost_of(each), "per_hour") for each in (base, winner))
        cost = f", at {after} against {before}" if after != before else ""
        trouble = f"{base.label} {trials.describe_miss(base)}." if base.passed else base.summary
        return f"{trouble} Best remedy: {winner.label}. It meets every SLO{cost}."

    def _paste(self, winner: Result) -> str:
        scenario = self._study.scenario
        names = ("advised", *(f"advised-{n}" for n in range(2, len(scenario.variants) + 2)))
        name = next(name for name in names if name not in scenario.variants)
        entry = textwrap.indent(dump_yaml({name: dict(winner.candidate.overrides)}), "  ")
        return entry if "variants" in scenario.data else f"variants:\n{entry}"


def _piling_up(result: Result) -> bool:
    """Whether it gets by only because the run ends before a queue or a backlog tells."""
    warned = any(each.kind == "growing_queue" for each in result.warnings)
    return warned or result.keeps_up != "pass"


def _queues(result: Result) -> list[str]:
    return [name for name in result.design.components if holds_messages(result.design, name)]


def _side_effects(result: Result, base: Result) -> Iterator[str]:
    """What was measured to be worse than before, or new."""

    def before(name: str) -> float:
        return base[name].value if base.design.metric(name) and base[name].state == "ok" else 0

    def shown(name: str) -> str:
        return format_value(result[name].value, result[name].unit)

    if result is base:
        return
    for name in result.design.clients:
        if result[f"{name}.rejected"].value > 1.2 * before(f"{name}.rejected"):
            share = result[f"{name}.rejected"].value / result[f"{name}.offered"].value
            yield f"{format_value(share, 'fraction')} of the requests of {name} are rejected"
    for name, harm in _HARMS.items():
        if result[name].value > 1.2 * before(name):
            yield f"{shown(name)} {harm}"
    if result["served_p50"].value > 1.2 * (median := before("served_p50")) > 0:
        yield f"median latency rises from {format_duration(median)} to {shown('served_p50')}"
    for name in _queues(result):
        if result[f"{name}.max_backlog"].value > 1.2 * before(f"{name}.max_backlog"):
            yield (
                f"work is deferred to {name}: up to {shown(f'{name}.max_backlog')} messages, "
                f"the oldest {shown(f'{name}.max_age')} old"
            )
    for name in result.design.components:
        metric = f"{name}.attempts_per_request"
        if result.design.metric(metric) and result[metric].value > max(before(metric), 1) + 0.02:
            yield f"{name} gets {shown(metric)} attempts for each call"
    if _piling_up(result):
        unsure = result.keeps_up == "inconclusive"
        yield f"a queue {'may be' if unsure else 'is'} still growing at the end"
