"""Message queues."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

from pydantic import Field, model_validator

from sim.scenario.base import Settings, register
from sim.scenario.calls import LIVE_CALL_OPTIONS, CallOptions, Link, split_target
from sim.scenario.component import ComponentSettings
from sim.scenario.distributions import Varying
from sim.scenario.metrics import CALLS, COST, NODES, Catalog, Metric, count
from sim.scenario.quantities import Count, Duration
from sim.scenario.zones import Place

if TYPE_CHECKING:
    from sim.components.queue.model import MessageQueue
    from sim.experiments.symptoms import Remedies, Symptoms
    from sim.model.world import World
    from sim.scenario.design import Design


class DeadLetter(Settings):
    """Gives up on a message that keeps coming back."""

    after: Count
    """How many deliveries a message gets."""
    to: str | None = None
    """Where it then goes, such as another queue. Without this it is only counted."""


@register("queue")
class QueueSettings(ComponentSettings, CallOptions):
    """A durable queue: `publish` is answered at once, and delivery is at least once."""

    live: ClassVar[frozenset[str]] = (
        ComponentSettings.live
        | LIVE_CALL_OPTIONS
        | {"consumers", "batch", "linger", "fetch", "limit", "visibility_timeout"}
    )
    metrics: ClassVar[Catalog] = {
        **CALLS,
        **COST,
        "nodes": NODES["nodes"],
        "backlog": Metric("rate", "backlog", None, "number", "Unprocessed messages, on average."),
        "max_backlog": Metric("peak", "max_backlog", None, "number", "The same at its highest."),
        "max_age": Metric(
            "peak", "max_age", None, "seconds", "The greatest age of an unprocessed message."
        ),
        "age_pN": Metric(
            "percentile", "age", "accepted", "seconds",
            "From publishing to acknowledgement. Infinite for a message that is never processed.",
        ),
        "throughput": Metric(
            "rate", "processed", None, "per_second", "Messages processed per second.", "higher"
        ),
        "redeliveries": count("redeliveries", "Deliveries after a message's first."),
        "late_commits": count("late_commits", "Batches of a partition that were done too late."),
        "dead_letters": count("dead_letters", "Messages that were given up on."),
    }  # fmt: skip

    to: str
    """What processes a message: `component.endpoint`, or a component's only endpoint."""
    consumers: Count = 1
    """On each node of `to` if that is an app or a balancer; otherwise in all."""
    partitions: Annotated[Count, Field(le=2000)] | None = None
    """As in Kafka: a key's messages go to one, in order, and each has one consumer at a time."""
    batch: Annotated[Count, Field(le=10_000)] = 1
    """The most messages that a consumer takes, processes in turn and acknowledges together."""
    linger: Duration = 0.0
    """How long a message may wait for its batch to fill."""
    fetch: Varying | None = None
    """A consumer's overhead for each batch, however large."""
    visibility_timeout: Annotated[Duration, Field(ge=0.001)] = 30.0
    """A message that is not acknowledged this long after it was taken is delivered again."""
    dead_letter: DeadLetter | None = None
    """Without this a message is delivered until it is processed."""
    limit: Count | None = None
    """Unprocessed messages, beyond which `publish` is rejected."""

    @model_validator(mode="after")
    def _lingers_for_a_batch(self) -> Self:
        if self.linger and self.batch == 1:
            raise ValueError("linger waits for a batch to fill, so it needs a batch above 1")
        return self

    def build(self, world: World, name: str) -> MessageQueue:
        from sim.components.queue.model import MessageQueue
        from sim.components.queue.partitioned import PartitionedQueue

        return (PartitionedQueue if self.partitions else MessageQueue)(world, name, self)

    def remedies(self, name: str, seen: Symptoms) -> Remedies:
        from sim.components.queue.remedies import remedies

        return remedies(name, self, seen)

    def endpoint_names(self, design: Design) -> list[str]:
        return ["publish"]

    def links(self, endpoint: str) -> Iterator[Link]:
        """The delivery, and then the way of dead letters if there is one."""
        yield Link(("to",), *split_target(self.to), self, awaited=False)
        if self.dead_letter and self.dead_letter.to:
            target = split_target(self.dead_letter.to)
            yield Link(("dead_letter", "to"), *target, CallOptions(), awaited=False)

    def place(self, label: str, zones: Place) -> Place:
        """It is a managed service that spans its zones, and so outlasts all but the last."""
        return zones

    def node_names(self) -> list[str]:
        return ["0"]

    def safeguards(self) -> Iterator[str]:
        yield from super().safeguards()
        yield from self._given("limit", "dead_letter")

    def longest_hold(self) -> float:
        return self.linger + self.visibility_timeout

    def memory(self, duration: float) -> float:
        return 2 * self.linger
