"""Estimates a resource's load, the work asked for over the capacity, with an interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sim.recording.histogram import Floats
from sim.results import measure
from sim.results.statistics import ERROR, critical_t

Chosen = NDArray[np.bool_]

SURE = 0.002
"""The two-sided error of a claim that fails a design. One result makes many such tests."""
BATCHES = 20
"""Over all runs. Fewer widen Student's interval, and more make neighbours depend on each other."""
FEWEST = 5
"""Batches. Fewer tell little of their own scatter, so that of a random queue is mixed in."""


@dataclass(frozen=True)
class Ratio:
    value: float
    standard_error: float = 0.0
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
    job: float = 0.0
    """One job's mean work."""

    def __getitem__(self, spans: slice) -> Self:
        return type(self)(
            self.work[:, spans], self.capacity[:, spans], self.surplus[:, spans], self.job
        )

    def ratio(self) -> Ratio:
        """By batch means, with the surplus as a control variate.

        So a run that happened to get few requests does not lower the load.
        """
        runs, spans = self.work.shape
        if not self.capacity.any():
            return Ratio(math.inf if self.work[:, spans // 2 :].any() else 0.0, 0.0)
        work, capacity, surplus = (
            _batched(each.T, max(1, BATCHES // runs)).ravel()
            for each in (self.work, self.capacity, self.surplus)
        )
        # A batch with no capacity has its work counted all the same, so this is no plain fit.
        weights = np.c_[np.ones(len(work)), surplus - surplus.mean()]
        terms = np.c_[capacity, surplus]
        if len(work) < FEWEST or np.ptp(surplus) < 1e-6:
            weights, terms = weights[:, :1], terms[:, :1]
        solver = np.linalg.pinv(weights.T @ terms) @ weights.T
        fitted = solver @ work
        squares = np.square(work - terms @ fitted).sum()
        variance, freedom = _variance(
            squares, len(work) - terms.shape[1], work.mean(), self.job, FEWEST - len(work)
        )
        error = math.sqrt(variance * np.square(solver[0]).sum())
        return Ratio(max(0.0, float(fitted[0])), error, freedom)

    def last_step(self, least: int) -> int:
        """Where the load last moved to another level that it kept for `least` spans; else 0."""
        loads = measure.ratio(self.work.sum(axis=0), self.capacity.sum(axis=0))
        [known] = np.isfinite(loads).nonzero()
        loads = loads[known]
        one_job = self.job * len(known) / (self.capacity.sum() or 1)
        start = 0
        while len(rest := loads[start:]) > max(least, 3):
            before = np.arange(1, len(rest) - least + 1)
            gaps = (rest - rest.mean()).cumsum()[before - 1]
            explained = gaps**2 * len(rest) / (before * (len(rest) - before))
            freedom, best = len(rest) - 2, int(explained.argmax())
            noise = (rest.var() * len(rest) - explained[best]) / freedom + one_job**2
            if explained[best] <= critical_t(freedom, SURE / len(before)) ** 2 * noise + 1e-12:
                break
            start += best + 1
        return int(known[start]) if start else 0


def hottest_nodes(
    names: Sequence[list[str]], work: Sequence[Floats], capacity: Sequence[Floats], job: float
) -> list[Chosen]:
    """For each run, which nodes only chance tells from the hottest. Amounts are spans × nodes.

    A hot spot that moves shows within a run, and a slight one that stays shows over all runs.
    """
    if max(map(len, names)) == 1:
        return [np.ones(1, bool)] * len(names)
    work, capacity = ([_batched(each, BATCHES) for each in runs] for runs in (work, capacity))
    chosen = [_hottest(*each, job) for each in zip(work, capacity, strict=True)]
    every = np.unique(np.concatenate(names))
    columns = [every.searchsorted(nodes) for nodes in names]
    pooled = np.zeros((2, len(names), len(work[0]), len(every)))
    for run, places in enumerate(columns):
        for total, amounts in zip(pooled[:, run], (work[run], capacity[run]), strict=True):
            np.add.at(total.T, places, amounts.T)
    all_work, all_capacity = pooled.reshape(2, -1, len(every))
    always = _hottest(all_work, all_capacity, job)
    narrowed = [keep & always[places] for keep, places in zip(chosen, columns, strict=True)]
    return [new if new.any() else old for new, old in zip(narrowed, chosen, strict=True)]


def _hottest(work: Floats, capacity: Floats, job: float) -> Chosen:
    """Narrows the nodes down for as long as some are surely busier than the mean of the rest."""
    chosen: Chosen = capacity.sum(axis=0) > 0
    if not chosen.any():
        return ~chosen
    loads = measure.ratio(work.sum(axis=0), capacity.sum(axis=0))
    while (count := int(chosen.sum())) > 1:
        mean = np.nan_to_num(measure.ratio(work @ chosen, capacity @ chosen))
        excess = work - mean[:, None] * capacity
        squares = excess.var(axis=0) * len(work)
        variance, freedom = _variance(
            squares, len(work) - 1, work.mean(axis=0), job, 2 * FEWEST - len(work)
        )
        margin = critical_t(freedom, SURE / count) * np.sqrt(variance * len(work))
        # Less than one job is a matter of where the run happened to end.
        hot = chosen & (excess.sum(axis=0) > np.maximum(margin, job))
        if not hot.any() or hot.sum() == count:
            break
        # With those that look as hot, or the luckiest of many equals would stand for them all.
        chosen = chosen & (loads >= (loads[hot].mean() + loads[chosen & ~hot].mean()) / 2)
    return chosen


def _variance(squares: Any, freedom: int, work: Any, job: float, lacking: int) -> tuple[Any, int]:
    """Of one batch's work. Random arrivals of exponential jobs make up for batches `lacking`."""
    lacking = max(0, lacking)
    return (squares + lacking * 2 * job * work) / (freedom + lacking), freedom + lacking


def _batched(spans: Floats, most: int) -> Floats:
    starts = np.linspace(0, len(spans), min(len(spans), most), endpoint=False)
    return np.add.reduceat(spans, starts.astype(int))
