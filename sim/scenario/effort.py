"""How much one request sets going."""

from sim.scenario.calls import Link, split_target
from sim.scenario.component import ComponentSettings
from sim.scenario.design import Design
from sim.scenario.steps import Step
from sim.scenario.wiring import Endpoint


class Effort:
    """Roughly how many calls and steps a request to an endpoint takes, if every cache misses."""

    def __init__(self, design: Design, *, calls_only: bool = False) -> None:
        self._design, self._each_step = design, 0 if calls_only else 1
        self._known: dict[Endpoint, float] = {}

    def of_client(self, name: str) -> float:
        """At its most costly endpoint."""
        callee = split_target(self._design.clients[name].to)[0]
        return max(self.of(callee, each) for each in self._design.client_endpoints(name))

    def on_average(self, name: str) -> float:
        client = self._design.clients[name]
        callee, mix = split_target(client.to)[0], client.mix or {}
        return sum(s * self.of(callee, each) for each, s in mix.items()) or self.of_client(name)

    def of(self, component: str, endpoint: str) -> float:
        if (component, endpoint) not in self._known:
            versions = self._design.versions_of(component)
            self._known[component, endpoint] = 1 + max(self._within(e, endpoint) for e in versions)
        return self._known[component, endpoint]

    def _within(self, settings: ComponentSettings, endpoint: str) -> float:
        if steps := settings.steps().get(endpoint):
            return sum(map(self._step, steps))
        return settings.inner_calls(endpoint) + sum(map(self._link, settings.links(endpoint)))

    def _link(self, link: Link) -> float:
        return self.of(link.component, self._design.endpoint_of(link.component, link.endpoint))

    def _step(self, step: Step) -> float:
        within = sum(map(self._step, step.inner()))
        calls = sum(self._link(link) for link in step.links(()) if len(link.path) == 1)
        return step.mean_times * (self._each_step + within + calls)
