"""Python functions as steps. A function's parameters are the settings of its step."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar, SupportsIndex, TypeVar, get_type_hints

from pydantic import Field, create_model, model_validator

from sim.errors import InputError
from sim.scenario import metrics
from sim.scenario.base import is_built_in, register
from sim.scenario.calls import CallOptions, Link, split_target
from sim.scenario.components.app import Step
from sim.scenario.problems import Place, quoted, unregistered
from sim.scenario.shapes import alternatives

Function = TypeVar("Function", bound=Callable[..., Coroutine[Any, Any, Any]])

TOLD = "told"
"""The parameter in which an invariant is given what clients were promised."""
CHECKED = "invariants_checked"
_SHIPPED = "sim.services"
_OPTION = "option_"
"""Begins the name of an option's field, so that an option can share a name with a method."""


def own_series(name: str) -> str:
    """Keeps a handler's series apart from the simulator's."""
    return f"handler_{name}"


class Use(CallOptions):
    """A component that a handler calls: its name, or a mapping of `to` and call options."""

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

    @classmethod
    def narrowed(cls, options: Any) -> type[Any]:
        name = options.get("handler")
        if not isinstance(name, str) or name not in cls.members:
            import_module(_SHIPPED)
        if not isinstance(name, str) or name not in cls.members:
            raise ValueError(unregistered("handler", name, cls.members))
        member: type[Handler] = cls.members[name]
        return member

    def spell(self, options: dict[str, Any]) -> Any:
        return {"handler": self.handler, **options}

    def option(self, name: str) -> Any:
        return getattr(self, _OPTION + name)

    def links(self, path: Place) -> Iterator[Link]:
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


def handler(
    name: str,
    *,
    setup: Callable[..., None] | None = None,
    invariants: Sequence[Callable[..., Any]] = (),
    counts: Sequence[str] = (),
    timings: Sequence[str] = (),
    levels: Sequence[str] = (),
) -> Callable[[Function], Function]:
    """Make an `async def` available to scenario files as `{handler: NAME}`.

    Its first parameter takes the `Context`. The others are its options, checked by their types.
    `setup` and each of the `invariants` ask for options by having parameters of the same names.
    `counts`, `timings` and `levels` name the metrics that it feeds: see `Context`.
    """

    def add(function: Function) -> Function:
        try:
            fields, connections = _options(function)
            _check_helpers(fields, setup, invariants)
            checks = [each.__name__ for each in invariants]
            _check_metric_names([*checks, *counts, *timings, *levels])
        except ValueError as error:
            code = function.__code__
            where = f"{code.co_filename}:{code.co_firstlineno}"
            raise InputError(f"{where}: the handler {quoted(name)}: {error}.") from None
        about, module = function.__doc__, function.__module__
        named = {_OPTION + option: field for option, field in fields.items()}
        step = create_model(name, __base__=Handler, __doc__=about, __module__=module, **named)
        fed = (*counts,), (*timings,), (*levels,)
        step.program = Program(function, tuple(fields), connections, setup, (*invariants,), *fed)
        if not is_built_in(step):
            import_module(_SHIPPED)  # So that a clash of names shows here, and at once.
        register(name)(step)
        return function

    return add


def _options(function: Callable[..., Any]) -> tuple[dict[str, Any], dict[str, type[Connection]]]:
    parameters = list(inspect.signature(function).parameters.values())
    if not inspect.iscoroutinefunction(function) or not parameters:
        raise ValueError("it must be an async def whose first parameter takes the context")
    hints = get_type_hints(function, include_extras=True)
    fields: dict[str, Any] = {}
    connections: dict[str, type[Connection]] = {}
    for each in parameters[1:]:
        if each.name not in hints or each.kind is not each.POSITIONAL_OR_KEYWORD:
            raise ValueError(f"{each.name} must be a plain parameter with a type, such as int")
        if each.name in (*Handler.model_fields, TOLD):
            raise ValueError(f"{quoted(each.name)} has a meaning in any step. Rename the parameter")
        hint: Any = hints[each.name]
        kind = next(alternatives(hint), None)
        if isinstance(kind, type) and issubclass(kind, Connection):
            connections[each.name], hint = kind, Use if hint is kind else Use | None
        default = ... if each.default is each.empty else each.default
        fields[each.name] = hint, Field(default, alias=each.name)
    return fields, connections


def _check_helpers(
    options: Mapping[str, Any],
    setup: Callable[..., None] | None,
    invariants: Sequence[Callable[..., Any]],
) -> None:
    for helper in filter(None, (setup, *invariants)):
        if inspect.iscoroutinefunction(helper):
            raise ValueError(f"{helper.__name__} takes no simulated time, so it is a plain def")
        for wanted in inspect.signature(helper).parameters:
            if wanted not in options and (wanted != TOLD or helper is setup):
                raise ValueError(f"{helper.__name__} asks for {wanted}, which is not an option")


def _check_metric_names(names: list[str]) -> None:
    taken = {**metrics.CALLS, **metrics.CORRECTNESS, **metrics.COST}
    for name in names:
        if not name.isidentifier() or names.count(name) > 1 or metrics.find_metric(taken, name):
            raise ValueError(f"a metric needs a one-word name of its own, unlike {quoted(name)}")
