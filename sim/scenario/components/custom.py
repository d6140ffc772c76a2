"""Components that users write themselves."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import PrivateAttr

from sim.errors import InputError
from sim.scenario.components.app import ServerSettings, Step
from sim.scenario.handlers import Handler, Program

if TYPE_CHECKING:
    from sim.model.handlers.context import Context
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

    def as_handler(self) -> Handler:
        step = _Call.model_construct(handler=self.kind)
        step._program = Program(self.call, (), {}, None, (), self.counts, self.timings, self.levels)
        return step

    def steps(self, endpoint: str) -> list[Step]:
        return [self.as_handler()]
