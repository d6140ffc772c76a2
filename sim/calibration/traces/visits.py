"""From spans to visits: one service's handling of one request, with the calls that it made."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter
from statistics import median
from typing import Literal, NamedTuple

from msgspec import Struct

from sim.calibration.traces.spans import Origin, Peer, Span

_MOST_DEPTH = 100
_start = attrgetter("start")


class Target(NamedTuple):
    verb: Literal["call", "read", "write", "publish"]
    component: str
    endpoint: str
    """Of a store: what tells one query from another."""


class Call(Struct, gc=False, eq=False):
    """Its times are by the caller's clock."""

    start: int
    end: int
    span: Span | None
    """The caller's own, if it made one."""
    visit: Visit | None
    failed: bool
    attempts: int = 1
    targets: tuple[Target, ...] = ()
    """One, unless it is a message that several consume."""


class Visit(Struct, gc=False, eq=False):
    span: Span
    end: int
    calls: list[Call]
    asked_for: int | None = None
    """How long its caller waited, where that is known."""
    is_request: bool = False
    """Whether it came from outside."""
    service: str = ""
    endpoint: str = ""

    @property
    def start(self) -> int:
        return self.span.start

    def awaits(self, call: Call) -> bool:
        """A span may close a little before the last call within it does."""
        return call.end - self.end <= (call.end - call.start) / 2

    def self_time(self) -> Iterator[tuple[int, int]]:
        """The stretches in which it waits for no call."""
        since = self.start
        for call in self.calls:
            if self.awaits(call):
                if call.start > since:
                    yield since, min(call.start, self.end)
                since = max(since, call.end)
        if since < self.end:
            yield since, self.end


class Visits:
    """Takes the traces apart, and so empties `traces`."""

    def __init__(self, traces: dict[int, list[Span]]) -> None:
        self.all: list[Visit] = []
        self.adrift = 0
        self._unaligned: list[tuple[Visit, Call]] = []
        self._edges: set[tuple[str, str, str]] = set()
        """Each parent's service, with its child's service and name."""
        self._orphans: Counter[tuple[str, str]] = Counter()
        self._entries: Counter[tuple[str, str]] = Counter()
        broken = []
        while traces:
            spans = _distinct(traces.popitem()[1])
            self._survey(spans)
            if any(span.parent and span.parent not in spans for span in spans.values()):
                broken.append(spans)
            else:
                self._add(spans)
        for spans in broken:
            self._adopt(spans)
            self._add(spans)
        self._align()
        self.generators = self._without_generators()
        """The services that only make the load, and are no part of the system."""
        self.all.sort(key=lambda visit: (visit.start, visit.end, visit.span.origin))

    def _survey(self, spans: dict[int, Span]) -> None:
        for span in spans.values():
            service = span.origin.service
            self._entries[service, span.name] += 1
            if parent := spans.get(span.parent):
                self._edges.add((parent.origin.service, service, span.name))
            else:
                self._orphans[service, span.name] += 1

    def _is_entry(self, span: Span) -> bool:
        """Whether its like mostly have no parent, as behind a proxy that exports no spans."""
        key = span.origin.service, span.name
        return not span.parent or 2 * self._orphans[key] > self._entries[key]

    def _adopt(self, spans: dict[int, Span]) -> None:
        """An orphan goes to the shortest span around it that is of a known parent's service."""
        for span in spans.values():
            if span.parent and span.parent not in spans and not self._is_entry(span):
                around = (
                    other
                    for other in spans.values()
                    if other.start <= span.start <= span.end <= other.end
                    and other.end - other.start > span.end - span.start
                    and (other.origin.service, span.origin.service, span.name) in self._edges
                )
                if parent := min(around, key=lambda each: each.end - each.start, default=None):
                    span.parent = parent.id

    def _add(self, spans: dict[int, Span]) -> None:
        children: dict[int, list[Span]] = defaultdict(list)
        for span in spans.values():
            children[span.parent if span.parent in spans else 0].append(span)
        for root in children[0]:
            if not self._is_entry(root):
                self.adrift += 1
                continue
            # A load generator's span is no part of the system.
            served = _inside(root, children)[1] if root.kind == "client" else [root]
            for span in _handlers(served, children):
                span.sampled = root.sampled
                self._visit(span, children, None, 0).is_request = True

    def _without_generators(self) -> list[str]:
        """One serves nothing and has no store, and most of its calls go to traced servers."""
        own = defaultdict[str, list[Visit]](list)
        serving = set[str]()
        for visit in self.all:
            if visit.is_request and visit.span.kind == "internal":
                own[visit.span.origin.service].append(visit)
            else:
                serving.add(visit.span.origin.service)
        found = []
        for service in sorted(own.keys() - serving):
            calls = [(visit, call) for visit in own[service] for call in visit.calls]
            served = sum(bool(c.visit and c.visit.span.kind == "server") for _, c in calls)
            if 2 * served > len(calls) and all(peer_of(c).kind != "store" for _, c in calls):
                found.append(service)
                for visit, call in calls:
                    if callee := call.visit:
                        callee.is_request, callee.asked_for = True, None
                        callee.span.sampled = visit.span.sampled
        if found:
            self.all = [each for each in self.all if each.span.origin.service not in found]
        return found

    def _visit(
        self, entry: Span, children: dict[int, list[Span]], asked_for: int | None, depth: int
    ) -> Visit:
        visit = Visit(entry, entry.end, [], asked_for)
        self.all.append(visit)
        own = [entry] * (depth < _MOST_DEPTH)
        for span in own:
            is_client = span is not entry and span.kind in ("client", "producer")
            below = children.get(span.id, ())
            remote: list[Span] = []
            for child in below:
                if _leaves(span, child):
                    remote.append(child)
                elif not is_client:
                    own.append(child)
            if is_client and len(remote) < len(below):
                remote, apart, is_call = _unwrap(span, children)
                own += apart
                below = remote if is_call else below
            if span is not entry and len(remote) == len(below) == 1:
                is_client |= span.kind is None and remote[0].kind != "consumer"
            wraps = is_client and len(remote) == 1 and remote[0].kind != "consumer"
            for child in _handlers(remote, children):
                waited = span.end - span.start if wraps else None
                callee = self._visit(child, children, waited, depth + 1)
                if wraps:
                    failed = span.failed or child.failed
                    visit.calls.append(Call(span.start, span.end, span, callee, failed))
                elif child.kind == "consumer":
                    end = span.end if is_client else span.start
                    visit.calls.append(Call(span.start, end, span, callee, False))
                else:
                    visit.calls.append(Call(child.start, child.end, None, callee, child.failed))
                    self._unaligned.append((visit, visit.calls[-1]))
            asks = is_client or (span.peer and span is not entry and span.kind != "consumer")
            if asks and not below:
                visit.calls.append(Call(span.start, span.end, span, None, span.failed))
            elif asked_for and visit.end < span.end <= entry.start + asked_for and not is_client:
                visit.end = span.end  # Its own work outlasted its span, and its caller waited.
        visit.calls.sort(key=_start)
        return visit

    def _align(self) -> None:
        """Calls with no span of the caller's have the callee's times, whose clock may be off."""
        by_pair: dict[tuple[Origin, Origin], list[tuple[Visit, Call]]] = defaultdict(list)
        for visit, call in self._unaligned:
            assert call.visit
            by_pair[visit.span.origin, call.visit.span.origin].append((visit, call))
        for pairs in by_pair.values():
            least = median(visit.start - call.start for visit, call in pairs)
            most = median(visit.end - call.end for visit, call in pairs)
            if least <= most and not least <= 0 <= most:
                earliest = max(visit.start - call.start for visit, call in pairs)
                latest = min(visit.end - call.end for visit, call in pairs)
                shift = round((earliest + latest if earliest <= latest else least + most) / 2)
                for visit, call in pairs:
                    call.start, call.end = call.start + shift, call.end + shift
                    visit.calls.sort(key=_start)


def _leaves(parent: Span, child: Span) -> bool:
    """Whether the child is another visit."""
    if child.origin.service != parent.origin.service or child.kind == "consumer":
        return not (parent.kind == "consumer" and child.origin == parent.origin)
    return child.kind == "server" and parent.kind == "client"


def _inside(client: Span, children: dict[int, list[Span]]) -> tuple[list[Span], list[Span]]:
    """Its own service's spans below it, and the other visits that begin below those."""
    own, remote = [client], list[Span]()
    for span in own:
        for child in children.get(span.id, ()):
            (remote if _leaves(span, child) else own).append(child)
    return own[1:], remote


def _unwrap(client: Span, children: dict[int, list[Span]]) -> tuple[list[Span], list[Span], bool]:
    """Of a client span with spans of its own service below it: the visits that it asks for, the
    spans that stand apart from it, and whether it is a call itself.

    What it holds, such as a connection or a lower library's span, is part of its one call. It
    only wraps calls if it holds several attempts, or queries while it names no peer.
    """
    direct, held, later = list[Span](), list[Span](), list[Span]()
    for child in children[client.id]:
        is_held = child.start < client.end  # A callback's span may keep it as a parent.
        (direct if _leaves(client, child) else held if is_held else later).append(child)
    parts = [(each, *_inside(each, children)) for each in held]
    inner = [span for each, own, _ in parts for span in (each, *own)]
    remote = direct + [span for *_, visits in parts for span in visits]

    def is_query(span: Span) -> bool:
        return bool(span.peer and span.peer.kind == "store")

    has_attempts = len(remote) > 1 or any(e.failed and not its for e, _, its in parts if remote)
    if has_attempts or (not client.peer and any(map(is_query, inner))):
        calls = [e for e, own, its in parts if its or e.failed or any(map(is_query, (e, *own)))]
        return direct, calls + later, False
    if not client.peer:
        client.peer = max(inner, key=lambda e: (bool(e.peer), e.end - e.start), default=client).peer
    return remote, later, True


def _handlers(spans: list[Span], children: dict[int, list[Span]]) -> Iterator[Span]:
    """A span that only receives messages gives way to those that process them."""
    for span in spans:
        if span.kind == "consumer" and (below := children.get(span.id)):
            inner = [e for e in below if e.kind == "consumer" and e.origin == span.origin]
            if len(inner) == len(below) or any(each.end > span.end for each in inner):
                for each in inner:
                    each.peer = each.peer or span.peer
                yield from inner
                continue
        yield span


def _distinct(spans: list[Span]) -> dict[int, Span]:
    """By id, without those exported twice. In Zipkin a server may share its client's id."""
    found: dict[int, Span] = {}
    servers: dict[int, Span] = {}
    for span in spans:
        if span.end < span.start or span.start <= 0:
            continue
        other = found.setdefault(span.id, span)
        if (other.kind == "server") != (span.kind == "server"):
            client, server = (other, span) if span.kind == "server" else (span, other)
            found[span.id], servers[span.id] = client, server
    for shared, server in servers.items():
        for span in (*found.values(), *servers.values()):
            if span.parent == shared and span.origin.service == server.origin.service:
                span.parent = ~shared
    for shared, server in servers.items():
        server.id, server.parent = ~shared, shared
        found[server.id] = server
    return found


def peer_of(call: Call) -> Peer:
    return (call.span and call.span.peer) or Peer("outside", "", "")
