"""Whether a soundly wired design is small enough to run."""

from collections.abc import Iterator
from graphlib import TopologicalSorter
from itertools import islice, takewhile

from sim import units
from sim.scenario import limits
from sim.scenario.calls import Link, split_target
from sim.scenario.clients import Client
from sim.scenario.components.app import AppSettings, Step
from sim.scenario.components.base import Problem
from sim.scenario.design import Design
from sim.scenario.events import Fault
from sim.scenario.problems import Place
from sim.scenario.traffic import Profile
from sim.scenario.wiring import CallGraph, Endpoint


def too_deep(graph: CallGraph) -> Iterator[Problem]:
    depth: dict[Endpoint, int] = {}
    for caller in TopologicalSorter(graph).static_order():
        depth[caller] = 1 + max((depth[callee] for callee in graph.get(caller, ())), default=0)
        if depth[caller] > limits.MOST_CALL_DEPTH:
            message = f"starts a chain of more than {limits.MOST_CALL_DEPTH} calls"
            yield ("components", caller[0]), message
            return


class _Effort:
    """Roughly how many calls and steps a request to an endpoint takes."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._known: dict[Endpoint, float] = {}

    def of(self, component: str, endpoint: str) -> float:
        if (component, endpoint) not in self._known:
            self._known[component, endpoint] = 1 + max(
                sum(map(self._step, settings.endpoints[endpoint]))
                if isinstance(settings, AppSettings) and endpoint in settings.endpoints
                else sum(map(self._link, settings.links(endpoint)))
                for settings in self._design.versions(component)
                if not isinstance(settings, Client)
            )
        return self._known[component, endpoint]

    def _link(self, link: Link) -> float:
        return self.of(link.component, self._design.endpoint_of(link.component, link.endpoint))

    def _step(self, step: Step) -> float:
        lists = (value for _, value in step if isinstance(value, list))
        within = sum(
            self._step(each) for steps in lists for each in steps if isinstance(each, Step)
        )
        calls = sum(self._link(link) for link in step.links(()) if len(link.path) == 1)
        return step.times * step.probability * (1 + within + calls)


def _arrivals(rate: Profile, start: float, end: float) -> float | None:
    """How many requests come between two times, at most; None if the rate changes too often."""
    within = takewhile(lambda stretch: stretch.start < end, rate.stretches())
    stretches = list(islice(within, limits.MOST_RATE_CHANGES + 1))
    if len(stretches) > limits.MOST_RATE_CHANGES:
        return None
    return sum(
        max(0, min(each.end, end) - max(each.start, start)) * max(each.first_rate, each.last_rate)
        for each in stretches
    )


def _requests(design: Design, name: str) -> float | None:
    """A closed loop counts for one request a user, since its pace is not known beforehand."""
    starts = [0.0, *(change.at for change in design.changes if change.name == name)]
    total = 0.0
    for client, start, end in zip(design.versions(name), starts, [*starts[1:], None], strict=True):
        assert isinstance(client, Client)
        end = design.duration if end is None else min(end, design.duration)
        count = _arrivals(client.rate, start, end) if client.rate else client.users or 0
        if count is None:
            return None
        total += count * design.load_factor
    return total


def too_large(design: Design) -> Iterator[Problem]:
    nodes = {name: len(design.node_names(name)) for name in design.components}
    if sum(nodes.values()) > limits.MOST_NODES:
        message = f"the design has {sum(nodes.values()):,} nodes. The most is {limits.MOST_NODES:,}"
        yield ("components", max(nodes, key=nodes.__getitem__)), message
    effort = _Effort(design)
    work: dict[Place, float] = {}
    for name, client in design.clients.items():
        callee = split_target(client.to)[0]
        steps = max(effort.of(callee, endpoint) for endpoint in design.client_endpoints(name))
        requests = _requests(design, name)
        if steps > limits.MOST_STEPS_PER_REQUEST:
            most = limits.MOST_STEPS_PER_REQUEST
            yield ("clients", name), f'one request takes over {most:,} steps. Lower "times"'
        elif requests is None:
            most = limits.MOST_RATE_CHANGES
            yield ("clients", name, "rate"), f"changes more than {most:,} times in the run"
        else:
            work["clients", name] = requests * steps
    work |= {
        ("events", index): design.duration / event.mtbf * nodes[target.partition("/")[0]]
        for index, event in enumerate(design.events)
        if isinstance(event, Fault) and event.mtbf
        for target in event.targets()
    }
    if (total := sum(work.values())) > limits.MOST_WORK:
        yield max(work, key=work.__getitem__), (
            f"a run of {units.spell_duration(design.duration)} would take about {total:.0e} steps,"
            f" and the most is {limits.MOST_WORK:.0e}. Shorten the duration or lower the load"
        )  # fmt: skip
