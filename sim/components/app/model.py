"""Stateless application nodes."""

from collections.abc import Iterator

from sim.algorithms import HorizontalAutoscaler
from sim.components.app.settings import Autoscale, ServerSettings
from sim.kernel import Task
from sim.model.fleet import Fleet
from sim.model.limits import holding, unless_full
from sim.model.node import Node
from sim.model.service import Service
from sim.model.slots import PLAIN_QUEUE, SharedCores, Slots
from sim.model.steps import StepBuilder
from sim.model.world import World

_NO_LIMIT = 10**9


class App(Fleet[ServerSettings]):
    def __init__(self, world: World, name: str, settings: ServerSettings) -> None:
        versions = world.design.versions(name)
        self._pooled = any(getattr(each, "max_concurrent", None) for each in versions)
        self._threads: dict[Node, Slots] = {}
        super().__init__(world, name, settings)

    def equip(self, node: Node) -> None:
        env, settings, deadlines = self.env, self.settings, self.world.has_deadlines
        if settings.scheduling == "shared":
            node.fit_cores(SharedCores(env, self.name, settings.cores))
        else:
            queue = PLAIN_QUEUE if self._pooled else settings.queue
            node.fit_cores(Slots(env, self.name, settings.cores, queue, deadlines=deadlines))
        if self._pooled:
            size = settings.max_concurrent or _NO_LIMIT
            threads = Slots(
                env, self.name, size, settings.queue, deadlines=deadlines, waits_as="pool"
            )
            self._threads[node] = node.add_queue(threads)
            self.world.recorder.poll(self.name, "threads_busy", threads.busy_seconds)

    def serve(self, node: Node, endpoint: str) -> Service:
        steps = self.settings.steps()[endpoint]
        service = StepBuilder(self.world, node).sequence(steps, f"{self.name}.{endpoint}")
        if self._pooled:
            return holding(self._threads[node], service)
        assert node.cores is not None
        return unless_full(node.cores, service)

    def start(self) -> None:
        if self._pooled:
            self.watchers.append(self._count_threads)
            self._count_threads()
        if self.settings.autoscale:
            self.env.start(self._autoscale(self.settings.autoscale))

    def change(self, settings: ServerSettings) -> None:
        super().change(settings)
        for node in self.nodes:
            node.resize(settings.cores)
        if self._pooled:
            for threads in self._threads.values():
                threads.resize(settings.max_concurrent or _NO_LIMIT)
            self._count_threads()

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield from super().backlog()
        if handlers := self.world.handlers:
            for node in self.nodes:
                yield f"{node.name}'s locks", handlers.waiting_for_locks(node)

    def _count_threads(self) -> None:
        threads = len(self.ready) * (self.settings.max_concurrent or _NO_LIMIT)
        self.world.recorder.level(self.name, "threads").set(threads)

    def _autoscale(self, rules: Autoscale) -> Task:
        autoscaler = HorizontalAutoscaler(
            rules.target, rules.min, rules.max, rules.tolerance, rules.stabilization,
            clock=self.env.clock,
        )  # fmt: skip
        before: dict[Node, tuple[float, float]] = {}
        while True:
            yield rules.every
            readings = {node: node.usage.seconds() for node in self.nodes}
            busy = capacity = 0.0
            ready = [member.node for member in self.ready if member.node.responsive]
            for node in ready:
                busy += readings[node][0] - before.get(node, (0, 0))[0]
                capacity += readings[node][1] - before.get(node, (0, 0))[1]
            before = readings
            if capacity:
                utilization = max(0.0, busy / capacity)  # Rounding can take it just below zero.
                self.scale_to(autoscaler.desired(len(ready), self.size - len(ready), utilization))
