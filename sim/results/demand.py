"""What a design costs and how busy it must be, by arithmetic alone."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

from sim.components.app.settings import AppSettings, ServerSettings
from sim.components.balancer.settings import BalancerSettings
from sim.components.cache.settings import CacheSettings
from sim.components.store.settings import StoreSettings
from sim.scenario import parse_slo
from sim.scenario.calls import Link, split_target
from sim.scenario.clients import Client
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.steps import Cpu, Parallel, Sequence, Step

_NEARLY_ALL = 0.9


def expected_requests(design: Design, client: str, start: float, end: float) -> float:
    """Of a client that has a `rate`; otherwise zero."""
    before, until = (
        sum(each.expected_arrivals for each in design.load(client, time)) for time in (start, end)
    )
    return until - before


def price(design: Design) -> float | None:
    """Per hour; None where it changes during the run."""
    total = 0.0
    for name, first in design.components.items():
        versions = [each for owner, each in design.component_versions() if owner == name]
        prices = {(each.cost or 0) * len(each.node_names()) for each in versions}
        if len(prices) > 1 or (first.cost and getattr(first, "autoscale", None)):
            return None
        total += prices.pop()
    return float(f"{total:.12g}")


def cores_of(design: Design, name: str) -> float:
    """The most that a component can have, in cores of the usual speed; 0 if it has no limit."""
    settings = design.components[name]
    nodes = range(len(settings.node_names()))
    speed = (
        sum(map(settings.node_speed, nodes)) if isinstance(settings, ServerSettings) else len(nodes)
    )
    return float(speed * (getattr(settings, "cores", None) or 0))


def _patience(client: Client) -> float:
    """The longest that it waits for a request to be served."""
    return client.deadline or (client.timeout if client.timeout and not client.retry else math.inf)


class Demand:
    """The work that requests are sure to bring. One of these serves many similar designs."""

    def __init__(self) -> None:
        self._averages: dict[str, float] = {}

    def utilizations(self, design: Design) -> dict[str, float]:
        """How busy each component must at least be, to serve what the SLOs ask for in time.

        Only open-loop clients count, and only as far as nothing can shed or absorb their calls.
        """
        found: dict[str, float] = defaultdict(float)
        for slo in (parse_slo(text, design) for text in design.slos):
            clients = [name for name in design.clients if slo.scope in ("", name)]
            if not clients or slo.metric.per != "offered":
                continue
            if slo.metric.formula == "percentile" and slo.comparison[0] == "<":
                share, grace = slo.metric.share, slo.limit
            elif slo.metric.series == "served" and slo.comparison[0] == ">":
                share, grace = slo.limit, max(_patience(design.clients[c]) for c in clients)
            else:
                continue
            start, end = slo.span(design)
            seconds: dict[str, float] = defaultdict(float)
            for name in clients if share >= _NEARLY_ALL else ():
                for (component, _), work in self.of_client(design, name, start, end).items():
                    seconds[component] += work * share
            for component, work in seconds.items():
                if cores := cores_of(design, component):
                    found[component] = max(found[component], work / cores / (end - start + grace))
        return found

    def of_client(
        self, design: Design, name: str, start: float, end: float
    ) -> dict[tuple[str, str], float]:
        """The core-seconds that a client's requests in a span take, by component and endpoint."""
        client, total = design.clients[name], defaultdict[tuple[str, str], float](float)
        versions = [each for each in design.versions(name) if isinstance(each, Client)]
        if client.fallback or any(each.mix != client.mix for each in versions):
            return total
        requests = expected_requests(design, name, start, end)
        component = split_target(client.to)[0]
        for endpoint, share in (client.mix or {design.client_endpoints(name)[0]: 1.0}).items():
            for place, seconds in self.of_call(design, component, endpoint):
                total[place] += seconds * share * requests
        return total

    def of_call(
        self, design: Design, name: str, endpoint: str, misses: Mapping[str, float] | None = None
    ) -> Iterator[tuple[tuple[str, str], float]]:
        """Core-seconds for one call. Only with each cache's `misses` does it look behind them."""
        settings = design.components[name]
        if misses is None and (settings.rate_limit or len(design.versions(name)) > 1):
            return

        def onward(link: Link, times: float) -> Iterator[tuple[tuple[str, str], float]]:
            if not link.options.fallback:
                target = design.endpoint_of(link.component, link.endpoint)
                for place, seconds in self.of_call(design, link.component, target, misses):
                    yield place, seconds * times

        def steps(listed: list[Step], times: float) -> Iterator[tuple[tuple[str, str], float]]:
            for step in listed:
                often = times * step.times * step.probability
                if isinstance(step, Cpu):
                    yield (name, endpoint), often * self.average(step.cpu)
                elif isinstance(step, Sequence):
                    yield from steps(step.steps, often)
                elif isinstance(step, Parallel):
                    yield from steps(step.parallel if step.wait_for == "all" else [], often)
                else:
                    yield from (part for link in step.links(()) for part in onward(link, often))

        if isinstance(settings, AppSettings):
            yield from steps(settings.endpoints.get(endpoint, []), 1)
        elif isinstance(settings, StoreSettings):
            if time := settings.write if endpoint == "write" else settings.read:
                yield (name, endpoint), self.average(time)
        elif isinstance(settings, BalancerSettings):
            yield from onward(next(settings.links(endpoint)), 1)
        elif isinstance(settings, CacheSettings) and misses is not None:
            share = 1 if endpoint == "write" else misses.get(name, 1)
            yield from onward(next(settings.links(endpoint)), share)

    def average(self, distribution: Distribution) -> float:
        if (key := repr(distribution)) not in self._averages:
            self._averages[key] = distribution.average()
        return self._averages[key]
