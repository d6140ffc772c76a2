"""Caches."""

from sim.kernel import Work
from sim.model.calls import connect
from sim.model.component import Component, implements
from sim.model.node import Node
from sim.model.service import Reply, Request, Service
from sim.model.world import World
from sim.scenario.components.cache import CacheSettings


@implements(CacheSettings)
class Cache(Component[CacheSettings]):
    def __init__(self, world: World, name: str, settings: CacheSettings) -> None:
        super().__init__(world, name, settings)
        self._node = self.add_node("0")
        self.pay_for(1)
        self._store = settings.eviction.build(settings.capacity, world.sources(name))
        self._node.on_wipe.append(self._store.clear)
        self._hits = self._misses = 0
        world.recorder.poll(name, "hits", lambda: self._hits)
        world.recorder.poll(name, "lookups", lambda: self._hits + self._misses)

    def flush(self, node: Node) -> None:
        self._store.clear()

    def route(self, endpoint: str) -> Service:
        settings, node, entries, name = self.settings, self._node, self._store, self.name
        origin = connect(self.world, node, next(settings.links(endpoint)), name)
        lookups = self.durations("lookup", settings.lookup) if settings.lookup else None

        def read(request: Request) -> Work[Reply]:
            if lookups is not None:
                if request.trace is not None:
                    request.trace.enter(name, "service")
                yield next(lookups) * node.slowdown
            reply: Reply | None = entries.get(request.key)
            if reply is not None:
                self._hits += 1
                return reply
            self._misses += 1
            reply = yield from origin(request)
            if reply.ok:
                entries.set(request.key, reply, settings.ttl)
            return reply

        def write(request: Request) -> Work[Reply]:
            reply = yield from origin(request)
            entries.invalidate(request.key)
            return reply

        return self.at_node(node, read if endpoint == "read" else write)
