"""Sampled runs against full ones.

python -m tests.benchmarks.sampling cost              an hour and a day at 20,000 requests a second
python -m tests.benchmarks.sampling boutique          Online Boutique's Black Friday, and its day
python -m tests.benchmarks.sampling shipped [NAME...] each variant, with long quiet around it
python -m tests.benchmarks.sampling generated [DESIGNS] [FIRST_SEED]

Full runs past 20 million calls take too long to make hundreds of. So the last two sample designs
of any size, twenty times over, and their samples are far smaller and noisier than real ones.
"""

import sys
import time
from collections import Counter
from pathlib import Path

from sim.errors import InputError
from sim.scenario import Scenario
from tests.results.drifting import Designs
from tests.sampled import one_run, sampled_run, stretched

ROOT = Path(__file__).parents[2]
STACK = {"users.rate": "20000/s", "app.nodes": 16, "app.cost": "0.1/h", "db.shards": 16}
DAY = {
    "users.rate": {"daily": {"low": "5000/s", "high": "20000/s"}},
    "app.autoscale": {"target": "60%", "min": 2, "max": 40},
    "app.boot": "30s",
}
TIGHT = {"users.timeout": "35ms"}
"""So that some requests are not served."""


def figures(result):
    names = {"unserved": 1 - result["availability"].value, "p99": result["served_p99"].value}
    return names | ({"cost": result["cost"].value} if result.design.priced else {})


def timed(settings, path=ROOT / "tests/benchmarks/stack.yaml"):
    design = Scenario.load(path).resolve(set=settings)
    began = time.process_time()
    result = one_run(design)
    seconds = time.process_time() - began
    told = ", ".join(f"{name} {value:.5g}" for name, value in figures(result).items())
    print(f"  {result.simulated_share:.2%} simulated in {seconds:.0f} CPU s: {told}", flush=True)
    return seconds / result["offered"].value


def cost():
    """A full day takes hours, so it is taken to cost for each request what a full hour does."""
    wave = {"users.rate": {"daily": DAY["users.rate"]["daily"] | {"period": "1h"}}}
    for name, day, hour in ("Level", {}, {}), ("With a wave and an autoscaler", DAY, DAY | wave):
        print(f"{name}: an hour in full, an hour sampled and a day sampled")
        full = timed(STACK | TIGHT | hour | {"duration": "1h", "sampling": "none"})
        for settings in hour | {"duration": "1h"}, day | {"duration": "24h"}:
            print(f"  {full / timed(STACK | TIGHT | settings):.0f} times cheaper")


def boutique(*cases):
    """At 20,000 requests a second, on 100 times the pods, which is 7,800."""
    path = ROOT / "scenarios/online-boutique.yaml"
    apps = {n: c for n, c in Scenario.load(path).resolve().components.items() if c.kind == "app"}
    scaled = {f"{name}.nodes": 100 * app.nodes for name, app in apps.items()} | {
        "shoppers.rate": "20000/s",
        "shoppers.sessions": 500_000,
        "postgres.cores": 200,
        "redis.cpu": {"request": 1, "limit": 1},
    }
    day = {"duration": "24h", "shoppers.rate": DAY["users.rate"]}
    for name, app in apps.items():
        day[f"{name}.autoscale"] = {"target": "70%", "min": 3, "max": 100 * app.nodes}
    hour = {"duration": "1h", "events": [{"at": "30m", "crash": "zones/eu-b"}]}
    for name in cases or ("hour", "day"):
        print(f"Black Friday's {name}")
        timed(scaled | {"hour": hour, "day": day}[name], path)


def has_collapsed(one, other):
    """Whether `one` is worse than `other` by far more than a small sample's noise."""
    bad, good = figures(one), figures(other)
    is_slow = bad["p99"] > 3 * good["p99"]
    return bad["unserved"] > 3 * good["unserved"] + 0.002 or is_slow or one.stopped > other.stopped


def compare(named_designs):
    tally, errors = Counter(), []
    for name, design in named_designs:
        sample = sampled_run(design)
        if not sample or sample.simulated_share == 1:
            tally["simulated in full"] += 1
            continue
        full = one_run(design)
        outcome = "same verdict" if sample.verdict == full.verdict else "other verdict"
        outcome = "MISSED COLLAPSE" if has_collapsed(full, sample) else outcome
        tally[outcome] += 1
        errors.append(abs(figures(sample)["p99"] / figures(full)["p99"] - 1))
        told = [f"{k} {v:.3g} against {figures(full)[k]:.3g}" for k, v in figures(sample).items()]
        print(f"{name}: {sample.simulated_share:.0%}, {outcome}: {', '.join(told)}", flush=True)
        for ours, true in zip(sample.slos, full.slos, strict=True):
            if ours.verdict != true.verdict:
                print(f"    {ours.slo}: {ours.verdict} at {ours.value:.4g}, in full", end=" ")
                print(f"{true.verdict} at {true.value:.4g}", flush=True)
    errors = sorted(each for each in errors if each == each)
    print(dict(tally))
    if errors:
        middle, high = (errors[int(share * len(errors))] for share in (0.5, 0.9))
        print(f"Error of p99: {middle:.1%} at the median, and {high:.1%} at the 90th percentile")


def shipped(*names):
    for path in sorted((ROOT / "scenarios").glob("*.yaml")):
        scenario = Scenario.load(path)
        for variant in scenario.variants if path.stem in (names or [path.stem]) else ():
            design = scenario.resolve(variant)
            memory = min(60, max(each.memory(1e6) for each in design.all_settings()))
            quiet = max(120, design.duration, 8 * memory)
            data = stretched(design.to_data(defaults=False), quiet)
            yield f"{path.stem} {variant}", Scenario(data, path.parent).resolve()


def generated(designs=300, first=20_000):
    for seed in range(int(first), int(first) + int(designs)):
        try:
            yield seed, Scenario(stretched(Designs(seed).scenario(), 1500)).resolve()
        except InputError as error:
            print(f"{seed} is not valid: {error}")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if designs := globals()[command](*arguments):
        compare(designs)
