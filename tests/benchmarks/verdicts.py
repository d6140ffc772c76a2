"""How often `runs: auto` gives a verdict when the true value is at the limit, or under it.

An M/M/1 queue's response time is exponential, so its mean and percentiles are known.
Run with `python -m tests.benchmarks.verdicts`.
"""

import math
from collections import Counter

import numpy as np

import sim
from sim.results.result import Candidate, Result
from sim.results.statistics import LOOKS
from tests.results.made_up import scenario

TRIALS, RUNS = 400, 1000


def main():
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


if __name__ == "__main__":
    main()
