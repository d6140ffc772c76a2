"""Caches."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar, Literal

from sim import algorithms
from sim.scenario.base import Choice, OneOf, register
from sim.scenario.calls import CallOptions, Link
from sim.scenario.components.base import ComponentSettings
from sim.scenario.distributions import Varying
from sim.scenario.metrics import Catalog, Metric
from sim.scenario.policies import Sources
from sim.scenario.quantities import Count, PositiveDuration

if TYPE_CHECKING:
    from sim.scenario.design import Design


class Eviction(Choice, family="eviction policy"):
    """Which entry a full cache gives up."""

    def build(self, capacity: int, sources: Sources) -> algorithms.Cache:
        raise NotImplementedError


@register("lru")
class Lru(Eviction):
    """The least recently used."""

    def build(self, capacity: int, sources: Sources) -> algorithms.Cache:
        return algorithms.LRUCache(capacity, clock=sources.clock)


@register("cache")
class CacheSettings(ComponentSettings, CallOptions):
    """A cache-aside cache."""

    metrics: ClassVar[Catalog] = {
        **ComponentSettings.metrics,
        "hit_ratio": Metric("ratio", "hits", "lookups", "fraction", "Hits / reads.", "higher"),
    }

    to: str
    capacity: Count
    eviction: OneOf[Eviction] = Lru()
    ttl: PositiveDuration | None = None
    lookup: Varying | None = None

    def endpoint_names(self, design: Design) -> list[str]:
        return ["read", "write"]

    def links(self, endpoint: str) -> Iterator[Link]:
        yield Link(("to",), self.to, endpoint, self)

    def node_names(self) -> list[str]:
        return ["0"]

    def operation(self, endpoint: str, design: Design) -> Literal["read", "write"] | None:
        return "write" if endpoint == "write" else "read"

    def needs_keys(self) -> bool:
        return True
