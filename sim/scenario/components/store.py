"""Stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from sim import algorithms
from sim.scenario.base import Choice, OneOf, register
from sim.scenario.components.base import ComponentSettings, Queue
from sim.scenario.distributions import Varying
from sim.scenario.quantities import Count, NodeCount

if TYPE_CHECKING:
    from sim.scenario.design import Design


class Sharding(Choice, family="sharding scheme"):
    """Which shard owns a key."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        raise NotImplementedError


@register("modulo")
class Modulo(Sharding):
    """The key's hash modulo the number of shards."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return algorithms.ModuloSharding(shards)


@register("consistent_hash")
class ConsistentHash(Sharding):
    """A ring with virtual nodes."""

    vnodes: Count = 100

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return algorithms.ConsistentHashRing(shards, self.vnodes)


@register("store")
class StoreSettings(ComponentSettings):
    """A sharded database."""

    shards: NodeCount = 1
    cores: Count = 1
    queue: Queue = Queue()
    read: Varying | None = None
    write: Varying | None = None
    sharding: OneOf[Sharding] = Modulo()

    def endpoint_names(self, design: Design) -> list[str]:
        return ["read", "write"]

    def node_names(self) -> list[str]:
        return [str(shard) for shard in range(self.shards)]

    def operation(self, endpoint: str, design: Design) -> Literal["read", "write"] | None:
        return "write" if endpoint == "write" else "read"

    def needs_keys(self) -> bool:
        return self.shards > 1
