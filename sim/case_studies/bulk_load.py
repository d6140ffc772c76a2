"""Loads a file into a table, as tasks that run side by side and each write a few chunks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import sim


def duplicate_chunks(db: sim.Rows) -> Iterator[sim.Violation]:
    """Chunks of rows that were loaded again."""
    first: dict[Any, Any] = {}
    for key, chunk in db.range(("rows",)):
        if (other := first.setdefault(chunk, key)) != key:
            yield sim.Violation(f"(job, task, chunk) {chunk} was loaded twice", [other, key])


def missing_chunks(db: sim.Rows, told: Counter[Any], chunks: int) -> Iterator[sim.Violation]:
    """Chunks that are missing from jobs that were reported as done."""
    for job, tasks in told:
        loaded = len({chunk for _, chunk in db.range(("rows", job))})
        if (missing := tasks * chunks - loaded) > 0:
            yield sim.Violation(f"job {job} lacks {missing} chunks", amount=missing)


@sim.handler("bulk_load.job", counts=["tasks_skipped"])
async def job(
    ctx: sim.Context, db: sim.Store, workers: sim.Endpoint, tasks: sim.Count, resume: bool = False
) -> None:
    """Runs the tasks, and then commits the job, which is what readers of the table go by."""
    done = {key[-1] for key, _ in await db.range(("done", ctx.id))} if resume else set()
    ctx.count("tasks_skipped", len(done))
    await ctx.gather(*(workers.call(each) for each in range(tasks) if each not in done))
    await db.insert(("committed", ctx.id), tasks)
    ctx.promise((ctx.id, tasks))


@sim.handler("bulk_load.task", invariants=[duplicate_chunks, missing_chunks])
async def task(
    ctx: sim.Context,
    db: sim.Store,
    chunks: sim.Count,
    parse: sim.Varying,
    fails: sim.Share,
    idempotent: bool = False,
) -> sim.Response:
    """`fails` is the chance at each chunk. An idempotent task keys rows by where they came from."""
    job, number = ctx.id, ctx.body
    for chunk in range(chunks):
        await ctx.compute(parse)
        if ctx.chance(fails):
            return sim.Response(500)
        place = number * chunks + chunk if idempotent else await db.increment(("serial", job))
        await db.put(("rows", job, place), (job, number, chunk))
    await db.insert(("done", job, number), True)
    return sim.Response(200)
