"""The interchangeable algorithms that a file can name. Each builds a `sim.algorithms` class."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from sim import algorithms
from sim.scenario.base import Choice, register
from sim.scenario.quantities import Count


@dataclass(frozen=True)
class Sources:
    """Simulated time, and uniform random numbers from a stream of the policy's own."""

    clock: Callable[[], float]
    random: Callable[[], float]


class Backoff(Choice, family="backoff"):
    """How long a caller sleeps between attempts."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        raise NotImplementedError


@register("none")
class NoBackoff(Backoff):
    """Retries at once."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.NoBackoff()


@register("constant")
class ConstantBackoff(Backoff):
    """Always `base`."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.ConstantBackoff(min(base, cap))


@register("exponential")
class ExponentialBackoff(Backoff):
    """`base`, doubling up to `cap`."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.ExponentialBackoff(base, cap)


@register("full_jitter")
class FullJitter(Backoff):
    """Uniform between zero and the exponential delay."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.FullJitter(base, cap, random=sources.random)


@register("equal_jitter")
class EqualJitter(Backoff):
    """Uniform between half the exponential delay and all of it."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.EqualJitter(base, cap, random=sources.random)


@register("decorrelated_jitter")
class DecorrelatedJitter(Backoff):
    """Uniform between `base` and three times the last delay."""

    def build(self, base: float, cap: float, sources: Sources) -> algorithms.Backoff:
        return algorithms.DecorrelatedJitter(base, cap, random=sources.random)


Identity = Literal["api_key", "address", "session", "key"]


class Balancing(Choice, family="balancing policy"):
    """How a balancer picks a node."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        raise NotImplementedError

    def identity(self) -> Identity | None:
        """What of a request the policy is handed as its key."""
        return None


@register("round_robin")
class RoundRobin(Balancing):
    """Each node in turn."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.RoundRobin()


@register("weighted")
class Weighted(Balancing):
    """nginx's smooth weighted round robin, by the balancer's `weights` or the nodes' speeds."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.SmoothWeighted()


@register("random")
class Random(Balancing):
    """Any node."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.RandomChoice(random=sources.random)


@register("least_requests")
class LeastRequests(Balancing):
    """The node with the fewest of this balancer's requests, queued or running."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.LeastRequests()


@register("power_of_choices")
class PowerOfChoices(Balancing):
    """The least busy of a few nodes picked at random."""

    choices: Annotated[Count, Field(le=100)] = 2
    """How many nodes to compare."""
    distinct: bool = True
    """False lets one node be picked twice, as in the textbook model."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.PowerOfChoices(
            self.choices, distinct=self.distinct, random=sources.random
        )


@register("sticky")
class Sticky(Balancing):
    """Always the same node, by consistent hash, for as long as that node is healthy."""

    by: Identity = "session"
    """What is hashed."""

    def build(self, sources: Sources) -> algorithms.Balancer[Any]:
        return algorithms.StickyHash()

    def identity(self) -> Identity:
        return self.by
