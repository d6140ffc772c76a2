"""The endpoint of the `stack` workload, as application code."""

import sim


@sim.handler("benchmark.view")
async def view(ctx: sim.Context, cache: sim.Reader, work: sim.Varying):
    await ctx.compute(work)
    return await cache.get(ctx.key)


VIEW = {"handler": "benchmark.view", "cache": "cache", "work": {"exponential": "2ms"}}
