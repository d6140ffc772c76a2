"""How a cache node serves a read."""

from __future__ import annotations

from functools import partial

from sim.algorithms import should_refresh_early
from sim.components.cache.contents import Flight
from sim.components.cache.server import Server
from sim.kernel import Signal, Task, Work
from sim.model.data import ABSENT
from sim.model.service import TIMED_OUT, Reply, Request, Service


def reading(server: Server, endpoint: str) -> Service:
    """A miss goes through `Misses` only for the features that need it."""
    cache, lookups = server.cache, server.lookups
    settings, name, counts, env = cache.settings, cache.name, cache.counts, cache.env
    origin = server.origin(endpoint)
    misses = Misses(server, origin)
    get, keep = server.contents.entries.get, server.contents.entries.set
    visit = None if server.is_direct else server.visit
    find = misses.find if server.contents.renews or settings.writes == "write_behind" else None
    shares = settings.coalesce or settings.leases
    is_awaited = misses.is_awaited
    fetches = bool(settings.ttl or settings.absent_ttl or visit)

    def read(request: Request) -> Work[Reply]:
        if visit is not None:
            arrival = yield from visit(request)
            if not arrival.ok:
                return (yield from misses.bypass(request, arrival))
        elif lookups is not None:
            if request.trace is not None:
                request.trace.enter(name, "service")
            yield next(lookups)
        reply: Reply | None = get(request.key) if find is None else find(request)
        if reply is not None:
            counts.hits += 1
            return reply
        counts.misses += 1
        if shares:
            return (yield from misses.share(request))
        if fetches:
            return (yield from misses.fetch(request, None))
        reply = yield from origin(request)
        if reply.ok and reply is not ABSENT and env.now >= 0.0 and is_awaited(request):
            keep(request.key, reply, None)
        return reply

    return read


class Misses:
    """When a read goes to the origin, and whether it goes alone."""

    def __init__(self, server: Server, origin: Service) -> None:
        self._server = server
        self._origin = origin
        self._contents = server.contents
        self._cache = cache = server.cache
        self._env = cache.env
        self._random = partial(next, cache.world.streams.uniforms(f"{cache.name}.early_refresh"))

    def find(self, request: Request) -> Reply | None:
        """The reply that the node can give at once. It may begin to renew it."""
        contents, key, settings = self._contents, request.key, self._cache.settings
        entry = contents.entries.get(key)
        if key in contents.unsent:
            return contents.unsent[key].reply
        if entry is None or not contents.renews:
            return entry  # type: ignore[no-any-return]
        reply: Reply = entry.reply
        now, beta = self._env.now, float(settings.early_refresh)
        if now < entry.fresh_until:
            lead = contents.last_fetch_time if entry.fetch_time is None else entry.fetch_time
            if not (
                beta and should_refresh_early(now, entry.fresh_until, lead, beta, self._random)
            ):
                return reply
        self._cache.act("early_refresh" if now < entry.fresh_until else "stale_while_revalidate")
        if self._flight_to_join(request):
            return reply
        if not settings.stale_while_revalidate:
            return None
        twin = request.copy()
        twin.trace = None
        twin.outlive_callers()
        self._launch(twin)
        return reply

    def bypass(self, request: Request, refusal: Reply) -> Work[Reply]:
        if not self._server.goes_around(refusal):
            return refusal
        self._cache.counts.misses += 1
        self._cache.counts.bypassed += 1
        return (yield from self._origin(request))

    def is_awaited(self, request: Request) -> bool:
        """In cache-aside the caller sets the entry, and so must still be there for the reply."""
        call = request.call
        return call.callee not in self._cache.aside_tiers or not call.is_given_up()

    def fetch(self, request: Request, lease: Flight | None) -> Work[Reply]:
        contents, began = self._contents, self._env.now
        reply = yield from self._origin(request)
        leased = lease is None or contents.flights.get(request.key) is lease
        if not leased:
            self._cache.act("leases")
        if reply.ok and leased and self._server.node.responsive and self.is_awaited(request):
            contents.last_fetch_time = self._env.now - began
            contents.fill(request.key, reply, contents.last_fetch_time)
        return reply

    def share(self, request: Request) -> Work[Reply]:
        """All who wait for a fetch get its reply, a failure too."""
        counts = self._cache.counts
        if flight := self._flight_to_join(request):
            counts.coalesced += 1
            self._cache.act("coalesce")
            self._cache.act("leases")
            if request.trace is not None:
                request.trace.enter(self._cache.name, "lock")
        else:
            flight = self._launch(request.followed().copy())
        counts.waiting += 1
        yield from flight.landed.wait()
        assert flight.reply is not None
        return flight.reply

    def _flight_to_join(self, request: Request) -> Flight | None:
        flight = self._contents.flights.get(request.key)
        timely = flight and self._env.now - flight.sent < self._cache.settings.lock_timeout
        return flight if timely else None

    def _launch(self, request: Request) -> Flight:
        """An overdue flight is sent again, so that those who wait for it are answered too."""
        flight = self._contents.flights.setdefault(request.key, Flight(Signal(self._env)))
        flight.sent = self._env.now
        call = request.call
        request.outlive_callers()  # Others want the reply, whatever becomes of this caller.
        if not self._cache.settings.coalesce:
            request.call = call  # But it is the holder of a lease who sets the entry.
        self._env.start(self._fly(request, flight))
        return flight

    def _fly(self, request: Request, flight: Flight) -> Task:
        lease = flight if self._cache.settings.leases else None
        reply = yield from self._server.host.supervise(self.fetch(request, lease))
        if self._contents.flights.get(request.key) is flight:
            del self._contents.flights[request.key]
        if flight.reply is None:
            flight.reply = reply if self.is_awaited(request) else TIMED_OUT
            self._cache.counts.waiting -= len(flight.landed.waiters)
            flight.landed.send()
