"""What a size must withstand besides the file's own load: growth, and a lost node or zone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError
from sim.experiments.grid import candidate_at
from sim.experiments.limit import load_factor
from sim.experiments.study import Study, parse_option
from sim.results.result import Candidate
from sim.results.wording import either
from sim.scenario.component import FleetSettings
from sim.scenario.design import Design
from sim.units import dump_share, parse_utilization

Counts = NDArray[np.int_]
"""Of nodes. The last axis is the component."""

_MOST_HEADROOM = 100


@dataclass(frozen=True)
class Margins:
    one_down: bool = False
    zone_down: bool = False
    headroom: float = 0.0

    @classmethod
    def of(cls, one_down: bool, zone_down: bool, headroom: float | str) -> Self:
        share = parse_option("headroom", parse_utilization, headroom)
        if share > _MOST_HEADROOM:
            raise InputError(f"--headroom can be at most {_MOST_HEADROOM:,.0%}.")
        return cls(one_down, zone_down, share)

    @property
    def words(self) -> list[str]:
        """The options that ask for them."""
        return [
            *["--one-down"] * self.one_down,
            *["--zone-down"] * self.zone_down,
            *["--headroom", dump_share(self.headroom)] * bool(self.headroom),
        ]

    def describe_loss(self, spared: Sequence[str]) -> str:
        """Such as ` with one node of app down`."""
        node = f"one node of {either(spared)}" if len(spared) < 3 else "any one node"
        lost = [node] * self.one_down + ["any one zone"] * self.zone_down
        return f" with {either(lost)} down" if lost else ""

    def zones_lost(self, design: Design) -> list[str]:
        """In turn: those that are in use."""
        names = design.zones.names if design.zones and self.zone_down else ()
        return [zone for zone in names if any(in_zone(design, zone))]

    def nodes_left(self, design: Design, names: Sequence[str], counts: Counts) -> Counts:
        """Of these components, after each loss in turn. That adds a first axis to `counts`."""
        left = [counts - each for each in np.eye(len(names), dtype=int)] * self.one_down
        for zone in design.zones.names if design.zones and self.zone_down else ():
            lost = np.zeros_like(counts)
            for index, name in enumerate(names):
                there = np.array(design.zones_of(name)) == zone
                turns, rest = np.divmod(counts[..., index], len(there))
                lost[..., index] = turns * there.sum() + np.r_[0, there.cumsum()][rest]
            left.append(np.where(lost < counts, counts - lost, counts))
        return np.array(left or [counts])

    def stressed(
        self,
        study: Study,
        variant: str,
        whole: Candidate,
        settings: Mapping[str, Any],
        load: float,
    ) -> list[Candidate]:
        """`whole` under each loss, at a multiple of its load.

        Those that `settings` name lose a node. Raises `InputError` if that is no valid design.
        """
        design, label, spared = whole.design, whole.label, spared_by(whole.design, settings)
        if load != 1:
            label += f", {load:g}× load"
            settings = {**settings, "load_factor": load_factor(design, load)}

        def under(loss: str, changes: Mapping[str, Any]) -> Candidate:
            return candidate_at(study, variant, {**settings, **changes}, label + loss)

        found = [
            under(f", one of {name} down{where}", changes)
            for name in (spared if self.one_down else ())
            for where, changes in _less_one_node(design, name).items()
        ]
        for zone in self.zones_lost(design):
            try:
                found.append(under(f", zone {zone} down", _less_a_zone(design, zone, stores=True)))
            except InputError:  # Such as a store that waits for more replicas than are left.
                found.append(under(f", zone {zone} down", _less_a_zone(design, zone, stores=False)))
        return found or [under("", {}) if load != 1 else whole]


def floor_of(design: Design, name: str) -> int:
    """The nodes, or a store's replicas, that a component has at the least."""
    settings = design.components[name]
    field, least = settings.redundancy
    scaler = getattr(settings, "autoscale", None)
    return int(scaler.min if scaler else getattr(settings, field, least))


def is_resized_by_events(design: Design, name: str) -> bool:
    field = design.components[name].redundancy[0]
    return len({getattr(each, field, None) for each in design.versions(name)}) > 1


def owners(design: Design, settings: Mapping[str, Any]) -> list[str]:
    names = dict.fromkeys(path.partition(".")[0] for path in settings)
    return [name for name in names if name in design.components]


def spared_by(design: Design, settings: Mapping[str, Any]) -> list[str]:
    """The components that these settings name, and that have a node to spare."""
    names = owners(design, settings)
    return [e for e in names if floor_of(design, e) > design.components[e].redundancy[1]]


def layout(design: Design, name: str, nodes: int) -> list[str]:
    """The zone of each node."""
    return list(islice(cycle(design.zones_of(name)), nodes))


def in_zone(design: Design, zone: str) -> Iterator[str]:
    """The components that get calls, and can have a node there."""
    for name in dict.fromkeys(route.link.component for route in design.routes):
        if any(design.home_of(name, node) == (zone,) for node in design.node_names(name)):
            yield name


def left_without(design: Design, name: str, zone: str) -> list[str]:
    """The zones of its other nodes, or of a shard's other copies."""
    copies = floor_of(design, name) - design.components[name].redundancy[1] + 1
    return [each for each in layout(design, name, copies) if each != zone]


def _less_one_node(design: Design, name: str) -> dict[str, dict[str, Any]]:
    """For each zone in which a node can be lost, the settings that are left."""
    settings = design.components[name]
    field, least = settings.redundancy
    if is_resized_by_events(design, name):
        raise InputError(f"--one-down needs a fixed {name}.{field}, but it changes in the run.")
    count = getattr(settings, field)
    fewer = {f"{name}.{field}": count - 1}
    if scaler := getattr(settings, "autoscale", None):
        bounds = {f"{name}.autoscale.min": scaler.min - 1, f"{name}.autoscale.max": scaler.max - 1}
        return {"": fewer | bounds}
    zones = layout(design, name, count - least + 1)
    if len(set(zones)) < 2:
        return {"": fewer}
    last = {zone: index for index, zone in enumerate(zones)}
    return {
        f" in {z}": {**fewer, f"{name}.zones": zones[:i] + zones[i + 1 :]} for z, i in last.items()
    }


def _less_a_zone(design: Design, zone: str, *, stores: bool) -> dict[str, Any]:
    """What has nodes elsewhere goes on with those. What has none crashes with the zone."""
    changes: dict[str, Any] = {}
    for name in in_zone(design, zone):
        settings, left = design.components[name], left_without(design, name, zone)
        field, least = settings.redundancy
        shrinks = stores or isinstance(settings, FleetSettings)
        if not (left and shrinks) or is_resized_by_events(design, name):
            changes |= crash_of(design, zone, "0s")
        elif settings.scales_itself():
            nodes = [
                each for each in layout(design, name, getattr(settings, field)) if each != zone
            ]
            changes |= {f"{name}.{field}": len(nodes), f"{name}.autoscale.min": len(left)}
            changes[f"{name}.zones"] = [each for each in design.zones_of(name) if each != zone]
        else:
            changes |= {f"{name}.{field}": len(left) + least - 1, f"{name}.zones": left}
    return changes


def crash_of(design: Design, zone: str, at: str) -> dict[str, Any]:
    """The setting that adds it to the design's own events."""
    own = [each.to_data(defaults=False) for each in design.events]
    return {"events": [*own, {"at": at, "crash": f"zones/{zone}"}]}
