"""A retry storm after a pause: whether and when the app recovers.

Poisson requests go straight to one `node` (see `app`). At `pause_at` its process gets SIGSTOP, and
`pause` seconds later SIGCONT. Meanwhile the kernel accepts connections and holds their requests,
so nothing is rejected until the app wakes and admits them all, in about their order of arrival.

An attempt is given up after `timeout`, but the app still does its work. A timeout or a rejection is
retried, up to `attempts` in all. Before retry n, from 1, the client sleeps for a time uniform
between 0 and `backoff` * 2 ** (n - 1). The series count requests in the second when they were due,
except `attempts`, which follows the clock.
"""

import asyncio
import random
import signal
import time
from dataclasses import dataclass, replace

from tests.validation import clients, idle, load, loop, servers, spelling
from tests.validation.app import Node


@dataclass(frozen=True)
class Setup:
    node: Node
    timeout: float
    pause_at: int
    pause: int
    duration: int


@dataclass(frozen=True)
class Case:
    rate: int
    attempts: int
    backoff: float = 0.0
    queue_limit: int | None = None


SETUP = Setup(
    node=Node(workers=8, p50=0.040, p99=0.120), timeout=0.5, pause_at=5, pause=4, duration=40
)
CASES = {
    "no_retries": Case(rate=120, attempts=1),
    "retries": Case(rate=120, attempts=3),
    "retries_light_load": Case(rate=48, attempts=3),
    "backoff": Case(rate=120, attempts=3, backoff=1.0),
    "short_queue": Case(rate=120, attempts=3, queue_limit=40),
}
RIVALS = [("availability", ["no_retries", "retries", "backoff", "short_queue"])]


def recovery_time(offered, served):
    """Whole seconds from the end of the pause until every second serves 90%; None if never."""
    resumed = SETUP.pause_at + SETUP.pause
    bad = [
        second
        for second in range(resumed, SETUP.duration)
        if served[second] < 0.9 * offered[second]
    ]
    recovered = bad[-1] + 1 if bad else resumed
    return recovered - resumed if recovered < SETUP.duration else None


def measure_idle():
    return idle.app(SETUP.node, proxied=False)


def measure(case, seed):
    node = replace(SETUP.node, queue_limit=case.queue_limit)
    with servers.app([node], f"{seed}/{case.rate}") as (process, [port]):
        return loop.run(_loaded(case, seed, process, port))


async def _loaded(case, seed, process, port):
    http = clients.Http(port)
    jitter = random.Random(f"{seed}/backoff")
    sent = []
    origin = time.monotonic()

    async def attempt():
        sent.append(time.monotonic() - origin)
        try:
            async with asyncio.timeout(SETUP.timeout):
                return await http.outcome()
        except TimeoutError:
            return "timed_out"

    async def send():
        outcome = await attempt()
        for retry in range(case.attempts - 1):
            if outcome == "served":
                break
            await asyncio.sleep(jitter.uniform(0, case.backoff * 2**retry))
            outcome = await attempt()
        return outcome

    call_at = asyncio.get_running_loop().call_at
    call_at(origin + SETUP.pause_at, process.send_signal, signal.SIGSTOP)
    call_at(origin + SETUP.pause_at + SETUP.pause, process.send_signal, signal.SIGCONT)
    requests = await load.drive(
        send, rate=case.rate, duration=SETUP.duration, seed=seed, origin=origin
    )

    seconds = load.by_second(requests, SETUP.duration)
    offered = [len(second) for second in seconds]
    served = [load.count(second, "served") for second in seconds]
    attempts = load.per_second(sent, SETUP.duration)
    return load.summary(requests, SETUP.duration) | {
        "recovery_time": recovery_time(offered, served),
        "series": {"offered": offered, "served": served, "attempts": attempts},
    }


def scenario(case, at_idle):
    retry = {"attempts": case.attempts}
    if case.backoff:
        retry |= {"backoff": "full_jitter", "base": spelling.seconds(case.backoff)}
    timeout = spelling.seconds(SETUP.timeout)
    users = {"to": "app", "rate": f"{case.rate}/s", "timeout": timeout, "retry": retry}
    app = spelling.app(replace(SETUP.node, queue_limit=case.queue_limit), at_idle)
    pause = {"at": f"{SETUP.pause_at}s", "for": f"{SETUP.pause}s", "pause": "app"}
    return spelling.scenario(SETUP, users, {"app": app}, events=[pause])


def figures(case, result):
    offered, served = (result.series(name).values for name in ("offered", "served"))
    return {"recovery_time": recovery_time(offered, served), "series": {"served": served}}
