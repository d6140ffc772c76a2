"""Estimates a resource's load, the work asked for over the capacity, with an interval."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sim.recording.histogram import Floats
from sim.results.statistics import ERROR, critical_t

Chosen = NDArray[np.bool_]

SURE = 0.002
"""The two-sided error of a claim that fails a design. One result makes many such tests."""
BATCHES = 20
"""Over all runs. Fewer widen Student's interval, and more make neighbours depend on each other."""


@dataclass(frozen=True)
class Ratio:
    value: float
    standard_error: float = math.inf
    freedom: int = 1

    def interval(self, error: float = ERROR) -> tuple[float, float]:
        margin = critical_t(self.freedom, error) * self.standard_error
        return max(0.0, self.value - margin), self.value + margin

    @property
    def is_over(self) -> bool:
        """Whether it is surely above 1, by more than the rounding of the clock."""
        return self.value == math.inf or self.interval(SURE)[0] > 1 + 1e-6


@dataclass(frozen=True)
class Samples:
    """Each is runs × spans."""

    work: Floats
    capacity: Floats
    surplus: Floats
    """The requests that came, less those that were to be expected."""

    def since(self, span: int) -> Self:
        return type(self)(self.work[:, span:], self.capacity[:, span:], self.surplus[:, span:])

    def ratio(self) -> Ratio:
        """By batch means, with the surplus as a control variate.

        So a run that happened to get few requests does not lower the load.
        """
        runs, spans = self.work.shape
        if not self.capacity.any():
            return Ratio(math.inf if self.work[:, spans // 2 :].any() else 0.0, 0.0)
        starts = np.linspace(0, spans, min(spans, max(1, BATCHES // runs)), endpoint=False)
        work, capacity, surplus = (
            np.add.reduceat(each, starts.astype(int), axis=1).ravel()
            for each in (self.work, self.capacity, self.surplus)
        )
        # A batch with no capacity has its work counted all the same, so this is no plain fit.
        weights = np.c_[np.ones(len(work)), surplus - surplus.mean()]
        terms = np.c_[capacity, surplus]
        if len(work) < 5 or np.ptp(surplus) < 1e-6:
            weights, terms = weights[:, :1], terms[:, :1]
        solver = np.linalg.pinv(weights.T @ terms) @ weights.T
        fitted, freedom = solver @ work, len(work) - terms.shape[1]
        if not freedom:
            return Ratio(float(fitted[0]))
        variance = np.square(work - terms @ fitted).sum() / freedom
        error = math.sqrt(variance * np.square(solver[0]).sum())
        return Ratio(max(0.0, float(fitted[0])), error, freedom)

    def last_step(self, least: int) -> int:
        """Where the load last moved to another level that it kept for `least` spans; else 0."""
        capacity = self.capacity.sum(axis=0)
        loads = self.work.sum(axis=0) / np.where(capacity > 0, capacity, capacity.max() or 1)
        start = 0
        while len(rest := loads[start:]) > max(least, 3):
            before = np.arange(1, len(rest) - least + 1)
            gaps = (rest - rest.mean()).cumsum()[before - 1]
            explained = gaps**2 * len(rest) / (before * (len(rest) - before))
            freedom, best = len(rest) - 2, int(explained.argmax())
            noise = (rest.var() * len(rest) - explained[best]) / freedom
            if explained[best] <= critical_t(freedom, SURE / len(before)) ** 2 * noise + 1e-12:
                break
            start += best + 1
        return start


def hottest_nodes(
    names: Sequence[list[str]], work: Sequence[Floats], capacity: Sequence[Floats], job: float
) -> list[Chosen]:
    """For each run, which nodes only chance tells from the hottest. `job` is one job's mean work.

    A hot spot that moves shows within a run, and a slight one that stays shows over all runs.
    """
    chosen = [_level_with_hottest(*each, job) for each in zip(work, capacity, strict=True)]
    totals: dict[str, Floats] = defaultdict(lambda: np.zeros(2))
    for nodes, keep, *amounts in zip(names, chosen, work, capacity, strict=True):
        for node, pair in zip(
            np.array(nodes)[keep].tolist(), np.transpose(amounts)[keep], strict=True
        ):
            totals[node] += pair
    if len(names) == 1 or len(totals) < 2:
        return chosen
    pooled = np.array([*totals.values()]).T
    always = np.array([*totals])[_level_with_hottest(pooled[0], pooled[1], job)]
    narrowed = [keep & np.isin(nodes, always) for nodes, keep in zip(names, chosen, strict=True)]
    return [new if new.any() else old for new, old in zip(narrowed, chosen, strict=True)]


def _level_with_hottest(work: Floats, capacity: Floats, job: float) -> Chosen:
    live = capacity > 0
    if live.sum() < 2:
        return live if live.any() else ~live
    # The variance of random arrivals with exponential work, and an error shared among the nodes.
    margin = NormalDist().inv_cdf(1 - ERROR / 2 / live.sum()) * np.sqrt(2 * job * (work + job))
    size = np.where(live, capacity, np.nan)
    return np.asarray((work + margin) / size >= np.nanmax((work - margin) / size))
