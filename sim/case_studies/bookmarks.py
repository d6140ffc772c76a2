"""Each user's bookmarks, numbered in the order in which they were saved."""

from collections.abc import Iterator
from typing import Any, Literal

import sim

PAGE = 20


def collections(db: sim.Rows, users: int, saved: int) -> None:
    for user in range(users):
        db.put(("last number", user), saved)
        for number in range(1, saved + 1):
            db.put(("bookmark", user, number), f"https://example.com/old/{number}")


def duplicate_bookmarks(db: sim.Rows) -> Iterator[sim.Violation]:
    """Bookmarks of a URL that their user had already saved."""
    first: dict[tuple[int, str], Any] = {}
    for key, url in db.range(("bookmark",)):
        if (other := first.setdefault((key[1], url), key)) != key:
            yield sim.Violation(f"user {key[1]} has {url} twice", [other, key])


@sim.handler("bookmarks.save", setup=collections, invariants=[duplicate_bookmarks])
async def save(
    ctx: sim.Context, db: sim.Store, unique: bool = False, users: int = 0, saved: int = 0
) -> sim.Response:
    """Saves a URL for the user whom the key names. The first `users` start with `saved` each."""
    user, url = ctx.key, f"https://example.com/new/{ctx.id}"
    async with db.transaction() as tx:
        if unique and not await tx.insert(("url", user, url), True):
            return sim.Response(200)
        number = await tx.increment(("last number", user))
        await tx.put(("bookmark", user, number), url)
    return sim.Response(201)


@sim.handler("bookmarks.list")
async def page(
    ctx: sim.Context, db: sim.Reader, pages: sim.Count, by: Literal["offset", "keyset"] = "keyset"
) -> list[str]:
    """One of the first `pages` pages, oldest first."""
    table, skipped = ("bookmark", ctx.key), ctx.random.randrange(pages) * PAGE
    if by == "offset":
        rows = (await db.range(table, limit=skipped + PAGE))[skipped:]
    else:
        # The link to a page carries the number of the last bookmark before it.
        rows = await db.range(table, after=(*table, skipped), limit=PAGE)
    return [url for _, url in rows]
