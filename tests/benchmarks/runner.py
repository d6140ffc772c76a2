"""What a second job gains, what a small SLO test costs, and how many runs pairing saves.

Run with `python -m tests.benchmarks.runner [SCENARIO...]`.
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import numpy as np

import sim
from tests.results.made_up import scenario

SCENARIOS = Path(__file__).parents[2] / "scenarios"


def second_job():
    source, seconds = scenario(duration="20m", runs=100), []
    for jobs in (1, 2):
        began = time.perf_counter()
        sim.run(source, jobs=jobs)
        seconds.append(time.perf_counter() - began)
    one, two = seconds
    print(f"100 runs: {one:.1f}s with one job, {two:.1f}s with two: {one / two:.2f} times as fast")


def small_test():
    timed = (
        "import time; began = time.process_time(); import sim;"
        f"sim.run({scenario(duration='60s')}).assert_slos('p99 < 1s');"
        "print(time.process_time() - began)"
    )
    times = [float(subprocess.check_output([sys.executable, "-c", timed])) for _ in range(5)]
    print(f"A test of 5 runs of 3,000 requests, imports included: {median(times):.2f}s of CPU")


def pairing(path):
    """Unpaired runs need the variance of the two sides over that of their difference."""
    base, *others = sim.compare(path, runs=10).values()
    for name in ("goodput", "mean"):
        pairs = [(np.array(base[name].runs), np.array(each[name].runs)) for each in others]
        gains = [(a.var() + b.var()) / (a - b).var() for a, b in pairs if (a - b).var() > 0]
        listed = ", ".join(f"{gain:.1f}" for gain in gains) or "identical runs"
        print(f"{path.stem}, {name}: unpaired runs needed for each paired one: {listed}")


if __name__ == "__main__":
    second_job()
    small_test()
    for path in [SCENARIOS / f"{name}.yaml" for name in sys.argv[1:]] or SCENARIOS.glob("*.yaml"):
        pairing(path)
