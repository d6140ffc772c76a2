"""A store's data as handlers know it: its tables, its constraints and its rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from sim.components.store.index import Scan
from sim.components.store.sharded import ShardedStore
from sim.handlers.errors import Misuse
from sim.handlers.values import Key, Tables, detached
from sim.model.data import Change
from sim.model.service import Reply

Allows = Callable[[Any], bool]

UNMET = Reply(status=412)
"""A conditional write found another value."""
BROKEN = Reply(status=409)
"""A write would have broken a constraint."""


class Data:
    """`store` is None behind a cache whose origin is an app."""

    def __init__(self, store: ShardedStore[Any] | None) -> None:
        self.store = store
        self.tables = Tables()
        self.constraints: dict[Any, list[Allows]] = {}

    def change(self, key: Key, value: Any, update: Change | None) -> Change | None:
        """What the store must work out as it commits, if anything."""
        constraints = self.constraints.get(key[0] if type(key) is tuple else key, ())
        return partial(_changed, value, update, constraints) if update or constraints else None


def _changed(value: Any, update: Change | None, constraints: Iterable[Allows], old: Any) -> Any:
    try:
        new = update(old) if update else value
        if new is not None and new is not UNMET:
            for allows in constraints:
                if not allows(detached(new)):
                    return BROKEN
        return new
    except Exception as error:
        return Reply(status=400, value=error)  # For the handler to raise.


class Rows:
    """A store, as a setup fills it or an invariant inspects it. Nothing here takes time."""

    def __init__(self, data: Data, writable: bool) -> None:
        assert data.store is not None
        self._data = data
        self._store = data.store
        self._writable = writable

    def get(self, key: Key) -> Any:
        """The committed value, or None."""
        self._data.tables.check(key)
        return detached(self._store.newest_row(key).value)

    def range(self, prefix: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
        """The keys that begin with `prefix`, on all shards and in order, with their values."""
        self._data.tables.check(prefix, whole=False)
        for key in list(self._store.index.within(Scan(prefix))):
            if (value := self._store.newest_row(key).value) is not None:
                yield key, detached(value)

    def put(self, key: Key, value: Any) -> None:
        """Give every copy a row to start with."""
        self._check_writable()
        self._data.tables.check(key)
        self._store.load(key, detached(value))

    def constrain(self, table: str, allows: Allows) -> None:
        """Refuse any write that would leave a row of `table` with a value that is not allowed."""
        self._check_writable()
        self._data.constraints.setdefault(table, []).append(allows)

    def _check_writable(self) -> None:
        if not self._writable:
            raise Misuse("an invariant can only read the store")
