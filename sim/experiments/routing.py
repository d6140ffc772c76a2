"""Remedies for calls that go to the wrong nodes, or to too few."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from sim.experiments.symptoms import Call, Remedies, Remedy, Symptoms
from sim.scenario.component import FleetSettings
from sim.scenario.routing import Ejection
from sim.units import dump_duration, dump_share

_BLIND = ("round_robin", "random", "weighted")


def reroute(seen: Symptoms) -> Remedies:
    for fleet, settings in seen.design.components.items():
        routed = [
            e for e in seen.calls_to(fleet) if e.link.awaited and e.link.path[-1] != "fallback"
        ]
        is_spread = isinstance(settings, FleetSettings) or settings.has_read_replicas()
        if is_spread and seen.time_share(fleet, "zones") > 0.2:
            changes = _setting(routed, {"prefer_zone": True})
            yield Remedy(f"prefer {fleet} in the zone", f"calls to {fleet} cross zones", changes)
        if not isinstance(settings, FleetSettings):
            continue
        by_caller: dict[str, list[Call]] = defaultdict(list)
        for call in routed:
            by_caller[call.caller].append(call)
        for caller, calls in by_caller.items():
            yield from _eject_less(seen, caller, fleet, calls)
            if len(settings.node_names()) > 1 or any(c.link.options.picks_nodes for c in calls):
                yield from _even_out(seen, caller, fleet, calls)
                yield from _avoid_failures(seen, caller, fleet, calls)


def _setting(calls: list[Call], options: Mapping[str, Any]) -> dict[str, Any]:
    return {call.option(name): value for call in calls for name, value in options.items()}


def _even_out(seen: Symptoms, caller: str, fleet: str, calls: list[Call]) -> Remedies:
    hottest, mean = (seen.value(f"{fleet}.{m}utilization") for m in ("max_", ""))
    if hottest <= 1.25 * mean and seen.time_share(fleet, "queue") <= 0.3:
        return
    symptom = f"requests queue at some nodes of {fleet}, which is {mean:.0%} busy overall"
    if pinned := [call for call in calls if call.link.options.connections]:
        changes = _setting(pinned, {"connections.max_age": dump_duration(10)})
        yield Remedy(f"short-lived connections from {caller}", symptom, changes)
        yield Remedy(
            f"more connections from {caller}", symptom, _setting(pinned, {"connections.count": 32})
        )
        changes = _setting(pinned, {"connections": None, "policy": "least_requests"})
        yield Remedy(f"balance each call from {caller}", symptom, changes)
    elif blind := [c for c in calls if (p := c.link.options.policy) and p.kind in _BLIND]:
        changes = _setting(blind, {"policy": "least_requests"})
        yield Remedy(f"least requests at {caller}", symptom, changes)
    if local := [call for call in calls if call.link.options.prefer_zone]:
        yield Remedy(f"any zone for {caller}", symptom, _setting(local, {"prefer_zone": False}))


def _avoid_failures(seen: Symptoms, caller: str, fleet: str, calls: list[Call]) -> Remedies:
    if (
        not seen.faults(fleet, "crash", "pause", "errors", "loss")
        or seen.value("availability") == 1
    ):
        return
    unwatched = [c for c in calls if not (c.link.options.health_check or c.link.options.ejection)]
    changes = _setting(unwatched, {"health_check": {"every": "1s"}})
    changes |= _setting([c for c in calls if not c.link.options.retry], {"retry": {"attempts": 3}})
    if changes:
        symptom, note = f"{caller} sends calls to failing nodes", "Calls are safe to repeat."
        yield Remedy(f"route around failures at {caller}", symptom, changes, note)


def _eject_less(seen: Symptoms, caller: str, fleet: str, calls: list[Call]) -> Remedies:
    rules = [(call, each) for call in calls if (each := call.link.options.ejection)]
    ejecting = [call for call, _ in rules]
    if ejecting and seen.total(fleet, "panicking"):
        symptom = f"with too few nodes of {fleet} healthy, {caller} calls them all"
        changes = _setting(ejecting, {"ejection.panic_threshold": "0%"})
        yield Remedy(f"no panic threshold at {caller}", symptom, changes)
    if not (ejecting and seen.lost_nodes(fleet, "ejected")):
        return
    symptom = f"{caller} ejects nodes of {fleet} that could serve"
    usual = Ejection.model_fields["max_share"].default
    if eager := [call for call, each in rules if each.max_share > usual]:
        changes = _setting(eager, {"ejection.max_share": dump_share(usual)})
        yield Remedy(f"eject fewer nodes at {caller}", symptom, changes)
    note = "No node fails on its own in a way that only ejection would catch."
    yield Remedy(f"no ejection at {caller}", symptom, _setting(ejecting, {"ejection": None}), note)
