"""Turning calls away before any work is done."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

from sim.algorithms import LeakyBucketLimiter, Limiter
from sim.kernel import Environment, Work
from sim.model.resources import Quota
from sim.model.service import QUEUE_FULL, TIMED_OUT, Refusal, Reply, Request, Service, at_once
from sim.model.slots import Slots
from sim.model.waits import Waits
from sim.scenario.policies import Identity, LeakyBucket, RateLimit


def identify(identity: Identity | None) -> Callable[[Request], Any]:
    """What stands for a request under `per:` or `by:`."""
    if identity is None:
        return lambda request: None
    if identity in ("key", "session"):
        return attrgetter(identity)
    return lambda request: request.flow.identity(identity, request.session)


def rate_limited(
    limit: RateLimit, limiter: Limiter, quota: Quota, waits: Waits, inner: Service
) -> Service:
    component = quota.info.component
    who, refusal = identify(limit.per), Refusal("rejected", "rate_limit", component)

    def refusing(request: Request) -> Work[Reply]:
        account = quota.ask(request)
        if not limiter.allow(who(request)):
            quota.drop(account, 1.0, request)
            return at_once(refusal)
        quota.admit()
        return inner(request)

    def delaying(request: Request) -> Work[Reply]:
        assert isinstance(limiter, LeakyBucketLimiter)
        account = quota.ask(request, queues=quota.size > 0)
        if (delay := limiter.reserve(who(request))) is None:
            quota.drop(account, 1.0, request)
            return refusal
        quota.admit(delay=delay)
        if not quota.size:
            waits.end(replace(waits.begin(request), seconds=delay))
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

    def call(request: Request) -> Work[Reply]:
        if slots.full:
            slots.refuse(request)
            return at_once(QUEUE_FULL)
        return inner(request)

    return call


def unless_expired(env: Environment, inner: Service) -> Service:
    """Drops a request that arrives after its propagated deadline."""
    return lambda request: inner(request) if env.now < request.deadline else at_once(TIMED_OUT)
