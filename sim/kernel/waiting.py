"""Ways for one task to wait for others."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from sim.kernel.environment import Environment, Work
from sim.kernel.timeline import Task

A = TypeVar("A")
T = TypeVar("T")

# An outcome due at the very moment of expiry wins, whatever the rounding of the clock.
_GRACE = 1e-10


class Race(Generic[T]):
    """The first outcome wins. The task that makes a race parks, and then reads `outcome`.

    Work that loses is not stopped, and its outcome is dropped.
    """

    outcome: T

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.waiter: Task | None = env.task
        # A task that never wakes is left to the collector. Were its own frame the last to hold
        # the race, closing that frame would close the task again, which Python 3.11 complains of.
        self._anchor: Race[T] | None = self

    def settle(self, outcome: T) -> None:
        if self.waiter is not None:
            self.outcome = outcome
            self._env.wake(self.waiter)
            self.waiter = self._anchor = None

    def call(self, begin: Callable[[A], Work[T]], argument: A) -> Task:
        """A task that enters `begin(argument)`, of which nothing happens before its first step."""
        self.settle((yield from begin(argument)))

    def give(self, outcome: T) -> Task:
        """A task that settles the race as soon as it runs."""
        self.settle(outcome)
        yield from ()


class Expiry(Generic[T]):
    """Gives up on work after a fixed time.

    Equal limits expire in the order in which they began, so one timer serves them all.
    """

    def __init__(self, env: Environment, seconds: float, outcome: T) -> None:
        self._env = env
        self._seconds = seconds + _GRACE
        self._outcome = outcome
        self._waits: deque[list[Any]] = deque()
        """Each is the task that waits, until it is woken, then the time and the outcome.

        Nearly every request has one, and a list is cheaper to make than a `Race`. The timer runs
        for as long as there are any.
        """

    def limiting(
        self, begin: Callable[[A], Work[T]], gave_up: Callable[[A], None] | None = None
    ) -> Callable[[A], Work[T]]:
        """Gives the outcome of the work, or else the expiry's. The work runs on either way."""
        env, waits, seconds, expired = self._env, self._waits, self._seconds, self._outcome
        wake = env.wake

        def run(argument: A, wait: list[Any]) -> Task:
            outcome = yield from begin(argument)
            if wait[0] is not None:
                wake(wait[0])
                wait[0], wait[2] = None, outcome

        def call(argument: A) -> Work[T]:
            wait: list[Any] = [env.task, env.now + seconds, expired]
            if not waits:
                env.wake_at(wait[1], self._sweep())
            waits.append(wait)
            while waits[0][0] is None:
                waits.popleft()
            wake(run(argument, wait))
            yield None
            outcome: T = wait[2]
            if outcome is expired and gave_up:
                gave_up(argument)
            return outcome

        return call

    def _sweep(self) -> Task:
        env, waits = self._env, self._waits
        while waits:
            waiter, expires, _ = waits[0]
            if waiter is None:
                waits.popleft()
            elif expires <= env.now:
                waits.popleft()[0] = None
                env.wake(waiter)
            else:
                yield from env.sleep_until(expires)


class Signal:
    """Wakes all who wait for it, each time that it is sent."""

    __slots__ = ("_env", "waiters")

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.waiters: list[Task] = []

    def wait(self) -> Work[None]:
        self.waiters.append(self._env.task)
        yield None

    def send(self) -> None:
        for task in self.waiters:
            self._env.wake(task)
        self.waiters.clear()
