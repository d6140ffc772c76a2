"""Call policies. Each wraps any service, and so works on every edge."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import islice
from math import inf
from typing import TypeVar

from sim.algorithms import Backoff, CircuitBreaker, RetryBudget
from sim.kernel import Environment, Expiry, Race, Work
from sim.model.node import Node
from sim.model.service import TIMED_OUT, Call, Refusal, Reply, Request, Sender, Service
from sim.model.slots import ROUNDING, Lease, Pool
from sim.scenario.calls import Retry

_BREAKER_OPEN = Refusal("rejected", "breaker")


T = TypeVar("T")
Kept = Callable[[Request], T]
"""Gives the state of a policy that a request goes by."""
Acted = Callable[[], None]
"""Told each time that a policy comes into play."""


def noting(acted: Acted, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        acted()
        return inner(request)

    return call


def time_limit(expiry: Expiry[Reply], inner: Service, acted: Acted) -> Service:
    def give_up(request: Request) -> None:
        acted()
        request.abandon()

    limited = expiry.limiting(inner, give_up)
    return lambda request: limited(request if request.trace is None else request.followed())


def announcing_deadline(env: Environment, seconds: float, inner: Service, acted: Acted) -> Service:
    def call(request: Request) -> Work[Reply]:
        twin, due = request.copy(), env.now + seconds
        twin.deadline = min(request.deadline, due)
        reply = yield from inner(twin)
        if env.now >= due:  # The callee may be the first to see it.
            acted()
        return reply

    return call


def heeding_deadline(env: Environment, inner: Service) -> Service:
    """Gives up on an outgoing call when a caller further up has said that it will, or cancels."""
    until = _until(env, inner)

    def call(request: Request) -> Work[Reply]:
        if request.deadline == inf and request.cancellation is None:
            return inner(request)
        return until(request.deadline, request)

    return call


def _until(env: Environment, inner: Service) -> Callable[[float, Request], Work[Reply]]:
    def call(time: float, request: Request) -> Work[Reply]:
        if env.now >= time or request.is_cancelled:
            return TIMED_OUT
        race: Race[Reply] = Race(env)
        if time < inf:
            env.wake_at(time + ROUNDING, race.give(TIMED_OUT))
        if request.cancellation:
            request.cancellation.listeners.append(partial(race.settle, TIMED_OUT))
        env.start(race.call(inner, request := request.followed()))
        yield None
        if race.outcome is TIMED_OUT:
            request.abandon()
        return race.outcome

    return call


def addressing(
    callee: str | None, sender: Sender | None, inner: Service, *, acts_for_caller: bool
) -> Service:
    """Says who calls, for the network, and whom, so that a repeat goes to another of its nodes.

    A sender that `acts_for_caller` has no place of its own.
    """
    named = Call(callee) if callee else None

    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.sender = sender
        if acts_for_caller and sender and request.sender:
            twin.sender = sender._replace(zones=request.sender.zones)
        if named is not None:
            twin.call, twin.tried = named, []
        return inner(twin)

    return call if callee or sender else inner


def telling_patience(caller: Node, callee: str, seconds: float, inner: Service) -> Service:
    """For a callee whose work is partly its caller's, and so ends when that gives up or dies."""
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        twin, until, crashes = request.copy(), env.now + seconds + ROUNDING, caller.crashes
        outer = request.call.is_given_up if request.call.callee in (callee, caller.owner) else bool
        twin.call = Call(callee, lambda: env.now > until or caller.crashes != crashes or outer())
        return inner(twin)

    return call


def retrying(
    caller: Node,
    rules: Retry,
    backoff: Backoff,
    budgets: Kept[RetryBudget] | None,
    deadline: float,
    first: Service,
    again: Service,
) -> Service:
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        began, crashes = env.now, caller.crashes
        reply = yield from first(request)
        if reply.ok:
            if budgets:
                budgets(request).record(True)
            return reply
        return (yield from retry(request, reply, began, crashes))

    def retry(request: Request, reply: Reply, began: float, crashes: int) -> Work[Reply]:
        give_up_at = min(request.deadline, began + deadline) - ROUNDING
        budget = budgets(request) if budgets else None
        delays = islice(backoff.delays(), rules.attempts - 1)
        attempt = request.trace.attempt if request.trace else 0
        while reply.ok or (reply.outcome in rules.when and not request.is_cancelled):
            if budget:
                budget.record(reply.ok)
            if reply.ok or (budget and not budget.allows_retry()):
                break
            if (delay := next(delays, None)) is None:
                break
            if request.trace is not None:
                if isinstance(reply, Refusal) and reply.cause.reason == "crash":
                    request.trace.enter(reply.cause.by.partition("/")[0], "down")
                else:
                    request.trace.enter(caller.owner, "backoff")
                request.trace.attempt += 1
            if delay:
                yield delay
            if caller.paused:
                yield from caller.until_responsive()
            if env.now >= give_up_at or caller.crashes != crashes or request.is_cancelled:
                reply = TIMED_OUT
                break
            reply = yield from again(request)
        if request.trace:
            request.trace.attempt = attempt
        return reply

    return call


def breaking(breakers: Kept[CircuitBreaker], inner: Service, acted: Acted) -> Service:
    def call(request: Request) -> Work[Reply]:
        breaker = breakers(request)
        if (ticket := breaker.admit()) is None:
            acted()
            return _BREAKER_OPEN
        reply = yield from inner(request)
        if reply.ok or not request.is_cancelled:
            breaker.record(ticket, reply.ok)
        return reply

    return call


def connection(caller: Node, pool: Pool, request: Request, until: float) -> Work[Lease | Reply]:
    """Wait for one. A call that its caller has given up on meanwhile gets none."""
    until = min(until, request.deadline) - ROUNDING
    lease = pool.take(request) or (yield from pool.wait(request, until))
    if caller.paused and not isinstance(lease, Reply):
        crashes = caller.crashes
        yield from caller.until_responsive()
        if caller.crashes != crashes or caller.env.now >= until:
            pool.release(lease)
            return TIMED_OUT
    return lease


def pooled(
    caller: Node, pool: Pool, patience: float, inner: Service, limit: Callable[[Service], Service]
) -> Service:
    """Holds a connection until the reply, or for `patience` since it first asked for one.

    Only a call that must wait needs a timer of its own, which `limit` adds: `inner` has one.
    """
    env, until = caller.env, _until(caller.env, inner)

    def wait_and_call(request: Request) -> Work[Reply]:
        give_up_at = env.now + patience
        lease = yield from connection(caller, pool, request, give_up_at)
        if isinstance(lease, Reply):
            return lease
        reply = yield from inner(request) if patience == inf else until(give_up_at, request)
        if env.now >= give_up_at:
            pool.shed(lease[0])  # Waiting left it too little time, which bounds the backlog.
        pool.release(lease)
        return reply

    waiting = limit(wait_and_call)

    def call(request: Request) -> Work[Reply]:
        if caller.paused or (lease := pool.take(request)) is None:
            return (yield from waiting(request))
        reply = yield from inner(request)
        pool.release(lease)
        return reply

    return call


def falling_back(fallback: Service, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        reply = yield from inner(request)
        if reply.ok or request.is_cancelled:
            return reply
        request.flow.count("fallbacks", request)
        return (yield from fallback(request))

    return call
