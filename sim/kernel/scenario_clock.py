"""The clock of the load, the events and the autoscalers, which can outrun that of requests."""

import math
from bisect import bisect_right
from heapq import heappop, heappush
from itertools import count

from sim.kernel.environment import Environment, Work
from sim.kernel.timeline import Task


class ScenarioClock:
    """Until `run_at` is given a speed above 1, it is the environment's own clock."""

    def __init__(self, env: Environment, horizon: float = math.inf) -> None:
        self._env = env
        self.horizon = horizon
        """How far its speed is known. Those who sleep until then or later wait to be told."""
        self._paces = [(0.0, 0.0, 1)]
        """Whenever the speed changed: the played time, the scenario's, and the new speed."""
        self._later: list[tuple[float, int, Task]] = []
        self._order = count()
        self._exact: dict[float, float] = {}
        """So that a task wakes at the very time that it asked for, whatever the rounding."""
        self._skipped = 0.0

    @property
    def now(self) -> float:
        now = self._env.now
        return self._exact.get(now) or self.of(now)

    def read(self) -> float:
        return self.now

    def read_in_step(self) -> float:
        """Keeps the pace of requests, and catches up whenever real time begins again."""
        return self._env.now + self._skipped

    def of(self, played: float) -> float:
        """The scenario's time at one of the environment's that has come."""
        place = bisect_right(self._paces, (played, math.inf))
        since, then, speed = self._paces[max(0, place - 1)]
        return then + (played - since) * speed

    def played(self, time: float) -> float:
        """The environment's time at one of the scenario's that is to come, up to the horizon."""
        since, then, speed = self._paces[-1]
        return since + (time - then) / speed

    def run_at(self, speed: int, horizon: float) -> None:
        """Call it at the horizon, to set the next."""
        if speed != self._paces[-1][2]:
            self._paces.append((self._env.now, self.horizon, speed))
        if speed == 1:
            self._skipped = self._paces[-1][1] - self._paces[-1][0]
        self.horizon = horizon
        self._exact.clear()
        while self._later and self._later[0][0] < horizon:
            time, _, task = heappop(self._later)
            self.wake_at(time, task)

    def wake_at(self, time: float, task: Task) -> None:
        if time >= self.horizon:
            heappush(self._later, (time, next(self._order), task))
            return
        played = self.played(time)
        if len(self._paces) > 1 and played >= self._env.now:
            self._exact[played] = time
        self._env.wake_at(max(played, self._env.now), task)

    def sleep_until(self, time: float) -> Work[None]:
        self.wake_at(time, self._env.task)
        yield None

    def sleep(self, seconds: float) -> Work[None]:
        return self.sleep_until(self.now + seconds)
