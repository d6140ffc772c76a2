"""Resources with a fixed number of places, and a queue for them: cores, threads, connections."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, compress, count
from typing import TYPE_CHECKING, get_args

import numpy as np

from sim.algorithms import CoDel
from sim.kernel import Task, Work
from sim.model.resources import Resource
from sim.model.service import QUEUE_FULL, TIMED_OUT, Refusal, Reply, Request, Service
from sim.recording.histogram import Floats
from sim.recording.recording import Activity
from sim.recording.resources import ResourceInfo
from sim.scenario.clients import Priority
from sim.scenario.component import Queue

if TYPE_CHECKING:
    from sim.model.node import Node

PLAIN_QUEUE = Queue()
ROUNDING = 1e-10
"""Keeps the rounding of the clock from deciding what is due at the very moment of a deadline."""

_Waiter = tuple[Task, float | None, Request, float, float, int]
"""Its task, its work if that is known, its request, when it came and gives up, and its account."""

Lease = tuple[int, float, int]
"""A place in a pool: its account, when it was taken, and how many resets had gone before."""


class _ByPriority:
    """A deque for each priority, the highest first."""

    def __init__(self) -> None:
        self._lines = [deque[_Waiter]() for _ in get_args(Priority)]

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    def __iter__(self) -> Iterator[_Waiter]:
        return chain(*self._lines)

    def append(self, waiter: _Waiter) -> None:
        self._lines[_rank(waiter[2])].append(waiter)

    def popleft(self) -> _Waiter:
        return next(filter(None, self._lines)).popleft()

    def pop(self) -> _Waiter:
        return next(filter(None, reversed(self._lines))).pop()

    def has_lower(self, request: Request) -> bool:
        return any(self._lines[_rank(request) + 1 :])

    def clear(self) -> None:
        for line in self._lines:
            line.clear()


def _rank(request: Request) -> int:
    """A component's own work has no client, and is never shed."""
    return request.flow.rank if request.flow else 0


class Slots(Resource):
    """A freed place goes straight to the next waiter."""

    _waits_as: Activity
    _is_paced = False
    """Whether the end of work is unknown as it begins, so that `_begin_work` must see to it."""

    def __init__(
        self, node: "Node", info: ResourceInfo, size: int, queue: Queue = PLAIN_QUEUE
    ) -> None:
        self._env = env = node.env
        self._component = info.component
        self.size: int = size
        self.free = size
        self.limit = queue.limit
        self.slowdown = 1.0
        self.waiting = _ByPriority() if queue.order == "priority" else deque[_Waiter]()
        self._take: Callable[[], _Waiter] = (
            self.waiting.pop if queue.order == "lifo" else self.waiting.popleft
        )
        codel = queue.order == "codel"
        self._codel = CoDel(queue.target, queue.interval, clock=env.clock) if codel else None
        self._refused: dict[Task, Reply] = {}
        # Ends less starts. With those still open, each gives an integral over time.
        self._busy_mark = self._waiting_mark = 0.0
        super().__init__(node.recorder, info, node.name, size)

    def turns_away(self, request: Request) -> bool:
        """Applies the queue's limit to a newcomer, who may displace one of a lower priority."""
        waiting = self.waiting
        if self.limit is None or self.free > 0 or len(waiting) < self.limit:
            return False
        if not (isinstance(waiting, _ByPriority) and waiting.has_lower(request)):
            self.refuse(request)
            return True
        self._waiting_mark += self._env.now
        self._has_refused = True
        self._dismiss(waiting.pop(), Refusal("rejected", "shed", self._component))
        return False

    def resize(self, size: float) -> None:
        """Places that are taken away go as their holders finish."""
        self.free += int(size) - self.size
        super().resize(size)
        while self.free > 0 and self._hand_over():
            self.free -= 1
            self._busy_mark -= self._env.now

    def reset(self) -> None:
        """Forget all holders and waiters."""
        self._busy_mark, self._waiting_mark = self.work_done(), self.time_waited()
        self.free = self.size
        self.waiting.clear()
        self._refused.clear()

    def backlog(self) -> int:
        return len(self.waiting)

    def work_done(self) -> float:
        return self._busy_mark + (self.size - self.free) * self._env.now

    def time_waited(self) -> float:
        return self._waiting_mark + len(self.waiting) * self._env.now

    def _enqueue(self, work: float | None, request: Request, until: float, account: int) -> None:
        env = self._env
        self._waiting_mark -= env.now
        self.waiting.append((env.task, work, request, env.now, until, account))
        if request.trace is not None:
            request.trace.enter(self._component, self._waits_as)

    def _hand_over(self) -> bool:
        env = self._env
        now = env.now
        while self.waiting:
            task, work, request, since, until, _ = waiter = self._take()
            self._waiting_mark += now
            if self._codel and self._codel.should_drop(now - since, len(self.waiting)):
                self._dismiss(waiter, Refusal("rejected", "shed", self._component))
            elif until <= now or (request.cancellation and request.cancellation.is_done):
                self._dismiss(waiter, TIMED_OUT)
            else:
                if request.trace is not None:
                    request.trace.enter(self._component, "service")
                if self._is_paced:
                    self._begin_work(task, work or 0.0, request)
                else:
                    env.wake_at(now + work * self.slowdown if work else now, task)
                return True
        return False

    def _begin_work(self, task: Task, seconds: float, request: Request) -> None:
        raise NotImplementedError

    def _dismiss(self, waiter: _Waiter, reply: Reply) -> None:
        task, work, request, _, _, account = waiter
        self._refused[task] = reply
        self.drop(account, work and work * self.slowdown, request)
        self._env.wake(task)


class Cores(Slots):
    """For work of a known length: `yield cores.run(seconds, request)`, then `cores.release()`.

    A waiter wakes only when its work is done.
    """

    _waits_as = "queue"

    def run(self, seconds: float, request: Request) -> float | None:
        work, account = seconds * self.slowdown, self.account + request.source
        self._arrivals += 1.0
        self._work[account] += work
        if self.free > 0:
            self.free -= 1
            self._busy_mark -= self._env.now
            if request.trace is not None:
                request.trace.enter(self._component, "service")
            return work
        self._enqueue(seconds, request, request.deadline, account)
        return None

    def release(self) -> Reply | None:
        """Give the core up. A reply means that the queue dropped the request unworked."""
        if self._refused and (refusal := self._refused.pop(self._env.task, None)):
            return refusal
        if not (self.waiting and self.free == 0 and self._hand_over()):
            self.free += 1
            self._busy_mark += self._env.now
        return None

    def slow_by(self, factor: float) -> None:
        self.slowdown = factor


class UnlimitedCores:
    """In place of `Cores`, where work simply takes its time."""

    def __init__(self, node: "Node") -> None:
        self._node, self._done = node, 0.0

    def run(self, seconds: float, request: Request) -> float:
        if request.trace is not None:
            request.trace.enter(self._node.owner, "service")
        self._done += seconds
        return seconds * self._node.slowdown

    def release(self) -> Reply | None:
        return None

    def work_done(self) -> float:
        return self._done


class Pool(Slots):
    """Places that are held across other work, such as threads and connections."""

    _waits_as = "pool"
    refusal = QUEUE_FULL

    def __init__(
        self, node: "Node", info: ResourceInfo, size: int, queue: Queue = PLAIN_QUEUE
    ) -> None:
        super().__init__(node, info, size, queue)
        self._resets = 0
        self._holders = self._work.copy()
        """By account."""
        self._starts = self._work.copy()
        """The sum of theirs."""

    def holding(self, inner: Service) -> Service:
        """Holds a place for the whole of each call."""

        def call(request: Request) -> Work[Reply]:
            lease = self.take(request) or (yield from self.wait(request, request.deadline))
            if isinstance(lease, Reply):
                return lease
            reply = yield from inner(request)
            self.release(lease)
            return reply

        return call

    def take(self, request: Request) -> Lease | None:
        """A place, if one is free. Otherwise `wait`."""
        if self.free <= 0:
            return None
        now, account = self._env.now, self.account + request.source
        self.free -= 1
        self._busy_mark -= now
        self._arrivals += 1.0
        self._starts[account] += now
        self._holders[account] += 1.0
        if request.trace is not None:
            request.trace.enter(self._component, "service")
        return account, now, self._resets

    def wait(self, request: Request, until: float) -> Work[Lease | Reply]:
        """A reply means that no place was given: the queue is full, or none came before `until`."""
        if self.turns_away(request):
            return self.refusal
        self.arrive(account := self.account + request.source)
        self._enqueue(None, request, until, account)
        resets = self._resets
        yield None
        if resets != self._resets:
            return TIMED_OUT
        if refusal := self._refused.pop(self._env.task, None):
            return refusal
        self._starts[account := self.begin(account)] += self._env.now
        self._holders[account] += 1.0
        return account, self._env.now, resets

    def release(self, lease: Lease) -> None:
        (account, start, resets), now = lease, self._env.now
        if resets == self._resets:
            self._holders[account] -= 1.0
            self._starts[account] -= start
            self._work[account] += now - start
            if not (self.waiting and self.free == 0 and self._hand_over()):
                self.free += 1
                self._busy_mark += now
                if self.free <= 0:
                    self._review_capacity()

    def reset(self) -> None:
        """Calls outlive a crash of the node that sent them, so its waiters are told."""
        self._resets += 1
        for account in compress(count(), self._holders):
            self._work[account] += self._holders[account] * self._env.now - self._starts[account]
            self._holders[account] = self._starts[account] = 0.0
        for waiter in self.waiting:
            self._env.wake(waiter[0])
        super().reset()
        self._review_capacity()

    def _review_capacity(self) -> None:
        """A place that is taken away counts until its holder is done."""
        self._capacity.set((self.size - min(0, self.free)) * self._available)

    def _charges(self) -> Floats:
        """By renewal theory, those that still hold have on average as long to go as they had."""
        holders = np.array(self._holders)
        ages = holders * self._env.now - self._starts
        charges: Floats = self._work + ages + holders * ages.sum() / max(holders.sum(), 1)
        return charges
