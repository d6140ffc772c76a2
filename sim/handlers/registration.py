"""`@sim.handler`: makes a step of a function, whose parameters are the step's settings."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar, get_type_hints

from pydantic import Field, create_model

from sim.errors import InputError
from sim.scenario import metrics
from sim.scenario.base import alternatives, is_built_in, register
from sim.scenario.handlers import CASE_STUDIES, OPTION, TOLD, Connection, Handler, Program, Use
from sim.scenario.problems import quoted

if TYPE_CHECKING:
    from sim.model.world import HandlerRuntime, World

Function = TypeVar("Function", bound=Callable[..., Coroutine[Any, Any, Any]])


def build_runtime(world: World) -> HandlerRuntime:
    from sim.handlers.runtime import Runtime

    return Runtime(world, world.design.handlers)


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
        named = {OPTION + option: field for option, field in fields.items()}
        step = create_model(name, __base__=Handler, __doc__=about, __module__=module, **named)
        fed = (*counts,), (*timings,), (*levels,)
        step.program = Program(
            build_runtime, function, tuple(fields), connections, setup, (*invariants,), *fed
        )
        if not is_built_in(step):
            import_module(CASE_STUDIES)  # So that a clash of names shows here, and at once.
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
