"""Stands in for a resource that the model cannot see, such as a SimPy one in users' code."""

from dataclasses import dataclass

import numpy as np

from sim.model.service import PACED, Request
from sim.recording.histogram import Floats
from sim.recording.recorder import Recorder
from sim.recording.resources import ResourceInfo, ResourceRecord


@dataclass(slots=True)
class Wait:
    """All the waiting of one call."""

    since: float
    weight: float
    """Zero for a closed loop's, which lengthens only until all its users wait."""
    seconds: float = 0.0


class Waits:
    """Behind a queue at 130% of its capacity, each second makes the wait 0.3 seconds longer."""

    def __init__(self, recorder: Recorder, info: ResourceInfo) -> None:
        self._recorder, self._info = recorder, info
        self._begun, self._ended, self._seconds = (recorder.new_counter() for _ in range(3))
        recorder.add_resource(self)

    def begin(self, request: Request) -> Wait:
        wait = Wait(self._recorder.clock(), float(request.source != PACED))
        self._begun.add(wait.since, wait.weight)
        return wait

    def end(self, wait: Wait) -> None:
        self._ended.add(wait.since, wait.weight)
        self._seconds.add(wait.since, wait.weight * wait.seconds)

    def close_window(self) -> None:
        pass

    def record(self) -> ResourceRecord:
        counters = self._begun, self._ended, self._seconds
        begun, ended, seconds = (np.array(each.values[:-1]) for each in counters)
        edges = np.array(self._recorder.edges)
        known = (begun > 0) & (ended == begun)
        lengths: Floats = np.diff(edges)
        slopes = np.zeros(len(lengths))
        if known.sum() > 1:
            middles = (edges[:-1] + lengths / 2)[known]
            rises = np.diff(seconds[known] / ended[known]) / np.diff(middles)
            slopes[known] = [rises[0], *rises]
            # Waits that outlast the run have gone on as the others did.
            slopes[(ended < begun) & (edges[:-1] > middles[-1])] = rises.mean()
        return ResourceRecord.inferred(self._info, lengths * (1 + slopes), lengths, seconds)
