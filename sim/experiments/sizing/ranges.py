"""Sizes what `--vary` names: the cheapest point of a grid that passes.

Points get one run each, in widening steps from the cheapest up. More is taken to be better only
below a failure that more of the same has cured.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.grid import NOTHING_RUN, Grid, Point, Vary
from sim.experiments.search import Depth
from sim.experiments.sizing import margins
from sim.experiments.sizing.answer import Sizing, clearly_misses, less_helps
from sim.experiments.sizing.margins import Margins
from sim.experiments.study import Study
from sim.experiments.symptoms import Symptoms
from sim.recording.resources import ResourceInfo
from sim.results.reach import upstream
from sim.results.result import Result
from sim.results.wording import plural

MOST_TRIED = 200
_ONE_BY_ONE = 64
"""Up to this many points are all tried, unless they only have less capacity than a failure."""
_FIRST_STEPS = (0, 0, 1, 3, 7, -1, 0.1, 0.4)
"""Where to look among the points that are left: by place, and then by share."""


class RangeSizing(Sizing[Point]):
    def __init__(self, study: Study, variant: str, asked: Margins, vary: Vary) -> None:
        self._grid = Grid(vary)
        super().__init__(study, variant, asked)
        self.options = self._grid.words
        self._skipped: dict[Point, tuple[float, str]] = {}
        """Those that must be overloaded, with how many times over and the resource."""
        self._skips = True
        self._invalid: list[InputError] = []
        self._capacities = {f"{n}.{c.redundancy[0]}" for n, c in self.design.components.items()}
        """The settings that are known to add capacity."""
        prices, extent = {}, {}
        for point in self._grid.points:
            try:
                if self._has_a_spare(point):
                    design = self.candidates(point)[-1].design
                    prices[point] = design.price()
                    extent[point] = sum(len(c.node_names()) for c in design.components.values())
            except InputError as error:
                self._invalid.append(error)
        if not prices:
            raise next(iter(self._invalid), None) or InputError(
                "--one-down needs a node to spare: vary a component that has two or more nodes, "
                "or a store that has replicas, such as --vary app.nodes=2..16."
            )
        self._prices = {point: price or 0.0 for point, price in prices.items()}
        self._measured = None in prices.values()
        if self._measured:
            self._measure_prices()
        self._order = sorted(prices, key=lambda p: (self._prices[p], extent[p], sum(p), p))

    def settings(self, point: Point) -> dict[str, Any]:
        return self._grid.settings(point)

    def price(self, point: Point) -> float:
        return self._prices[point]

    def order(self) -> list[Point]:
        return [point for point in self._order if point in self.attempts]

    def _spared(self, point: Point) -> list[str]:
        return margins.spared_by(self.whole(point).design, self.settings(point))

    def _has_a_spare(self, point: Point) -> bool:
        """Where one is asked for: in some component, and in each whose nodes are varied."""
        if not self.margins.one_down:
            return True
        design, settings = self.whole(point).design, self.settings(point)
        spared = margins.spared_by(design, settings)
        bare = (name for name in margins.owners(design, settings) if name not in spared)
        counts = (f"{name}.{design.components[name].redundancy[0]}" for name in bare)
        return bool(spared) and not any(path in settings for path in counts)

    def _measure_prices(self) -> None:
        if len(self._prices) > MOST_TRIED:
            raise InputError(
                f"The cost changes during the run, so each of the {len(self._prices):,} points "
                f"must be simulated to know it. The most is {MOST_TRIED}: add a step to a range."
            )
        points = list(self._prices)
        wholes = [self.whole(point) for point in points]
        for index, result in self.study.runner.evaluate_each(wholes):
            self._prices[points[index]] = float(np.nan_to_num(result["cost"].value))

    def _try(self, points: Sequence[Point], depth: Depth = "one run") -> None:
        """Stops at the first that may pass."""
        self.evaluate(points, depth, first_pass=True)
        for result in self.results.values():
            self._capacities |= {path for load in result.loads for path in load.info.settings}
        # Saved runs bring back the few that are shown.
        self.results.clear()
        if len(self.runs) > _ONE_BY_ONE:
            self.runs.clear()
        for point in points if self._skips else ():
            for load, needed in self.attempts[point].shortages if point in self.attempts else ():
                self._skip(point, load.info, needed)

    def _skip(self, tried: Point, info: ResourceInfo, needed: float) -> None:
        """Leaves out the points that give an overloaded resource too little more."""
        if self.margins.one_down and self._spared(tried) != [info.component]:
            return
        points, routes = np.array(self._order), self.design.routes
        gain, alike = np.ones(len(points)), np.ones(len(points), bool)
        near = upstream(routes, info.component)
        for axis, path in enumerate(self._grid.axes):
            owner, sizes = path.partition(".")[0], self._grid.sizes.get(path)
            if sizes and path in info.settings:
                left = np.array([sizes], float)
                if path.endswith(".nodes"):
                    counts = np.array(sizes, int)[:, None]
                    left = self.margins.nodes_left(self.design, [owner], counts)[..., 0].clip(1)
                gains = left[:, points[:, axis]] / (left[:, tried[axis], None] + 1e-12)
                gain *= gains.max(axis=0)
            elif owner in near and not info.held_for and self._only_passes_on(path):
                alike &= points[:, axis] >= tried[axis]
            elif info.held_for or owner in near or owner not in self.design.components:
                alike &= points[:, axis] == tried[axis]
        for index in np.flatnonzero(alike & (gain < needed) & np.isfinite(needed)):
            if (point := self._order[index]) not in self.attempts:
                shortage = float(needed / max(gain[index], 1e-9)), info.name
                self._skipped[point] = max(shortage, self._skipped.get(point, shortage))

    def _only_passes_on(self, path: str) -> bool:
        """More of an app takes no load off what it calls, as more of a cache may."""
        owner = self.design.components.get(path.partition(".")[0])
        return bool(owner and owner.steps()) and path in self._capacities & self._grid.sizes.keys()

    def _open(self) -> list[Point]:
        """The untried points that would be a better answer."""
        passing = self._passing()
        cheaper = self._order[: self._order.index(passing[0])] if passing else self._order
        return [p for p in cheaper if p not in self.attempts and p not in self._skipped]

    def _at_most(
        self, points: Sequence[Point], other: Point, ordered: Sequence[bool]
    ) -> np.ndarray:
        """Which points have no more of what is `ordered` than `other`, and the same of the rest."""
        rows = np.array(points).reshape(-1, len(other))
        return np.asarray(np.where(ordered, rows <= other, rows == other).all(axis=1))

    def _capacity_axes(self) -> list[bool]:
        return [path in self._capacities and path in self._grid.sizes for path in self._grid.axes]

    def _unexplained(self) -> list[Point]:
        """The open points, less those below a failure that more of the same has cured."""
        points, passing = self._open(), self._passing()
        is_large = len(points) > _ONE_BY_ONE
        ordered = self._grid.ordered if is_large else self._capacity_axes()
        below = np.zeros(len(points), bool)
        for point, attempt in self.attempts.items():
            cures = (self._at_most([point], each, ordered)[0] for each in passing)
            if (attempt.missed if is_large else clearly_misses(attempt)) and any(cures):
                below |= self._at_most(points, point, ordered)
        return [point for point, hopeless in zip(points, below, strict=True) if not hopeless]

    def _find_a_pass(self) -> None:
        for step in _FIRST_STEPS[len(self.attempts) :]:
            if (left := self._open()) and not self._passing():
                place = int(step * len(left)) if 0 < step < 1 else min(int(step), len(left) - 1)
                self._try([left[place]])
        while (left := self._open()) and not self._passing() and not self._gives_up():
            # The batches do not depend on --jobs, so neither does the result.
            untried = left if len(left) <= _ONE_BY_ONE else self._spread_out()
            self._try(untried[: len(self.attempts) // 3 + 1])

    def _spread_out(self) -> list[Point]:
        left = set(self._open())
        spread = [point for point in _coarse_to_fine(self._order) if point in left]
        return spread or self._open()

    def _gives_up(self) -> bool:
        """Where only capacity is varied: if the most fails, and nothing suggests less."""
        largest = self._order[-1]
        if all(self._capacity_axes()) and len(self._open()) > len(_FIRST_STEPS):
            if largest not in self.attempts:
                self._try([largest])
            rivals = (each for point, each in self.attempts.items() if point != largest)
            self._is_hopeless = not self._passing() and not any(
                less_helps(each, self.attempts[largest]) for each in rivals
            )
        is_large = len(self._open()) > _ONE_BY_ONE
        return self._is_hopeless or (is_large and len(self.attempts) >= MOST_TRIED // 2)

    def _narrow(self) -> None:
        while self._passing() and len(self.attempts) < MOST_TRIED and (left := self._unexplained()):
            # A failure may settle the points below it, and a pass those that cost more.
            ordered = self._grid.ordered if left[_ONE_BY_ONE:] else self._capacity_axes()
            gains = {
                i: self._at_most(left, left[i], ordered).sum() * (len(left) - i)
                for i in range(0, len(left), len(left) // 200 + 1)
            }
            self._try([left[max(gains, key=gains.__getitem__)]])

    def _neighbours(self, best: Point) -> list[Point]:
        """The next cheaper point, and then those that have one step less of one setting."""
        cheaper = self._order[: self._order.index(best)]
        steps = [(*best[:i], best[i] - 1, *best[i + 1 :]) for i in range(len(best))]
        return list(dict.fromkeys([*cheaper[-1:], *(p for p in steps if p in cheaper)]))

    def explore(self) -> None:
        while True:
            self._find_a_pass()
            self._narrow()
            passing = self._passing()
            # What was taken for granted is put to the test where it is likeliest to be wrong.
            least_loaded = sorted(self._skipped, key=lambda p: (self._skipped[p], p))[:1]
            checks = self._neighbours(passing[0]) if passing else least_loaded
            for point in checks:
                if point not in self.attempts:
                    self._try([point])
            if self._skipped.keys() & self._passing():
                self._skipped, self._skips = {}, False
            elif self._passing() == passing:
                if not passing or self.attempts[passing[0]].passes:
                    break
                self._try(passing[:1], "until a miss")
        self.best = next(iter(passing), None)
        self.shown = [passing[0], *checks[:1]] if passing else self.ranked()[:1]
        if self._is_hopeless and not passing:
            self.shown = self._order[-1:]
        self.evaluate(self.shown, "one verdict")
        self.evaluate(passing[:1])

    def claim(self, best: Point) -> str:
        kind = "cheapest" if len(set(self._prices.values())) > 1 else "smallest"
        found = "found " * bool(self._unexplained())
        return f"{self.whole(best).label} is the {kind} {found}that meets every SLO"

    def _is_varied(self, info: ResourceInfo) -> bool:
        return not self._grid.axes.keys().isdisjoint(info.settings)

    def obstacle(self, closest: Result) -> str:
        miss = f"{closest.label}, {trials.describe_miss(closest)}"
        others = [
            {load.info.name for load, _ in each.shortages if not self._is_varied(load.info)}
            for each in self.attempts.values()
        ]
        if all(self._capacity_axes()) and not self._open() and set.intersection(*others):
            return f"More capacity does not help: the closest, {miss}."
        if not self._is_hopeless:
            scope = f"of the {len(self.attempts)} tried" if self._open() else "in the range"
            return f"No setting {scope} meets every SLO: the closest, {miss}."
        if any(self._is_varied(each.info) for each in Symptoms(closest.decisive).shortages):
            return f"The range may be too narrow: even the largest, {miss}."
        return f"More capacity does not help: even the largest, {miss}."

    def notes(self) -> Iterator[str]:
        passing, grid = self._passing(), self._grid
        for below in (self.results[point] for point in self.shown[1:]):
            yield f"The next below, {below.label}, {trials.describe_miss(below)}."
        if not passing:
            yield from self._causes(self.results[self.shown[0]])
        skipped = self._skipped.keys() - self.attempts.keys()
        text = f"Simulated {len(self.attempts):,} of {plural(len(grid.points), 'point')}."
        if skipped:
            where = " or the ".join(sorted({self._skipped[point][1] for point in skipped}))
            text += f" Skipped {len(skipped):,} at which the {where} would be overloaded."
        if presumed := len(self._open()) - len(self._unexplained()):
            text += (
                f" Took {presumed:,} to fail, as they have less of everything than one that does."
            )
        if self._is_hopeless and not passing:
            text += " Stopped early, as no smaller point did much better than the largest."
        elif left := len(self._unexplained()):
            text += f" Stopped with {left:,} untried that may pass: narrow the ranges."
        yield text
        if self._invalid:
            cause = " ".join(str(self._invalid[0]).removeprefix(NOTHING_RUN).split())
            yield f"Left out {plural(len(self._invalid), 'point')}. For one, {cause}"
        shortages = [
            [(n, load.info.name) for load, n in a.shortages] for a in self.attempts.values()
        ]
        if all(shortages) and not self._open():
            busy, name = min(map(max, shortages))
            yield f"At best, the load needs {busy:.3g} times the capacity of the {name}."
        best = self._order.index(passing[0]) if passing else len(self._order)
        if open_ := [
            self.whole(p).label
            for p in self._order[:best]
            if p in self.attempts and self.attempts[p].trial.verdict == "inconclusive"
        ]:
            yield (
                f"Inconclusive, and so not counted as passing: {'; '.join(open_[:3])}"
                f"{f' and {len(open_) - 3} more' * (len(open_) > 3)}. Longer runs may settle it."
            )
        if passing and not best and len(self._order) == len(grid.points) > 1:
            yield "The answer is the low end of the range, so less may also do."
        if self._measured:
            yield "The cost changes during the run, so the points are ranked by its measured mean."
        elif not any(self._prices.values()):
            yield "The file gives no costs, so smaller values come first."
        elif free := list(self._free_settings()):
            yield f"The cost does not depend on {' or '.join(free)}, so smaller values come first."

    def _causes(self, closest: Result) -> Iterator[str]:
        yield from filter(None, [closest.diagnosis.summary])
        # A small fleet may come closest just by sparing what lies behind it.
        largest = self.trial(self.order()[-1])
        if largest.bottleneck not in (None, closest.diagnosis.bottleneck):
            yield f"More does not help: with {largest.label}, the busiest is {largest.bottleneck}."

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
