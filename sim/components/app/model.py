"""Stateless application nodes."""

from collections.abc import Iterator

from sim.components.app.autoscaler import Autoscaler
from sim.components.app.settings import Aimd, ServerSettings
from sim.kernel import Work
from sim.model.compute import fit_cores
from sim.model.fleet import Fleet
from sim.model.limits import unless_full
from sim.model.node import Node
from sim.model.service import Refusal, Reply, Request, Service
from sim.model.slots import PLAIN_QUEUE, Pool
from sim.model.steps import StepBuilder
from sim.model.world import World
from sim.recording.recording import Drift
from sim.scenario.component import Queue

_NO_LIMIT = 10**9


class App(Fleet[ServerSettings]):
    def __init__(self, world: World, name: str, settings: ServerSettings) -> None:
        versions = world.design.versions(name)
        self._pooled = any(getattr(each, "max_concurrent", None) for each in versions)
        super().__init__(world, name, settings)

    def equip(self, node: Node) -> None:
        settings, queue = self.settings, self.settings.queue
        shared = settings.scheduling == "shared"
        fit_cores(self, node, "nodes", PLAIN_QUEUE if self._pooled else queue, shared=shared)
        if not self._pooled:
            return
        threads = self.resource("threads", "max_concurrent", "nodes", held_for=self.name)
        if isinstance(settings.max_concurrent, Aimd):
            name = f"concurrency limit of {self.name}"
            threads = self.resource("threads", "nodes", name=name, held_for=self.name)
            queue = Queue(limit=0) if queue == PLAIN_QUEUE else queue
        pool = node.add(Pool(node, threads, self._threads(node), queue))
        if queue != settings.queue:
            pool.refusal = Refusal("rejected", "concurrency_limit")
        node.on_wipe.append(lambda: pool.resize(self._threads(node)))
        self.world.acts_if(f"{self.name}.max_concurrent", pool.has_run_out)

    def _threads(self, node: Node) -> int:
        if isinstance(given := self.settings.max_concurrent, Aimd):
            return node.remember(given, given.build).limit
        return given or _NO_LIMIT

    def _adapting(self, node: Node, rules: Aimd, inner: Service) -> Service:
        env, threads = self.env, node.resources["threads"]

        def call(request: Request) -> Work[Reply]:
            began, in_flight = env.now, threads.size - threads.free
            reply = yield from inner(request)
            dropped = reply.outcome in ("timed_out", "rejected") and not request.is_cancelled
            node.remember(rules, rules.build).record(env.now - began, in_flight, dropped=dropped)
            if (limit := self._threads(node)) != threads.size:
                threads.resize(limit)
            return reply

        return call

    def serve(self, node: Node, endpoint: str) -> Service:
        steps = self.settings.steps()[endpoint]
        service = StepBuilder(self.world, node).sequence(steps, f"{self.name}.{endpoint}")
        if isinstance(rules := self.settings.max_concurrent, Aimd):
            service = self._adapting(node, rules, service)
        if self._pooled:
            threads: Pool = node.resources["threads"]
            return threads.holding(service)
        assert node.cores is not None
        return unless_full(node.cores, service)

    def start(self) -> None:
        super().start()
        if isinstance(self.settings.max_concurrent, Aimd):
            limit = self.nodes[0].resources["threads"].info
            self.world.recorder.export(limit.name, capacity="adaptive_limit")
            self.world.recorder.level(self.name, "adaptive").set(1)
        rules = self.settings.autoscale
        self._autoscaler = Autoscaler(self, rules) if rules else None
        if self._autoscaler:
            self.env.start(self._autoscaler.run())

    def memory(self) -> float:
        return self._autoscaler.memory() if self._autoscaler else 0.0

    def drifts(self) -> Iterator[Drift]:
        return self._autoscaler.drifts() if self._autoscaler else iter(())

    def change(self, settings: ServerSettings) -> None:
        super().change(settings)
        for node in self.nodes:
            node.provision(settings)
        for node in self.nodes if self._pooled else ():
            node.resources["threads"].resize(self._threads(node))
