"""A cache as a whole: its nodes, and which of them a call goes to."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from heapq import merge
from itertools import islice
from typing import Any

from sim.components.cache.reads import reading
from sim.components.cache.server import Server
from sim.components.cache.settings import CacheSettings
from sim.components.cache.warmth import Warmth
from sim.components.cache.writes import writing
from sim.kernel import Task
from sim.model.calls import ignore
from sim.model.component import Component
from sim.model.data import UNWRITTEN
from sim.model.fleet import Services
from sim.model.keys import MOST_MEMOISED_KEYS, Space
from sim.model.limits import unless_full
from sim.model.node import Node
from sim.model.policies import falling_back, noting
from sim.model.service import Service
from sim.model.world import World
from sim.recording.recording import Drift
from sim.scenario.calls import IGNORE
from sim.scenario.safeguards import option_key

_HOT_KEYS = 100


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0
    coalesced: int = 0
    bypassed: int = 0
    overwritten: int = 0
    waiting: int = 0
    """For shared fetches, now."""


class Cache(Component[CacheSettings]):
    owner: Callable[[Hashable], Server]
    """The node of a shared cache that callers send a key to."""

    def __init__(self, world: World, name: str, settings: CacheSettings) -> None:
        super().__init__(world, name, settings)
        self.counts = counts = Counts()
        self._servers: dict[str, Server] = {}
        self._services: dict[Server, Services] = {}
        self._ring: list[Server] = []
        self._ejected: set[Server] = set()
        self._state_changes: dict[Server, int] = {}
        poll = partial(world.recorder.poll, name)
        poll("hits", lambda: counts.hits)
        poll("lookups", lambda: counts.hits + counts.misses)
        poll("coalesced", lambda: counts.coalesced)
        poll("bypassed", lambda: counts.bypassed)
        self.preloaded = 0
        self.aside_tiers = [name] * settings.is_run_by_callers()
        """It and the caches before it whose callers also set its entries."""
        for tier in self.aside_tiers:
            callers = (
                c for c in world.traffic.callers.get(tier, ()) if c in world.design.components
            )
            self.aside_tiers += [
                c for c in callers if world.design.components[c].is_run_by_callers()
            ]
        self.warmth = Warmth(self)
        if not settings.local:
            self._resize()

    def start(self) -> None:
        world = self.world
        if not self.settings.local:
            self._preload(self.owner, self.settings.nodes)
            self._note_hot_node()
            return
        # Local caches exist before their first call, so that an early flush finds them.
        for caller in world.traffic.callers.get(self.name, ()):
            if not isinstance(world.components.get(caller), Cache):
                for node in world.nodes_of(caller):
                    self._inside(node)

    def endpoint(self, endpoint: str, caller: Node) -> Service:
        if not self.settings.local:
            return super().endpoint(endpoint, caller)
        services = self._services[self._inside(caller)]
        return lambda request: services[endpoint](request)

    def route(self, endpoint: str) -> Service:
        services = self._services
        if len(self._ring) == 1 and not self._ring[0].node.can_halt:
            return services[self._ring[0]][endpoint]
        return lambda request: services[self.owner(request.key)][endpoint](request)

    def change(self, settings: CacheSettings) -> None:
        super().change(settings)
        for server, services in self._services.items():
            server.prepare()
            services.clear()
        if not settings.local and settings.nodes != len(self._ring):
            self._resize()

    def flush(self, node: Node) -> None:
        self._servers[node.name].contents.empty()

    def backlog(self) -> Iterator[tuple[str, int]]:
        yield from super().backlog()
        yield f"{self.name}'s shared fetches", self.counts.waiting

    def is_warming(self) -> bool:
        return self.warmth.is_warming()

    def unrest(self, memory: float) -> str:
        return "" if self.warmth.is_steady() else f"the contents of {self.name} were unsettled"

    def drifts(self) -> Iterator[Drift]:
        return self.warmth.drifts()

    def finish(self) -> None:
        if any(each.ttl and each.ttl < self.world.design.duration for each in self.settings_ever()):
            self.act("ttl")

    def settled(self) -> bool:
        return not any(server.contents.unsent for server in self._services)

    def _server(self, label: str, caller: Node | None = None) -> Server:
        if (name := f"{self.name}/{label}") not in self._servers:
            server = self._servers[name] = Server(self, label, caller)
            services = self._services[server] = Services(partial(self._build, server))
            server.node.on_wipe.append(services.clear)
            if self.settings.rehash_after:
                server.node.watchers.append(lambda: self.env.start(self._review(server)))
        return self._servers[name]

    def _build(self, server: Server, endpoint: str) -> Service:
        service = writing(server) if endpoint == "write" else reading(server, endpoint)
        if self.settings.fallback == IGNORE:
            key = option_key(self.name, next(self.settings.links(endpoint)), "fallback")
            service = falling_back(noting(partial(self.world.act, key), ignore), service)
        if server.node.cores:
            service = unless_full(server.node.cores, service)
        service = server.host.guard(self.limited(server.node, service))
        return self.entrance(service, endpoint) if self.settings.local else service

    def _inside(self, caller: Node) -> Server:
        """The local cache of `caller`. One that joins during the run starts empty."""
        known = len(self._servers)
        server = self._server(caller.name, caller)
        if len(self._servers) > known and self.env.now <= 0:
            self._preload(lambda key: server, 1)
            # This makes the next tier too, if that is local.
            server.origin(self.settings.endpoint_names(self.world.design)[0])
        return server

    def _resize(self) -> None:
        before = self._ring
        self._ring = [self._server(label) for label in self.settings.node_names()]
        for server in before[len(self._ring) :] + self._ring[len(before) :]:
            server.contents.empty()
            server.node.set_in_service(len(self._ring) > len(before))
        self.pay_for(len(self._ring) - len(before))
        self._rehash()

    def _review(self, server: Server) -> Task:
        """Callers believe what a node has been for a whole `rehash_after`."""
        changes = self._state_changes[server] = self._state_changes.get(server, 0) + 1
        yield self.settings.rehash_after
        is_misjudged = server.node.responsive == (server in self._ejected)
        if self._state_changes[server] == changes and is_misjudged:
            self._ejected ^= {server}
            self.act("rehash_after")
            self._rehash()
            change = "leaves" if server in self._ejected else "rejoins"
            self.world.recorder.mark(f"{server.node.name} {change} the ring", self.world.clock.now)

    def _rehash(self) -> None:
        scheme = self.settings.sharding.build([server.node.name for server in self._ring])
        for server in self._ring:
            if server in self._ejected and len(scheme.nodes) > 1:
                scheme.remove(server.node.name)

        def owner(key: Any) -> Server:
            return self._servers[scheme.get_node(key)]

        only = self._servers[scheme.nodes[0]]
        self.owner = (
            lru_cache(MOST_MEMOISED_KEYS)(owner) if len(scheme.nodes) > 1 else lambda key: only
        )

    def _note_hot_node(self) -> None:
        shares: dict[str, float] = defaultdict(float)
        ranked = merge(*map(_by_popularity, self.world.keys.reaching(self.name)))
        for rarity, key in islice(ranked, _HOT_KEYS if self._ring[1:] else 0):
            shares[self.owner(key).node.name] += math.exp(-rarity)
        if shares:
            self.world.recorder.recording.hot_nodes[self.name] = max(shares, key=shares.__getitem__)

    def _preload(self, owner: Callable[[Hashable], Server], nodes: int) -> None:
        if not self.settings.preload:
            return
        world, capacity = self.world, self.settings.capacity
        source = world.audit.source(self.name, self.settings.endpoint_names(world.design)[0])
        unwritten = getattr(world.components[source], "unwritten", lambda key: UNWRITTEN)
        ranked = merge(*map(_by_popularity, world.keys.reaching(self.name)))
        # The rows that handlers start with count as popular in the order in which they were put.
        rows = getattr(world.components[source], "initial", None)
        chosen: dict[Server, list[Hashable]] = {}
        for key in islice(rows or (key for _, key in ranked), capacity * nodes):
            chosen.setdefault(owner(key), []).append(key)
        for server, keys in chosen.items():
            # The most popular go in last, and so are the last to be evicted.
            for key in reversed(keys[:capacity]):
                server.contents.keep(key, unwritten(key))
            self.preloaded += min(len(keys), capacity)


def _by_popularity(space: Space) -> Iterator[tuple[float, int]]:
    """Each key after its rarity: about minus the log of its share of the space's requests."""
    top = -math.log(space.share(space.first) or 1)
    for rank, key in enumerate(space.keys, 1):
        yield top + space.skew * math.log(rank), key
