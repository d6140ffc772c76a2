"""Calls that pick one of their callee's nodes. A load balancer is a node that makes such a call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, Any

from sim.algorithms import Balancer
from sim.kernel import Work
from sim.model.fleet import Fleet, Member, refuse
from sim.model.limits import identify
from sim.model.node import Node
from sim.model.on_demand import OnDemand
from sim.model.pickers import LocalFirst, Pinned
from sim.model.service import NO_NODE, Reply, Request, Service
from sim.model.view import View, by_name
from sim.scenario.calls import CallOptions, Link
from sim.scenario.policies import Random

if TYPE_CHECKING:
    from sim.model.world import World

Sending = Callable[[Service], Service]
"""Makes a node's service into one attempt at it."""
_MOST_CONNECTIONS = 10_000
"""More would be spread no more evenly."""
_GOLDEN = 0.6180339887
"""Its multiples spread evenly, however many there are."""


@dataclass(slots=True)
class _Picker:
    """Calls hold this and not the policy, which a wipe replaces while some are on their way in."""

    options: CallOptions
    policy: Balancer[str]

    def offer(self, members: dict[str, Member]) -> None:
        kind = self.options.policy and self.options.policy.kind
        weights = [each.node.speed for each in members.values()] if kind == "weighted" else None
        if (given := self.options.node_weights()) is not None:
            weights = [given[m.index] if m.index < len(given) else 1.0 for m in members.values()]
        self.policy.set_nodes(members, weights)


class Mesh:
    """A node's calls to one component share what they know, if their options are the same."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._views: dict[str, dict[Hashable, View]] = defaultdict(dict)
        """By callee."""
        self._pickers: dict[Hashable, _Picker] = {}
        """One that a live change replaced stays current for the retries that still use it."""
        self._attempts: dict[Hashable, OnDemand[str, Service]] = {}

    def view(self, caller: Node, link: Link) -> View | None:
        """None unless the call picks a node."""
        options, backend = link.options, self._world.components[link.component]
        if not (options.picks_nodes and isinstance(backend, Fleet)):
            return None
        views = self._views[backend.name]
        if not views:
            self._record(backend.name, "lost_ejected", View.needlessly_out)
            self._record(backend.name, "panicking", lambda view: view.panics)
            routes = (e for e in self._world.design.routes if e.link.component == backend.name)
            if all(route.link.options.connections for route in routes):
                unconnected = partial(self._unconnected, backend)
                self._world.recorder.sample(backend.name, "lost_unconnected", unconnected)
        key = caller, options.health_check, options.ejection, options.prefer_zone
        if key not in views:
            views[key] = View(caller, backend, link, len(views) * _GOLDEN % 1)
        return views[key]

    def attempt(self, view: View, link: Link, endpoint: str, sending: Sending) -> Service:
        """Picks a node and sends the call to it once."""
        options, picker = link.options, self._picker(view, link.options)
        if picker.policy.tracks_requests or options.ejection or options.prefer_zone:
            return self._watching(view, picker, link, endpoint, sending)
        usable, callee, who = view.usable, link.component, _identifier(options)

        def forward(request: Request) -> Work[Reply]:
            if not usable:
                return refuse(request)
            key = None if who is None else who(request)
            if request.call.callee == callee:
                name = _untried(picker.policy, key, request.tried)
            else:
                name = picker.policy.pick(key)
            return usable[name].services[endpoint](request)

        return sending(forward)

    def _watching(
        self, view: View, picker: _Picker, link: Link, endpoint: str, sending: Sending
    ) -> Service:
        """Takes note of how each attempt ends, and so picks outside of its timeout."""
        usable, node, callee, options = view.usable, view.node, link.component, link.options
        members, who, ejects = view.backend.named, _identifier(options), bool(options.ejection)

        def attempt_at(name: str) -> Service:
            services = members[name].services
            return sending(lambda request: services[endpoint](request))

        # All of a caller's nodes and steps share them, as far as they wait alike.
        waits = options.timeout, options.deadline, options.propagate_deadline, bool(options.hedge)
        key = node.owner, callee, endpoint, waits
        attempts = self._attempts.setdefault(key, OnDemand(attempt_at))

        def forward(request: Request) -> Work[Reply]:
            if not usable:
                return NO_NODE
            policy, crashes = picker.policy, node.crashes
            key = None if who is None else who(request)
            if request.call.callee == callee:
                name = _untried(policy, key, request.tried)
            else:
                name = policy.pick(key)
            reply = yield from attempts[name](request)
            policy.release(name)
            if ejects and node.crashes == crashes and not request.is_cancelled:
                view.observe(members[name], reply)
            return reply

        return forward

    def _picker(self, view: View, options: CallOptions) -> _Picker:
        """By the policy's text, since a plugin's settings need not be hashable."""
        key = view, repr(options.policy), options.connections
        if not (picker := self._pickers.get(key)):
            picker = self._pickers[key] = _Picker(options, self._policy(view, options))
            view.watchers.append(lambda: picker.offer(view.usable))
            view.node.on_wipe.append(partial(self._start_afresh, view, picker))
        elif picker.options.node_weights() == options.node_weights():
            return picker
        picker.options = options
        picker.offer(view.usable)
        return picker

    def _start_afresh(self, view: View, picker: _Picker) -> None:
        if isinstance(picker.policy, Pinned):
            picker.policy.close()
        picker.policy = self._policy(view, picker.options)
        picker.offer(view.usable)

    def _policy(self, view: View, options: CallOptions) -> Balancer[str]:
        world, caller, backend = self._world, view.node.owner, view.backend
        build = partial((options.policy or Random()).build, world.sources(f"{caller}.policy"))
        if not options.connections:
            return LocalFirst(view, build) if options.prefer_zone else build()
        if not (acceptor := self._pickers.get(key := (caller, backend, repr(options.policy)))):
            acceptor = self._pickers[key] = _Picker(options, build())
            backend.watchers.append(lambda: acceptor.offer(by_name(backend.ready)))
            acceptor.offer(by_name(backend.ready))
        uniforms = world.streams.uniforms(f"{caller}.connections")
        # Each of a client's users has connections of its own.
        users = world.design.clients[caller].population if caller in world.clients else 1
        count = min(_MOST_CONNECTIONS, options.connections.count * max(1, users))
        return Pinned(
            view, options.connections.model_copy(update={"count": count}), acceptor.policy, uniforms
        )

    def _unconnected(self, backend: Fleet[Any]) -> int:
        policies = (picker.policy for picker in self._pickers.values())
        connected = {m for each in policies if isinstance(each, Pinned) for m in each.members()}
        return sum(m.node.responsive and m not in connected for m in backend.ready)

    def _record(self, callee: str, series: str, read: Callable[[View], float]) -> None:
        """The mean over the callers' nodes that are at work."""

        def mean() -> float:
            views, clients = self._views[callee].values(), self._world.clients
            at_work = (e for e in views if e.node.in_service or e.node.owner in clients)
            return fmean([read(each) for each in at_work if not each.node.down] or [0])

        self._world.recorder.sample(callee, series, mean)


def _identifier(options: CallOptions) -> Callable[[Request], Any] | None:
    identity = options.policy and options.policy.identity()
    return identify(identity) if identity else None


def _untried(policy: Balancer[str], key: Any, tried: list[str]) -> str:
    tried.append(name := policy.pick_untried(key, tried) if tried else policy.pick(key))
    return name
