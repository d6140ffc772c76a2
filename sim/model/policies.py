"""Call policies. Each wraps any service, and so works on every edge."""

from collections.abc import Callable
from math import inf

from sim.algorithms import Backoff, CircuitBreaker, RetryBudget
from sim.kernel import Environment, Expiry, Race, Task, Work
from sim.model.node import Node
from sim.model.service import REJECTED, TIMED_OUT, Reply, Request, Service, at_once
from sim.model.slots import Slots
from sim.scenario.calls import Hedge

CountRepeat = Callable[[Request], None]


def time_limit(expiry: Expiry[Reply], inner: Service) -> Service:
    limit = expiry.limit
    return lambda request: limit(inner(request if request.trace is None else request.followed()))


def announcing_deadline(env: Environment, seconds: float, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.deadline = min(request.deadline, env.now + seconds)
        return inner(twin)

    return call


def heeding_deadline(env: Environment, inner: Service) -> Service:
    """Gives up on an outgoing call when a caller further up has said that it will."""

    def until_deadline(request: Request) -> Work[Reply]:
        race: Race[Reply] = Race(env)
        env.start(race.run(inner(request.followed())))
        env.wake_at(request.deadline, race.give(TIMED_OUT))
        yield None
        return race.outcome

    def call(request: Request) -> Work[Reply]:
        if request.deadline == inf:
            return inner(request)
        return until_deadline(request) if env.now < request.deadline else at_once(TIMED_OUT)

    return call


def retrying(
    caller: Node,
    attempts: int,
    backoff: Backoff,
    budget: RetryBudget | None,
    deadline: float,
    count_repeat: CountRepeat,
    inner: Service,
) -> Service:
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        give_up_at, crashes = min(request.deadline, env.now + deadline), caller.crashes
        made, delays = 1, None
        while True:
            reply = yield from inner(request)
            if budget:
                budget.record(reply.ok)
            if reply.ok or made == attempts or (budget and not budget.allows_retry()):
                return reply
            delays = delays or backoff.delays()
            if request.trace is not None:
                request.trace.enter(caller.owner, "backoff")
                request.trace.attempt += 1
            if delay := next(delays):
                yield delay
            if caller.paused:
                yield from caller.until_responsive()
            if env.now >= give_up_at or caller.crashes != crashes:
                return TIMED_OUT
            made += 1
            count_repeat(request)

    return call


def breaking(breaker: CircuitBreaker, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        if (ticket := breaker.admit()) is None:
            return REJECTED
        reply = yield from inner(request)
        breaker.record(ticket, reply.ok)
        return reply

    return call


def hedging(
    caller: Node,
    hedge: Hedge,
    budget: RetryBudget | None,
    deadline: float,
    count_repeat: CountRepeat,
    inner: Service,
) -> Service:
    """The first good reply wins. A bad one ends the call only if no other copy is under way."""
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        race: Race[Reply] = Race(env)
        began, under_way = env.now, 0
        give_up_at = min(request.deadline, began + deadline)

        def send(fork: Request) -> Task:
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
                if race.waiter is None or env.now >= give_up_at or not caller.responsive:
                    return
                if not budget or budget.allows_retry():
                    count_repeat(request)
                    env.start(send(request.fork()))

        env.start(send(request.followed()))
        env.start(send_copies())
        yield None
        return race.outcome

    return call


def pooled(caller: Node, pool: Slots, patience: float, inner: Service) -> Service:
    """Holds a connection. A call that its caller has given up on by then is never sent."""
    env = caller.env

    def call(request: Request) -> Work[Reply]:
        give_up_at, crashes = min(request.deadline, env.now + patience), caller.crashes
        if refusal := (yield from pool.acquire(request)):
            return refusal
        wanted = env.now < give_up_at and caller.crashes == crashes
        reply = (yield from inner(request)) if wanted else TIMED_OUT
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
