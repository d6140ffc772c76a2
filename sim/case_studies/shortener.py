"""A URL shortener. A link's code is its sequential ID in base 62."""

import string
from collections import Counter
from collections.abc import Iterator
from typing import Any

import sim

DIGITS = string.digits + string.ascii_lowercase + string.ascii_uppercase
LAST_ID = ("last id", 0)


def base62(number: int) -> str:
    rest, digit = divmod(number, 62)
    return (base62(rest) if rest else "") + DIGITS[digit]


def old_links(links: sim.Rows, ids: sim.Rows, existing: int) -> None:
    ids.put(LAST_ID, existing - 1)
    for number in range(existing):
        links.put(("link", base62(number)), f"https://example.com/old/{number}")


def wrong_links(links: sim.Rows, told: Counter[Any]) -> Iterator[sim.Violation]:
    """Codes that were given out for one URL, and lead to another or to none."""
    for kind, code, url in told:
        if (held := links.get(("link", code))) != url:
            yield sim.Violation(f"{code} meant {url} ({kind}), but is {held}", [("link", code)])


def uncounted_clicks(stats: sim.Rows, told: Counter[Any]) -> Iterator[sim.Violation]:
    """Redirects that were served and never counted."""
    for (kind, code, _), served in told.items():
        if kind == "redirect" and (counted := stats.get(("clicks", code)) or 0) < served:
            message = f"{code} was followed {served} times, but counted {counted} times"
            yield sim.Violation(message, [("clicks", code)], amount=served - counted)


@sim.handler("shortener.create", setup=old_links, invariants=[wrong_links])
async def create(
    ctx: sim.Context, links: sim.Store, ids: sim.Store, existing: int = 0, block: sim.Count = 1
) -> sim.Response:
    """Takes IDs from one counter, `block` at a time. A node that dies leaves a gap."""
    if block == 1:
        number = await ids.increment(LAST_ID)
    else:
        async with ctx.lock("ids"):
            if not ctx.state.get("ids"):
                last = await ids.increment(LAST_ID, block)
                ctx.state["ids"] = list(range(last, last - block, -1))
            number = ctx.state["ids"].pop()
    code, url = base62(number), f"https://example.com/new/{ctx.id}"
    await links.put(("link", code), url)
    ctx.promise(("created", code, url))
    return sim.Response(201, code)


@sim.handler("shortener.redirect", counts=["not_found"])
async def redirect(ctx: sim.Context, links: sim.Reader, clicks: sim.Endpoint) -> sim.Response:
    """Follows the link whose ID is the request's key. `clicks` is a counter, or a queue to one."""
    code = base62(ctx.key)
    if (url := await links.get(("link", code))) is None:
        ctx.count("not_found")
        return sim.Response(404)
    await clicks.call(code)
    ctx.promise(("redirect", code, url))
    return sim.Response(302, url)


@sim.handler("shortener.count", invariants=[uncounted_clicks])
async def count(ctx: sim.Context, stats: sim.Store) -> None:
    """Counts a click on the code that it is sent."""
    await stats.increment(("clicks", ctx.body))
