"""Caches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Protocol, Self

from pydantic import Field, model_validator

from sim import algorithms
from sim.scenario.base import Choice, OneOf, register
from sim.scenario.calls import LIVE_CALL_OPTIONS, CallOptions, Link, split_target
from sim.scenario.component import ComponentSettings, Queue, Violation
from sim.scenario.distributions import Varying
from sim.scenario.metrics import Catalog, Metric, count
from sim.scenario.policies import Sources
from sim.scenario.problems import Problem
from sim.scenario.quantities import Count, NodeCount, PositiveDuration, Share
from sim.scenario.sharding import ConsistentHash, Sharding

if TYPE_CHECKING:
    from sim.components.cache.model import Cache
    from sim.experiments.symptoms import Remedies, Symptoms
    from sim.model.world import World
    from sim.scenario.design import Design

MOST_PRELOADED = 2_000_000


class Entries(Protocol):
    """All that the simulator asks of a cache class."""

    def get(self, key: Hashable, /) -> Any:
        """The value, or None if it is missing or has expired."""

    def set(self, key: Hashable, value: Any, ttl: float | None, /) -> None: ...

    def invalidate(self, key: Hashable, /) -> None: ...

    def clear(self) -> None: ...


class Eviction(Choice, family="eviction policy"):
    """Which entry a full cache gives up.

    A member names its `algorithm`, or overrides `build`.
    """

    algorithm: ClassVar[type[algorithms.Cache]]

    def build(self, capacity: int, sources: Sources) -> Entries:
        return self.algorithm(capacity, clock=sources.clock)


@register("lru")
class Lru(Eviction):
    """The least recently used."""

    algorithm = algorithms.LRUCache


@register("lfu")
class Lfu(Eviction):
    """The least often used."""

    algorithm = algorithms.LFUCache


@register("fifo")
class Fifo(Eviction):
    """The first inserted."""

    algorithm = algorithms.FIFOCache


@register("sieve")
class Sieve(Eviction):
    """The first that a sweeping hand finds unused since it last passed."""

    algorithm = algorithms.SieveCache


@register("s3fifo")
class S3Fifo(Eviction):
    """A new key that is not used twice while on trial; otherwise a cold one."""

    algorithm = algorithms.S3FIFOCache


_NEEDS = {
    "ttl_jitter": "ttl",
    "early_refresh": "ttl",
    "stale_while_revalidate": "ttl",
    "queue": "cores",
    "cores": "lookup",
}
_NOT_LOCAL = ("nodes", "sharding", "rehash_after", "cores", "network", "bandwidth", "cost", "zones")


@register("cache")
class CacheSettings(ComponentSettings, CallOptions):
    """Answers reads from memory, and from its origin on a miss."""

    live: ClassVar[frozenset[str]] = (
        ComponentSettings.live
        | LIVE_CALL_OPTIONS
        | {"nodes", "lookup", "ttl", "ttl_jitter", "coalesce"}
    )
    events: ClassVar[frozenset[str]] = frozenset({"flush"})
    activities: ClassVar[Mapping[str, str]] = {"lock": "waiting for another's fetch at {}"}
    metrics: ClassVar[Catalog] = {
        **ComponentSettings.metrics,
        "hit_ratio": Metric("ratio", "hits", "lookups", "fraction", "Hits / reads.", "higher"),
        "coalesced": count("coalesced", "Misses that waited for another's fetch.", None),
        "bypassed": count("bypassed", "Reads that went to the origin as their node was down."),
    }

    to: str
    """The origin: a store, another cache, or one endpoint of anything, such as `app.view`."""
    capacity: Count
    """Entries on each node."""
    eviction: OneOf[Eviction] = Lru()
    lookup: Varying | None = None
    """How long a node takes over a read or a write."""
    preload: bool = False
    """Starts with the most popular keys, all set at time 0."""

    ttl: PositiveDuration | None = None
    """How long an entry lives after it is set. A hit does not extend it."""
    ttl_jitter: Share = 0.0
    """Each TTL is uniform within this share either side."""
    absent_ttl: PositiveDuration | None = None
    """How long it remembers that a key does not exist. Without this, it never does."""
    coalesce: bool = False
    """Misses of one key on one node share one fetch."""
    leases: bool = False
    """Coalesces, and refuses to keep a fetched value if its key was written meanwhile."""
    lock_timeout: PositiveDuration = 5.0
    """When a shared fetch has taken this long, the next miss sends another."""
    early_refresh: bool | Annotated[float, Field(gt=0, le=1000)] = False
    """XFetch: reads fetch again at random as expiry nears. A number is its beta; `true` is 1."""
    stale_while_revalidate: PositiveDuration | None = None
    """How long after its TTL an entry is still served, while one fetch renews it."""

    writes: Literal["invalidate", "write_through", "write_behind"] = "invalidate"
    """After the origin has a write, its entry is dropped or set. `write_behind` replies first."""
    write_delay: PositiveDuration = 1.0
    """For `write_behind`: how long a write stays in the node before it is sent on."""

    nodes: NodeCount = 1
    """Each holds the keys that `sharding` gives it. One that is added starts empty."""
    sharding: OneOf[Sharding] = ConsistentHash()
    cores: Count | None = None
    """For each node; held during `lookup`. Unlimited unless given."""
    queue: Queue = Queue()
    when_down: Literal["origin", "fail"] = "origin"
    """What a call does if its node is down: go to the origin, or fail as through a proxy."""
    lookup_timeout: PositiveDuration | None = None
    """A node that is silent for this long counts as down for that call."""
    rehash_after: PositiveDuration | None = None
    """A node leaves the ring when down or paused for this long, and rejoins when up as long."""
    local: bool = False
    """One cache inside each calling node, which dies with that node."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for setting, needed in _NEEDS.items():
            if self._differs(setting) and not self._differs(needed):
                raise ValueError(f"{setting} needs {needed}")
        if self.local and (shared := [each for each in _NOT_LOCAL if self._differs(each)]):
            raise ValueError(f"a local cache lives in its callers. Remove {', '.join(shared)}")
        if self._differs("write_delay") and self.writes != "write_behind":
            raise ValueError("write_delay needs writes: write_behind")
        return self

    def _differs(self, setting: str) -> bool:
        return bool(getattr(self, setting) != type(self).model_fields[setting].default)

    def remedies(self, name: str, seen: Symptoms) -> Remedies:
        from sim.components.cache.remedies import remedies

        return remedies(name, self, seen)

    def build(self, world: World, name: str) -> Cache:
        from sim.components.cache.model import Cache

        return Cache(world, name, self)

    def endpoint_names(self, design: Design) -> list[str]:
        component, endpoint = split_target(self.to)
        if endpoint:
            return ["read"]
        names = design.components[component].endpoint_names(design)
        return [each for each in ("read", "write") if each in names] if "read" in names else names

    def links(self, endpoint: str) -> Iterator[Link]:
        component, named = split_target(self.to)
        yield Link(("to",), component, named or endpoint, self)

    def detection_time(self) -> float:
        return self.rehash_after or 0.0

    def recovery_timers(self) -> Iterator[float]:
        yield from super().recovery_timers()
        yield self.lock_timeout * (self.leases or self.coalesce)

    def memory(self, duration: float) -> float:
        lives = (self.ttl or 0.0, self.absent_ttl or 0.0)
        life = max((each for each in lives if each < duration), default=0.0)
        stale = life and (self.stale_while_revalidate or 0.0)
        return max(life + stale, self.write_delay * (self.writes == "write_behind"))

    def node_names(self) -> list[str]:
        return [] if self.local else [str(index) for index in range(self.nodes)]

    def operation(self, endpoint: str, design: Design) -> Literal["read", "write"] | None:
        return "write" if endpoint == "write" else "read"

    def safeguards(self) -> Iterator[str]:
        yield from super().safeguards()
        yield from self._given(
            "ttl",
            "absent_ttl",
            "coalesce",
            "leases",
            "early_refresh",
            "stale_while_revalidate",
            "lookup_timeout",
            "rehash_after",
        )

    def is_run_by_callers(self) -> bool:
        return self.when_down == "origin"

    def needs_keys(self) -> bool:
        return True

    def problems(self, design: Design) -> Iterator[Problem]:
        component, named = split_target(self.to)
        origin, names = design.components[component], self.endpoint_names(design)
        if (named or names[0]) == "write":
            yield ("to",), "the reply to a write cannot be cached. Name an endpoint that reads"
        elif "read" not in names and names[1:]:
            choices = ", ".join(f"{component}.{each}" for each in names)
            yield ("to",), f'"{component}" has several endpoints. Name one: {choices}'
        elif self.writes != "invalidate" and origin.operation(names[-1], design) != "write":
            yield ("writes",), f'{self.writes} needs a store behind the cache, not "{self.to}"'
        if isinstance(origin, CacheSettings) and origin.local and not self.local:
            yield ("to",), f'"{component}" is local, so it must come before a shared cache'
        keys = sum(space.count for space in design.key_spaces.values())
        if self.preload and min(self.capacity * self.nodes, keys) > MOST_PRELOADED:
            yield ("preload",), f"can set at most {MOST_PRELOADED:,} entries. Scale the model down"

    def causes_of(
        self, violation: Violation, name: str, design: Design, measured: Callable[[str], float]
    ) -> Iterator[str]:
        if violation == "lost" and self.writes == "write_behind":
            yield f"{name}, which acknowledges a write before it sends it on"
        if violation != "stale" or not measured("hit_ratio"):
            return
        if self.local:
            yield f"{name}, where a write reaches only its own node's copy"
        elif not design.is_written(name):
            yield f"{name}, which writes do not pass through"
        elif self.leases or self.writes != "invalidate":
            yield f"the entries of {name}"
        else:
            yield f"{name}, where a miss that races a write can keep the value from before it"
