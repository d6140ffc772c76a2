"""How a caller comes to know which of a callee's nodes to use."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated

from pydantic import Field

from sim.algorithms import OutlierDetector
from sim.scenario.base import Settings
from sim.scenario.quantities import Count, Duration, PositiveDuration, Share


class HealthCheck(Settings):
    """Probes each node. A probe fails if it is lost, or the node is down, paused or cut off."""

    every: Annotated[Duration, Field(ge=0.01)] = 5.0
    """The time between probes."""
    unhealthy_after: Count = 2
    """Failed probes in a row that take a node out."""
    healthy_after: Count = 2
    """Good probes in a row that bring it back."""

    def recovery_timers(self) -> Iterator[float]:
        yield self.every * max(self.unhealthy_after, self.healthy_after)


class Ejection(Settings):
    """Envoy's outlier detection: takes a node out for a while after it fails real requests."""

    failures: Count = 5
    """Timeouts and 5xx replies in a row. A full queue is one, and a rate limit's 429 is not."""
    length: PositiveDuration = Field(30.0, alias="for")
    """Multiplied by the number of times that the node has been ejected."""
    at_most: PositiveDuration = 300.0
    """The longest ejection."""
    max_share: Annotated[Share, Field(gt=0)] = 0.1
    """The share of nodes that may be out at once."""
    always_one: bool = True
    """One node may be out whatever `max_share` says. Envoy's default since 1.28 is `false`."""
    success_rate: bool = True
    """Also ejects, every 10s, a node that fails far more than five or more busy ones do."""
    until_healthy: bool = True
    """A passing `health_check` ends an ejection."""
    panic_threshold: Share = 0.5
    """While fewer than this share of the nodes are healthy, all of them get calls."""

    def build(self, clock: Callable[[], float]) -> OutlierDetector:
        terms = self.failures, self.length, self.at_most, self.max_share
        return OutlierDetector(*terms, always_one=self.always_one, clock=clock)

    def recovery_timers(self) -> Iterator[float]:
        yield self.length


class Connections(Settings):
    """Lasting connections, as gRPC has. Each stays with the node that `policy` picked for it."""

    count: Annotated[Count, Field(le=1000)] = 1
    """For each calling node, whose calls take them in turn."""
    max_age: Annotated[Duration, Field(ge=0.01)] | None = None
    """When one is opened anew, give or take 10%. Otherwise only when its node is lost."""

    def recovery_timers(self) -> Iterator[float]:
        yield self.max_age or 0.0

    def memory(self, duration: float) -> float:
        """Any new placement may overload a node, and a sample would see few of them."""
        return math.inf if (self.max_age or duration) < duration else 0.0
