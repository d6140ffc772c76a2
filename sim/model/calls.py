"""Builds an outgoing call from its options, with only the policies that the file asks for.

Outermost first: fallback, deadline, retry, breaker, hedge, pool, timeout, the callee.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from sim.algorithms import CircuitBreaker, RetryBudget
from sim.kernel import Work
from sim.model import policies
from sim.model.node import Node
from sim.model.service import OK, Reply, Request, Service, at_once
from sim.model.slots import Slots
from sim.scenario.calls import IGNORE, Link, Pool
from sim.scenario.components.base import Queue

if TYPE_CHECKING:
    from sim.model.world import World


def connect(world: World, caller: Node, link: Link, path: str) -> Service:
    """The whole call that `caller` makes over `link`. `path` names its random streams."""
    endpoint = world.design.endpoint_of(link.component, link.endpoint)
    callee = world.components[link.component].endpoint(endpoint, caller)
    return around_attempts(world, caller, link, path, one_attempt(world, caller, link, callee))


def one_attempt(world: World, caller: Node, link: Link, callee: Service) -> Service:
    """Sends the call once, and waits no longer than its timeout."""
    service = world.counting_traffic(caller.owner, link.component, callee)
    if world.has_partitions:
        service = _signed(caller, service)
    options = link.options
    return _limited(world, options.timeout, options.propagate_deadline, service)


def around_attempts(world: World, caller: Node, link: Link, path: str, attempt: Service) -> Service:
    options, service = link.options, attempt
    if options.pool:
        # The attempt's own timeout frees the connection; this one includes the wait for it.
        pool = _pool(world, caller, link.component, options.pool)
        patience = min(options.timeout or math.inf, options.deadline or math.inf)
        service = policies.pooled(caller, pool, patience, service)
        service = _limited(world, options.timeout, options.propagate_deadline, service)
    service = _repeating(world, caller, link, path, service)
    service = _limited(world, options.deadline, options.propagate_deadline, service)
    if world.has_deadlines and caller.owner in world.components:
        service = policies.heeding_deadline(world.env, service)
    service = caller.detach(service)
    if options.fallback == IGNORE:
        service = policies.falling_back(lambda request: at_once(OK), service)
    elif options.fallback:
        _, second = world.design.with_fallback(replace(link, key_space=None))
        service = policies.falling_back(connect(world, caller, second, f"{path}.fallback"), service)
    return world.keys.keyed(link.key_space, service) if link.key_space else service


def _limited(world: World, seconds: float | None, announce: bool, inner: Service) -> Service:
    if seconds is None:
        return inner
    if announce:
        inner = policies.announcing_deadline(world.env, seconds, inner)
    return policies.time_limit(world.expiry(seconds), inner)


def _repeating(world: World, caller: Node, link: Link, path: str, service: Service) -> Service:
    """Hedge, breaker and retry. A node's calls to one component share a budget and a breaker."""
    options, env, target = link.options, world.env, link.component
    deadline, budget = options.deadline or math.inf, None
    if options.retry and (terms := options.retry.budget):
        budget = caller.remember((target, terms), lambda: RetryBudget(terms.tokens, terms.ratio))
    repeats = world.recorder.meter(target).repeats
    by_client = caller.owner in world.design.clients

    def count_repeat(request: Request) -> None:
        repeats.add(env.now)
        if by_client:
            request.flow.count("repeats", request)
        world.pulse(1)

    if options.hedge:
        service = policies.hedging(caller, options.hedge, budget, deadline, count_repeat, service)
    if rules := options.breaker:
        breaker = caller.remember(
            (target, rules),
            lambda: CircuitBreaker(
                rules.failure_ratio, rules.window, rules.open_for, rules.probes, clock=env.clock
            ),
        )
        service = policies.breaking(breaker, service)
    if retry := options.retry:
        backoff = retry.backoff.build(retry.base, retry.cap, world.sources(f"{path}.backoff"))
        service = policies.retrying(
            caller, retry.attempts, backoff, budget, deadline, count_repeat, service
        )
    return service


def _pool(world: World, caller: Node, target: str, pool: Pool) -> Slots:
    def make() -> Slots:
        slots = Slots(world.env, caller.owner, pool.size, Queue(limit=pool.queue), waits_as="pool")
        world.pools.append((f"{caller.name}'s connections to {target}", slots))
        return slots

    return caller.remember((target, pool), make)


def _signed(caller: Node, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.sender = caller
        return inner(twin)

    return call
