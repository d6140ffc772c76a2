"""What features and size cost, as multiples of the `stack` workload.

python -m tests.benchmarks.scale [scenarios] [large]
"""

import argparse
import math
import platform
from pathlib import Path
from typing import NamedTuple

from sim.components.store.sharded import ShardedStore
from sim.model.run import build, collector_paused, play
from sim.scenario import Scenario
from sim.scenario.policies import Balancing
from tests.benchmarks.commands import LARGE
from tests.benchmarks.peers import cpu_seconds

ROUNDS = 3
STACK = Scenario.load(Path(__file__).with_name("stack.yaml"))
SHIPPED = sorted((Path(__file__).parents[2] / "scenarios").glob("*.yaml"))


class Cost(NamedTuple):
    seconds: float
    """Of CPU, with `building`."""
    building: float
    requests: float
    calls: float
    """Those that reached a component."""
    all_calls: float
    """With those inside stores."""


def inner_calls(store):
    """A call's second and later nodes, as in a quorum, and each write that a copy has applied."""
    recorder = store.world.recorder
    at_nodes = sum(shard.calls for shard in set(store.shard_of.values()))
    applied = recorder.timings(store.name, "lag").count()
    return max(0, at_nodes - recorder.meter(store.name).offered) + applied


def times(costs, stack, unit):
    """What one of `unit` costs, as a multiple of what it does in `stack`."""
    each = sum(cost.seconds for cost in costs) / sum(getattr(cost, unit) for cost in costs)
    return each / (stack.seconds / getattr(stack, unit))


def cost(design):
    seconds, counted = cpu_seconds(lambda: run(design))
    return Cost(seconds, *counted)


@collector_paused()
def run(design):
    building, world = cpu_seconds(lambda: build(design, 0))
    play(world)
    # The meters also count what is sent after the duration, which takes time too.
    flows = [flow.scope for group in world.clients.values() for flow in group.flows.values()]
    requests, calls = (
        sum(world.recorder.meter(scope).offered for scope in scopes)
        for scopes in (flows, design.components)
    )
    inner = sum(
        inner_calls(each) for each in world.components.values() if isinstance(each, ShardedStore)
    )
    return building, requests, calls, calls + inner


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
    print(f"stack: {1e6 * stack.seconds / stack.calls:.2f} µs a call")
    for name, scenario in loaded.items():
        costs = {variant: best[name, variant] for variant in scenario.variants}
        seconds = sum(each.seconds for each in costs.values())
        overall, with_inner = (
            times(costs.values(), stack, unit) for unit in ("calls", "all_calls")
        )
        most, dearest = max((times([each], stack, "calls"), v) for v, each in costs.items())
        print(
            f"{name:24} {overall:5.2f}× a call ({with_inner:5.2f}× with calls inside stores)"
            f" in {seconds:4.2f} s; {most:5.2f}× in {dearest}"
        )


def large():
    """1,000 app nodes, 256 shards and 10 million keys, under each balancing policy."""
    designs = {
        policy: STACK.resolve(set={**LARGE, "edge.policy": policy, "users.sessions": 100_000})
        for policy in Balancing.members
    }
    stack, best = best_costs(designs)
    for policy, each in best.items():
        request = times([each], stack, "requests")
        print(f"{policy:24} {request:5.2f}× a request, set up in {each.building:.2f} s")


def main():
    parts = {part.__name__: part for part in (scenarios, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    print(f"Python {platform.python_version()}")
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
