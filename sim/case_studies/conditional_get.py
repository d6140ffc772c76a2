"""A JSON feed that apps poll, with ETags and gzip to keep it off the wire."""

import gzip
import hashlib
import json
from functools import lru_cache
from random import Random

import sim

HEADERS = 300
"""Bytes in every reply, with or without a body."""


@lru_cache(maxsize=256)
def render(feed: int, version: int, items: int) -> bytes:
    """The newest items. Each version has one more."""
    numbers = range(version, version + items)
    return json.dumps([_item(feed, number) for number in reversed(numbers)]).encode()


@lru_cache(maxsize=16_384)
def _item(feed: int, number: int) -> dict[str, object]:
    random = Random(f"{feed}:{number}")
    return {
        "id": number,
        "url": f"https://shop.example/products/{random.getrandbits(32):08x}",
        "price": {"amount": random.randrange(100, 20_000), "currency": "EUR"},
        "availability": random.choice(["in_stock", "back_order", "sold_out"]),
    }


@lru_cache(maxsize=256)
def compress(body: bytes) -> bytes:
    return gzip.compress(body, compresslevel=6, mtime=0)


@lru_cache(maxsize=256)
def etag(feed: int, version: int) -> str:
    """Weak, as it stands for the plain and the gzipped body alike. It needs no rendering."""
    return f'W/"{hashlib.sha256(f"{feed}:{version}".encode()).hexdigest()[:16]}"'


def is_current(tag: str, if_none_match: str | None) -> bool:
    """The weak comparison of RFC 9110, against a list of tags or `*`."""
    held = {each.strip().removeprefix("W/") for each in (if_none_match or "").split(",")}
    return "*" in held or tag.removeprefix("W/") in held


@sim.handler("feed_get", counts=["not_modified"])
async def get(
    ctx: sim.Context,
    db: sim.Reader,
    items: sim.Count,
    rendering: sim.Varying,
    etags: bool = False,
    gzip_speed: sim.Bandwidth | None = None,
) -> sim.Response:
    """Serves a feed. With `gzip_speed`, a core compresses it at that speed."""
    feed = ctx.key
    version = await db.get(("feed", feed)) or 0
    tag = etag(feed, version) if etags else None
    if tag and is_current(tag, ctx.body):
        ctx.count("not_modified")
        ctx.reply_size(HEADERS)
        return sim.Response(304)
    await ctx.compute(rendering)
    body = render(feed, version, items)
    if gzip_speed:
        await ctx.compute(len(body) / gzip_speed)
        body = compress(body)
    ctx.reply_size(HEADERS + len(body))
    return sim.Response(200, (tag, body))


@sim.handler("feed_edit")
async def edit(ctx: sim.Context, db: sim.Store) -> None:
    """Adds an item to a feed."""
    await db.increment(("feed", ctx.key))


@sim.handler("feed_refresh")
async def refresh(ctx: sim.Context, api: sim.Endpoint) -> None:
    """A user's device, which sends back the tag of the copy that it has."""
    copy = ctx.session, ctx.key
    response = await api.call(ctx.state.get(copy))
    if response.status == 200:
        ctx.state[copy], _ = response.value
