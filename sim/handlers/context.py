"""What a handler sees of its request and its node."""

from __future__ import annotations

from collections.abc import Awaitable, Hashable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from math import inf
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from sim.handlers.driver import Operation, perform
from sim.handlers.errors import Misuse
from sim.handlers.gauges import Holding
from sim.handlers.inputs import Inputs
from sim.handlers.values import Body, detached
from sim.kernel import Environment
from sim.model.service import Request
from sim.model.waits import Wait
from sim.scenario.calls import Retry
from sim.scenario.distributions import Distribution

if TYPE_CHECKING:
    from sim.handlers.history import Note
    from sim.handlers.instance import HandlerInstance

T = TypeVar("T")

REQUEST_ID = "request id"


class Context:
    """One run of a handler. When a caller retries, the handler runs again with a new context."""

    def __init__(self, instance: HandlerInstance, request: Request) -> None:
        self._instance = instance
        self._request = request
        self._random: Random | None = None
        self._dead = False
        self._wait: Wait | None = None
        self._size = self._taken = 0.0
        self._promises: tuple[tuple[Hashable, float], ...] = ()
        self._notes: list[Note] = []
        self._sent: dict[Hashable, int] = {}

    @property
    def now(self) -> float:
        """Simulated seconds since the run began: negative for a call that was in flight by then."""
        return self._instance.env.now

    @property
    def key(self) -> Any:
        """The rank of the request's key, from 0 for the most popular. None without `keys`."""
        return self._instance.rank(self._request.key)

    @property
    def session(self) -> int | None:
        """The user's number within its client, from 0. None without `sessions` or `users`."""
        session: int | None = self._instance.rank(self._request.session)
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
            self._random = Inputs(f"{self._instance.seed}:{self.id}:{self._request.repeat}")
        return self._random

    @property
    def state(self) -> dict[Any, Any]:
        """The node's memory, which all its handlers share. A crash or a restart empties it."""
        return {} if self._dead else self._instance.driver.state

    @property
    def env(self) -> Environment:
        """The SimPy environment, for ordinary processes, events and resources. See `wait_for`."""
        return self._instance.env

    def chance(self, probability: float) -> bool:
        """True this often. Unlike `random`, it is drawn afresh in a retry."""
        return next(self._instance.uniforms) < probability

    async def compute(self, seconds: float | Distribution) -> None:
        """Hold one of the node's cores, after waiting for it."""
        await perform(self._instance.operations.compute, self._taking(seconds))

    async def sleep(self, seconds: float | Distribution) -> None:
        """Wait, holding no core."""
        await self._waiting(self._instance.operations.sleep, self._taking(seconds))

    def _taking(self, duration: float | Distribution) -> float:
        """The file does not say how long a handler takes, so the run notes it."""
        seconds, longest = self._instance.seconds(duration), self._instance.world.handler_times
        self._taken += seconds
        if self._taken > longest[client := self._request.flow.client]:
            longest[client] = self._taken
        return seconds

    async def wait_for(self, event: Any) -> Any:
        """Wait for a SimPy event or process, holding no core. Gives its value, or raises."""
        if getattr(event, "env", None) is not self._instance.env:
            raise Misuse(f"wait_for takes a SimPy event or process of ctx.env, not {event!r}")
        world, began = self._instance.world, self.now
        if is_first := self.id == 1:  # Later requests may be waiting in a queue.
            world.first_wait = self._request.flow.client, began - self._taken
        await self._waiting(self._instance.operations.wait_for, event)
        if is_first:
            world.first_wait = None
            self._taking(self.now - began)
        if not event.ok:
            raise event.value
        return event.value

    async def _waiting(self, operation: Operation[T], argument: T) -> None:
        began = self.now
        self._wait = self._wait or self._instance.waits.begin(self._request)
        await perform(operation, argument)
        self._wait.seconds += self.now - began

    async def gather(self, *branches: Awaitable[T]) -> list[T]:
        """Run the branches side by side, all to their end. Then raises the first one's error."""
        reply = await perform(self._instance.operations.gather, (self, branches))
        values: list[T] = reply.value[0]
        errors = reply.value[1]
        if errors:
            # An error that this frame held would be in a cycle, and the collector is off.
            raise errors.pop()
        return values

    def lock(self, name: Hashable = None) -> Lock:
        """For `async with`: a lock in this node's memory, given in order of asking."""
        hash(name)  # To fail at the handler's line.
        return Lock(self, name)

    def attempts(self, retry: Retry) -> Attempts:
        """For `async for`: counts the attempts from 1, and sleeps the backoff between them."""
        return Attempts(self, islice(self._instance.backoff(retry).delays(), retry.attempts - 1))

    def promise(self, fact: Hashable, amount: float = 1) -> None:
        """Add to the invariants' `told[fact]`, if and when the client gets this run's reply."""
        hash(fact)  # To fail at the handler's line, and not as the client hears it.
        self._promises += ((fact, _finite(amount)),)

    def count(self, name: str, amount: float = 1) -> None:
        """Add to a metric that the handler declares in `counts`."""
        request = self._request
        counter = self._instance.counts[request.flow.scope, name]
        if not self._dead:
            counter.add(request.start, _finite(amount))

    def time(self, name: str, since: float) -> None:
        """Record the time from `since`, an earlier `now`, in a metric declared in `timings`."""
        timings = self._instance.timings[self._request.flow.scope, name]
        now = self._instance.env.now
        if not -self._instance.world.opening.lead_in <= since <= now:
            raise Misuse(f"since must be an earlier value of ctx.now, not {since!r}")
        if not self._dead:
            timings.add(since, now)

    def level(self, name: str) -> AbstractContextManager[None]:
        """For `with`: adds one to a metric declared in `levels` for as long as the block runs."""
        return Holding(self._instance.levels[self._request.flow.scope, name])

    def reply_size(self, size: float) -> None:
        """Say how many bytes the reply has, which matters on a link with a `bandwidth`."""
        if not isinstance(size, (int, float)) or not 0 <= size < inf:
            raise Misuse(f"a size is bytes, from 0 up, not {size!r}")
        self._size = size


def _finite(amount: float) -> float:
    if not -inf < amount < inf:
        raise Misuse(f"an amount is a finite number, not {amount!r}")
    return amount


class Lock:
    """Not reentrant. Whoever holds it or waits for it dies with the node, and so does the lock."""

    def __init__(self, context: Context, name: Hashable) -> None:
        self._context = context
        self._name = name

    async def __aenter__(self) -> None:
        await perform(self._context._instance.operations.lock, self._name)

    async def __aexit__(self, *error: object) -> None:
        if not self._context._dead:
            self._context._instance.operations.unlock(self._name)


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
