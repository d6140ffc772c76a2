"""Gives a node the cores and the CPU quota that its component's settings ask for."""

from typing import Any

from sim.model.component import Component
from sim.model.node import Node
from sim.model.paced import PacedCores, SharedCores
from sim.model.slots import Cores
from sim.scenario.component import Queue


def fit_cores(
    owner: Component[Any], node: Node, scaled_by: str, queue: Queue, *, shared: bool = False
) -> None:
    """`scaled_by` is the setting that adds nodes."""
    limited = [each for each in owner.settings_ever() if each.quota]
    if any(each.quota < each.cores for each in limited):
        info = owner.resource("cores", scaled_by, "cpu.limit", name=f"CPU limit of {owner.name}")
    else:
        info = owner.resource("cores", scaled_by, "cores")
    kind = SharedCores if shared else PacedCores if limited else Cores
    cores = kind(node, info, owner.settings.cores, queue)
    if limited and isinstance(cores, PacedCores):
        # Loads and faults begin at round times, which periods must not be in step with.
        cores.count_periods(node, next(owner.world.streams.uniforms(f"{owner.name}.cpu")))
    node.fit_cores(cores)
    node.provision(owner.settings)
    if owner.settings.cpu:
        node.recorder.export(info.name, capacity="usable")
