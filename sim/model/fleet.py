"""Components whose nodes are interchangeable, and can come and go."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product
from math import floor
from typing import TYPE_CHECKING, Literal, TypeVar

from sim.kernel import Signal, Task, Work, calling
from sim.model.component import Component
from sim.model.node import Node
from sim.model.on_demand import OnDemand
from sim.model.service import (
    NO_NODE,
    OK,
    TIMED_OUT,
    Reply,
    Request,
    Service,
    at_once,
    never,
    untried,
)
from sim.scenario.calls import ROUTING
from sim.scenario.component import FleetSettings
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.world import World

S = TypeVar("S", bound=FleetSettings)
K = TypeVar("K")
V = TypeVar("V")
State = Literal["off", "booting", "ready", "draining"]
Silence = Callable[[], Work[Reply]]
Services = OnDemand[str, Service]
"""By endpoint."""


class Member:
    """A node's place in its fleet."""

    def __init__(
        self, index: int, node: Node, build: Callable[[Member, Silence, str], Service]
    ) -> None:
        self.index = index
        self.node = node
        self.services = Services(partial(build, self, never))
        self.pulled = Services(partial(build, self, partial(at_once, TIMED_OUT)))
        """The same for work that the node fetches itself: it does not wait for what is lost."""
        self.state: State = "off"
        self.turn = 0
        """Counts changes of state, so that a boot or a drain that was overtaken can tell."""
        self.active = 0
        self.halted_at: float | None = None
        self.idle = Signal(node.env)
        node.on_wipe.append(self.forget_services)

    def forget_services(self) -> None:
        self.services.clear()
        self.pulled.clear()

    def counting(self, begin: Callable[[K], Work[V]]) -> Callable[[K], Work[V]]:
        """A node that is draining stays until such work is done."""

        def call(argument: K) -> Work[V]:
            self.active += 1
            outcome = yield from begin(argument)
            self.active -= 1
            if not self.active and self.idle.waiters:
                self.idle.send()
            return outcome

        return call


class Fleet(Component[S]):
    """A subclass says how one node serves an endpoint. Any node can take any call."""

    def __init__(self, world: World, name: str, settings: S) -> None:
        super().__init__(world, name, settings)
        self.members: list[Member] = []
        self.named: dict[str, Member] = {}
        self._by_index: dict[int, list[Member]] = defaultdict(list)
        self.ready: list[Member] = []
        """Those that take new calls. One that has crashed is among them: callers cannot know."""
        self.watchers: list[Callable[[], None]] = []
        """Called when `ready` changes."""
        self.size = settings.nodes
        versions = self.settings_ever()
        self._unchanging = len(versions) == 1
        self._most_nodes = max(len(each.node_names()) for each in versions)
        resized = any(each.nodes != self.size or each.scales_itself() for each in versions)
        self.elastic = resized or world.is_restarted(name) or settings.replace_after is not None
        """Whether `ready` can ever change."""
        zones = world.design.zones_of(name)
        self.places: list[Place] = [(zone,) for zone in dict.fromkeys(zones)] or [()]
        self.halted: set[Member] = set()
        """Those that are down or paused."""
        self._announcing = True
        for index in range(self.size):
            self._enter(self._new_member(index, world.design.home_of(name, str(index))), "ready")
        self._kept = list(self.members)
        self._announce()

    def equip(self, node: Node) -> None:
        """Give a new node its cores and whatever else it needs. Runs within `__init__` too."""

    def serve(self, node: Node, endpoint: str) -> Service:
        raise NotImplementedError

    def start(self) -> None:
        """Health checks begin when a node is ready, whether or not it has had a call."""
        routes = (route for route in self.world.design.routes if route.caller == self.name)
        links = (each.link for each in routes if each.link.options.health_check)
        checked = {(e.component, *(repr(getattr(e.options, o)) for o in ROUTING)): e for e in links}

        def watch() -> None:
            for member, link in product(self.ready, checked.values()):
                self.world.mesh.view(member.node, link)

        if checked:
            self.watchers.append(watch)
            watch()

    def endpoint(self, endpoint: str, caller: Node) -> Service:
        if self.size == 1 and self._unchanging and not self.nodes[0].can_halt:
            return self.members[0].services[endpoint]
        uniforms = self.world.streams.uniforms(f"{self.name}.pick")
        name, nobody = self.name, self.entrance(refuse, endpoint)

        def call(request: Request) -> Work[Reply]:
            if not (ready := self.ready):
                return nobody(request)
            if request.call.callee == name:
                return untried(ready, request.tried, next(uniforms)).services[endpoint](request)
            return ready[floor(next(uniforms) * len(ready))].services[endpoint](request)

        return call

    def is_off(self, node: Node) -> bool:
        index = int(node.role.rpartition("/")[2])
        return any(each.node is node and each.state == "off" for each in self._by_index[index])

    def change(self, settings: S) -> None:
        resized = settings.nodes != self.settings.nodes
        super().change(settings)
        for member in self.members:
            member.forget_services()
        if resized:
            self.scale_to(settings.nodes)

    def scale_to(self, size: int) -> None:
        """As in Kubernetes, nodes that do not serve are taken away first, and then the newest."""
        if size > self.size:
            for index in self._free_indexes()[: size - self.size]:
                self._kept.append(member := self._spare(index, ("off", "draining")))
                self.env.start(self._boot(member))
        elif size < self.size:
            self._kept.sort(
                key=lambda member: (not member.node.responsive, member.state != "ready")
            )
            self._start_leaving([self._drain(member) for member in self._kept[size:]])
            del self._kept[size:]
        self.size = size

    def _free_indexes(self) -> list[int]:
        """Those whose last node is not at hand come last."""
        kept = {member.index for member in self._kept}
        unfit = {m.index: (not m.node.responsive, m.state != "off") for m in self.members}
        free = (index for index in range(self._most_nodes) if index not in kept)
        return sorted(free, key=lambda index: unfit.get(index, (False, False)))

    def _live_places(self) -> list[Place]:
        faults = self.world.faults
        return [e for e in self.places if not (faults and faults.would_halt(self.name, e))]

    def _spare(self, index: int, states: tuple[State, ...]) -> Member:
        """A healthy node for that place in the fleet, in the live zone that has the fewest."""
        places = self._live_places() or [*self.places]
        if len(places) > 1:
            crowds = Counter(member.node.zones for member in self._kept if member.node.responsive)
            places.sort(key=crowds.__getitem__)
        known = (m for m in self._by_index[index] if m.state in states and m.node.responsive)
        fit = next((member for member in known if member.node.zones == places[0]), None)
        return fit or self._new_member(index, places[0])

    def _stand_in_for(self, member: Member) -> Member:
        """It takes the other's place among those that are kept, and has yet to boot."""
        self._kept.remove(member)
        self._kept.append(spare := self._spare(member.index, ("off",)))
        return spare

    def rolling_restart(self, members: list[Member], batch: int, surge: int) -> Work[None]:
        done = Signal(self.env)
        restarting = 0

        def restart(member: Member, surges: bool) -> Task:
            nonlocal restarting
            if member.state == "ready" and surges and member in self._kept:
                turn = member.turn
                yield from self._boot(self._stand_in_for(member))
                if member.turn == turn:
                    self._start_leaving([self._drain(member)])
            elif member.state == "ready" and (yield from self._drain(member)):
                yield from self._boot(member)
            restarting -= 1
            done.send()

        for first in range(0, len(members), batch + surge):
            wave = enumerate(members[first : first + batch + surge])
            restarts = [restart(member, index < surge) for index, member in wave]
            restarting = len(restarts)
            self._start_leaving(restarts)
            while restarting:
                yield from done.wait()

    def _note_health(self, member: Member) -> None:
        if member.node.responsive:
            self.halted.discard(member)
            member.halted_at = None
        elif member not in self.halted:
            self.halted.add(member)
            member.halted_at = self.env.now
            self._plan_replacement(member)

    def _plan_replacement(self, member: Member) -> None:
        def replace(halted_at: float | None, turn: int) -> None:
            if (member.halted_at, member.turn) == (halted_at, turn) and member in self._kept:
                if not self._live_places():
                    self._plan_replacement(member)
                    return
                self.act("replace_after")
                self._start_leaving([self._boot(self._stand_in_for(member)), self._drain(member)])

        if (delay := self.settings.replace_after) and member in self.halted:
            clock = self.world.clock
            clock.wake_at(clock.now + delay, calling(replace, member.halted_at, member.turn))

    def _start_leaving(self, drains: list[Task]) -> None:
        """Callers hear of it before they can send anything more."""
        for task in (*drains, calling(self._announce)):
            self.env.start(task)

    def _boot(self, member: Member) -> Work[None]:
        if member.state == "draining":
            member.node.wipe()
        turn = self._enter(member, "booting")
        yield from self.world.clock.sleep(self.settings.boot)
        if member.turn == turn:
            self._enter(member, "ready")

    def _drain(self, member: Member) -> Work[bool]:
        """Whether the node stopped, rather than being called back first."""
        turn = self._enter(member, "draining")
        if member.active:
            yield from self.world.expiry(self.settings.grace).limiting(_until_idle)(member)
        if member.turn != turn:
            return False
        self._enter(member, "off")
        if member.active:
            member.node.crash()
            member.node.recover()
        else:
            member.node.wipe()
        return True

    def _new_member(self, index: int, place: Place) -> Member:
        """Events know each node of one index by the name of the first."""
        earlier = self._by_index[index]
        label = f"{index}-{len(earlier) + 1}" if earlier else str(index)
        node = self.add_node(label, self.settings.node_speed(index), place, str(index))
        node.can_halt |= self.elastic
        self.equip(node)
        self.members.append(member := Member(index, node, self._build))
        self.named[node.name] = member
        earlier.append(member)
        node.watchers.append(partial(self._note_health, member))
        return member

    def _build(self, member: Member, silence: Silence, endpoint: str) -> Service:
        node = member.node
        work = node.guard(self.limited(node, self.serve(node, endpoint)))
        service = member.counting(work) if self.elastic else work
        return self.entrance(self.world.network.to_node(node, service, silence), endpoint)

    def _enter(self, member: Member, state: State) -> int:
        self.pay_for((state != "off") - (member.state != "off"))
        if booting := (state == "booting") - (member.state == "booting"):
            self.world.recorder.level(self.name, "lost_booting").add(booting)
        if state == "ready" and not self._announcing:
            # Nodes that become ready at one instant are announced together.
            self._announcing = True
            self.env.wake_at(self.env.now, calling(self._announce))
        member.state = state
        member.node.set_in_service(state == "ready" or (state == "draining" and member.active > 0))
        member.turn += 1
        if state == "ready":
            self._plan_replacement(member)
        return member.turn

    def _announce(self) -> None:
        self._announcing = False
        self.ready = [member for member in self.members if member.state == "ready"]
        for watcher in self.watchers:
            watcher()


def refuse(request: Request) -> Work[Reply]:
    """Answers where there is no node to call."""
    return at_once(NO_NODE)


def _until_idle(member: Member) -> Work[Reply]:
    while member.active:
        yield from member.idle.wait()
    return OK
