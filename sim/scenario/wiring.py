"""Whether the names in a design lead somewhere, and the calls between them can be made."""

from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import chain

from sim import units
from sim.scenario import events
from sim.scenario.call_checks import option_problems
from sim.scenario.calls import IGNORE, Link, split_target
from sim.scenario.clients import DEFAULT_SPACE, SESSION_SPACE, SHARED, Client, KeySpace
from sim.scenario.component import ComponentSettings
from sim.scenario.design import LATER_KEYS, Design
from sim.scenario.limits import LONGEST_NAME
from sim.scenario.policies import Balancing
from sim.scenario.problems import KeyPath, Problem, quoted, suggestion, unknown
from sim.scenario.rate_limits import RateLimit
from sim.scenario.routes import Route, with_fallback
from sim.scenario.validation import FILE_KEYS

Endpoint = tuple[str, str]
CallGraph = dict[Endpoint, dict[Endpoint, KeyPath]]
"""For each endpoint, those that it calls and where the file says so."""

_ANY_ENDPOINT = ""
RESERVED = {*Design.model_fields, *FILE_KEYS, IGNORE}


def _check_name(place: KeyPath, name: str) -> Iterator[Problem]:
    """Paths, event targets and SLOs each give some characters a meaning."""
    if odd := next((char for char in name if char in "./*?[<>=!≤≥" or not char.isprintable()), ""):
        yield place, f"a name cannot hold {quoted(odd)}"
    elif not 0 < len(name) <= LONGEST_NAME or name != " ".join(name.split()):
        yield place, f"a name has 1 to {LONGEST_NAME} characters, and no spare spaces"


class ReferenceChecker:
    """Finds the names in a design that lead nowhere."""

    def __init__(self, design: Design) -> None:
        self._design = design

    def _endpoints(self, component: str) -> list[str] | None:
        """None where they cannot be known, as for a balancer in front of nothing or of itself."""
        try:
            return self._design.components[component].endpoint_names(self._design)
        except (KeyError, RecursionError):
            return None

    def _links(self, settings: ComponentSettings, name: str) -> Iterator[tuple[str, Link]]:
        for endpoint in self._endpoints(name) or [_ANY_ENDPOINT]:
            yield from ((endpoint, link) for link in settings.links(endpoint))

    def names(self) -> Iterator[Problem]:
        design = self._design
        for name in [*design.clients, *design.components]:
            yield from _check_name(design.place_of(name), name)
            if name in RESERVED and (name not in LATER_KEYS or _is_in_use(design, name)):
                yield design.place_of(name), f"{quoted(name)} is a reserved word. Rename it"
        for name, settings in design.components.items():
            if name in design.clients:
                yield ("components", name), "a client has this name too. Rename one of them"
            for endpoint in settings.steps():
                yield from _check_name(("components", name, "endpoints", endpoint), endpoint)
        for name in design.zones.names if design.zones else ():
            yield from _check_name(("zones", "names"), name)
        for name in design.keys:
            yield from _check_name(("keys", name), name)
        if SESSION_SPACE in design.keys:
            yield ("keys", SESSION_SPACE), "this name stands for a user's own record. Rename it"
        shared = design.keys.get(DEFAULT_SPACE)
        for name, client in design.clients.items():
            if isinstance(client.keys, KeySpace):
                shared = shared or client.keys
                if client.keys != shared:
                    yield ("clients", name, "keys"), (
                        f'key spaces written in place are all the one space "{DEFAULT_SPACE}", but'
                        " this one differs from the first. Name each under the top-level keys"
                    )  # fmt: skip

    def _target(self, place: KeyPath, component: str, endpoint: str | None) -> Iterator[Problem]:
        design = self._design
        if component not in design.components:
            if component in design.clients:
                yield place, f"{quoted(component)} is a client, and only components take calls"
            else:
                yield place, unknown("component", component, design.components)
        elif endpoint != _ANY_ENDPOINT and (known := self._endpoints(component)):
            if endpoint is None and len(known) > 1:
                choices = ", ".join(f"{component}.{each}" for each in known)
                yield place, f"{quoted(component)} has several endpoints. Name one: {choices}"
            elif endpoint is not None and endpoint not in known:
                hint = suggestion(endpoint, known)
                yield place, f"{quoted(component)} has no endpoint {quoted(endpoint)}. {hint}"

    def _key_space(self, place: KeyPath, space: str | None) -> Iterator[Problem]:
        known = [*self._design.key_spaces, SESSION_SPACE]
        if space is not None and space not in known:
            yield place, unknown("key space", space, known)

    def _fallback(self, link: Link) -> Link | None:
        """Where the link has one whose endpoints are known."""
        component = split_target(link.options.fallback or IGNORE)[0]
        return list(with_fallback(self._design, link))[-1] if self._endpoints(component) else None

    def _called(self, link: Link) -> str | None:
        """The link's endpoint, or the one that `read` stands for."""
        if link.endpoint == "read" and self._endpoints(link.component):
            return self._design.endpoint_of(link.component, link.endpoint)
        return link.endpoint

    def _link(self, link: Link) -> Iterator[Problem]:
        yield from self._target(link.path, link.component, self._called(link))
        yield from self._key_space((*link.path[:-1], "key"), link.key_space)
        yield from option_problems(self._design, link)
        if link.options.fallback not in (None, IGNORE):
            fallback = self._fallback(link) if link.endpoint != _ANY_ENDPOINT else None
            component = split_target(link.options.fallback or "")[0]
            endpoint = fallback.endpoint if fallback else _ANY_ENDPOINT
            yield from self._target((*link.path[:-1], "fallback"), component, endpoint)

    def _client(self, name: str, client: Client) -> Iterator[Problem]:
        component, endpoint = split_target(client.to)
        known = self._endpoints(component) or []
        routes = client.replay.routes or {} if client.replay else {}
        asked: dict[KeyPath, str | None] = {
            **{("mix", each): each for each in client.mix or ()},
            **{("replay", "routes", pattern): each for pattern, each in routes.items() if each},
        }
        if endpoint and set(asked.values()) - {endpoint}:
            yield ("to",), f'names one endpoint, but others are asked for. Write "to: {component}"'
        if routes and not asked:
            yield ("replay", "routes"), "skips every request. Give a pattern an endpoint"
        if not (asked or endpoint or client.replay) and known[1:]:
            example = ", ".join(f"{each}: ...%" for each in known)
            yield ("to",), (
                f"{quoted(component)} has several endpoints. Add mix: {{{example}}}, or write"
                f' "to: {component}.{known[0]}"'
            )  # fmt: skip
        yield from self._link(Link(("to",), component, endpoint or _ANY_ENDPOINT, client))
        for place, each in asked.items() if known else ():
            yield from self._target(place, component, each)
        for each in asked.values() if asked else [endpoint] if endpoint else known:
            if each in known:
                yield from self._link(Link(("to",), component, each, client))
        if isinstance(client.keys, str):
            yield from self._key_space(("keys",), client.keys)

    def references(self, name: str, settings: Client | ComponentSettings) -> Iterator[Problem]:
        """What one version of a client or a component names that is not there."""
        if isinstance(settings, Client):
            section, found = "clients", self._client(name, settings)
        else:
            links = self._links(settings, name)
            section, found = "components", (p for _, link in links for p in self._link(link))
        zones = (self._zone(each) for each in settings.zones or ())
        problems = chain(found, ((("zones",), message) for message in zones if message))
        return (((section, name, *place), message) for place, message in problems)

    def _zone(self, pattern: str) -> str | None:
        if not (zones := self._design.zones):
            return "the file has no zones. List them at the top, as in zones: {names: [a, b, c]}"
        return None if zones.matching([pattern]) else unknown("zone", pattern, zones.names)

    def call_graph(self) -> CallGraph:
        graph: CallGraph = {}
        for name, settings in self._design.component_versions():
            for endpoint, first in self._links(settings, name):
                for link in filter(None, (first, self._fallback(first))):
                    known = self._endpoints(link.component) or [_ANY_ENDPOINT]
                    called = self._called(link)
                    callee = link.component, known[0] if called is None else called
                    if link.endpoint is not None or len(known) == 1:
                        callees = graph.setdefault((name, endpoint), {})
                        callees.setdefault(callee, ("components", name, *link.path))
        return graph

    def _event_target(self, event: events.Event, target: str) -> str | None:
        design = self._design
        name = target.partition("/")[0]
        if isinstance(event, events.HotKey):
            if target not in design.clients:
                return unknown("client", target, design.clients)
            return None if design.clients[target].key_space else f"{quoted(target)} has no keys"
        clients = design.clients if isinstance(event, events.Partition) else {}
        if target in clients:
            return None
        if name == events.ZONES and name not in design.components:
            if isinstance(event, events.Restart):
                return "a restart names a component, and not a zone"
            return self._zone(target.partition("/")[2] or "*")
        if design.zones and name not in design.components and design.zones.matching([name]):
            return f'{quoted(name)} is a zone. Write "zones/{name}"'
        if name not in design.components:
            return unknown("component", name, [*design.components, *clients])
        settings = design.components[name]
        if isinstance(event, events.Flush) and event.kind not in settings.events:
            return f"only a cache can be flushed, and {quoted(name)} is of type {settings.kind}"
        if isinstance(event, events.Restart) and event.kind not in settings.events:
            return f'a {settings.kind} has no rolling restart. Use crash with "for"'
        nodes = [f"{name}/{node}" for node in design.node_names(name)]
        if target != name and not any(events.names_node(target, node) for node in nodes):
            listed = ", ".join(nodes if len(nodes) <= 8 else [*nodes[:6], "...", nodes[-1]])
            return f"{quoted(target)} matches no node. There are: {listed}"
        return None

    def events(self) -> Iterator[Problem]:
        duration = self._design.duration
        for index, event in enumerate(self._design.events):
            if (event.at or 0) >= duration:
                ends = units.dump_duration(duration)
                yield ("events", index, "at"), f"must be before the duration, which is {ends}"
            for target in event.targets():
                if message := self._event_target(event, target):
                    yield ("events", index, event.kind), message
            if isinstance(event, events.Partition):
                left, right = event.sides()
                if not (left and right) or set(left) & set(right):
                    yield ("events", index, event.kind), "needs two sides with different targets"


def cycles(graph: CallGraph) -> Iterator[Problem]:
    left = {caller: dict(callees) for caller, callees in graph.items()}
    while True:
        try:
            TopologicalSorter(left).prepare()
            return
        except CycleError as error:
            cycle = error.args[1][::-1]
        path = " → ".join(".".join(filter(None, endpoint)) for endpoint in cycle)
        yield left.pop(cycle[-2])[cycle[-1]], f"calls form a cycle: {path}"


def _identities(settings: ComponentSettings) -> Mapping[str, str | None]:
    """What of a request each of a component's policies goes by."""
    return {
        field: policy.per if isinstance(policy, RateLimit) else policy.identity()
        for field, policy in settings
        if isinstance(policy, RateLimit | Balancing)
    }


def _routed_by(route: Route) -> str | None:
    """What of a request the call's own policy goes by."""
    return route.link.options.policy.identity() if route.link.options.policy else None


def _lacks_identity(client: Client, identity: str | None) -> bool:
    """Whether a policy goes by who is asking, and the client's settings do not tell."""
    if identity in SHARED:
        return not (client.population or getattr(client, SHARED[identity]))
    return identity == "session" and not client.population


def _goes_by_key(design: Design, route: Route) -> bool:
    return _routed_by(route) == "key" or any(
        each.needs_keys() or "key" in _identities(each).values()
        for each in design.versions_of(route.link.component)
    )


def needs_keys(design: Design, client: str) -> bool:
    """Whether the client's own keys reach a component whose results depend on them."""
    space = design.clients[client].key_space
    return any(_goes_by_key(design, route) for route in design.routes if route.key_space == space)


def goes_by_caller(design: Design, client: str) -> bool:
    """Whether only a log's addresses can tell a policy who is asking."""
    return any(
        _lacks_identity(design.clients[client], identity)
        for route in design.routes
        if route.client == client
        for identity in (
            *_identities(design.components[route.link.component]).values(),
            _routed_by(route),
        )
    )


def unmet_needs(design: Design) -> Iterator[Problem]:
    """Requests that lack the key or the session that a component goes by."""
    for route in design.routes:
        client, callee = design.clients[route.client], route.link.component
        place: KeyPath = ("clients", route.client)
        # The addresses in a replayed log are its sessions.
        anonymous = not (client.population or client.replay)
        remedy = f"Give {quoted(route.client)} sessions, such as sessions: 1000"
        if route.key_space == SESSION_SPACE and anonymous:
            if route.link.key_space:
                yield (*design.place_of(route.caller), *route.link.path[:-1], "key"), (
                    f"this is the user's own record, but there are no users. {remedy}"
                )  # fmt: skip
            elif route.caller == route.client:
                yield (*place, "keys"), f"there are no users to have a record. {remedy}"
        if route.key_space is None and not route.own_keys and _goes_by_key(design, route):
            yield place, (
                f"its requests reach {quoted(callee)}, where it matters which keys they ask"
                " for. Add keys, such as keys: {count: 100_000, zipf: 0.99}"
            )  # fmt: skip
        for identities in map(_identities, design.versions_of(callee)):
            places: dict[KeyPath, str | None]
            places = {("components", callee, field): each for field, each in identities.items()}
            own = (*design.place_of(route.caller), *route.link.path[:-1], "policy")
            for at, identity in {**places, own: _routed_by(route)}.items():
                if anonymous and _lacks_identity(client, identity):
                    yield at, (
                        f"goes by {identity}. {remedy}, or sessions: 1 if it is a single caller"
                    )  # fmt: skip


def _is_in_use(design: Design, key: str) -> bool:
    return bool(getattr(design, key) != Design.model_fields[key].default)
