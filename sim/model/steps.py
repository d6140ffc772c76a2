"""Turns an endpoint's steps into one service on one node."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sim.kernel import Work
from sim.model.calls import connect
from sim.model.composition import Combine, FanOut, all_merged, in_turn
from sim.model.node import Node
from sim.model.service import OK, Reply, Request, Service, at_once
from sim.scenario.handlers import Handler
from sim.scenario.steps import CallStep, Cpu, Parallel, Sequence, Step, Wait

if TYPE_CHECKING:
    from sim.model.world import World


class StepBuilder:
    """`path` names each step's random streams, which all nodes share."""

    def __init__(self, world: World, node: Node) -> None:
        self._world = world
        self._node = node

    def sequence(self, steps: list[Step], path: str) -> Service:
        return in_turn(self._services(steps, path))

    def _services(self, steps: list[Step], path: str) -> list[Service]:
        return [
            service
            for index, step in enumerate(steps)
            for service in self._repeats(step, f"{path}.{step.name or index}")
        ]

    def _once(self, step: Step, path: str) -> Service:
        match step:
            case Cpu():
                return _working(self._node, self._world.durations(path, step.cpu))
            case Wait():
                return _waiting(self._node.owner, self._world.durations(path, step.wait))
            case Sequence():
                return self.sequence(step.steps, path)
            case Parallel():
                return self._parallel(step, path)
            case Handler():
                assert self._world.handlers is not None
                return self._world.handlers.service(self._node, step, path)
            case CallStep():
                return connect(self._world, self._node, next(step.links(())), path)
        raise AssertionError(f"no way to run the step {step.kind}")

    def _repeats(self, step: Step, path: str) -> list[Service]:
        once = self._once(step, path)
        if step.probability < 1:
            once = _sometimes(step.probability, self._world.streams.uniforms(f"{path}?"), once)
        if step.times == 1:
            return [once]
        # A first repeat is numbered too, where repeats within it could be taken for its siblings.
        plain = isinstance(step, Cpu | Wait)
        return [once if plain else _again(self._world, i, once) for i in range(step.times)]

    def _parallel(self, step: Parallel, path: str) -> Service:
        branches = self._services(step.parallel, path)
        counts: dict[int | str, int] = {"all": len(branches), "none": 0}
        needed = counts.get(step.wait_for, step.wait_for)
        assert isinstance(needed, int)
        return fan_out(self._world, [self._node.guard(each) for each in branches], needed)


def _working(node: Node, seconds: Iterator[float]) -> Service:
    return lambda request: node.compute(next(seconds), request)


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
