"""A handler step on one node."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from math import inf
from typing import TYPE_CHECKING, Any

from sim.algorithms import Backoff
from sim.handlers.context import Context
from sim.handlers.driver import Ending
from sim.handlers.errors import Conflict, HandlerError, Misuse, Unavailable, blame
from sim.handlers.gauges import gauges
from sim.handlers.operations import Operations
from sim.handlers.stub import ClientStub
from sim.handlers.values import Response, detached
from sim.kernel import Work
from sim.model.node import Node
from sim.model.service import OK, Outcome, Reply, Request, Service, at_once
from sim.scenario.calls import Retry
from sim.scenario.distributions import Distribution
from sim.scenario.handlers import Handler

if TYPE_CHECKING:
    from sim.handlers.runtime import Runtime

_OUTCOMES: dict[int, Outcome] = {
    **dict.fromkeys(range(100, 500), "served"), **dict.fromkeys(range(500, 600), "failed"),
    408: "timed_out", 429: "rejected", 503: "rejected", 504: "timed_out",
}  # fmt: skip


class HandlerInstance:
    """`path` names the step's random streams, which all nodes share."""

    def __init__(self, runtime: Runtime, node: Node, step: Handler, path: str) -> None:
        self.runtime = runtime
        self.world = world = runtime.world
        self.env = world.env
        self.node = node
        self.name = step.handler
        self.path = path
        self._program = program = step.program
        self.seed = f"{world.design.seed}:{world.run}:{step.handler}"
        self.uniforms = world.streams.uniforms(f"{path}.chance")
        self.driver = runtime.drivers[node]
        self.operations = Operations(world, node, self.driver)
        self.waits = runtime.waits[node.owner]
        self.counts = gauges("counts", program.counts, world.recorder.counter)
        self.timings = gauges("timings", program.timings, world.recorder.timings)
        self.levels = gauges("levels", program.levels, world.recorder.level)
        self.rank = world.keys.rank
        self._options = [detached(step.option(name)) for name in program.options]
        self._draws: dict[int, Iterator[float]] = {
            id(value): world.durations(f"{path}.{name}", value)
            for name, value in zip(program.options, self._options, strict=True)
            if isinstance(value, Distribution)
        }
        self._connections: list[tuple[int, Any, ClientStub]] = []
        for name, links in groupby(step.links(()), lambda link: str(link.path[0])):
            stub = ClientStub(self, list(links), f"{path}.{name}")
            kind = program.connections[name]
            self._connections.append((program.options.index(name), kind, stub))

    def service(self) -> Service:
        function, options, connections = self._program.function, self._options, self._connections
        drive = self.driver.drive

        def serve(request: Request) -> Work[Reply]:
            context, arguments = Context(self, request), options.copy()
            for index, kind, stub in connections:
                arguments[index] = kind(context, stub)
            ending = yield from drive(function(context, *arguments), context, request)
            if context._wait is not None:
                self.waits.end(context._wait)
            return self._reply(context, ending)

        if self.world.opening.lead_in and self.world.design.handlers_start_at_zero:
            return lambda request: at_once(OK) if request.start < 0 else serve(request)
        return serve

    def blame(self, error: Exception, context: Context) -> HandlerError:
        who = f'The handler "{self.name}" on {self.node.name}, for request {context.id},'
        return blame(error, who, self.runtime.when())

    def seconds(self, duration: Any) -> float:
        if draws := self._draws.get(id(duration)):
            return next(draws)
        if isinstance(duration, (int, float)) and 0 <= duration < inf:
            return duration
        if isinstance(duration, Distribution):
            return next(self.world.durations(f"{self.path}.{duration!r}", duration))
        raise Misuse(f"a duration is seconds, from 0 up, or a distribution, not {duration!r}")

    def backoff(self, retry: Retry) -> Backoff:
        if retry.budget:
            raise Misuse("a retry budget goes with a call's retry, and not with ctx.attempts")
        sources = self.world.sources(f"{self.path}.backoff")
        return retry.backoff.build(retry.base, retry.cap, sources)

    def _reply(self, context: Context, ending: Ending) -> Reply:
        value, error = ending
        if error is not None:
            if isinstance(error, Unavailable):
                return error._reply
            if isinstance(error, Conflict):
                return Reply(status=409)
            raise self.blame(error, context)
        if value is None and not (context._promises or context._size):
            return OK
        try:
            status, value = value if isinstance(value, Response) else (200, value)
            if not isinstance(status, int) or status not in _OUTCOMES:
                raise Misuse(f"it returned the status {status!r}, which is not from 100 to 599")
            reply = Reply(_OUTCOMES[status], 0, detached(value), context._size, status)
        except Exception as unfit:
            raise self.blame(unfit, context) from None
        reply.promises = context._promises
        return reply
