"""Keys and values, as they pass between a handler and a component."""

from copy import deepcopy
from dataclasses import dataclass
from operator import ne
from typing import Any, NamedTuple

from sim.handlers.errors import Misuse

Key = int | str | tuple[Any, ...]
"""A tuple is a table's name, a partition key and any further parts, by which rows are sorted."""

_PLAIN_KEYS = (int, str)
_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


class Response(NamedTuple):
    """Below 500 a request counts as served, except for 429 (rejected) and 408 (timed out)."""

    status: int = 200
    value: Any = None


@dataclass(slots=True)
class Body:
    """The payload of a call or a message that a handler sends."""

    value: Any


def detached(value: Any) -> Any:
    """A copy that shares nothing mutable with `value`, as if it had crossed a network."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is tuple or kind is list:
        for each in value:
            if type(each) not in _IMMUTABLE:
                return kind(
                    [each if type(each) in _IMMUTABLE else detached(each) for each in value]
                )
        return value[:]
    if kind is dict:
        return {key: detached(each) for key, each in value.items()}
    return deepcopy(value)


def detached_rows(rows: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """Keys need no copy."""
    return [row if type(row[1]) in _IMMUTABLE else (row[0], detached(row[1])) for row in rows]


class Tables:
    """A table's keys all have the same types, so that they can be sorted."""

    def __init__(self) -> None:
        self._types: dict[str, list[type]] = {}
        self._shapes: set[tuple[Any, ...]] = set()
        """Those that have passed: whether whole, the table, and the type of each part."""

    def check(self, key: Any, whole: bool = True) -> None:
        """`whole` is false for the beginning of a key."""
        if type(key) is tuple:
            if (shape := (whole, key[:1], *map(type, key))) not in self._shapes:
                self._check_types(key, whole)
                if key[0] in self._types:
                    self._shapes.add(shape)
            if float in shape and any(map(ne, key, key)):
                raise Misuse(f"the key {key!r} has no place in the order of its table")
        elif type(key) not in _PLAIN_KEYS or not whole:
            wanted = "an int, a str or a tuple" if whole else "a tuple"
            raise Misuse(f"this key must be {wanted}, not {key!r}")

    def _check_types(self, key: tuple[Any, ...], whole: bool) -> None:
        types = [*map(type, key)]
        if types[:1] != [str] or len(key) < 1 + whole or not set(types) <= {int, str, float}:
            raise Misuse(
                'a tuple key is a table\'s name and then ints, strs or floats, such as ("stock", 7)'
                f", not {key!r}"
            )
        if types[1:2] == [float]:
            raise Misuse(f"the partition key of {key!r} must be an int or a str")
        known = self._types.setdefault(key[0], types) if whole else self._types.get(key[0], types)
        if types != (known if whole else known[: len(types)]):
            names = ", ".join(each.__name__ for each in known[1:])
            raise Misuse(f"the keys of {key[0]!r} are ({key[0]!r}, {names}), unlike {key!r}")
