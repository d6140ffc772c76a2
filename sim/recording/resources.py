"""What a run recorded of each thing that has a capacity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sim.recording.histogram import Floats

NEAR = 0.9
"""A lower load raises no doubt, however wide a short run leaves its interval."""
INFERRED_MARGIN = 0.02
"""A capacity that is only inferred is taken to be this much higher than it seems.

Waits also lengthen a little as data grows, and a few messages fail many times by chance.
"""

LOSSES = ("down", "paused", "slowed", "booting", "ejected", "unconnected", "unscaled", "stalled")
"""Why a component lacks nodes. The series `lost_NAME` holds how many, as a level."""


@dataclass(frozen=True)
class ResourceInfo:
    """What a resource is. Those of one name, on several nodes, are recorded together."""

    kind: str
    """Such as `cores`, `threads` or `connections`."""
    component: str
    """The component or the client that has it."""
    name: str = ""
    """`KIND of COMPONENT` unless given."""
    settings: tuple[str, ...] = ()
    """The paths of those that its capacity is in proportion to. Advice raises the first, and any
    that have the same name.
    """
    held_for: str | None = None
    """For what is held across other work: the component that its holders wait for."""
    awaited: bool = True
    """Whether requests wait in its backlog, as they do not for a queue's messages."""
    is_serial: bool = False
    """Whether it has one holder at a time, whom more room elsewhere helps only if it must wait."""
    inferred: bool = False
    """Whether the model sees only the backlog, and not the capacity behind it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or f"{self.kind} of {self.component}")


@dataclass
class ResourceRecord:
    """Work is in any unit, such as core-seconds. The first four series are windows × nodes."""

    info: ResourceInfo
    nodes: list[str]
    asked: Floats
    """By when it arrived, whatever became of it."""
    demand: Floats
    """The part of `asked` that must pile up if it is not done.

    That leaves out work that was shed, and work whose source waits before it sends more.
    """
    done: Floats
    capacity: Floats
    """Zero where it is not known, as for a limit on each caller."""
    arrivals: Floats
    """Jobs."""
    begun: Floats
    """Jobs whose work became known: at a pool, that is when they get a place."""
    shed: Floats
    """Jobs that it turned away for good."""
    waited: Floats
    """Job-seconds, and so the backlog as a level."""

    @classmethod
    def joined(cls, records: Sequence[Self]) -> Self:
        """Those of several nodes."""
        by_node = ([each.asked, each.demand, each.done, each.capacity] for each in records)
        totals = ([each.arrivals, each.begun, each.shed, each.waited] for each in records)
        return cls(
            records[0].info,
            [node for each in records for node in each.nodes],
            *(np.hstack(columns) for columns in zip(*by_node, strict=True)),
            *(np.sum(series, axis=0) for series in zip(*totals, strict=True)),
        )

    def times(self, weights: Floats) -> Self:
        """With each window weighted."""
        series: dict[str, Any] = {
            name: (each.T * weights).T for name, each in vars(self).items() if hasattr(each, "T")
        }
        return replace(self, **series)

    def behind(self, pool: Self) -> Self:
        """As it would be if the jobs that wait for `pool` waited here."""
        held_back = (pool.arrivals - pool.begun - pool.shed)[:, None] / max(pool.begun.sum(), 1)
        return replace(
            self,
            demand=self.demand + held_back * self.demand.sum(axis=0),
            shed=self.shed + pool.shed,
            waited=self.waited + pool.waited,
        )

    @classmethod
    def inferred(cls, info: ResourceInfo, demand: Floats, done: Floats, waited: Floats) -> Self:
        """For a backlog behind which lies no resource that the model knows."""
        asked, done = demand[:, None], done[:, None]
        capacity = done * (1 + INFERRED_MARGIN)
        return cls(
            info, [info.component], asked, asked, done, capacity, demand, demand, 0 * demand, waited
        )
