"""The work that a handler can await on its own node."""

from __future__ import annotations

import types
from collections.abc import Awaitable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sim.handlers.driver import Code, CoroutineDriver, Ending
from sim.kernel import Work
from sim.model.composition import FanOut
from sim.model.node import Node
from sim.model.service import OK, Reply, Request

if TYPE_CHECKING:
    from sim.handlers.context import Context
    from sim.model.world import World

T = TypeVar("T")


class Operations:
    """Each is an `Operation`, for `perform`."""

    def __init__(self, world: World, node: Node, driver: CoroutineDriver) -> None:
        self._world = world
        self._env = world.env
        self._owner = node.owner
        self._driver = driver
        self.compute = node.compute
        self._guarded = node.guard(lambda request: request.payload(request))

    def sleep(self, seconds: float, request: Request) -> Work[Reply]:
        if request.trace is not None:
            request.trace.enter(self._owner, "wait")
        yield seconds
        return OK

    def wait_for(self, event: Any, request: Request) -> Work[Reply]:
        if request.trace is not None:
            request.trace.enter(self._owner, "wait")
        try:  # noqa: SIM105
            yield from self._env.wait_for(event)
        except Exception:
            pass  # It is raised in the handler, which may catch it.
        return OK

    def lock(self, name: Hashable, request: Request) -> Work[Reply]:
        if granted := self._driver.locks.acquire(name, self._env.task, request):
            yield from granted.wait()
        return OK

    def unlock(self, name: Hashable) -> None:
        self._driver.locks.release(name)

    def gather(
        self, asked: tuple[Context, Sequence[Awaitable[Any]]], request: Request
    ) -> Work[Reply]:
        """The reply's value is what the branches returned, and a list of the first one's error."""
        (context, branches), env, running = asked, self._env, self._driver.running
        calls = FanOut(env, request, len(branches))
        endings: dict[int, Ending] = {}

        def run(index: int, code: Code[Any], fork: Request) -> Work[Reply]:
            endings[index] = yield from self._driver.drive(code, context, fork)
            return OK

        for index, branch in enumerate(branches):
            code: Code[Any] = branch  # type: ignore[assignment]
            if not isinstance(branch, types.CoroutineType) or branch in running:
                code = _awaiting(branch)  # So that Python says what is wrong with it, if anything.
            running[code] = context, None
            twin = request.fork().copy()
            twin.payload = partial(run, index, code)
            calls.start(self._guarded, twin)
        self._world.count_work(len(branches))
        yield None
        ends = [endings.pop(index) for index in range(len(branches))]
        return Reply(
            value=([value for value, _ in ends], [e for _, e in ends if e is not None][:1])
        )


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable
