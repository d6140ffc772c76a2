"""The calls that each client's requests can lead to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sim.scenario.calls import IGNORE, CallOptions, Link, split_target

if TYPE_CHECKING:
    from sim.scenario.design import Design


@dataclass(frozen=True)
class Route:
    """A link as the requests of one client take it."""

    client: str
    caller: str
    link: Link
    endpoint: str
    key_space: str | None
    own_keys: bool
    """Whether a handler on the way has chosen the key."""


def with_fallback(design: Design, link: Link) -> Iterator[Link]:
    """The link, and the one that is taken when it fails."""
    yield link
    if link.options.fallback not in (None, IGNORE):
        component, endpoint = split_target(link.options.fallback or "")
        if not endpoint and link.endpoint in design.components[component].endpoint_names(design):
            endpoint = link.endpoint
        path = (*link.path[:-1], "fallback")
        yield Link(path, component, endpoint, CallOptions(), link.key_space, awaited=link.awaited)


def routes_of(design: Design) -> list[Route]:
    found: list[Route] = []
    entered: set[tuple[str, str, str, str | None, bool]] = set()

    def follow(client: str, caller: str, first: Link, space: str | None, own: bool) -> None:
        for link in with_fallback(design, first):
            endpoint = design.endpoint_of(link.component, link.endpoint)
            route = Route(
                client, caller, link, endpoint, link.key_space or space, own or first.own_keys
            )
            found.append(route)
            entry = (client, link.component, endpoint, route.key_space, route.own_keys)
            if entry not in entered:
                entered.add(entry)
                for settings in design.versions_of(link.component):
                    for onward in settings.links(endpoint):
                        follow(client, link.component, onward, route.key_space, route.own_keys)

    for name, client in design.clients.items():
        for endpoint in design.client_endpoints(name):
            for version in design.client_versions(name):
                link = Link(("to",), split_target(client.to)[0], endpoint, version)
                follow(name, name, link, client.key_space, False)
    return found
