"""The metrics that a handler declares and feeds."""

from collections.abc import Callable
from typing import Generic, TypeVar

from sim.model.handlers.errors import Misuse
from sim.recording.recorder import Level
from sim.scenario.handlers import own_series

T = TypeVar("T")


class Gauges(dict[tuple[str, str], T], Generic[T]):
    """Those of one kind, by scope and name. `kind` is the keyword that declares them."""

    def __init__(self, kind: str, declared: tuple[str, ...], make: Callable[[str, str], T]) -> None:
        self._kind = kind
        self._declared = declared
        self._make = make

    def __missing__(self, place: tuple[str, str]) -> T:
        scope, name = place
        if name not in self._declared:
            raise Misuse(
                f"to feed {name!r}, declare it: @sim.handler(..., {self._kind}=[{name!r}])"
            )
        self[place] = self._make(scope, own_series(name))
        return self[place]


class Holding:
    """Adds one to a level for as long as a `with` block runs."""

    def __init__(self, level: Level) -> None:
        self._level = level

    def __enter__(self) -> None:
        self._level.add(1)

    def __exit__(self, *error: object) -> None:
        self._level.add(-1)
