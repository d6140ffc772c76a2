"""Hot keys that are split into parts."""

from collections.abc import Hashable
from functools import lru_cache

from sim.components.store.placement import Salted, unsalted
from sim.components.store.replica import newest
from sim.components.store.settings import Salt
from sim.kernel import Work
from sim.model.service import Reply, Request, Service
from sim.model.steps import fan_out
from sim.model.world import World
from sim.scenario.events import HotKey


@lru_cache(1024)
def _parts_of(key: int, ways: int) -> tuple[Salted, ...]:
    return tuple(Salted(key, part) for part in range(ways))


class HotKeys:
    """A write goes to one part of a hot key, and a read asks them all."""

    def __init__(self, world: World, store: str, salt: Salt) -> None:
        self._world = world
        self._ways = salt.ways
        self._uniforms = world.streams.uniforms(f"{store}.salt")
        design, keys = world.design, world.keys
        clients = [event.hot_key for event in design.events if isinstance(event, HotKey)]
        risen = [keys.space(design.clients[each].key_space or "", each) for each in clients]
        self._ranges = [space.keys[: salt.keys] for space in keys.reaching(store)]
        self._ranges += [space.keys[-1:] for space in risen]

    def parts(self, key: Hashable) -> tuple[Hashable, ...]:
        """The keys that a key's rows are kept under."""
        whole = unsalted(key)
        if isinstance(whole, int):
            for keys in self._ranges:
                if whole in keys:
                    return _parts_of(whole, self._ways)
        return (key,)

    def writing(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            if len(parts := self.parts(request.key)) > 1:
                # A retry must reach the shard that knows whether the first attempt is replicated.
                part = request.notes.setdefault(self, int(next(self._uniforms) * len(parts)))
                request = request.copy()
                request.key = parts[part]
            return inner(request)

        return call

    def reading(self, inner: Service) -> Service:
        branches = [self._at_part(part, inner) for part in range(self._ways)]
        from_all = fan_out(self._world, branches, self._ways, newest)

        def call(request: Request) -> Work[Reply]:
            return from_all(request) if len(self.parts(request.key)) > 1 else inner(request)

        return call

    def _at_part(self, part: int, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            twin = request.copy()
            twin.key = _parts_of(request.key, self._ways)[part]
            return inner(twin)

        return call
