"""The share of requests that nginx's `limit_req` rejects.

Poisson requests go through nginx to one `node` (see `app`), which has workers to spare. They all
share one key, limited to `limit` per second. On a millisecond clock, nginx computes
max(0, excess - limit * elapsed + 1). If that is past `burst` it rejects the request and changes
nothing; otherwise that is the new excess. So it decides as a token bucket does that holds
`burst` + 1 and starts full.

With `nodelay` an admitted request goes on at once. Otherwise it waits for excess / `limit` seconds.
"""

from dataclasses import dataclass

from tests.validation import clients, idle, load, loop, servers, spelling
from tests.validation.app import Node


@dataclass(frozen=True)
class Setup:
    limit: int
    node: Node
    duration: int
    warmup: int


@dataclass(frozen=True)
class Case:
    rate: int
    burst: int
    nodelay: bool = True


SETUP = Setup(limit=100, node=Node(workers=64, p50=0.040, p99=0.120), duration=32, warmup=2)
CASES = {
    "no_burst_80": Case(rate=80, burst=0),
    "burst_5_100": Case(rate=100, burst=5),
    "burst_20_200": Case(rate=200, burst=20),
    "delayed_10_120": Case(rate=120, burst=10, nodelay=False),
}
RIVALS = []


def measure_idle():
    return idle.app(SETUP.node, proxied=True)


def measure(case, seed):
    burst = f"burst={case.burst}" if case.burst else ""
    directives = (
        f"limit_req_zone $binary_remote_addr zone=all:1m rate={SETUP.limit}r/s;"
        f"limit_req zone=all {burst} {'nodelay' if case.nodelay else ''};"
    )
    with (
        servers.app([SETUP.node], f"{seed}/{case.rate}") as (_, backends),
        servers.nginx(backends, http=directives) as port,
    ):
        send = clients.Http(port).outcome
        requests = loop.run(load.drive(send, rate=case.rate, duration=SETUP.duration, seed=seed))
    measured = [request for request in requests if request.intended >= SETUP.warmup]
    return load.summary(requests, SETUP.duration, SETUP.warmup) | {
        "rejected_ratio": load.count(measured, "rejected") / len(measured)
    }


def scenario(case, at_idle):
    limit = {
        "type": "leaky_bucket",
        "rate": f"{SETUP.limit}/s",
        "burst": case.burst,
        "nodelay": case.nodelay,
    }
    components = {
        "nginx": {"type": "load_balancer", "to": "app", "rate_limit": limit},
        "app": spelling.app(SETUP.node, at_idle),
    }
    return spelling.scenario(SETUP, {"to": "nginx", "rate": f"{case.rate}/s"}, components)


def figures(case, result):
    return {"rejected_ratio": result["rejected"].value / result["offered"].value}
