"""Optimistic concurrency under each backoff, against the AWS Architecture Blog's experiment.

    python -m tests.benchmarks.backoff [--runs N]

The expected figures are means of 300 runs of the model of aws-samples/aws-arch-backoff-simulator.
Exits with 1 if any of ours is more than 5% away.
"""

import argparse
from pathlib import Path

import sim

SCENARIO = Path(__file__).parents[2] / "scenarios" / "lost-updates.yaml"

# Write calls, and the seconds until all have finished: each a mean and one run's deviation.
EXPECTED = {
    "no-backoff": ((2422, 32), (2.029, 0.043)),
    "exponential": ((1854, 58), (63.445, 4.017)),
    "equal-jitter": ((812, 8), (6.637, 0.656)),
    "full-jitter": ((796, 7), (4.874, 0.499)),
    "decorrelated-jitter": ((1005, 29), (4.516, 0.671)),
}


def measure(variant, runs):
    result = sim.run(SCENARIO, variant=variant, set={"runs": runs})
    return result["write_calls"].value, result["p100"].value


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, worst = parser.parse_args().runs, 0.0
    for variant, expected in EXPECTED.items():
        print(f"{variant:20}", end="")
        for ours, (theirs, _) in zip(measure(variant, runs), expected, strict=True):
            print(f" {ours:9.4g} against {theirs:<7g} {ours / theirs - 1:+6.1%}", end="")
            worst = max(worst, abs(ours / theirs - 1))
        print()
    raise SystemExit(worst > 0.05)


if __name__ == "__main__":
    main()
