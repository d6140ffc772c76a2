"""Meeting rooms. Times are quarter-hours, and a booking includes its start but not its end."""

from collections.abc import Iterator
from typing import Any, Literal

import sim

DAY, LONGEST = 40, 8
REQUESTS_PER_DAY = 20


def wanted(ctx: sim.Context) -> tuple[int, int]:
    """Days open for booking one after another, and everyone wants the newest."""
    start = ctx.id // REQUESTS_PER_DAY * DAY + ctx.random.randrange(DAY - LONGEST)
    return start, start + ctx.random.randint(2, LONGEST)


def double_bookings(db: sim.Rows) -> Iterator[sim.Violation]:
    """Bookings that overlap an earlier one of the same room."""
    latest: dict[int, tuple[int, Any]] = {}
    for key, end in db.range(("booking",)):
        _, room, start, _ = key
        taken_until, other = latest.get(room, (start, None))
        if start < taken_until:
            yield sim.Violation(f"room {room} is booked twice at {start}", [other, key])
        if end > taken_until:
            latest[room] = end, key


async def reserve(
    db: sim.Store | sim.Transaction, room: int, start: int, end: int, request: int
) -> sim.Response:
    """Checks, and then inserts. A retry finds its own booking, and is no conflict."""
    table = ("booking", room)
    near = await db.range(table, after=(*table, start - LONGEST), before=(*table, end))
    if any(until > start and key[-1] != request for key, until in near):
        return sim.Response(409)
    await db.insert((*table, start, request), end)
    return sim.Response(201)


@sim.handler("booking.book", invariants=[double_bookings])
async def book(
    ctx: sim.Context, db: sim.Store, lock: Literal["none", "process", "room", "global"] = "none"
) -> sim.Response:
    """Books the room that the request's key names, unless it is taken."""
    room = ctx.key
    booking = room, *wanted(ctx), ctx.id
    if lock == "none":
        return await reserve(db, *booking)
    if lock == "process":
        async with ctx.lock(room):
            return await reserve(db, *booking)
    async with db.transaction() as tx:
        await tx.get(("room", room) if lock == "room" else "all rooms", lock=True)
        return await reserve(tx, *booking)


@sim.handler("booking.cancel")
async def cancel(ctx: sim.Context, db: sim.Store) -> sim.Response:
    """Frees the room's last booking."""
    for key, _ in await db.range(("booking", ctx.key), reverse=True, limit=1):
        await db.delete(key)
        return sim.Response(204)
    return sim.Response(404)
