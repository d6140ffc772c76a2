"""Shows the checker each read and write where a client or a step meets the data tier."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Protocol, cast, runtime_checkable

from sim.kernel import Work, fusible
from sim.model.data import ABSENT, Write
from sim.model.service import Reply, Request, Service, Unversioned
from sim.recording.checker import Checker, Intent
from sim.recording.recording import Recording
from sim.scenario.calls import Link, split_target
from sim.scenario.components.app import AppSettings
from sim.scenario.components.queue import QueueSettings
from sim.scenario.handlers import Use

if TYPE_CHECKING:
    from sim.model.node import Node
    from sim.model.world import World


@runtime_checkable
class Keeper(Protocol):
    """A component where data comes to rest."""

    def held(self, key: Hashable) -> int:
        """The version that a key has."""

    def safe(self, key: Hashable) -> int:
        """The version that a key keeps, whatever fails."""


@dataclass(slots=True, eq=False, kw_only=True)
class _Watched(Write):
    checker: Checker
    intent: Intent


@dataclass(slots=True)
class _Reading:
    """The payload of a read that is watched already, for an app behind a cache to see."""

    checker: Checker
    key: Hashable
    found: Reply | None = None
    """The newest row of the key that the app has read."""


class Audit:
    """One checker for each store. In a scenario with no writes, nothing is watched."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._design = world.design
        self._checkers: dict[str, Checker] = {}
        self._undated: set[str] = set()
        """The scopes that read cached pages whose age is not known."""
        self._way_down = cache(self._find_way_down)
        self._reaches = cache(self._find_operations)

    def watch(self, caller: Node, link: Link, path: str, inner: Service) -> Service:
        """`inner` is the call with all its attempts."""
        endpoint = self._design.endpoint_of(link.component, link.endpoint)
        operation = self._operation(link.component, endpoint)
        if not self.has_writes:
            return inner
        if self._passes_on(caller.owner):
            return inner if operation else _as_page(inner)
        if not operation:
            writes = "write" in self._reaches(link.component, endpoint)
            if writes and isinstance(self._design.components.get(caller.owner), AppSettings):
                return _from_step(path.removesuffix(".fallback"), inner)
            return inner
        *between, store = self._way_down(link.component, endpoint, operation)
        if store not in self._checkers:
            keeper = self._world.components[store]
            safe = keeper.safe if isinstance(keeper, Keeper) else lambda key: 2**63
            self._checkers[store] = Checker(
                store, self._world.recorder, self._world.env.clock, safe
            )
        if operation == "write":
            return self._writing(store, path.removesuffix(".fallback"), inner)
        if self._hides_reads(store):
            inner = self._noting_undated(inner)
        return self._reading(self._checkers[store], not all(map(self._passes_on, between)), inner)

    def source(self, component: str, endpoint: str) -> str:
        """The component whose data a read of `endpoint` ends up with."""
        return self._way_down(component, endpoint, self._operation(component, endpoint))[-1]

    def begin_write(self, store: str, step: str, request: Request) -> Write:
        """What to send in place of the request's payload. All attempts are one logical write."""
        checker, key, given = self._checkers[store], request.key, request.payload
        slot = checker, step, request.repeat, key
        write: _Watched | None = request.notes.get(slot)
        if write is None:
            now = self._world.env.now
            intent = Intent(key, request.flow.scope, request.start, request.session, now)
            write = request.notes[slot] = _Watched(checker=checker, intent=intent)
        checker.begin_write(write.intent)
        if isinstance(given, Write):
            return _Watched(
                given.value,
                write.version,
                given.change,
                write,
                checker=checker,
                intent=write.intent,
            )
        return write

    def end_write(self, write: Write, reply: Reply) -> None:
        assert isinstance(write, _Watched)
        made = reply.ok and reply.status < 400 and not isinstance(reply, Unversioned)
        write.checker.end_write(write.intent, reply.version if made else None)

    def committed(self, store: str, write: Any) -> None:
        """The commit feed: an attempt of `write` has taken effect."""
        if intent := self._intent(store, write):
            self._checkers[store].committed(intent)
        else:
            self._divert(store, write, 1)

    def revoked(self, store: str, write: Any) -> None:
        if intent := self._intent(store, write):
            self._checkers[store].revoked(intent)
        else:
            self._divert(store, write, -1)

    def _divert(self, store: str, write: Any, effects: int) -> None:
        """A cache's fallback takes writes that were meant for the store behind the cache."""
        if isinstance(write, _Watched):
            keeper = cast(Keeper, self._world.components[store])
            write.checker.diverted(write.intent, keeper.held, effects)

    def judge(self) -> None:
        """Look for lost writes, once the stores have settled."""
        for name, checker in self._checkers.items():
            if isinstance(keeper := self._world.components[name], Keeper):
                checker.finish(keeper.held)

    def add_unwatched_reads(self, recording: Recording) -> None:
        """With no writes, each served request that reads stands for a read that was fresh."""
        for name, group in () if self.has_writes else self._world.clients.items():
            for endpoint, flow in group.flows.items():
                if self._reaches(split_target(self._design.clients[name].to)[0], endpoint):
                    recording.series[flow.scope, "reads"] = recording.values(flow.scope, "served")

    def withhold_undated_reads(self, recording: Recording) -> None:
        """The reads that could be judged would pass for all, though they leave out every hit."""
        for scope in sorted(self._undated):
            for wider in (scope, scope.partition(".")[0], ""):
                for series in ("reads", "stale_reads"):
                    recording.series[wider, series] = 0 * recording.values(wider, series)

    def _hides_reads(self, last: str) -> bool:
        """Whether the end of a way down is a cache of pages that are made from other data."""
        return any("read" in self._reaches(*call[:2]) for call in self._calls(last, "read"))

    @fusible
    def _noting_undated(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            self._undated.add(request.flow.scope)
            return inner(request)

        return call

    @fusible
    def _reading(self, checker: Checker, through_app: bool, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            key, session, page = request.key, request.session, request.payload
            if type(page) is _Reading and page.checker is checker and page.key == key:
                reply = yield from inner(request)
                versioned = reply.ok and type(reply) is not Unversioned
                if versioned and (page.found is None or reply.version > page.found.version):
                    page.found = reply
                return reply
            if through_app:
                request = request.copy()
                request.payload = _Reading(checker, key)
            expected = checker.begin_read(key, session)
            reply = yield from inner(request)
            if reply.ok and reply.status < 400 and type(reply) is not Unversioned:
                scope = request.flow.scope
                checker.end_read(key, session, scope, request.start, expected, reply.version)
            return reply

        return call

    @fusible
    def _writing(self, store: str, step: str, inner: Service) -> Service:
        checker = self._checkers[store]

        def call(request: Request) -> Work[Reply]:
            given, twin = request.payload, request.copy()
            if isinstance(given, _Watched):
                if given.checker is checker and given.intent.key == request.key:
                    return (yield from inner(request))
                twin.payload = None
            write = twin.payload = self.begin_write(store, step, twin)
            reply = yield from inner(twin)
            self.end_write(write, reply)
            return reply

        return call

    def _intent(self, store: str, write: Any) -> Intent | None:
        watched = isinstance(write, _Watched) and write.checker is self._checkers.get(store)
        return write.intent if watched else None

    @cached_property
    def has_writes(self) -> bool:
        routes = self._design.routes
        return any(
            self._operation(each.link.component, each.endpoint) == "write" for each in routes
        )

    def _operation(self, component: str, endpoint: str) -> str | None:
        return self._design.components[component].operation(endpoint, self._design)

    def _passes_on(self, name: str) -> bool:
        """Whether it is part of the data tier, as a cache is, or a balancer in front of one."""
        settings = self._design.components.get(name)
        endpoints = settings.endpoint_names(self._design) if settings else ()
        return any(self._operation(name, endpoint) for endpoint in endpoints)

    def _calls(self, component: str, endpoint: str) -> Iterator[tuple[str, str, Link]]:
        for link in self._design.components[component].links(endpoint):
            yield link.component, self._design.endpoint_of(link.component, link.endpoint), link

    def _find_way_down(self, component: str, endpoint: str, operation: str | None) -> list[str]:
        """The components that hand a reply up, as far as the last that keeps the key's data.

        An app's page stands for its last read of the key, and its answer to a write for its last
        call. A handler or a queue makes a reply of its own.
        """
        is_queue = isinstance(self._design.components[component], QueueSettings)
        calls = [] if is_queue else list(self._calls(component, endpoint))
        for callee, called, link in reversed(calls) if operation == "read" else calls[-1:]:
            same_key = not link.key_space and not isinstance(link.options, Use)
            if same_key and (below := self._way_down(callee, called, operation)):
                return [component, *below]
        return [component] if self._operation(component, endpoint) == operation else []

    def _find_operations(self, component: str, endpoint: str) -> set[str]:
        """What a call can do to data, there or further down."""
        found: set[str] = set(filter(None, [self._operation(component, endpoint)]))
        return found.union(*(self._reaches(*call[:2]) for call in self._calls(component, endpoint)))


@fusible
def _from_step(path: str, inner: Service) -> Service:
    """Two steps that call one endpoint make two writes there, and not two attempts of one."""

    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.repeat = (*request.repeat, path)
        return inner(twin)

    return call


@fusible
def _as_page(inner: Service) -> Service:
    """A cache's call to an app. The page is as old as what the app read of the key to make it."""

    def call(request: Request) -> Work[Reply]:
        asked, twin, page = request.payload, request.copy(), None
        if isinstance(asked, Write):
            return (yield from inner(request))
        if isinstance(asked, _Reading):
            page = twin.payload = _Reading(asked.checker, asked.key)
        reply = yield from inner(twin)
        found = page.found if page else None
        if not reply.ok or reply is found or reply is ABSENT:
            return reply
        kind, version = (Reply, found.version) if found else (Unversioned, 0)
        dated = kind("served", version, reply.value, reply.size, reply.status)
        dated.promises = reply.promises
        return dated

    return call
