"""Services in turn, and side by side."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import reduce

from sim.kernel import Environment, Race, Task, Work
from sim.model.service import OK, OPEN, PACED, Reply, Request, Service

Combine = Callable[[list[Reply]], Reply]


def in_turn(steps: Sequence[Service]) -> Service:
    """A step that is not served ends the request, and so does one that refuses, as with 404."""
    if len(steps) == 1:
        return steps[0]

    def call(request: Request) -> Work[Reply]:
        reply = OK
        for step in steps:
            if (later := (yield from step(request))) is not OK:
                reply = later if reply is OK else merged(reply, later)
                if not later.ok or later.status >= 400:
                    break
        return reply

    return call


def merged(first: Reply, second: Reply) -> Reply:
    """The later reply, unless it says less than the earlier. Promises add up."""
    if first is second and not first.promises:
        return first
    says_less = second is OK or (second.ok and _is_answer(first) and not _is_answer(second))
    answer = first if says_less or first.status >= 400 else second
    if first.promises or second.promises:
        answer = copy(answer)
        answer.promises = first.promises + second.promises if answer.ok else ()
    return answer


def _is_answer(reply: Reply) -> bool:
    """Whether a handler has given it a status, a size or a value, as opposed to a row's own."""
    return bool(reply.status != 200 or reply.size or not (reply.value is None or reply.version))


def all_merged(replies: list[Reply]) -> Reply:
    return reduce(merged, replies)


class FanOut(Race[Reply]):
    """Branches that run side by side, until `needed` are served or too few are left for that.

    Start them, `yield None`, and read `outcome`. Those that are not needed run on.
    """

    def __init__(
        self, env: Environment, request: Request, needed: int, combine: Combine = all_merged
    ) -> None:
        Race.__init__(self, env)
        self._request, self._needed, self._combine = request, needed, combine
        self._served: list[Reply] = []
        self._under_way = 0
        if not needed:
            self.settle(OK)

    def start(self, branch: Service, fork: Request) -> None:
        self._under_way += 1
        self._env.start(self._run(branch, fork))

    def start_all(self, branches: Sequence[Service]) -> None:
        request = self._request
        if request.source == PACED and self._needed < len(branches):
            # Nobody waits for the last of them, so nothing holds their work back.
            request = request.copy()
            request.source = OPEN
        self._under_way += len(branches)
        start = self._env.start
        for branch in branches:
            start(self._run(branch, request if request.trace is None else request.fork()))

    def _run(self, branch: Service, fork: Request) -> Task:
        began = self._env.now
        reply = yield from branch(fork)
        if self.waiter is None:
            return
        self._under_way -= 1
        served = self._served
        if reply.ok:
            served.append(reply)
        if len(served) == self._needed or len(served) + self._under_way < self._needed:
            if self._request.trace and fork.trace:
                self._request.trace.follow(fork.trace, began)
            self.settle(self._combine(served) if reply.ok else reply)
