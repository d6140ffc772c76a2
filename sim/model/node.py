"""One machine: its cores, its memory, and the faults that befall it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from sim.kernel import Race, Signal, Task, Work
from sim.model.service import OK, Refusal, Reply, Request, Service
from sim.model.slots import Slots
from sim.recording.recorder import Level
from sim.recording.traces import Trace
from sim.scenario.events import Crash, names_node

if TYPE_CHECKING:
    from sim.model.troubles import Trouble
    from sim.model.world import World

T = TypeVar("T")


def _last_recovery(world: World, node: str) -> float:
    ends = (
        math.inf if event.mtbf else (event.at or 0.0) + event.length
        for event in world.design.events
        if isinstance(event, Crash) and event.length and names_node(event.crash, node)
    )
    return max(ends, default=0.0)


class Node:
    """Work that goes through `guard` or `supervise` freezes and dies with the node.

    So components need no code for faults, and a node that no event names pays nothing for them.
    """

    def __init__(self, world: World, owner: str, name: str, speed: float = 1.0) -> None:
        self.env = world.env
        self.owner = owner
        self.name = name
        self.speed = speed
        self.can_halt = world.is_struck(name, "crash", "pause")
        self.safe_after = math.inf
        """When its last crash or pause is over, from which time work needs no guarding."""
        self._last_recovery = _last_recovery(world, name)
        self.cores: Slots | None = None
        self.queues: list[Slots] = []
        """Its cores and threads, which a crash empties."""
        self.crashes = 0
        """How often it has crashed, which tells work from before a crash from work after it."""
        self.down = self.paused = 0
        self.slowdown = 1 / speed
        self.in_service = False
        self.troubles: list[Trouble] = []
        self.watchers: list[Callable[[], None]] = []
        """Called when it crashes, recovers, pauses or resumes."""
        self.on_wipe: list[Callable[[], None]] = []
        """Called when it loses its memory."""
        self._recorder = world.recorder
        self._memory: dict[Hashable, Any] = {}
        self._slowdowns: list[float] = []
        self._live_cores = Level(self.env.clock)
        self._core_count = 0
        self._shrunk = False
        self._overtime = self._last_excess = 0.0
        self._held: dict[Task, Race[Reply]] = {}
        self._traces: dict[Task, Trace] = {}
        self._halted = Level(self.env.clock)
        """What a pause holds, besides what was in a queue anyway."""
        if world.is_struck(name, "pause"):
            self._recorder.poll(owner, "waiting", self._halted.area)
            self._recorder.poll(owner, "halted", self._halted.area)
        self._crashed = Refusal("failed", "crash", name)
        self._frozen: list[tuple[float, Task]] = []
        self._changed = Signal(self.env)

    @property
    def responsive(self) -> bool:
        return not self.down and not self.paused

    @property
    def gone(self) -> bool:
        """Whether it is down, and no event will bring it back."""
        return self.down > 0 and self.env.now > self._last_recovery

    def fit_cores(self, cores: Slots) -> None:
        self.cores = cores
        self._core_count = cores.size
        self.add_queue(cores)
        self._recorder.poll(self.owner, "busy", cores.busy_seconds, self.name)
        self._recorder.poll(self.owner, "cores", self._live_seconds, self.name)
        self._update()

    def _live_seconds(self) -> float:
        """Read once a window. A core that is taken away stays live until its work is done."""
        busy, live = self.usage()
        if self._shrunk and self.in_service:
            self._overtime += max(0.0, busy - live - self._last_excess)
        self._last_excess = busy - live
        return live + self._overtime

    def add_queue(self, slots: Slots) -> Slots:
        self.queues.append(slots)
        self._recorder.poll(self.owner, "waiting", slots.waiting_seconds)
        return slots

    def resize(self, cores: int) -> None:
        self._shrunk |= cores < self._core_count
        self._core_count = cores
        self._update()

    def backlog(self) -> int:
        """How many requests wait here."""
        if self.paused:
            return len(self._held)
        return sum([slots.backlog() for slots in self.queues])

    def set_in_service(self, in_service: bool) -> None:
        """Only the cores of nodes in service count as live."""
        self.in_service = in_service
        self._update()

    def usage(self) -> tuple[float, float]:
        """Busy and live core-seconds so far."""
        return self.cores.busy_seconds() if self.cores else 0.0, self._live_cores.area()

    def remember(self, key: Hashable, make: Callable[[], T]) -> T:
        """State that the node keeps under `key` until it loses its memory."""
        if key not in self._memory:
            self._memory[key] = make()
        kept: T = self._memory[key]
        return kept

    def compute(self, seconds: float, request: Request) -> Work[Reply]:
        """Work on a core, or simply take the time where the node has no limit on cores."""
        if self.cores:
            yield self.cores.run(seconds, request)
            return self.cores.release() or OK
        if request.trace is not None:
            request.trace.enter(self.owner, "service")
        yield seconds * self.slowdown
        return OK

    def guard(self, inner: Service) -> Service:
        """Calls `inner` only once the node gets to the request: its limits then apply."""
        if not self.can_halt:
            return inner
        env, hold = self.env, self._hold
        return lambda request: (
            inner(request) if env.now > self.safe_after else hold(inner, request, request.trace)
        )

    def supervise(self, work: Work[Reply]) -> Work[Reply]:
        """The reply of `work`, or a failure as soon as the node is down.

        What `work` asks of other nodes must go through `detach`, or it would halt with this one.
        """
        return self._hold(lambda same: same, work) if self.can_halt else work

    def detach(self, inner: Service) -> Service:
        """Lets an outgoing call run on, whatever becomes of this node."""
        if not self.can_halt:
            return inner
        env = self.env

        def call(request: Request) -> Work[Reply]:
            race: Race[Reply] = Race(env)
            env.start(race.run(inner(request.followed())))
            yield None
            return race.outcome

        return lambda request: inner(request) if env.now > self.safe_after else call(request)

    def until_responsive(self) -> Work[None]:
        while self.down or self.paused:
            yield from self._changed.wait()

    def _hold(
        self, begin: Callable[[T], Work[Reply]], argument: T, trace: Trace | None = None
    ) -> Work[Reply]:
        if self.down:
            return self._crashed
        race: Race[Reply] = Race(self.env)
        task = self._drive(begin, argument, race)
        self._held[task] = race
        if trace is not None:
            self._traces[task] = trace
            if self.paused:
                trace.halt(self.owner)
        if self.paused:
            self._count_halted()
        self.env.start(task)
        yield None
        del self._held[task]
        if trace is not None:
            self._traces.pop(task).resume(self.owner)
        if self.paused:
            self._count_halted()
        return race.outcome

    def _count_halted(self) -> None:
        queued = sum(slots.backlog() for slots in self.queues)
        self._halted.set(max(0, len(self._held) - queued) if self.paused else 0)

    def _drive(self, begin: Callable[[T], Work[Reply]], argument: T, race: Race[Reply]) -> Task:
        """Steps the work on, unless the node is paused or a crash has answered for it."""
        work = None
        try:
            while race.waiter is not None:
                if self.paused:
                    yield from self._changed.wait()
                else:
                    work = work or begin(argument)
                    yield next(work)
        except StopIteration as finished:
            race.settle(finished.value)

    def crash(self) -> None:
        self.down += 1
        self.crashes += 1
        for race in self._held.values():
            race.settle(self._crashed)
        self._frozen.clear()
        for slots in self.queues:
            slots.reset()
        self.wipe()
        self._announce()

    def recover(self) -> None:
        self.down -= 1
        self._announce()

    def pause(self) -> None:
        self.paused += 1
        if self._held:
            self._frozen += self.env.withdraw(self._held)
        for trace in self._traces.values():
            trace.halt(self.owner)
        self._count_halted()
        self._announce()

    def resume(self) -> None:
        self.paused -= 1
        if not self.paused:
            for remaining, task in self._frozen:
                self.env.wake_at(self.env.now + remaining, task)
            self._frozen.clear()
            for trace in self._traces.values():
                trace.resume(self.owner)
            self._count_halted()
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
        self._changed.send()
        for watcher in self.watchers:
            watcher()

    def _update(self) -> None:
        self.slowdown = math.prod(self._slowdowns) / self.speed
        if self.cores:
            self.cores.slow_by(math.inf if self.paused else self.slowdown)
            # New cores start waiting work, which must not happen in a pause.
            if self.cores.size != self._core_count and not self.paused:
                self.cores.resize(self._core_count)
            self._live_cores.set(self.cores.size if self.in_service and not self.down else 0)
