"""Components whose nodes are interchangeable, and can come and go."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from sim.kernel import Signal, Task, Work
from sim.model.component import Component
from sim.model.node import Node
from sim.model.service import FAILED, Reply, Request, Service, at_once
from sim.scenario.components.app import FleetSettings

if TYPE_CHECKING:
    from sim.model.world import World

S = TypeVar("S", bound=FleetSettings)
State = Literal["off", "booting", "ready", "draining"]


class Services(dict[str, Service]):
    """Services by endpoint, each built when first called."""

    def __init__(self, build: Callable[[str], Service]) -> None:
        self._build = build

    def __missing__(self, endpoint: str) -> Service:
        self[endpoint] = self._build(endpoint)
        return self[endpoint]


class Member:
    """A node's place in its fleet."""

    def __init__(self, index: int, node: Node, build: Callable[[Member, str], Service]) -> None:
        self.index = index
        self.node = node
        self.services = Services(partial(build, self))
        self.state: State = "off"
        self.turn = 0
        """Counts changes of state, so that a boot or a drain that was overtaken can tell."""
        self.active = 0
        self.idle = Signal(node.env)
        node.on_wipe += [self.services.clear, self._abandon_all]

    def __str__(self) -> str:
        return self.node.name

    def counting(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            self.active += 1
            reply = yield from inner(request)
            self.active -= 1
            if not self.active:
                self.idle.send()
            return reply

        return call

    def _abandon_all(self) -> None:
        if self.node.down:
            self.active = 0
            self.idle.send()


class Fleet(Component[S]):
    """A subclass says how one node serves an endpoint. Any node can take any call."""

    def __init__(self, world: World, name: str, settings: S) -> None:
        super().__init__(world, name, settings)
        self.members: list[Member] = []
        self.ready: list[Member] = []
        """Those that take new calls. One that has crashed is among them: callers cannot know."""
        self.watchers: list[Callable[[], None]] = []
        """Called when `ready` changes."""
        self.size = settings.nodes
        self.elastic = len(world.design.versions(name)) > 1 or world.is_restarted(name)
        self._announcing = True
        for index in range(self.size):
            self._enter(self._member(index), "ready")
        self._announce()

    def equip(self, node: Node) -> None:
        """Give a new node its cores and whatever else it needs. Runs within `__init__` too."""

    def serve(self, node: Node, endpoint: str) -> Service:
        raise NotImplementedError

    def endpoint(self, endpoint: str, caller: Node) -> Service:
        if self.size == 1 and not self.elastic and not self.nodes[0].can_halt:
            return self.members[0].services[endpoint]
        luck = self.world.streams.uniforms(f"{self.name}.pick")
        nobody = self.entrance(lambda request: at_once(FAILED))

        def call(request: Request) -> Work[Reply]:
            if not (ready := self.ready):
                return nobody(request)
            return ready[int(next(luck) * len(ready))].services[endpoint](request)

        return call

    def change(self, settings: S) -> None:
        resized = settings.nodes != self.settings.nodes
        super().change(settings)
        for member in self.members:
            member.services.clear()
        if resized:
            self.scale_to(settings.nodes)

    def scale_to(self, size: int) -> None:
        for index in range(self.size, size):
            self.env.start(self._boot(self._member(index)))
        for member in self.members[size : self.size]:
            self.env.start(self._drain(member))
        self.size = size

    def rolling_restart(self, nodes: list[Node], batch: int) -> Work[None]:
        members = [member for member in self.members if member.node in nodes]
        done = Signal(self.env)
        restarting = 0

        def restart(member: Member) -> Task:
            nonlocal restarting
            if member.state == "ready" and (yield from self._drain(member)):
                yield from self._boot(member)
            restarting -= 1
            done.send()

        for first in range(0, len(members), batch):
            for member in members[first : first + batch]:
                restarting += 1
                self.env.start(restart(member))
            while restarting:
                yield from done.wait()

    def _boot(self, member: Member) -> Work[None]:
        turn = self._enter(member, "booting")
        yield self.settings.boot
        if member.turn == turn:
            self._enter(member, "ready")

    def _drain(self, member: Member) -> Work[bool]:
        """Whether the node stopped, rather than being called back first."""
        turn = self._enter(member, "draining")
        while member.active:
            yield from member.idle.wait()
        if member.turn != turn:
            return False
        self._enter(member, "off")
        member.node.wipe()
        return True

    def _member(self, index: int) -> Member:
        if index == len(self.members):
            node = self.add_node(str(index), self.settings.node_speed(index))
            self.equip(node)
            self.members.append(Member(index, node, self._build))
        return self.members[index]

    def _build(self, member: Member, endpoint: str) -> Service:
        service = self.serve(member.node, endpoint)
        if self.elastic:
            service = member.counting(service)
        return self.entrance(self.at_node(member.node, service))

    def _enter(self, member: Member, state: State) -> int:
        self.pay_for((state != "off") - (member.state != "off"))
        if "ready" in (state, member.state) and not self._announcing:
            # Nodes that change at one instant are announced together.
            self._announcing = True
            self.env.wake_at(self.env.now, self._announce_soon())
        member.state = state
        member.node.set_in_service(state == "ready" or (state == "draining" and member.active > 0))
        member.turn += 1
        return member.turn

    def _announce_soon(self) -> Task:
        self._announce()
        yield from ()

    def _announce(self) -> None:
        self._announcing = False
        self.ready = [member for member in self.members if member.state == "ready"]
        for watcher in self.watchers:
            watcher()
