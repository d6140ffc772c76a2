"""Chat rooms on one server, followed by polling, long polling or a stream.

A message is the time at which it was posted, and its place in its room's log is its number.
"""

from dataclasses import dataclass
from typing import Any

import sim


@dataclass
class Room:
    log: list[float]
    news: Any
    """A SimPy event that fires at the next message."""


@dataclass
class Tab:
    """A browser tab. Its cursor is the number of the message that it expects next."""

    cursor: int | None = None

    def accept(self, first: int, messages: list[float]) -> tuple[int, list[float]]:
        """Take messages numbered from `first`. Gives how many were skipped, and the new ones."""
        expected = first if self.cursor is None else self.cursor
        self.cursor = max(expected, first + len(messages))
        return max(0, first - expected), messages[max(0, expected - first) :]


async def open_room(ctx: sim.Context, db: sim.Reader, number: int) -> Room:
    """The server keeps each log in memory, and reads it again after a restart."""
    if number not in ctx.state:
        async with ctx.lock(("load", number)):
            if number not in ctx.state:
                log = [posted for _, posted in await db.range(("message", number))]
                ctx.state[number] = Room(log, ctx.env.event())
    room: Room = ctx.state[number]
    return room


@sim.handler("chat_post")
async def post(ctx: sim.Context, db: sim.Store) -> None:
    """Stores a message in the request's room, and wakes the connections that wait there."""
    posted, room = ctx.now, await open_room(ctx, db, ctx.key)
    async with ctx.lock(ctx.key):
        await db.put(("message", ctx.key, len(room.log)), posted)
        room.log.append(posted)
    room.news.succeed()
    room.news = ctx.env.event()


@sim.handler("chat_follow", levels=["connections"])
async def follow(
    ctx: sim.Context, db: sim.Reader, hold: sim.Duration = 0, push: sim.Endpoint | None = None
) -> tuple[int, list[float]]:
    """Answers with the messages from a cursor on, waiting up to `hold` for the first.

    With `push` it is a stream, which sends them as they come and stays open for all of `hold`.
    """
    number, cursor = ctx.body
    with ctx.level("connections"):
        room = await open_room(ctx, db, number)
        closing = hold and ctx.env.timeout(hold)
        cursor = len(room.log) if cursor is None else cursor
        if push:
            await push.call((cursor, []))
        while closing and not closing.processed:
            if cursor == len(room.log):
                await ctx.wait_for(room.news | closing)
            elif push:
                first, cursor = cursor, len(room.log)
                await push.call((first, room.log[first:]))
            else:
                break
        return cursor, room.log[cursor:]


def show(ctx: sim.Context, first: int, messages: list[float]) -> None:
    skipped, fresh = ctx.state[ctx.session or 0].accept(first, messages)
    ctx.count("missed", skipped)
    for posted in fresh:
        ctx.time("delivery", since=posted)


@sim.handler("chat_receive", counts=["missed"], timings=["delivery"])
async def receive(ctx: sim.Context) -> None:
    """The browser's end of a stream."""
    show(ctx, *ctx.body)


@sim.handler("chat_tab", counts=["missed"], timings=["delivery"])
async def tab(
    ctx: sim.Context,
    server: sim.Endpoint,
    rooms: sim.Count,
    opened: sim.Varying,
    reconnect: sim.Varying,
    resume: bool = True,
) -> None:
    """One poll or connection of a user's tab. Without `resume` it sends no cursor."""
    user = ctx.session or 0
    if user not in ctx.state:
        ctx.state[user] = Tab()
        await ctx.sleep(opened)
    room, cursor = user % rooms, ctx.state[user].cursor
    try:
        response = await server.call((room, cursor if resume else None))
    except sim.Unavailable:
        await ctx.sleep(reconnect)
        raise
    show(ctx, *response.value)
