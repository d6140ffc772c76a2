"""Turns an endpoint's steps into one service on one node."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from sim.kernel import Work
from sim.model.calls import connect
from sim.model.composition import Combine, FanOut, all_merged, in_turn
from sim.model.node import Node
from sim.model.on_demand import OnDemand
from sim.model.service import OK, Reply, Request, Service, at_once
from sim.scenario.handlers import Handler
from sim.scenario.steps import Alternatives, CallStep, Cpu, Parallel, Sequence, Step, Wait

if TYPE_CHECKING:
    from sim.model.world import World


class _Repeats(NamedTuple):
    services: list[Service]
    counts: Iterator[int] | None
    """How many of them each request takes, unless it takes all."""


class StepBuilder:
    """`path` names each step's random streams, which all nodes share."""

    def __init__(self, world: World, node: Node) -> None:
        self._world = world
        self._node = node
        self._work: dict[Service, Iterator[float]] = {}
        """The seconds of each `cpu` step. One that leads a sequence goes on in its own frame."""

    def sequence(self, steps: list[Step], path: str) -> Service:
        services = [each for part in self._parts(steps, path) for each in _one_by_one(part)]
        if len(services) > 1 and (work := self._work.get(services[0])):
            return _working(self._node, work, in_turn(services[1:]))
        return in_turn(services)

    def _parts(self, steps: list[Step], path: str) -> list[_Repeats]:
        return [self._repeats(step, f"{path}.{step.name or i}") for i, step in enumerate(steps)]

    def _once(self, step: Step, path: str) -> Service:
        match step:
            case Cpu():
                seconds = self._world.durations(path, step.cpu)
                self._work[service := _working(self._node, seconds)] = seconds
                return service
            case Wait():
                return _waiting(self._node.owner, self._world.durations(path, step.wait))
            case Sequence():
                return self.sequence(step.steps, path)
            case Parallel():
                return self._parallel(step, path)
            case Alternatives():
                branches = [in_turn(_one_by_one(each)) for each in self._parts(step.one_of, path)]
                shares = {index: each.chosen for index, each in enumerate(step.one_of)}
                chosen = self._world.choices(f"{path}.one_of", shares)
                return lambda request: branches[next(chosen)](request)
            case Handler():
                assert self._world.handlers is not None
                return self._world.handlers.service(self._node, step, path)
            case CallStep():
                return connect(self._world, self._node, next(step.links(())), path)
        raise AssertionError(f"no way to run the step {step.kind}")

    def _repeats(self, step: Step, path: str) -> _Repeats:
        world, once = self._world, self._once(step, path)
        if step.probability < 1:
            once = _sometimes(step.probability, world.streams.uniforms(f"{path}?"), once)
        # A first repeat is numbered too, where repeats within it could be taken for its siblings.
        plain = isinstance(step, Cpu | Wait) or step.most_times == 1
        services = [once if plain else _again(world, i, once) for i in range(step.most_times)]
        varies = len(step.repeats) > 1
        return _Repeats(services, world.choices(f"{path}.times", step.repeats) if varies else None)

    def _parallel(self, step: Parallel, path: str) -> Service:
        world, parts = self._world, self._parts(step.parallel, path)
        guarded = [list(map(self._node.guard, part.services)) for part in parts]

        def fanning_out(counts: tuple[int, ...]) -> Service:
            branches = [e for some, n in zip(guarded, counts, strict=True) for e in some[:n]]
            words: dict[int | str, int] = {"all": len(branches), "none": 0}
            return fan_out(world, branches, int(words.get(step.wait_for, step.wait_for)))

        if not any(part.counts for part in parts):
            return fanning_out(tuple(map(len, guarded)))
        draws = [part.counts or repeat(len(part.services)) for part in parts]
        return lambda request: fanning_out(tuple(map(next, draws)))(request)


def _one_by_one(part: _Repeats) -> list[Service]:
    if (counts := part.counts) is None:
        return part.services
    by_count = OnDemand[int, Service](lambda times: in_turn(part.services[:times]))
    return [lambda request: by_count[next(counts)](request)]


def _working(node: Node, seconds: Iterator[float], then: Service | None = None) -> Service:
    cores = node.processor

    def call(request: Request) -> Work[Reply]:
        yield cores.run(next(seconds), request)
        if (refusal := cores.release()) is not None:
            return refusal
        return OK if then is None else (yield from then(request))

    return call


def _waiting(owner: str, seconds: Iterator[float]) -> Service:
    def call(request: Request) -> Work[Reply]:
        if request.trace is not None:
            request.trace.enter(owner, "wait")
        yield next(seconds)
        return OK

    return call


def _sometimes(probability: float, uniforms: Iterator[float], inner: Service) -> Service:
    return lambda request: inner(request) if next(uniforms) < probability else at_once(OK)


def _again(world: World, index: int, inner: Service) -> Service:
    def call(request: Request) -> Work[Reply]:
        twin = request.copy()
        twin.repeat = (*request.repeat, index)
        if index and (space := world.keys.space_of(request.key)):
            twin.key = space.key_for(twin)
        return inner(twin)

    return call


def fan_out(
    world: World, branches: list[Service], needed: int, combine: Combine = all_merged
) -> Service:
    """Calls all branches at once."""

    def call(request: Request) -> Work[Reply]:
        calls = FanOut(world.env, request, needed, combine)
        calls.start_all(branches)
        world.count_work(len(branches))
        yield None
        return calls.outcome

    return call
