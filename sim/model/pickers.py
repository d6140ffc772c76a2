"""Balancers that wrap another, to keep calls in a zone or on a connection."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from sim.algorithms import Balancer
from sim.scenario.events import Placed
from sim.scenario.routing import Connections

if TYPE_CHECKING:
    from sim.model.fleet import Member
    from sim.model.view import View

_JITTER = 0.1
"""Of a connection's `max_age`, as in gRPC."""


def is_near(one: Placed, other: Placed) -> bool:
    return any(zone in other.zones for zone in one.zones)


class LocalFirst(Balancer[str]):
    """Leaves the zone only when it has no node left to try."""

    def __init__(self, view: View, build: Callable[[], Balancer[str]]) -> None:
        super().__init__()
        self._view, self._near, self._anywhere = view, build(), build()
        self._open_anywhere = Counter[str]()

    def pick(self, key: Any = None) -> str:
        return self._near.pick(key)

    def release(self, node: str) -> None:
        if self._open_anywhere[node]:
            self._open_anywhere[node] -= 1
            self._anywhere.release(node)
        else:
            self._near.release(node)

    def _pick_other(self, key: Any, tried: Container[str]) -> str:
        if any(node not in tried for node in self._near.nodes):
            return self._near.pick_untried(key, tried)
        self._open_anywhere[node := self._anywhere.pick_untried(key, tried)] += 1
        return node

    def _rebuild(self, previous: list[str]) -> None:
        for policy, nodes in ((self._near, self._view.preferred), (self._anywhere, self._nodes)):
            policy.set_nodes(nodes, None if self._even else [self._weights[n] for n in nodes])


class _Connection(NamedTuple):
    member: Member
    life: tuple[int, int]
    """That of its node, which a crash or a restart ends."""
    until: float


def _life(member: Member) -> tuple[int, int]:
    return member.turn, member.node.crashes


class Pinned(Balancer[str]):
    """Calls take its connections in turn.

    `acceptor` places new ones for all of the caller's nodes, as a layer 4 balancer does.
    """

    def __init__(
        self, view: View, rules: Connections, acceptor: Balancer[str], uniforms: Iterator[float]
    ) -> None:
        super().__init__()
        self._view, self._rules, self._acceptor, self._uniforms = view, rules, acceptor, uniforms
        self._connections: list[_Connection] = []
        self._turn = 0

    def pick(self, key: Any = None) -> str:
        if not self._connections:
            self._connections = [self._open() for _ in range(self._rules.count)]
        self._turn = (self._turn + 1) % len(self._connections)
        member, life, until = self._connections[self._turn]
        node = member.node
        is_open = life == _life(member) and not node.down and node.env.now < until
        if not (is_open and node.name in self._view.usable):
            self._acceptor.release(node.name)
            self._connections[self._turn] = self._open()
        return self._connections[self._turn].member.node.name

    def members(self) -> list[Member]:
        return [each.member for each in self._connections]

    def close(self) -> None:
        while self._connections:
            self._acceptor.release(self._connections.pop().member.node.name)

    def _pick_other(self, key: Any, tried: Container[str]) -> str:
        """A retry opens no connection of its own."""
        for _ in range(self._rules.count):
            if (node := self.pick(key)) not in tried:
                break
        return node

    def _rebuild(self, previous: list[str]) -> None:
        """Connections stay where they are."""

    def _open(self) -> _Connection:
        view, age = self._view, self._rules.max_age or inf
        others = {node for node in self._acceptor.nodes if node not in view.preferred}
        member = view.usable[self._acceptor.pick_untried(view.node.name, others)]
        age *= 1 + _JITTER * (2 * next(self._uniforms) - 1)
        return _Connection(member, _life(member), view.node.env.now + age)
