"""`sweep`: every point of a grid, in full."""

from typing import Unpack

import numpy as np

from sim.experiments.findings import Findings
from sim.experiments.grid import Grid, Vary, candidate_at
from sim.experiments.runner import check_work, first_jobs
from sim.experiments.study import Options, Source, Study, variant_words
from sim.experiments.trials import describe_miss, trial_of
from sim.results.explored import Exploration, Trial
from sim.results.headline import describe_lead
from sim.results.result import Result
from sim.results.score import score
from sim.results.verdicts import slo_ratio
from sim.results.wording import plural, with_interval
from sim.scenario.design import Design

MOST_POINTS = 1_000
_KEPT_IN_FULL = 5
_LOAD = ("rate", "users", "think", "mix", "keys", "replay")
_BATCH = 200
"""Points whose runs may be in memory together, as undecided ones wait for their next look."""


def sweep(
    scenario: Source, vary: Vary, variant: str = "base", **options: Unpack[Options]
) -> Findings:
    """Simulate every combination of the values, such as `{"app.nodes": range(2, 17)}`."""
    with Study(scenario, **options) as study:
        return run_sweep(study, vary, variant)


def run_sweep(study: Study, vary: Vary, variant: str = "base") -> Findings:
    grid = Grid(vary, MOST_POINTS)
    points = [grid.settings(point) for point in grid.points]
    candidates = [candidate_at(study, variant, settings) for settings in points]
    check_work(candidates)
    spread = np.linspace(0, len(points) - 1, _KEPT_IN_FULL).round().astype(int).tolist()
    trials: dict[int, Trial] = {}
    kept: dict[int, Result] = {}
    order: dict[int, tuple[float, ...]] = {}
    ranking: list[int] = []
    for start in range(0, len(points), _BATCH):
        later = (first_jobs(each.design) for each in candidates[start + _BATCH :])
        study.runner.forecast.later = [job.design for jobs in later for job in jobs]
        for offset, result in study.runner.evaluate_each(candidates[start : start + _BATCH]):
            index = start + offset
            trials[index], kept[index] = trial_of(result, points[index]), result
            order[index] = (*score(result), index)
            ranking = sorted(kept, key=order.__getitem__)
            kept = {i: kept[i] for i in ranking if i in (*ranking[:2], ranking[-1], *spread)}
    best, worst = ranking[0], ranking[-1]
    listed, shown, results = [trials[i] for i in sorted(trials)], sorted(kept), list(kept.values())
    explored = Exploration(varied=list(grid.axes), trials=listed, notes=[])
    if open_ := sum(each.verdict == "inconclusive" for each in listed):
        explored.notes.append(
            f"Inconclusive, and so not counted as passing: {plural(open_, 'point')}."
        )
    if all(_is_a_stress(path, kept[best].design) for path in grid.axes):
        summary = _describe_worst(listed, kept[worst])
        explored = explored.model_copy(update={"worst": kept[worst].label})
        shown.sort(key=lambda index: index != worst)
    else:
        summary = _describe_best(results, [trials[i] for i in sorted(order, key=order.__getitem__)])
    return Findings(
        "sweep",
        study.command("sweep", *variant_words(variant), *grid.words),
        summary,
        points[best] if kept[best].passed else None,
        results,
        explored,
        [kept[index] for index in shown],
    )


def _is_a_stress(path: str, design: Design) -> bool:
    """Whether a setting is something that befalls a design, and so no choice of its designer's."""
    name, setting, *_ = *path.removeprefix("clients.").split("."), ""
    return name in ("events", "load_factor") or (name in design.clients and setting in _LOAD)


def _describe_worst(trials: list[Trial], worst: Result) -> str:
    passing = sum(each.verdict == "pass" for each in trials)
    if worst.verdict is None:
        served = with_interval(worst["availability"])
        figures = f"serves {served}, with a p99 of {with_interval(worst['served_p99'])} for those"
        figures = describe_miss(worst) if worst.overloaded else figures
        return f"There are no SLOs. The hardest point, {worst.label}, {figures}."
    if passing < len(trials):
        count = f"{len(trials) - passing:,} of {plural(len(trials), 'point')}"
        return f"It does not pass at {count}: the hardest, {worst.label}, {describe_miss(worst)}."
    slo = max(worst.slos, key=slo_ratio)
    return (
        f"It meets every SLO at every point: the hardest, {worst.label}, has {slo.slo}"
        f" at {with_interval(slo)}."
    )


def _describe_best(ranking: list[Result], trials: list[Trial]) -> str:
    """Both are given best first. Of the results, only the first two are sure to be neighbours."""
    best = ranking[0]
    if not best.passed:
        return f"No point meets every SLO. The closest, {best.label}, {describe_miss(best)}."
    passing = [each for each in trials if each.verdict == best.verdict]
    if best.verdict and len(passing) == 1:
        return f"Only {best.label} meets every SLO, of {plural(len(trials), 'point')}."
    peers = [e.label for e in passing if f"{e.cost:.9g}" == f"{passing[0].cost:.9g}"]
    return describe_lead(best, ranking[1:2], peers, len(passing), "point")
