"""The open-loop load generator, and the figures drawn from what it saw."""

import asyncio
import random
import time
from dataclasses import dataclass

import numpy as np

from tests.validation.loop import sleep_until

# A run counts as disturbed by other work on the machine if, and only if, the generator sent its
# requests later than this, in seconds.
LATENESS_LIMITS = {"p99": 0.005, "max": 0.1}
DRAIN = 5.0


@dataclass(slots=True)
class Request:
    """Times are in seconds from the start of the load."""

    intended: float
    sent: float | None = None
    finished: float | None = None
    outcome: str = "unfinished"


def arrivals(rate, seed):
    """Poisson times without end, the same for the same rate and seed."""
    gaps, moment = random.Random(f"{seed}/arrivals/{rate}"), 0.0
    while True:
        yield (moment := moment + gaps.expovariate(rate))


async def drive(send, *, rate, duration, seed, drain=DRAIN, origin=None):
    """Calls `send` at Poisson times, however slow the replies, and returns the requests.

    `send` returns an outcome, such as "served". After `duration` the load goes on, unrecorded,
    until every recorded request has finished or `drain` seconds have passed. `origin` is time 0
    on the monotonic clock, by default now.
    """
    origin = origin or time.monotonic()
    requests = []
    in_flight = {}  # in order of arrival

    async def follow(request):
        request.sent = time.monotonic() - origin
        request.outcome = await send()
        request.finished = time.monotonic() - origin
        del in_flight[request.intended]

    async with asyncio.TaskGroup() as tasks:
        for intended in arrivals(rate, seed):
            if intended >= duration + drain:
                break
            await sleep_until(origin + intended)
            request = Request(intended)
            if intended < duration:
                requests.append(request)
            elif next(iter(in_flight), duration) >= duration:
                break
            in_flight[intended] = tasks.create_task(follow(request))
        for task in in_flight.values():
            task.cancel()
    return requests


def percentile(requests, percent):
    """Latency of the served requests from their intended start, or None if there are none."""
    latencies = [r.finished - r.intended for r in requests if r.outcome == "served"]
    return float(np.percentile(latencies, percent)) if latencies else None


def count(requests, outcome):
    return sum(request.outcome == outcome for request in requests)


def by_second(requests, duration):
    """The requests that were due in each second."""
    seconds = [[] for _ in range(duration)]
    for request in requests:
        seconds[int(request.intended)].append(request)
    return seconds


def per_second(moments, duration):
    """How many of `moments` fall in each second."""
    return np.histogram(moments, bins=range(duration + 1))[0].tolist()


def summary(requests, duration, warmup=0):
    """The figures that every run has. Goodput follows the clock; the rest, the intended start."""
    measured = [request for request in requests if request.intended >= warmup]
    completed = sum(r.outcome == "served" and warmup <= r.finished < duration for r in requests)
    lateness = [request.sent - request.intended for request in requests]
    return {
        "offered": len(measured),
        "availability": count(measured, "served") / len(measured),
        "goodput": completed / (duration - warmup),
        "served_p50": percentile(measured, 50),
        "served_p99": percentile(measured, 99),
        "lateness": {
            "mean": float(np.mean(lateness)),
            "p99": float(np.percentile(lateness, 99)),
            "max": max(lateness),
        },
    }


def disturbed(run):
    return any(run["lateness"][name] > limit for name, limit in LATENESS_LIMITS.items())
