"""Schemes that assign keys to nodes."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import md5, shake_128
from struct import Struct, unpack
from typing import Any

from ._checks import whole
from .hashing import Key, jump_hash, mixed, stable_hash

_NO_NODES = "there are no nodes to hold the key"
_MD5 = md5(usedforsecurity=False)  # copying this is quicker than making a new one
_four_words: Callable[[bytes], tuple[int, ...]] = Struct("<4I").unpack


class Sharding(ABC):
    """Assigns each key to one of a changing set of named nodes.

    Look-ups are thread-safe while no thread adds or removes a node.
    """

    def __init__(self, nodes: Iterable[str] = ()) -> None:
        if isinstance(nodes, str):
            raise ValueError(f"nodes must be a list of names, not the one string {nodes!r}")
        self._members: dict[str, None] = {}
        for node in nodes:
            self._enrol(node)

    @property
    def nodes(self) -> tuple[str, ...]:
        """The nodes, in the order in which they were added."""
        return tuple(self._members)

    def add(self, node: str) -> None:
        """Add a node that is not yet a member."""
        self._enrol(node)
        self._place(node)

    def remove(self, node: str) -> None:
        """Remove a member."""
        if node not in self._members:
            raise ValueError(f"there is no node {node!r}")
        del self._members[node]
        self._displace(node)

    @abstractmethod
    def get_node(self, key: Key) -> str:
        """Return the owner of `key`."""

    def get_nodes(self, key: Key, count: int) -> list[str]:
        """Return the owner and the next distinct nodes: `count` in all, or every node if fewer."""
        whole("count", count)
        if not self._members:
            raise ValueError(_NO_NODES)
        return self._preferred(key, min(count, len(self._members)))

    @property
    def hashes_in_bulk(self) -> bool:
        """Whether `owners` is many times faster than `get_node`.

        Never of a further subclass, which may place keys in a way of its own.
        """
        return False

    def owners(self, keys: Any) -> Iterable[str]:
        """`get_node` for each key in a NumPy array of unsigned 64-bit integers."""
        if not self._members:
            raise ValueError(_NO_NODES)
        return self._in_bulk(keys) if self.hashes_in_bulk else map(self.get_node, keys.tolist())

    def _in_bulk(self, keys: Any) -> Iterable[str]:
        raise NotImplementedError

    def _enrol(self, node: str) -> None:
        if not isinstance(node, str):
            raise ValueError(f"a node's name must be a string, not {node!r}")
        if node in self._members:
            raise ValueError(f"there is already a node {node!r}")
        self._members[node] = None

    @abstractmethod
    def _place(self, node: str) -> None:
        """Give a new member its keys."""

    @abstractmethod
    def _displace(self, node: str) -> None:
        """Hand on the keys of a former member."""

    @abstractmethod
    def _preferred(self, key: Key, count: int) -> list[str]:
        """Like `get_nodes`, for a count from 1 to the number of nodes."""


class Circle:
    """Named sets of points on a circle. Where points coincide, the lowest name comes first."""

    def __init__(self, points_by_name: Mapping[str, Sequence[int]]) -> None:
        points: list[int] = []
        names: list[str] = []
        for name, own in sorted(points_by_name.items()):
            points += own
            names += [name] * len(own)
        order = sorted(range(len(points)), key=points.__getitem__)
        self.points = [points[i] for i in order]
        self.names = [names[i] for i in order]

    def add(self, name: str, points: Iterable[int]) -> None:
        for point in points:
            first, end = bisect_left(self.points, point), bisect_right(self.points, point)
            position = bisect_left(self.names, name, first, end)
            self.points.insert(position, point)
            self.names.insert(position, name)

    def remove(self, name: str, points: Iterable[int]) -> None:
        for point in points:
            position = self.names.index(name, bisect_left(self.points, point))
            del self.points[position], self.names[position]

    def owner(self, point: int) -> str:
        """The name of the first point at or after `point`."""
        if not self.names:
            raise ValueError(_NO_NODES)
        return self.names[bisect_left(self.points, point) % len(self.names)]


def scatter(name: str, count: int) -> tuple[int, ...]:
    """Return `count` 64-bit points that depend only on `name`."""
    return unpack(f"<{count}Q", shake_128(name.encode()).digest(8 * count))


def _ketama_hash(key: Key) -> int:
    if isinstance(key, str):
        key = key.encode()
    elif hasattr(key, "__index__"):
        key = str(key).encode()
    elif not isinstance(key, bytes):
        key = stable_hash(key).to_bytes(8)
    digest = _MD5.copy()
    digest.update(key)
    return _four_words(digest.digest())[0]


class ConsistentHashRing(Sharding):
    """A key belongs to the next of the points on a ring, where each node has `vnodes`.

    With `ketama`, nodes named "host:port" and string keys are placed as memcached's ketama
    clients place them, on 160 points whatever `vnodes` is.
    Look-ups are thread-safe while no thread adds or removes a node.
    """

    def __init__(
        self, nodes: Iterable[str] = (), vnodes: int = 100, *, ketama: bool = False
    ) -> None:
        super().__init__(nodes)
        self._vnodes = whole("vnodes", vnodes)
        self._ketama = ketama
        self._hash = _ketama_hash if ketama else stable_hash
        self._circle = Circle({node: self._points(node) for node in self._members})

    def get_node(self, key: Key) -> str:
        return self._circle.owner(self._hash(key))

    @property
    def hashes_in_bulk(self) -> bool:
        return type(self) is ConsistentHashRing and not self._ketama

    def _in_bulk(self, keys: Any) -> Iterable[str]:
        import numpy as np

        points, names = np.array(self._circle.points, np.uint64), self._circle.names
        return map([*names, names[0]].__getitem__, points.searchsorted(mixed(keys)).tolist())

    def _points(self, node: str) -> Sequence[int]:
        if self._ketama:
            hashes = (md5(f"{node}-{i}".encode(), usedforsecurity=False) for i in range(40))
            return [point for each in hashes for point in _four_words(each.digest())]
        return scatter(node, self._vnodes)

    def _place(self, node: str) -> None:
        self._circle.add(node, self._points(node))

    def _displace(self, node: str) -> None:
        self._circle.remove(node, self._points(node))

    def _preferred(self, key: Key, count: int) -> list[str]:
        names = self._circle.names
        position = bisect_left(self._circle.points, self._hash(key))
        found: dict[str, None] = {}
        while len(found) < count:
            found[names[position % len(names)]] = None
            position += 1
        return list(found)


class _Slotted(Sharding):
    """Nodes stand in a row. A key picks a slot, and its replicas take the following ones."""

    def __init__(self, nodes: Iterable[str] = ()) -> None:
        super().__init__(nodes)
        self._row = list(self._members)

    def get_node(self, key: Key) -> str:
        if not self._row:
            raise ValueError(_NO_NODES)
        return self._row[self._slot(key)]

    @abstractmethod
    def _slot(self, key: Key) -> int: ...

    def _place(self, node: str) -> None:
        self._row.append(node)

    def _displace(self, node: str) -> None:
        self._row.remove(node)

    def _preferred(self, key: Key, count: int) -> list[str]:
        slot = self._slot(key)
        found = self._row[slot : slot + count]
        return found + self._row[: count - len(found)]


class ModuloSharding(_Slotted):
    """A key belongs to node number hash mod N, so most keys move when N changes.

    Look-ups are thread-safe while no thread adds or removes a node.
    """

    @property
    def hashes_in_bulk(self) -> bool:
        return type(self) is ModuloSharding

    def _slot(self, key: Key) -> int:
        return stable_hash(key) % len(self._row)

    def _in_bulk(self, keys: Any) -> Iterable[str]:
        return map(self._row.__getitem__, (mixed(keys) % len(self._row)).tolist())


class JumpSharding(_Slotted):
    """Jump consistent hashing: even shares, and the fewest moves at the end of the row.

    Removing any node but the last puts the last in its slot, which moves the keys of both.
    Look-ups are thread-safe while no thread adds or removes a node.
    """

    def _slot(self, key: Key) -> int:
        return jump_hash(stable_hash(key), len(self._row))

    def _displace(self, node: str) -> None:
        self._row[self._row.index(node)] = self._row[-1]
        self._row.pop()


class RangeSharding(_Slotted):
    """Each node holds a contiguous range of the integers 0..size-1, all even at first.

    A new node takes the upper half of the widest range, and a removed node's range joins its
    narrower neighbour. Look-ups are thread-safe while no thread adds or removes a node.
    """

    def __init__(self, nodes: Iterable[str] = (), *, size: int) -> None:
        super().__init__(nodes)
        self._size = whole("size", size)
        self._starts = [slot * size // len(self._row) for slot in range(len(self._row))]

    def _slot(self, key: Key) -> int:
        if not (isinstance(key, int) and 0 <= key < self._size):
            raise ValueError(
                f"range sharding needs an integer key from 0 to {self._size - 1}, not {key!r}"
            )
        return bisect_right(self._starts, key) - 1

    def _width(self, slot: int) -> int:
        end = self._starts[slot + 1] if slot + 1 < len(self._starts) else self._size
        return end - self._starts[slot]

    def _place(self, node: str) -> None:
        if not self._row:
            self._row, self._starts = [node], [0]
            return
        widest = max(range(len(self._row)), key=self._width)
        self._starts.insert(widest + 1, self._starts[widest] + (self._width(widest) + 1) // 2)
        self._row.insert(widest + 1, node)

    def _displace(self, node: str) -> None:
        slot = self._row.index(node)
        neighbours = [other for other in (slot - 1, slot + 1) if 0 <= other < len(self._row)]
        successor = min(neighbours, key=self._width, default=slot)
        del self._row[slot], self._starts[max(slot, successor)]


_LANE = 10  # bytes: room for a 48-bit seed times a 30-bit hash
_SCORE = 4  # where the low 48 bits start in a big-endian lane
_LOW_BYTES = bytes(range(248))


class RendezvousSharding(Sharding):
    """Every node scores the key and the highest wins: even shares, and the fewest moves.

    Look-ups are thread-safe while no thread adds or removes a node.
    """

    # A score is the node's seed times the key's hash, modulo 2**48. The seeds lie side by side in
    # one long integer, so that one multiplication scores all nodes with no Python loop.

    def __init__(self, nodes: Iterable[str] = ()) -> None:
        super().__init__(nodes)
        self._lanes = {node: self._lane(node) for node in self._members}
        self._pack()

    def get_node(self, key: Key) -> str:
        if not self._row:
            raise ValueError(_NO_NODES)
        products = self._products(key)
        leading = products[_SCORE::_LANE]
        highest = max(leading.translate(None, _LOW_BYTES) or leading)
        winner, best = 0, b""
        slot = leading.find(highest)
        while slot >= 0:
            score = products[slot * _LANE + _SCORE : (slot + 1) * _LANE]
            if score > best:
                winner, best = slot, score
            slot = leading.find(highest, slot + 1)
        return self._row[winner]

    def _preferred(self, key: Key, count: int) -> list[str]:
        products = self._products(key)
        leading = products[_SCORE::_LANE]
        high = leading.translate(None, _LOW_BYTES)
        scores = []
        for byte in set(sorted(high if len(high) >= count else leading)[-count:]):
            slot = -1
            while (slot := leading.find(byte, slot + 1)) >= 0:
                scores.append((products[slot * _LANE + _SCORE : (slot + 1) * _LANE], -slot))
        return [self._row[-negated] for _, negated in sorted(scores, reverse=True)[:count]]

    def _products(self, key: Key) -> bytes:
        return (self._seeds * (stable_hash(key) >> 34 | 1)).to_bytes(_LANE * len(self._row))

    @staticmethod
    def _lane(node: str) -> bytes:
        return (stable_hash(node) >> 16 | 1).to_bytes(_LANE)

    def _place(self, node: str) -> None:
        self._lanes[node] = self._lane(node)
        self._pack()

    def _displace(self, node: str) -> None:
        del self._lanes[node]
        self._pack()

    def _pack(self) -> None:
        self._row = list(self._lanes)
        self._seeds = int.from_bytes(b"".join(self._lanes.values()))
