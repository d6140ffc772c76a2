"""Resizes a fleet as the Kubernetes Horizontal Pod Autoscaler would."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from sim.algorithms import HorizontalAutoscaler
from sim.components.app.settings import Autoscale
from sim.kernel import Task
from sim.model.fleet import Fleet
from sim.model.node import Node
from sim.recording.recording import Drift
from sim.scenario.timing import last_change

_CALLS_READ = 2500
"""In a sampled stretch, a reading goes back over so many. It is then right within 3%."""


class _Reading(NamedTuple):
    at: float
    calls: float
    work: dict[Node, float]


class _Utilization:
    """All the work since the last reading, over what the nodes that now serve could have done.

    Nodes' own ratios would credit one that has just joined with the load of its busier peers.
    """

    def __init__(self, fleet: Fleet[Any], reaches_back: float = 0.0) -> None:
        """Where readings come sooner than `reaches_back`, an older one is taken for the last."""
        self._fleet, self._reaches_back = fleet, reaches_back - 1e-9
        self._meter = fleet.world.recorder.meter(fleet.name)
        self._readings = deque([_Reading(fleet.env.now, 0.0, {})])
        self.span = 0.0
        """The seconds that a reading has to cover."""

    def read(self) -> tuple[int, float | None]:
        fleet, readings, calls = self._fleet, self._readings, self._meter.offered
        now = fleet.env.now
        while len(readings) > 1 and (
            now - readings[1].at >= self._reaches_back or calls - readings[1].calls >= _CALLS_READ
        ):
            readings.popleft()
        rate = (calls - readings[0].calls) / (now - readings[0].at or 1)
        self.span = min(self._reaches_back, _CALLS_READ / rate) if rate else 0.0
        found = self._since(readings[0])
        readings.append(_Reading(now, calls, {node: node.work_done() for node in fleet.nodes}))
        return found

    def peek(self) -> tuple[int, float | None]:
        return self._since(self._readings[-1])

    def _since(self, last: _Reading) -> tuple[int, float | None]:
        """With the number of those nodes."""
        fleet = self._fleet
        ready = [member.node for member in fleet.ready if member.node.responsive]
        del ready[fleet.size :]  # In a rollout, old nodes linger beside their stand-ins.
        busy = sum(n.work_done() - last.work.get(n, 0.0) for n in fleet.nodes if not n.paused)
        capacity = sum(n.usage.requested or n.usage.size for n in ready) * (fleet.env.now - last.at)
        # Rounding can take it just below zero.
        return len(ready), max(0.0, busy / capacity) if capacity else None


class Autoscaler:
    def __init__(self, fleet: Fleet[Any], rules: Autoscale) -> None:
        self._fleet, self._rules = fleet, rules
        self._by_window = _Utilization(fleet)
        self._since_last_look = _Utilization(fleet, rules.every * bool(fleet.world.sampler.plan))
        self._clock = fleet.world.clock
        self._last_look: tuple[int, float | None] = 0, None
        self._resized_at = 0.0
        self._adding = False
        sample = partial(fleet.world.recorder.sample, fleet.name)
        sample("reserve", self._reserve)
        sample("lost_unscaled", lambda: self._missing() * self._adding)
        sample("lost_stalled", lambda: self._missing() * (not self._adding))

    def run(self) -> Task:
        fleet, rules, since_last_look = self._fleet, self._rules, self._since_last_look
        autoscaler = self._algorithm(rules)
        if fleet.env.now < 0:
            yield from fleet.env.sleep_until(0.0)
            since_last_look.read()
        while True:
            yield from self._clock.sleep(rules.every)
            ready, utilization = self._last_look = since_last_look.read()
            if utilization is not None:
                size = autoscaler.desired(ready, fleet.size - ready, utilization)
                if size != fleet.size:
                    self._resized_at = self._clock.now
                    fleet.act("autoscale")
                fleet.scale_to(size)

    def memory(self) -> float:
        return self._since_last_look.span

    def drifts(self) -> Iterator[Drift]:
        fleet, rules, name = self._fleet, self._rules, self._fleet.name
        if (wanted := self._wanted()) < fleet.size:
            what = f"the autoscaler takes {name} from {fleet.size} nodes to {wanted}"
            until = last_change(fleet.world.design) + rules.stabilization + 2 * rules.every
            yield Drift(what, until, due=True, at_worst=({"set": {f"{name}.nodes": wanted}},))
        if wanted > fleet.size or self._resized_at:
            until = self._clock.now if wanted > fleet.size else self._resized_at
            yield Drift(f"the autoscaler resizes {name}", until + fleet.settings.boot)

    def _wanted(self) -> int:
        """For the load of late, were nothing holding it back."""
        ready, utilization = self._last_look if self._last_look[0] else self._since_last_look.peek()
        if utilization is None or ready > self._fleet.size:
            return self._fleet.size
        unhurried = self._algorithm(self._rules.model_copy(update={"stabilization": 0.0}))
        return unhurried.desired(ready, self._fleet.size - ready, utilization)

    def _algorithm(self, rules: Autoscale) -> HorizontalAutoscaler:
        return HorizontalAutoscaler(
            rules.target, rules.min, rules.max, rules.tolerance, rules.stabilization,
            clock=self._clock.read,
        )  # fmt: skip

    def _reserve(self) -> float:
        """The nodes that it can still bring, for each that serves, if it is adding any."""
        fleet = self._fleet
        ready, utilization = self._by_window.read()
        self._adding = fleet.size > len(fleet.ready) or (
            utilization is not None
            and self._algorithm(self._rules).desired(ready, fleet.size - ready, utilization)
            > fleet.size
        )
        return self._adding * (self._rules.max - len(fleet.ready)) / max(ready, 1)

    def _missing(self) -> int:
        """The nodes that it has not asked for, while requests queue at those that it has."""
        fleet = self._fleet
        queued = sum(node.backlog() for node in fleet.nodes)
        return (self._rules.max - fleet.size) * (queued > fleet.size)
