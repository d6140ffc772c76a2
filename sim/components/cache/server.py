"""One node of a cache: what it holds, and the way to it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from sim.components.cache.contents import Contents
from sim.kernel import Work
from sim.model.calls import connect
from sim.model.node import Node
from sim.model.policies import time_limit
from sim.model.service import OK, Reply, Request, Service
from sim.model.slots import Cores
from sim.scenario.calls import IGNORE

if TYPE_CHECKING:
    from sim.components.cache.model import Cache


class Server:
    """`node` holds the entries. `host` does the rest of a call, and so decides its fate.

    A proxy is its own host, and a local cache's host is its caller. Under cache-aside the callers
    fetch for themselves, so that a stand-in that no fault can halt is the host.
    """

    def __init__(self, cache: Cache, label: str, caller: Node | None = None) -> None:
        world, settings = cache.world, cache.settings
        self.cache = cache
        self.node = node = cache.add_node(label, zones=() if caller else None)
        self.contents = Contents(cache, node)
        node.on_wipe.append(self.contents.lose)
        if settings.cores:
            info = cache.resource("cores", "nodes", "cores")
            node.fit_cores(Cores(node, info, settings.cores, settings.queue))
        if caller:
            # Calls are the cache's, but leave from the caller's side of any partition.
            self.host = caller
            self._sender = Node(world, cache.name, caller.role, zones=caller.zones)
            caller.on_wipe.append(self._die_with_host)
        elif settings.when_down == "fail":
            self.host = self._sender = node
        else:
            self.host = self._sender = Node(world, cache.name, node.name)
            self.host.can_halt = False
        slowed = world.has_fault(node, "slow")
        has_faults = slowed or node.can_halt or world.network.can_impair(node)
        self.is_direct = not (settings.cores or settings.lookup_timeout or has_faults)
        """Whether a visit is no more than the time of a look-up."""
        self.prepare()

    def prepare(self) -> None:
        """Build `visit` from the settings of the moment."""
        cache, node, settings = self.cache, self.node, self.cache.settings
        lookups = cache.durations("lookup", settings.lookup) if settings.lookup else None
        self.lookups = lookups

        def look_up(request: Request) -> Work[Reply]:
            reply = OK
            if lookups is not None:
                reply = yield from node.compute(next(lookups), request)
            if reply.ok and callable(request.payload):
                reply = request.payload() or OK
            return reply

        visit = cache.world.network.to_node(node, node.guard(look_up))
        if settings.lookup_timeout:
            expiry = cache.world.expiry(settings.lookup_timeout)
            visit = time_limit(expiry, visit, partial(cache.act, "lookup_timeout"))
        self.visit: Service = visit
        """Takes a look-up's time on the node. Not served if the node is down or turns it away."""

    def perform(self, request: Request, action: Callable[[], Reply | None]) -> Work[Reply]:
        """A visit that ends in `action`, even if the caller has stopped waiting by then."""
        twin = request.copy()
        twin.payload = action
        return self.visit(twin)

    def goes_around(self, refusal: Reply) -> bool:
        """Whether a call whose visit ended like this goes on without the cache."""
        return self.cache.settings.when_down == "origin" and refusal.outcome != "rejected"

    def origin(self, endpoint: str) -> Service:
        """Leaves out `fallback: ignore`, whose empty reply must not be taken for a value."""
        cache, settings = self.cache, self.cache.settings
        if settings.fallback == IGNORE:
            settings = settings.model_copy(update={"fallback": None})
        return connect(cache.world, self._sender, next(settings.links(endpoint)), cache.name)

    def _die_with_host(self) -> None:
        self.node.wipe()
        self._sender.crash()
        self._sender.recover()
