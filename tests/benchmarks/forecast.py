"""How well the time of a run is foretold, on the shipped scenarios and in CPU seconds.

python -m tests.benchmarks.forecast [--longer TIMES] [FILE...]
"""

import argparse
import statistics
import time
from pathlib import Path

from sim.experiments.forecast import pilot_pace, work_of_run
from sim.model import simulate
from sim.scenario import Scenario


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = sorted(Path(__file__).parents[2].glob("scenarios/*.yaml"))
    parser.add_argument("files", nargs="*", type=Path, default=shipped)
    parser.add_argument("--longer", type=float, default=5, help="times the file's duration")
    options = parser.parse_args()
    errors = []
    for file in options.files:
        scenario = Scenario.of(file)
        duration = f"{scenario.resolve().duration * options.longer}s"
        design = scenario.resolve(set={"duration": duration})
        foretold = pilot_pace(design) * work_of_run(design)
        began = time.process_time()
        simulate(design, 0)
        taken = time.process_time() - began
        if taken > 0.05:  # The CPU clock can stand still for milliseconds.
            errors.append(max(foretold / taken, taken / foretold))
        print(f"{foretold:7.2f} s foretold {taken:7.2f} s taken  {file.stem}", flush=True)
    usual, most = statistics.median(errors), max(errors)
    print(f"Out by a factor of {usual:.2f} at the median, and {most:.2f} at most")


if __name__ == "__main__":
    main()
