"""Policies that choose a node for each request."""

import random
from abc import ABC, abstractmethod
from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import lru_cache
from heapq import heapify, heappop, heappush, heapreplace
from itertools import accumulate, count
from math import floor, inf
from typing import ClassVar, Generic, TypeVar, cast

from ._checks import positive, whole
from .hashing import Key, stable_hash
from .sharding import Circle, scatter

Node = TypeVar("Node", bound=Hashable)

_KEYS_REMEMBERED = 2**17
_REPICKS = 20
"""After this many, nginx gives up on hashing and takes the next node."""


class Balancer(ABC, Generic[Node]):
    """Chooses among the nodes last given to `set_nodes`. Not thread-safe."""

    tracks_requests: ClassVar[bool] = False
    """Whether each `pick` must be followed by a `release`."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._weights: dict[Node, float] = {}

    @property
    def nodes(self) -> Sequence[Node]:
        return self._nodes

    def set_nodes(self, nodes: Iterable[Node], weights: Sequence[float] | None = None) -> None:
        """Replace the nodes. `weights` holds a positive number for each, in order; default 1."""
        nodes = list(nodes)
        if weights is None:
            by_node = dict.fromkeys(nodes, 1.0)
        elif len(weights) == len(nodes):
            by_node = {n: positive("a weight", w) for n, w in zip(nodes, weights, strict=True)}
        else:
            raise ValueError(f"there are {len(weights)} weights for {len(nodes)} nodes")
        if len(by_node) < len(nodes):
            raise ValueError("a node is listed twice")
        previous, self._nodes, self._weights = self._nodes, nodes, by_node
        self._even = bool(nodes) if weights is None else len(set(by_node.values())) == 1
        self._rebuild(previous)

    @abstractmethod
    def pick(self, key: Key | None = None) -> Node:
        """Choose the node for a request. There must be at least one."""

    def pick_untried(self, key: Key | None, tried: Container[Node]) -> Node:
        """For a retry: like `pick`, but none of `tried` while there is another node."""
        if all(node in tried for node in self._nodes):
            return self.pick(key)
        return self._pick_other(key, tried)

    def _pick_other(self, key: Key | None, tried: Container[Node]) -> Node:
        """Asks again, with the key rehashed as nginx does. Picks stay open, to move a count on."""
        passed: list[Node] = []
        node = self.pick(key)
        while node in tried and len(passed) < _REPICKS ** (1 + self.tracks_requests):
            passed.append(node)
            node = self.pick(None if key is None else stable_hash(stable_hash(key) ^ len(passed)))
        for each in passed:
            self.release(each)
        if node in tried and not self.tracks_requests:
            return next(each for each in self._nodes if each not in tried)
        return node

    def release(self, node: Node) -> None:
        """Note that a request sent to `node` has ended, even if the node has since left."""

    def _rebuild(self, previous: list[Node]) -> None:
        """Adapt to new nodes and weights, given the nodes that there were before."""


class RoundRobin(Balancer[Node]):
    """Takes the nodes in turn, ignoring weights. Not thread-safe."""

    def __init__(self) -> None:
        super().__init__()
        self._next = 0

    def pick(self, key: Key | None = None) -> Node:
        turn = self._next
        self._next = (turn + 1) % len(self._nodes)
        return self._nodes[turn]

    def _rebuild(self, previous: list[Node]) -> None:
        # Starting afresh at each change would favour the first nodes.
        waiting = previous[self._next :] + previous[: self._next]
        self._next = next((self._nodes.index(n) for n in waiting if n in self._weights), 0)


class SmoothWeighted(Balancer[Node]):
    """nginx's smooth weighted round robin: weights 5, 1, 1 give a a b a c a a. Not thread-safe.

    Each pick adds every node's weight to its score, takes the highest (the first of equals) and
    subtracts the total weight from it. Nodes keep their standing when others come and go.
    """

    # To avoid visiting every node, a score is kept as weight × turn − debt. Nodes of one weight
    # share a heap of debts, and the heaps meet in a kinetic tournament: a tree in which each match
    # knows the turn at which its result could change. All is in integers, scaled by the number
    # of nodes so that a debt's remainder can be its node's index, which also breaks ties.

    def __init__(self) -> None:
        super().__init__()
        self._groups: dict[int, list[int]] = {}
        self._turn = self._total = 0

    def pick(self, key: Key | None = None) -> Node:
        self._turn += 1
        replay_at = self._replay_at
        if replay_at[1] <= self._turn:
            self._replay(1, self._turn)
        _, debts, match = self._winners[1]
        debt = heapreplace(debts, debts[0] + self._total)
        while match := match >> 1:
            replay_at[match] = 0
        return self._nodes[debt % len(self._nodes)]

    def _replay(self, match: int, turn: int) -> None:
        replay_at, left, right = self._replay_at, 2 * match, 2 * match + 1
        if replay_at[left] <= turn:
            self._replay(left, turn)
        if replay_at[right] <= turn:
            self._replay(right, turn)
        winner, loser = self._winners[left], self._winners[right]
        gain = loser[0] - winner[0]
        lead = loser[1][0] - winner[1][0] - gain * turn
        if lead < 0:
            winner, gain, lead = loser, -gain, -lead
        self._winners[match] = winner
        overtaken = turn + lead // gain + 1 if gain > 0 else inf
        replay_at[match] = min(overtaken, replay_at[left], replay_at[right])

    def _rebuild(self, previous: list[Node]) -> None:
        size = len(self._nodes)
        weights = [max(1, round(weight * 10**9)) for weight in self._weights.values()]
        total = sum(weights)
        # Rescaled and centred, so that a change of fleet sends no node a run of requests.
        kept = {
            previous[debt % len(previous)]: (
                (weight * self._turn - debt + debt % len(previous)) * total // self._total
            )
            for weight, debts in self._groups.items()
            for debt in debts
        }
        scores = [kept.get(node, 0) for node in self._nodes]
        mean = sum(scores) // max(size, 1)
        self._turn, self._total, self._groups = 0, total * size, {}
        for index, (weight, score) in enumerate(zip(weights, scores, strict=True)):
            heappush(self._groups.setdefault(weight * size, []), (mean - score) * size + index)
        width = len(self._groups)
        leaves = [(*group, width + i) for i, group in enumerate(self._groups.items())]
        self._winners: list[tuple[int, list[int], int]] = leaves * 2
        self._replay_at: list[float] = [0] * width + [inf] * width


class RandomChoice(Balancer[Node]):
    """Picks at random, in proportion to weight. Not thread-safe."""

    def __init__(self, *, random: Callable[[], float] = random.random) -> None:
        super().__init__()
        self._random = random

    def pick(self, key: Key | None = None) -> Node:
        if self._even:
            return self._nodes[floor(self._random() * len(self._nodes))]
        return self._nodes[self._index_at(self._random() * self._edges[-1])]

    def _index_at(self, point: float) -> int:
        return bisect_right(self._edges, point, 1, len(self._nodes)) - 1

    def _rebuild(self, previous: list[Node]) -> None:
        self._edges: Sequence[float] = (
            range(len(self._nodes) + 1)
            if self._even
            else [0.0, *accumulate(self._weights.values())]
        )


class _Counting(Balancer[Node]):
    """Counts the requests in flight to each node, including nodes that have left."""

    tracks_requests = True

    def __init__(self) -> None:
        super().__init__()
        self._active: dict[Node, int] = {}
        """Of those that have any, which among thousands of nodes are few."""

    def release(self, node: Node) -> None:
        active = self._active.pop(node, 0)
        if active > 1:
            self._active[node] = active - 1
        elif not active:
            raise ValueError(f"no request to {node!r} is in flight")


class LeastRequests(_Counting[Node]):
    """Picks the node with the fewest requests in flight per unit of weight. Not thread-safe.

    Tied nodes take turns in proportion to weight, as under nginx's `least_conn`. Among idle nodes
    of equal weights, it is the turn of the one that has been idle longest.
    """

    def __init__(self) -> None:
        super().__init__()
        # Per node: its load, when it is next due in a tie, and a serial number. The heap holds
        # the same tuples, and outdated ones until they surface or are swept.
        self._ranks: dict[Node, tuple[float, float, int, Node]] = {}
        self._heap: list[tuple[float, float, int, Node]] = []
        self._round = 0.0
        self._serials = count()
        # Under equal weights, idle nodes wait here without a rank, which keeps the heap small.
        self._idle: deque[Node] = deque()

    def pick(self, key: Key | None = None) -> Node:
        heap, ranks = self._heap, self._ranks
        if self._idle:
            node = self._idle.popleft()
        else:
            while (rank := heappop(heap)) is not ranks.get(rank[3]):
                pass
            _, due, _, node = rank
            if due > self._round:
                self._round = due
        self._active[node] = active = self._active.get(node, 0) + 1
        weight = self._weights[node]
        ranks[node] = rank = (active / weight, self._round + 1 / weight, next(self._serials), node)
        heappush(heap, rank)
        return node

    def _pick_other(self, key: Key | None, tried: Container[Node]) -> Node:
        idle, aside = self._idle, []
        other = next((node for node in idle if node not in tried), None)
        if other is not None:
            idle.remove(other)
        self._idle = deque([] if other is None else [other])
        while other is None and (
            (top := self._heap[0])[3] in tried or top is not self._ranks.get(top[3])
        ):
            aside.append(heappop(self._heap))
        node, self._idle = self.pick(key), idle
        for rank in aside:
            heappush(self._heap, rank)
        return node

    def release(self, node: Node) -> None:
        _Counting.release(self, node)
        ranks, active = self._ranks, self._active.get(node, 0)
        if (rank := ranks.get(node)) is None:
            return
        if active or not self._even:
            ranks[node] = rank = (active / self._weights[node], rank[1], rank[2], node)
            heappush(self._heap, rank)
        else:
            del ranks[node]
            self._idle.append(node)
        if len(self._heap) > 2 * len(ranks) + 16:
            self._sweep()

    def _sweep(self) -> None:
        self._heap = list(self._ranks.values())
        heapify(self._heap)

    def _rebuild(self, previous: list[Node]) -> None:
        old, self._ranks = self._ranks, {}
        for node, weight in self._weights.items():
            due, serial = old[node][1:3] if node in old else (self._round, next(self._serials))
            self._ranks[node] = (self._active.get(node, 0) / weight, due, serial, node)
        in_turn = dict.fromkeys([*self._idle, *self._nodes] if self._even else ())
        self._idle = deque(n for n in in_turn if n in self._weights and n not in self._active)
        for node in self._idle:
            del self._ranks[node]
        self._sweep()


class PowerOfChoices(RandomChoice[Node], _Counting[Node]):
    """Samples `choices` nodes by weight and picks the one with the fewest requests per weight.

    Samples are `distinct`, as under nginx's `random two`, or else drawn with replacement.
    Not thread-safe.
    """

    def __init__(
        self,
        choices: int = 2,
        *,
        distinct: bool = True,
        random: Callable[[], float] = random.random,
    ) -> None:
        super().__init__(random=random)
        self._choices = whole("choices", choices)
        self._distinct = distinct

    def pick(self, key: Key | None = None) -> Node:
        nodes, active = self._nodes, self._active
        size = len(nodes)
        if self._choices == 2 and self._even and size > 1:
            first = floor(self._random() * size)
            if self._distinct:
                second = first - 1 - floor(self._random() * (size - 1))
            else:
                second = floor(self._random() * size)
            node = nodes[first]
            if node in active and active.get(nodes[second], 0) < active[node]:
                node = nodes[second]
        else:
            node = min(self._sample(), key=self._load)
        active[node] = active.get(node, 0) + 1
        return node

    def _load(self, node: Node) -> float:
        return self._active.get(node, 0) / self._weights[node]

    def _pick_other(self, key: Key | None, tried: Container[Node]) -> Node:
        sample: list[Node] = []

        def is_left(node: Node) -> bool:
            return node not in tried and not (self._distinct and node in sample)

        for _ in range(self._choices):
            sample += self._draw(is_left)
        node = min(sample, key=self._load)
        self._active[node] = self._active.get(node, 0) + 1
        return node

    def _draw(self, is_left: Callable[[Node], bool]) -> list[Node]:
        """One by weight, if any is left. Only where few are must all nodes be visited."""
        for _ in range(_REPICKS):
            if is_left(node := RandomChoice.pick(self)):
                return [node]
        if not (left := list(filter(is_left, self._nodes))):
            return []
        edges = list(accumulate(self._weights[node] for node in left))
        return [left[bisect_right(edges, self._random() * edges[-1], 0, len(left) - 1)]]

    def _sample(self) -> list[Node]:
        edges, remaining = self._edges, self._edges[-1]
        sample = []
        taken: list[int] = []
        for _ in range(min(self._choices, len(self._nodes)) if self._distinct else self._choices):
            point = self._random() * remaining
            for index in taken:
                if point >= edges[index]:
                    point += edges[index + 1] - edges[index]
            index = self._index_at(point)
            sample.append(self._nodes[index])
            if self._distinct:
                insort(taken, index)
                remaining -= edges[index + 1] - edges[index]
        return sample


class StickyHash(Balancer[Node]):
    """Sends a key to the same node for as long as that node stays. Not thread-safe.

    A node has `vnodes` × weight points on a hash ring. A node that is itself a valid key is
    placed by its value, so that separate balancers agree; any other by when it was first seen.
    """

    def __init__(self, vnodes: int = 100) -> None:
        super().__init__()
        self._vnodes = whole("vnodes", vnodes)
        self._names: dict[Node, str] = {}
        self._sizes: dict[str, int] = {}
        self._circle = Circle({})
        self._owner = lru_cache(_KEYS_REMEMBERED)(self._look_up)

    def pick(self, key: Key | None = None) -> Node:
        if key is None:
            raise ValueError("sticky balancing needs a key")
        return self._owner(key)

    def _look_up(self, key: Key) -> Node:
        return self._by_name[self._circle.owner(stable_hash(key))]

    def _name(self, node: Node) -> str:
        if node not in self._names:
            try:
                self._names[node] = str(stable_hash(cast(Key, node)))
            except ValueError:
                self._names[node] = f"#{len(self._names)}"
        return self._names[node]

    def _rebuild(self, previous: list[Node]) -> None:
        self._owner.cache_clear()
        self._by_name: dict[str, Node] = {self._name(node): node for node in self._nodes}
        sizes = {self._names[n]: max(1, round(self._vnodes * w)) for n, w in self._weights.items()}
        gone, new = self._sizes.items() - sizes.items(), sizes.items() - self._sizes.items()
        self._sizes = sizes
        if len(gone) + len(new) > 16:
            self._circle = Circle({name: scatter(name, size) for name, size in sizes.items()})
            return
        for name, size in gone:
            self._circle.remove(name, scatter(name, size))
        for name, size in new:
            self._circle.add(name, scatter(name, size))
