"""How near `sim size` comes to the cheapest fleet, and in how many designs.

    python -m tests.benchmarks.fleets [small] [twelve] [--seeds FIRST COUNT]

Exits with 1 if a target is missed. The search was tuned on seeds below 1000.
"""

import argparse
import itertools
import math
import random
import sys
import time
from pathlib import Path

import sim
from sim.model import simulate
from sim.results.result import Candidate
from sim.results.verdicts import slo_ratio

ROOT = Path(__file__).parents[2]
ZONES = ["a", "b", "c"]
MOST_SWEPT = 150
CLEAR = 1.15
"""Of an SLO's limit."""


def generated(seed):
    """A scenario of two to four apps, and the options to size it with."""
    draw = random.Random(seed)
    rate, names = draw.choice([60, 100, 150]), [f"app{n}" for n in range(draw.choice([2, 3, 3, 4]))]
    components, visits, busy = {}, {names[0]: 1}, {}
    for index, name in enumerate(names):
        if index:
            caller, times = draw.choice(names[:index]), draw.choice([1, 1, 1, 2, 0.2])
            call = {
                "call": name,
                "policy": draw.choice(["random", "round_robin", "least_requests"]),
            }
            call |= draw.choice([{}, {}, {"timeout": "1s", "retry": {"attempts": 2}}])
            step = {**call, "times": times if times >= 1 else {0: "80%", 1: "20%"}}
            steps, visits[name] = components[caller]["endpoints"]["get"], visits[caller] * times
            is_parallel = len(steps) > 1 and draw.random() < 0.5
            steps.append({"parallel": [steps.pop(), step]} if is_parallel else step)
        cores, busy[name] = draw.choice([1, 1, 2, 4]), draw.uniform(0.4, 3.5)
        mean = min(0.06, busy[name] * cores / rate / visits[name])
        busy[name] = mean * rate * visits[name] / cores
        components[name] = {
            "type": "app",
            "nodes": draw.choice([1, 2, 5, 40]),
            "cores": cores,
            "endpoints": {
                "get": [{"cpu": draw.choice([f"{mean:.5f}s", {"exponential": f"{mean:.5f}s"}])}]
            },
            draw.choice(["cost", "core_cost"]): f"{draw.choice([0.05, 0.08, 0.12, 0.3])}/h",
            **draw.choice([{}, {}, {}, {"scheduling": "shared"}, {"queue": {"limit": 8}}]),
        }
    source = {
        "duration": "20s",
        "warmup": "2s",
        "runs": 3,
        "seed": seed,
        "zones": {"names": ZONES},
        "clients": {"users": {"to": names[0], "rate": f"{rate}/s"}},
        "components": components,
    }
    metric = draw.choice(["p99", "p95", "p95", "mean"])
    idle = sim.run(source, set={f"{name}.nodes": 200 for name in names}, jobs=1)[metric].value
    source["slos"] = [f"{metric} < {idle * draw.uniform(1.5, 3):.4f}s"]
    source["slos"] += draw.choice([[], ["availability >= 99%"], [f"{names[-1]}.utilization < 60%"]])
    options = draw.choice([{}, {}, {}, {"one_down": True}, {"zone_down": True}, {"headroom": 0.2}])
    return source, options


def conditions(nodes, options):
    """The settings that must all pass. Zones add no delay here, so only the counts matter."""
    left = [nodes]
    if "one_down" in options:
        left = [{**nodes, name: count - 1} for name, count in nodes.items()] + left
    if "zone_down" in options:
        left = [{k: n - len(range(z, n, 3)) for k, n in nodes.items()} for z in range(3)] + left
    grown = [(nodes, 1 + options["headroom"])] if "headroom" in options else []
    return [*grown, *((each, 1) for each in left)]


def cheapest(source, options, most):
    """Sweeps the fleets that cost no more than `most`. None if there are too many.

    No app here gains from fewer nodes, so a clear miss rules out the fleets that are smaller.
    """
    scenario = sim.Scenario(source)
    prices = {name: each.node_cost for name, each in scenario.resolve().components.items()}
    ruled_out = []

    def settings(nodes, load):
        return {f"{name}.nodes": count for name, count in nodes.items()} | {"load_factor": load}

    def first_run_meets(nodes, load):
        smaller = (at <= load and all(nodes[n] <= e[n] for n in e) for e, at in ruled_out)
        if not all(nodes.values()) or any(smaller):
            return False
        design = scenario.resolve(set=settings(nodes, load)).untraced()
        result = sim.Result(Candidate("", design), [simulate(design, 0)])
        if result.overloaded or max(map(slo_ratio, result.slos)) > CLEAR:
            ruled_out.append((nodes, load))
        return result.verdict != "fail"

    def floor(name):
        """With the others all but idle."""
        for count in itertools.count(1):
            known, nodes = len(ruled_out), dict.fromkeys(prices, 100) | {name: count}
            asked = [each for each in conditions(nodes, options) if min(each[0].values())]
            if asked and (all(first_run_meets(*each) for each in asked) or known == len(ruled_out)):
                return count

    def cost(nodes):
        return sum(prices[name] * count for name, count in nodes.items())

    floors = {name: floor(name) for name in prices}
    spare = most - cost(floors)
    ranges = (range(n, n + int(spare / prices[name] + 1e-6) + 1) for name, n in floors.items())
    fleets = [dict(zip(prices, each, strict=True)) for each in itertools.product(*ranges)]
    fleets = sorted((each for each in fleets if cost(each) <= most + 1e-9), key=cost, reverse=True)
    if len(fleets) > MOST_SWEPT:
        return None
    hopeful = [e for e in fleets if all(first_run_meets(*c) for c in conditions(e, options))]
    for nodes in reversed(hopeful):
        asked = conditions(nodes, options)
        if all(sim.run(scenario, set=settings(*each), jobs=1).passed for each in asked):
            return cost(nodes), nodes
    return math.nan, None


def cost_of(found):
    return next(each.cost for each in found.trials if each.settings == found.best)


def small(seeds):
    """Generated fleets, against a sweep. Target: within 5% of the cheapest."""
    excesses = []
    for seed in seeds:
        source, options = generated(seed)
        found = sim.size(source, **options, jobs=1)
        cost = cost_of(found) if found.passed else math.nan
        if not (swept := cheapest(source, options, cost) if found.passed else (math.nan, None)):
            print(f"  {seed}: too large to sweep")
            continue
        least, nodes = swept
        excesses.append(cost / least - 1)
        print(
            f"  {seed}: {excesses[-1]:+.1%} in {len(found.trials)} designs, "
            f"{found.best and list(found.best.values())} against {nodes and list(nodes.values())}",
            *options,
            flush=True,
        )
    near, exact = (sum(each <= limit for each in excesses) for limit in (0.05, 1e-9))
    print(f"  Of {len(excesses)}, {exact} are the cheapest and {near} within 5%")
    return near == len(excesses)


def twelve(seeds):
    """Online Boutique, and twelve services from one node each. Target: 40 designs at most."""
    graph = Path(__file__).with_name("graph.yaml")
    apps = sim.Scenario.load(graph).resolve().components
    priced = {f"{name}.cost": f"{0.04 * (1 + n % 4):.2f}/h" for n, name in enumerate(apps)}
    priced |= {f"{name}.nodes": 1 for name in apps} | {"users.rate": "2000/s", "duration": "6s"}
    priced |= {"warmup": "1s", "slos": ["p99 < 80ms", "availability >= 99.9%"]}
    met = True
    for file, changes in ((ROOT / "scenarios/online-boutique.yaml", {}), (graph, priced)):
        began = time.process_time()
        found = sim.size(file, set=changes, jobs=1)
        seconds = time.process_time() - began
        print(f"  {file.stem}: {len(found.trials)} designs, {seconds:.0f} CPU s. {found.summary}")
        met &= found.passed and len(found.trials) <= 40
    return met


def main():
    benchmarks = {each.__name__: each for each in (small, twelve)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(benchmarks))
    parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 40))
    given = parser.parse_args()
    met = True
    for name in given.names or benchmarks:
        print(f"{name}: {benchmarks[name].__doc__}", flush=True)
        met &= benchmarks[name](range(given.seeds[0], sum(given.seeds)))
    sys.exit(not met)


if __name__ == "__main__":
    main()
