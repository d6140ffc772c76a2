"""Turning calls away before any work is done."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache, cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from sim.algorithms import LeakyBucketLimiter, Limiter
from sim.kernel import Environment, Work
from sim.model.allowances import Allowance, Rates
from sim.model.identities import Identities
from sim.model.service import QUEUE_FULL, TIMED_OUT, Refusal, Reply, Request, Service, at_once
from sim.model.slots import Slots
from sim.model.waits import Waits
from sim.recording.recording import Drift
from sim.recording.resources import ResourceInfo
from sim.scenario import timing
from sim.scenario.policies import Identity
from sim.scenario.rate_limits import FixedWindow, Past, RateLimit, WindowLimit

if TYPE_CHECKING:
    from sim.model.world import World


def identify(identity: Identity | None) -> Callable[[Request], Any]:
    """What stands for a request under `per:` or `by:`."""
    if identity is None:
        return lambda request: None
    if identity in ("key", "session"):
        return attrgetter(identity)
    return lambda request: request.flow.identity(identity, request.session)


class RateLimiter(Allowance):
    """A component's or a node's rate limit, through any changes of its settings."""

    def __init__(self, world: World, info: ResourceInfo, node: str, limit: RateLimit) -> None:
        super().__init__(world, info, node)
        world.acts_if(f"{info.component}.rate_limit", self.has_run_out)
        world.acts_if(f"{info.component}.rate_limit.burst", lambda: any(self._shed))
        self._limit = limit
        self._limiters: dict[str, Limiter] = {}
        """By their settings' text, since a plugin's need not be hashable."""
        self._rewound = 0.0
        self._identities = cache(self._identities_of)
        self._past: tuple[float, Rates, dict[Hashable, Limiter]] | None = None
        """Until when it had what load, and a limiter as that left it for each identity."""
        if self.settled_for and not world.design.changes_by(info.component, world.clock.now):
            self._past = -world.opening.lead_in, self.settled_for, {}

    def forget(self) -> None:
        self._limiters.clear()
        self._past = None

    def guarding(self, limit: RateLimit, waits: Waits, inner: Service) -> Service:
        if (terms := repr(limit)) != repr(self._limit):
            self._limit, self._past, self.settled_for = limit, None, {}
        # With an allowance for each caller, there is no one capacity.
        self.resize((not limit.per and limit.sustained_rate()) or 0.0)
        component, limiters = self.info.component, self._limiters
        who, refusal = identify(limit.per), Refusal("rejected", "rate_limit", component)

        def limiter_for(identity: Hashable) -> Limiter:
            if self._past:
                return self._past[2].get(identity) or self._with_past(identity)
            if terms not in limiters:
                sources = self.world.sources(f"{component}.rate_limit")
                if isinstance(limit, FixedWindow):  # Its windows begin at the file's round times.
                    sources = replace(sources, clock=self.world.clock.read_in_step)
                limiters[terms] = limit.build(sources)
            return limiters[terms]

        def refusing(request: Request) -> Work[Reply]:
            account, identity = self.ask(request), who(request)
            if not limiter_for(identity).allow(identity):
                self.drop(account, 1.0, request)
                return at_once(refusal)
            self.admit()
            return inner(request)

        def delaying(request: Request) -> Work[Reply]:
            account, identity = self.ask(request, queues=self.size > 0), who(request)
            limiter = limiter_for(identity)
            assert isinstance(limiter, LeakyBucketLimiter)
            if (delay := limiter.reserve(identity)) is None:
                self.drop(account, 1.0, request)
                return refusal
            self.admit(delay=delay)
            if not self.size:
                waits.end(replace(waits.begin(request), seconds=delay))
            if delay:
                if request.trace is not None:
                    request.trace.enter(component, "backoff")
                yield delay
            return (yield from inner(request))

        return delaying if limit.queues() else refusing

    def runs_out(self, rates: Rates) -> float | None:
        if not (per := self._limit.per):
            return self._limit.runs_out(sum(rates.values()))
        busiest = (who for client in rates for who in self._identities(client, per).busiest())
        return self._limit.runs_out(max((self._rate_of(w, rates) for w in busiest), default=0.0))

    def is_marked_by(self, rates: Rates) -> bool:
        """A window that is partly full makes a later peak meet the limit sooner."""
        if isinstance(limit := self._limit, WindowLimit):
            design = self.world.design
            rates = {c: r * timing.surge(design, c, limit.window) for c, r in rates.items()}
        return limit.has_past() and super().is_marked_by(rates)

    def leave_as(self, rates: Rates) -> None:
        self._limiters.clear()
        self._past = self.world.env.now, rates, {}

    def drift(self, since: float, seconds: float) -> Drift:
        drift = super().drift(since, seconds)
        if seconds == math.inf:  # A plugin's, which is spent once it refuses.
            return drift._replace(until=0.0 if self.has_run_out() else seconds, due=False)
        if self._limit.has_past():
            return drift
        # Only over many windows does it not matter in what part of one the run ends.
        until = max(since + seconds, min(since + 10 * seconds, self.world.design.duration))
        return drift._replace(until=until)

    @cached_property
    def _random(self) -> np.random.Generator:
        return self.world.streams.generator(f"{self.node}.rate_limit.past")

    def _clock(self) -> float:
        return self.world.env.now - self._rewound

    def _identities_of(self, client: str, per: Identity) -> Identities:
        return Identities(self.world, client, per, self.info.component)

    def _rate_of(self, identity: Hashable, rates: Rates) -> float:
        if not (per := self._limit.per):
            return sum(rates.values())
        return sum(
            rate * self._identities(name, per).share(identity) for name, rate in rates.items()
        )

    def _with_past(self, identity: Hashable) -> Limiter:
        """As an identity is first seen, so that those never seen cost nothing."""
        assert self._past
        (until, rates, limiters), world = self._past, self.world

        def rewind(ago: float) -> None:
            self._rewound = world.env.now - until + ago

        sources = replace(world.sources(f"{self.info.component}.rate_limit"), clock=self._clock)
        rate, future = self._rate_of(identity, rates), world.design.usual_end - until
        past = Past(identity, rate, self._random, sources, rewind, future)
        limiters[identity] = self._limit.left_by(past)
        self._rewound = 0.0
        return limiters[identity]


def unless_full(slots: Slots, inner: Service) -> Service:
    """Applies a queue's limit as a request arrives, so that none is rejected half done."""
    if slots.limit is None:
        return inner

    def call(request: Request) -> Work[Reply]:
        if slots.turns_away(request):
            return at_once(QUEUE_FULL)
        return inner(request)

    return call


def unless_expired(env: Environment, inner: Service) -> Service:
    """Drops a request that arrives after its propagated deadline, or that was cancelled."""

    def call(request: Request) -> Work[Reply]:
        is_wanted = env.now < request.deadline and not request.is_cancelled
        return inner(request) if is_wanted else at_once(TIMED_OUT)

    return call
