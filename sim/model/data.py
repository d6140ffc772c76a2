"""What travels, as a request's payload, to the components that keep data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sim.model.service import Reply
from sim.recording.checker import LogicalWrite

UNWRITTEN = Reply()
"""A served read of a row that is as the store began with it."""

ABSENT = Reply(value=None)
"""A served read of a key that has never existed."""

Change = Callable[[Any], Any]
"""From a key's value to its next, or else to the `Reply` that refuses the write."""


@dataclass(slots=True, eq=False)
class Write:
    """One logical write. Its request ID is `logical`, or else the object itself.

    A served write's reply is what a read of the key would then give: its version and its value.
    """

    value: Any = None
    version: int | None = None
    """Set by a cache that acknowledges the write ahead of the store, which then keeps the newer."""
    change: Change | None = None
    logical: LogicalWrite | None = None
    """The checker's record. It is the same when a handler runs again and makes the write anew."""

    def applied_to(self, old: Any) -> Any:
        return self.change(old) if self.change else self.value
