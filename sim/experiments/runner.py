"""Makes many runs, wherever that is quickest, and as many as the verdicts need."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from types import TracebackType

from sim.errors import InputError
from sim.experiments.cluster import DaskExecutor
from sim.experiments.errors import TooMuchWorkError
from sim.experiments.forecast import Forecast
from sim.experiments.jobs import Executor, Job
from sim.experiments.local import LocalExecutor, default_jobs
from sim.experiments.longer import LongerRuns
from sim.experiments.saved import SavedRuns
from sim.experiments.serialization import serialize
from sim.recording.recording import Recording, covers
from sim.results.coverage import runs_to_strike
from sim.results.criterion import TOO_FEW
from sim.results.document import Judgement
from sim.results.result import Candidate, Result
from sim.results.sampled import IN_FULL
from sim.results.statistics import LOOKS
from sim.results.verdicts import runs_for_samples
from sim.results.wording import plural
from sim.scenario import parse_slo
from sim.scenario.design import Design
from sim.scenario.limits import MOST_RUNS, MOST_STEPS_ASIDE, MOST_WORK_IN_ALL
from sim.scenario.workload import work_of

_SPARE = 1.1
"""Further runs bring a few more samples or a few less."""

Progress = Callable[[float, int], None]
"""Gets how many runs' worth is done, and how many runs have been asked for so far."""


class Runner(AbstractContextManager["Runner"]):
    """Leaving the context ends the workers and, unless by an exception, drops the saved runs."""

    def __init__(
        self, jobs: int | None = None, cluster: str | None = None, progress: Progress | None = None
    ) -> None:
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs must be at least 1, not {jobs}")
        self._jobs, self._cluster = jobs or default_jobs(), cluster
        self.progress = progress or (lambda done, total: None)
        self.forecast = Forecast(None if cluster else min(self._jobs, default_jobs()))
        self._saved = SavedRuns()
        self._asked = self._made = 0
        self._steps = 0.0

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if "_executor" in vars(self):
            self._executor.close()
        if error is None or (isinstance(error, InputError) and type(error) is not TooMuchWorkError):
            self._saved.discard()
        elif saved := len(self._saved):
            error.add_note(f"Finished runs are saved ({saved}): repeat the command to resume.")

    @cached_property
    def _executor(self) -> Executor:
        return DaskExecutor(self._cluster) if self._cluster else LocalExecutor(self._jobs)

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Recording]]:
        """Yield each job's index and recording, as they finish. One batch at a time.

        Raises `TooMuchWorkError` once the command has made all the runs that it may. Saved ones
        do not count, so a command that is repeated goes further.
        """
        designs = {id(job.design): job.design for job in jobs}
        keys = {identity: self._saved.key(design) for identity, design in designs.items()}
        steps = {identity: work_of(design) for identity, design in designs.items()}
        names = [(keys[id(job.design)], job.run) for job in jobs]
        self._asked += len(jobs)
        shared = designs if self._cluster or self._jobs > 1 else {}
        serialized = {key: serialize(design) for key, design in shared.items() if design.custom}
        missing, spent = {}, False
        for index, job in enumerate(jobs):
            if recording := self._saved.load(*names[index]):
                yield index, recording
            elif not (spent := self._made >= MOST_RUNS or self._steps >= MOST_WORK_IN_ALL):
                missing[index] = job._replace(serialized=serialized.get(id(job.design)))
                self._made += 1
                self._steps += steps[id(job.design)]
            else:
                break
        for index, recording in self._make(missing, names) if missing else ():
            # The pace of closed loops and retries shows only in the run.
            self._steps += max(0, recording.simulated_calls - steps[id(jobs[index].design)])
            yield index, recording
        if spent:
            raise TooMuchWorkError(
                f"Stopped without an answer after {plural(self._made, 'run')} and about "
                f"{self._steps:.0e} steps. One command may take {MOST_RUNS:,} runs and "
                f"{MOST_WORK_IN_ALL:.0e} steps: lower runs or the duration, or narrow the search."
            )

    def record(self, jobs: Sequence[Job]) -> list[Recording]:
        """The recordings, in the order of the jobs."""
        recordings = dict(self.run(jobs))
        return [recordings[index] for index in range(len(jobs))]

    def _make(
        self, jobs: Mapping[int, Job], names: Sequence[tuple[str | None, int]]
    ) -> Iterator[tuple[int, Recording]]:
        def save(index: int, recording: Recording) -> None:
            self.forecast.finish(index)
            self._saved.save(*names[index], recording)

        def advance(done: float) -> None:
            self.forecast.share = done % 1
            self.progress(self._asked - len(jobs) + done, self._asked)

        self.forecast.begin({index: job.design for index, job in jobs.items()})
        advance(0)
        return self._executor.run(jobs, save, advance)

    def evaluate_each(self, candidates: Sequence[Candidate]) -> Iterator[tuple[int, Result]]:
        """Yield each candidate's index and result once its `runs` rule is met, and let go of it.

        A result depends on neither the other candidates nor the order in which runs finish.
        """
        check_work(candidates)
        longer = [LongerRuns() for _ in candidates]
        made: dict[int, dict[int, Recording]] = {index: {} for index in range(len(candidates))}
        owed = [(i, job) for i in made for job in first_jobs(candidates[i].design)]
        while owed:
            batch, owed = owed, []
            left = Counter(index for index, _ in batch)
            for number, recording in self.run([job for _, job in batch]):
                index, job = batch[number]
                if job.design is candidates[index].design:
                    made[index][job.run] = recording
                else:
                    longer[index].add(job.design, recording)
                left[index] -= 1
                if left[index]:
                    continue
                runs = [made[index][run] for run in range(len(made[index]))]
                result = Result(candidates[index], runs, longer[index])
                if jobs := next_jobs(result):
                    owed += [(index, job) for job in jobs]
                else:
                    del made[index]
                    longer[index] = LongerRuns()
                    yield index, result

    def evaluate(self, candidates: Sequence[Candidate]) -> list[Result]:
        """The results, in the order of the candidates."""
        results = dict(self.evaluate_each(candidates))
        return [results[index] for index in range(len(candidates))]


def looks(design: Design) -> Sequence[int]:
    """The numbers of runs at which a design is judged."""
    return LOOKS if design.runs == "auto" else [design.runs]


def first_jobs(design: Design) -> list[Job]:
    """Those that are sure to be made."""
    return [Job(design, run) for run in range(looks(design)[0])]


def check_work(candidates: Sequence[Candidate]) -> None:
    """Raises `InputError` if the runs that are sure to be made are too much for one command."""
    designs = [each.design for each in candidates]
    runs = sum(looks(each)[0] for each in designs)
    asked = f"That is {runs:,} runs of {plural(len(designs), 'design')}"
    if runs > MOST_RUNS:
        raise InputError(
            f"{asked}, and the most is {MOST_RUNS:,}. Lower runs, or try fewer designs."
        )
    if (work := sum(looks(each)[0] * work_of(each) for each in designs)) > MOST_WORK_IN_ALL:
        raise InputError(
            f"{asked}, which could take about {work:.0e} steps, and the most is "
            f"{MOST_WORK_IN_ALL:.0e}. Lower runs or the duration, or try fewer designs."
        )


def next_jobs(result: Result) -> list[Job]:
    """Empty once it has all the runs that it needs."""
    longer = result.run_longer
    # Without SLOs, only a caller that asks about overload waits for a longer run.
    if result.design.slos and isinstance(longer, LongerRuns) and (design := longer.owed_to(result)):
        return [Job(design, 0)]
    return [Job(result.design, run) for run in range(result.runs, runs_wanted(result))]


def runs_wanted(result: Result) -> int:
    """At its next look. `auto` goes on for as long as further runs can settle a verdict."""
    design, runs, counts = result.design, result.runs, looks(result.design)
    if runs < counts[-1] and runs not in counts:
        return next(count for count in counts if count > runs)
    if design.runs != "auto" or not design.slos:
        return runs
    unsure = [
        each for each in result.slos if each.verdict == "inconclusive" or _is_unseen(each, design)
    ]
    if unsure and all(IN_FULL in each.reason for each in unsure):
        return runs
    if result.outlook.doubt or not (unsure or result.verdict == "inconclusive"):
        return runs
    if runs < counts[-1]:
        hopeless = (
            result.untested and not 0 < runs_to_strike(design, result.recordings) < counts[-1]
        )
        return runs if hopeless else next(count for count in counts if count > runs)
    if result.verdict == "fail" or not unsure or any(TOO_FEW not in each.reason for each in unsure):
        return runs
    slos = (parse_slo(each.slo, design) for each in unsure)
    needed = _SPARE * max(runs_for_samples(slo, design, result.recordings) for slo in slos)
    # Ten readings of a series cost about as much as a call.
    first = result.recordings[0]
    steps = work_of(design) + len(first.edges) * len(first.series) / 10
    return math.ceil(needed) if needed * steps <= MOST_STEPS_ASIDE else runs


def _is_unseen(slo: Judgement, design: Design) -> bool:
    """Whether it has no data only because its requests are so rare."""
    scope, metric = design.metric(slo.metric) or ("", None)
    clients = (name for name in design.clients if not scope or covers(name, scope))
    expected = sum(design.expected_requests(name, *slo.during) for name in clients)
    return slo.state == "no_data" and expected > 0 and bool(metric and metric.per == "offered")


def is_complete(result: Result) -> bool:
    """Whether it has all the runs that its design's `runs` asks for."""
    return runs_wanted(result) == result.runs
