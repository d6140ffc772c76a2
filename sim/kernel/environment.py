"""A SimPy environment whose queue also holds bare generators."""

import math
from collections import deque
from collections.abc import Container, Generator
from heapq import heapify, heappop, heappush, heappushpop
from typing import Any, TypeVar

import simpy
from simpy.core import EmptySchedule
from simpy.events import NORMAL, EventPriority

T = TypeVar("T")

Work = Generator[float | None, None, T]
"""Yields seconds to sleep, or None to park until something wakes its task. Returns a T."""

Task = Work[Any]
"""Work that runs on its own: the outermost generator of a chain of `yield from`."""

_PRIORITY_STEP = 2**48


class _Reached(Exception):
    pass


class Environment(simpy.Environment):
    """Runs tasks beside ordinary SimPy processes, events and resources, on one clock and queue.

    A task needs no Process and a sleep no Timeout, which is where most of SimPy's time goes.
    Ties break by time, then priority, then order of scheduling. Tasks that are started or woken
    with no delay come first, in order, as soon as the running one yields.
    """

    # `now` is read constantly, so a slot takes the place of SimPy's property.
    __slots__ = ("_order", "_queue", "_ready", "now", "start", "task", "wake")

    now: float
    _queue: list[Any]

    def __init__(self) -> None:
        super().__init__()
        self.now = 0.0
        self._order = 0.0  # CPython makes floats more cheaply than large integers.
        self.task: Task = _stop()
        """The task that is running. Keep it before parking, to wake it later."""
        self._ready: deque[Task] = deque()
        self.wake = self.start = self._ready.append

    def clock(self) -> float:
        return self.now

    def wake_at(self, time: float, task: Task) -> None:
        """Start a new task, or resume a parked one, at exactly `time`."""
        self._order += 1.0
        heappush(self._queue, (time, self._order, task))

    def sleep_until(self, time: float) -> Work[None]:
        self.wake_at(max(time, self.now), self.task)
        yield None

    def withdraw(self, tasks: Container[Task]) -> list[tuple[float, Task]]:
        """Park those of `tasks` that sleep, and return how long each had left."""
        sleeping = sorted(entry for entry in self._queue if entry[2] in tasks)
        self._queue[:] = [entry for entry in self._queue if entry[2] not in tasks]
        heapify(self._queue)
        return [(time - self.now, task) for time, _, task in sleeping]

    @property
    def sleeping(self) -> int:
        return len(self._queue)

    def advance(self, until: float) -> None:
        """Run everything that is due before `until`."""
        queue, ready = self._queue, self._ready
        heappush(queue, (until, -math.inf, _stop()))
        task = _nothing()
        try:
            while True:
                self.task = task
                # CPython resumes a generator more quickly by `for` than by `next`.
                for sleep in task:  # noqa: B007
                    break
                else:
                    sleep = None
                if sleep is None:
                    if ready:
                        task = ready.popleft()
                    else:
                        self.now, _, task = heappop(queue)
                    continue
                self._order = order = self._order + 1.0
                if ready:
                    heappush(queue, (self.now + sleep, order, task))
                    task = ready.popleft()
                else:
                    self.now, _, task = heappushpop(queue, (self.now + sleep, order, task))
        except _Reached:
            pass

    def wait_for(self, event: simpy.Event) -> Work[Any]:
        """Let a task wait for an ordinary SimPy event or process, and give its value."""
        if not event.processed:
            task = self.task

            def resume(_: simpy.Event) -> None:
                event.defused = True
                self.wake(task)

            event.callbacks.append(resume)
            yield None
        if not event.ok:
            raise event.value  # type: ignore[misc]
        return event.value

    def schedule(
        self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0
    ) -> None:
        self._order += 1.0
        order = self._order + (priority - NORMAL) * _PRIORITY_STEP
        heappush(self._queue, (self.now + delay, order, self._process(event)))

    def step(self) -> None:
        """Run all that is due at the next instant. SimPy's `run` is built on this."""
        if not self._queue and not self._ready:
            raise EmptySchedule
        instant = self.now if self._ready else self.peek()
        try:
            self.advance(math.nextafter(instant, math.inf))
        finally:
            self.now = instant
            self._queue[:] = [entry for entry in self._queue if entry[1] != -math.inf]
            heapify(self._queue)

    def _process(self, event: simpy.Event) -> Task:
        # SimPy's own step pops the head of the queue, so the event goes there in SimPy's form.
        heappush(self._queue, (-math.inf, NORMAL, 0, event))
        super().step()
        yield from ()


def _stop() -> Task:
    raise _Reached
    yield


def _nothing() -> Task:
    yield from ()
