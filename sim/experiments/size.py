"""`size`: the cheapest point of a grid that passes.

Points are tried from the cheapest up, one run each, so the answer rests on no belief that more is
better. Only a grid too large for that is bisected, and then only below points that pass.
"""

from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.findings import Findings
from sim.experiments.grid import Grid, Point, Vary, candidate_at
from sim.experiments.study import Options, Source, Study
from sim.results.demand import Demand, price
from sim.results.document import Exploration, Trial
from sim.results.result import Candidate, Result
from sim.results.wording import plural
from sim.units import format_value

MOST_TRIED = 200
_ONE_BY_ONE = 64
"""Up to this many points are all tried."""
_HEAD_START = 12
"""Of more, this many of the cheapest are."""


def size(
    scenario: Source,
    vary: Vary,
    variant: str = "base",
    *,
    one_down: bool = False,
    **options: Unpack[Options],
) -> Findings:
    """Find the cheapest settings that pass: with `one_down`, also less one varied node."""
    with Study(scenario, **options) as study:
        return Sizing(study, vary, variant, one_down).answer()


class Sizing:
    def __init__(self, study: Study, vary: Vary, variant: str, one_down: bool) -> None:
        self._study, self._variant, self._one_down = study, variant, one_down
        self._grid = Grid(vary)
        trials.starting_point(study, variant, "size")
        self._tried: dict[Point, Trial] = {}
        self._distance: dict[Point, float] = {}
        self._prices: dict[Point, float | None] = {}
        self._loads: dict[Point, list[tuple[float, str]]] = {}
        """The least that components must be busy, the busiest first."""
        self._spared: dict[Point, list[str]] = {}
        """The components that lose a node."""
        demand, extent = Demand(), {}
        for point in self._grid.points:
            if designs := [each.design for each in self._candidates(point)]:
                self._prices[point] = price(designs[-1])
                loads = [(u, n) for each in designs for n, u in demand.utilizations(each).items()]
                self._loads[point] = sorted([*loads, (0, "")], reverse=True)
                extent[point] = sum(len(c.node_names()) for c in designs[-1].components.values())
        if not self._prices:
            raise InputError(
                "--one-down needs a node to spare: vary a component that has two or more nodes, "
                "or a store that has replicas, such as --vary app.nodes=2..16."
            )
        self._measured = None in self._prices.values()
        if self._measured:
            self._measure_prices()
        self._order = sorted(self._prices, key=lambda p: (self._prices[p], extent[p], sum(p), p))
        self._skipped = {p for p in self._order if self._loads[p][0][0] > 1}

    def _candidates(self, point: Point) -> list[Candidate]:
        """All that must pass, the whole design last. Empty if it has no node to spare."""
        settings = self._grid.settings(point)
        whole = candidate_at(self._study, self._variant, settings)
        if not self._one_down:
            return [whole]
        reduced, self._spared[point] = [], []
        for name in dict.fromkeys(path.partition(".")[0] for path in settings):
            component = whole.design.components.get(name)
            field, least = ("replicas", 0) if hasattr(component, "replicas") else ("nodes", 1)
            count = getattr(component, field, least)
            path, versions = f"{name}.{field}", whole.design.versions(name) if component else []
            if getattr(component, "autoscale", None) or any(
                getattr(each, field, least) != count for each in versions
            ):
                raise InputError(f"--one-down needs a fixed {path}, but it changes in the run.")
            if count > least:
                self._spared[point].append(name)
                label = f"{whole.label}, one of {name} down"
                lost = {**settings, path: count - 1}
                reduced.append(candidate_at(self._study, self._variant, lost, label))
            elif path in settings:
                return []
        return [*reduced, whole] if reduced else []

    def _measure_prices(self) -> None:
        if len(self._prices) > MOST_TRIED:
            raise InputError(
                f"The cost changes during the run, so each of the {len(self._prices):,} points "
                f"must be simulated to know it. The most is {MOST_TRIED}: add a step to a range."
            )
        points = list(self._prices)
        wholes = [self._candidates(point)[-1] for point in points]
        for index, result in self._study.runner.evaluate_each(wholes):
            self._prices[points[index]] = float(np.nan_to_num(result["cost"].value))

    def _try(self, points: Sequence[Point], to_the_end: bool = False) -> Result:
        """Stops at the first that passes. Returns what decided the last."""
        groups = [self._candidates(point) for point in points]
        firsts = iter(trials.first_runs(self._study, [each for group in groups for each in group]))
        for point, group in zip(points, groups, strict=True):
            results = sorted((next(firsts) for _ in group), key=lambda each: each.verdict != "fail")
            for index, first in enumerate(results):
                results[index] = trials.complete_runs(self._study, first, to_the_end=to_the_end)
                if not trials.passes(results[index]):
                    break
            deciding = results[0] if trials.passes(results[index]) else results[index]
            trial = trials.trial_of(deciding, self._grid.settings(point))
            cost = self._prices[point] if group[-1].design.priced else np.nan
            whole = {"label": group[-1].label, "cost": cost}
            self._tried[point] = trial.model_copy(update=whole)
            self._distance[point] = trials.shortfall(deciding)
            if trial.verdict == "pass":
                break
        return deciding

    def _passing(self) -> list[Point]:
        return [p for p in self._order if p in self._tried and self._tried[p].verdict == "pass"]

    def _open(self) -> list[Point]:
        """The untried points that would be a better answer."""
        passing = self._passing()
        cheaper = self._order[: self._order.index(passing[0])] if passing else self._order
        return [p for p in cheaper if p not in self._tried and p not in self._skipped]

    def _at_most(self, points: Sequence[Point], other: Point) -> np.ndarray:
        """Which points have no more of anything than `other`."""
        rows = np.array(points).reshape(-1, len(other))
        return np.asarray(np.where(self._grid.ordered, rows <= other, rows == other).all(axis=1))

    def _unexplained(self) -> list[Point]:
        """The open points, less those below a failure that more of the same has cured."""
        points, passing = self._open(), self._passing()
        below = np.zeros(len(points), bool)
        for point, trial in self._tried.items():
            if trial.verdict == "fail" and any(self._at_most([point], p)[0] for p in passing):
                below |= self._at_most(points, point)
        return [point for point, hopeless in zip(points, below, strict=True) if not hopeless]

    def _search(self) -> None:
        points = self._open()
        scanned = points if len(points) <= _ONE_BY_ONE else points[:_HEAD_START]
        done = 0
        while done < len(scanned) and scanned[done] in self._open():
            # The batches do not depend on --jobs, so neither does the result.
            batch = scanned[done : done + max(2, done // 2)]
            self._try([point for point in batch if point in self._open()])
            done += len(batch)
        for point in _coarse_to_fine(self._open()):
            if self._passing() or len(self._tried) >= MOST_TRIED // 2:
                break
            self._try([point])
        while self._passing() and len(self._tried) < MOST_TRIED and (left := self._unexplained()):
            # A failure settles the points below it, and a pass those that cost more.
            choices = range(0, len(left), len(left) // 200 + 1)
            gains = {i: self._at_most(left, left[i]).sum() * (len(left) - i) for i in choices}
            self._try([left[max(gains, key=gains.__getitem__)]])

    def _neighbours(self, best: Point) -> list[Point]:
        """The next cheaper point, and then those that have one step less of one setting."""
        cheaper = self._order[: self._order.index(best)]
        steps = [(*best[:i], best[i] - 1, *best[i + 1 :]) for i in range(len(best))]
        return list(dict.fromkeys([*cheaper[-1:], *(p for p in steps if p in cheaper)]))

    def answer(self) -> Findings:
        while True:
            self._search()
            passing = self._passing()
            # What was taken for granted is put to the test where it is likeliest to be wrong.
            least_loaded = sorted(self._skipped, key=lambda p: (self._loads[p], p))[:1]
            checks = self._neighbours(passing[0]) if passing else least_loaded
            for point in checks:
                if point not in self._tried:
                    self._try([point])
            if self._skipped.intersection(self._passing()):
                self._skipped.clear()
            elif self._passing() == passing:
                break
        shown = [passing[0], *checks[:1]] if passing else [self._closest()]
        results = [self._try([point], to_the_end=True) for point in shown]
        summary = self._success(shown, results) if passing else self._obstacle(results[0])
        options = [*trials.variant_words(self._variant), *self._grid.words]
        return Findings(
            "size",
            self._study.command("size", *options, *["--one-down"] * self._one_down),
            summary,
            self._grid.settings(passing[0]) if passing else None,
            results,
            Exploration(
                varied=list(self._grid.axes),
                trials=[self._tried[point] for point in self._order if point in self._tried],
                notes=list(self._notes()),
            ),
            results[::-1],
        )

    def _closest(self) -> Point:
        return min(self._tried, key=lambda p: (self._distance[p], self._loads[p], p))

    def _success(self, shown: list[Point], results: list[Result]) -> str:
        best, cost = self._tried[shown[0]].label, self._prices[shown[0]]
        claim = "cheapest" if len(set(self._prices.values())) > 1 else "smallest"
        text = f"{best} is the {claim} {'found ' * bool(self._unexplained())}that meets every SLO"
        if self._one_down:
            text += f" with one node of {' or '.join(self._spared[shown[0]])} down"
        text += f", at {format_value(cost, 'per_hour')}." if cost else "."
        for result in results[1:]:
            text += f" The next below, {result.label}, {trials.describe_miss(result)}."
        return text

    def _obstacle(self, closest: Result) -> str:
        scope = f"of the {len(self._tried)} tried" if self._open() else "in the range"
        text = (
            f"No setting {scope} meets every SLO. The closest, {closest.label}, "
            f"{trials.describe_miss(closest)}. {closest.diagnosis.summary}"
        ).strip()
        # A small fleet may come closest just by sparing what lies behind it.
        largest = self._tried[max(self._tried, key=self._order.index)]
        if largest.bottleneck not in (None, closest.diagnosis.bottleneck):
            text += (
                f" More does not help: with {largest.label}, the busiest is {largest.bottleneck}."
            )
        return text

    def _notes(self) -> Iterator[str]:
        passing, grid = self._passing(), self._grid
        skipped = self._skipped - self._tried.keys()
        text = f"Simulated {len(self._tried):,} of {plural(len(grid.points), 'point')}."
        if skipped:
            where = " or ".join(sorted({self._loads[point][0][1] for point in skipped}))
            text += f" Skipped {len(skipped):,} at which {where} would be over 100% busy."
        if presumed := len(self._open()) - len(self._unexplained()):
            text += (
                f" Took {presumed:,} to fail, as they have less of everything than one that does."
            )
        if left := len(self._unexplained()):
            text += f" Stopped with {left:,} untried that may pass: narrow the ranges."
        yield text
        if len(self._skipped) == len(self._order):
            busy, name = min(loads[0] for loads in self._loads.values())
            yield f"At best, {name} gets {busy:.3g} times the work that its cores can do."
        best = self._order.index(passing[0]) if passing else len(self._order)
        trial_at = self._tried.get
        if open_ := [
            t.label
            for p in self._order[:best]
            if (t := trial_at(p)) and t.verdict == "inconclusive"
        ]:
            yield (
                f"Inconclusive, and so not counted as passing: {'; '.join(open_[:3])}"
                f"{f' and {len(open_) - 3} more' * (len(open_) > 3)}. Longer runs may settle it."
            )
        if passing and not best and len(self._order) == len(grid.points) > 1:
            yield "The answer is the low end of the range, so less may also do."
        point = passing[0] if passing else self._order[0]
        design = self._candidates(point)[-1].design
        if self._one_down:
            yield (
                "One down: the node is gone for the whole run and gets no traffic, but is paid "
                "for. To see the time until a loss is noticed, add a crash event."
            )
            varied = dict.fromkeys(path.partition(".")[0] for path in grid.axes)
            for name in (n for n in varied if n in design.components):
                if name not in self._spared[point]:
                    yield f"{name} has no node or replica to spare, so its loss was not tried."
        if any(self._prices.values()) and (unpriced := design.unpriced()):
            yield f"The cost leaves out what has no price: {', '.join(unpriced)}."
        if self._measured:
            yield "The cost changes during the run, so the points are ranked by its measured mean."
        elif not any(self._prices.values()):
            yield "The file gives no costs, so smaller values come first."
        elif free := list(self._free_settings()):
            yield f"The cost does not depend on {' or '.join(free)}, so smaller values come first."

    def _free_settings(self) -> Iterator[str]:
        for axis, (path, values) in enumerate(self._grid.axes.items()):
            prices = {(p[:axis], p[axis + 1 :], cost) for p, cost in self._prices.items()}
            if len(values) > 1 and len(prices) == len({each[:2] for each in prices}):
                yield path


def _coarse_to_fine(points: Sequence[Point]) -> Iterator[Point]:
    """The last, then ever more between, with the cheap end sampled closely."""
    count = len(points)
    places = [count - 1, *(2**power - 1 for power in range(count.bit_length()))]
    for level in range(1, 8):
        shares = [part / 2**level for part in range(1, 2**level, 2)]
        places += [int(place) for share in shares for place in (count * share, count**share)]
    return (points[place] for place in dict.fromkeys(places) if 0 <= place < count)
