"""Hedged calls, as gRPC makes them."""

from dataclasses import dataclass

from sim.algorithms import RetryBudget
from sim.kernel import Race, Task, Work
from sim.model.node import Node
from sim.model.policies import Kept
from sim.model.service import TIMED_OUT, Cancellation, Reply, Request, Service
from sim.model.slots import ROUNDING
from sim.scenario.calls import Hedge


@dataclass(frozen=True)
class Hedging:
    """The first good reply wins. A bad one brings the next copy forward, if there is one left."""

    caller: Node
    hedge: Hedge
    budgets: Kept[RetryBudget] | None
    deadline: float
    cancels: bool
    """Whether the losers are told."""
    first: Service
    again: Service

    def __call__(self, request: Request) -> Work[Reply]:
        copies = _Copies(self, request)
        copies.send(self.first, request.followed())
        yield None
        return copies.outcome


class _Copies(Race[Reply]):
    def __init__(self, policy: Hedging, request: Request) -> None:
        super().__init__(env := policy.caller.env)
        self._policy, self._request, self._crashes = policy, request, policy.caller.crashes
        self._give_up_at = min(request.deadline, env.now + policy.deadline) - ROUNDING
        self._turns, self._sent = 1, 0
        self._under_way: list[Cancellation | None] = []

    def send(self, service: Service, fork: Request) -> None:
        if self._policy.cancels:
            fork = fork.copy()
            fork.cancellation = Cancellation(fork.cancellation)
        self._sent += 1
        self._under_way.append(fork.cancellation)
        self._env.start(self._run(service, fork))
        self._wait_for_next()

    def _wait_for_next(self) -> None:
        if self._turns < self._policy.hedge.attempts:
            self._env.wake_at(self._env.now + self._policy.hedge.after, self._timer(self._turns))

    def _timer(self, turns: int) -> Task:
        if turns == self._turns and self.waiter is not None:
            self._take_turn()
        yield from ()

    def _take_turn(self) -> None:
        policy, request, caller = self._policy, self._request, self._policy.caller
        self._turns += 1
        if self._env.now >= self._give_up_at or caller.crashes != self._crashes:
            return
        if caller.paused or request.is_cancelled or not self._is_within_budget():
            self._wait_for_next()
            return
        fork = request.fork()
        if fork.trace:
            fork.trace.attempt += self._sent
        self.send(policy.again, fork)

    def _is_within_budget(self) -> bool:
        return not self._policy.budgets or self._policy.budgets(self._request).allows_retry()

    def _run(self, service: Service, fork: Request) -> Task:
        policy, request, began = self._policy, self._request, self._env.now
        reply = yield from service(fork)
        if self.waiter is None:
            return
        self._under_way.remove(fork.cancellation)
        # To gRPC a deadline that is exceeded is fatal, and calls for no further copy.
        if not (reply.ok or reply is TIMED_OUT) and self._turns < policy.hedge.attempts:
            if policy.budgets:
                policy.budgets(request).record(False)
            self._take_turn()
        if reply.ok or not self._under_way:
            if request.trace and fork.trace:
                request.trace.follow(fork.trace, began)
            self.settle(reply)
            for loser in filter(None, self._under_way) if policy.cancels else ():
                loser.cancel()
