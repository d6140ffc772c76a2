"""`advise`: simulates the remedies for what is wrong, alone and together, and ranks them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.remedies import remedies_for
from sim.experiments.search import Search
from sim.experiments.study import RUN_OPTIONS, Options, Source, Study
from sim.experiments.symptoms import Remedy, Symptoms
from sim.experiments.variants import changes_of, merged
from sim.results.explored import Exploration, Trial
from sim.results.headline import describe_unpriced
from sim.results.result import Candidate, Result
from sim.results.score import unserved
from sim.units import format_value

MOST_COMBINED = 4
_KEPT_IN_FULL = 3


def advise(scenario: Source, variant: str = "base", **options: Unpack[Options]) -> Findings:
    """Find changes that make a failing design meet its SLOs."""
    with Study(scenario, **options) as study:
        return Adviser(study, variant).answer()


Plan = tuple[Remedy, ...]


def _with(plan: Plan, new: Remedy) -> Plan:
    """A remedy that resizes an earlier one takes its place."""
    resized = [old for old in plan if new.overrides.keys() <= old.overrides.keys()]
    overrides = merged(*(each.overrides for each in (*resized, new)))
    return *(old for old in plan if old not in resized), replace(new, overrides=overrides)


class Adviser(Search[Plan]):
    """A point is some remedies together. The empty one is the design as it stands."""

    command = "advise"

    def __init__(self, study: Study, variant: str) -> None:
        super().__init__(study, variant)
        self._run_options = {p: v for p, v in study.overrides.items() if p in RUN_OPTIONS}
        self._candidates: dict[Plan, Candidate] = {(): study.candidate(variant)}
        self._broken: list[str] = []
        self._kept: list[Plan] = []

    @property
    def _base(self) -> Result:
        return self.results[()]

    def settings(self, point: Plan) -> dict[str, Any]:
        return merged(*(each.overrides for each in point))

    def candidates(self, point: Plan) -> list[Candidate]:
        return [self._candidates[point]]

    def preferences(self, point: Plan, result: Result) -> Sequence[float]:
        run = result.recordings[0]
        cores = sum(r.capacity.sum() for r in run.resources.values() if r.info.kind == "cores")
        return (
            # Where the file gives no prices, fewer cores and parts stand in for a lower cost.
            round(cores / run.edges[-1]) + len(result.design.components),
            len(point),
            unserved(result),
            sum(each.excess for each in point),
            len(list(trials.side_effects(result, self._base))),
            sum(bool(each.assumption) for each in point),
        )

    def _is_new(self, plan: Plan) -> bool:
        """Whether it is a valid design that was not tried, resolved as the pasted one will be."""
        changes = changes_of(self.study, self.variant, self.settings(plan))
        try:
            design = self.study.scenario.resolve(set=changes | self._run_options)
        except InputError:
            return False
        if any(design == each.design for each in self._candidates.values()):
            return False
        label = " + ".join(each.name for each in plan)
        while any(label == each.label for each in self._candidates.values()):
            label += " again"
        command = self.study.command("run", set=changes)
        self._candidates[plan] = Candidate(label, design, changes, command)
        return True

    def _try(self, plans: Sequence[Plan]) -> list[Plan]:
        """Gives those that were new, the best first."""
        plans = [each for each in plans if self._is_new(each)]
        # Application code may raise under a remedy, such as shards, and that ends a whole batch.
        for batch in [[each] for each in plans] if self.design.handlers else [plans]:
            try:
                self.evaluate(batch)
            except InputError:
                if not self.design.handlers:
                    raise
                self._broken.append(self._candidates[batch[0]].label)
        return self.ranked([each for each in plans if each in self.attempts])

    def explore(self) -> None:
        """Builds on the most promising attempts, as curing one bottleneck uncovers the next."""
        self.evaluate([()], "all runs")
        leads: list[Plan] = [] if self.attempts[()].passes else [()]
        for _ in range(MOST_COMBINED):
            remedies = {lead: remedies_for(self.results[lead].decisive) for lead in leads}
            ranked = self._try([_with(lead, each) for lead in leads for each in remedies[lead]])
            if not ranked or self.attempts[ranked[0]].passes:
                break
            # The SLOs may show no gain until the second bottleneck is cured too.
            before = {self.results[lead].diagnosis.resource for lead in leads}
            moved = [p for p in ranked[1:] if self.results[p].diagnosis.resource not in before]
            leads = [ranked[0], *(moved or ranked[1:])[:1]]
        while self.attempts[best := self.ranked()[0]].passes and best[1:]:
            if not self._try([(*best[:i], *best[i + 1 :]) for i in range(len(best))]):
                break
        # The first few are shown in full, so they get all their runs even if they fail.
        self.evaluate(kept := self.ranked()[:_KEPT_IN_FULL], "all runs")
        self._kept = self.ranked(kept)

    def _trial(self, plan: Plan) -> Trial:
        return self.attempts[plan].trial.model_copy(
            update={
                "reason": "; then ".join(dict.fromkeys(each.symptom for each in plan)),
                "side_effects": list(trials.side_effects(self.results[plan], self._base)),
                "assumptions": list(dict.fromkeys(r.assumption for r in plan if r.assumption)),
            }
        )

    def conclude(self) -> Findings:
        base, results = self._base, [self.results[each] for each in self._kept]
        winner, passes = results[0], self.attempts[self._kept[0]].passes
        listed = [self._trial(each) for each in dict.fromkeys([*self._kept, *self.ranked()])]
        notes = [f"{base.summary} {base.diagnosis.summary}".strip()] if listed[1:] else []
        notes = notes or [base.diagnosis.summary] * bool(base.diagnosis.summary)
        if not passes and winner is not base:
            notes.append(f"With the closest: {winner.diagnosis.summary}")
        if broken := Symptoms(winner).broken_invariants():
            notes.append(
                f"Look for the cause of {', '.join(broken)} in the handler's logic, which advice "
                "never changes. sim run shows the first case step by step."
            )
        if listed[1:] and not any(each.cost > 0 for each in listed):
            notes.append("The file gives no costs, so remedies with fewer cores come first.")
        elif listed[1:] and (unpriced := describe_unpriced(winner.design)):
            notes.append(unpriced)
        if self._broken:
            notes.append(
                f"Left out, as a handler raises under them: {'; '.join(self._broken[:4])}."
            )
        is_cure = passes and winner is not base
        paste = self.as_variant(self._kept[0]) if is_cure else None
        return self.findings(
            self._summary(winner),
            self._kept[0] if passes else None,
            results if base in results else [*results, base],
            Exploration(varied=[], trials=listed, notes=notes, paste=paste),
            shown=[base, *(each for each in results if each is not base)],
        )

    def _summary(self, winner: Result) -> str:
        base, tried = self._base, len(self.attempts) - 1
        if trials.passes(base):
            return (
                f"{base.summary} There is nothing to cure: sim limit and sim size show the slack."
            )
        if not tried:
            return f"{base.label} {trials.describe_miss(base)}. No known remedy fits its symptoms."
        if winner is base:
            return (
                f"{base.label} {trials.describe_miss(base)}. "
                f"No remedy does better, of {tried} tried."
            )
        if not trials.passes(winner):
            return (
                f"No remedy meets every SLO, of {tried} tried. "
                f"The closest, {winner.label}, {trials.describe_miss(winner)}."
            )
        before, after = (format_value(trials.cost_of(each), "per_hour") for each in (base, winner))
        cost = f", at {after} against {before}" if after != before else ""
        return f"The best remedy, {winner.label}, meets every SLO{cost}."
