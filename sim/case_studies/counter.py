"""Many users add one to the same counter."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Literal

import sim

COUNTER = ("counter", 0)
ONE_ATTEMPT = sim.Retry(attempts=1)


def lost_updates(db: sim.Rows, told: Counter[Hashable]) -> Iterator[sim.Violation]:
    """Additions that users were told had been made, and that the counter lacks."""
    promised, held = told["added"], db.get(COUNTER) or 0
    if held < promised:
        message = f"{promised} additions were confirmed, but the counter holds {held}"
        yield sim.Violation(message, [COUNTER], amount=promised - held)


@sim.handler("counter.add", invariants=[lost_updates], counts=["write_calls"])
async def add(
    ctx: sim.Context,
    db: sim.Store,
    method: Literal["read_then_write", "lock", "atomic", "optimistic"],
    retry: sim.Retry = ONE_ATTEMPT,
) -> sim.Response:
    """Adds one. After a conflict, `optimistic` reads again as `retry` allows."""
    async for _ in ctx.attempts(retry):
        ctx.count("write_calls")
        if method == "atomic":
            await db.increment(COUNTER)
        elif method == "lock":
            async with db.transaction() as tx:
                await tx.put(COUNTER, (await tx.get(COUNTER, lock=True) or 0) + 1)
        else:
            seen = await db.get(COUNTER)
            if method == "read_then_write":
                await db.put(COUNTER, (seen or 0) + 1)
            elif not await db.put_if(COUNTER, (seen or 0) + 1, expected=seen):
                continue
        ctx.promise("added")
        return sim.Response(200)
    return sim.Response(409)
