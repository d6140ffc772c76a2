"""Stateless application nodes, and the steps of their endpoints."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sim.scenario.base import KeyedChoice, OneOf, Settings, is_handler, register
from sim.scenario.calls import CallOptions, Link, split_target
from sim.scenario.components.base import ComponentSettings, Queue
from sim.scenario.distributions import Varying
from sim.scenario.problems import Place
from sim.scenario.quantities import Count, Duration, Factor, NodeCount, Share

if TYPE_CHECKING:
    from sim.scenario.design import Design

Repeats = Annotated[Count, Field(le=10_000)]


class Step(KeyedChoice, family="step"):
    """One thing that an endpoint does. A step that is not served ends the request."""

    name: str | None = None
    """Lets a path reach this step."""
    probability: Share = 1.0
    """The share of requests that take this step."""
    times: Repeats = 1
    """Repeats the step: in turn, or side by side within `parallel`. Each repeat has its own key."""

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        """A handler's options can have any names."""
        return ("handler", written) if is_handler(written) else super().select(written)

    def links(self, path: Place) -> Iterator[Link]:
        return iter(())


def _listed(written: Any) -> Any:
    """An endpoint that is one handler needs no list around it."""
    return [written] if is_handler(written) else written


Steps = Annotated[list[OneOf[Step]], BeforeValidator(_listed)]


def links_of(steps: list[Step], path: Place) -> Iterator[Link]:
    for index, step in enumerate(steps):
        yield from step.links((*path, index))


@register("cpu")
class Cpu(Step):
    """Holds a core for this long."""

    cpu: Varying


@register("wait")
class Wait(Step):
    """I/O that holds a thread but no core."""

    wait: Varying


class CallStep(Step, CallOptions):
    key: str | None = None
    """A key space, or `session` for the user's own record. Otherwise the key that came in."""

    def target(self) -> tuple[str, str | None]:
        return getattr(self, self.kind), self.kind

    def links(self, path: Place) -> Iterator[Link]:
        yield Link((*path, self.kind), *self.target(), self, self.key)


@register("read")
class Read(CallStep):
    """Reads the key from a cache or a store."""

    read: str


@register("write")
class Write(CallStep):
    """Writes the key to a cache or a store."""

    write: str


@register("call")
class Call(CallStep):
    """Calls `component.endpoint`, or a component's only endpoint."""

    call: str

    def target(self) -> tuple[str, str | None]:
        return split_target(self.call)


@register("steps")
class Sequence(Step):
    """Several steps in turn, as one: a branch of `parallel`, or under one `probability`."""

    steps: list[OneOf[Step]]

    def links(self, path: Place) -> Iterator[Link]:
        return links_of(self.steps, (*path, "steps"))


@register("parallel")
class Parallel(Step):
    """Starts its steps together. Those that are not waited for still run to their end."""

    parallel: Annotated[list[OneOf[Step]], Field(min_length=1)]
    wait_for: Count | Literal["all", "none"] = "all"
    """How many must be served."""

    @model_validator(mode="after")
    def _enough_branches(self) -> Self:
        branches = sum(step.times for step in self.parallel)
        if isinstance(self.wait_for, int) and self.wait_for > branches:
            raise ValueError(f"wait_for is {self.wait_for}, but there are only {branches} steps")
        return self

    def links(self, path: Place) -> Iterator[Link]:
        return links_of(self.parallel, (*path, "parallel"))


class Autoscale(Settings):
    """Changes `nodes` by the rules of the Kubernetes Horizontal Pod Autoscaler."""

    target: Annotated[Share, Field(gt=0)]
    """The utilisation to aim for."""
    min: NodeCount = 1
    """The fewest nodes."""
    max: NodeCount
    """The most nodes."""
    every: Annotated[Duration, Field(ge=0.1)] = 15.0
    """How often it looks, at the utilisation since it last did."""
    stabilization: Duration = 300.0
    """It scales down only to the highest recommendation of this long."""
    tolerance: Share = 0.1
    """It does nothing within this share of the target."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError("min is above max")
        return self


class FleetSettings(ComponentSettings):
    """A component whose nodes are interchangeable."""

    live: ClassVar[frozenset[str]] = ComponentSettings.live | {"nodes"}

    nodes: NodeCount = 1
    """A node that is taken away finishes its requests first."""
    boot: Duration = 0.0
    """How long a node that is added or restarted takes to become ready. It costs meanwhile."""
    grace: Duration = 30.0
    """How long a node that is taken away or restarted may work on. What it then holds fails."""

    def node_names(self) -> list[str]:
        return [str(index) for index in range(self.nodes)]

    def node_speed(self, index: int) -> float:
        return 1.0

    def scales_itself(self) -> bool:
        return False


class ServerSettings(FleetSettings):
    """Interchangeable nodes with cores, threads and a queue."""

    live: ClassVar[frozenset[str]] = FleetSettings.live | {"cores", "max_concurrent"}

    cores: Count = 1
    """For each node; held only during `cpu` steps."""
    scheduling: Literal["fifo", "shared"] = "fifo"
    """`shared` divides the cores evenly among all running requests (processor sharing)."""
    speeds: list[Factor] | None = None
    """The first nodes' speeds, such as `[1, 1, 0.5]`. The others run at 1."""
    max_concurrent: Count | None = None
    """A thread pool on each node. A request holds its thread from start to end."""
    queue: Queue = Queue()
    autoscale: Autoscale | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scheduling == "shared" and self.queue != Queue() and not self.max_concurrent:
            raise ValueError("nothing waits for shared cores, so a queue needs max_concurrent")
        if self.autoscale and not self.autoscale.min <= self.nodes <= self.autoscale.max:
            raise ValueError(f"nodes is {self.nodes}, outside autoscale's min and max")
        return self

    def steps(self, endpoint: str) -> list[Step]:
        raise NotImplementedError

    def node_names(self) -> list[str]:
        return [str(index) for index in range(self.autoscale.max if self.autoscale else self.nodes)]

    def node_speed(self, index: int) -> float:
        return self.speeds[index] if self.speeds and index < len(self.speeds) else 1.0

    def scales_itself(self) -> bool:
        return self.autoscale is not None


@register("app")
class AppSettings(ServerSettings):
    """Stateless nodes that serve each request by its endpoint's steps."""

    live: ClassVar[frozenset[str]] = ServerSettings.live | {"endpoints"}

    endpoints: Annotated[dict[str, Steps], Field(min_length=1)]
    """The steps of each endpoint."""

    def endpoint_names(self, design: Design) -> list[str]:
        return list(self.endpoints)

    def links(self, endpoint: str) -> Iterator[Link]:
        return links_of(self.endpoints[endpoint], ("endpoints", endpoint))

    def steps(self, endpoint: str) -> list[Step]:
        return self.endpoints[endpoint]
