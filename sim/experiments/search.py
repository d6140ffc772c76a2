"""What `size`, `limit` and `advise` are made of: try points, score them, and keep the best.

A pass needs every run to meet every SLO, so one run that misses settles that a design will not
pass. A search makes that one run first, the others only for designs that survive it, and the
longer run last.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import numpy as np

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.jobs import Job
from sim.experiments.longer import LongerRuns
from sim.experiments.runner import check_work, first_jobs, looks, next_jobs
from sim.experiments.study import Study, variant_words
from sim.experiments.variants import as_variant
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.explored import Exploration, Trial
from sim.results.overload import Load
from sim.results.reach import upstream
from sim.results.result import Candidate, Result
from sim.results.score import Score, score
from sim.results.verdicts import slo_ratio
from sim.scenario import parse_slo
from sim.scenario.metrics import CALLS

Point = TypeVar("Point", bound=Hashable)
Depth = Literal["one run", "no longer run", "one verdict", "until a miss", "all runs"]
_LIKELIEST = 3
"""Of a point's candidates, those that are run before it is worth proving."""


class Attempt(NamedTuple):
    """What is known of a point. It is small, so that a search can let the recordings go."""

    trial: Trial
    score: Score
    shortages: list[tuple[Load, float]]
    """Each overloaded resource, and how many times its capacity it needs at least."""
    strains: dict[str, float]
    """By SLO: 1 at its limit, and more beyond it."""
    missed: bool
    """Whether a run missed, the longer one included."""
    may_pass: bool
    passes: bool
    """With all its runs, and the longer one."""


class Runs:
    """Those that a candidate has had so far."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.alone: dict[int, Result] = {}
        """Each by itself, by its number."""
        self.result = Result(candidate, [])

    def add(self, recordings: Mapping[int, Recording]) -> None:
        self.alone |= {run: Result(self.candidate, [each]) for run, each in recordings.items()}
        made = [self.alone[run] for run in sorted(self.alone)]
        together = Result(self.candidate, [r.recordings[0] for r in made], self.result.run_longer)
        self.result = together if made[1:] else made[0]

    @property
    def missed(self) -> bool:
        is_taken_back = self.result.decisive is not self.result
        return is_taken_back or any(each.verdict == "fail" for each in self.alone.values())

    def hardest(self) -> int:
        """Among those that are sure to be made."""
        first = (run for run in self.alone if run < looks(self.candidate.design)[0])
        return max(first, key=lambda run: _hardship(self.alone[run]))


class Search(Generic[Point]):
    """A subclass says which designs a point stands for, and `explore`s by calling `evaluate`."""

    command: str

    def __init__(self, study: Study, variant: str) -> None:
        """Raises `InputError` without SLOs, or if even two designs would be too much work."""
        self.study, self.variant = study, variant
        start = study.candidate(variant)
        if not start.design.slos:
            raise InputError(
                f"sim {self.command} needs SLOs to aim for, and the scenario has none. "
                "Add some, such as slos: [p99 < 200ms]."
            )
        check_work([start] * 2)
        self.design = start.design
        self.attempts: dict[Point, Attempt] = {}
        self.results: dict[Point, Result] = {}
        """What decided each point."""
        self.runs: dict[str, Runs] = {}
        """By the candidate's label."""
        self.hardest = 0
        """Run i has the same traffic in every design, so the one that came nearest to a miss
        is the likeliest to miss in the next.
        """

    def candidates(self, point: Point) -> list[Candidate]:
        """All that must pass, the likeliest to miss first."""
        raise NotImplementedError

    def settings(self, point: Point) -> dict[str, Any]:
        raise NotImplementedError

    def preferences(self, point: Point, result: Result) -> Sequence[float]:
        """What ranks points that pass at the same cost. Lower is better."""
        return ()

    def explore(self) -> None:
        raise NotImplementedError

    def conclude(self) -> Findings:
        raise NotImplementedError

    def answer(self) -> Findings:
        self.explore()
        return self.conclude()

    def evaluate(
        self, points: Sequence[Point], depth: Depth = "until a miss", *, first_pass: bool = False
    ) -> None:
        """Try points, or add runs to them. With `first_pass`, it stops at one that passes."""
        most = {"one run": 1, "no longer run": _LIKELIEST}.get(depth)
        groups = [self.candidates(point) for point in points]
        self._begin([group[0] for group in groups])
        for point, group in zip(points, groups, strict=True):
            runs = self._decisive(group[:most], depth)
            result = self.results[point] = runs.result
            is_whole = all(
                each.label in self.runs and self.runs[each.label].result.run_longer
                for each in group
            )
            trial = trials.trial_of(result, self.settings(point))
            unproven = trial.verdict == "pass" and not is_whole
            self.attempts[point] = Attempt(
                trial.model_copy(update={"cut_short": trial.cut_short or unproven}),
                score(result, self.preferences(point, result)),
                _shortages(result.decisive),
                strains(result),
                runs.missed,
                may_pass=not runs.missed if depth == "one run" else trial.verdict == "pass",
                passes=trial.verdict == "pass" and is_whole,
            )
            if first_pass and self.attempts[point].may_pass:
                break

    def ranked(self, points: Sequence[Point] | None = None) -> list[Point]:
        """These points, or all that were tried, the best first."""
        return sorted(
            self.attempts if points is None else points, key=lambda p: self.attempts[p].score
        )

    def as_variant(self, point: Point) -> str:
        return as_variant(self.study, self.variant, self.settings(point))

    def findings(
        self,
        summary: str,
        best: Point | None,
        ranking: Sequence[Result],
        exploration: Exploration,
        options: Sequence[str] = (),
        shown: Sequence[Result] | None = None,
    ) -> Findings:
        command = self.study.command(self.command, *variant_words(self.variant), *options)
        settings = None if best is None else self.settings(best)
        return Findings(self.command, command, summary, settings, ranking, exploration, shown)

    def _begin(self, candidates: Sequence[Candidate]) -> None:
        new = [Runs(each) for each in candidates if each.label not in self.runs]
        jobs = [Job(each.candidate.design, self._first_run(each)) for each in new]
        for runs, job, recording in zip(new, jobs, self.study.runner.record(jobs), strict=True):
            runs.add({job.run: recording})
        self.runs |= {each.candidate.label: each for each in new}

    def _first_run(self, runs: Runs) -> int:
        return self.hardest % looks(runs.candidate.design)[0]

    def _decisive(self, group: Sequence[Candidate], depth: Depth) -> Runs:
        """The first that does not pass, or else the nearest to it. Cheap checks come first."""
        if not self.runs[group[0].label].missed:
            self._begin(group)
        made = [self.runs[each.label] for each in group if each.label in self.runs]
        made.sort(key=lambda runs: _hardship(runs.result), reverse=True)
        stages: list[Depth] = ["no longer run"] * (depth == "until a miss")
        for stage in [*stages, depth] if depth != "one run" else ():
            for runs in made:
                self._deepen(runs, stage)
                if not trials.passes(runs.result):
                    return runs
        return max(made, key=lambda runs: _hardship(runs.result))

    def _deepen(self, runs: Runs, depth: Depth) -> None:
        while not (depth in ("no longer run", "until a miss") and runs.missed):
            result, design = runs.result, runs.candidate.design
            jobs = [job for job in first_jobs(design) if job.run not in runs.alone]
            if depth in ("no longer run", "until a miss"):
                jobs = [job for job in jobs if job.run == self._first_run(runs)] or jobs
            if not jobs and not result.run_longer and _needs_longer(runs, depth):
                result = runs.result = Result(runs.candidate, result.recordings, LongerRuns())
            jobs = jobs or next_jobs(result)
            if jobs and jobs[0].design is not design:
                self._lengthen(result, jobs)
            elif jobs and (depth != "one verdict" or result.runs < looks(design)[0]):
                runs.add({jobs[index].run: each for index, each in self.study.runner.run(jobs)})
                self.hardest = runs.hardest()
                self._lengthen(runs.result, next_jobs(runs.result) if result.run_longer else [])
            else:
                break

    def _lengthen(self, result: Result, jobs: Sequence[Job]) -> None:
        """Through the runner, until its verdicts need no more."""
        while jobs and jobs[0].design is not result.design:
            assert isinstance(result.run_longer, LongerRuns)
            result.run_longer.add(jobs[0].design, *self.study.runner.record(jobs))
            jobs = next_jobs(result)


def _needs_longer(runs: Runs, depth: Depth) -> bool:
    """It costs ten runs, and so is made only where it can change whether the design passes."""
    if depth == "all runs" or runs.missed:
        return depth == "all runs"
    result = runs.result
    return result.keeps_up != "pass" or (result.verdict == "pass" and depth != "no longer run")


def strains(result: Result) -> dict[str, float]:
    """By SLO, how much of its allowance the worst run, or the end of the interval, uses."""
    found = {}
    for slo in result.slos:
        ends = [end for end in (*slo.runs, slo.low, slo.high) if end and not math.isnan(end)]
        strain = max(slo_ratio(slo.model_copy(update={"value": e})) for e in [slo.value, *ends])
        if slo.within and slo.comparison[0] == "<" and slo.within.state == "ok" and strain > 1:
            # A percentile jumps to infinity, where the share that is late grows by degrees.
            allowed = 1 - parse_slo(slo.slo, result.design).metric.share
            late = 1 - float(np.nanmin(slo.within.runs))
            strain = min(strain, max(1, late / allowed)) if allowed else strain
        found[slo.slo] = min(strain, 1) if slo.verdict == "pass" else strain
    return found


def _hardship(result: Result) -> tuple[bool, float]:
    return result.verdict == "fail", max(strains(result).values())


def _shortages(result: Result) -> list[tuple[Load, float]]:
    """Retries bring work that more capacity would not see, so they are taken out."""
    design, runs = result.design, result.recordings
    whole, repeats = range(len(runs[0].edges) - 1), CALLS["attempts_per_request"]
    found = []
    for load in result.loads:
        if load.keeps_up == "fail" or (result.stopped and not load.sheds):
            needed = load.asked.value if load.asked.low is None else load.asked.low
            for name in upstream(design.routes, load.info.component) & design.components.keys():
                needed /= max(1, measure.overall(runs, name, repeats, whole))
            found += [(load, needed)] * (needed > 1)
    return found
