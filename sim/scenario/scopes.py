"""Which metrics each client, endpoint and component of a design has."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from sim.scenario import metrics
from sim.scenario.routes import Route

if TYPE_CHECKING:
    from sim.scenario.design import Design


def scopes_of(design: Design) -> dict[str, metrics.Catalog]:
    of_clients = {**metrics.CALLS, **metrics.CORRECTNESS}
    of_all = {**(metrics.COST if design.priced else metrics.UNPRICED)}
    for step in design.handlers:
        of_clients |= step.own_metrics()
        of_all |= step.invariant_metrics()
    scopes: dict[str, metrics.Catalog] = {"": {**of_clients, **of_all}}
    for name in design.clients:
        scopes[name] = of_clients
        # The loader checks metrics even where it has found a client's target to be broken.
        with suppress(KeyError, RecursionError):
            scopes |= {f"{name}.{each}": of_clients for each in design.client_endpoints(name)}
    scopes |= {name: settings.metrics for name, settings in design.components.items()}
    for name in design.components.keys() - design.priced:
        scopes[name] = {**scopes[name], **metrics.UNPRICED}
    for name in filter(design.has_link, design.components):
        scopes[name] = {**scopes[name], **metrics.LINK}
    for route in _routes_if_sound(design):
        calls = metrics.calls_to(route.link.component, route.link.options.pool is not None)
        ejections = metrics.EJECTIONS if route.link.options.ejection else {}
        scopes[route.caller] = {**scopes[route.caller], **calls, **ejections}
    return scopes


def _routes_if_sound(design: Design) -> list[Route]:
    with suppress(KeyError, RecursionError):
        return design.routes
    return []
