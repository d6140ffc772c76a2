"""Simulated requests per CPU second, side by side with other simulators.

    python -m tests.benchmarks.speed [WORKLOAD ...] [--requests N] [--rounds N] [--all-peers]

Windtunnel's time includes building the model and recording every default metric. The
simulators take turns, and each is given its best round. `handler` is Windtunnel with the
endpoint's steps written as a Python handler.
"""

import argparse
import platform
import statistics
from pathlib import Path

from sim.model import simulate
from sim.scenario import Scenario
from tests.benchmarks.peers import PEERS, RATE, cpu_seconds
from tests.benchmarks.stack_handler import VIEW

# A request of `graph` makes twelve calls.
REQUESTS = {"mmc": 200_000, "web": 200_000, "stack": 200_000, "graph": 20_000}


def time_windtunnel(workload, duration, changes):
    scenario = Scenario.load(Path(__file__).with_name(f"{workload}.yaml"))
    design = scenario.resolve(set={"duration": f"{duration}s", **changes})
    seconds, recording = cpu_seconds(lambda: simulate(design, 0))
    served = recording.values("", "served").sum()
    return served / seconds, recording.values("", "latency_sum").sum() / served


def time_peer(model, rate, duration):
    seconds, latencies = model(rate, duration)
    return len(latencies) / seconds, statistics.fmean(latencies)


def compare(workload, requests, rounds, all_peers):
    rate = RATE[workload]
    duration = round(requests / rate)
    peers = {name: model for name, model in PEERS[workload].items() if all_peers or name == "simpy"}
    ours = {"windtunnel": {}}
    if workload == "stack":
        ours["handler"] = {"app.endpoints.view": VIEW}
    timings = {name: [] for name in (*ours, *peers)}
    for _ in range(rounds):
        for name, changes in ours.items():
            timings[name].append(time_windtunnel(workload, duration, changes))
        for name, model in list(peers.items()):
            try:
                timings[name].append(time_peer(model, rate, duration))
            except ModuleNotFoundError as missing:
                print(f"{workload:6} {name:11} skipped: {missing.name} is not installed")
                del peers[name], timings[name]
    textbook, _ = max(timings["simpy"])
    for name, results in timings.items():
        speed, mean = max(results)
        print(
            f"{workload:6} {name:11} {speed:9,.0f} requests/s {speed / textbook:5.2f}× SimPy"
            f"   mean latency {1000 * mean:.2f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(PEERS))
    parser.add_argument("--requests", type=int, help="in place of each workload's own number")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--all-peers", action="store_true")
    options = parser.parse_args()
    print(f"Python {platform.python_version()}")
    for workload in options.workloads:
        requests = options.requests or REQUESTS[workload]
        compare(workload, requests, options.rounds, options.all_peers)


if __name__ == "__main__":
    main()
