"""The faults that a design can suffer, and the milder forms of each."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from sim.recording.recording import Recording
from sim.scenario.design import Design
from sim.scenario.events import ZONES, names_node
from sim.units import dump_duration, dump_rate, dump_share, format_duration

_STRENGTHS = {
    "slow": (1.5, 2, 3, 5, 10),
    "errors": (0.01, 0.03, 0.1, 0.3, 1),
    "loss": (0.01, 0.03, 0.1, 0.3, 0.5),
    "surge": (1.2, 1.5, 2, 3),
}
"""The last is tried first. Where all requests are lost, no reply would be."""
_LENGTHS = (0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2, 3, 5, 8, 12, 20, 30, 60, 120, 300)
_SILENCING = ("crash", "pause", "cut")
_AFTER_DETECTION = 2.0
"""Seconds. A node stays away for long enough that the design works without it."""


@dataclass(frozen=True)
class Fault:
    kind: str
    target: str
    length: float = 0.0
    strength: float = 0.0
    beyond: tuple[str, ...] = ()
    """The other side of a cut."""

    def event(self, design: Design, at: float) -> dict[str, Any]:
        """As a file would give it."""
        event: dict[str, Any] = {"at": dump_duration(at)}
        event |= {"for": dump_duration(self.length)} if self.length else {}
        if self.kind == "cut":
            other = list(self.beyond) if self.beyond[1:] else self.beyond[0]
            return event | {"partition": [self.target, other]}
        if self.kind == "surge":
            return event | {"set": dict(_surged(design, self.strength))}
        event[self.kind] = self.target
        if self.kind == "slow":
            return event | {"by": self.strength}
        return event | ({"share": dump_share(self.strength)} if self.strength else {})

    @property
    def place(self) -> str:
        if self.kind == "cut" and not self.target.startswith(f"{ZONES}/"):
            is_inner = self.target.partition("/")[0] == self.beyond[0]
            return self.target if is_inner else f"{self.target} → {self.beyond[0]}"
        return self.target

    def __str__(self) -> str:
        share = dump_share(self.strength)
        told = {
            "slow": f"{self.target} {self.strength:g} times slower",
            "errors": f"{share} errors at {self.target}",
            "loss": f"{share} loss at {self.target}",
            "surge": f"{self.strength:g} times the load",
        }.get(self.kind, f"a {self.kind} of {self.place}")
        told += " from its peers" * (self.beyond == (self.target.partition("/")[0],))
        return told + f" for {format_duration(self.length)}" * bool(self.length)

    def shorter(self) -> list["Fault"]:
        """The mildest first."""
        return [replace(self, length=each) for each in _LENGTHS if each < self.length]

    def weaker(self) -> list["Fault"]:
        strengths = _STRENGTHS.get(self.kind, ())
        return [replace(self, strength=each) for each in strengths if each < self.strength]

    def hides(self, other: "Fault") -> bool:
        """Whether it halts all the nodes that the other strikes."""
        return self.kind in ("crash", "pause") and any(
            names_node(self.target, each) for each in (other.target, *other.beyond)
        )


def _surged(design: Design, times: float) -> Iterator[tuple[str, Any]]:
    for name, client in design.clients.items():
        if client.rate:
            yield f"{name}.rate", dump_rate(times * next(client.rate.stretches()).first_rate)
        elif client.users and not client.requests:
            yield f"{name}.users", max(client.users + 1, round(times * client.users))


class Catalog:
    """`calm` is a run without faults, which shows the busiest of the nodes that are alike."""

    def __init__(self, design: Design, calm: Recording, length: float) -> None:
        self._design, self._calm, self._length = design, calm, length
        self._reached = list(dict.fromkeys(route.link.component for route in design.routes))

    def singles(self) -> list[Fault]:
        found = [fault for name in self._reached for fault in self._of_component(name)]
        found += [self._fault("cut", one, other) for one, other in self._edges()]
        zones = (
            [f"{ZONES}/{name}" for name in self._design.zones.names] if self._design.zones else []
        )
        for zone in zones if zones[1:] else ():
            others = (each for each in zones if each != zone)
            found += [self._fault("crash", zone), self._fault("cut", zone, *others)]
        return found + [self._fault("surge", "load")] * any(_surged(self._design, 2))

    def twins(self) -> list[tuple[Fault, Fault]]:
        """Two nodes that are alike, which no pair of the single faults can name."""
        return [
            (self._fault(kind, nodes[0]), self._fault(kind, nodes[1]))
            for name in self._reached
            for nodes in self._alike(name)
            if len(self._design.components[name].node_names()) > 2 and nodes[1:]
            for kind in ("crash", "pause")
        ]

    def _of_component(self, name: str) -> Iterator[Fault]:
        settings = self._design.components[name]
        kinds = ["crash", "pause", "slow", "errors", "loss"] * bool(settings.node_names())
        kinds += ["flush"] * ("flush" in settings.events)
        has_several = len(settings.node_names()) > 1
        endpoints = settings.endpoint_names(self._design)
        for node in (each[0] for each in self._alike(name) if has_several):
            yield from (self._fault(kind, node) for kind in kinds)
            if any(settings.inner_calls(each) > 0 for each in endpoints):
                yield self._fault("cut", node, name)
        yield from (self._fault(kind, name) for kind in kinds)

    def _alike(self, name: str) -> list[list[str]]:
        """Its nodes in groups, each with the busiest first."""
        settings, groups = self._design.components[name], dict[Hashable, list[str]]()
        work = {self._calm.hot_nodes.get(name): 1.0}
        for each in self._calm.resources.values():
            if (each.info.component, each.info.kind) == (name, "cores"):
                work |= zip(each.nodes, each.done.sum(axis=0).tolist(), strict=True)
        for label in settings.node_names():
            groups.setdefault(settings.likeness(label), []).append(f"{name}/{label}")
        return [sorted(each, key=lambda node: -work.get(node, 0.0)) for each in groups.values()]

    def _edges(self) -> list[tuple[str, str]]:
        """A component with no nodes runs on its callers', so its calls leave from those."""
        design = self._design
        edges = list(dict.fromkeys((each.caller, each.link.component) for each in design.routes))

        def has_nodes(name: str) -> bool:
            return name in design.clients or bool(design.components[name].node_names())

        def hosts(name: str) -> list[str]:
            callers = (caller for caller, callee in edges if callee == name)
            return [name] if has_nodes(name) else [h for each in callers for h in hosts(each)]

        found = ((host, callee) for caller, callee in edges for host in hosts(caller))
        return [each for each in dict.fromkeys(found) if has_nodes(each[1]) and each[0] != each[1]]

    def _fault(self, kind: str, target: str, *beyond: str) -> Fault:
        owner, components = target.partition("/")[0], self._design.components
        struck = [components[owner]] if owner in components else []
        struck = struck or list(components.values()) * (owner == ZONES)
        detection = max((each.detection_time() for each in struck if kind in _SILENCING), default=0)
        length = max(self._length, detection and detection + _AFTER_DETECTION) * (kind != "flush")
        return Fault(kind, target, length, _STRENGTHS.get(kind, [0])[-1], beyond)
