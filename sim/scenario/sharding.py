"""The ways to spread keys over shards that a file can name."""

from typing import Annotated, Any

from pydantic import Field

from sim import algorithms
from sim.algorithms.hashing import stable_hash
from sim.scenario.base import Choice, register
from sim.scenario.quantities import Count

_POINTS = 2**40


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

    vnodes: Annotated[Count, Field(le=10_000)] = 100
    """Each shard's points on the ring."""
    ketama: bool = False
    """Places keys as memcached's ketama clients do, on 160 points whatever `vnodes` is."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return algorithms.ConsistentHashRing(shards, self.vnodes, ketama=self.ketama)


@register("jump")
class Jump(Sharding):
    """Jump consistent hashing: even shares, and the fewest moves."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return algorithms.JumpSharding(shards)


@register("rendezvous")
class Rendezvous(Sharding):
    """Every shard scores the key, and the highest wins."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return algorithms.RendezvousSharding(shards)


class _Ranges(algorithms.RangeSharding):
    """Takes a float as a place in the order of keys, from 0 to 1. Other keys lie anywhere."""

    def _slot(self, key: Any) -> int:
        in_order = isinstance(key, float)
        return super()._slot(int(key * _POINTS) if in_order else stable_hash(key) % _POINTS)


@register("range")
class Range(Sharding):
    """Equal ranges of keys. A new shard takes half of the widest."""

    clustered: bool = False
    """In a store, popular keys lie side by side, as the newest do when keys are times."""

    def build(self, shards: list[str]) -> algorithms.Sharding:
        return _Ranges(shards, size=_POINTS)
