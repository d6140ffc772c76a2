"""Remembers enough of who wrote each key to show how an invariant came to be violated."""

from __future__ import annotations

import reprlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import count
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from sim.model.handlers.rows import BROKEN, UNMET
from sim.model.service import Reply
from sim.model.store.placement import partition_of

if TYPE_CHECKING:
    from sim.model.handlers.context import Context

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


@dataclass(slots=True)
class Note:
    """An operation, at the time that its handler learnt the result."""

    order: int
    at: float
    request: int
    node: str
    verb: str
    key: Any
    partition: Any
    reply: Reply

    def __str__(self) -> str:
        result = _REFUSALS.get(self.reply.status) or reprlib.repr(self.reply.value)
        what = self.verb if self.verb == "commit" else f"{self.verb} {self.key!r} → {result}"
        return f"{self.at:.6f}s  request {self.request} on {self.node}: {what}"


@dataclass(slots=True)
class _Story:
    """A key's last write with what led to it, after the write before that."""

    version: int
    before: tuple[Note, ...]
    last: tuple[Note, ...]
    raced: bool


class Witness:
    """A key keeps its first race, a write based on a read that was out of date by then.

    Failing that it keeps its last two writes. Keys beyond `_MOST_KEYS` keep nothing.
    """

    def __init__(self) -> None:
        self._stories: dict[Hashable, _Story] = {}
        self._order = count()

    def note(self, context: Context, verb: str, key: Any, reply: Reply) -> None:
        if verb == "range":
            reply = Reply(value=reply.value[:7])
        site, order = context._site, next(self._order)
        note = Note(
            order, site.env.now, context.id, site.node.name, verb, key, partition_of(key), reply
        )
        context._notes = (*context._notes[1 - _NOTES_OF_A_REQUEST :], note)

    def took_effect(self, context: Context, key: Hashable, version: int) -> None:
        story = self._stories.get(key)
        if story.raced if story else len(self._stories) >= _MOST_KEYS:
            return
        partition, read, near = partition_of(key), inf, []
        for note in context._notes:
            if note.partition == partition or note.verb == "commit":
                near.append(note)
                if note.verb in ("get", "lock") and note.key == key:
                    read = note.reply.version
        raced = story is not None and read < story.version != version
        last = tuple(near[-_NOTES_OF_A_WRITE:])
        self._stories[key] = _Story(version, story.last if story else (), last, raced)

    def tell(self, violation: Violation) -> list[str]:
        stories = [self._stories[key] for key in violation.keys if key in self._stories]
        # Half a story misleads, so whole ones are told: the first races, then the last writes.
        stories.sort(key=lambda s: (0, s.last[-1].order) if s.raced else (1, -s.last[-1].order))
        notes: dict[int, Note] = {}
        for each in stories:
            more = notes | {note.order: note for note in (*each.before, *each.last)}
            if len(more) > _MOST_LINES:
                break
            notes = more
        return [str(violation.message), *(str(notes[n]) for n in sorted(notes))]
