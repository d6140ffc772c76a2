"""Sizes the nodes of every app at once.

It grows the file's fleet by what each app is asked for until it passes. From there it simulates
whichever cheaper fleet promises the greatest saving, times its chance of passing.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sim.errors import InputError
from sim.experiments import trials
from sim.experiments.grid import candidate_at
from sim.experiments.search import Depth, strains
from sim.experiments.sizing import margins
from sim.experiments.sizing.answer import Sizing, clearly_misses, less_helps
from sim.experiments.sizing.margins import Counts, Margins
from sim.experiments.sizing.response import (
    Demand,
    Observation,
    Response,
    grows_with_nodes,
    queued_at,
)
from sim.experiments.study import Study
from sim.experiments.symptoms import Symptoms
from sim.recording.histogram import Floats
from sim.results.explored import Trial
from sim.results.reach import upstream
from sim.results.result import Candidate, Result
from sim.results.wording import plural, some_of
from sim.scenario import parse_slo
from sim.scenario.component import FleetSettings
from sim.scenario.safeguards import sheds_work
from sim.units import format_value

_FOR_EACH_APP = 3
"""Designs, and as many for fewer apps as for a dozen."""
_RESERVE = 5
"""Designs that are kept back in case the longer run refutes the best."""
_BUSY, _ROOMY = 0.75, 0.5
"""An app that is loaded beyond the first grows until it is at the second."""
_STEP = 200
"""The most times that an app grows at once."""
_WORTH_A_TRY = 0.001
"""The expected saving, as a share of the cost."""
_SURPRISE = 0.04
"""The least chance that one node less passes, whatever the other fleets suggest."""
_MOVES = 1500
"""Random ones, of up to four apps together, besides those of each app alone."""


class Fleet(NamedTuple):
    """For each app. Of one that scales itself, `nodes` is its `min`."""

    nodes: tuple[int, ...]
    ceilings: tuple[int, ...]
    """Each autoscaler's `max`, unless `nodes` is higher."""


class FleetSizing(Sizing[Fleet]):
    def __init__(self, study: Study, variant: str, asked: Margins) -> None:
        super().__init__(study, variant, asked)
        design = self.design
        apps = {
            name: each
            for name, each in design.components.items()
            if isinstance(each, FleetSettings) and each.steps()
        }
        self._is_priced = any(each.node_cost for each in apps.values())
        self._kept: dict[str, list[str]] = defaultdict(list)
        """The apps that stay as they are, by the reason."""
        self._apps: dict[str, Any] = {}
        for name, each in apps.items():
            if self._is_priced and not each.node_cost:
                self._kept["for lack of a price"].append(name)
            elif margins.is_resized_by_events(design, name):
                self._kept["as a set event changes the nodes"].append(name)
            else:
                self._apps[name] = each
        if not self._apps:
            raise InputError(
                "There is no app whose nodes can be sized. Name a setting, such as "
                "--vary db.shards=1..16."
            )
        self._prices = np.array(
            [e.node_cost or getattr(e, "requested", 1) for e in self._apps.values()], float
        )
        self._scalers = [getattr(each, "autoscale", None) for each in self._apps.values()]
        self._file = Fleet(
            tuple(margins.floor_of(design, name) for name in self._apps),
            tuple(each.max if each else 0 for each in self._scalers),
        )
        self._budget = _FOR_EACH_APP * max(12, len(self._apps))
        self._labels: dict[Fleet, str] = {}
        self._seen: dict[str, Observation] = {}
        self._invalid: list[Fleet] = []
        self._demands: dict[str, Demand] = {}
        self._response: Response | None = None
        self._depth: Depth = "no longer run"
        self._is_local_best = self._is_too_dear = False
        self._fewest = np.array([self._fewest_of(index) for index in range(len(self._apps))])
        self._needed = np.zeros(len(self._apps))
        """With no more nodes left than this, an app is overloaded."""

    def settings(self, point: Fleet) -> dict[str, Any]:
        found = {}
        for (name, app), scaler, nodes, ceiling in zip(
            self._apps.items(), self._scalers, *point, strict=True
        ):
            # A fleet that starts above its floor was put where the load wants it.
            starts_higher = scaler and app.nodes > scaler.min
            found[f"{name}.nodes"] = max(nodes, app.nodes) if starts_higher else nodes
            if scaler:
                found[f"{name}.autoscale.min"] = nodes
                found[f"{name}.autoscale.max"] = max(nodes, ceiling)
        return found

    def whole(self, point: Fleet) -> Candidate:
        if point not in self._labels:
            count = sum(point.nodes)
            twins = sum(sum(each.nodes) == count for each in self._labels)
            self._labels[point] = plural(count, "node") + f" ({twins + 1})" * bool(twins)
        return candidate_at(self.study, self.variant, self.settings(point), self._labels[point])

    def stressed(self, point: Fleet, load: float) -> list[Candidate]:
        found = super().stressed(point, load)
        if not (self._response and found[1:]):
            return found
        chances = self._response.chance(np.array([self._counts(each) for each in found]))
        return [found[index] for index in np.argsort(chances, kind="stable")]

    def price(self, point: Fleet) -> float:
        whole = self.whole(point)
        if (fixed := whole.design.price()) is not None:
            return fixed
        return (
            trials.cost_of(self.runs[whole.label].result) if whole.label in self.runs else math.nan
        )

    def order(self) -> list[Fleet]:
        return sorted(self.attempts, key=self._rank)

    def _rank(self, point: Fleet) -> tuple[float, Fleet]:
        return round(float(self._prices @ point.nodes), 9), point

    def _counts(self, candidate: Candidate) -> Counts:
        return np.array([margins.floor_of(candidate.design, name) for name in self._apps])

    def _fewest_of(self, index: int) -> int:
        """Each loss must leave a node, and an event that names a node needs it to be there."""
        name, given = list(self._apps)[index], self._file.nodes[index]
        zones = self.design.zones_of(name) if self.margins.zone_down else ()
        elsewhere = next((place for place, zone in enumerate(zones) if zone != zones[0]), 0)
        least = max(1 + self.margins.one_down, 1 + elsewhere)
        if not self.design.events:
            return least

        def is_valid(count: int) -> bool:
            nodes = [max(least, 3 * each) for each in self._file.nodes]
            nodes[index] = count
            try:
                return bool(self.candidates(self._file._replace(nodes=tuple(nodes))))
            except InputError:
                return False
            finally:
                self._labels.clear()

        counts = range(least, max(least, 3 * given))
        return least + bisect_left(counts, True, key=is_valid)

    def _left(self, counts: Counts) -> Counts:
        return self.margins.nodes_left(self.design, list(self._apps), counts)

    def _leaving(self, wanted: Floats) -> tuple[int, ...]:
        """The fewest nodes of which every loss leaves so many."""
        counts = np.maximum(np.ceil(wanted - 1e-9).astype(int), self._fewest)
        while (lacking := np.ceil(wanted - 1e-9 - self._left(counts).min(axis=0))).max() > 0:
            counts += lacking.clip(min=0).astype(int)
        return tuple(counts.tolist())

    def _try(self, point: Fleet, depth: Depth | None = None) -> bool:
        """False if it is no valid design."""
        try:
            group = self.candidates(point)
        except InputError:
            if not self.attempts:
                raise
            self._invalid.append(point)
            return False
        self.evaluate([point], depth or self._depth)
        if group[-1].label not in self.runs and group[-1].design.price() is None:
            self._begin(group[-1:])
        for each in group[:-1] or group:
            if runs := self.runs.get(each.label):
                self._observe(runs.result)
        return True

    def _observe(self, result: Result) -> None:
        seen = strains(result)
        if not result.passed and (unmet := [s.slo for s in result.slos if s.verdict != "pass"]):
            worst = max(unmet, key=seen.__getitem__)
            seen[worst] = max(seen[worst], 1.02)
        counts, queued = self._counts(result.candidate), [queued_at(result, e) for e in self._apps]
        self._seen[result.label] = Observation(counts, np.array(queued), seen)

    def _strain(self, point: Fleet) -> float:
        return max(self.attempts[point].strains.values())

    def _loads(self, point: Fleet) -> Floats:
        """On each app at its peak: without the retries, and with what overloaded callers hide."""
        result = self.results[point].decisive
        symptoms, loads = Symptoms(result), {}
        for name, count in zip(self._apps, self._counts(result.candidate), strict=True):
            busy = [e.load for e in symptoms.shortages if grows_with_nodes(e.info, name)]
            seen = max(busy, default=min(_BUSY, Demand.of(result, name).peak / count))
            loads[name] = float(np.nan_to_num(seen, posinf=2))
        full = {e.info.component: e.load for e in symptoms.shortages if not e.info.held_for}
        hidden = dict.fromkeys([*self.design.clients, *self.design.components], 1.0)
        for route in self.design.routes * len(self._apps):
            excess = min(full.get(route.caller, 1), loads.get(route.caller, 1))
            passed_on = hidden[route.caller] * max(1, excess)
            hidden[route.link.component] = min(max(hidden[route.link.component], passed_on), _STEP)
        return np.array([load * hidden[name] for name, load in loads.items()])

    def _grow(self, point: Fleet) -> Fleet:
        """Until it passes, or twice the nodes no longer help. Gives the last that was tried."""
        doubles = False
        while not self._passing() and len(self.attempts) < self._budget:
            loads, left = self._loads(point), self._left(np.array(point.nodes)).min(axis=0)
            doubles |= not (loads > _BUSY).any()
            factors = np.clip(np.where(loads > _BUSY, loads / _ROOMY, 1), 1 + doubles, _STEP)
            larger = self._with_room(point, np.maximum(self._leaving(left * factors), point.nodes))
            if not self._try(larger):
                break
            before, after = self._strain(point), self._strain(larger)
            relieved = (loads > _BUSY) & (self._loads(larger) < _BUSY * loads)
            helps = relieved.any() or before - after > abs(after - 1) / 4
            point = larger
            if doubles and not helps:
                self._is_hopeless = True
                break
            doubles = not helps
        return point

    def _with_room(self, point: Fleet, nodes: Counts) -> Fleet:
        """An autoscaler that is short of room gets a higher `max`, which costs only when used."""
        result, ceilings = self.results[point], list(point.ceilings)
        for index, (name, scaler) in enumerate(zip(self._apps, self._scalers, strict=True)):
            if scaler:
                wanted = Demand.of(result, name).peak / min(scaler.target, _BUSY)
                ceilings[index] = max(ceilings[index], math.ceil(wanted) + self.margins.one_down)
        return Fleet(tuple(nodes.tolist()), tuple(ceilings))

    def _shrink(self, large: Fleet) -> None:
        """More nodes can do harm, as with more connections or colder caches behind them.

        It looks between the leanest fleet and this one: for the bottleneck's callers, then for all.
        """
        result = self.results[large].decisive
        # Users who wait ask less of a smaller fleet, and a slow callee inflates what is held.
        is_open = all(each.users is None for each in self.design.clients.values())
        peaks = [Demand.of(result, name, held=False).peak * is_open for name in self._apps]
        lean = np.minimum(self._leaving(np.array(peaks)), large.nodes)
        onward = [each for each in self.design.routes if each.link.component not in self._apps]
        callers = upstream(onward, result.diagnosis.bottleneck or "")
        for movers in ([name in callers for name in self._apps], True):
            tried, places, is_fresh = {1.0: large}, [0.0, 0.35], False
            while places and not self._passing() and len(self.attempts) < self._budget * 2 // 3:
                nodes = np.ceil(lean * (large.nodes / lean) ** (place := places.pop()) - 1e-9)
                nodes = np.where(movers, nodes, large.nodes).astype(int)
                point = large._replace(nodes=tuple(nodes.tolist()))
                if point not in tried.values() and (point in self.attempts or self._try(point)):
                    tried[place], is_fresh = point, True
                if is_fresh and not places:
                    places, is_fresh = self._around_the_best(tried), False

    def _around_the_best(self, tried: dict[float, Fleet]) -> list[float]:
        """Nowhere, unless a smaller fleet has cured what the largest suffers from."""
        places, large = sorted(tried), self.attempts[tried[1]]
        cured = [each for each in places if less_helps(self.attempts[tried[each]], large)]
        best = min(places, key=lambda each: self._strain(tried[each]))
        gaps = (gap for gap in pairwise(places) if cured and (best in gap or gap[0] == cured[-1]))
        return [sum(gap) / 2 for gap in gaps]

    def _read_demand(self, result: Result) -> None:
        """From a fleet that passes, where nothing is hidden and nothing is retried for long."""
        self._demands = {name: Demand.of(result, name) for name in self._apps}
        components = self.design.components.values()
        if any(sheds_work(path) for each in components for path in each.safeguards()):
            return
        counts, run = self._counts(result.candidate), result.recordings[0]
        for load in (each for each in result.loads if not each.info.held_for):
            for index, name in enumerate(self._apps):
                if grows_with_nodes(load.info, name) and not self._scalers[index]:
                    record = run.resources[load.info.name]
                    piles_up = record.demand.sum() / max(record.asked.sum(), 1e-12)
                    self._needed[index] = (
                        counts[index] * (load.asked.low or 0) * piles_up / load.skew
                    )

    def _ladders(self, best: Fleet) -> list[Counts]:
        """The counts worth trying for each app: all of a few, and of many, steps of about 1%."""
        most = 2 * np.array(best.nodes) + 3
        every = np.arange(1, most.max() + 1)
        left = self._left(np.repeat(every[:, None], len(most), axis=1)).min(axis=0)
        ladders = []
        for index, count in enumerate(best.nodes):
            usable = (left[:, index] > self._needed[index]) & (every >= self._fewest[index])
            counts, kept = every[usable & (every <= most[index])], left[usable, index]
            # One more node that every loss of a zone takes with it buys nothing.
            _, first = np.unique(np.round(100 * np.log(kept[: len(counts)])), return_index=True)
            ladders.append(np.union1d(counts[first], [count]))
        return ladders

    def _promise(self, counts: Counts, best: Fleet) -> Floats:
        """The expected saving of each fleet, as a share of the cost."""
        assert self._response
        saving = 1 - counts @ self._prices / (self._prices @ best.nodes)
        passing = np.array([each.nodes for each in self._passing()])
        is_new, is_less = saving > 1e-9, np.zeros(len(counts), bool)
        for point in [*self.attempts, *self._invalid]:
            is_new &= (counts != point.nodes).any(axis=1)
        for point, attempt in self.attempts.items():
            if clearly_misses(attempt) and (passing >= point.nodes).all(axis=1).any():
                is_less |= (counts <= point.nodes).all(axis=1)
        chances, is_open = np.zeros(len(counts)), is_new & ~is_less
        chances[is_open] = self._response.chance(self._left(counts[is_open])).min(axis=0)
        is_next = np.abs(counts - best.nodes).sum(axis=1) == 1
        promise: Floats = saving * is_new * np.maximum(chances, _SURPRISE * is_next)
        return promise

    def _next(self, best: Fleet) -> Fleet | None:
        """Climbs from the best fleet to the most promising."""
        ladders, seen = self._ladders(best), list(self._seen.values())
        most = max(*(each[-1] for each in ladders), *(each.counts.max() for each in seen))
        self._response = Response(self.design, self._demands, seen, most)
        moves, tops = _moves(len(ladders), len(self.attempts)), [len(e) - 1 for e in ladders]
        place = np.array([e.searchsorted(n) for e, n in zip(ladders, best.nodes, strict=True)])
        found, highest = None, 0.0
        while True:
            places = (place + moves).clip(0, tops)
            counts = np.array([e[p] for e, p in zip(ladders, places.T, strict=True)]).T
            promise = self._promise(counts, best)
            if promise.max() <= highest * 1.001:
                return found if highest > _WORTH_A_TRY else None
            highest, place = promise.max(), places[promise.argmax()]
            found = best._replace(nodes=tuple(counts[promise.argmax()].tolist()))

    def _trim(self) -> None:
        self._read_demand(self.results[self._passing()[0]])
        budget = self._budget - _RESERVE
        while passing := self._passing():
            if len(self.attempts) < budget and (point := self._next(passing[0])):
                self._try(point)
                continue
            self._is_local_best = len(self.attempts) < budget
            # Where fleets scale themselves, only a run tells what each costs.
            best = min(passing, key=self.price)
            if self.attempts[best].passes:
                self.best = best
                return
            self._try(best, "until a miss")
            if not self.attempts[best].passes:
                self._depth, budget = "until a miss", self._budget

    def _search(self) -> Fleet:
        point = self._file._replace(
            nodes=tuple(np.maximum(self._file.nodes, self._fewest).tolist())
        )
        self._try(point)
        while True:
            point = self._grow(point)
            if self.attempts[point].missed:
                self._shrink(point)
            if not self._passing():
                return point
            self._trim()
            if self.best:
                return self.best
            point = self.order()[-1]

    def explore(self) -> None:
        """A cap on the cost is left for last: the cheapest fleet meets it, or none does."""
        study, design = self.study, self.design
        others = [e for e in design.slos if parse_slo(e, design).metric.unit != "per_hour"]
        if others and others != design.slos:
            self.study = study.beside(set={"slos": others})
            self.design = self.study.candidate(self.variant).design
        last = self._search()
        if self.study is not study:
            self.study, self.design, self.runs = study, design, {}
        self.shown = [last]
        self.evaluate(self.shown, "until a miss" if self.best else "one verdict")
        if not self.attempts[last].passes:
            self._is_too_dear, self.best = bool(self.best), None
            self.evaluate(self.shown, "one verdict")

    def claim(self, best: Fleet) -> str:
        kind = "cheapest" if self._is_priced else "smallest"
        count = plural(sum(best.nodes), "node") + " or more" * any(self._scalers)
        return f"A fleet of {count} is the {kind} found that meets every SLO"

    def listed_trials(self) -> list[Trial]:
        """The answer first, as advice has it, and then those nearest to it in cost."""
        if not (best := self.best):
            return super().listed_trials()
        harms = trials.side_effects(self.results[best], self.results[next(iter(self.attempts))])
        told = {"reason": self._reason(best), "side_effects": list(harms)}
        others = sorted(self.order(), key=lambda p: abs(self._rank(p)[0] - self._rank(best)[0]))
        others.remove(best)
        return [self.trial(best).model_copy(update=told), *map(self.trial, others)]

    def obstacle(self, closest: Result) -> str:
        miss = trials.describe_miss(closest)
        if self._is_too_dear:
            return f"The cheapest fleet found that meets the other SLOs {miss}."
        finding = (
            "More nodes do not help" if self._is_hopeless else "No fleet that was tried passes"
        )
        return f"{finding}: even with {closest.label}, it {miss}."

    def notes(self) -> Iterator[str]:
        if not (self.best or self._is_too_dear):
            result = self.results[self.shown[0]]
            if self.attempts[self.shown[0]].missed:
                yield f"{result.diagnosis.summary} sim advise tries other remedies.".strip()
            else:
                yield from (f"{e.slo}: {e.reason}" for e in result.slos if e.verdict != "pass")
        text = f"Simulated {plural(len(self.attempts), 'fleet')}"
        if self.best and not self._is_local_best:
            text += ", which is the most that it tries, so one a little cheaper may pass too"
        yield f"{text}."
        if late := sum(each.decisive is not each for each in self.results.values()):
            yield f"Of those, {late} failed only in a longer run, whatever the table's figures say."
        for reason, names in self._kept.items():
            yield f"Not sized, {reason}: {', '.join(names)}."
        if not self._is_priced:
            yield "No app has a price, so the fleet with the fewest cores comes first."
        if scaled := [name for name, each in self._apps.items() if each.scales_itself()]:
            yield (
                f"For {some_of(scaled, len(scaled))}, it sized the autoscaler's min, and raised "
                "its max where the load asked for more. The cost is the measured mean."
            )

    def _reason(self, best: Fleet) -> str:
        before = plural(sum(self._file.nodes), "node")
        if price := self.design.price():
            before += f" at {format_value(price, 'per_hour')}"
        own = "These are the file's own" if best == self._file else "The file has"
        return f"no cheaper fleet that was tried passes. {own} {before}"


def _moves(apps: int, seed: int) -> Counts:
    """In steps of each app's ladder."""
    alone = [step * np.eye(apps, dtype=int) for step in (-27, -9, -4, -3, -2, -1, 1, 2)]
    random = np.random.default_rng(seed)
    movers = random.random((_MOVES, apps)).argsort(axis=1) < random.integers(2, 5, (_MOVES, 1))
    steps = random.choice([-3, -2, -1, -1, -1, 1, 1, 1, 2, 3], (_MOVES, apps))
    return np.unique(np.concatenate([*alone, steps * movers]), axis=0)
