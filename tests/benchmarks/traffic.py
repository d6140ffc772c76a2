"""What a large fleet and a retry storm cost, as multiples of the `stack` workload.

python -m tests.benchmarks.traffic
"""

import math
from pathlib import Path

from sim.model.run import build, play
from sim.scenario import Scenario
from sim.scenario.policies import Balancing
from tests.benchmarks.peers import cpu_seconds

ROUNDS = 3


def designs():
    stack = Scenario.load(Path(__file__).with_name("stack.yaml"))
    yield "stack", stack.resolve()
    for policy in Balancing.members:
        fleet = {"app.nodes": 1000, "edge.policy": policy, "users.sessions": 100_000}
        yield f"1,000 nodes, {policy}", stack.resolve(set=fleet)
    by_address = {**fleet, "edge.policy": {"type": "sticky", "by": "address"}}
    yield "1,000 nodes, sticky by address", stack.resolve(set=by_address)
    storm = Scenario.load(Path(__file__).parents[2] / "scenarios" / "retry-storm.yaml")
    yield "retry storm", storm.resolve()


def cost(design):
    """CPU seconds for each request, and for each call that reached a component."""
    building, world = cpu_seconds(lambda: build(design, 0))
    playing, recording = cpu_seconds(lambda: play(world))
    # The meters also count the calls made after the duration, which take time too.
    calls = sum(world.recorder.meter(name).offered for name in design.components)
    seconds = building + playing
    return seconds / recording.values("", "offered").sum(), seconds / calls


def main():
    cases, best = dict(designs()), {}
    for _ in range(ROUNDS):
        for name, design in cases.items():
            best[name] = min(best.get(name, (math.inf,)), cost(design))
    for name, (request, call) in best.items():
        print(
            f"{name:30} {1e6 * request:5.1f} µs a request ({request / best['stack'][0]:.2f}×)"
            f" {1e6 * call:5.1f} µs a call ({call / best['stack'][1]:.2f}×)"
        )


if __name__ == "__main__":
    main()
