"""How a store replicates its rows, and which replica a read goes to."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sim.scenario.base import Choice, Settings, register
from sim.scenario.distributions import Varying
from sim.scenario.quantities import Count, PositiveDuration

ReplicaCount = Annotated[Count, Field(le=100)]


class Replication(Settings):
    """A primary that sends its log to replicas, or else a quorum with no leader."""

    mode: Literal["async", "semi_sync", "sync", "quorum"] = "async"
    """A write waits for no replica, until one has it, until all have applied it, or for `w`."""
    delay: Varying | None = None
    """Of each message, one way."""
    write_delay: Varying | None = None
    """Of the messages that carry a write, where it differs from `delay`."""
    apply: Varying | None = None
    """A replica's work for each write, done in order on one core. Like a write unless given."""
    n: ReplicaCount | None = None
    """For `quorum`: the nodes that hold a key, which are its owner and the next. 3 unless given."""
    r: ReplicaCount | None = None
    """For `quorum`: the replies that a read waits for. A majority unless given."""
    w: ReplicaCount | None = None
    """For `quorum`: the replies that a write waits for. A majority unless given."""
    read_repair: bool = False
    """For `quorum`: a read sends the newest row to the nodes that answered with an older one."""

    @model_validator(mode="before")
    @classmethod
    def _mode_alone(cls, written: Any) -> Any:
        return {"mode": written} if isinstance(written, str) else written

    @model_validator(mode="after")
    def _fits_mode(self) -> Self:
        if self.mode != "quorum":
            if self.n or self.r or self.w or self.read_repair:
                raise ValueError("n, r, w and read_repair go with mode: quorum")
        elif self.apply:
            raise ValueError("in a quorum every node does the whole write: remove apply")
        elif max(self.r or 1, self.w or 1) > self.factor:
            raise ValueError(f"r and w can be at most n, which is {self.factor}")
        return self

    @property
    def factor(self) -> int:
        """How many shards hold each key."""
        return (self.n or 3) if self.mode == "quorum" else 1

    @property
    def majority(self) -> int:
        return self.factor // 2 + 1


class Failover(Settings):
    """Replaces a primary that is down or cut off, and stops using a replica that is."""

    detect: PositiveDuration
    """How long a node must be silent first."""


class ReadFrom(Choice, family="read policy"):
    """Which of a shard's nodes serves a read. With no replica in use, the primary does."""

    takes_plugins = False
    by_session: ClassVar[bool] = False


@register("primary")
class Primary(ReadFrom):
    """The primary."""


@register("replicas")
class Replicas(ReadFrom):
    """A replica picked at random."""


@register("any")
class AnyNode(ReadFrom):
    """The primary or a replica, picked at random."""


@register("pin_after_write")
class PinAfterWrite(ReadFrom):
    """A replica, except that a session that has just written reads from the primary."""

    by_session: ClassVar[bool] = True

    length: PositiveDuration = Field(alias="for")
    """For how long after each write."""

    def memory(self, duration: float) -> float:
        return self.length


@register("wait_for_version")
class WaitForVersion(ReadFrom):
    """A replica, once it has applied all that the session has written or read on that shard."""

    by_session: ClassVar[bool] = True
