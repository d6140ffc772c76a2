"""Python functions as steps. A function's parameters are the settings of its step."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar, SupportsIndex

from pydantic import model_validator

from sim.scenario import metrics
from sim.scenario.base import is_built_in
from sim.scenario.calls import CallOptions, Link, split_target
from sim.scenario.problems import KeyPath, unregistered
from sim.scenario.steps import Step

TOLD = "told"
"""The parameter in which an invariant is given what clients were promised."""
CHECKED = "invariants_checked"
CASE_STUDIES = "sim.case_studies"
OPTION = "option_"
"""Begins the name of an option's field, so that an option can share a name with a method."""


def own_series(name: str) -> str:
    """Keeps a handler's series apart from the simulator's."""
    return f"handler_{name}"


class Use(CallOptions):
    """A component that a handler calls: its name, or a mapping of `to` and call options."""

    takes_defaults: ClassVar[bool] = True

    to: str
    """`component`, or `component.endpoint` for one that is called."""

    @model_validator(mode="before")
    @classmethod
    def _short(cls, written: Any) -> Any:
        return {"to": written} if isinstance(written, str) else written


class Connection:
    """A parameter of this type is a `Use` in the file, and the way to call it in the handler."""

    __slots__ = ()
    endpoints: ClassVar[tuple[str, ...]] = ()
    """Those that it calls. Without any, the file names one."""
    keeps_data: ClassVar[bool] = False


@dataclass(frozen=True)
class Program:
    """The code behind a handler's name."""

    runtime: Callable[[Any], Any]
    """Makes what all handlers share in a run, from its `World`."""
    function: Callable[..., Coroutine[Any, Any, Any]]
    options: tuple[str, ...]
    connections: dict[str, type[Connection]]
    setup: Callable[..., None] | None
    invariants: tuple[Callable[..., Any], ...]
    counts: tuple[str, ...]
    timings: tuple[str, ...]
    levels: tuple[str, ...]


class Handler(Step, family="handler"):
    """Runs a registered Python function. Its parameters are further settings of the step."""

    kind = "handler"
    program: ClassVar[Program]

    handler: str

    def memory(self, duration: float) -> float:
        return math.inf

    @classmethod
    def narrowed(cls, options: Any) -> type[Any]:
        name = options.get("handler")
        if not isinstance(name, str) or name not in cls.members:
            import_module(CASE_STUDIES)
        if not isinstance(name, str) or name not in cls.members:
            raise ValueError(unregistered("handler", name, cls.members))
        member: type[Handler] = cls.members[name]
        return member

    def dump(self, options: dict[str, Any]) -> Any:
        return {"handler": self.handler, **options}

    def option(self, name: str) -> Any:
        return getattr(self, OPTION + name)

    def links(self, path: KeyPath) -> Iterator[Link]:
        for name, kind in self.program.connections.items():
            if not (use := self.option(name)):
                continue
            component, named = split_target(use.to)
            if named and kind.endpoints:
                component = use.to  # Which the loader then reports as unknown.
            for endpoint in kind.endpoints or (named,):
                yield Link((*path, name, "to"), component, endpoint, use, own_keys=kind.keeps_data)

    def invariant_metrics(self) -> metrics.Catalog:
        return {
            check.__name__: metrics.violations(
                own_series(check.__name__),
                (inspect.getdoc(check) or "Violations of an invariant.").partition("\n")[0],
                CHECKED,
            )
            for check in self.program.invariants
        }

    def own_metrics(self) -> metrics.Catalog:
        found: dict[str, metrics.Metric] = {}
        for name in self.program.counts:
            found[name] = metrics.count(own_series(name), f"Counted by {self.handler}.", None)
        for name in self.program.timings:
            series, about = own_series(name), f"Timed by {self.handler}."
            mean = metrics.Metric("ratio", f"{series}_sum", f"{series}_count", "seconds", about)
            found[f"{name}_pN"] = replace(mean, formula="percentile", series=series, per=None)
            found[f"{name}_mean"] = mean
        for name in self.program.levels:
            about = f"Held in {self.handler}, on average."
            found[name] = metrics.Metric("rate", own_series(name), None, "number", about, None)
        return found

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """A shipped class is made at registration, so another process must find it by name."""
        if not is_built_in(type(self)) or self.members.get(self.handler) is not type(self):
            return super().__reduce_ex__(protocol)
        return _blank, (self.handler, self.program.function.__module__), self.__getstate__()


# It is a family of its own, and one member of the family of steps.
Step.members[Handler.kind] = Handler


def _blank(name: str, module: str) -> Any:
    if name not in Handler.members:
        import_module(module)
    return object.__new__(Handler.narrowed({"handler": name}))
