"""How a handler calls the components that its options name."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, ClassVar

from sim.kernel import Work
from sim.model.data import Change, Write
from sim.model.handlers.context import Code, Context, perform
from sim.model.handlers.errors import Conflict, Deadlock, Misuse, Unavailable, unavailable
from sim.model.handlers.rows import BROKEN, RAISED, UNMET
from sim.model.handlers.values import Body, Key, Response, detached
from sim.model.handlers.wire import Wire, addressed, send
from sim.model.service import FAILED, OK, Reply, Request, Service
from sim.model.store.index import Scan
from sim.model.store.locks import Txn
from sim.model.store.placement import partition_of
from sim.model.store.statements import Statement
from sim.scenario.handlers import Connection


class _Connected(Connection):
    __slots__ = ("_context", "_wire")

    def __init__(self, context: Context, wire: Wire) -> None:
        self._context = context
        self._wire = wire

    def _ordinal(self, what: Hashable, step: int = 1) -> int:
        """Tells a handler's second write of a key from a retry of its first."""
        sent = self._context._sent = self._context._sent or {}
        before = sent.get(slot := (self._wire, what), 0)
        sent[slot] = before + step
        return before

    async def _send(self, value: Any) -> Reply:
        key, body = self._context._request.key, Body(detached(value))
        reply: Reply = await perform(send, (self._wire.calls[0], key, body, self._ordinal(None)))
        if not reply.ok:
            raise unavailable(reply)
        return reply


class Endpoint(_Connected):
    """Any endpoint of any component, written as `payments.charge`."""

    __slots__ = ()

    async def call(self, body: Any = None) -> Response:
        """The call keeps the request's key. A reply that is not served raises `Unavailable`."""
        reply = await self._send(body)
        self._context._promises += reply.promises
        return Response(reply.status, detached(reply.value))


class Queue(_Connected):
    """A message queue."""

    __slots__ = ()
    endpoints = ("publish",)

    async def publish(self, body: Any = None) -> None:
        """Returns once the queue has the message. Its consumer sees `body` as `ctx.body`."""
        await self._send(body)


class Reader(_Connected):
    """A store, a table or a cache that the handler only reads."""

    __slots__ = ()
    endpoints: ClassVar[tuple[str, ...]] = ("read",)
    keeps_data = True

    async def get(self, key: Key) -> Any:
        """A copy of the key's value, or None."""
        wire = self._wire
        if type(key) is not int:
            wire.data.tables.check(key)
        reply = await perform(send, (wire.calls[0], key, None, 0))
        if not reply.ok:
            raise unavailable(reply)
        if wire.witness:
            wire.witness.note(self._context, "get", key, reply)
        return detached(reply.value)

    async def range(
        self,
        prefix: tuple[Any, ...],
        *,
        after: tuple[Any, ...] | None = None,
        before: tuple[Any, ...] | None = None,
        limit: int | None = None,
        reverse: bool = False,
    ) -> list[tuple[Any, Any]]:
        """The keys that begin with `prefix`, in order, with their values.

        `after` and `before` are keys or the beginnings of keys, and are themselves left out.
        """
        wire, store = self._wire, self._wire.store
        for bound in (prefix, *filter(None, (after, before))):
            wire.data.tables.check(bound, whole=False)
            if bound[: len(prefix)] != prefix:
                raise Misuse(f"the bound {bound!r} must begin with the prefix {prefix!r}")
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise Misuse(f"limit must be a whole number, not {limit!r}")
        if store.settings.per_row is None:
            raise Misuse(f'a range costs work for each row. Give "{store.name}" per_row: 2us or so')
        if len(prefix) < 2 and store.is_sharded:
            raise Misuse(
                f'"{store.name}" has several shards, so a range stays within one partition key,'
                f" such as ({prefix[0]!r}, 7)"
            )
        reply = await self._scan(Scan(prefix, after, before, limit, reverse))
        if wire.witness:
            wire.witness.note(self._context, "range", prefix, reply)
        return [(key, detached(value)) for key, value in reply.value]

    async def _scan(self, scan: Scan) -> Reply:
        reply: Reply = await perform(send, (self._wire.scans, scan.prefix, scan, 0))
        if not reply.ok:
            raise unavailable(reply)
        return reply


class _Writer(Reader):
    """Each write is atomic. One that breaks a constraint raises `Conflict`."""

    __slots__ = ()

    async def put(self, key: Key, value: Any) -> None:
        """Set a key, whatever it holds."""
        await self._write("put", key, detached(value), None)

    async def delete(self, key: Key) -> None:
        """The same as putting None."""
        await self._write("delete", key, None, None)

    async def insert(self, key: Key, value: Any) -> bool:
        """Set a key unless it exists, and say whether it was set."""
        return await self._swap("insert", key, None, value)

    async def put_if(self, key: Key, value: Any, *, expected: Any) -> bool:
        """Set a key only if its value equals `expected`, and say whether it was set."""
        return await self._swap("put_if", key, detached(expected), value)

    async def increment(self, key: Key, by: float = 1) -> Any:
        """Add to a number, which is 0 if the key is absent, and give the sum."""
        reply = await self._write("increment", key, None, lambda old: (old or 0) + by)
        return reply.value

    async def _swap(self, verb: str, key: Key, expected: Any, value: Any) -> bool:
        new = detached(value)
        reply = await self._write(verb, key, None, lambda old: new if old == expected else UNMET)
        return reply.status != UNMET.status

    async def _write(
        self, verb: str, key: Key, value: Any, update: Callable[[Any], Any] | None
    ) -> Reply:
        wire, data = self._wire, self._wire.data
        data.tables.check(key)
        change = data.change(key, value, update)
        reply = await self._deliver(key, value, change)
        if wire.witness:
            wire.witness.note(self._context, verb, key, reply)
            if reply.version:
                wire.witness.took_effect(self._context, key, reply.version)
        if reply.status == BROKEN.status:
            raise Conflict(f"{verb} of {key!r} breaks a constraint")
        if reply.status == RAISED:
            raise reply.value
        return reply

    def _deliver(self, key: Key, value: Any, change: Change | None) -> Code[Reply]:
        raise NotImplementedError


class Store(_Writer):
    """A store, a table or a cache that the handler reads and writes."""

    __slots__ = ()
    endpoints = ("read", "write")

    def transaction(self) -> Transaction:
        """For `async with`: commits at the end of the block, or rolls back on an exception."""
        return Transaction(self._context, self._wire)

    async def _deliver(self, key: Key, value: Any, change: Change | None) -> Reply:
        if change and (obstacle := self._wire.reorders_writes):
            raise Misuse(
                "a conditional write, an increment or a constraint is decided at the key's one"
                f" primary, which rules out {obstacle}"
            )
        ordinal = self._ordinal(key)
        write = Write(value, None, change)
        reply: Reply = await perform(send, (self._wire.calls[1], key, write, ordinal))
        if not reply.ok:
            raise unavailable(reply)
        if reply.status >= 400:
            self._ordinal(key, -1)
        return reply


class Transaction(_Writer):
    """Read committed. Each write locks its row until the end, and so does `get(lock=True)`."""

    __slots__ = ("_busy", "_ended", "_first_key", "_locks", "_txn")

    def __init__(self, context: Context, wire: Wire) -> None:
        super().__init__(context, wire)
        self._locks = wire.store.locks
        self._txn = Txn(wire.site.node)
        self._first_key: Any = None
        self._busy = False
        self._ended = True

    async def __aenter__(self) -> Transaction:
        if pool := self._wire.pool:
            reply = await perform(self._wire.take_connection, pool)
            if not reply.ok:
                raise unavailable(reply)
        self._ended = self._first_key is not None
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if not (self._context._dead or self._ended or self._first_key is None):
                await (self._commit() if error is None else self.rollback())
        finally:
            self._ended = True
            if self._wire.pool and not self._context._dead:
                self._wire.pool.release()

    async def get(self, key: Key, *, lock: bool = False) -> Any:
        """With `lock` it is SELECT FOR UPDATE, except that an absent key can be locked too."""
        wire, statement = self._wire, Statement(self._txn, "lock" if lock else "get")
        wire.data.tables.check(key)
        reply = await self._execute(wire.watched_statements, statement, key)
        if wire.witness:
            wire.witness.note(self._context, statement.verb, key, reply)
        return detached(reply.value)

    async def rollback(self) -> None:
        """Undo the writes and release the locks. The block can do no more with the store."""
        txn, self._ended = self._txn, True
        if self._first_key is not None and not txn.abandoned:
            message = self._wire.statements, self._first_key, Statement(txn, "rollback"), 0
            await perform(send, message)
            self._locks.abandon(txn)

    async def _commit(self) -> None:
        txn, wire = self._txn, self._wire
        service = wire.site.node.detach(self._committing)
        await self._execute(service, Statement(txn, "commit"), self._first_key)
        if wire.witness and txn.rows:
            wire.witness.note(self._context, "commit", None, OK)
            for key, row in txn.rows.items():
                wire.witness.took_effect(self._context, key, row.version)

    def _committing(self, request: Request) -> Work[Reply]:
        """The checker sees a commit as one write of each key."""
        wire, txn, audit = self._wire, self._txn, self._wire.site.world.audit
        for key, write in txn.writes.items():
            twin = addressed(request, key, write, self._ordinal(key))
            txn.writes[key] = audit.begin_write(wire.name, wire.path, twin)
        reply = yield from wire.statements(request)
        for key, write in txn.writes.items():
            audit.end_write(write, txn.rows[key] if reply.ok and txn.rows else FAILED)
        return reply

    def _deliver(self, key: Key, value: Any, change: Change | None) -> Code[Reply]:
        statement = Statement(self._txn, "write", Write(value, None, change))
        return self._execute(self._wire.statements, statement, key)

    async def _scan(self, scan: Scan) -> Reply:
        statement = Statement(self._txn, "scan", scan=scan)
        return await self._execute(self._wire.statements, statement, scan.prefix)

    async def _execute(self, service: Service, statement: Statement, key: Any) -> Reply:
        """Any statement that is not served ends the transaction."""
        txn = self._txn
        self._check(key)
        if txn.abandoned:
            raise Unavailable
        self._busy = True
        reply: Reply = await perform(send, (service, key, statement, 0))
        self._busy = False
        if not reply.ok or txn.deadlocked:
            self._locks.abandon(txn)
            raise Deadlock if reply.ok else unavailable(reply)
        return reply

    def _check(self, key: Any) -> None:
        store = self._wire.store
        if self._ended:
            raise Misuse("a transaction works inside its `async with`, until it is rolled back")
        if self._busy:
            raise Misuse("a transaction runs one statement at a time")
        if store.settings.salt:
            raise Misuse(f'"{store.name}" has salted keys, which a transaction cannot lock')
        if self._first_key is None:
            self._first_key = key
        elif store.is_sharded and partition_of(key) != partition_of(self._first_key):
            raise Misuse(
                f'"{store.name}" has several shards, so a transaction stays within one partition'
                f" key, the part after the table's name. {self._first_key!r} and {key!r} do not"
            )
