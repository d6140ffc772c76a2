"""What a handler sees of its request and its node, and how its coroutine is driven."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from math import inf
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from sim.kernel import Environment, Race, Task, Work
from sim.model.handlers.errors import NOT_ASYNCIO, Misuse, unavailable
from sim.model.handlers.values import Body, detached
from sim.model.service import OK, Reply, Request
from sim.scenario.calls import Retry
from sim.scenario.distributions import Distribution
from sim.scenario.handlers import own_series

if TYPE_CHECKING:
    from sim.model.handlers.evidence import Note
    from sim.model.handlers.site import Site

T = TypeVar("T")
Code = Coroutine[Any, Any, T]

REQUEST_ID = "request id"
_MOST_OPERATIONS_AT_ONE_INSTANT = 100_000


@types.coroutine
def perform(operation: Callable[[T, Request], Work[Any]], argument: T) -> Generator[Any, Any, Any]:
    """Have the driver run `operation(argument, request)`, and give its result.

    The work never runs inside the coroutine, so one that is being closed can start none.
    """
    return (yield operation, argument)


class Context:
    """One run of a handler. When a caller retries, the handler runs again with a new context."""

    _random: Random | None = None
    _dead = False
    _size = 0.0
    _promises: tuple[tuple[Hashable, float], ...] = ()
    _notes: tuple[Note, ...] = ()
    _sent: dict[Hashable, int] | None = None

    def __init__(self, site: Site, request: Request) -> None:
        self._site = site
        self._request = request

    @property
    def now(self) -> float:
        """Simulated seconds since the run began."""
        return self._site.env.now

    @property
    def key(self) -> Any:
        """The rank of the request's key, from 0 for the most popular. None without `keys`."""
        return self._site.rank(self._request.key)

    @property
    def session(self) -> int | None:
        """The user's number within its client, from 0. None without `sessions` or `users`."""
        session: int | None = self._site.rank(self._request.session)
        return session

    @property
    def id(self) -> int:
        """The number of the client's request: the same in all its retries, calls and messages."""
        number: int = self._request.notes[REQUEST_ID]
        return number

    @property
    def body(self) -> Any:
        """What another handler sent with `call` or `publish`; otherwise None."""
        payload = self._request.payload
        return detached(payload.value) if isinstance(payload, Body) else None

    @property
    def random(self) -> Random:
        """For making up the request's inputs. It gives the same values again in a retry."""
        if self._random is None:
            self._random = Random(f"{self._site.seed}:{self.id}:{self._request.repeat}")
        return self._random

    @property
    def state(self) -> dict[Any, Any]:
        """The node's memory, which all its handlers share. A crash or a restart empties it."""
        return {} if self._dead else self._site.node.remember(Context, dict)

    @property
    def env(self) -> Environment:
        """The SimPy environment, for ordinary processes, events and resources. See `wait_for`."""
        return self._site.env

    def chance(self, probability: float) -> bool:
        """True this often. Unlike `random`, it is drawn afresh in a retry."""
        return next(self._site.luck) < probability

    async def compute(self, seconds: float | Distribution) -> None:
        """Hold one of the node's cores, after waiting for it."""
        site = self._site
        reply = await perform(site.node.compute, site.seconds(seconds))
        if not reply.ok:
            raise unavailable(reply)

    async def sleep(self, seconds: float | Distribution) -> None:
        """Wait, holding no core."""
        await perform(self._wait, self._site.seconds(seconds))

    async def wait_for(self, event: Any) -> Any:
        """Wait for a SimPy event or process, holding no core. Gives its value, or raises."""
        if getattr(event, "env", None) is not self.env:
            raise Misuse(f"wait_for takes a SimPy event or process of ctx.env, not {event!r}")
        await perform(self._until, event)
        if not event.ok:
            raise event.value
        return event.value

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run the branches side by side, all to their end. Then raises the first one's error."""
        ended: tuple[list[T], list[Exception]] = await perform(self._side_by_side, branches)
        values, errors = ended
        if errors:
            # An error that this frame held would be in a cycle, and the collector is off.
            raise errors.pop()
        return values

    def lock(self, name: Hashable = None) -> Lock:
        """For `async with`: a lock in this node's memory, given in order of asking."""
        return Lock(self, name)

    def attempts(self, retry: Retry) -> Attempts:
        """For `async for`: counts the attempts from 1, and sleeps the backoff between them."""
        return Attempts(self, islice(self._site.backoff(retry).delays(), retry.attempts - 1))

    def promise(self, fact: Hashable, amount: float = 1) -> None:
        """Add to the invariants' `told[fact]`, if and when the client gets this run's reply."""
        self._promises += ((fact, amount),)

    def count(self, name: str, amount: float = 1) -> None:
        """Add to a metric that the handler declares in `counts`."""
        if name not in self._site.program.counts:
            raise Misuse(f"to count {name!r}, declare it: @sim.handler(..., counts=[{name!r}])")
        if not self._dead:
            self._request.flow.count(own_series(name), self._request, amount)

    def time(self, name: str, since: float) -> None:
        """Record the time from `since`, an earlier `now`, in a metric declared in `timings`."""
        if name not in self._site.program.timings:
            raise Misuse(f"to time {name!r}, declare it: @sim.handler(..., timings=[{name!r}])")
        if not 0 <= since <= self.now:
            raise Misuse(f"since must be an earlier value of ctx.now, not {since!r}")
        if not self._dead:
            recorder = self._site.world.recorder
            recorder.timings(self._request.flow.scope, own_series(name)).add(since, self.now)

    @contextmanager
    def level(self, name: str) -> Iterator[None]:
        """For `with`: adds one to a metric declared in `levels` for as long as the block runs."""
        if name not in self._site.program.levels:
            raise Misuse(f"to hold {name!r}, declare it: @sim.handler(..., levels=[{name!r}])")
        level = self._site.world.recorder.level(self._request.flow.scope, own_series(name))
        level.add(1)
        try:
            yield
        finally:
            level.add(-1)

    def reply_size(self, size: float) -> None:
        """Say how many bytes the reply has, which matters on a link with a `bandwidth`."""
        if not isinstance(size, (int, float)) or not 0 <= size < inf:
            raise Misuse(f"a size is bytes, from 0 up, not {size!r}")
        self._size = size

    def _drive(self, code: Code[T], request: Request) -> Work[tuple[T | None, Exception | None]]:
        """Runs each operation that `code` asks for. Gives what it returned, or what it raised."""
        env, running = self._site.env, self._site.running
        running[code] = self
        result, error, instant, operations = None, None, -1.0, 0
        while True:
            try:
                asked = code.throw(error) if error else code.send(result)
            except StopIteration as end:
                del running[code]
                return end.value, None
            except Exception as raised:
                del running[code]
                return None, raised
            if env.now != instant:
                instant, operations = env.now, 0
            operations += 1
            if operations > _MOST_OPERATIONS_AT_ONE_INSTANT:
                raise self._site.blame(_standstill(code), self)
            if type(asked) is not tuple:
                error = Misuse(NOT_ASYNCIO)
            else:
                error, result = None, (yield from asked[0](asked[1], request))

    def _kill(self, code: Code[Any]) -> None:
        """End code whose node is gone. Its `finally` blocks get as far as their first `await`."""
        self._dead = True
        for _ in range(100):
            with suppress(Exception):
                code.close()
                return

    def _wait(self, seconds: float, request: Request) -> Work[None]:
        if request.trace is not None:
            request.trace.enter(self._site.node.owner, "wait")
        yield seconds

    def _until(self, event: Any, request: Request) -> Work[None]:
        if request.trace is not None:
            request.trace.enter(self._site.node.owner, "wait")
        with suppress(Exception):  # It is raised in the handler, which may catch it.
            yield from self.env.wait_for(event)

    def _side_by_side(self, branches: tuple[Awaitable[Any], ...], request: Request) -> Work[Any]:
        env, node = self._site.env, self._site.node
        race: Race[None] = Race(env)
        began, outcomes = env.now, {}

        def run(index: int, code: Code[Any], fork: Request) -> Work[Reply]:
            outcomes[index] = yield from self._drive(code, fork)
            if len(outcomes) == len(branches):
                if request.trace and fork.trace:
                    request.trace.follow(fork.trace, began)
                race.settle(None)
            return OK

        for index, branch in enumerate(branches):
            code = branch if isinstance(branch, types.CoroutineType) else _awaiting(branch)
            self._site.running[code] = self
            env.start(node.guard(partial(run, index, code))(request.fork()))
        self._site.world.pulse(len(branches))
        yield None if branches else 0.0
        race.waiter = None
        ends = [outcomes[index] for index in range(len(branches))]
        return [value for value, _ in ends], [error for _, error in ends if error][:1]


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable


def _standstill(code: Code[Any]) -> Exception:
    """An error with the traceback of where `code` is, even if it catches every error."""
    frames, trace = [], None
    while isinstance(code, types.CoroutineType) and code.cr_frame:
        frames.append(code.cr_frame)
        code = code.cr_await  # type: ignore[assignment]
    for frame in reversed(frames):
        trace = types.TracebackType(trace, frame, frame.f_lasti, frame.f_lineno)
    return Misuse(
        f"{_MOST_OPERATIONS_AT_ONE_INSTANT:,} operations in a row took no simulated time, so that"
        " time stands still. Sleep in this loop, or give what it calls a delay."
    ).with_traceback(trace)


class Lock:
    """Not reentrant. Whoever holds it or waits for it dies with the node, and so does the lock."""

    def __init__(self, context: Context, name: Hashable) -> None:
        self._context = context
        self._name = name
        self._queues = context._site.locks

    async def __aenter__(self) -> None:
        await perform(self._acquire, self._name)

    async def __aexit__(self, *error: object) -> None:
        if self._context._dead:
            return
        if waiting := self._queues[self._name]:
            self._context._site.env.wake(waiting.popleft())
        else:
            del self._queues[self._name]

    def _acquire(self, name: Hashable, request: Request) -> Task:
        site = self._context._site
        if name not in self._queues:
            self._queues[name] = deque()
            return
        self._queues[name].append(site.env.task)
        if request.trace is not None:
            request.trace.enter(site.node.owner, "lock")
        yield None


class Attempts:
    def __init__(self, context: Context, delays: Iterator[float]) -> None:
        self._context = context
        self._delays = delays
        self._made = 0

    def __aiter__(self) -> Attempts:
        return self

    async def __anext__(self) -> int:
        if self._made:
            if (delay := next(self._delays, inf)) == inf:
                raise StopAsyncIteration
            await self._context.sleep(delay)
        self._made += 1
        return self._made
