"""The steps of an endpoint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from sim.scenario.base import KeyedChoice, OneOf, is_handler, register
from sim.scenario.calls import CallOptions, Link, split_target
from sim.scenario.distributions import Varying
from sim.scenario.problems import KeyPath
from sim.scenario.quantities import Count, Share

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

    def links(self, path: KeyPath) -> Iterator[Link]:
        return iter(())


def _listed(written: Any) -> Any:
    """An endpoint that is one handler needs no list around it."""
    return [written] if is_handler(written) else written


_LoneHandler = Annotated[OneOf[Step], Field(json_schema_extra={"required": ["handler"]})]
Steps = Annotated[
    list[OneOf[Step]],
    BeforeValidator(_listed, json_schema_input_type=list[OneOf[Step]] | _LoneHandler),
]


def links_of(steps: list[Step], path: KeyPath) -> Iterator[Link]:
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

    def links(self, path: KeyPath) -> Iterator[Link]:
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

    def links(self, path: KeyPath) -> Iterator[Link]:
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

    def links(self, path: KeyPath) -> Iterator[Link]:
        return links_of(self.parallel, (*path, "parallel"))
