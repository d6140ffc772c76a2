"""Shows the checker each read and write where a client or a step meets the data tier."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, cast, runtime_checkable

from sim.kernel import Work
from sim.model.data import ABSENT, Write
from sim.model.data_paths import DataPaths
from sim.model.service import Reply, Request, Service, Unversioned
from sim.recording.checker import Checker, LogicalWrite
from sim.recording.recording import Recording
from sim.scenario.calls import Link, split_target

if TYPE_CHECKING:
    from sim.model.node import Node
    from sim.model.world import World


@runtime_checkable
class VersionSource(Protocol):
    """A component where data comes to rest."""

    def held(self, key: Hashable) -> int:
        """The version that a key has."""

    def safe(self, key: Hashable) -> int:
        """The version that a key keeps, whatever fails."""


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
        """The scopes that read cached pages or replicas whose age is not known."""
        self._paths = DataPaths(world.design)
        self.has_writes = self._paths.has_writes

    def watch(self, caller: Node, link: Link, path: str, inner: Service) -> Service:
        """`inner` is the call with all its attempts."""
        if not self.has_writes:
            return inner
        endpoint = self._design.endpoint_of(link.component, link.endpoint)
        operation = self._paths.operation(link.component, endpoint)
        if self._paths.passes_on(caller.owner):
            if operation == "write" and path.endswith(".fallback"):
                return _as_write(inner)
            return inner if operation else _as_page(inner)
        if not operation:
            writes = "write" in self._paths.reaches(link.component, endpoint)
            settings = self._design.components.get(caller.owner)
            if writes and settings and settings.steps():
                return _from_step(path.removesuffix(".fallback"), inner)
            return inner
        *between, store = self._paths.way_down(link.component, endpoint, operation)
        if store not in self._checkers:
            source = self._world.components[store]
            safe = source.safe if isinstance(source, VersionSource) else lambda key: 2**63
            self._checkers[store] = Checker(store, self._world.recorder, self._world.env, safe)
        if operation == "write":
            step = path.removesuffix(".fallback")
            is_first = caller.owner in self._design.clients and step == path
            return self._writing(store, step, inner, once=is_first and not link.options.fallback)
        asked = endpoint if store == link.component else "read"
        is_dated = self._design.components[store].dates_reads(asked)
        if self._paths.hides_reads(store) or not (is_dated or between):
            inner = self._noting_undated(inner)
        elif not is_dated:
            inner = self._counting_underdated(inner)
        through_app = not all(map(self._paths.passes_on, between))
        return self._reading(self._checkers[store], through_app, inner)

    def source(self, component: str, endpoint: str) -> str:
        """The component whose data a read of `endpoint` ends up with."""
        operation = self._paths.operation(component, endpoint)
        return self._paths.way_down(component, endpoint, operation)[-1]

    def is_bypassed(self, cache: str, is_local: bool) -> bool:
        """Whether its data is written where one of its nodes does not see it."""
        endpoint = self._design.endpoint_of(cache, None)
        way = self._paths.way_down(cache, endpoint, self._paths.operation(cache, endpoint))
        writers = {
            route.caller
            for route in self._design.routes
            if route.endpoint == "write" and route.link.component in {*way} - {cache}
        }
        heard = set() if is_local else set(filter(self._paths.passes_on, [cache, *way]))
        return bool(writers - heard)

    def unrest(self, memory: float) -> str:
        """Data that stays stale heals, or spreads, only as requests come to each key."""
        ages = {name: each.take_stalest() for name, each in self._checkers.items()}
        stale = (name for name, age in ages.items() if age > memory)
        return next((f"reads of {name} were long out of date" for name in stale), "")

    def begin_write(self, store: str, step: str, request: Request) -> Write:
        """What to send in place of the request's payload. All attempts are one logical write."""
        checker, key, given = self._checkers[store], request.key, request.payload
        notes, slot = request.notes, (checker, step, request.repeat, key)
        write: Write | None = notes.get(slot)
        if write is None:
            write = notes[slot] = self._new_write(checker, request)
        elif write.logical:
            write.logical.callers += 1
        # What was meant for another key or store gives no value.
        if type(given) is Write and given.logical in (None, write.logical):
            return Write(given.value, write.version, given.change, write.logical)
        return write

    def _new_write(self, checker: Checker, request: Request) -> Write:
        scope, now = request.flow.scope, self._world.env.now
        logical = LogicalWrite(checker, request.key, scope, request.start, request.session, now)
        return Write(None, None, None, logical)

    def end_write(self, write: Write, reply: Reply) -> None:
        if logical := write.logical:
            made = reply.ok and reply.status < 400 and type(reply) is not Unversioned
            logical.checker.end_write(logical, reply.version if made else None)

    def committed(self, store: str, write: Write) -> None:
        """The commit feed: an attempt of `write` has taken effect."""
        if (logical := write.logical) and logical.checker.name == store:
            logical.checker.committed(logical)
        elif logical:
            self._divert(store, logical, 1)

    def revoked(self, store: str, write: Write) -> None:
        if (logical := write.logical) and logical.checker.name == store:
            logical.checker.revoked(logical)
        elif logical:
            self._divert(store, logical, -1)

    def _divert(self, store: str, logical: LogicalWrite, effects: int) -> None:
        """A cache's fallback takes writes that were meant for the store behind the cache."""
        logical.checker.diverted(
            logical, cast(VersionSource, self._world.components[store]).held, effects
        )

    def judge(self) -> None:
        """Look for lost writes, once the stores have settled."""
        for name, checker in self._checkers.items():
            if isinstance(source := self._world.components[name], VersionSource):
                checker.finish(source.held)

    def add_unwatched_reads(self, recording: Recording) -> None:
        """With no writes, each served request that reads stands for a read that was fresh."""
        for name, group in () if self.has_writes else self._world.clients.items():
            for endpoint, flow in group.flows.items():
                if self._paths.reaches(split_target(self._design.clients[name].to)[0], endpoint):
                    recording.series[flow.scope, "reads"] = recording.values(flow.scope, "served")

    def withhold_undated_reads(self, recording: Recording) -> None:
        """The reads that could be judged would pass for all, though they leave out every hit."""
        for scope in sorted(self._undated):
            for wider in (scope, scope.partition(".")[0], ""):
                for series in ("reads", "stale_reads", "own_reads", "repeat_reads"):
                    recording.series[wider, series] = 0 * recording.values(wider, series)

    def _noting_undated(self, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            self._undated.add(request.flow.scope)
            return inner(request)

        return call

    def _counting_underdated(self, inner: Service) -> Service:
        """A cache's own staleness is known, and so gives a lower bound."""

        def call(request: Request) -> Work[Reply]:
            request.flow.count("underdated_reads", request)
            return inner(request)

        return call

    def _reading(self, checker: Checker, through_app: bool, inner: Service) -> Service:
        def call(request: Request) -> Work[Reply]:
            key, session, page = request.key, request.session, request.payload
            expected = None
            if not (type(page) is _Reading and page.checker is checker and page.key == key):
                expected = checker.begin_read(key, session)
                if through_app:
                    request = request.copy()
                    request.payload = _Reading(checker, key)
            reply = yield from inner(request)
            if reply.ok and type(reply) is not Unversioned:
                if expected is None:
                    if page.found is None or reply.version > page.found.version:
                        page.found = reply
                elif reply.status < 400:
                    scope = request.flow.scope
                    checker.end_read(key, session, scope, request.start, expected, reply.version)
            return reply

        return call

    def _writing(self, store: str, step: str, inner: Service, *, once: bool) -> Service:
        """`once` says that this call is all that the request does, and that nothing repeats it."""
        checker = self._checkers[store]

        def call(request: Request) -> Work[Reply]:
            write = None
            if once:
                write = request.payload = self._new_write(checker, request)
            elif not _is_watched(request, checker):
                request = request.copy()
                write = request.payload = self.begin_write(store, step, request)
            reply = yield from inner(request)
            if write:
                self.end_write(write, reply)
            return reply

        return call


def _is_watched(request: Request, checker: Checker) -> bool:
    """Whether it carries a write of its key that the checker was shown further up."""
    logical = request.payload.logical if type(request.payload) is Write else None
    return logical is not None and logical.checker is checker and logical.key == request.key


def _from_step(path: str, inner: Service) -> Service:
    """Two steps that call one endpoint make two writes there, and not two attempts of one."""

    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.repeat = (*request.repeat, path)
        return inner(twin)

    return call


def _as_write(inner: Service) -> Service:
    """A fallback that writes may stand in for a read, whose payload is no write."""

    def call(request: Request) -> Work[Reply]:
        if type(request.payload) is not Write:
            request = request.copy()
            request.payload = None
        return inner(request)

    return call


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
