"""What a call costs with ten times the duration, rate, nodes or keys, as a multiple of its usual.

python -m tests.benchmarks.tenfold [SCENARIO ...]
"""

import argparse
import platform

from sim.errors import InputError
from sim.scenario import Scenario
from sim.scenario.clients import KeySpace
from tests.benchmarks.scale import SHIPPED, STACK, cost


def more_of(design, *settings):
    return {
        f"{name}.{setting}": 10 * value
        for name, component in design.components.items()
        for setting in settings
        if isinstance(value := getattr(component, setting, None), int)
        and not getattr(component, "autoscale", None)
    }


def more_keys(design):
    spaces = {f"keys.{name}": space for name, space in design.keys.items()}
    spaces |= {f"{name}.keys": client.keys for name, client in design.clients.items()}
    return {
        f"{path}.count": 10 * space.count
        for path, space in spaces.items()
        if isinstance(space, KeySpace)
    }


def enlargements(design):
    """Cores grow with the rate, though locks, pools and limits do not."""
    return {
        "duration": {"duration": f"{10 * design.duration}s"},
        "rate": {"load_factor": 10, **more_of(design, "cores")},
        "nodes": more_of(design, "nodes", "shards"),
        "keys": more_keys(design),
    }


def per_call(design, rounds):
    best = min(cost(design) for _ in range(rounds))
    return best.seconds / best.calls


def main():
    scenarios = {"stack": STACK} | {path.stem: Scenario.load(path) for path in SHIPPED}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(scenarios))
    print(f"Python {platform.python_version()}")
    for name in parser.parse_args().scenarios:
        usual = scenarios[name].resolve()
        each, row = per_call(usual, 3), []
        for what, changes in enlargements(usual).items():
            try:
                larger = changes and per_call(scenarios[name].resolve(set=changes), 2)
                row.append(f"{what} {larger / each:5.2f}×" if larger else "")
            except InputError:  # As where transactions would span shards.
                row.append(f"{what} refused")
        print(f"{name:24}", *(f"{cell:16}" for cell in row), flush=True)


if __name__ == "__main__":
    main()
