"""How the work under way on a node freezes and dies with it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sim.kernel import Task, Work
from sim.model.service import Refusal, Reply, Request, Service, never
from sim.recording.recorder import Level
from sim.recording.traces import Trace

if TYPE_CHECKING:
    from sim.model.node import Node
    from sim.model.world import World

A = TypeVar("A")
Away = dict[Task, Literal["paused", "crashed"] | None]
"""The tasks that are out on a call, each with what has become of its node meanwhile."""


class InFlightTasks:
    """Each piece of work is a task of its own, which a crash closes and a pause stops stepping.

    One that is out on a call meets either only when it comes back.
    """

    def __init__(self, world: World, node: Node) -> None:
        self._env = world.env
        self._node = node
        self._away = world.away
        self._waits: dict[Task, list[Any]] = {}
        """For each, the task that waits for it, until that is woken, and then the reply."""
        self._traces: dict[Task, Trace] = {}
        self._frozen: list[tuple[float, Task]] = []
        self._crashed = Refusal("failed", "crash", node.name)
        self._halted = Level(self._env.clock)
        """What a pause holds, besides what was in a queue anyway."""
        self._can_pause = world.has_fault(node, "pause")
        if self._can_pause:
            world.recorder.poll(node.owner, "waiting", self._halted.area)

    def __len__(self) -> int:
        return len(self._waits)

    def run(
        self, begin: Callable[[A], Work[Reply]], argument: A, trace: Trace | None
    ) -> Work[Reply]:
        """The reply of `begin(argument)`, or a failure as soon as the node is down."""
        node, env = self._node, self._env
        if node.down:
            return self._crashed
        wait: list[Any] = [env.task, self._crashed]
        task = self._answer(begin, argument, wait)
        if self._can_pause:
            task = self._step_unless_paused(task)
        self._waits[task] = wait
        if trace is not None:
            self._traces[task] = trace
            if node.paused:
                trace.halt(node.owner)
        if node.paused:
            self._count_halted()
        env.start(task)
        yield None
        self._waits.pop(task, None)
        if trace is not None:
            self._traces.pop(task, None)
            trace.resume(node.owner)
        if node.paused:
            self._count_halted()
        reply: Reply = wait[1]
        return reply

    def _answer(self, begin: Callable[[A], Work[Reply]], argument: A, wait: list[Any]) -> Task:
        wait[1] = yield from begin(argument)
        self._wake(wait)

    def _wake(self, wait: list[Any]) -> None:
        if wait[0] is not None:
            self._env.wake(wait[0])
            wait[0] = None

    def call_out(self, inner: Service, request: Request) -> Work[Reply]:
        """The call runs on, whatever becomes of the node whose work makes it."""
        # No name holds the task: in a cycle with its own frame, a dead one would not be freed.
        away, env = self._away, self._env
        if env.task in away:
            return (yield from inner(request))
        away[env.task] = None
        reply = yield from inner(request if request.trace is None else request.followed())
        if (fate := away.pop(env.task)) is not None:
            if fate == "crashed":
                return (yield from never())
            yield 0.0  # Which is where a pause holds it.
        return reply

    def kill(self) -> None:
        for task, wait in self._waits.items():
            self._wake(wait)
            if task in self._away:
                self._away[task] = "crashed"
            else:
                task.close()
        # A waiter that dies in the same crash would never take its work off the books.
        self._waits.clear()
        self._traces.clear()
        self._frozen.clear()
        self._count_halted()

    def freeze(self) -> None:
        if here := {task for task in self._waits if task not in self._away}:
            self._frozen += self._env.withdraw(here)
        self._away |= dict.fromkeys(self._waits.keys() - here, "paused")
        for trace in self._traces.values():
            trace.halt(self._node.owner)
        self._count_halted()

    def thaw(self) -> None:
        for remaining, task in self._frozen:
            self._env.wake_at(self._env.now + remaining, task)
        self._frozen.clear()
        for trace in self._traces.values():
            trace.resume(self._node.owner)
        self._count_halted()

    def _step_unless_paused(self, work: Task) -> Task:
        node = self._node
        while node.paused:
            yield from node.changed.wait()
        for sleep in work:
            yield sleep
            while node.paused and self._env.task not in self._away:
                yield from node.changed.wait()

    def _count_halted(self) -> None:
        queued = sum(slots.backlog() for slots in self._node.queues)
        self._halted.set(max(0, len(self) - queued) if self._node.paused else 0)
