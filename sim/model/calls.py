"""Builds an outgoing call from its options, with only the policies that the file asks for.

Outermost first: fallback, deadline, retry, breaker, hedge, pool, timeout, the callee. A deadline
also ends the attempt, so that breakers, pools and balancers learn of a call that is never answered.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sim.algorithms import CircuitBreaker, RetryBudget
from sim.kernel import Work
from sim.model import policies
from sim.model.failures import Failures
from sim.model.hedging import Hedging
from sim.model.node import Node
from sim.model.on_demand import OnDemand
from sim.model.service import IGNORED, Reply, Request, Service, at_once
from sim.model.slots import Pool
from sim.recording.resources import ResourceInfo
from sim.scenario.calls import Breaker, Link
from sim.scenario.component import Queue
from sim.scenario.routes import with_fallback
from sim.scenario.safeguards import option_key

if TYPE_CHECKING:
    from sim.model.world import World

T = TypeVar("T")


def connect(world: World, caller: Node, link: Link, path: str) -> Service:
    """The whole call that `caller` makes over `link`. `path` names its random streams."""
    endpoint = world.design.endpoint_of(link.component, link.endpoint)
    if view := world.mesh.view(caller, link):
        picking = world.mesh.attempt(view, link, endpoint, partial(_sending, world, caller, link))
        attempt = world.network.from_node(link.options, picking)
    else:
        callee = world.components[link.component].endpoint(endpoint, caller)
        attempt = one_attempt(world, caller, link, callee)
    return around_attempts(world, caller, link, path, attempt)


def one_attempt(world: World, caller: Node, link: Link, callee: Service) -> Service:
    return world.network.from_node(link.options, _sending(world, caller, link, callee))


def _sending(world: World, caller: Node, link: Link, callee: Service) -> Service:
    """Sends the call once, and waits no longer than its timeout."""
    service = world.traffic.attempts(caller.owner, link.component, callee)
    return _limited(world, caller, link, link.options.patience, service)


def around_attempts(world: World, caller: Node, link: Link, path: str, attempt: Service) -> Service:
    options = link.options
    service = _repeating(world, caller, link, path, attempt)
    by_key = world.design.components[link.component].is_run_by_callers()
    moves_on = (options.retry or options.hedge) and world.has_choice_of_nodes(link.component)
    service = policies.addressing(
        link.component if moves_on and not by_key else None,
        world.network.sender(caller, options),
        service,
        acts_for_caller=bool(world.design.zones) and not caller.zones,
    )
    if options.retry or options.hedge or options.breaker:
        service = _limited(world, caller, link, options.deadline or math.inf, service)
    service = world.traffic.calls(caller.owner, link.component, service)
    service = caller.detach(world.audit.watch(caller, link, path, service))
    if options.fallback:
        _, *other = with_fallback(world.design, replace(link, key_space=None))
        second = connect(world, caller, other[0], f"{path}.fallback") if other else ignore
        second = policies.noting(_acted(world, caller, link, "fallback"), second)
        service = policies.falling_back(second, service)
    return world.keys.keyed(link.key_space, service) if link.key_space else service


def ignore(request: Request) -> Work[Reply]:
    return at_once(IGNORED)


def _acted(world: World, caller: Node, link: Link, option: str) -> policies.Acted:
    return partial(world.act, option_key(caller.owner, link, option))


def timed_out(world: World, caller: Node, link: Link, seconds: float) -> policies.Acted:
    return _acted(world, caller, link, "timeout" if seconds == link.options.timeout else "deadline")


def _limited(world: World, caller: Node, link: Link, seconds: float, service: Service) -> Service:
    """Waits for `seconds`, or until a deadline that came with the request."""
    callee = world.design.components[link.component]
    if (seconds < math.inf or caller.can_halt) and callee.is_run_by_callers():
        service = policies.telling_patience(caller, link.component, seconds, service)
    if seconds < math.inf:
        acted = timed_out(world, caller, link, seconds)
        if link.options.propagate_deadline:
            service = policies.announcing_deadline(world.env, seconds, service, acted)
        service = policies.time_limit(world.expiry(seconds), service, acted)
    if world.has_deadlines and (caller.owner not in world.design.clients or link.options.hedge):
        service = policies.heeding_deadline(world.env, service)
    return service


def _repeating(world: World, caller: Node, link: Link, path: str, attempt: Service) -> Service:
    """Pool, hedge, breaker and retry. A node's calls to one component share their state.

    Each policy wraps both the first attempt and the repeat, which is counted only if it is sent.
    """
    options, env, target = link.options, world.env, link.component
    deadline, budget = options.deadline or math.inf, None
    if options.retry and (terms := options.retry.budget):
        budget = _kept(
            world, caller, (target, terms), lambda _: RetryBudget(terms.tokens, terms.ratio)
        )
    both = [attempt, _counted_as_repeat(world, caller, target, attempt)]
    if options.pool:
        pool, patience = pool_of(world, caller, link), options.patience
        limit = partial(_limited, world, caller, link, patience)
        both = [policies.pooled(caller, pool, patience, each, limit) for each in both]
    for failures in _failures(world, caller, link) if world.sampler.plan else ():
        both = [failures.counting(each) for each in both]
    if hedge := options.hedge:
        copy = policies.noting(_acted(world, caller, link, "hedge"), both[1])
        both = [
            Hedging(caller, hedge, budget, deadline, options.propagate_deadline, each, copy)
            for each in both
        ]
    if rules := options.breaker:
        breaker = _kept(world, caller, (target, rules), partial(_breaker, rules, env.clock))
        opened = _acted(world, caller, link, "breaker")
        both = [policies.breaking(breaker, each, opened) for each in both]
    if retry := options.retry:
        backoff = retry.backoff.build(retry.base, retry.cap, world.sources(f"{path}.backoff"))
        again = policies.noting(_acted(world, caller, link, "retry"), both[1])
        return policies.retrying(caller, retry, backoff, budget, deadline, both[0], again)
    return both[0]


def _failures(world: World, caller: Node, link: Link) -> Iterator[Failures]:
    design, options, owner = world.design, link.options, caller.owner
    budget, breaker = options.retry and options.retry.budget, options.breaker
    rules = [(budget.ratio, budget.tokens)] if budget else []
    rules += [(breaker.failure_ratio, breaker.window)] if breaker else []
    for tripping, size in rules:
        if (key := (owner, link.component, tripping, size)) not in world.failures:
            client = design.clients.get(owner)
            holders = max(1, client.population if client else len(design.node_names(owner)))
            world.failures[key] = Failures(link.component, tripping, holders * size)
        yield world.failures[key]


def _kept(world: World, caller: Node, key: Hashable, make: Callable[[bool], T]) -> policies.Kept[T]:
    """A node has one. A client's users are on devices of their own, and so have one each."""
    client = world.design.clients.get(caller.owner)
    if client and (client.sessions or client.users is not None or client.replay):
        by_session = caller.remember(key, lambda: OnDemand[Hashable, T](lambda _: make(True)))
        return lambda request: by_session[request.session]
    kept = caller.remember(key, lambda: make(False))
    return lambda request: kept


def _breaker(rules: Breaker, clock: Callable[[], float], has_served: bool) -> CircuitBreaker:
    """A device may make too few calls in a run to fill its window, but it made more before."""
    breaker = CircuitBreaker(
        rules.failure_ratio, rules.window, rules.open_for, rules.probes, clock=clock
    )
    for _ in range(rules.window * has_served):
        breaker.record(breaker.admit() or 0, True)
    return breaker


def _counted_as_repeat(world: World, caller: Node, target: str, attempt: Service) -> Service:
    env, repeats = world.env, world.recorder.meter(target).repeats
    by_client = caller.owner in world.design.clients

    def call(request: Request) -> Work[Reply]:
        repeats.add(env.now)
        if by_client:
            request.flow.count("repeats", request)
        world.livelock.turn(caller.owner, "retries")
        world.count_work(1)
        return attempt(request)

    return call


def pool_of(world: World, caller: Node, link: Link) -> Pool:
    """A node's calls to one component share a pool if they give it the same settings."""
    terms, owner, target = link.options.pool, caller.owner, link.component
    assert terms is not None
    if not (pool := world.pools[owner].get((caller, target, terms))):
        name = f"connections from {owner} to {target}" + (f" ({terms.name})" if terms.name else "")
        paths = world.pool_paths.get((owner, target, terms.name), ())
        info = ResourceInfo("connections", owner, name, paths, target, link.awaited)
        pool = Pool(caller, info, terms.size, Queue(limit=terms.queue))
        world.pools[owner][caller, target, terms] = pool
        world.queues.append((f"{caller.name}'s connections to {target}", pool))
        prefix = f"calls.{target}"
        world.recorder.export(name, done=f"{prefix}.pool_busy", capacity=f"{prefix}.pool")
        caller.on_wipe += [pool.reset, partial(pool.set_available, False)]
    pool.set_available(True)
    world.acts_if(option_key(owner, link, "pool"), pool.has_run_out)
    world.acts_if(option_key(owner, link, "pool.queue"), pool.has_refused)
    return pool
