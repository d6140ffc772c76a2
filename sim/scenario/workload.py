"""How much work a design with valid references is, and whether that is too much."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import islice, takewhile
from pathlib import Path

from sim import units
from sim.files import file_version
from sim.scenario import limits, sampling, timing
from sim.scenario.calls import Link
from sim.scenario.design import Design
from sim.scenario.effort import Effort
from sim.scenario.events import Fault
from sim.scenario.policies import Sticky
from sim.scenario.problems import KeyPath, Problem
from sim.scenario.slo import window_edges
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


@lru_cache(maxsize=64)
def _logged(path: Path, version: object, until: float, steps: float) -> int:
    """Reading a log is slow, so it counts for nothing where even the longest would do."""
    from sim.calibration import read_log
    from sim.calibration.source import MAX_LINES

    if steps * MAX_LINES <= limits.MOST_WORK:
        return 0
    return sum(1 for _ in takewhile(lambda entry: entry.time < until, read_log(path)))


def _requests(design: Design, name: str, steps: float) -> float | None:
    """Until the drain ends. A closed loop's pace is judged as it runs, so a user counts once."""
    span, replay = design.usual_end, design.clients[name].replay
    if replay:
        until = span * replay.speed * design.load_factor
        return _logged(replay.path, file_version(replay.path), until, steps)
    total = 0.0
    for start, end, client in design.client_periods(name, span):
        count = _arrivals(client.rate, start, end) if client.rate else client.users or 0
        if count is None:
            return None
        total += count * design.load_factor
    return total


def _too_much_memory(design: Design, nodes: Mapping[str, int]) -> Iterator[Problem]:
    """What would not fit in memory, however short the run."""
    total = sum(nodes.values())
    scopes = len(nodes) + sum(len(design.client_endpoints(name)) for name in design.clients)
    windows = len(window_edges(design)) - 1
    if total > limits.MOST_NODES:
        message = f"the design has {total:,} nodes. The most is {limits.MOST_NODES:,}"
        yield ("components", max(nodes, key=nodes.__getitem__)), message
    elif windows > (most := limits.MOST_READINGS // (total + 20 * scopes)):
        message = f"makes {windows:,} windows, and a design this large can have {most:,}"
        yield ("resolution",), f'{message}. Lengthen it, and any "in every"'
    for name, settings in design.component_versions():
        entries = settings.entries(nodes[name], nodes)
        entries += nodes[name] * _known_nodes(design, name, nodes)
        if entries > limits.MOST_ENTRIES:
            yield ("components", name), (
                f"its nodes would hold {entries:,} ring points, targets or steps between them, and"
                f" the most is {limits.MOST_ENTRIES:,}. Scale the model down"
            )  # fmt: skip
    users = {
        name: max(each.users or 0 for each in design.client_versions(name))
        for name in design.clients
    }
    if (total := round(sum(users.values()) * design.load_factor)) > design.max_in_flight:
        yield ("clients", max(users, key=users.__getitem__), "users"), (
            f"{total:,} users would count as overload even while they think. Raise max_in_flight,"
            f" which is {design.max_in_flight:,}, or use a rate"
        )  # fmt: skip


def _background_steps(design: Design, nodes: Mapping[str, int]) -> Iterator[tuple[KeyPath, float]]:
    """The steps that each second takes with no request at all."""
    for name, settings in design.components.items():
        for setting, steps in settings.background_steps(nodes[name], nodes, design.duration):
            yield ("components", name, setting), steps
    for index, event in enumerate(design.events):
        if period := event.every or (isinstance(event, Fault) and event.mtbf):
            yield ("events", index), max(1, len(design.nodes_named(event))) / period
    for caller in (*design.clients, *design.components):
        checks = ((each.component, each.options.health_check) for each in _links_of(design, caller))
        for callee, check in dict.fromkeys(checks):
            if check:
                probes = nodes.get(caller, 1) * nodes[callee] / check.every
                yield (*design.place_of(caller), "health_check"), probes


def _links_of(design: Design, name: str) -> list[Link]:
    if name in design.clients:
        return [route.link for route in design.routes if route.caller == name]
    versions = design.versions_of(name)
    return [link for e in versions for each in e.endpoint_names(design) for link in e.links(each)]


def _known_nodes(design: Design, name: str, nodes: Mapping[str, int]) -> int:
    """How many entries one node keeps for those that it picks from."""
    links = (each for each in _links_of(design, name) if each.options.picks_nodes)
    known = {e.component: 100 if isinstance(e.options.policy, Sticky) else 1 for e in links}
    return sum(nodes[callee] * points for callee, points in known.items())


def _node_counts(design: Design) -> dict[str, int]:
    return {name: len(design.node_names(name)) for name in design.components}


def work_of(design: Design) -> float:
    """About the most steps that one run of a valid design can take."""
    nodes = _node_counts(design)
    total = design.usual_end * sum(steps for _, steps in _background_steps(design, nodes))
    effort = Effort(design)
    for name in design.clients:
        steps = effort.of_client(name)
        total += steps * (_requests(design, name, steps) or 0)
    return total * sampling.expected_share(design)


def expected_work(design: Design, until: float | None = None) -> float:
    """The steps that one run is likely to take, or its first `until` seconds."""
    end, effort = design.duration if until is None else until, Effort(design)
    total = end * sum(steps for _, steps in _background_steps(design, _node_counts(design)))
    for name, client in design.clients.items():
        if client.rate:
            requests = design.expected_requests(name, 0, end)
        elif client.replay:
            path, pace = client.replay.path, client.replay.speed * design.load_factor
            requests = _logged(path, file_version(path), end * pace, math.inf)
        else:
            requests = timing.closed_loop_requests(design, name, end)
        total += requests * effort.on_average(name)
    return total * (sampling.expected_share(design) if until is None else 1)


def too_large(design: Design) -> Iterator[Problem]:
    nodes = _node_counts(design)
    effort, span = Effort(design), design.usual_end
    work: dict[KeyPath, float] = defaultdict(float)
    problems = list(_too_much_memory(design, nodes))
    for place, each_second in _background_steps(design, nodes):
        work[place] += span * each_second
    for name in design.clients:
        steps = effort.of_client(name)
        if steps > limits.MOST_STEPS_PER_REQUEST:
            most = limits.MOST_STEPS_PER_REQUEST
            message = f'one request takes over {most:,} steps. Lower "times"'
            problems.append((("clients", name), message))
        elif (requests := _requests(design, name, steps)) is None:
            most = limits.MOST_RATE_CHANGES
            message = f"changes more than {most:,} times in the run and its drain"
            problems.append((("clients", name, "rate"), message))
        else:
            work["clients", name] = requests * steps
    yield from problems
    if problems or (total := sum(work.values())) <= limits.MOST_WORK:
        return
    # The drain is never sampled.
    drained = max(0.0, design.drain or 0.0) / span
    if (total := total * max(drained, sampling.expected_share(design))) > limits.MOST_WORK:
        longer = "drain" if span > 100 * design.duration or drained > 0.5 else "duration"
        yield max(work, key=work.__getitem__), (
            f"a run of {units.dump_duration(design.duration)} and its drain could take about"
            f" {total:.0e} steps, and the most is {limits.MOST_WORK:.0e}."
            f"{sampling.obstacle(design)} Shorten the {longer} or lower the load"
        )  # fmt: skip
