"""Guesses how a fleet that was not simulated would do, from those that were.

It only chooses what to simulate next. Each SLO's strain is taken to be a base plus, for each app,
a weight times the requests that queue there. The queues follow queueing theory, corrected to what
was measured, and the weights are fitted to the runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sim.experiments.sizing.margins import Counts
from sim.recording.histogram import Floats
from sim.recording.resources import ResourceInfo, ResourceRecord
from sim.results import measure
from sim.results.reach import waiting_for, within_reach
from sim.results.result import Result
from sim.scenario import Slo, parse_slo
from sim.scenario.design import Design

_PERIODS = 6
"""The demand is read in this many parts of the run, so that a peak counts."""
_STEEPEST = 0.95
"""The load from which a queue is taken to grow in a line, as a run is too short for more."""
_FAR = 4.0
"""A strain beyond this says only that the design fails."""
_SHIFT = 0.2
"""Added to a strain before its logarithm is taken, since it can be zero."""
_NOISE = 0.025
"""Of that logarithm, between fleets that differ little and see the same traffic."""
_UNMEASURED = 0.3
"""The error of a queue at a count of nodes that was not simulated."""


def grows_with_nodes(info: ResourceInfo, app: str) -> bool:
    """Each node has its own cores, threads and connections."""
    is_own = f"{app}.nodes" in info.settings or (info.component == app and bool(info.held_for))
    return is_own and not info.inferred


def _records(result: Result, app: str) -> list[ResourceRecord]:
    records = result.recordings[0].resources.values()
    return [each for each in records if grows_with_nodes(each.info, app) and each.capacity.any()]


def queued_at(result: Result, app: str) -> float:
    """The mean number of requests that wait there. One that is shed waits for as long as a job."""
    run = result.recordings[0]
    span = [measure.after_warmup(run, result.design)]
    waits = (
        e.waited + e.shed * e.asked.sum() / max(e.arrivals.sum(), 1) for e in _records(result, app)
    )
    total = sum(float(measure.sums(run, each, span)[0]) for each in waits)
    return total / (result.design.duration - result.design.warmup)


@dataclass(frozen=True)
class Demand:
    """What is asked of an app's resources, in nodes."""

    nodes: Floats
    """Resources × periods."""
    servers: Floats
    """How many jobs each resource of a node takes at once."""

    @classmethod
    def of(cls, result: Result, app: str, *, held: bool = True) -> "Demand":
        """`held` includes threads and connections, which are held across other work."""
        run, design = result.recordings[0], result.design
        records = [each for each in _records(result, app) if held or not each.info.held_for]
        windows = measure.lived(run, measure.after_warmup(run, design)) or range(1)
        parts = [each for each in np.array_split(windows, _PERIODS) if each.size]
        seconds = np.diff(run.edges)
        sizes = np.array([(each.capacity / seconds[:, None]).max() for each in records])
        asked = [[e.asked[p].sum() / seconds[p].sum() for p in parts] for e in records]
        nodes = np.reshape(asked, (len(records), len(parts))) / sizes[:, None]
        return cls(nodes, np.maximum(1, sizes)[:, None])

    @property
    def peak(self) -> float:
        return float(self.nodes.max(initial=0))

    def queued(self, counts: Counts) -> Floats:
        """By Sakasegawa's approximation, where each node has its own queue."""
        loads = self.nodes / counts[:, None, None]
        level = np.minimum(loads, _STEEPEST)
        each = level ** np.sqrt(2 * self.servers + 2) / (1 - level)
        each *= 1 + (loads - level) / (1 - _STEEPEST)
        queued: Floats = counts * each.mean(axis=2).sum(axis=1)
        return queued


@dataclass(frozen=True)
class Observation:
    counts: Counts
    queued: Floats
    strains: dict[str, float]


class Response:
    """For fleets of up to `most` nodes of each app."""

    def __init__(
        self,
        design: Design,
        demands: dict[str, Demand],
        seen: Sequence[Observation],
        most: int,
    ) -> None:
        every = np.arange(most + 1).clip(min=0.5)
        self._counts = np.array([each.counts for each in seen])
        self._apps = np.arange(len(demands))
        self._loads = np.array([each.peak / every for each in demands.values()])
        self._queues = np.array([each.queued(every) for each in demands.values()])
        self._doubts = np.full(self._queues.shape, _UNMEASURED)
        # In a collapse, queues show the retries and the starved callers more than the app itself.
        sound = [each for each in seen if max(each.strains.values()) < _FAR] or seen
        for app in range(len(demands)):
            self._correct(app, sound)
        self._fits = []
        for slo in (parse_slo(text, design) for text in design.slos):
            table = self._loads if slo.metric.series == "busy" else self._queues
            usual = [
                np.interp(-0.8, -each, row) for each, row in zip(self._loads, table, strict=True)
            ]
            bearing = np.array([_bears_on(slo, app, design) for app in demands])
            strains = np.array([each.strains[slo.text] for each in seen])
            prior = np.log(np.where(bearing, 0.5, 0.005) / max(bearing @ usual, 1e-6))
            self._fits.append((table, *_fit(table[self._apps, self._counts], strains, prior)))

    def _correct(self, app: int, seen: Sequence[Observation]) -> None:
        """Routing, pools and the spread of the work all move a queue away from the theory."""
        counts, measured = np.array([(e.counts[app], e.queued[app]) for e in seen]).T
        theory, known = self._queues[app], np.unique(counts).astype(int)
        slight = 1e-3 * counts + 1e-9
        errors = np.log((measured + slight) / (theory[counts.astype(int)] + slight))
        typical = [np.median(errors[counts == each]) for each in known]
        theory *= np.exp(np.interp(np.arange(len(theory)), known, typical))
        self._doubts[app, known] = 0

    def chance(self, counts: Counts) -> Floats:
        """That a fleet meets every SLO."""
        chance = np.ones(counts.shape[:-1])
        for table, base, weights, covariance in self._fits:
            parts = weights * table[self._apps, counts]
            slopes = np.concatenate([np.ones((*chance.shape, 1)), parts], axis=-1)
            variance = ((slopes @ covariance) * slopes).sum(axis=-1)
            if table is self._queues:
                variance += np.square(parts * self._doubts[self._apps, counts]).sum(axis=-1)
            shifted = np.maximum(base + parts.sum(axis=-1), 0) + _SHIFT
            z = np.log((1 + _SHIFT) / shifted) / np.sqrt(variance / shifted**2 + _NOISE**2)
            # Student's t with four degrees of freedom, since the guess is at times far out.
            share = z / np.sqrt(z**2 + 4)
            chance *= 0.5 + share * (3 - share**2) / 4
        return chance


def _bears_on(slo: Slo, app: str, design: Design) -> bool:
    owner = slo.scope.partition(".")[0]
    if slo.metric.series == "busy":
        return app == owner
    waiters = waiting_for(design, app)
    is_awaited = owner in design.components or not waiters.isdisjoint(design.clients)
    return is_awaited and app in within_reach(design, slo.scope)


def _fit(queues: Floats, strains: Floats, prior: Floats) -> tuple[float, Floats, Floats]:
    """The base, the weights, and the covariance of the base and the weights' logarithms.

    By Gauss-Newton, from the belief that the weights are alike to within a few times.
    """
    apps, targets = len(prior), np.log(np.minimum(strains, _FAR) + _SHIFT)
    spread = np.zeros((apps + 1, apps + 1))
    spread[0, 0], spread[1:, 1:] = 0.5**2, 1.5**2 + 0.8**2 * np.eye(apps)
    precision, start = np.linalg.inv(spread), np.r_[min(0.5, strains.min()), prior]
    # What is near the limit tells most of where it lies.
    noise = _NOISE + 0.15 * np.abs(targets - math.log(1 + _SHIFT))
    fitted = start.copy()
    for _ in range(40):
        parts = queues * np.exp(fitted[1:])
        shifted = np.maximum(fitted[0] + parts.sum(axis=1), 0) + _SHIFT
        errors = (targets - np.log(shifted)) / noise
        agrees = ((strains >= _FAR) & (errors < 0)) | ((strains <= 0) & (shifted <= _SHIFT))
        trust = ~agrees / (1 + errors**2 / 9)
        slopes = np.c_[np.ones(len(parts)), parts] / (shifted * noise)[:, None]
        covariance = np.linalg.inv(precision + slopes.T * trust @ slopes)
        step = covariance @ (slopes.T @ (trust * errors) - precision @ (fitted - start))
        fitted += step / max(1.5, 2 * np.abs(step).max())
    return float(fitted[0]), np.exp(fitted[1:]), covariance
