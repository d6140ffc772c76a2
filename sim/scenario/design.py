"""One variant of a scenario, validated and with every override applied."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from sim.scenario import metrics
from sim.scenario.base import OneOf, Settings, is_built_in
from sim.scenario.calls import CallOptions, Defaults, split_target
from sim.scenario.clients import DEFAULT_SPACE, Client, KeySpace, Replay
from sim.scenario.component import ComponentSettings
from sim.scenario.distributions import Measured
from sim.scenario.events import Event, names_node, names_zones
from sim.scenario.handlers import Handler
from sim.scenario.limits import MOST_EVENTS, MOST_PARTS
from sim.scenario.quantities import Count, Duration, Factor, PositiveDuration, Whole
from sim.scenario.routes import Route as Route
from sim.scenario.routes import routes_of
from sim.scenario.scopes import scopes_of
from sim.scenario.traffic import Stretch
from sim.scenario.zones import Place, Zones

MOST_WINDOWS_BY_DEFAULT = 600
_USUAL_DRAIN = 60.0
LATER_KEYS = ("zones", "defaults", "sampling")
"""Top-level keys that format 1 began without. A file that has no use for one may use its name."""


@dataclass(frozen=True)
class Change:
    """The settings that a client or a component has from `at` on, after a `set` event."""

    at: float
    name: str
    settings: Client | ComponentSettings


class Design(Settings):
    """The top level of a scenario file."""

    name: str = ""
    """The report's title; the file's name unless given."""
    description: str = ""
    """The question that the scenario asks."""
    duration: PositiveDuration
    """Measurement ends here. Includes the warm-up."""
    warmup: Duration = 0.0
    """Charted, but left out of metrics and SLOs."""
    drain: Duration | None = None
    """How long after `duration` measured work may take. Unless given, while it keeps finishing."""
    resolution: PositiveDuration | None = None
    """The length of a window: 1s, or coarser where that would make more than 600."""
    seed: Whole = 1
    """The same seed gives the same result."""
    runs: Annotated[Count, Field(le=10_000)] | Literal["auto"] = "auto"
    """Independent replications. `auto` takes 5, and up to 40 while a verdict is inconclusive."""
    load_factor: Factor = 1.0
    """Multiplies every client's rate, users or replay speed."""
    sampling: Literal["auto", "none"] = "auto"
    """Past about 20 million calls, `auto` simulates only a share of a run's quiet stretches."""
    max_in_flight: Annotated[Count, Field(le=5_000_000)] = 500_000
    """A run with more work than this under way stops as overloaded."""
    keys: dict[str, KeySpace] = Field(default_factory=dict)
    """Named key spaces."""
    zones: Zones | None = None
    defaults: Defaults | None = None
    clients: Annotated[dict[str, Client], Field(min_length=1, max_length=MOST_PARTS)]
    """Groups of users, by name."""
    components: Annotated[dict[str, OneOf[ComponentSettings]], Field(max_length=MOST_PARTS)]
    """The parts of the system, by name."""
    events: list[OneOf[Event]] = Field(default_factory=list, max_length=MOST_EVENTS)
    """Faults and changes."""
    slos: list[str] = Field(default_factory=list)
    """Limits that the design must meet, such as `p99 < 200ms`."""
    alerts: list[str] = Field(default_factory=list)
    """Conditions to watch for, such as `p99 > 500ms for 10s`."""
    _changes: list[Change] = PrivateAttr(default_factory=list)
    _source: tuple[dict[str, Any], Path] | None = PrivateAttr(None)
    """The data and its folder, if changes repeat: a longer run needs more of them."""

    _is_traced: bool = PrivateAttr(True)

    @model_validator(mode="after")
    def _hand_down_defaults(self) -> Self:
        for part in self.walk() if self.defaults else ():
            if isinstance(part, CallOptions) and part.takes_defaults and self.defaults:
                part.inherit(self.defaults.calls)
        return self

    @property
    def changes(self) -> list[Change]:
        """What the `set` events come to, in order of time."""
        return self._changes

    @property
    def is_traced(self) -> bool:
        """Whether its first runs follow some requests step by step, which takes time."""
        return self._is_traced

    def untraced(self) -> Self:
        design = self.model_copy()
        design._is_traced = False
        return design

    def versions(self, name: str) -> list[Client | ComponentSettings]:
        """The settings of a client or a component, and each that it is later given."""
        first = self.clients.get(name) or self.components[name]
        return [first, *(change.settings for change in self._changes if change.name == name)]

    def changes_by(self, name: str, time: float) -> bool:
        return any(change.name == name and change.at <= time for change in self._changes)

    def versions_of(self, component: str) -> list[ComponentSettings]:
        return [each for each in self.versions(component) if isinstance(each, ComponentSettings)]

    def client_versions(self, name: str) -> list[Client]:
        return [each for each in self.versions(name) if isinstance(each, Client)]

    def client_periods(self, name: str, until: float) -> list[tuple[float, float, Client]]:
        """From when to when each version of a client holds. One that starts too late is empty."""
        starts = [0.0, *(change.at for change in self._changes if change.name == name)]
        periods = zip(pairwise([*starts, until]), self.client_versions(name), strict=True)
        return [(start, min(end, until), client) for (start, end), client in periods]

    def load(self, client: str, until: float) -> Iterator[Stretch]:
        """A client's rate up to `until`, with its live changes and the load factor."""
        for since, to, version in self.client_periods(client, until):
            for start, end, first, last in version.rate.stretches() if version.rate else ():
                if start >= to:
                    break
                low, high = max(start, since), min(end, to)
                if low < high:
                    slope, factor = (last - first) / (end - start), self.load_factor
                    rates = (factor * (first + slope * (time - start)) for time in (low, high))
                    yield Stretch(low, high, *rates)

    def expected_requests(self, client: str, start: float, end: float) -> float:
        """Of a client that has a `rate`; otherwise zero."""
        before, until = (
            sum(each.expected_arrivals for each in self.load(client, time)) for time in (start, end)
        )
        return until - before

    def with_changes(self, changes: list[Change]) -> Self:
        """A copy that has these changes, and has worked nothing out yet."""
        fields = {name: getattr(self, name) for name in type(self).model_fields}
        design = self.model_construct(self.model_fields_set, **fields)
        design._changes = changes
        return design

    def component_versions(self) -> list[tuple[str, ComponentSettings]]:
        """Each component's name with its settings, and again with each that it is later given."""
        later = [(change.name, change.settings) for change in self._changes]
        versions = [*self.components.items(), *later]
        return [(name, each) for name, each in versions if isinstance(each, ComponentSettings)]

    def node_names(self, component: str) -> list[str]:
        """The nodes that a component has at any time."""
        versions = self.versions_of(component)
        return list(dict.fromkeys(node for each in versions for node in each.node_names()))

    def zones_of(self, name: str) -> Place:
        """Those that a client or a component may be in."""
        given = (self.clients.get(name) or self.components[name]).zones
        return self.zones.matching(given or ["*"]) if self.zones else ()

    def home_of(self, component: str, label: str) -> Place:
        """Where a node starts out."""
        zones = self.zones_of(component)
        return zones and self.components[component].place(label, zones)

    def standing_events(self) -> list[Event]:
        """Those that last from 0s to the end, and so are how the system is."""
        return [
            e for e in self.events if e.at == e.settled_at == 0 and not e.recurs and e.targets()
        ]

    def nodes_named(self, event: Event) -> list[str]:
        return [
            f"{name}/{label}"
            for name in self.components
            if self.zones or name in {each.partition("/")[0] for each in event.targets()}
            for label in self.node_names(name)
            if any(
                names_node(each, f"{name}/{label}") or names_zones(each, self.home_of(name, label))
                for each in event.targets()
            )
        ]

    def named_by(self, event: Event) -> set[str]:
        """The clients and components that it names, or names a zone of."""
        names = [*event.targets(), *(self.nodes_named(event) if self.zones else ())]
        return {each.partition("/")[0] for each in names}

    def place_of(self, name: str) -> tuple[str, str]:
        """Where a client or a component is written."""
        return "clients" if name in self.clients else "components", name

    def all_settings(self) -> Iterator[Settings]:
        for part in (self, *(change.settings for change in self._changes)):
            yield from part.walk()

    @cached_property
    def handlers(self) -> list[Handler]:
        """The steps that run Python code, at any time."""
        return [each for each in self.all_settings() if isinstance(each, Handler)]

    @cached_property
    def handlers_start_at_zero(self) -> bool:
        """Whether their data is given for time 0, by a `setup` or as that which a log acts on."""
        replays = any(client.replay for client in self.clients.values())
        return bool(self.handlers) and (
            replays or any(each.program.setup for each in self.handlers)
        )

    def data_files(self) -> list[Path]:
        """The files of measurements and traffic that it reads."""
        readers = self.all_settings()
        return list(dict.fromkeys(r.path for r in readers if isinstance(r, Measured | Replay)))

    @cached_property
    def custom(self) -> list[type[Any]]:
        """The classes that it has from plugins."""
        classes = dict.fromkeys(map(type, self.all_settings()))
        return [each for each in classes if not is_built_in(each)]

    @cached_property
    def priced(self) -> frozenset[str]:
        """The components that give a cost at any time, if only of zero."""
        return frozenset(
            name for name, each in self.component_versions() if each.node_cost is not None
        )

    def price(self) -> float | None:
        """Per hour; None where it changes during the run."""
        total = 0.0
        for name in self.components:
            versions = self.versions_of(name)
            prices = {(each.node_cost or 0) * each.paid_nodes() for each in versions}
            if len(prices) > 1 or (versions[0].node_cost and self._is_resized(name)):
                return None
            total += prices.pop()
        return float(f"{total:.12g}")

    def _is_resized(self, name: str) -> bool:
        surges = (e for e in self.events if getattr(e, "surge", 0) and name in self.named_by(e))
        return self.components[name].scales_itself() or any(surges)

    def unpriced(self) -> list[str]:
        """The components that give no cost. One with no nodes runs on its callers'."""
        return [
            name
            for name, settings in self.components.items()
            if name not in self.priced and settings.node_names()
        ]

    def is_written(self, component: str) -> bool:
        return any(r.link.component == component and r.endpoint == "write" for r in self.routes)

    def has_link(self, component: str) -> bool:
        """Whether the bytes of its replies are counted."""
        versions = self.versions_of(component)
        return any(each.bandwidth or each.reply_size is not None for each in versions)

    def reply_size(self, component: str, endpoint: str) -> float | None:
        """As the file gives it, here or where a balancer or a cache gets its replies from."""
        settings = self.components[component]
        given = settings.reply_size
        size = given.get(endpoint) if isinstance(given, dict) else given
        onward = next(settings.links(endpoint), None)
        if size is None and onward and isinstance(settings, CallOptions):
            return self.reply_size(onward.component, onward.endpoint or endpoint)
        return size

    @property
    def window(self) -> float:
        """The length of a window on the regular grid."""
        if self.resolution:
            return self.resolution
        least = self.duration / MOST_WINDOWS_BY_DEFAULT
        round_lengths = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800)
        return next((float(s) for s in round_lengths if s >= least), 3600 * math.ceil(least / 3600))

    @property
    def usual_end(self) -> float:
        """Of the drain, for bounds on a run's size."""
        return self.duration + (_USUAL_DRAIN if self.drain is None else self.drain)

    @property
    def key_spaces(self) -> dict[str, KeySpace]:
        in_place = [c.keys for c in self.clients.values() if isinstance(c.keys, KeySpace)]
        return {**self.keys, DEFAULT_SPACE: in_place[0]} if in_place else self.keys

    def scaled_users(self, users: int) -> int:
        """How many of a closed loop's users there are under `load_factor`."""
        return users and max(1, round(users * self.load_factor))

    def endpoint_of(self, component: str, endpoint: str | None) -> str:
        """`read` also stands for the one endpoint of a cache that is in front of an app."""
        if endpoint and endpoint != "read":
            return endpoint
        settings = self.components[component]
        names = settings.endpoint_names(self)
        stands_in = len(names) == 1 and settings.operation(names[0], self) == "read"
        return endpoint if endpoint and not stands_in else names[0]

    def client_endpoints(self, name: str) -> list[str]:
        """The endpoints that a client calls at any time."""
        client = self.clients[name]
        component, endpoint = split_target(client.to)
        if client.replay and client.replay.routes:
            return list(dict.fromkeys(filter(None, client.replay.routes.values())))
        if client.replay and not endpoint:
            return self.components[component].endpoint_names(self)
        mixes = [each.mix or {} for each in self.client_versions(name)]
        mixed = list(dict.fromkeys(endpoint for mix in mixes for endpoint in mix))
        return mixed or [self.endpoint_of(component, endpoint)]

    @cached_property
    def routes(self) -> list[Route]:
        """Every call that can happen, once for each client and key space that can take it."""
        return routes_of(self)

    @cached_property
    def scopes(self) -> dict[str, metrics.Catalog]:
        """What can stand before a metric's name, and the metrics there. `""` is all clients."""
        return scopes_of(self)

    def metric(self, name: str) -> tuple[str, metrics.Metric] | None:
        """The scope and the metric that a name such as `db.p99.9` stands for."""
        parts = name.split(".")
        for depth in range(min(3, len(parts))):
            scope = ".".join(parts[:depth])
            if found := metrics.find_metric(self.scopes.get(scope, {}), ".".join(parts[depth:])):
                return scope, found
        return None
