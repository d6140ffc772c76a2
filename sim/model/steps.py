"""Turns an endpoint's steps into one service on one node."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import TYPE_CHECKING

from sim.kernel import Race, Task, Work
from sim.model.answers import answering, merged
from sim.model.calls import connect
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
        services = [
            (service, not isinstance(step, Cpu | Wait) or step.times > 1 or step.probability < 1)
            for index, step in enumerate(steps)
            for service in self._repeats(step, f"{path}.{step.name or index}")
        ]
        if any(isinstance(each, Handler) for step in steps for each in step.walk()):
            return answering([service for service, _ in services])
        return _in_turn(services) if services else lambda request: at_once(OK)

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
        branches = [
            service
            for index, branch in enumerate(step.parallel)
            for service in self._repeats(branch, f"{path}.{branch.name or index}")
        ]
        counts: dict[int | str, int] = {"all": len(branches), "none": 0}
        needed = counts.get(step.wait_for, step.wait_for)
        assert isinstance(needed, int)
        guarded = [self._node.guard(each) for each in branches]
        if self._world.handlers:
            return fan_out(self._world, guarded, needed, partial(reduce, merged))
        return fan_out(self._world, guarded, needed)


def _working(node: Node, seconds: Iterator[float]) -> Service:
    return lambda request: node.compute(next(seconds), request)


def _waiting(owner: str, seconds: Iterator[float]) -> Service:
    def call(request: Request) -> Work[Reply]:
        if request.trace is not None:
            request.trace.enter(owner, "wait")
        yield next(seconds)
        return OK

    return call


def _in_turn(steps: list[tuple[Service, bool]]) -> Service:
    """Each step comes with whether it answers, as a call does. A failure ends them all."""
    if len(steps) == 1:
        return steps[0][0]
    half = len(steps) // 2
    first, second = _in_turn(steps[:half]), _in_turn(steps[half:])
    second_answers = any(answers for _, answers in steps[half:])

    def call(request: Request) -> Work[Reply]:
        reply = yield from first(request)
        if reply.ok:
            later = yield from second(request)
            if second_answers or not later.ok:
                return later
        return reply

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
    world: World,
    branches: list[Service],
    needed: int,
    combine: Callable[[list[Reply]], Reply] = lambda replies: replies[-1],
) -> Service:
    """Call all branches at once. Ends when `needed` are served, or when that can no longer be."""
    env = world.env

    def call(request: Request) -> Work[Reply]:
        race: Race[Reply] = Race(env)
        began, served, failures_left = env.now, [], len(branches) - needed

        def run(branch: Service, fork: Request) -> Task:
            nonlocal failures_left
            reply = yield from branch(fork)
            if race.waiter is None:
                return
            if reply.ok:
                served.append(reply)
            else:
                failures_left -= 1
            if len(served) == needed or failures_left < 0:
                if request.trace and fork.trace:
                    request.trace.follow(fork.trace, began)
                race.settle(combine(served) if reply.ok else reply)

        if not needed:
            race.settle(OK)
        for branch in branches:
            env.start(run(branch, request.fork()))
        world.count_work(len(branches))
        yield None
        return race.outcome

    return call
