"""What the handlers of one run share: setups, running code, promises and invariants."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any

from sim.components.store.sharded import ShardedStore
from sim.errors import InputError
from sim.handlers.context import REQUEST_ID
from sim.handlers.driver import Code, CoroutineDriver
from sim.handlers.errors import Misuse, awaits_required, blame
from sim.handlers.history import Violation, WriteHistory
from sim.handlers.instance import HandlerInstance
from sim.handlers.rows import Data, Rows
from sim.handlers.watchdog import watchdog
from sim.kernel import Work
from sim.model.node import Node
from sim.model.on_demand import OnDemand
from sim.model.service import Reply, Request, Service
from sim.model.waits import Waits
from sim.recording.resources import ResourceInfo
from sim.scenario.handlers import CHECKED, TOLD, Handler, own_series

if TYPE_CHECKING:
    from sim.model.world import World

Helper = Callable[..., Any]


class Runtime:
    """Made once the components exist, and before they start."""

    def __init__(self, world: World, steps: list[Handler]) -> None:
        self.world = world
        self._steps = steps
        self._ids = count(1)
        self.drivers = OnDemand[Node, CoroutineDriver](partial(CoroutineDriver, world))
        self.waits = OnDemand(self._waits_in)
        self._data: dict[str, Data] = {}
        self._told: Counter[Hashable] = Counter()
        self._open_requests = 0
        self._stopped_at = inf
        for step in steps:
            for link in step.links(()):
                if link.own_keys:
                    self.data_behind(link.component)
        self._invariants = self._helpers(lambda step: step.program.invariants)
        self.history = WriteHistory() if self._invariants else None
        for setup, options in self._helpers(lambda step: filter(None, [step.program.setup])):
            with self._blaming(f"The setup {setup.__name__}"):
                setup(**_opened(options, writable=True))

    def service(self, node: Node, step: Handler, path: str) -> Service:
        return HandlerInstance(self, node, step, path).service()

    def _waits_in(self, name: str) -> Waits:
        """The sleeps and SimPy events of one component's handlers."""
        nodes = (f"{name}.nodes",)
        info = ResourceInfo("waits", name, f"waits in {name}", nodes, name, inferred=True)
        return Waits(self.world.recorder, info)

    def data_behind(self, component: str) -> Data:
        """A cache has the data of the store that it leads to."""
        world = self.world
        holds_data = "read" in world.design.components[component].endpoint_names(world.design)
        name = world.audit.source(component, "read") if holds_data else component
        if name not in self._data:
            store = world.components[name]
            self._data[name] = Data(store if isinstance(store, ShardedStore) else None)
            if isinstance(store, ShardedStore):
                store.holds_values = True
        return self._data[name]

    def at_client(self, inner: Service) -> Service:
        """Numbers a client's requests, and hears what they are told in the end."""
        ids = self._ids

        def numbered(request: Request) -> Work[Reply]:
            request.notes[REQUEST_ID] = next(ids)
            return inner(request)

        def heard(request: Request) -> Work[Reply]:
            self._open_requests += 1
            reply = yield from numbered(request)
            self._open_requests -= 1
            for fact, amount in reply.promises:
                self._told[fact] += amount  # type: ignore[assignment]
            return reply

        return heard if self._invariants else numbered

    def settled(self) -> bool:
        """Invariants wait for requests that are half done, though not for ever."""
        now = self.world.env.now
        self._stopped_at = min(self._stopped_at, now)
        busy = self._open_requests or any(each.running for each in self.drivers.values())
        return not (self._invariants and busy) or now >= self._stopped_at + self.world.patience

    def judge(self) -> None:
        """Violations go in the last window, and no other has data, so that none can be missed."""
        recorder = self.world.recorder
        last_window = float(recorder.recording.edges[-2])
        for invariant, options in self._invariants:
            name = invariant.__name__
            given = {**_opened(options, writable=False), TOLD: self._told.copy()}
            with self._blaming(f"The invariant {name}"):
                found = invariant(**{key: given[key] for key in _parameters(invariant)})
                for violation in _violations(found):
                    recorder.counter("", own_series(name)).add(last_window, violation.amount)
                    if name not in recorder.recording.evidence and self.history:
                        recorder.recording.evidence[name] = self.history.tell(violation)
        if self.history:
            recorder.counter("", CHECKED).add(last_window)
            self.history.forget()  # Which is quicker than to leave it to the collector.

    @contextmanager
    def running(self) -> Iterator[None]:
        """For the whole run. Left to the collector, handlers' `finally` blocks would run later."""
        with awaits_required(self._stepping):
            try:
                with watchdog(self._position):
                    yield
            finally:
                for driver in self.drivers.values():
                    driver.kill()

    def _stepping(self) -> Code[Any] | None:
        return next(filter(None, map(CoroutineDriver.stepping, self.drivers.values())), None)

    def _position(self) -> object:
        return (code := self._stepping()) and (code, self.world.env.now)

    def when(self) -> str:
        world = self.world
        return f"at {world.env.now:.6f}s of run {world.run + 1} with seed {world.design.seed}"

    @contextmanager
    def _blaming(self, who: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise blame(error, who, self.when()) from None

    def _helpers(
        self, of: Callable[[Handler], Iterable[Helper]]
    ) -> list[tuple[Helper, dict[str, Any]]]:
        """Each function with its options, once for each store, however many steps share it."""
        found: dict[Hashable, tuple[Helper, dict[str, Any]]] = {}
        for step in self._steps:
            for helper in of(step):
                names = [name for name in _parameters(helper) if name != TOLD]
                options = {name: self._option(step, name, helper) for name in names}
                stores = [each for each in options.values() if isinstance(each, Data)]
                if found.setdefault((helper, *stores), (helper, options))[1] != options:
                    raise InputError(
                        f"The steps that share {helper.__name__} must give it the same options"
                        f" throughout: {', '.join(names)}."
                    )
        return list(found.values())

    def _option(self, step: Handler, name: str, helper: Helper) -> Any:
        value = step.option(name)
        if name not in step.program.connections or value is None:
            return value
        if step.program.connections[name].keeps_data and self.data_behind(value.to).store:
            return self.data_behind(value.to)
        raise InputError(f'{helper.__name__} asks for {name}, but "{value.to}" leads to no store.')


def _parameters(helper: Helper) -> list[str]:
    return list(inspect.signature(helper).parameters)


def _opened(options: dict[str, Any], writable: bool) -> dict[str, Any]:
    return {
        name: Rows(value, writable) if isinstance(value, Data) else value
        for name, value in options.items()
    }


def _violations(found: Any) -> Iterator[Violation]:
    """A bare True, or a forgotten `yield`, must not pass for an invariant that holds."""
    for each in found if isinstance(found, Iterable) else [found]:
        if not isinstance(each, Violation) or not each.amount > 0:
            raise Misuse(
                "an invariant yields a sim.Violation, with an amount above 0, for each thing that"
                f" is wrong. This one gave {each!r}"
            )
        yield each
