"""Drives the coroutines of the handlers on one node."""

from __future__ import annotations

import types
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from sim.handlers.errors import NOT_ASYNCIO, HandlerError, Misuse, unavailable
from sim.kernel import Task, Work
from sim.model.locks import Locks
from sim.model.node import Node
from sim.model.service import Reply, Request
from sim.model.world import World
from sim.recording.resources import ResourceInfo

if TYPE_CHECKING:
    from sim.handlers.context import Context

T = TypeVar("T")
Code = Coroutine[Any, Any, T]
Operation = Callable[[T, Request], Work[Reply]]
Ending = tuple[Any, Exception | None]
"""What code returned, or what it raised."""

_MOST_OPERATIONS_AT_ONE_INSTANT = 100_000
_STANDSTILL = (
    f"{_MOST_OPERATIONS_AT_ONE_INSTANT:,} operations in a row took no simulated time, so that"
    " time stands still. Sleep in this loop, or give what it calls a delay."
)


@types.coroutine
def perform(operation: Operation[T], argument: T) -> Generator[Any, None, Reply]:
    """Have the driver run `operation(argument, request)`. Raises unless the reply is served.

    The work never runs inside the coroutine, so one that is being closed can start none.
    """
    # The reply takes the operation's place, since a `for` loop is quicker than `send`.
    asked: list[Any] = [operation, argument]
    yield asked
    reply: Reply = asked[0]
    if not reply.ok:
        raise unavailable(reply)
    return reply


@types.coroutine
def _asking(code: Code[Any], endings: list[Ending]) -> Generator[Any, None, None]:
    try:
        endings.append(((yield from code), None))
    except Exception as error:
        endings.append((None, error))


class CoroutineDriver:
    """The code that is under way on a node, with its memory and its locks."""

    def __init__(self, world: World, node: Node) -> None:
        self._env = node.env
        self.running: dict[Code[Any], tuple[Context, Any]] = {}
        """With the generator that steps it, which if dropped would close it before it is dead."""
        self.locks = Locks[Task](
            world, ResourceInfo("locks", node.owner, held_for=node.owner), node.name
        )
        self.state: dict[Any, Any] = {}
        node.watchers.append(lambda: self.kill() if node.down else None)
        node.on_wipe.append(self._forget)

    def drive(self, code: Code[Any], context: Context, request: Request) -> Work[Ending]:
        """Runs each operation that `code` asks for."""
        endings: list[Ending] = []
        questions = _asking(code, endings)
        self.running[code] = context, questions
        env, instant, operations = self._env, -1.0, 0
        for asked in questions:
            if type(asked) is not list:
                raise _stuck(code, context, NOT_ASYNCIO)
            if env.now != instant:
                instant, operations = env.now, 1
            elif (operations := operations + 1) > _MOST_OPERATIONS_AT_ONE_INSTANT:
                raise _stuck(code, context, _STANDSTILL)
            asked[0] = yield from asked[0](asked[1], request)
        del self.running[code]
        # An error left in the list would be in a cycle, and the collector is off.
        return endings.pop()

    def stepping(self) -> Code[Any] | None:
        """The code that is running at this very moment, or is just returning."""
        under_way = self.running.items()
        return next((code for code, (_, steps) in under_way if steps and steps.gi_running), None)

    def kill(self) -> None:
        """End all code. Its `finally` blocks get as far as their first `await`."""
        for code, (context, _) in self.running.items():
            context._dead = True
            for _ in range(100):
                with suppress(Exception):
                    code.close()
                    break
        self.running.clear()
        self.locks.reset()

    def _forget(self) -> None:
        self.state = {}


def _stuck(code: Any, context: Context, message: str) -> HandlerError:
    """An error with the traceback of where `code` is, even if it catches every error."""
    frames, trace = [], None
    while isinstance(code, types.CoroutineType) and code.cr_frame:
        frames.append(code.cr_frame)
        code = code.cr_await
    for frame in reversed(frames):
        trace = types.TracebackType(trace, frame, frame.f_lasti, frame.f_lineno)
    return context._instance.blame(Misuse(message).with_traceback(trace), context)
