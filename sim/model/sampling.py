"""Sets the speed of the scenario's clock for each window of a sampled run."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sim.model.opening import Chance
from sim.model.quiet import QuietWatch
from sim.recording.recording import COUNTED_ONLY, Recording
from sim.recording.resources import NEAR
from sim.scenario.sampling import Plan, Span

if TYPE_CHECKING:
    from sim.model.world import World

_SAME_LOAD = 0.98


class Sampler:
    """A window is sampled only after the system has been seen quiet for long enough.

    Without a plan it does nothing, so the model need not ask whether the run is sampled.
    """

    def __init__(self, world: World, plan: Plan | None) -> None:
        self._world, self.plan = world, plan
        self.speeds = [1] * (len(world.recorder.edges) - 1)
        self._disturbed = [False] * len(self.speeds)
        self._holds: dict[object, tuple[str, Callable[[], bool]]] = {}
        self._quiet_since = self._settling = 0.0
        self._caution = 1
        """Doubles whenever sampling has to stop, since the next risk may come as soon."""
        self._watch: QuietWatch | None = None
        self._reason = ""
        self._was_troubled = False
        self._changed_at, self._sampled_load = 0.0, -math.inf
        """When the system last changed, and the highest load that has been sampled since."""
        self.chances = world.opening.chances
        for span in plan.disturbances if plan else ():
            self.expect(span)

    def expect(self, span: Span) -> None:
        """A disturbance. Real time begins earlier, for the requests that it will meet."""
        if plan := self.plan:
            for start, end in (span, (span[0] - plan.memory, span[0])):
                windows = plan.windows(start, end)
                self._disturbed[windows] = [True] * len(self._disturbed[windows])

    @contextmanager
    def in_real_time(self, reason: str, holds: Callable[[], bool] = lambda: True) -> Iterator[None]:
        """For something that takes its course on the clock of requests."""
        self._holds[key := object()] = reason, holds
        try:
            yield
        finally:
            del self._holds[key]

    def open_window(self) -> None:
        """Call it as each window is closed."""
        world, plan = self._world, self.plan
        window, clock = world.recorder.window, world.clock
        if not plan or not window:
            return
        if window == len(self.speeds):
            clock.run_at(1, math.inf)
            return
        self.speeds[window] = self._speed(plan, window)
        clock.run_at(self.speeds[window], plan.edges[window + 1])
        world.recorder.edges[window + 1] = clock.played(clock.horizon)

    def weigh(self, recording: Recording) -> None:
        """Maxima, and the calls that are open at an edge, are no sums."""
        if max(self.speeds) == 1:
            return
        world = self._world
        metrics = (each for catalog in world.design.scopes.values() for each in catalog.values())
        exempt = {each.series for each in metrics if each.formula == "peak"}
        recording.weigh(self.speeds, {*exempt, *COUNTED_ONLY, "open"})
        recording.traces = [
            each.later(
                world.clock.of(each.start) - each.start,
                self.speeds[bisect_right(world.recorder.edges, each.start) - 1],
            )
            for each in recording.traces
        ]

    def _speed(self, plan: Plan, window: int) -> int:
        world = self._world
        watch = self._watch = self._watch or QuietWatch(world, plan)
        self._review(plan, watch, window - 1)
        if self._disturbed[window]:
            return 1
        memory, whose = watch.memory(window)
        needed = self._caution * max(2 * memory, self._settling)
        load, time = plan.load(window), plan.edges[window]
        known = (e.trouble for e in self.chances if time >= e.since and load >= e.load)
        if not (chance := next(known, "")) and world.env.now - self._quiet_since >= needed - 1e-9:
            self._sampled_load = max(self._sampled_load, load)
            return plan.speed(window, memory)
        if reason := chance or self._reason or whose:
            unsampled = world.recorder.recording.unsampled
            unsampled[reason] = unsampled.get(reason, 0.0) + plan.edges[window + 1] - time
        return 1

    def _review(self, plan: Plan, watch: QuietWatch, window: int) -> None:
        """Of the window that has just closed."""
        was_sampled, was_disturbed = self.speeds[window] > 1, self._disturbed[window]
        watch.observe(window, afresh=was_disturbed, is_real=not was_sampled)
        if was_disturbed or watch.was_resized:
            self._sampled_load, self._changed_at = -math.inf, plan.edges[window]
        held = (reason for reason, holds in self._holds.values() if holds())
        trouble, load = watch.trouble() or next(held, ""), plan.load(window)
        if trouble and not self._was_troubled and self._sampled_load >= _SAME_LOAD * load:
            # It would have come in the time that was skipped too, so the run has to start again.
            self.chances += (Chance(self._changed_at, NEAR * load, trouble),)
        self._was_troubled = bool(trouble)
        if (reason := trouble or watch.risk(window + 1)) or was_disturbed:
            self._quiet_since, self._settling = self._world.env.now, plan.settling
            self._reason, self._caution = reason, self._caution * (2 if was_sampled else 1)
