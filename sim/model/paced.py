"""Cores whose pace changes while work runs: as they are shared, or as a CPU quota runs out."""

from __future__ import annotations

from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from math import floor, inf
from typing import TYPE_CHECKING

from sim.kernel import Task
from sim.model.service import Reply, Request
from sim.model.slots import PLAIN_QUEUE, Cores
from sim.recording.recorder import Level
from sim.recording.recording import Activity
from sim.recording.resources import ResourceInfo
from sim.recording.traces import Trace
from sim.scenario.component import Queue

if TYPE_CHECKING:
    from sim.model.node import Node

PERIOD = 0.1
"""Linux's `cpu.cfs_period_us`, as Kubernetes sets it."""
_ROUNDING = 1e-9


@dataclass(slots=True)
class _CpuLimit:
    """Linux's CFS bandwidth control: CPU time for each period, of which none is saved up."""

    limit: float
    period_ends: float
    left: float

    def renew(self, now: float) -> float:
        """Gives the start of the period that `now` is in."""
        start = self.period_ends + PERIOD * floor((now + _ROUNDING - self.period_ends) / PERIOD)
        self.period_ends, self.left = start + PERIOD, self.limit * PERIOD
        return start


class PacedCores(Cores):
    """All running work gains at the same pace, so each ends at a known total of `_progress`.

    Work that has begun but is on no core counts as waiting.
    """

    # CPython reads other attributes more slowly once an object has 30.
    __slots__ = (
        "_arrivals", "_busy", "_busy_mark", "_done", "_due", "_env", "_held", "_is_throttled",
        "_order", "_pace", "_progress", "_quota", "_refused", "_running", "_since", "_timer",
        "_traces", "_work", "account", "free", "size", "slowdown", "waiting",
    )  # fmt: skip
    _is_paced = True

    def __init__(
        self, node: Node, info: ResourceInfo, size: int, queue: Queue = PLAIN_QUEUE
    ) -> None:
        self._running: list[tuple[float, int, Task]] = []
        self._order = count()
        self._progress = self._since = self._pace = 0.0
        self._busy = 0
        self._done = self._held = 0.0
        """Until `_since`, the seconds that running work has spent on cores, and off them."""
        self._quota: _CpuLimit | None = None
        self._is_throttled = False
        self._due, self._timer = inf, self._ending_work()
        self._traces: dict[Task, tuple[Trace, bool]] = {}
        """Each with whether its work has begun."""
        super().__init__(node, info, size, queue)

    def count_periods(self, node: Node, phase: float) -> None:
        """Before any `limit_to`. `phase` is a share of a period."""
        self._phase, self._periods = phase, Level(self._env.clock)
        self._throttles = node.recorder.counter(node.owner, "throttled")
        self._counted_until = -inf
        node.recorder.poll(node.owner, "periods", self._periods.area)

    def limit_to(self, limit: float | None) -> None:
        if limit != (self._quota and self._quota.limit):
            self._catch_up()
            ends = self._env.now + PERIOD * self._phase
            self._quota = _CpuLimit(limit, ends, limit * PERIOD) if limit else None
            self._periods.set(0)
            self._review_capacity()
            self._replan()

    def run(self, seconds: float, request: Request) -> None:
        if Cores.run(self, seconds, request) is not None:
            self._begin_work(self._env.task, seconds, request)
        elif request.trace is not None:
            self._trace(self._env.task, request.trace, False)

    def release(self) -> Reply | None:
        if self._traces:
            self._traces.pop(self._env.task, None)
        return Cores.release(self)

    def resize(self, size: float) -> None:
        self._catch_up()
        super().resize(size)
        self._replan()

    def slow_by(self, factor: float) -> None:
        self._catch_up()
        self.slowdown = factor
        self._replan()

    def reset(self) -> None:
        self._catch_up()
        super().reset()
        self._waiting_mark -= self._held
        self._running.clear()
        self._busy = 0
        self._traces.clear()
        self._replan()

    def backlog(self) -> int:
        return len(self.waiting) + len(self._running) - self._busy

    def work_done(self) -> float:
        return self._done + self._busy * (self._env.now - self._since)

    def time_waited(self) -> float:
        lately = (len(self._running) - self._busy) * (self._env.now - self._since)
        return super().time_waited() + self._held + lately

    def _begin_work(self, task: Task, seconds: float, request: Request) -> None:
        self._catch_up()
        heappush(self._running, (self._progress + seconds, next(self._order), task))
        self._replan()
        if request.trace is not None:
            self._trace(task, request.trace, True)

    def _trace(self, task: Task, trace: Trace, has_begun: bool) -> None:
        """Those who queue behind throttled work are held up by the limit too."""
        self._traces[task] = trace, has_begun
        activity: Activity = "service" if has_begun and len(self._running) <= self.size else "queue"
        trace.enter(self._component, "throttled" if self._is_throttled else activity)

    def _review_capacity(self) -> None:
        if not self._quota:
            return super()._review_capacity()
        self._capacity.set(min(self.size, self._quota.limit) * self._available)
        self._periods.set(self._available / PERIOD)

    def _catch_up(self) -> None:
        """The quota did not run out meanwhile, or the timer would have come."""
        now, since, quota = self._env.now, self._since, self._quota
        self._since = now
        if quota is not None and now + _ROUNDING >= quota.period_ends:
            spends_from = quota.renew(now)
        else:
            spends_from = since
        if self._running:
            elapsed, busy = now - since, self._busy
            self._progress += elapsed * self._pace
            self._done += elapsed * busy
            self._held += elapsed * (len(self._running) - busy)
            if quota is not None and self._pace > 0.0:
                quota.left -= busy * (now - spends_from)

    def _replan(self) -> None:
        running, quota, now = len(self._running), self._quota, self._since
        if running and quota is not None and quota.left <= _ROUNDING:
            self._throttle(quota)
            due = quota.period_ends
        else:
            if self._is_throttled:
                self._set_throttled(False)
            self._busy = busy = running if running < self.size else self.size
            self._pace = pace = busy / running / self.slowdown if running else 0.0
            if pace == 0.0:
                return
            left = self._running[0][0] - self._progress
            due = now + left / pace if left > 0.0 else now
            if quota is not None:
                if (runs_out := now + quota.left / busy) >= quota.period_ends:
                    whole = quota.limit * PERIOD / busy if busy > quota.limit else inf
                    runs_out = quota.period_ends + whole
                if runs_out < due:
                    due = runs_out
        # A timer that is too early only plans again, so a later one is never needed beside it.
        if due < self._due:
            self._due = due
            self._env.wake_at(due, self._timer)

    def _throttle(self, quota: _CpuLimit) -> None:
        self._busy, self._pace = 0, 0.0
        if self._counted_until != quota.period_ends:
            self._counted_until = quota.period_ends
            self._throttles.add(self._env.now)
        if not self._is_throttled:
            self._set_throttled(True)

    def _set_throttled(self, is_throttled: bool) -> None:
        self._is_throttled = is_throttled
        for task, (trace, has_begun) in self._traces.items():
            self._trace(task, trace, has_begun)

    def _ending_work(self) -> Task:
        """It may be due to wake at several times, of which only `_due` still matters."""
        env, running = self._env, self._running
        while True:
            if (now := env.now) == self._due:
                self._due = inf
                self._catch_up()
                pace, progress = self._pace, self._progress
                while (
                    running and pace and now + (running[0][0] - progress) / pace <= now + _ROUNDING
                ):
                    env.wake(task := heappop(running)[2])
                    if self._traces:
                        self._traces.pop(task, None)
                self._replan()
            yield None


class SharedCores(PacedCores):
    """Processor sharing: all requests run at once, and none on more than one core."""

    def run(self, seconds: float, request: Request) -> None:
        self._arrivals += 1.0
        self._work[self.account + request.source] += seconds * self.slowdown
        self._begin_work(self._env.task, seconds, request)

    def release(self) -> None:
        return None
