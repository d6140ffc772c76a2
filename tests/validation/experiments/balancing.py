"""Latency against load under three balancing policies, with and without a slow node.

Poisson requests go through one nginx worker to `nodes` copies of `node` (see `app`). In a slow
case the first node's sleeps are `slowdown` times as long. `load` is the rate over the summed
capacity of the nodes as they are, so round robin overloads a slow node from 57% up; the node's
queue then fills and it rejects. Nothing times out or retries. Queues start empty.

nginx counts a request against a node from sending it until the reply, queued or running.
`least_conn` breaks ties by round robin. `random two least_conn` draws two different nodes and
takes the one with fewer requests. The policies see the same arrivals in the same run.
"""

from dataclasses import dataclass, replace

from tests.validation import clients, idle, load, loop, servers, spelling
from tests.validation.app import Node

_DIRECTIVES = {
    "round_robin": "",
    "least_connections": "least_conn;",
    "two_choices": "random two least_conn;",
}
_POLICIES = {
    "round_robin": "round_robin",
    "least_connections": "least_requests",
    "two_choices": "power_of_choices",
}


@dataclass(frozen=True)
class Setup:
    nodes: int
    node: Node
    duration: int
    warmup: int


@dataclass(frozen=True)
class Case:
    policy: str
    slowdown: int
    load: float
    rate: int


SETUP = Setup(
    nodes=4, node=Node(workers=4, p50=0.040, p99=0.120, queue_limit=100), duration=45, warmup=5
)


def nodes(slowdown):
    node = SETUP.node
    first = replace(node, p50=node.p50 * slowdown, p99=node.p99 * slowdown)
    return [first] + [node] * (SETUP.nodes - 1)


CASES = {
    f"{policy}_{health}_{share * 100:.0f}": Case(
        policy, slowdown, share, round(share * sum(node.capacity for node in nodes(slowdown)))
    )
    for health, slowdown in {"even": 1, "slow": 2}.items()
    for policy in _DIRECTIVES
    for share in (0.5, 0.7, 0.9)
}
RIVALS = [
    (figure, [name for name, case in CASES.items() if case.rate == rate])
    for rate in sorted({case.rate for case in CASES.values()})
    for figure in ("served_p50", "served_p99")
]


def measure_idle():
    return idle.app(SETUP.node, proxied=True)


def measure(case, seed):
    with (
        servers.app(nodes(case.slowdown), f"{seed}/{case.rate}") as (_, backends),
        servers.nginx(backends, upstream=_DIRECTIVES[case.policy]) as port,
    ):
        send = clients.Http(port).outcome
        requests = loop.run(load.drive(send, rate=case.rate, duration=SETUP.duration, seed=seed))
    return load.summary(requests, SETUP.duration, SETUP.warmup)


def scenario(case, at_idle):
    fleet = {"nodes": SETUP.nodes, "speeds": [1 / case.slowdown]}
    components = {
        "nginx": {"type": "load_balancer", "to": "app", "policy": _POLICIES[case.policy]},
        "app": spelling.app(SETUP.node, at_idle) | fleet,
    }
    return spelling.scenario(SETUP, {"to": "nginx", "rate": f"{case.rate}/s"}, components)


def figures(case, result):
    return {}
