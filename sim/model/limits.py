"""Turning calls away before any work is done."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

from sim.algorithms import LeakyBucketLimiter, Limiter
from sim.kernel import Environment, Work
from sim.model.service import QUEUE_FULL, TIMED_OUT, Refusal, Reply, Request, Service, at_once
from sim.model.slots import Slots
from sim.scenario.policies import Identity, LeakyBucket, RateLimit


def identify(identity: Identity | None) -> Callable[[Request], Any]:
    """What stands for a request under `per:` or `by:`."""
    if identity is None:
        return lambda request: None
    if identity in ("key", "session"):
        return attrgetter(identity)
    return lambda request: request.flow.identity(identity, request.session)


def rate_limited(component: str, limit: RateLimit, limiter: Limiter, inner: Service) -> Service:
    who, refusal = identify(limit.per), Refusal("rejected", "rate_limit", component)

    def refusing(request: Request) -> Work[Reply]:
        return inner(request) if limiter.allow(who(request)) else at_once(refusal)

    def delaying(request: Request) -> Work[Reply]:
        assert isinstance(limiter, LeakyBucketLimiter)
        delay = limiter.reserve(who(request))
        if delay is None:
            return refusal
        if delay:
            if request.trace is not None:
                request.trace.enter(component, "backoff")
            yield delay
        return (yield from inner(request))

    return delaying if isinstance(limit, LeakyBucket) and not limit.nodelay else refusing


def unless_full(slots: Slots, inner: Service) -> Service:
    """Applies a queue's limit as a request arrives, so that none is rejected half done."""
    if slots.limit is None:
        return inner
    return lambda request: at_once(QUEUE_FULL) if slots.full else inner(request)


def unless_expired(env: Environment, inner: Service) -> Service:
    """Drops a request that arrives after its propagated deadline."""
    return lambda request: inner(request) if env.now < request.deadline else at_once(TIMED_OUT)


def holding(slots: Slots, inner: Service) -> Service:
    """Holds one of `slots` for the whole call."""

    def call(request: Request) -> Work[Reply]:
        refusal = yield from slots.acquire(request)
        if refusal:
            return refusal
        reply = yield from inner(request)
        slots.release()
        return reply

    return call
