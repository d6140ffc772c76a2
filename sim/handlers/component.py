"""Components that users write themselves."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PrivateAttr

from sim.components.app.settings import ServerSettings
from sim.errors import InputError
from sim.handlers.registration import build_runtime
from sim.scenario.base import Settings
from sim.scenario.handlers import Handler, Program
from sim.scenario.steps import Step

if TYPE_CHECKING:
    from sim.handlers.context import Context
    from sim.scenario.design import Design


class _Call(Handler):
    """Runs a component's `call` as a handler."""

    _program: Program = PrivateAttr()

    @property
    def program(self) -> Program:  # type: ignore[override]
        return self._program


class Component(ServerSettings):
    """Nodes like an app's, with one endpoint that is served by `call`.

    Fields are its options in a file. What changes during a run belongs in `ctx.state`.
    """

    counts: ClassVar[tuple[str, ...]] = ()
    timings: ClassVar[tuple[str, ...]] = ()
    levels: ClassVar[tuple[str, ...]] = ()
    """These three name the metrics that it feeds, as a handler's do."""

    async def call(self, ctx: Context) -> Any:
        """Serve one call, and return what a handler would."""
        raise NotImplementedError

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not inspect.iscoroutinefunction(cls.call):
            raise InputError(f"{cls.__name__}.call must be an async def.")

    def endpoint_names(self, design: Design) -> list[str]:
        return ["call"]

    def walk(self) -> Iterator[Settings]:
        yield from super().walk()
        yield from self.steps()["call"]

    def steps(self) -> Mapping[str, list[Step]]:
        step = _Call.model_construct(handler=self.kind)
        step._program = Program(
            build_runtime, self.call, (), {}, None, (), self.counts, self.timings, self.levels
        )
        return {"call": [step]}
