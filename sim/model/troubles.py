"""Faults of the path to a node: errors, added delay, loss and partitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from sim.kernel import Work
from sim.model.service import Refusal, Reply, Request, Service, never

if TYPE_CHECKING:
    from sim.model.node import Node
    from sim.model.world import World


@dataclass(eq=False)
class Trouble:
    kind: Literal["errors", "delay", "loss"]
    draws: Iterator[float]
    """Seconds for a delay; otherwise uniform numbers to hold against `share`."""
    share: float = 1.0


def _strikes(node: Node, kind: str) -> bool:
    return any(each.kind == kind and next(each.draws) < each.share for each in node.troubles)


def added_delay(node: Node) -> float:
    """For one message."""
    return sum(next(each.draws) for each in node.troubles if each.kind == "delay")


def is_lost(world: World, other_end: Node | None, node: Node) -> bool:
    """Whether one message to or from `node` vanishes."""
    if world.partitions and not world.reachable(other_end, node):
        return True
    return bool(node.troubles) and _strikes(node, "loss")


def troubled(
    world: World, node: Node, inner: Service, silence: Callable[[], Work[Reply]] = never
) -> Service:
    """`silence` is what the caller gets when its request or the reply is lost."""
    if not world.has_fault(node.name, "errors", "delay", "loss", "partition"):
        return inner

    def lose(request: Request) -> Work[Reply]:
        if request.trace is not None:
            cut_off = world.partitions and not world.reachable(request.sender, node)
            request.trace.enter(node.owner, "partition" if cut_off else "lost")
        return silence()

    def call(request: Request) -> Work[Reply]:
        if node.troubles or world.partitions:
            if request.trace is not None:
                request.trace.enter(node.owner, "network")
            if is_lost(world, request.sender, node):
                return (yield from lose(request))
            if delay := added_delay(node):
                yield delay
            if _strikes(node, "errors"):
                return Refusal("failed", "injected", node.owner)
        reply = yield from inner(request)
        if is_lost(world, request.sender, node):
            return (yield from lose(request))
        return reply

    return call
