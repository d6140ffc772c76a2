"""Remedies for a balancer that sends calls to the wrong nodes, or to too few."""

from typing import Any

from sim.components.balancer.settings import BalancerSettings, Ejection
from sim.experiments.symptoms import Remedies, Remedy, Symptoms
from sim.units import dump_share


def remedies(name: str, balancer: BalancerSettings, seen: Symptoms) -> Remedies:
    yield from _eject_less(name, balancer, seen)
    fleet = balancer.to
    hottest, mean = (seen.value(f"{fleet}.{m}utilization") for m in ("max_", ""))
    uneven = hottest > 1.25 * mean or seen.time_share(fleet, "queue") > 0.3
    if uneven and balancer.policy.kind in ("round_robin", "random", "weighted"):
        symptom = f"requests queue at some nodes of {fleet}, which is {mean:.0%} busy overall"
        yield Remedy(f"least requests at {name}", symptom, {f"{name}.policy": "least_requests"})
    if seen.faults(fleet, "crash", "pause", "errors", "loss") and seen.value("availability") < 1:
        changes: dict[str, Any] = {}
        if not (balancer.health_check or balancer.ejection):
            changes[f"{name}.health_check"] = {"every": "1s"}
        if not balancer.retry:
            changes[f"{name}.retry"] = {"attempts": 3}
        if changes:
            symptom, note = f"{name} sends calls to failing nodes", "Calls are safe to repeat."
            yield Remedy(f"route around failures at {name}", symptom, changes, note)


def _eject_less(name: str, balancer: BalancerSettings, seen: Symptoms) -> Remedies:
    if not (balancer.ejection and seen.lost_nodes(balancer.to, "ejected")):
        return
    symptom = f"{name} ejects nodes of {balancer.to} that could serve"
    if balancer.ejection.max_share > (usual := Ejection.model_fields["max_share"].default):
        changes = {f"{name}.ejection.max_share": dump_share(usual)}
        yield Remedy(f"eject fewer nodes at {name}", symptom, changes)
    note = "No node fails on its own in a way that only ejection would catch."
    yield Remedy(f"no ejection at {name}", symptom, {f"{name}.ejection": None}, note)
