"""`sweep`: every point of a grid, in full."""

from typing import Unpack

import numpy as np

from sim.experiments.findings import Findings
from sim.experiments.grid import Grid, Vary, candidate_at
from sim.experiments.runner import check_work, first_jobs
from sim.experiments.study import Options, Source, Study
from sim.experiments.trials import describe_miss, trial_of, variant_words
from sim.results.explored import Exploration, Trial
from sim.results.result import Result
from sim.results.score import score
from sim.results.wording import plural, with_interval
from sim.units import format_value

MOST_POINTS = 1_000
_KEPT_IN_FULL = 5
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
    best = 0
    for start in range(0, len(points), _BATCH):
        later = (first_jobs(each.design) for each in candidates[start + _BATCH :])
        study.runner.forecast.later = [job.design for jobs in later for job in jobs]
        for offset, result in study.runner.evaluate_each(candidates[start : start + _BATCH]):
            index = start + offset
            trials[index], kept[index] = trial_of(result, points[index]), result
            order[index] = (*score(result), index)
            best = min(kept, key=order.__getitem__)
            kept = {i: each for i, each in kept.items() if i == best or i in spread}
    listed = [trials[index] for index in sorted(trials)]
    notes = []
    if open_ := sum(each.verdict == "inconclusive" for each in listed):
        notes.append(f"Inconclusive, and so not counted as passing: {plural(open_, 'point')}.")
    return Findings(
        "sweep",
        study.command("sweep", *variant_words(variant), *grid.words),
        _summary(listed, kept[best]),
        points[best] if kept[best].passed else None,
        [kept[index] for index in sorted(kept, key=order.__getitem__)],
        Exploration(varied=list(grid.axes), trials=listed, notes=notes),
        [kept[index] for index in sorted(kept)],
    )


def _summary(trials: list[Trial], best: Result) -> str:
    passing = [each for each in trials if each.verdict == "pass"]
    if best.verdict and not passing:
        return f"No point meets every SLO. The closest, {best.label}, {describe_miss(best)}."
    opening = "There are no SLOs."
    if passing:
        verb = "meets" if len(passing) == 1 else "meet"
        opening = f"{len(passing):,} of {plural(len(trials), 'point')} {verb} every SLO."
    if len(passing) == 1:
        return f"{opening[:-1]}: {best.label}."
    if len({f"{each.cost:.9g}" for each in passing}) > 1:
        cost = format_value(best["cost"].value, "per_hour")
        return f"{opening} The cheapest of them is {best.label}, at {cost}."
    if any(each.metrics["p99"].value < best["p99"].value for each in passing):
        return f"{opening} {best.label} is the furthest within them."
    among = "Their" if passing else "The"
    return f"{opening} {among} lowest p99 is {with_interval(best['p99'])}, with {best.label}."
