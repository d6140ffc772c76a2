"""The log of request IDs that makes a store's writes idempotent."""

from collections import deque

from sim.kernel import Environment
from sim.model.data import Write
from sim.model.service import Reply


class OperationLog:
    def __init__(self, env: Environment) -> None:
        self._env = env
        self._rows: dict[object, Reply] = {}
        self._expiries: deque[tuple[float, object]] = deque()

    def find(self, write: Write) -> Reply | None:
        """The row that an earlier attempt made."""
        expiries = self._expiries
        while expiries and expiries[0][0] <= self._env.now:
            del self._rows[expiries.popleft()[1]]
        return self._rows.get(write.logical or write)

    def add(self, write: Write, row: Reply, keep: float) -> None:
        request_id = write.logical or write
        self._rows[request_id] = row
        self._expiries.append((self._env.now + keep, request_id))
