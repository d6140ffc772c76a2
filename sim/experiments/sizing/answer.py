"""What both searches for a size share: the margins, the headroom, and how the answer is told."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.grid import candidate_at
from sim.experiments.jobs import Job
from sim.experiments.limit import PRECISION, LoadSearch
from sim.experiments.search import Attempt, Point, Search
from sim.experiments.sizing import margins
from sim.experiments.sizing.margins import Margins
from sim.experiments.study import Study
from sim.results.explored import Exploration, Trial
from sim.results.result import Candidate, Result
from sim.results.wording import plural, some_of
from sim.units import format_duration, format_value

_DRIFT = 0.1
"""Real CPU times differ by this much from day to day and machine to machine."""
_FURTHEST = 2
"""Times the load that was asked for: headroom beyond that decides nothing."""
_MOST_NAMED = 3
_CLEAR = 1.1
"""Of an SLO's allowance. After a nearer miss, a smaller design may pass by chance."""


class Sizing(Search[Point]):
    """A subclass's `explore` leaves the `best` point, if any, and those to show."""

    command = "size"

    def __init__(self, study: Study, variant: str, asked: Margins) -> None:
        super().__init__(study, variant)
        if asked.zone_down and not (self.design.zones and self.design.zones.names[1:]):
            raise InputError("--zone-down needs two or more zones, such as zones: {names: [a, b]}.")
        self.margins = asked
        self.best: Point | None = None
        self.shown: list[Point] = []
        self.options: list[str] = []
        self._is_hopeless = False
        """Whether it stopped because more capacity did not help."""

    def whole(self, point: Point) -> Candidate:
        """With nothing lost, at the file's load."""
        return candidate_at(self.study, self.variant, self.settings(point))

    def price(self, point: Point) -> float:
        raise NotImplementedError

    def order(self) -> Sequence[Point]:
        """The points that were tried, the cheapest first."""
        raise NotImplementedError

    def claim(self, best: Point) -> str:
        """Such as `app.nodes=5 is the cheapest that meets every SLO`."""
        raise NotImplementedError

    def obstacle(self, closest: Result) -> str:
        raise NotImplementedError

    def notes(self) -> Iterator[str]:
        raise NotImplementedError

    def _passing(self) -> list[Point]:
        return [point for point in self.order() if self.attempts[point].may_pass]

    def stressed(self, point: Point, load: float) -> list[Candidate]:
        whole, settings = self.whole(point), self.settings(point)
        return self.margins.stressed(self.study, self.variant, whole, settings, load)

    def candidates(self, point: Point) -> list[Candidate]:
        """The whole design too, since fewer nodes can hide a fault of more."""
        stressed = self.stressed(point, 1 + self.margins.headroom)
        return [*stressed, self.whole(point)] if self.margins.words else stressed

    def conclude(self) -> Findings:
        best, results = self.best, [self.results[point] for point in self.shown]
        headroom = None
        if best is None:
            summary, notes = self.obstacle(results[0]), [*self._lost_whole()]
        else:
            search = Headroom(self, best)
            headroom, notes = search.measure(), [*search.notes(), *self._on_losses(best)]
            summary = f"{self._priced(best)}, with {search.describe()}"
            if crash := self._failing_crash(best):
                summary += ", but not through the crash itself"
                notes.append(
                    "The size is for the time after a loss. With a crash of "
                    f"{crash.label}, it {trials.describe_miss(crash)}. sim chaos tells why."
                )
            summary += "."
        exploration = Exploration(
            varied=list(self.settings(self.shown[0])),
            trials=self.listed_trials(),
            notes=[*notes, *self.notes()],
            headroom=headroom,
            paste=None if best is None else self.as_variant(best),
        )
        options = [*self.options, *self.margins.words]
        return self.findings(summary, best, results, exploration, options, results[::-1])

    def trial(self, point: Point) -> Trial:
        """Under the name and the price of the whole design, whatever it lost."""
        whole = self.whole(point)
        cost = self.price(point) if whole.design.priced else math.nan
        return self.attempts[point].trial.model_copy(update={"label": whole.label, "cost": cost})

    def listed_trials(self) -> list[Trial]:
        return [self.trial(point) for point in self.order()]

    def _priced(self, best: Point) -> str:
        design, text = self.whole(best).design, self.claim(best)
        text += self.margins.describe_loss(margins.spared_by(design, self.settings(best)))
        if design.priced and (cost := self.price(best)):
            text += f", at {format_value(cost, 'per_hour')}"
            if free := design.unpriced():
                names = plural(len(free), "component") if free[_MOST_NAMED:] else some_of(free)
                text += f" plus {names}, which {'have' if free[1:] else 'has'} no price"
        return text

    def _on_losses(self, best: Point) -> Iterator[str]:
        design, settings = self.whole(best).design, self.settings(best)
        if self.margins.one_down:
            yield (
                "One down: the node is gone for the whole run and gets no traffic, but is paid "
                "for. To see the time until a loss is noticed, add a crash event."
            )
            for name in margins.owners(design, settings):
                if name not in margins.spared_by(design, settings):
                    yield f"{name} has no node or replica to spare, so its loss was not tried."

    def _failing_crash(self, best: Point) -> Result | None:
        """The moments after a loss depend on health checks and failover, and less on size."""
        design = self.whole(best).design
        at = format_duration(design.warmup + (design.duration - design.warmup) / 3)
        for zone in self.margins.zones_lost(design):
            settings = self.settings(best) | margins.crash_of(design, zone, at)
            crashed = self.study.candidate(self.variant, settings, f"zone {zone} at {at}")
            result = Result(crashed, self.study.runner.record([Job(crashed.design, 0)]))
            if result.verdict == "fail":
                return result
        return None

    def _lost_whole(self) -> Iterator[str]:
        design = self.whole(self.shown[0]).design
        for zone in self.margins.zones_lost(design):
            there = margins.in_zone(design, zone)
            if lost := [name for name in there if not margins.left_without(design, name, zone)]:
                names = some_of(lost, len(lost))
                yield f"No node or replica outside zone {zone} can stand in for {names}."


class Headroom(LoadSearch):
    """How much more load an answer takes, under every loss that it was sized for."""

    def __init__(self, sizing: Sizing[Any], best: Any) -> None:
        start = 1 + sizing.margins.headroom
        super().__init__(sizing.study, sizing.variant, _FURTHEST * start)
        self._sizing, self._best, self.hardest = sizing, best, sizing.hardest
        self.attempts[start], self.results[start] = sizing.attempts[best], sizing.results[best]

    def resolve(self, load: float) -> list[Candidate]:
        return self._sizing.stressed(self._best, load)

    def measure(self) -> float:
        low, self._high = self.highest_pass()
        self._low = low or min(self.results)
        return round(self._low - 1, 9)

    def describe(self) -> str:
        assert self._low
        if self._low == 1 and self._high:
            return f"under {PRECISION - 1:.0%} of headroom"
        return f"{'' if self._high else 'at least '}{self._low - 1:.0%} of headroom"

    def notes(self) -> Iterator[str]:
        assert self._low
        if self._high:
            result = self.results[self._high]
            when = result.label.removeprefix(f"{self._sizing.whole(self._best).label}, ")
            text = f"At {when}, it {trials.describe_miss(result)}."
            if self._low < 1 + _DRIFT and not self._sizing.margins.headroom:
                text += f" Real CPU times drift by {_DRIFT:.0%} or more: consider --headroom 20%."
            yield text


def clearly_misses(attempt: Attempt) -> bool:
    return attempt.missed and (bool(attempt.shortages) or max(attempt.strains.values()) > _CLEAR)


def less_helps(attempt: Attempt, large: Attempt) -> bool:
    """Whether a design does far better than a larger one, on the SLOs that the larger misses."""
    missed = {slo: strain for slo, strain in large.strains.items() if strain > 1}
    if large.shortages and not attempt.shortages and not missed:
        return True
    return bool(missed) and all(attempt.strains[s] < math.sqrt(missed[s]) for s in missed)
