"""A shop. An order holds its goods until it is paid for, or until the hold expires."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

import sim

HOLDS = ("hold", 0)
"""Followed by the time of expiry and the request. The value maps products to (units, price)."""


def stock_up(db: sim.Rows, products: int, stock: int) -> None:
    db.constrain("stock", lambda units: units >= 0)
    for product in range(products):
        db.put(("stock", product), stock)
        db.put(("price", product), 1000)


def oversold(db: sim.Rows, stock: int) -> Iterator[sim.Violation]:
    """Units that were sold or are held, beyond those that the shop had."""
    taken: Counter[int] = Counter()
    for _, lines in (*db.range(("order",)), *db.range(HOLDS)):
        for product, (units, _) in lines.items():
            taken[product] += units
    for product, units in taken.most_common():
        if units > stock:
            message = f"customers have {units} of product {product}, but there were {stock}"
            yield sim.Violation(message, [("stock", product)], amount=units - stock)


@sim.handler("inventory.order", setup=stock_up, invariants=[oversold], counts=["sold_out"])
async def order(
    ctx: sim.Context,
    db: sim.Store,
    products: sim.Count,
    stock: sim.Count,
    hold: sim.Duration,
    method: Literal["read_then_write", "transaction"] = "transaction",
) -> sim.Response:
    """Takes the product that the key names and up to two more: all of them, or none."""
    others = ctx.random.choices(range(products), k=ctx.random.randrange(3))
    cart = Counter([ctx.key % products, *others])
    lines = {each: (units, await db.get(("price", each))) for each, units in cart.items()}
    try:
        if method == "transaction":
            async with db.transaction() as tx:
                for product in sorted(cart):  # One order for all, so that none can deadlock.
                    await tx.increment(("stock", product), -cart[product])
                await tx.put((*HOLDS, ctx.now + hold, ctx.id), lines)
        else:
            left = {each: await db.get(("stock", each)) - units for each, units in cart.items()}
            if min(left.values()) < 0:
                raise sim.Conflict
            for product, units in left.items():
                await db.put(("stock", product), units)
            await db.put((*HOLDS, ctx.now + hold, ctx.id), lines)
    except sim.Conflict:
        ctx.count("sold_out")
        return sim.Response(409)
    return sim.Response(201, lines)


@sim.handler("inventory.pay", counts=["revenue"])
async def pay(ctx: sim.Context, db: sim.Store) -> sim.Response:
    """Pays for one of the newest holds, at the prices that were captured with it."""
    holds = await db.range(HOLDS, after=(*HOLDS, ctx.now), reverse=True, limit=5)
    if not holds:
        return sim.Response(404)
    key, _ = ctx.random.choice(holds)
    async with db.transaction() as tx:
        if not (lines := await tx.get(key, lock=True)):
            return sim.Response(409)
        await tx.delete(key)
        await tx.put(("order", key[-1]), lines)
    ctx.count("revenue", sum(units * price for units, price in lines.values()))
    return sim.Response(200)


@sim.handler("inventory.expire", counts=["expired_holds"])
async def expire(ctx: sim.Context, db: sim.Store) -> None:
    """Puts the goods of abandoned carts back on the shelf."""
    for key, _ in await db.range(HOLDS, before=(*HOLDS, ctx.now), limit=100):
        async with db.transaction() as tx:
            lines = await tx.get(key, lock=True) or {}
            for product, (units, _) in sorted(lines.items()):
                await tx.increment(("stock", product), units)
            await tx.delete(key)
        ctx.count("expired_holds", bool(lines))


@sim.handler("inventory.reprice")
async def reprice(ctx: sim.Context, db: sim.Store) -> None:
    """Gives the product that the key names a new price."""
    await db.put(("price", ctx.key), ctx.random.randint(500, 1500))
