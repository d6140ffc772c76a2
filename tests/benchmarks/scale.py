"""What features and size cost, as multiples of the `stack` workload.

python -m tests.benchmarks.scale [scenarios] [large] [tenfold]
"""

import argparse
import math
import platform
from pathlib import Path

from sim.model.run import build, play
from sim.scenario import Scenario
from sim.scenario.policies import Balancing
from tests.benchmarks.peers import cpu_seconds

ROUNDS = 3
STACK = Scenario.load(Path(__file__).with_name("stack.yaml"))
SHIPPED = sorted((Path(__file__).parents[2] / "scenarios").glob("*.yaml"))
LARGE = {"app.nodes": 1000, "db.shards": 256, "users.keys.count": 10_000_000}


def cost(design):
    """CPU seconds for each request and for each call that reached a component, and to set up."""
    building, world = cpu_seconds(lambda: build(design, 0))
    playing, _ = cpu_seconds(lambda: play(world))
    # The meters also count what is sent after the duration, which takes time too.
    flows = [flow.scope for group in world.clients.values() for flow in group.flows.values()]
    requests, calls = (
        sum(world.recorder.meter(scope).offered for scope in scopes)
        for scopes in (flows, design.components)
    )
    seconds = building + playing
    return seconds / requests, seconds / calls, building, seconds


def best_costs(designs):
    best = {}
    for _ in range(ROUNDS):
        for name, design in {"stack": STACK.resolve(), **designs}.items():
            best[name] = min(best.get(name, (math.inf,)), cost(design))
    return best.pop("stack"), best


def scenarios():
    """Each shipped scenario over all its variants, and its dearest variant."""
    loaded = {path.stem: Scenario.load(path) for path in SHIPPED}
    designs = {(name, v): each.resolve(v) for name, each in loaded.items() for v in each.variants}
    stack, best = best_costs(designs)
    print(f"stack: {1e6 * stack[1]:.2f} µs a call")
    for name, scenario in loaded.items():
        costs = {variant: best[name, variant] for variant in scenario.variants}
        seconds = sum(each[3] for each in costs.values())
        overall = seconds / sum(each[3] / each[1] for each in costs.values())
        dearest = max(costs, key=lambda variant: costs[variant][1])
        print(
            f"{name:24} {overall / stack[1]:5.2f}× a call in {seconds:4.2f} s;"
            f" {costs[dearest][1] / stack[1]:5.2f}× in {dearest}"
        )


def large():
    """1,000 app nodes, 256 shards and 10 million keys, under each balancing policy."""
    designs = {
        policy: STACK.resolve(set={**LARGE, "edge.policy": policy, "users.sessions": 100_000})
        for policy in Balancing.members
    }
    stack, best = best_costs(designs)
    for policy, (request, _, building, _) in best.items():
        print(f"{policy:24} {request / stack[0]:5.2f}× a request, set up in {building:.2f} s")


def tenfold():
    """`stack` with ten times as much of one thing."""
    more_cores = {"app.cores": 40, "db.cores": 40}
    changes = {
        "duration": {"duration": "1000s"},
        "rate": {"users.rate": "50000/s", **more_cores},
        "nodes": {"app.nodes": 40, "db.shards": 40},
        "keys": {"users.keys.count": 1_000_000, "cache.capacity": 100_000},
    }
    stack, best = best_costs({name: STACK.resolve(set=each) for name, each in changes.items()})
    for name, (request, *_) in best.items():
        print(f"ten times the {name:10} {request / stack[0]:5.2f}× a request")


def main():
    parts = {part.__name__: part for part in (scenarios, large, tenfold)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    print(f"Python {platform.python_version()}")
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
