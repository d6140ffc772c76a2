"""The tuple keys of a store, in order."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

TupleKey = tuple[Any, ...]


@dataclass(slots=True)
class Scan:
    """The payload of a range query. `after` and `before` are left out."""

    prefix: TupleKey
    after: TupleKey | None = None
    before: TupleKey | None = None
    limit: int | None = None
    reverse: bool = False


def _past(keys: list[TupleKey], beginning: TupleKey) -> int:
    return bisect_right(keys, beginning, key=itemgetter(slice(len(beginning))))


class Index:
    """Every key that any copy may hold. What a copy does hold is in its rows."""

    def __init__(self) -> None:
        self._tables: dict[str, list[TupleKey]] = {}

    def __iter__(self) -> Iterator[TupleKey]:
        for keys in self._tables.values():
            yield from keys

    def size(self, table: str) -> int:
        return len(self._tables.get(table, ()))

    def add(self, key: TupleKey) -> None:
        keys = self._tables.setdefault(key[0], [])
        place = bisect_left(keys, key)
        if place == len(keys) or keys[place] != key:
            keys.insert(place, key)

    def remove(self, key: TupleKey) -> None:
        keys = self._tables[key[0]]
        del keys[bisect_left(keys, key)]

    def within(self, scan: Scan) -> Iterator[TupleKey]:
        """In the scan's order, whatever its limit."""
        keys = self._tables.get(scan.prefix[0], [])
        first = _past(keys, scan.after) if scan.after else bisect_left(keys, scan.prefix)
        end = bisect_left(keys, scan.before) if scan.before else _past(keys, scan.prefix)
        places = range(first, end)
        return map(keys.__getitem__, places[::-1] if scan.reverse else places)
