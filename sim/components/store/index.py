"""The tuple keys of a store, in order."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from heapq import merge
from math import inf, nextafter
from sys import maxsize
from typing import Any

from sortedcontainers import SortedList  # type: ignore[import-untyped]

TupleKey = tuple[Any, ...]


class Scan:
    """The payload of a range query. `after` and `before` are left out."""

    def __init__(
        self,
        prefix: TupleKey,
        after: TupleKey | None = None,
        before: TupleKey | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> None:
        self.prefix = prefix
        self.first = _past(after) if after else prefix
        self.end = before or _past(prefix)
        self.limit = maxsize if limit is None else min(limit, maxsize)
        self.reverse = reverse


def _past(beginning: TupleKey) -> TupleKey:
    """The least tuple that is above all those with this beginning."""
    last = beginning[-1]
    if type(last) is not float:
        return (*beginning[:-1], last + ("\0" if type(last) is str else 1))
    return (*beginning[:-1], nextafter(last, inf)) if last < inf else _past(beginning[:-1])


class _SortedKeys:
    """New keys are sorted only when the order is asked for, which for many tables is never."""

    def __init__(self) -> None:
        self.keys: set[TupleKey] = set()
        self.unsorted: list[TupleKey] = []
        self._sorted = SortedList()

    def in_order(self) -> Any:
        if self.unsorted:
            self._sorted.update(self.unsorted)
            self.unsorted.clear()
        return self._sorted


class KeyIndex:
    """Every key that any replica may hold. What a replica does hold is in its rows."""

    def __init__(self) -> None:
        self._tables: dict[str, _SortedKeys] = defaultdict(_SortedKeys)

    def __iter__(self) -> Iterator[TupleKey]:
        for table in self._tables.values():
            yield from table.in_order()

    def size(self, table: str) -> int:
        return len(self._tables[table].keys) if table in self._tables else 0

    def add(self, key: TupleKey) -> None:
        table = self._tables[key[0]]
        if key not in table.keys:
            table.keys.add(key)
            table.unsorted.append(key)

    def remove(self, key: TupleKey) -> None:
        table = self._tables[key[0]]
        table.keys.remove(key)
        table.in_order().remove(key)

    def within(self, scan: Scan, others: Collection[Any] = ()) -> Iterator[TupleKey]:
        """In the scan's order and whatever its limit, with those of `others` that it covers."""
        keys: Iterator[TupleKey] = iter(())
        first, end = scan.first, scan.end
        if table := self._tables.get(scan.prefix[0]):
            keys = table.in_order().irange(first, end, (True, False), scan.reverse)
        if not others:
            return keys
        more = [
            key
            for key in others
            if type(key) is tuple and first <= key < end and not (table and key in table.keys)
        ]
        return merge(keys, sorted(more, reverse=scan.reverse), reverse=scan.reverse)
