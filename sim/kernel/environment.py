"""Our own event loop, with an adapter that lets ordinary SimPy code run on it."""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Container, Generator
from heapq import heappush
from typing import Any, TypeVar

import simpy
from simpy.core import EmptySchedule
from simpy.events import NORMAL, EventPriority

from sim.kernel.timeline import LONGEST_PAGE, Task, Timeline

T = TypeVar("T")

Work = Generator[float | None, None, T]
"""Yields seconds to sleep, or None to park until something wakes its task. Returns a T."""


class _Reached(Exception):
    pass


class Environment(simpy.Environment):
    """Runs tasks, which are bare generators, from its own timeline and on its own clock.

    A task needs no Process and a sleep no Timeout, which is where most of SimPy's time goes.
    Ties break by time, then priority, then order of scheduling. Tasks that are started or woken
    with no delay come first, in order, as soon as the running one yields.

    The loop is `advance`, not SimPy's. For SimPy's processes, events and resources, `schedule`,
    `peek` and `step` are replaced, and `schedule` uses SimPy's private `_queue` and `_eid`.
    Unlike in SimPy, `now` is always a float, `step` takes a whole instant, and an infinite
    timeout never ends.
    """

    # `now` is read constantly, so a slot takes the place of SimPy's property.
    __slots__ = ("_ready", "_running", "_timeline", "now", "start", "task", "wake", "wake_at")

    now: float

    def __init__(self, now: float = 0.0) -> None:
        super().__init__()
        self.now = now
        self.task: Task = _stop()
        """The task that is running. Keep it before parking, to wake it later."""
        self._ready: deque[Task] = deque()
        self._running = False
        self._timeline = Timeline()
        self.wake = self.start = self._ready.append
        self.wake_at = self._timeline.add
        """Start a new task, or resume a parked one, at exactly the time given."""

    def clock(self) -> float:
        return self.now

    def sleep_until(self, time: float) -> Work[None]:
        self.wake_at(max(time, self.now), self.task)
        yield None

    def withdraw(self, tasks: Container[Task]) -> list[tuple[float, Task]]:
        """Park those of `tasks` that sleep, and return how long each had left."""
        return [(time - self.now, task) for time, task in self._timeline.withdraw(tasks)]

    @property
    def sleeping(self) -> int:
        return len(self._timeline)

    def advance(self, until: float) -> None:
        """Run everything that is due before `until`."""
        self._refuse_reentry("advance")
        timeline, ready, stop = self._timeline, self._ready, _stop()
        keys, tasks, present, task = timeline.keys, timeline.tasks, 0.0 - self.now, _nothing()
        insert_key, insert_task, pop_key, pop_task = keys.insert, tasks.insert, keys.pop, tasks.pop
        timeline.add_first(until, stop)
        self._running = True
        try:
            while True:
                self.task = task
                # CPython resumes a generator more quickly by `for` than by `next`.
                for sleep in task:
                    if sleep is not None:
                        if place := bisect_left(keys, key := present - sleep):
                            insert_key(place, key)
                            insert_task(place, task)
                        else:
                            timeline.add(0.0 - key, task)
                    break
                if ready:
                    task = ready.popleft()
                    # Otherwise a task wakes for each that falls asleep.
                    if len(keys) > LONGEST_PAGE:
                        timeline.split()
                else:
                    present = pop_key()
                    self.now = 0.0 - present
                    task = pop_task()
        except _Reached:
            pass
        except BaseException:
            timeline.withdraw([stop])
            raise
        finally:
            self._running = False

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
        """The event waits in SimPy's own queue, and a task of the same time takes SimPy's step."""
        heappush(self._queue, (self.now + delay, priority, next(self._eid), event))
        add = self._timeline.add_first if priority < NORMAL else self._timeline.add
        add(self.now + delay, self._take_step())

    def peek(self) -> float:
        return self.now if self._ready else self._timeline.soonest()

    def step(self) -> None:
        """Run all that is due at the next instant. SimPy's `run` is built on this."""
        self._refuse_reentry("step")
        if (instant := self.peek()) == math.inf:
            raise EmptySchedule
        try:
            self.advance(math.nextafter(instant, math.inf))
        finally:
            self.now = instant

    def run(self, until: float | simpy.Event | None = None) -> Any:
        # Before SimPy schedules its stop, which would end the loop that is already running.
        self._refuse_reentry("run")
        return super().run(until)

    def _refuse_reentry(self, method: str) -> None:
        if self._running:
            raise RuntimeError(
                f"env.{method}() cannot be called while the simulation is running. In a handler,"
                " use `await ctx.wait_for(...)` with the event or process. In a SimPy process,"
                " yield it."
            )

    def _take_step(self) -> Task:
        super().step()
        yield from ()


def calling(action: Callable[..., object], *arguments: object) -> Task:
    """A task that does one thing, which takes no time, whenever it is run."""
    action(*arguments)
    yield from ()


def _stop() -> Task:
    raise _Reached
    yield


def _nothing() -> Task:
    yield from ()
