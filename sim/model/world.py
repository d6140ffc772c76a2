"""What all parts of one run share."""

from __future__ import annotations

import math
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from sim.kernel import Environment, Expiry, ScenarioClock, Streams
from sim.model.allowances import Allowances
from sim.model.audit import Audit
from sim.model.failures import Failures
from sim.model.keys import Keys
from sim.model.livelock import LivelockGuard
from sim.model.mesh import Mesh
from sim.model.network import Network
from sim.model.opening import Opening
from sim.model.replay import end_of_load
from sim.model.sampling import Sampler
from sim.model.service import TIMED_OUT, Reply, Service
from sim.model.traffic import Traffic
from sim.recording.recorder import Recorder
from sim.recording.recording import Overload
from sim.scenario import latency_limits, window_edges
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.events import Placed, covers
from sim.scenario.handlers import Handler
from sim.scenario.policies import Sources
from sim.scenario.pools import pool_paths
from sim.scenario.sampling import plan_of, planned_share
from sim.scenario.timing import patience

if TYPE_CHECKING:
    from sim.model.clients import ClientGroup
    from sim.model.component import Component
    from sim.model.faults import FaultInjector
    from sim.model.in_flight import Away
    from sim.model.node import Node
    from sim.model.resources import Resource
    from sim.model.slots import Pool

_SAMPLES_BEFORE_BINNING = 4000


class Overloaded(Exception):
    """More work is under way than `max_in_flight` allows."""


class HandlerRuntime(Protocol):
    """What runs users' code, in a design that has any."""

    def service(self, node: Node, step: Handler, path: str) -> Service: ...

    def at_client(self, inner: Service) -> Service: ...

    def running(self) -> AbstractContextManager[None]: ...

    def settled(self) -> bool: ...

    def judge(self) -> None: ...


class World:
    def __init__(self, design: Design, run: int, opening: Opening) -> None:
        self.design = design
        self.run = run
        self.opening = opening
        self.env = Environment(0.0 - opening.lead_in)
        self.handler_times: dict[str, float] = defaultdict(float)
        """By client, the longest that one run of a handler has slept and computed."""
        self.first_wait: tuple[str, float] | None = None
        """Whose the first request is and when it began, while it waits for users' SimPy code."""
        self.allowances = Allowances(self)
        self.streams = Streams(design.seed, run)
        plan, end = plan_of(design), end_of_load(design)
        edges = plan.edges if plan else window_edges(design)
        if end and not any(math.isclose(end, edge, abs_tol=1e-6) for edge in edges):
            insort(edges, end)
        self.recorder = Recorder(edges, latency_limits(design), self.env.clock)
        self.recorder.recording.end_of_load = end
        self.clock = ScenarioClock(self.env, edges[1] if plan else math.inf)
        """For the times that the file names. `env.now` is for how long anything takes."""
        self.recorder.scenario_time = self.clock.of
        self.sampler = Sampler(self, plan)
        self.expected_share = planned_share(design, plan)
        self.keys = Keys(design, self.streams)
        self.livelock = LivelockGuard(design, self.env, design.duration * self.expected_share)
        self.away: Away = {}
        self.components: dict[str, Component[Any]] = {}
        self.clients: dict[str, ClientGroup] = {}
        self.pools: dict[str, dict[Hashable, Pool]] = defaultdict(dict)
        """The connection pools of each client and component."""
        self.pool_paths = pool_paths(design)
        self.failures: dict[Hashable, Failures] = {}
        self.queues: list[tuple[str, Resource]] = []
        """Those that no node's own backlog counts, by the name that an overload gives them."""
        self.faults: FaultInjector | None = None
        """Once the nodes that the run begins with exist."""
        self.has_deadlines = any(route.link.options.propagate_deadline for route in design.routes)
        self.network = Network(self)
        self.mesh = Mesh(self)
        self.traffic = Traffic(self)
        self.audit = Audit(self)
        self.handlers: HandlerRuntime | None = None
        self.versions = count(1)
        """Orders all writes. What a store starts with has version 0."""
        self._expiries: dict[float, Expiry[Reply]] = {}
        self._safeguards: dict[tuple[str, Callable[[], bool]], None] = {}
        self._node_counts: dict[str, int] = {}
        self._started = 0
        self._most_in_flight = design.max_in_flight
        self._check_every = self._starts_between_checks(0)

    @cached_property
    def patience(self) -> float:
        """How long work may show no sign of finishing. It is known once the duration is over."""
        longest = max([self.opening.longest_call, *self.handler_times.values()])
        return patience(self.design, longest) if self.design.drain is None else self.design.drain

    def durations(self, name: str, distribution: Distribution) -> Iterator[float]:
        sample = distribution.checked_sample if self.design.custom else distribution.sample
        return self.streams.draws(name, sample, repr(distribution))

    def choices(self, name: str, shares: Mapping[int, float]) -> Iterator[int]:
        """Each number as often as its share says."""
        numbers, bounds = np.array(list(shares)), np.cumsum(list(shares.values()))

        def sample(rng: np.random.Generator, size: int) -> Any:
            return numbers[bounds.searchsorted(rng.random(size) * bounds[-1], "right")]

        return self.streams.draws(name, sample, repr(shares))

    def sources(self, name: str) -> Sources:
        return Sources(self.env.clock, partial(next, self.streams.uniforms(name)))

    def expiry(self, seconds: float) -> Expiry[Reply]:
        if seconds not in self._expiries:
            self._expiries[seconds] = Expiry(self.env, seconds, TIMED_OUT)
        return self._expiries[seconds]

    def act(self, path: str) -> None:
        """Note that a safeguard has come into play."""
        self.recorder.recording.acted.add(path)

    def acts_if(self, path: str, has_acted: Callable[[], bool]) -> None:
        """For a safeguard whose own state tells, at the end of the run."""
        self._safeguards[path, has_acted] = None

    def note_safeguards(self) -> None:
        self.recorder.recording.acted |= {path for path, acted in self._safeguards if acted()}

    def has_fault(self, node: Placed, *kinds: str) -> bool:
        """Whether an event of one of these kinds names the node, at any time."""
        return any(
            covers(target, node)
            for event in self.design.events
            if event.kind in kinds
            for target in event.targets()
        )

    def nodes_of(self, name: str) -> list[Node]:
        """Of a client or a component."""
        return self.clients[name].nodes if name in self.clients else self.components[name].nodes

    def has_choice_of_nodes(self, component: str) -> bool:
        if component not in self._node_counts:
            is_replaced = getattr(self.components[component], "elastic", False)
            self._node_counts[component] = len(self.design.node_names(component)) + is_replaced
        return self._node_counts[component] > 1

    def is_restarted(self, component: str) -> bool:
        restarted = (event.targets()[0] for event in self.design.events if event.kind == "restart")
        return any(target.partition("/")[0] == component for target in restarted)

    def count_work(self, started: int) -> None:
        """Whatever starts work reports it here, which keeps memory within bounds."""
        self._started += started
        if self._started > self._check_every:
            self._started = 0
            self.recorder.flush(beyond=_SAMPLES_BEFORE_BINNING)
            self.check_load()

    def check_load(self) -> None:
        queues = [each for component in self.components.values() for each in component.backlog()]
        queues += [(name, resource.backlog()) for name, resource in self.queues]
        self._check_every = self._starts_between_checks(len(queues))
        waiting = sum(length for _, length in queues)
        self.livelock.most_in_flight = max(
            self.livelock.most_in_flight, waiting + self.env.sleeping
        )
        if waiting + self.env.sleeping <= self._most_in_flight:
            return
        if self.clock.now > self.design.duration and self.stop_load():
            self._most_in_flight *= 2  # The drain's load is ours, and so is no overload.
            return
        name, length = max(queues, key=lambda queue: queue[1], default=("", 0))
        if waiting < self.env.sleeping:
            name, length = self.busiest(), self.env.sleeping
        self.recorder.recording.overload = Overload(max(0.0, self.clock.now), name, length)
        raise Overloaded

    def stop_load(self) -> bool:
        """False if it had been stopped already."""
        running = [group for group in self.clients.values() if not group.stopped]
        for group in running:
            group.stopped = True
        return bool(running)

    def _starts_between_checks(self, queues: int) -> int:
        """A check visits every queue, which must stay a small part of the work."""
        return min(max(2000, 20 * queues), self.design.max_in_flight // 4)

    def busiest(self) -> str:
        """The deepest component that holds most of the open calls."""
        held = {name: self.recorder.meter(name).open() for name in self.components}
        most = [name for name, calls in held.items() if calls >= max(held.values()) / 2]
        callers_of_most = {caller for name in most for caller in self.traffic.callers.get(name, ())}
        return next((name for name in most if name not in callers_of_most), most[0])
