"""How often verdicts are wrong, on designs whose answers follow from queueing theory.

python -m tests.benchmarks.verdicts [latency] [capacity] [limit]
"""

import math
import statistics
import sys
from collections import Counter

import numpy as np

import sim
from sim.results.result import Candidate, Result
from sim.results.statistics import LOOKS
from tests.results.made_up import scenario

TRIALS, RUNS = 400, 1000


def latency():
    """`runs: auto` on an M/M/1 queue, whose response time is exponential."""
    random = np.random.default_rng(0)
    for load, seconds in ((50, 20), (80, 100), (80, 20)):
        mean = 1000 / (100 - load)
        slos = [f"p{n} < {-mean * math.log(1 - n / 100):.3f}ms" for n in (99, 90)]
        slos.append(f"mean < {mean}ms")
        slos += [f"p99 < {room * mean * math.log(100):.3f}ms" for room in (1.5, 2)]
        source = scenario(duration=f"{seconds + 5}s", warmup="5s", resolution="1h", slos=slos)
        source["clients"]["users"]["rate"] = f"{load}/s"
        pool = sim.run(source, runs=RUNS).recordings
        candidate = Candidate("base", sim.Scenario(source).resolve())
        for slo in slos:
            verdicts = Counter()
            for _ in range(TRIALS):
                runs = [pool[index] for index in random.choice(RUNS, LOOKS[-1], replace=False)]
                looks = (Result(candidate, runs[:count]).check(slo).verdict for count in LOOKS)
                verdicts[next((each for each in looks if each != "inconclusive"), None)] += 1
            shares = "  ".join(f"{v} {verdicts[v] / TRIALS:5.1%}" for v in ("pass", "fail"))
            print(f"{load}% busy, {seconds:3}s  {slo:18} {shares}")


def exponential(milliseconds):
    return {"exponential": f"{milliseconds}ms"}


def app(*steps, **settings):
    return {"type": "app", "endpoints": {"get": list(steps)}, **settings}


def full_at_100(rate):
    """Designs that can serve a mean of exactly 100/s."""

    def design(components, slo="p99 < 60s", **client):
        users = {"to": next(iter(components)), "rate": f"{rate}/s", **client}
        return scenario(duration="30s", clients={"users": users}, components=components, slos=[slo])

    # A lognormal's mean is its median times exp(σ²/2), here with σ = 1.
    p50, z = 40 / math.exp(0.5), statistics.NormalDist().inv_cdf(0.99)
    skewed = {"cpu": {"p50": f"{p50:.4f}ms", "p99": f"{p50 * math.exp(z):.4f}ms"}}
    bursts = {"base": f"{0.75 * rate}/s", "peak": f"{1.5 * rate}/s", "for": "1s", "every": "3s"}
    store = {"type": "store", "read": exponential(5)}
    # Under uniform keys, a cache that holds half of them answers half of the reads.
    cache = {"type": "cache", "to": "db", "capacity": 5000, "preload": True}
    return {
        "lognormal, shared cores": design({"app": app(skewed, cores=4, scheduling="shared")}),
        "random balancer": design(
            {
                "edge": {"type": "load_balancer", "to": "app", "policy": "random"},
                "app": app({"cpu": exponential(30)}, nodes=3),
            }
        ),
        "bursts": design({"app": app({"cpu": exponential(10)})}, rate={"bursts": bursts}),
        "two reads": design({"app": app({"read": "db", "times": 2}), "db": store}),
        "cache misses": design(
            {"cache": cache, "db": {**store, "read": "20ms"}},
            to="cache.read",
            keys={"count": 10_000},
        ),
        "threads": design(
            {"app": app({"cpu": "2ms"}, {"wait": "78ms"}, cores=8, max_concurrent=8)}
        ),
        "connections": design({"app": app({"wait": exponential(40)})}, pool={"size": 4}),
        "workers": design(
            {
                "jobs": {"type": "queue", "to": "app", "consumers": 8},
                "app": app({"cpu": exponential(20)}, cores=2),
            },
            "jobs.max_age < 60s",
        ),
    }


def capacity(pool=30):
    """A loose SLO near the capacity. Each trial has runs of its own."""
    for rate in (90, 95, 100, 101, 103, 106):
        verdicts = {1: Counter(), 3: Counter(), 10: Counter()}
        for source in full_at_100(rate).values():
            made = sim.run(source, runs=pool)
            for runs, counts in verdicts.items():
                trials = (made.recordings[i : i + runs] for i in range(0, pool, runs))
                counts.update(Result(made.candidate, each).verdict for each in trials)
        cells = (
            f"{runs} runs: {each['pass']:3} pass {each['fail']:3} fail of {each.total()}"
            for runs, each in verdicts.items()
        )
        print(f"{rate:3}%", *cells, sep="   ", flush=True)


def limit(seeds=10):
    """M/M/1 with 5 ms of service, whose p99 is ln(100) / (200/s - rate)."""
    source = scenario(duration="60s", warmup="5s", slos=["p99 < 110ms"])
    source["components"]["app"] = app({"cpu": exponential(5)})
    found = [sim.limit(source, seed=seed, set={"users.rate": "100/s"}) for seed in range(seeds)]
    print(f"The true limit is {200 - math.log(100) / 0.11:.0f}/s.")
    for end in ("passes_at", "estimate", "fails_at"):
        print(end, sorted(round(100 * (getattr(each.limit, end, 0) or 0)) for each in found))
    print("runs", statistics.mean(sum(trial.runs for trial in each.trials) for each in found))


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (latency, capacity, limit)}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
