"""Measurements of an idle system: one request at a time, with a rest before each."""

import asyncio
import time

import numpy as np

from tests.validation import clients, loop, servers

PERCENTILES = [0, 1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99, 100]
SAMPLES = 200
OVERSHOOT_LIMIT = 0.001  # at p99; a machine whose sleeps overshoot by more is not idle
_UNRECORDED = 5  # these open connections and prepare statements
_REST = 0.005


async def sample(probe, samples=SAMPLES):
    """The distribution of each duration in the mapping that `probe` returns."""
    rows = []
    for _ in range(_UNRECORDED + samples):
        await asyncio.sleep(_REST)
        rows.append(await probe())
    return {name: _distribution([row[name] for row in rows[_UNRECORDED:]]) for name in rows[0]}


def _distribution(values):
    return {
        "samples": len(values),
        "mean": float(np.mean(values)),
        "quantiles": np.percentile(values, PERCENTILES).tolist(),
    }


def disturbed(measured):
    return measured["sleep_overshoot"]["quantiles"][PERCENTILES.index(99)] > OVERSHOOT_LIMIT


async def timed(awaitable):
    began = time.monotonic()
    await awaitable
    return time.monotonic() - began


async def overshoot(seconds):
    return await timed(asyncio.sleep(seconds)) - seconds


def app(node, *, proxied):
    """What a request to `node` costs besides the sleep that it was meant to take.

    `sleep_overshoot` holds a worker. `round_trip` is all the rest of the caller's wait, both ways
    together and through nginx if `proxied`, and holds none.
    """

    def measure(port):
        http = clients.Http(port)

        async def probe():
            began = time.monotonic()
            _, body = await http.get()
            waited = time.monotonic() - began
            meant, held = map(float, body.split())
            return {"sleep_overshoot": held - meant, "round_trip": waited - held}

        return loop.run(sample(probe))

    with servers.app([node], seed="idle") as (_, ports):
        if not proxied:
            return measure(*ports)
        with servers.nginx(ports) as port:
            return measure(port)
