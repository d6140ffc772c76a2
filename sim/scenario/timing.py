"""What the file says of time: how long calls take, and when the load is as it will stay."""

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from sim.scenario.calls import CallOptions, Link
from sim.scenario.component import ComponentSettings
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.events import Delay, Event, FastForward, Set, Slow
from sim.scenario.steps import Alternatives, Parallel, Step

LAST_STRETCH = 0.25
"""Of a run. A shorter time may be no more than a surge that would pass."""
FAR_TAIL = 4
"""Times its 99th percentile. Few calls take longer, even of a long tail."""
_SAMPLES = 1000
_USUAL_PATIENCE = 60.0
_QUICK_CALL = 0.001
"""Stands in for a time that the file does not give, such as a handler's."""


class CallTime(NamedTuple):
    """How long something takes where nothing queues or fails."""

    mean: float = 0.0
    longest: float = 0.0
    """With each part at its 99th percentile, and with the work that nobody waits for."""


def _in_turn(parts: Iterable[CallTime]) -> CallTime:
    return CallTime(*map(sum, zip(*parts, strict=True)))


def _slowest(parts: Iterable[CallTime]) -> CallTime:
    return CallTime(*map(max, zip(*parts, strict=True)))


def _of_distribution(distribution: Distribution) -> CallTime:
    from numpy.random import default_rng

    drawn = distribution.checked_sample(default_rng(0), _SAMPLES).copy()
    drawn.sort()
    return CallTime(float(drawn.mean()), float(drawn[-_SAMPLES // 100]))


def call_times(design: Design, *, ever: bool = False) -> dict[str, CallTime]:
    """Of each client's requests, with the settings that the run begins with, or `ever` has."""

    def of_link(link: Link) -> CallTime:
        time = of(link.component, design.endpoint_of(link.component, link.endpoint))
        return time if link.awaited else CallTime(0.0, time.longest)

    def own(settings: Iterable[object]) -> list[CallTime]:
        return [_of_distribution(each) for each in settings if isinstance(each, Distribution)]

    zones = design.zones
    farthest = _slowest(own([zones.delay, *(each.delay for each in zones.links)] if zones else ()))

    @cache
    def of(component: str, endpoint: str) -> CallTime:
        versions = design.versions_of(component)[: None if ever else 1]
        return _slowest(within(settings, endpoint) for settings in versions)

    def within(settings: ComponentSettings, endpoint: str) -> CallTime:
        network = [*own([settings.network]), farthest] * 2
        if steps := settings.steps().get(endpoint):
            return _in_turn([*network, *map(of_step, steps)])
        return _in_turn(
            [*network, *own(settings.times(endpoint)), *map(of_link, settings.links(endpoint))]
        )

    def of_step(step: Step, side_by_side: bool = False) -> CallTime:
        if isinstance(step, Parallel):
            once = _slowest(of_step(each, side_by_side=True) for each in step.parallel)
        elif step.inner():
            parts = list(map(of_step, step.inner()))
            longest = _slowest(parts) if isinstance(step, Alternatives) else _in_turn(parts)
            once = CallTime(_in_turn(parts).mean, longest.longest)
        else:
            once = _in_turn([*own(step.walk()), *map(of_link, step.links(()))])
        if side_by_side:
            return CallTime(once.mean * step.probability, once.longest)
        return CallTime(once.mean * step.mean_times, once.longest * step.most_times)

    first_links = [route for route in design.routes if route.caller == route.client]
    return {
        name: _slowest(of_link(route.link) for route in first_links if route.client == name)
        for name in design.clients
    }


def patience(design: Design, longest_call: float) -> float:
    """How long work may show no sign of finishing before the default drain gives it up."""

    def waits(options: CallOptions) -> float:
        retry = options.retry
        backoff = min(retry.cap, retry.base * 2 ** min(retry.attempts, 64)) if retry else 0.0
        return (options.timeout or options.deadline or 0.0) + backoff

    if design.changes:
        longest_call += max(each.longest for each in call_times(design, ever=True).values())
    longest_call *= max([1, *(each.by for each in design.events if isinstance(each, Slow))])
    longest_call += sum(
        _of_distribution(e.by).longest for e in design.events if isinstance(e, Delay)
    )
    holds = [waits(route.link.options) for route in design.routes]
    holds += [settings.longest_hold() for _, settings in design.component_versions()]
    # TCP's waits double, so its next try can come as long after a partition as that lasted.
    holds += [e.length * 2 for e in design.events if e.length and e.kind == "partition"]
    holds += [e.length for e in design.events if e.length and e.every]
    holds += [(e.at or 0.0) + e.length - design.duration for e in design.events if e.length]
    return _USUAL_PATIENCE + FAR_TAIL * longest_call + max(holds)


def first_rate(design: Design, client: str) -> float:
    """Of an open loop, before the run. A spike that begins at time 0 has not been going on."""
    rate = design.clients[client].rate
    return design.load_factor * next(rate.stretches()).first_rate if rate else 0.0


def closed_loop_requests(design: Design, name: str, until: float) -> float:
    """About how many its users send where nothing queues."""
    call, total = call_times(design)[name].mean or _QUICK_CALL, 0.0
    for start, end, client in design.client_periods(name, until):
        think = _of_distribution(client.think).mean if client.think else 0.0
        each = min(max(0.0, end - start) / (call + think), client.requests or math.inf)
        total += each * design.scaled_users(client.users or 0)
    return total


def cycle_of(design: Design, client: str) -> tuple[float, float] | None:
    """If its rate repeats for ever: from when, and with what period."""
    rate = design.client_versions(client)[-1].rate
    cycles = [(e.at or 0.0, e.every) for e in _sets_on(design, client) if e.every]
    cycles += filter(None, [rate.cycle() if rate else None])
    return max(cycles, key=lambda cycle: cycle[1], default=None)


def _sets_on(design: Design, client: str) -> list[Event]:
    def is_about(path: str) -> bool:
        return path.removeprefix("clients.").partition(".")[0] == client

    return [e for e in design.events if isinstance(e, Set) and any(map(is_about, e.set))]


def level_since(design: Design, client: str) -> float:
    """When its rate last changes, or begins to repeat. That may be after the run."""
    since, _, last = design.client_periods(client, math.inf)[-1]
    if any(each.every for each in _sets_on(design, client)):
        since = max(each.settled_at for each in _sets_on(design, client))
    if cycle := cycle_of(design, client):
        return max(since, cycle[0])
    starts = [each.start for each in last.rate.stretches()] if last.rate else []
    stretches = list(design.load(client, max([since, *starts]) + 1))
    other = (s.end for s in stretches if not s.first_rate == s.last_rate == stretches[-1].last_rate)
    return max(other, default=0.0)


def lasting_rate(design: Design, client: str) -> float:
    """Of an open loop: the mean of a cycle, or else the last rate of all."""
    start = level_since(design, client)
    length = cycle[1] if (cycle := cycle_of(design, client)) else 1.0
    return design.expected_requests(client, start, start + length) / length


def peak(design: Design, client: str, until: float = math.inf) -> tuple[float, float]:
    """An open loop's highest rate before `until`, and when it first has it."""
    period = cycle[1] if (cycle := cycle_of(design, client)) else 1.0
    stretches = design.load(client, min(until, level_since(design, client) + period))
    points = [(s[2 + end], s[end]) for s in stretches for end in (0, 1)]
    return max(points, key=lambda point: round(point[0], 9), default=(0.0, 0.0))


def last_change(design: Design) -> float:
    """When the last event or change of load is over, if it ends, and otherwise when it begins."""
    events = (e for e in design.events if not isinstance(e, FastForward))
    ends = (each.settled_at for each in events)
    return max([*ends, *(level_since(design, client) for client in design.clients)])


def surge(design: Design, client: str, seconds: float) -> float:
    """At most how many times its first rate an open loop has, over any time of this length."""
    if not (first := first_rate(design, client)):
        return 1.0
    stretches = design.load(client, design.duration)
    extra = sum(
        max(0, max(s.first_rate, s.last_rate) - first) * (s.end - s.start) for s in stretches
    )
    return max(1, min(peak(design, client, design.duration)[0], first + extra / seconds) / first)
