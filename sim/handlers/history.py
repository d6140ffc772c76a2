"""Remembers enough of who wrote each key to show how an invariant came to be violated."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from sim.components.store.placement import partition_of
from sim.handlers.rows import BROKEN, UNMET
from sim.model.service import Reply

if TYPE_CHECKING:
    from sim.handlers.context import Context

_NOTES_OF_A_REQUEST = 16
_NOTES_OF_A_WRITE = 3
_MOST_KEYS = 50_000
_MOST_LINES = 10
_REFUSALS = {UNMET.status: "condition not met", BROKEN.status: "breaks a constraint"}


class Violation(NamedTuple):
    """What an invariant yields. The story of `keys` is shown for the first."""

    message: str
    keys: Iterable[Any] = ()
    amount: float = 1
    """How much it adds to the metric."""


Note = tuple[int, float, str, Any, Any, Reply]
"""An operation's order, when its handler learnt the result, its verb, key, partition and reply."""
_Account = tuple[int, str, list[Note]]
"""A request's number, its node, and a write followed by what led to it."""
_Story = tuple[bool, int, _Account, _Account | None]
"""Whether a key's last write raced, its version, its account, and that of the write before."""


class WriteHistory:
    """A key keeps its first race, a write based on a read that was out of date by then.

    Failing that it keeps its last two writes. Keys beyond `_MOST_KEYS` keep nothing.
    """

    def __init__(self) -> None:
        self._stories: dict[Hashable, _Story] = {}
        self._order = count()

    def note(self, context: Context, verb: str, key: Any, reply: Reply) -> None:
        notes, now = context._notes, context._instance.env.now
        notes.append((next(self._order), now, verb, key, partition_of(key), reply))
        if len(notes) > _NOTES_OF_A_REQUEST:
            del notes[0]

    def took_effect(self, context: Context, key: Hashable, version: int) -> None:
        raced, before, story = False, None, self._stories.get(key)
        if story:
            raced, overwritten, before, _ = story
            if raced:
                return
            for _, _, verb, noted, _, reply in reversed(context._notes):
                if noted == key and verb in ("get", "lock"):
                    raced = reply.version < overwritten != version
                    break
        elif len(self._stories) >= _MOST_KEYS:
            return
        partition, near = partition_of(key), []
        for note in reversed(context._notes):
            if note[4] == partition or note[2] == "commit":
                near.append(note)
                if len(near) == _NOTES_OF_A_WRITE:
                    break
        self._stories[key] = raced, version, (context.id, context._instance.node.name, near), before

    def forget(self) -> None:
        self._stories.clear()

    def tell(self, violation: Violation) -> list[str]:
        stories = [self._stories[key] for key in violation.keys if key in self._stories]
        lines: dict[int, str] = {}
        # Half a story misleads, so whole ones are told.
        for _, _, *accounts in sorted(stories, key=_precedence):
            more = lines | {n: line for each in accounts if each for n, line in _lines(each)}
            if len(more) > _MOST_LINES:
                break
            lines = more
        return [str(violation.message), *(lines[n] for n in sorted(lines))]


def _precedence(story: _Story) -> tuple[int, int]:
    """The first races, and then the last writes."""
    raced, _, (_, _, notes), _ = story
    return (0, notes[0][0]) if raced else (1, -notes[0][0])


def _lines(account: _Account) -> Iterator[tuple[int, str]]:
    request, node, notes = account
    for order, at, verb, key, _, reply in notes:
        result = _REFUSALS.get(reply.status) or reprlib.repr(reply.value)
        what = verb if verb == "commit" else f"{verb} {key!r} → {result}"
        yield order, f"{at:.6f}s  request {request} on {node}: {what}"
