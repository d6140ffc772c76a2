"""`limit`: the highest `load_factor` that passes, and the lowest that fails."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any, Unpack

import numpy as np

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.runner import is_complete, looks
from sim.experiments.search import Depth, Search
from sim.experiments.study import Options, Source, Study
from sim.results.criterion import TOO_FEW
from sim.results.document import Judgement
from sim.results.explored import Exploration, LoadLimit, Trial
from sim.results.result import Candidate, Result
from sim.results.verdicts import slo_ratio
from sim.scenario.design import Design
from sim.units import format_value

OVERLOAD = "overload"
PRECISION = 1.03
"""Each end is found to within this factor."""
_STEP = 1.024
"""Within the precision, even when it is rounded."""
_PAST_FULL = 1.05
"""Stepping just past saturation keeps queues, and so the runs that fail, short."""
_NEAR_FULL = 0.95
_WIDEST = 1000
_MOST_REQUESTS = 500_000
"""In a run. Unless told how far to go, the search stops there, or at four times the load."""
_FEWEST_REQUESTS = 50


def limit(
    scenario: Source,
    variant: str = "base",
    *,
    up_to: float | None = None,
    **options: Unpack[Options],
) -> Findings:
    """Find the highest load that passes, looking no further than `up_to` times the file's."""
    with Study(scenario, **options) as study:
        return LoadSearch(study, variant, up_to).answer()


class LoadSearch(Search[float]):
    """Finds the highest load that passes, and from there the lowest that fails.

    A point is a multiple of the file's own load.
    """

    command = "limit"

    def __init__(self, study: Study, variant: str, up_to: float | None) -> None:
        if up_to is not None and not 1 <= up_to <= 1e6:
            raise InputError(f"--up-to is a multiple of the load from 1 to 1000000, not {up_to:g}.")
        super().__init__(study, variant)
        self._up_to = up_to
        self._candidates: dict[float, list[Candidate]] = {}
        self._too_large: InputError | None = None
        """Why no higher load can be simulated."""
        self._low: float | None = None
        self._high: float | None = None

    def settings(self, point: float) -> dict[str, Any]:
        return {"load_factor": load_factor(self.design, point)}

    def candidates(self, point: float) -> list[Candidate]:
        return self._candidates[point]

    def resolve(self, load: float) -> list[Candidate]:
        return [self.study.candidate(self.variant, self.settings(load), f"{load:g}× load")]

    def _probe(self, load: float, depth: Depth) -> None:
        if load not in self._candidates:
            try:
                self._candidates[load] = self.resolve(load)
            except InputError as error:
                if load <= max(self.results, default=math.inf):
                    raise
                self._too_large = error
                return
        self.evaluate([load], depth)

    def _ceiling(self) -> float:
        if self._too_large:
            return max(self.results)
        first = min(self.results)
        requests = trials.offered_rate(self.results[first]) * self.design.duration / first
        return self._up_to or _rounded(min(_WIDEST, max(4, _MOST_REQUESTS / max(requests, 1))))

    def _bracket(self) -> tuple[float | None, float | None]:
        """The lowest load that is too much, and before it the highest below that."""
        high = min(filter(self._too_much, self.results), default=None)
        return max((x for x in self.results if high is None or x < high), default=None), high

    def _excess(self, load: float) -> float:
        """How many times over its most overloaded resource is."""
        return max([1, *(n for _, n in self.attempts[load].shortages if n < math.inf)])

    def _too_much(self, load: float) -> bool:
        """Whether neither further runs nor more load could make it pass."""
        result = self.results[load]
        doubted = bool(_missed(result)) or result.keeps_up != "pass"
        # Where only the load is in doubt, a longer run may clear it.
        is_final = is_complete(result) and (bool(result.run_longer) or result.keeps_up == "pass")
        return _fails(result) or (doubted and (is_final or self.attempts[load].missed))

    def _streak(self) -> int:
        """How many loads in a row have fallen on the same side."""
        _, run = next(groupby(reversed(self.results), self._too_much))
        return len(list(run))

    def _next(self) -> float | None:
        low, high = self._bracket()
        if low and high:
            return _between(low, high) and self._interpolated(low, high)
        # Loads far past saturation are the dearest to simulate, so steps widen only late.
        least = _STEP**2 ** min(max(self._streak() - 3, 0), 5)
        if high:
            result, excess = self.results[high], self._excess(high)
            lower = _rounded(high / (max(least, excess / _NEAR_FULL) if excess > 1 else 2))
            enough = result["offered"].value > _FEWEST_REQUESTS or result.overloaded
            return max(lower, 1 / _WIDEST) if high > 1 / _WIDEST and enough else None
        assert low
        result = self.results[low]
        busy = max([0.01, *(each.asked.value for each in result.loads if not each.sheds)])
        if all(client.rate for client in self.design.clients.values()):
            # Halfway between saturation and where one queue of random jobs would use up the SLO.
            strain = max((s for s in self.attempts[low].strains.values() if s < 1), default=0)
            step = max(least, min(_NEAR_FULL, 1 - strain * (1 - busy) / 2) / busy)
        else:
            step = max(1.3, _PAST_FULL / busy) if busy < _NEAR_FULL else 2
        return min(_rounded(low * min(4, step)), self._ceiling()) if low < self._ceiling() else None

    def _interpolated(self, low: float, high: float) -> float:
        """The reciprocal of a queue's latency falls in a line as its load rises."""
        below, above = (self.attempts[each].strains for each in (low, high))
        guesses = [
            low + (high - low) * (1 / below[slo] - 1) / (1 / below[slo] - 1 / above[slo])
            for slo in below
            if 0 < below[slo] < 1 < above[slo]
        ]
        guess = min(guesses) if guesses and self._streak() < 3 else math.sqrt(low * high)
        if low < (full := high / self._excess(high)) < guess:
            guess = full
        # From these two, one more load can end the search.
        nearest, furthest = sorted((low * _STEP, high / _STEP))
        return _rounded(min(max(guess / math.sqrt(_STEP), nearest), furthest))

    def highest_pass(self) -> tuple[float | None, float | None]:
        """With the next load above it. Single runs bracket it, and full runs confirm it.

        Where what single runs cannot show refutes a load, as a drift does, they are no guide.
        """
        depth: Depth = "one run"
        while True:
            while load := self._next():
                self._probe(load, depth)
            low, high = self._bracket()
            if low is None:
                return None, high
            if not self.attempts[low].passes:
                self._probe(low, "until a miss")
            if not self._too_much(low):
                return (low, high) if self.attempts[low].passes else (None, high or low)
            if self.results[low].run_longer:
                depth = "until a miss"
            elif depth == "one run" and not self.attempts[low].missed:
                depth = "no longer run"

    def _judged(self, since: float) -> dict[float, Result]:
        """The loads from this one up that have the runs for a first verdict, in order."""
        least, results = looks(self.design)[0], sorted(self.results.items())
        return {load: each for load, each in results if load >= since and each.runs >= least}

    def _lowest_failure(self, start: float) -> float | None:
        """From a load that does not pass. Each gets the runs of a first verdict, and no more."""
        load: float | None = start
        # Where a run has collapsed, the next load up is likely to fail.
        is_cliff = max(self.attempts[start].strains.values()) > 2
        step, failing = math.sqrt(_STEP) if is_cliff else PRECISION, None
        while load:
            self._probe(load, "one verdict")
            judged = self._judged(start)
            failing = next((each for each in judged if _fails(judged[each])), None)
            unsure = max((each for each in judged if each < (failing or math.inf)), default=start)
            if failing:
                load = _between(unsure, failing)
            elif (step := step**2) < 2 and unsure < self._ceiling():
                load = min(_rounded(unsure * step), self._ceiling())
            else:
                break
        return failing

    def _estimate(self, low: float, failing: float) -> float | None:
        """Where the tightest SLO's mean over runs crosses its limit, if it has a steady state."""
        points = [
            (load, max(map(slo_ratio, result.slos)))
            for load, result in self._judged(low).items()
            if load <= failing and result.keeps_up == "pass"
        ]
        for (below, less), (above, more) in pairwise(points):
            if 0 < less < 1 <= more < math.inf:
                return _rounded(below + (above - below) * math.log(less) / math.log(less / more))
        return None

    def explore(self) -> None:
        self._probe(1.0, "one run")
        if self.results[1.0].untested:
            self._probe(1.0, "until a miss")
        # No other load would make the fault strike, or the peak come.
        self._low, high = (None, 1.0) if self.results[1.0].untested else self.highest_pass()
        self._high = (self._low and high and self._lowest_failure(high)) or high
        if self._high:
            self._probe(self._high, "one verdict")

    def conclude(self) -> Findings:
        low, high = self._low, self._high
        failing = high if high and _fails(self.results[high]) else None
        estimate = None
        if low and failing and failing > PRECISION * low:
            estimate = self._estimate(low, failing)
        ends = [self.results[end] for end in (low, high) if end]
        found = LoadLimit(
            passes_at=low and load_factor(self.design, low),
            fails_at=high and load_factor(self.design, high),
            estimate=estimate and load_factor(self.design, estimate),
            rate=low and trials.offered_rate(ends[0]),
            headroom=low and low - 1,
            bottleneck=ends[-1].diagnosis.bottleneck if high else None,
            set_by=self._set_by(high) if high else None,
        )
        exploration = Exploration(
            varied=["load_factor"],
            trials=[self._trial(load) for load in sorted(self.results)],
            notes=list(self._notes(low, high, estimate)),
            limit=found,
        )
        options = ["--up-to", f"{self._up_to:g}"] if self._up_to else []
        return self.findings(self._summary(found), low, ends, exploration, options)

    def _trial(self, load: float) -> Trial:
        trial = self.attempts[load].trial
        # Below the limit, a first run that met the SLOs is all that the search asked of a load.
        below = self._low and load < self._low and self.results[load].passed
        return trial.model_copy(update={"verdict": "pass"}) if below else trial

    def _rate(self, load: float) -> str:
        return format_value(trials.offered_rate(self.results[load]), "per_second")

    def _set_by(self, high: float) -> str | None:
        """By the lowest load that missed, since far enough beyond the limit everything does."""
        above = (load for load in sorted(self.results) if (self._low or 0) < load < high)
        result = self.results[next(filter(self._too_much, above), high)]
        if missed := _missed(result.decisive):
            worst = max(missed, key=lambda slo: (slo.verdict == "fail", slo_ratio(slo)))
            if slo_ratio(worst) > 1 or result.keeps_up == "pass":
                return worst.slo
        return None if result.keeps_up == "pass" else OVERLOAD

    def _summary(self, found: LoadLimit) -> str:
        low, high = self._low, self._high
        if not low:
            assert high
            miss = trials.describe_miss(self.results[high])
            return f"No load that was tried meets every SLO: even at {self._rate(high)} it {miss}."
        if not high:
            return f"No limit found: it still meets every SLO at {self._load(low)}."
        then = f", and beyond that it misses {found.set_by}" if found.set_by else ""
        if found.set_by == OVERLOAD:
            result = self.results[high]
            place = result.overloaded_at or result.loads[0].info.component
            then = f", and beyond that it is overloaded at {place}"
        if low < 1:
            return f"There is no headroom: it meets every SLO only up to {self._load(low)}{then}."
        return f"It meets every SLO up to {self._rate(low)}, a headroom of {low - 1:.0%}{then}."

    def _load(self, load: float) -> str:
        return f"{self._rate(load)} ({load:g}× the file's load)"

    def _beyond(self, low: float, high: float, estimate: float | None) -> str:
        result = self.results[high]
        text = f"At {self._load(high)} it {trials.describe_miss(result)}."
        if _fails(result) and any(low < each < high for each in self.results):
            text += f" From {self._rate(low)} to there it would take longer runs to tell"
            if estimate:
                rates = [trials.offered_rate(self.results[end]) for end in (low, high)]
                rate = format_value(float(np.interp(estimate, [low, high], rates)), "per_second")
                text += f", but the figures put the limit near {rate}, {estimate:g}×"
            text += "."
        return text

    def _notes(
        self, low: float | None, high: float | None, estimate: float | None
    ) -> Iterator[str]:
        if low and high:
            yield self._beyond(low, high, estimate)
        elif low and not self._too_large:
            yield "To go on, raise --up-to."
        diagnosis = self.results[high or low or 1].diagnosis
        if diagnosis.summary:
            yield f"At {high or low:g}×: {diagnosis.summary}"
        if self._too_large:
            yield f"More load is too much to simulate: {self._too_large}"
        for name, client in self.design.clients.items():
            if client.users and low:
                users = self.results[low].design.scaled_users(client.users)
                yield f"At {low:g}×, {name} has {users:,} users."
            if client.replay:
                yield (
                    f"The log of {name} is replayed faster or slower. Events keep their times, and "
                    "a log that runs out early is a burst, which is easier than a lasting load."
                )
        if low and any(c.rate and c.rate.kind != "constant" for c in self.design.clients.values()):
            yield "The rate is the mean over the run. Peaks are scaled by the same factor."


def load_factor(design: Design, load: float) -> float:
    """For a multiple of the design's own load."""
    return float(f"{load * design.load_factor:.9g}")


def _rounded(load: float) -> float:
    return float(f"{load:.3g}")


def _between(low: float, high: float) -> float | None:
    """None if they are close enough."""
    middle = _rounded(math.sqrt(low * high))
    return middle if high / low > PRECISION and low < middle < high else None


def _missed(result: Result) -> list[Judgement]:
    """The SLOs that do not pass, less those that more load would cure."""
    coping = result["availability"].value > 0.99 and result.diagnosis.saturated_at is None
    return [
        slo
        for slo in result.slos
        if slo.verdict != "pass"
        and not (slo.verdict == "inconclusive" and TOO_FEW in slo.reason)
        and not (coping and slo.comparison[0] == ">" and slo.unit in ("per_second", "count"))
    ]


def _fails(result: Result) -> bool:
    return result.keeps_up == "fail" or any(slo.verdict == "fail" for slo in _missed(result))
