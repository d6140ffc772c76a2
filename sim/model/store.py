"""Stores."""

from functools import cache

from sim.kernel import Work
from sim.model.component import Component, implements
from sim.model.limits import unless_full
from sim.model.node import Node
from sim.model.service import OK, Reply, Request, Service
from sim.model.slots import Slots
from sim.model.world import World
from sim.scenario.components.store import StoreSettings
from sim.scenario.distributions import Constant


@implements(StoreSettings)
class Store(Component[StoreSettings]):
    def __init__(self, world: World, name: str, settings: StoreSettings) -> None:
        super().__init__(world, name, settings)
        for shard in range(settings.shards):
            node = self.add_node(str(shard))
            node.fit_cores(
                Slots(self.env, name, settings.cores, settings.queue, deadlines=world.has_deadlines)
            )
            node.set_in_service(True)
        self.pay_for(settings.shards)
        self._owner = cache(settings.sharding.build([node.name for node in self.nodes]).get_node)

    def route(self, endpoint: str) -> Service:
        cost = getattr(self.settings, endpoint) or Constant.model_construct(constant=0.0)
        seconds, owner = self.durations(endpoint, cost), self._owner

        def on(node: Node) -> Service:
            cores = node.cores
            assert cores is not None

            def call(request: Request) -> Work[Reply]:
                yield cores.run(next(seconds), request)
                return cores.release() or OK

            return self.at_node(node, unless_full(cores, call))

        services = {node.name: on(node) for node in self.nodes}
        return lambda request: services[owner(request.key or 0)](request)
