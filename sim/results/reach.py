"""Which clients and components a call can reach, or come from."""

from collections.abc import Iterable, Sequence

from sim.scenario.design import Design, Route


def holds_messages(design: Design, name: str) -> bool:
    """Whether its callers do not wait for what lies behind it, as with a message queue."""
    return any(route.caller == name and not route.link.awaited for route in design.routes)


def consumer_of(design: Design, queue: str) -> str:
    """The component that processes a message queue's messages."""
    return next(route.link.component for route in design.routes if route.caller == queue)


def within_reach(design: Design, scope: str) -> list[str]:
    """The components that a scope's requests can reach: all of them for the empty scope."""
    if scope in design.components:
        return downstream(design, scope)
    client = scope.partition(".")[0]
    reached = {route.link.component for route in design.routes if route.client == client}
    return [name for name in design.components if name in reached or not reached]


def downstream(design: Design, name: str) -> list[str]:
    """It and all that its calls can reach, nearest first."""
    return _reached([name], [(route.caller, route.link.component) for route in design.routes])


def upstream(routes: Iterable[Route], *names: str) -> frozenset[str]:
    """These, and all whose calls can reach them along the routes."""
    return frozenset(_reached(names, [(route.link.component, route.caller) for route in routes]))


def waiting_for(design: Design, name: str) -> frozenset[str]:
    """It and all whose calls last as long as its own. A message queue ends the chain."""
    return upstream((r for r in design.routes if r.link.awaited), name)


def clients_of(design: Design, name: str) -> list[str]:
    """Those whose requests can reach a component; for a client, itself."""
    routes = (r for r in design.routes if name in (r.client, r.link.component))
    return list(dict.fromkeys(route.client for route in routes))


def connected(design: Design, name: str) -> set[str]:
    """The clients and components that calls join it to, in either direction."""
    edges = [(route.caller, route.link.component) for route in design.routes]
    return set(_reached([name], [*edges, *(edge[::-1] for edge in edges)]))


def _reached(starts: Sequence[str], edges: Sequence[tuple[str, str]]) -> list[str]:
    reached = list(starts)
    for name in reached:
        onward = dict.fromkeys(end for start, end in edges if start == name)
        reached += [each for each in onward if each not in reached]
    return reached
