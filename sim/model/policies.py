"""Call policies. Each wraps any service, and so works on every edge."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from math import inf

from sim.algorithms import Backoff, CircuitBreaker, RetryBudget
from sim.kernel import Environment, Expiry, Race, Task, Work
from sim.model.node import Node
from sim.model.service import TIMED_OUT, Refusal, Reply, Request, Service, spawn_and_wait
from sim.model.slots import Slots
from sim.scenario.calls import Hedge

# Keeps the rounding of the clock from deciding what is due at the very moment of a deadline.
_ROUNDING = 1e-10
_BREAKER_OPEN = Refusal("rejected", "breaker")


def time_limit(expiry: Expiry[Reply], inner: Service) -> Service:
    limited = expiry.limiting(inner)
    return lambda request: limited(request if request.trace is None else request.followed())


def announcing_deadline(env: Environment, seconds: float, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.deadline = min(request.deadline, env.now + seconds)
        return inner(twin)

    return call


def heeding_deadline(env: Environment, inner: Service) -> Service:
    """Gives up on an outgoing call when a caller further up has said that it will."""
    until = _until(env, inner)
    return lambda request: (
        inner(request) if request.deadline == inf else until(request.deadline, request)
    )


def _until(env: Environment, inner: Service) -> Callable[[float, Request], Work[Reply]]:
    racing = spawn_and_wait(env, inner)

    def call(time: float, request: Request) -> Work[Reply]:
        if env.now >= time:
            return TIMED_OUT
        race: Race[Reply] = Race(env)
        env.wake_at(time + _ROUNDING, race.give(TIMED_OUT))
        return (yield from racing(request, race))

    return call


def retrying(
    caller: Node,
    attempts: int,
    backoff: Backoff,
    budget: RetryBudget | None,
    deadline: float,
    first: Service,
    again: Service,
) -> Service:
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        began, crashes = env.now, caller.crashes
        reply = yield from first(request)
        if budget:
            budget.record(reply.ok)
        if reply.ok:
            return reply
        return (yield from retry(request, reply, began, crashes))

    def retry(request: Request, reply: Reply, began: float, crashes: int) -> Work[Reply]:
        give_up_at = min(request.deadline, began + deadline) - _ROUNDING
        for delay in islice(backoff.delays(), attempts - 1):
            if budget and not budget.allows_retry():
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
            if env.now >= give_up_at or caller.crashes != crashes:
                return TIMED_OUT
            reply = yield from again(request)
            if budget:
                budget.record(reply.ok)
            if reply.ok:
                break
        return reply

    return call


def breaking(breaker: CircuitBreaker, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        if (ticket := breaker.admit()) is None:
            return _BREAKER_OPEN
        reply = yield from inner(request)
        breaker.record(ticket, reply.ok)
        return reply

    return call


def hedging(
    caller: Node,
    hedge: Hedge,
    budget: RetryBudget | None,
    deadline: float,
    first: Service,
    again: Service,
) -> Service:
    """The first good reply wins. A bad one ends the call only if no other copy is under way."""
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        race: Race[Reply] = Race(env)
        began, crashes, under_way = env.now, caller.crashes, 0
        give_up_at = min(request.deadline, began + deadline) - _ROUNDING

        def send(inner: Service, fork: Request) -> Task:
            nonlocal under_way
            under_way += 1
            sent = env.now
            if fork.trace and sent > began:
                fork.trace.attempt += 1
            reply = yield from inner(fork)
            under_way -= 1
            if race.waiter is not None and (reply.ok or not under_way):
                if request.trace and fork.trace and sent > began:
                    request.trace.follow(fork.trace, sent)
                race.settle(reply)

        def send_copies() -> Task:
            for _ in range(1, hedge.attempts):
                yield hedge.after
                if race.waiter is None or env.now >= give_up_at or caller.crashes != crashes:
                    return
                if not caller.paused and (not budget or budget.allows_retry()):
                    env.start(send(again, request.fork()))

        env.start(send(first, request.followed()))
        env.start(send_copies())
        yield None
        return race.outcome

    return call


def pooled(caller: Node, pool: Slots, patience: float, inner: Service) -> Service:
    """Holds a connection until the reply, or for `patience` since it first asked for one.

    A call that its caller has given up on while it waited is never sent.
    """
    env, until = caller.env, _until(caller.env, inner)

    def call(request: Request) -> Work[Reply]:
        asked, crashes = env.now, caller.crashes
        refusal = yield from pool.acquire(request)
        if refusal:
            return refusal
        if caller.paused:
            yield from caller.until_responsive()
        if caller.crashes != crashes or env.now >= asked + patience - _ROUNDING:
            reply = TIMED_OUT
        elif env.now == asked or patience == inf:
            reply = yield from inner(request)
        else:
            reply = yield from until(asked + patience, request)
        pool.release()
        return reply

    return call


def falling_back(fallback: Service, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        reply = yield from inner(request)
        if reply.ok:
            return reply
        request.flow.count("fallbacks", request)
        return (yield from fallback(request))

    return call
