"""What every type of component builds on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from sim.kernel import Work
from sim.model.limits import RateLimiter, unless_expired
from sim.model.link import Uplink
from sim.model.node import Node
from sim.model.service import Reply, Request, Service
from sim.model.waits import Waits
from sim.recording.recording import Drift
from sim.recording.resources import ResourceInfo
from sim.scenario.component import ComponentSettings
from sim.scenario.distributions import Distribution
from sim.scenario.rate_limits import RateLimit
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.world import World

S = TypeVar("S", bound=ComponentSettings)


class Component(Generic[S]):
    """A subclass makes its nodes in `__init__`, and says in `route` how a call is served.

    Services are built from the settings of the moment, and built again after a live change.
    """

    def __init__(self, world: World, name: str, settings: S) -> None:
        self.world = world
        self.env = world.env
        self.name = name
        self.settings = settings
        self.nodes: list[Node] = []
        """Every node that it has had."""
        self.is_reached = not world.opening.lead_in
        """False while it has had only requests from before time 0, which are not measured."""
        self._paid_nodes = world.recorder.level(name, "nodes")
        self._cost = world.recorder.level(name, "cost")
        self._limiters: dict[str, RateLimiter] = {}
        self._link = None
        if world.design.has_link(name):
            self._link = Uplink(world, self.resource("link", "bandwidth"), settings.bandwidth)
        self._entries = cache(lambda endpoint: self.entrance(self.route(endpoint), endpoint))

    def settings_ever(self) -> list[S]:
        """Those that it begins with, and each that a `set` event gives it."""
        return cast(list[S], self.world.design.versions_of(self.name))

    def route(self, endpoint: str) -> Service:
        """Serve a call that has come through the entrance: pick a node, and go on `at_node`."""
        raise NotImplementedError

    def endpoint(self, endpoint: str, caller: Node) -> Service:
        """What `caller` calls."""
        if len(self.settings_ever()) == 1:
            return self._entries(endpoint)
        return lambda request: self._entries(endpoint)(request)

    def start(self) -> None:
        """Begin background work. Every component exists by now, which may be before time 0."""

    def change(self, settings: S) -> None:
        self.settings = settings
        self._entries.cache_clear()
        for limiter in self._limiters.values():
            limiter.resize(0)  # Until a service is built that still has a limit.
        if self._link:
            self._link.limit_to(settings.bandwidth)
        self.pay_for(0)

    def flush(self, node: Node) -> None:
        """Empty what a node has cached."""

    def backlog(self) -> Iterator[tuple[str, int]]:
        """What waits here, by the name of its queue."""
        for node in self.nodes:
            yield node.name, node.backlog()

    def pending(self, before: float) -> int:
        """How much work it holds that came before that time, and that no caller waits for."""
        return 0

    def is_off(self, node: Node) -> bool:
        """Whether one of its nodes has been taken away, so that no fault of it can matter."""
        return False

    def is_warming(self) -> bool:
        """Whether it passes on more calls than it will, as a cache does while it fills."""
        return False

    def unrest(self, memory: float) -> str:
        """As a window of a sampled run ends: why the next is not quiet, beyond what resources show.

        In a quiet time nothing waits for longer than `memory` seconds.
        """
        return ""

    def memory(self) -> float:
        """Like that of its settings, where only a run can tell."""
        return 0.0

    def drifts(self) -> Iterator[Drift]:
        """At the end of the duration: what of its state may yet get worse for the design."""
        return iter(())

    def settled(self) -> bool:
        """Whether work that a final check must wait for, such as replication, is over."""
        return True

    def finish(self) -> None:
        """Record what can only be known at the end."""

    def act(self, setting: str) -> None:
        """Note that one of the settings that its `safeguards` names has come into play."""
        self.world.act(f"{self.name}.{setting}")

    def add_node(
        self, label: str, speed: float = 1.0, zones: Place | None = None, role: str = ""
    ) -> Node:
        zones = self.world.design.home_of(self.name, label) if zones is None else zones
        role = role and f"{self.name}/{role}"
        node = Node(self.world, self.name, f"{self.name}/{label}", speed, zones, role)
        self.nodes.append(node)
        if self.world.faults:
            self.world.faults.schedule_faults(node)
        return node

    def pay_for(self, more_nodes: int) -> None:
        self._paid_nodes.add(more_nodes)
        cost = self._paid_nodes.value * (self.settings.node_cost or 0.0)
        self.world.recorder.level("", "cost").add(cost - self._cost.value)
        self._cost.set(cost)

    def durations(self, setting: str, distribution: Distribution) -> Iterator[float]:
        return self.world.durations(f"{self.name}.{setting}", distribution)

    def entrance(self, inner: Service, endpoint: str) -> Service:
        """The network, the meter, a shared rate limit and the link."""
        if self._link:
            inner = self._link.sending(self.world.design.reply_size(self.name, endpoint), inner)
        limit, network = self.settings.rate_limit, self.settings.network
        if limit and limit.counted == "shared":
            inner = self._rate_limited(limit, None, inner)
        delays = self.durations("network", network) if network else None
        meter = self.world.recorder.meter(self.name)
        if not self.is_reached and self.world.design.events:
            inner = self._noting_reach(inner)
        return self.world.network.ingress(self.name, meter, inner, delays, delays, endpoint)

    def at_node(self, node: Node, inner: Service) -> Service:
        """The node's faults and its own rate limit. Build it again when the node is wiped."""
        return self.world.network.to_node(node, node.guard(self.limited(node, inner)))

    def limited(self, node: Node, inner: Service) -> Service:
        """The node's own rate limit, and its check of a propagated deadline."""
        limit = self.settings.rate_limit
        if limit and limit.counted == "per_node":
            inner = self._rate_limited(limit, node, inner)
        return unless_expired(self.env, inner) if self.world.has_deadlines else inner

    def resource(self, kind: str, *settings: str, **more: Any) -> ResourceInfo:
        """Describes one of its resources. `settings` are those of its own that add capacity."""
        paths = tuple(f"{self.name}.{setting}" for setting in settings)
        return ResourceInfo(kind, self.name, settings=paths, **more)

    def _noting_reach(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            if not self.is_reached:
                self.is_reached = request.start >= 0
            return inner(request)

        return call

    @cached_property
    def _delays(self) -> Waits:
        name = f"delays at the rate limit of {self.name}"
        return Waits(self.world.recorder, self.resource("waits", name=name, inferred=True))

    def _rate_limited(self, limit: RateLimit, node: Node | None, inner: Service) -> Service:
        if (place := node.name if node else self.name) not in self._limiters:
            limiter = RateLimiter(self.world, self.resource("rate limit"), place, limit)
            self._limiters[place] = limiter
            if node:
                node.on_wipe.append(limiter.forget)
        return self._limiters[place].guarding(limit, self._delays, inner)
