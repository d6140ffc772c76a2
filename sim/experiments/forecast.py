"""How long runs will take: the work that the file implies, at the pace measured on this machine.

A step costs fifty times as much in one design as in another, so no constant would do. The pace is
that of the design's own first moments, and then that of the runs that have finished.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from statistics import median_low

from sim.scenario.design import Design
from sim.scenario.workload import expected_work

_WORTH_A_PILOT = 100_000
"""Steps. Fewer take about a second, so they may as well be timed in full."""
_PILOT_SECONDS = (0.1, 3.0)
_PILOT_SHARE = 0.02
"""A pilot takes this much of a run's time, within those bounds."""
_LEAST_STRIDE = 0.001


def work_of_run(design: Design) -> float:
    """The steps that one run is expected to simulate."""
    return max(1.0, expected_work(design))


def pilot_pace(design: Design) -> float | None:
    """Seconds for each step, from the start of a run. None if that stops, as by overload."""
    from sim.model.run import build, collector_paused

    (least, most), work = _PILOT_SECONDS, work_of_run(design)
    marks, pace = [(0.0, 0.0)], None
    # What goes wrong here goes wrong in the real run too, which reports it.
    with suppress(Exception), collector_paused():
        world = build(design.model_copy(update={"sampling": "none"}), 0)
        start = world.env.now
        with world.handlers.running() if world.handlers else nullcontext():
            for played, steps in _stops(design):
                began = time.process_time()
                world.env.advance(start + played)
                spent = marks[-1][1] + time.process_time() - began
                # The first half is left out, as its caches are cold and its queues empty.
                half, by_then = next(each for each in reversed(marks) if each[0] <= steps / 2)
                pace = (spent - by_then) / max(1.0, steps - half)
                marks.append((steps, spent))
                if spent > max(least, min(most, _PILOT_SHARE * pace * work)):
                    break
        return pace
    return None


def _stops(design: Design) -> Iterator[tuple[float, float]]:
    """Times, and the work up to each. That grows by a little, however suddenly the load does."""
    played, steps, stride = 0.0, 0.0, _LEAST_STRIDE
    while played < design.duration:
        ahead = min(played + stride, design.duration)
        work = expected_work(design, ahead)
        if work > 1.5 * steps + 100 and stride > _LEAST_STRIDE:
            stride /= 2
        else:
            played, steps, stride = ahead, work, 2 * stride
            yield played, steps


def rounds(runs: int, lanes: int) -> int:
    """How many runs' time they take, where `lanes` go at once."""
    return math.ceil(runs / lanes)


class Forecast:
    """Follows a runner's batches. It works nothing out, and makes no pilot, until it is asked."""

    def __init__(self, lanes: int | None, clock: Callable[[], float] = time.monotonic) -> None:
        """`lanes` is how many runs go at once. It is None on a cluster, whose pace is not ours."""
        self.lanes, self._clock = lanes or 1, clock
        self.later: list[Design] = []
        """One for each run that is sure to follow this batch."""
        self.share: float
        """Of the run that is under way."""
        self._may_pilot = lanes is not None
        self._pace: float | None = None
        self._usual: list[float] = []
        """The work of a run in each batch so far."""
        self.begin({})

    def begin(self, designs: Mapping[int, Design]) -> None:
        """A batch, with the design of each run by its number."""
        self.designs, self._began, self.share = designs, self._clock(), 0.0
        self._finished: list[tuple[int, float]] = []
        self._works: dict[int, float] = {}

    def finish(self, number: int) -> None:
        """May be called on any thread."""
        self._finished.append((number, self._clock()))

    def seconds_each(self) -> float | None:
        """For a usual run so far, and not the odd longer one. None with nothing to go by."""
        if not self._works:
            self._usual.append(self._mean_work(self.designs.values()))
        if finished := list(self._finished):
            work = self._mean_work(self.designs[number] for number, _ in finished)
            self._pace = (finished[-1][1] - self._began) / rounds(len(finished), self.lanes) / work
        elif self._pace is None and self._may_pilot and self.designs:
            largest = max(self.designs.values(), key=lambda each: self._mean_work([each]))
            if self._mean_work([largest]) >= _WORTH_A_PILOT:
                self._may_pilot, self._pace = False, pilot_pace(largest)
                self._began = self._clock()
        return self._pace and self._pace * median_low(self._usual)

    def seconds_left(self) -> float | None:
        """For the runs that are sure to be made."""
        if self.seconds_each() is None or self._pace is None:
            return None
        done = {number for number, _ in list(self._finished)}
        left = [design for number, design in self.designs.items() if number not in done]
        left += self.later
        turns = max(0.0, rounds(len(left), self.lanes) - self.share)
        return turns * self._pace * self._mean_work(left)

    def _mean_work(self, designs: Iterable[Design]) -> float:
        works = []
        for design in designs:
            if id(design) not in self._works:
                self._works[id(design)] = work_of_run(design)
            works.append(self._works[id(design)])
        return sum(works) / max(1, len(works))
