"""Tells from what a run has recorded whether the system is quiet, and will be in the next window.

Quiet is as far from trouble as a sample must be to stand for a time many times as long.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray

from sim.model.fleet import Fleet
from sim.model.resources import Resource
from sim.recording.histogram import Floats
from sim.recording.resources import NEAR
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.sampling import Plan, calls_of

if TYPE_CHECKING:
    from sim.model.world import World

Flags = NDArray[np.bool_]

_JOBS_OF_NODE, _JOBS_OF_ALL = 1000, 10_000
"""A load is judged on about the last so many, which gives it within a few percent."""
_SURE = 2.0
"""Standard deviations of a load."""
_RAREST_WAIT = 40
"""Times the mean. Waits have an exponential tail, so not one in 10¹⁷ is longer."""
_ALLOWANCE_CYCLES = 4
"""One that runs out refuses in bursts, of which a sample must hold more than of gentle waves."""


class Restless(Protocol):
    def unrest(self, memory: float) -> str:
        """As each window ends: why the next is not quiet, if so."""


class _Recent:
    """For each row, the sums of about its latest jobs."""

    def __init__(self, jobs: int, clients: int) -> None:
        self._jobs = jobs
        self.sums = np.zeros((0, 4 + clients))
        """Work done, capacity, jobs and time waited, and the capacity times each client's rate."""

    def add(self, window: Floats, *, afresh: bool) -> None:
        kept = np.zeros_like(window)
        kept[: len(self.sums)] = 0.0 if afresh else self.sums
        room = (self._jobs - window[:, 2]).clip(min=0)
        kept *= np.minimum(1.0, room / kept[:, 2].clip(min=1))[:, None]
        self.sums = kept + window

    def load(self, peaks: Floats) -> Floats:
        """What it comes to at the clients' coming peaks."""
        done, capacity, weighted = self.sums[:, 0], self.sums[:, 1], self.sums[:, 4:]
        with np.errstate(divide="ignore", invalid="ignore"):
            growth = np.fmax.reduce(peaks * capacity[:, None] / weighted, axis=1, initial=1.0)
            load: Floats = np.nan_to_num(done / capacity * growth, posinf=math.inf)
        return np.where(capacity > 0, load, 0.0)

    def error(self) -> Floats:
        error: Floats = _SURE / np.sqrt(self.sums[:, 2].clip(min=1))
        return error

    def wait(self) -> Floats:
        wait: Floats = self.sums[:, 3] / self.sums[:, 2].clip(min=1)
        return wait


class QuietWatch:
    def __init__(self, world: World, plan: Plan) -> None:
        self._world, self._plan = world, plan
        self._rates = np.array([*plan.rates.values()]).reshape(-1, len(plan.changes), 2)
        self._rates = self._rates[np.ptp(self._rates, axis=(1, 2)) > 1e-6]
        """Clients × windows × (mean, peak), of those whose rate changes."""
        self._nodes = _Recent(_JOBS_OF_NODE, len(self._rates))
        self._all = _Recent(_JOBS_OF_ALL, len(self._rates))
        self._resources: list[Resource] = []
        self._firsts: dict[str, Resource] = {}
        self._kinds = np.zeros(0, int)
        """For each resource, its place in `_firsts`."""
        self._is_refusing = np.zeros(0, bool)
        """A quota that is spent, and only refuses, builds no backlog however full it is."""
        self._repeats = _repeats(world.design)
        self._longest_job = cache(partial(_longest_job, world.design))
        self._outcomes = np.zeros((3, 2))
        """The calls that had been given up and offered, at the last three edges."""
        self._failures_changed = self._is_real = False
        self._sizes: list[int] = []
        self.was_resized = False

    def observe(self, window: int, *, afresh: bool, is_real: bool) -> None:
        """Take in the window that has just closed."""
        recorder = self._world.recorder
        self._resources = [each for each in recorder.resources if isinstance(each, Resource)]
        fleets = (each for each in self._world.components.values() if isinstance(each, Fleet))
        sizes = [len(each.ready) for each in fleets]
        self._sizes, self.was_resized = sizes, sizes != self._sizes
        if len(self._resources) > len(self._kinds):
            for each in self._resources:
                self._firsts.setdefault(each.info.name, each)
            places = {name: place for place, name in enumerate(self._firsts)}
            self._kinds = np.array([places[each.info.name] for each in self._resources])
        own = np.array([each.last_window() for each in self._resources]).reshape(-1, 4)
        own = np.hstack([own, own[:, 1:2] * self._rates[:, window, 0]])
        together = np.zeros((len(self._firsts), own.shape[1]))
        np.add.at(together, self._kinds, own)
        self._nodes.add(own, afresh=afresh)
        self._all.add(together, afresh=afresh)
        self._is_refusing = np.array([each.is_only_refusing() for each in self._resources], bool)
        self._is_real = is_real
        self._note_failures()

    def trouble(self) -> str:
        """What is amiss now, as a clause."""
        world, memory = self._world, self._plan.memory
        parts: list[Restless] = [*world.components.values(), *world.allowances, world.audit]
        unrest = [each.unrest(memory) for each in (*parts, *world.failures.values())]
        return (
            next(filter(None, unrest), "")
            or self._full_nodes(np.zeros(len(self._rates)))
            or self._first(
                self._highest(self._nodes.wait()) > memory, "work waited long for the {}"
            )
        )

    def risk(self, window: int) -> str:
        """What may go amiss in that window, or in the time that it would skip."""
        peaks, kinds = self._rates[:, window, 1], self._kinds
        load = self._all.load(peaks)
        is_exempt = np.bincount(kinds, self._is_refusing, len(load)) > 0
        is_full = (load * (1 + math.sqrt(2) * self._all.error()) > NEAR) & ~is_exempt
        together = zip(self._all.wait(), load, strict=True)
        alone = zip(*map(self._highest, (self._nodes.wait(), self._nodes.load(peaks))), strict=True)
        may_tip = [*map(self._may_tip, self._firsts.values(), together, alone)]
        return (
            self._first(is_full, "the {} had little to spare")
            or self._full_nodes(peaks)
            or self._first(np.array(may_tip), "retries could have tipped the {} over")
            or "the share of calls that fail was changing" * self._failures_changed
        )

    def memory(self, window: int) -> tuple[float, str]:
        """With the allowances that run out at that window's load, and a clause if one does."""
        peaks = {name: rates[window][1] for name, rates in self._plan.rates.items()}
        lasting = (
            (_ALLOWANCE_CYCLES * (each.lasts_at(peaks) or 0.0), f"the {each.info.name} ran out")
            for each in self._world.allowances
        )
        shown = (each.memory() for each in self._world.components.values())
        return max([(max([self._plan.memory, *shown]), ""), *lasting])

    def _note_failures(self) -> None:
        """Only in real time. A burst that comes by chance is a fair part of a sample."""
        meters = self._world.recorder.meters.values()
        latest = np.sum([(each.given_up, each.offered) for each in meters], axis=0)
        self._outcomes = np.vstack([self._outcomes[1:], latest])
        failed, offered = np.diff(self._outcomes, axis=0).T
        self._failures_changed = False
        if self._is_real and offered.all():
            low, high = np.sort(failed / offered)
            noise = math.sqrt(failed.sum() / offered.prod())
            self._failures_changed = bool(high - 2 * low > 2 * _SURE * noise)

    def _first(self, found: Flags, clause: str) -> str:
        return clause.format([*self._firsts][int(found.argmax())]) if found.any() else ""

    def _highest(self, by_node: Floats) -> Floats:
        highest = np.zeros(len(self._firsts))
        np.maximum.at(highest, self._kinds, by_node)
        return highest

    def _full_nodes(self, peaks: Floats) -> str:
        """One node's figure scatters. It must show room before sampling, and a lack to end it."""
        doubt = self._nodes.error().clip(max=(1 - NEAR) / 2 if self._is_real else math.inf)
        excess = np.where(self._is_refusing, 0.0, self._nodes.load(peaks) - NEAR - doubt)
        return self._first(self._highest(excess) > 0, "the {} had little to spare")

    def _may_tip(
        self, resource: Resource, together: Sequence[float], alone: Sequence[float]
    ) -> bool:
        """Whether the rarest wait would make calls come again, and they would then be too many.

        It is given the mean wait and the load: of all its nodes, and of the worst.
        """
        world, name = self._world, resource.info.component
        timeouts, attempts = self._repeats[name]
        # A retry can go to another node of a fleet, so all of them must be behind to tip it.
        fleet = world.components.get(name)
        nodes = max(1, len(fleet.ready)) if isinstance(fleet, Fleet) else 1
        wait, load = together if nodes > 1 else alone
        if not load or load * attempts <= NEAR:
            return False
        rarest = wait * (1 + _RAREST_WAIT / math.sqrt(nodes))
        spare = (1 - min(1.0, load)) * resource.size * nodes
        if spare < 1:  # One long job takes all of it.
            rarest += self._longest_job(name)
        meter = world.recorder.meter
        return any(rarest + meter(callee).timings.mean() > limit for callee, limit in timeouts)


def _longest_job(design: Design, name: str) -> float:
    """Of all that a full run would draw."""
    parts = (part for each in design.versions(name) for part in each.walk())
    draws = calls_of(design)
    return max((e.greatest_of(draws) for e in parts if isinstance(e, Distribution)), default=0.0)


def _repeats(design: Design) -> dict[str, tuple[set[tuple[str, float]], float]]:
    """For each component: the callees and times after which calls on the way to it come again,
    and how many times one request can then reach it.
    """
    found: dict[str, tuple[set[tuple[str, float]], float]] = defaultdict(lambda: (set(), 1.0))
    for route in design.routes * len(design.components):  # As often as a chain can be long.
        options, callee = route.link.options, route.link.component
        (timeouts, most), (earlier, attempts) = found[callee], found[route.caller]
        timeouts |= earlier
        limit, retry = options.timeout or options.deadline, options.retry
        if limit and retry and "timed_out" in retry.when:
            timeouts.add((callee, limit))
            attempts *= retry.attempts
        if limit and getattr(options, "users", None):
            timeouts.add((callee, limit))
            attempts = math.inf
        if options.hedge:
            timeouts.add((callee, options.hedge.after))
            attempts *= options.hedge.attempts
        found[callee] = timeouts, max(most, attempts)
    return found
