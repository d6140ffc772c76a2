"""One machine: its cores, its memory, and the faults that strike it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from sim.kernel import Signal, Work
from sim.model.in_flight import InFlightTasks
from sim.model.paced import PacedCores
from sim.model.resources import Resource
from sim.model.service import OK, Reply, Request, Service
from sim.model.slots import Cores, Slots, UnlimitedCores
from sim.model.usage import Usage
from sim.scenario.cpu import ComputeSettings
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.model.world import World

T = TypeVar("T")
R = TypeVar("R", bound=Resource)


class Node:
    """Work that goes through `guard` or `supervise` freezes and dies with the node.

    So components need no code for faults, and a node that no event names pays nothing for them.
    """

    usage: Usage
    """Once it has cores."""

    def __init__(
        self,
        world: World,
        owner: str,
        name: str,
        speed: float = 1.0,
        zones: Place = (),
        role: str = "",
    ) -> None:
        self.env, self.clock = world.env, world.clock
        self.owner = owner
        self.name = name
        self.role = role or name
        """What events call it: the name of the node that it has replaced, if any."""
        self.speed = speed
        self.zones = zones
        self.can_halt = world.has_fault(self, "crash", "pause")
        self.safe_after = math.inf
        """When its last crash or pause is over, from which time work needs no guarding."""
        self.last_recovery = 0.0
        self.cores: Cores | None = None
        self.processor: Cores | UnlimitedCores = UnlimitedCores(self)
        """Its cores, if it has been given any."""
        self.queues: list[Slots] = []
        """Its cores and threads, which a crash empties."""
        self.resources: dict[str, Any] = {}
        """By kind."""
        self.crashes = 0
        """How often it has crashed, which tells work from before a crash from work after it."""
        self.down = self.paused = 0
        self.slowdown = 1 / speed
        self.in_service = False
        self.watchers: list[Callable[[], None]] = []
        """Called when it crashes, recovers, pauses or resumes."""
        self.on_wipe: list[Callable[[], None]] = []
        """Called when it loses its memory."""
        self.recorder = world.recorder
        self._acts_if = world.acts_if
        self._memory: dict[Hashable, Any] = {}
        self._slowdowns: list[float] = []
        self._loss = "", 0.0
        self.changed = Signal(self.env)
        self._in_flight = InFlightTasks(world, self)

    @property
    def responsive(self) -> bool:
        return not self.down and not self.paused

    @property
    def gone(self) -> bool:
        """Whether it is down, and no event will bring it back."""
        return self.down > 0 and self.clock.now > self.last_recovery

    def fit_cores(self, cores: Cores) -> None:
        self.cores = self.processor = cores
        self.usage = Usage(self.env, cores)
        self.recorder.export(cores.info.name, done="busy")
        self.recorder.poll(self.owner, "cores", self.usage.live_seconds, self.name)
        self.add(cores)

    def add(self, resource: R) -> R:
        """It has capacity only while the node is up and in service."""
        self.resources[resource.info.kind] = resource
        if isinstance(resource, Slots):
            self.queues.append(resource)
            self._acts_if(f"{self.owner}.queue.limit", resource.has_refused)
            self._acts_if(f"{self.owner}.queue.order", resource.has_queued)
            self.recorder.export(resource.info.name, waited="waiting")
        self._update()
        return resource

    def provision(self, settings: ComputeSettings) -> None:
        self.usage.resize(settings.cores, settings.requested if settings.cpu else None)
        if isinstance(self.cores, PacedCores):
            self.cores.limit_to(settings.quota)
        self._update()

    def backlog(self) -> int:
        """How many requests wait here."""
        if self.paused:
            return len(self._in_flight)
        return sum([slots.backlog() for slots in self.queues])

    def set_in_service(self, in_service: bool) -> None:
        """Only the cores of nodes in service count as live."""
        self.in_service = in_service
        self._update()

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """State that the node keeps under `key` until it loses its memory."""
        if key not in self._memory:
            self._memory[key] = make()
        kept: T = self._memory[key]
        return kept

    def compute(self, seconds: float, request: Request) -> Work[Reply]:
        yield self.processor.run(seconds, request)
        return self.processor.release() or OK

    def work_done(self) -> float:
        """All that a slowdown would lengthen, so far."""
        return self.processor.work_done()

    def guard(self, inner: Service) -> Service:
        """Calls `inner` only once the node gets to the request: its limits then apply."""
        if not self.can_halt:
            return inner
        env, in_flight = self.env, self._in_flight

        def call(request: Request) -> Work[Reply]:
            if env.now > self.safe_after:
                return inner(request)
            return in_flight.run(inner, request, request.trace)

        return call

    def supervise(self, work: Work[Reply]) -> Work[Reply]:
        """The reply of `work`, or a failure as soon as the node is down.

        What `work` asks of other nodes must go through `detach`, or it would halt with this one.
        """
        is_at_risk = self.can_halt and self.env.now <= self.safe_after
        return self._in_flight.run(lambda each: each, work, None) if is_at_risk else work

    def detach(self, inner: Service) -> Service:
        """Lets an outgoing call run on, whatever becomes of this node."""
        if not self.can_halt:
            return inner
        env, in_flight = self.env, self._in_flight

        def call(request: Request) -> Work[Reply]:
            if env.now > self.safe_after:
                return inner(request)
            return in_flight.call_out(inner, request)

        return call

    def until_responsive(self) -> Work[None]:
        while self.down or self.paused:
            yield from self.changed.wait()

    def crash(self) -> None:
        self.down += 1
        self.crashes += 1
        self._in_flight.kill()
        for slots in self.queues:
            slots.reset()
        self.wipe()
        self._announce()

    def recover(self) -> None:
        self.down -= 1
        self._announce()

    def pause(self) -> None:
        self.paused += 1
        self._in_flight.freeze()
        self._announce()

    def resume(self) -> None:
        self.paused -= 1
        if not self.paused:
            self._in_flight.thaw()
        self._announce()

    def wipe(self) -> None:
        self._memory.clear()
        for forget in self.on_wipe:
            forget()

    def slow_down(self, factor: float) -> None:
        self._slowdowns.append(factor)
        self._update()

    def speed_up(self, factor: float) -> None:
        self._slowdowns.remove(factor)
        self._update()

    def _announce(self) -> None:
        self._update()
        self.changed.send()
        for watcher in self.watchers:
            watcher()

    def _update(self) -> None:
        self.slowdown = math.prod(self._slowdowns) / self.speed
        if self.cores:
            self.cores.slow_by(math.inf if self.paused else self.slowdown)
            # New cores start waiting work, which must not happen in a pause.
            if self.cores.size != self.usage.size and not self.paused:
                self.cores.resize(self.usage.size)
            self.usage.review(in_service=self.in_service, down=self.down > 0)
        for resource in self.resources.values():
            # What is held across a pause is held for longer, which counts the pause already.
            stopped = self.down or (self.paused and resource is self.cores)
            resource.set_available(self.in_service and not stopped)
        self._record_loss()

    def _record_loss(self) -> None:
        cause = "down" if self.down else "paused" if self.paused else "slowed"
        lost = max(0.0, 1 - self.responsive / math.prod(self._slowdowns)) * self.in_service
        for each, change in ((self._loss[0], -self._loss[1]), (cause, lost)):
            if change:
                self.recorder.level(self.owner, f"lost_{each}").add(change)
        self._loss = cause, lost
