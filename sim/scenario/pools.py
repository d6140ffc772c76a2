"""Which calls share a connection pool, and which only seem to."""

from collections.abc import Iterator

from sim.scenario.calls import Link, Pool
from sim.scenario.design import Design
from sim.scenario.problems import Problem


def pool_paths(design: Design) -> dict[tuple[str, str, str | None], tuple[str, ...]]:
    """By caller, callee and name, where the sizes of their connection pools are written."""
    found: dict[tuple[str, str, str | None], dict[str, None]] = {}
    for route, pool in ((e, pool) for e in design.routes if (pool := e.link.options.pool)):
        path = route.link.option_path(route.caller, "pool.size")
        found.setdefault((route.caller, route.link.component, pool.name), {})[path] = None
    return {edge: tuple(paths) for edge, paths in found.items()}


def _unequal(design: Design) -> Iterator[tuple[str, Link, Link, Pool]]:
    """Two calls whose pools have the same name, or none, and other settings."""
    for caller, settings in design.component_versions():
        first: dict[tuple[str, str | None], Link] = {}
        links = (link for each in settings.endpoint_names(design) for link in settings.links(each))
        for link, pool in ((each, pool) for each in links if (pool := each.options.pool)):
            if (other := first.setdefault((link.component, pool.name), link)).options.pool != pool:
                yield caller, other, link, pool


def _path(caller: str, link: Link) -> str:
    return link.option_path(caller, "pool")


def clashes(design: Design) -> Iterator[Problem]:
    for caller, first, second, pool in _unequal(design):
        if pool.name:
            message = f"has the name of {_path(caller, first)}, and so needs the same settings"
            yield ("components", caller, *second.path[:-1], "pool"), message


def accidental_pools(design: Design) -> list[str]:
    """A message for each caller and callee. Such a file is valid, but seldom what was meant."""
    messages = {
        (caller, first.component): f"{caller} has two pools for {first.component}, since"
        f" {_path(caller, first)} and {_path(caller, second)} differ. Give both the same settings"
        " to share one, or each a name to keep two."
        for caller, first, second, pool in _unequal(design)
        if not pool.name
    }
    return list(messages.values())
