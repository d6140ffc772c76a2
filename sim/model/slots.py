"""Cores, threads and connections: a fixed number of places, and a queue for them."""

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from sim.algorithms import CoDel
from sim.kernel import Environment, Task, Work
from sim.model.service import QUEUE_FULL, TIMED_OUT, Refusal, Reply, Request
from sim.recording.recorder import Level
from sim.recording.recording import Activity
from sim.scenario.component import Queue

PLAIN_QUEUE = Queue()


class Slots:
    """To work on a core: `yield slots.run(seconds, request)`, then `slots.release()`.

    A freed place goes straight to the next waiter, who wakes only when its work is done.
    """

    __slots__ = (
        "_busy_mark", "_codel", "_component", "_drops", "_env", "_refused", "_take",
        "_waiting_mark", "_waits_as", "free", "limit", "size", "slowdown", "waiting",
    )  # fmt: skip

    def __init__(
        self,
        env: Environment,
        component: str,
        size: int,
        queue: Queue = PLAIN_QUEUE,
        *,
        deadlines: bool = False,
        waits_as: Activity = "queue",
    ) -> None:
        self._env = env
        self._component = component
        self._waits_as = waits_as
        self.size = self.free = size
        self.limit = queue.limit
        self.slowdown = 1.0
        self.waiting: deque[tuple[Task, float, Request, float]] = deque()
        self._take: Callable[[], tuple[Task, float, Request, float]] = (
            self.waiting.pop if queue.order == "lifo" else self.waiting.popleft
        )
        codel = queue.order == "codel"
        self._codel = CoDel(queue.target, queue.interval, clock=env.clock) if codel else None
        self._drops = codel or deadlines
        self._refused: dict[Task, Reply] = {}
        # Ends less starts. With those still open, each gives an integral over time.
        self._busy_mark = self._waiting_mark = 0.0

    @property
    def full(self) -> bool:
        """Whether the queue's limit turns a newcomer away."""
        return self.limit is not None and self.free <= 0 and len(self.waiting) >= self.limit

    def run(self, seconds: float, request: Request) -> float | None:
        env = self._env
        if self.free > 0:
            self.free -= 1
            self._busy_mark -= env.now
            if request.trace is not None:
                request.trace.enter(self._component, "service")
            return seconds * self.slowdown
        self._waiting_mark -= env.now
        self.waiting.append((env.task, seconds, request, env.now))
        if request.trace is not None:
            request.trace.enter(self._component, self._waits_as)
        return None

    def release(self) -> Reply | None:
        """Give the place up. A reply means that the queue dropped the request unworked."""
        if self._refused and (refusal := self._refused.pop(self._env.task, None)):
            return refusal
        if not (self.waiting and self.free == 0 and self._hand_over()):
            self.free += 1
            self._busy_mark += self._env.now
        return None

    def acquire(self, request: Request) -> Work[Reply | None]:
        """Take a place to hold across other work. A reply means that none was given."""
        if self.full:
            return QUEUE_FULL
        if self.run(0.0, request) is None:
            yield None
        return self._refused.pop(self._env.task, None)

    def _hand_over(self) -> bool:
        env = self._env
        now = env.now
        while self.waiting:
            task, seconds, request, since = self._take()
            self._waiting_mark += now
            if self._drops and (refusal := self._refusal(request, now - since)):
                self._refused[task] = refusal
                env.wake(task)
                continue
            if request.trace is not None:
                request.trace.enter(self._component, "service")
            env.wake_at(now + seconds * self.slowdown, task)
            return True
        return False

    def _refusal(self, request: Request, waited: float) -> Reply | None:
        if self._codel and self._codel.should_drop(waited, len(self.waiting)):
            return Refusal("rejected", "shed", self._component)
        return TIMED_OUT if request.deadline <= self._env.now else None

    def resize(self, size: int) -> None:
        """Places that are taken away go as their holders finish."""
        self.free += size - self.size
        self.size = size
        while self.free > 0 and self._hand_over():
            self.free -= 1
            self._busy_mark -= self._env.now

    def slow_by(self, factor: float) -> None:
        self.slowdown = factor

    def reset(self) -> None:
        """Forget all holders and waiters, who must never be heard from again."""
        self._busy_mark, self._waiting_mark = self.busy_seconds(), self.waiting_seconds()
        self.free = self.size
        self.waiting.clear()
        self._refused.clear()

    def busy_seconds(self) -> float:
        return self._busy_mark + (self.size - self.free) * self._env.now

    def waiting_seconds(self) -> float:
        return self._waiting_mark + len(self.waiting) * self._env.now

    def backlog(self) -> int:
        return len(self.waiting)


class SharedCores(Slots):
    """Processor sharing: all requests run at once, and none on more than one core.

    Every request gains work at the same pace, so each ends at a known total of `_progress`.
    Requests beyond the number of cores count as waiting.
    """

    def __init__(self, env: Environment, component: str, size: int) -> None:
        super().__init__(env, component, size)
        self._running: list[tuple[float, int, Task]] = []
        self._order = count()
        self._progress = self._since = self._pace = 0.0
        self._due = float("inf")
        self._busy, self._excess = Level(env.clock), Level(env.clock)

    def run(self, seconds: float, request: Request) -> None:
        self._catch_up()
        heappush(self._running, (self._progress + seconds, next(self._order), self._env.task))
        self._replan()
        if request.trace is not None:
            crowded = len(self._running) > self.size
            request.trace.enter(self._component, "queue" if crowded else "service")

    def release(self) -> None:
        return None

    def resize(self, size: int) -> None:
        self._catch_up()
        self.size = size
        self._replan()

    def slow_by(self, factor: float) -> None:
        self._catch_up()
        self.slowdown = factor
        self._replan()

    def reset(self) -> None:
        self._running.clear()
        self._replan()

    def busy_seconds(self) -> float:
        return self._busy.area()

    def waiting_seconds(self) -> float:
        return self._excess.area()

    def backlog(self) -> int:
        return int(self._excess.value)

    def _catch_up(self) -> None:
        now = self._env.now
        self._progress += (now - self._since) * self._pace
        self._since = now

    def _replan(self) -> None:
        running = len(self._running)
        busy = running if running < self.size else self.size
        if busy != self._busy.value:
            self._busy.set(busy)
        if running - busy != self._excess.value:
            self._excess.set(running - busy)
        self._pace = busy / running / self.slowdown if running else 0.0
        # A timer that is too early only plans again, so a later one is never needed beside it.
        if self._pace and (due := self._next_end()) < self._due:
            self._due = due
            self._env.wake_at(due, self._timer(due))

    def _next_end(self) -> float:
        return self._since + max(0.0, self._running[0][0] - self._progress) / self._pace

    def _timer(self, due: float) -> Task:
        if due == self._due:
            self._due = float("inf")
            self._catch_up()
            while self._running and self._pace and self._next_end() <= due + 1e-12:
                self._env.wake(heappop(self._running)[2])
            self._replan()
        yield from ()
