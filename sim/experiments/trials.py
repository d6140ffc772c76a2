"""Tries designs with as few runs as it takes to know whether they pass.

A pass needs every run to meet every SLO, so one run that misses settles that a design will not
pass. Searches make that one run first, and the others only for designs that survive it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sim.errors import InputError
from sim.experiments.jobs import Job
from sim.experiments.runner import check_work, is_complete, looks
from sim.experiments.study import Study
from sim.recording.recording import Recording
from sim.results import measure
from sim.results.demand import expected_requests, price
from sim.results.document import WORST_FIRST, Estimate, Judgement, Outcome, Trial, Verdict
from sim.results.result import HEADLINE, Candidate, Result
from sim.results.verdicts import Bound
from sim.results.wording import plural, show, with_interval
from sim.scenario.design import Design


def starting_point(study: Study, variant: str, command: str) -> Design:
    """Raises `InputError` without SLOs, or if even two designs would be too much work."""
    candidate = study.candidate(variant)
    if not candidate.design.slos:
        raise InputError(
            f"sim {command} needs SLOs to aim for, and the scenario has none. "
            "Add some, such as slos: [p99 < 200ms]."
        )
    check_work([candidate] * 2)
    return candidate.design


def variant_words(variant: str) -> list[str]:
    return [] if variant == "base" else ["--variant", variant]


def first_runs(study: Study, candidates: Sequence[Candidate]) -> list[Result]:
    made = dict(study.runner.run([Job(each.design, 0) for each in candidates]))
    return [Result(each, [made[index]]) for index, each in enumerate(candidates)]


def with_runs(study: Study, result: Result, count: int) -> Result:
    """With at least this many runs."""
    jobs = [Job(result.design, run) for run in range(result.runs, count)]
    more = dict(study.runner.run(jobs))
    runs = [*result.recordings, *(more[index] for index in range(len(jobs)))]
    return Result(result.candidate, runs) if jobs else result


def complete_runs(study: Study, result: Result, *, to_the_end: bool = False) -> Result:
    """Add the runs that the design's `runs` asks for. Stops once one misses, unless told not to."""
    for count in looks(result.design):
        if is_complete(result) or (not to_the_end and runs_that_miss(result)):
            break
        result = with_runs(study, result, count)
    return result


def verdict_of(result: Result) -> Verdict | None:
    """Whether a search may recommend it: it has all its runs, meets its SLOs and keeps up."""
    if result.verdict is None:
        return None
    found = {result.verdict, result.keeps_up, "pass" if is_complete(result) else "inconclusive"}
    return next(verdict for verdict in WORST_FIRST if verdict in found)


def passes(result: Result) -> bool:
    return verdict_of(result) == "pass"


def runs_that_miss(result: Result) -> int:
    alone = (Result(result.candidate, [run]) for run in result.recordings)
    return sum("fail" in (each.verdict, each.keeps_up) for each in alone)


def offered_rate(result: Result) -> float:
    """Requests per second after the warm-up, for as long as there were any to replay."""
    design = result.design
    if all(client.rate for client in design.clients.values()):
        counts = (
            expected_requests(design, c, design.warmup, design.duration) for c in design.clients
        )
        return sum(counts) / (design.duration - design.warmup)
    replays = all(client.replay for client in design.clients.values())

    def rate(run: Recording) -> float:
        offered = run.values("", "offered")
        span = measure.lived(run, measure.windows_between(run, design.warmup, design.duration))
        if replays and offered.any():
            # A log that runs out fills only a part of its last window.
            last = int(np.flatnonzero(offered)[-1])
            span = span if last + 1 >= span.stop else span[: max(1, last - span.start)]
        seconds = float(measure.seconds(run, [span])[0])
        return float(offered[span.start : span.stop].sum()) / seconds if seconds else 0.0

    return float(np.mean([rate(run) for run in result.recordings]))


def cost_of(result: Result) -> float:
    """Per hour. A run that was stopped in its warm-up has measured none."""
    cost = result["cost"]
    return cost.value if cost.state == "ok" else price(result.design) or 0.0


def trial_of(result: Result, settings: Mapping[str, Any]) -> Trial:
    """The little that is kept of a result, so that its recordings can go."""

    def brief(estimate: Estimate) -> dict[str, Any]:
        return {name: getattr(estimate, name) for name in Estimate.model_fields} | {"runs": []}

    loads = (f"{name}.max_utilization" for name in result.design.components)
    names = [*HEADLINE, *filter(result.design.metric, loads)]
    return Trial(
        label=result.label,
        settings=dict(settings),
        verdict=verdict_of(result),
        runs=result.runs,
        cut_short=not is_complete(result),
        cost=cost_of(result) if result.design.priced else np.nan,
        load=offered_rate(result),
        metrics={name: Estimate(**brief(result[name])) for name in names if name != "cost"},
        slos=[
            Outcome(**brief(each), slo=each.slo, verdict=each.verdict, limit=each.limit)
            for each in result.slos
        ],
        bottleneck=result.diagnosis.bottleneck,
    )


def describe_miss(result: Result) -> str:
    """Such as `fails p99 < 200ms, at 310ms (290ms to 330ms)`."""
    if result.overloaded:
        return f"is overloaded at {result.overloaded_at}"
    growth = result.growth
    if growth and growth.clear:
        return f"has a backlog at {growth.queue} that grows without end"
    if growth and result.verdict != "fail" and not runs_that_miss(result):
        return f"may be overloaded, which does not count as passing: {growth.evidence}"
    slo = next(each for each in result.slos if each.verdict == result.verdict)
    if slo.verdict == "fail":
        return f"fails {slo.slo}, {_grounds(slo)}"
    runs = plural(result.runs, "run")
    runs += f" ({missed} missed)" if (missed := runs_that_miss(result)) else ""
    return f"is inconclusive on {slo.slo} after {runs}, which does not count as passing"


def _grounds(slo: Judgement) -> str:
    """A figure that shows why an SLO fails, which an interval that spans its limit does not."""
    bound = Bound(slo.comparison, slo.limit)
    ends = (end for end in (slo.value, slo.low, slo.high) if end is not None)
    if slo.state != "infinite" and not any(map(bound.met_by, ends)):
        return f"at {with_interval(slo)}"
    missed = [each for each in slo.runs if not (np.isnan(each) or bound.met_by(each))]
    tally = f"in {len(missed)} of {plural(len(slo.runs), 'run')}, the worst"
    if not slo.within or slo.comparison[0] != "<":
        return f"{tally} at {show(max(missed, key=bound.miss, default=slo.value), slo.unit)}"
    if 0 < len(missed) < len(slo.runs):
        return f"{tally} with {show(np.nanmin(slo.within.runs), 'fraction')} served in time"
    return f"with {show(slo.within.value, 'fraction')} served in time"


def shortfall(result: Result) -> float:
    """How far a design is from its SLOs: up to 1 for each that it misses."""
    total = 0.0
    for slo in result.slos:
        if slo.verdict == "pass":
            continue
        value, limit = slo.value, slo.limit
        if slo.within and not np.isfinite(value):
            served = np.nan_to_num(slo.within.value)
            total += 0.9 + 0.1 * (1 - served)
            continue
        if slo.unit == "fraction" and slo.comparison[0] == ">":
            value, limit = 1 - value, 1 - limit
        low, high = sorted((value, limit))
        times = np.log1p((high - low) / (low or 1e-4)) if np.isfinite(value) else 1e9
        total += 0.9 * times / (times + 3) if slo.verdict == "fail" else 0.01
    return float(total) + len(result.slos) * result.stopped
