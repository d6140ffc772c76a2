"""Load balancers."""

from __future__ import annotations

from functools import cache
from typing import Any

from sim.algorithms import Balancer, OutlierDetector
from sim.kernel import Task, Work
from sim.model.calls import around_attempts, connect, one_attempt
from sim.model.component import implements
from sim.model.fleet import Fleet, Member
from sim.model.limits import identify
from sim.model.node import Node
from sim.model.service import FAILED, Reply, Request, Service, at_once
from sim.model.world import World
from sim.scenario.components.balancer import BalancerSettings, HealthCheck


class View:
    """What one balancer node knows of the nodes behind it."""

    def __init__(self, balancer: LoadBalancer, node: Node, backend: Fleet[Any]) -> None:
        self._balancer = balancer
        self._node = node
        self._backend = backend
        self._unhealthy: set[Member] = set()
        self._ejected: set[Member] = set()
        self.members: dict[str, Member] = {}
        """Those that are given calls, by name."""
        self.renew()
        backend.watchers.append(self.refresh)
        settings, env = balancer.settings, balancer.env
        self._outliers = (rules := settings.ejection) and OutlierDetector(
            rules.failures, rules.length, rules.at_most, rules.max_share, clock=env.clock
        )
        if settings.health_check:
            env.start(self._probe(settings.health_check))

    def renew(self) -> None:
        sources = self._balancer.world.sources(f"{self._balancer.name}.policy")
        self.policy: Balancer[str] = self._balancer.settings.policy.build(sources)
        self.refresh()

    def refresh(self) -> None:
        out = self._unhealthy | self._ejected
        members = [member for member in self._backend.ready if member not in out]
        self.members.clear()
        self.members.update({member.node.name: member for member in members})
        settings = self._balancer.settings
        weights = None
        if (given := settings.weights) is not None:
            weights = [given[m.index] if m.index < len(given) else 1.0 for m in members]
        elif settings.policy.kind == "weighted":
            weights = [member.node.speed for member in members]
        self.policy.set_nodes(list(self.members), weights)

    def observe(self, member: Member, reply: Reply) -> None:
        if not self._outliers:
            return
        healthy = reply.ok or reply.outcome == "rejected"
        if seconds := self._outliers.record(member.node.name, healthy, len(self._backend.ready)):
            self._balancer.env.start(self._eject(member, seconds))

    def _eject(self, member: Member, seconds: float) -> Task:
        balancer = self._balancer
        balancer.world.recorder.counter(balancer.name, "ejections").add(balancer.env.now)
        self._ejected.add(member)
        self.refresh()
        yield seconds
        self._ejected.discard(member)
        self.refresh()

    def _probe(self, check: HealthCheck) -> Task:
        world = self._balancer.world
        contrary: dict[Member, int] = {}
        # Faults begin at round times, which probes must not be in step with.
        yield check.every * next(world.streams.uniforms(f"{self._balancer.name}.health_check"))
        while True:
            turned = set()
            for member in self._backend.ready:
                good = member.node.responsive and world.reachable(self._node, member.node)
                agrees = good != (member in self._unhealthy)
                contrary[member] = 0 if agrees else contrary.get(member, 0) + 1
                if contrary[member] == (check.healthy_after if good else check.unhealthy_after):
                    contrary[member] = 0
                    turned.add(member)
            if turned:
                self._unhealthy ^= turned
                self.refresh()
            yield check.every


@implements(BalancerSettings)
class LoadBalancer(Fleet[BalancerSettings]):
    def __init__(self, world: World, name: str, settings: BalancerSettings) -> None:
        self._views: dict[Node, View] = {}
        super().__init__(world, name, settings)

    def start(self) -> None:
        for node in self.nodes:
            self._view(node)

    def change(self, settings: BalancerSettings) -> None:
        before = self.settings
        super().change(settings)
        for view in self._views.values():
            view.refresh() if settings.policy == before.policy else view.renew()

    def _view(self, node: Node) -> View | None:
        backend = self.world.components[self.settings.to]
        if node not in self._views and isinstance(backend, Fleet):
            self._views[node] = View(self, node, backend)
        return self._views.get(node)

    def serve(self, node: Node, endpoint: str) -> Service:
        world, link = self.world, next(self.settings.links(endpoint))
        if not (view := self._view(node)):
            return connect(world, node, link, self.name)
        policy, members, pick = view.policy, view.members, view.policy.pick
        identity = self.settings.policy.identity()
        who = identify(identity)

        def forward(request: Request) -> Work[Reply]:
            if not members:
                return at_once(FAILED)
            return members[pick(identity and who(request))].services[endpoint](request)

        @cache
        def attempt_at(member: Member) -> Service:
            return one_attempt(world, node, link, lambda call: member.services[endpoint](call))

        def forward_and_watch(request: Request) -> Work[Reply]:
            if not members:
                return FAILED
            member = members[name := pick(identity and who(request))]
            reply = yield from attempt_at(member)(request)
            policy.release(name)
            view.observe(member, reply)
            return reply

        if policy.tracks_requests or self.settings.ejection:
            return around_attempts(world, node, link, self.name, forward_and_watch)
        return around_attempts(
            world, node, link, self.name, one_attempt(world, node, link, forward)
        )
