"""Resizes a fleet as the Kubernetes Horizontal Pod Autoscaler would."""

from functools import partial
from typing import Any

from sim.algorithms import HorizontalAutoscaler
from sim.components.app.settings import Autoscale
from sim.kernel import Task
from sim.model.fleet import Fleet
from sim.model.node import Node


class _Utilization:
    """Of the nodes that serve, between one reading and the next."""

    def __init__(self, fleet: Fleet[Any]) -> None:
        self._fleet = fleet
        self._before: dict[Node, tuple[float, float]] = {}

    def read(self) -> tuple[int, float | None]:
        """With the number of those nodes."""
        readings = {node: node.usage.seconds() for node in self._fleet.nodes}
        busy = capacity = 0.0
        ready = [member.node for member in self._fleet.ready if member.node.responsive]
        for node in ready:
            busy += readings[node][0] - self._before.get(node, (0, 0))[0]
            capacity += readings[node][1] - self._before.get(node, (0, 0))[1]
        self._before = readings
        # Rounding can take it just below zero.
        return len(ready), max(0.0, busy / capacity) if capacity else None


class Autoscaler:
    def __init__(self, fleet: Fleet[Any], rules: Autoscale) -> None:
        self._fleet, self._rules = fleet, rules
        self._by_window = _Utilization(fleet)
        self._adding = False
        sample = partial(fleet.world.recorder.sample, fleet.name)
        sample("reserve", self._reserve)
        sample("lost_unscaled", lambda: self._missing() * self._adding)
        sample("lost_stalled", lambda: self._missing() * (not self._adding))

    def run(self) -> Task:
        fleet, rules, since_last_look = self._fleet, self._rules, _Utilization(self._fleet)
        autoscaler = self._algorithm()
        while True:
            yield rules.every
            ready, utilization = since_last_look.read()
            if utilization is not None:
                fleet.scale_to(autoscaler.desired(ready, fleet.size - ready, utilization))

    def _algorithm(self) -> HorizontalAutoscaler:
        rules = self._rules
        return HorizontalAutoscaler(
            rules.target, rules.min, rules.max, rules.tolerance, rules.stabilization,
            clock=self._fleet.env.clock,
        )  # fmt: skip

    def _reserve(self) -> float:
        """The nodes that it can still bring, for each that serves, if it is adding any."""
        fleet = self._fleet
        ready, utilization = self._by_window.read()
        self._adding = fleet.size > len(fleet.ready) or (
            utilization is not None
            and self._algorithm().desired(ready, fleet.size - ready, utilization) > fleet.size
        )
        return self._adding * (self._rules.max - len(fleet.ready)) / max(ready, 1)

    def _missing(self) -> int:
        """The nodes that it has not asked for, while requests queue at those that it has."""
        fleet = self._fleet
        queued = sum(node.backlog() for node in fleet.nodes)
        return (self._rules.max - fleet.size) * (queued > fleet.size)
