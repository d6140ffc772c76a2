"""What the searches save, and whether their answers are right.

    python -m tests.benchmarks.experiments [size] [searches] [erlang] [jobs] [pairing]

Exits with 1 if a target is missed. `jobs` measures wall-clock time, so it needs two idle cores.
"""

import argparse
import math
import platform
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import sim

SCENARIOS = Path(__file__).parents[2] / "scenarios"


def service(rate, mean, slo, duration, **settings):
    steps = [{"cpu": {"exponential": f"{mean}s"}}]
    app = {"type": "app", "cost": "0.1/h", "endpoints": {"work": steps}}
    return {
        "duration": duration,
        "warmup": "5s",
        "clients": {"users": {"to": "edge", "rate": f"{rate}/s"}},
        "components": {"edge": {"type": "load_balancer", "to": "app"}, "app": app},
        "slos": [slo],
        **settings,
    }


def timed(clock, work, *arguments, **options):
    start = clock()
    answer = work(*arguments, **options)
    return clock() - start, answer


def size():
    """The search against the full sweep, with the answer near to and far from saturation."""
    met, vary = True, {"app.nodes": "1..64"}
    for slo in ("p99 < 500ms", "p99 < 245ms"):
        source = service(200, 0.05, slo, "60s", runs=5)
        searching, found = timed(time.process_time, sim.size, source, vary, jobs=1)
        sweeping, swept = timed(time.process_time, sim.sweep, source, vary, jobs=1)
        print(
            f"  {slo}: size {found.best} in {searching:.1f} CPU s, sweep {swept.best} in "
            f"{sweeping:.1f} CPU s: {searching / sweeping:.1%} (target: 20% at most)"
        )
        met &= found.passed and found.best == swept.best and searching <= sweeping / 5
    return met


def searches():
    """The CPU time of `limit` and `size`. Put another version on PYTHONPATH to compare it."""
    for name, variant, vary in (
        ("thundering-herd", "jitter", None),
        ("replica-lag", "primary", None),
        ("quorum", "majority", None),
        ("idempotent-retries", "request-ids", None),
        ("rate-limiting", "bucket", None),
        ("thundering-herd", "base", {"db.cores": "1..64"}),
        ("hot-key", "base", {"db.cores": "1..64"}),
        ("async-queue", "base", {"shop.nodes": "1..64"}),
        ("scaling-strategies", "base", {"app.nodes": "1..200"}),
    ):
        search, file = partial(sim.size, vary=vary) if vary else sim.limit, SCENARIOS / name
        seconds, found = timed(time.process_time, search, f"{file}.yaml", variant=variant, jobs=1)
        print(
            f"  {'size' if vary else 'limit'} {name}: {found.best} in {seconds:.1f} CPU s",
            flush=True,
        )
    return True


def slower_than(limit, rate, mean, cores):
    """The share of an M/M/c queue's responses that take longer than `limit`."""
    load, blocked = rate * mean, 1.0
    if cores <= load:
        return 1.0
    for servers in range(1, cores + 1):
        blocked = load * blocked / (servers + load * blocked)
    waits = blocked / (1 - load / cores * (1 - blocked))
    serve, drain = 1 / mean, cores / mean - rate
    alone = math.exp(-serve * limit)
    if math.isclose(serve, drain):
        return alone * (1 + waits * serve * limit)
    queued = (drain * alone - serve * math.exp(-drain * limit)) / (drain - serve)
    return (1 - waits) * alone + waits * queued


def erlang():
    """The fewest cores of one node, against Erlang C."""
    met = True
    for rate, mean, limit in ((50, 0.05, 0.3), (150, 0.05, 0.3), (400, 0.05, 0.3)):
        tails = {cores: slower_than(limit, rate, mean, cores) for cores in range(1, 65)}
        exact = min(cores for cores, tail in tails.items() if tail < 0.01)
        found = sim.size(service(rate, mean, f"p99 < {limit}s", "10m"), {"app.cores": "1..64"})
        print(
            f"  {rate}/s: size {found.best}, Erlang C {exact} "
            f"({tails[exact]:.2%} too slow, and {tails[exact - 1]:.2%} with one less)"
        )
        met &= found.best == {"app.cores": exact}
    return met


def jobs():
    """Two processes against one on a long sweep."""
    source, vary = service(1000, 0.01, "p99 < 100ms", "2m", runs=5), {"app.nodes": "12..23"}
    one, alone = timed(time.perf_counter, sim.sweep, source, vary, jobs=1)
    two, together = timed(time.perf_counter, sim.sweep, source, vary, jobs=2)
    same = alone.document.to_json() == together.document.to_json()
    print(f"  {one:.1f} s against {two:.1f} s: {one / two:.2f} times (target: 1.7); same: {same}")
    return same and one / two >= 1.7


def pairing(runs=10):
    """How many times the runs it takes to know a difference as well without shared traffic.

    An interval's width goes with the root of variance over runs, so this is the variance of an
    unpaired difference over that of the paired one.
    """
    everything = {"mean": [], "served_p99": []}
    for file in sorted(SCENARIOS.glob("*.yaml")):
        base, *others = sim.compare(file, runs=runs).values()
        cells = []
        for metric, pooled in everything.items():
            ratios = []
            for ours, theirs in ((each[metric].runs, base[metric].runs) for each in others):
                steps = [a - b for a, b in zip(ours, theirs, strict=True)]
                if all(map(math.isfinite, steps)) and (paired := statistics.variance(steps)):
                    ratios.append(
                        (statistics.variance(ours) + statistics.variance(theirs)) / paired
                    )
            pooled += ratios
            cells.append(f"{metric} {statistics.median(ratios):8.1f}" if ratios else f"{metric} -")
        print(f"  {file.stem:26}", *cells, sep="  ", flush=True)
    for metric, ratios in everything.items():
        low, middle, high = statistics.quantiles(ratios)
        print(
            f"  {metric}, {len(ratios)} pairs: median {middle:.1f}, quartiles {low:.1f}, {high:.1f}"
        )
    return True


def main():
    benchmarks = {each.__name__: each for each in (size, searches, erlang, jobs, pairing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(benchmarks))
    names = parser.parse_args().names or list(benchmarks)
    if unknown := set(names) - benchmarks.keys():
        parser.error(f"no benchmark is called {min(unknown)}")
    print(f"Python {platform.python_version()} on {platform.machine()}")
    met = True
    for name in names:
        print(f"{name}: {benchmarks[name].__doc__.splitlines()[0]}", flush=True)
        met &= benchmarks[name]()
    sys.exit(not met)


if __name__ == "__main__":
    main()
