"""The time and peak memory of what users type, each in a fresh process. Needs idle cores.

python -m tests.benchmarks.commands [time] [memory]
"""

import argparse
import os
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Nothing heavy is imported here, because a child's peak memory starts at its parent's.
LARGE = {"app.nodes": 1000, "db.shards": 256, "users.keys.count": 10_000_000}
ROOT = Path(__file__).parents[2]
STACK = "sim run stack.yaml --no-report"
SMALL_TEST = """
import sim

def test_small():
    app = {"type": "app", "cores": 2, "endpoints": {"view": [{"cpu": {"exponential": "5ms"}}]}}
    clients = {"users": {"to": "app", "rate": "100/s"}}
    scenario = {"duration": "30s", "clients": clients, "components": {"app": app}}
    sim.run(scenario).assert_slos("p99 < 100ms")
"""
TIMED = [
    "sim --help",
    "sim check thundering-herd.yaml",
    "sim run thundering-herd.yaml",
    "sim compare thundering-herd.yaml",
    "sim report reports/thundering-herd/result.json",
    "sim sweep thundering-herd.yaml --vary db.cores=8..64:8",
    "sim size thundering-herd.yaml --vary db.cores=1..64",
    "sim limit thundering-herd.yaml --variant jitter",
    "sim advise thundering-herd.yaml",
    "pytest -q test_empty.py -p no:windtunnel",
    "pytest -q test_empty.py",
    "pytest -q test_small.py",
]
WEIGHED = [
    STACK,
    f"{STACK} --set duration=1000s",
    f"{STACK} --set duration=2000s " + " ".join(f"--set {k}={v}" for k, v in LARGE.items()),
    f"{STACK} --set users.rate=50000/s --set 'slos=[p99 < 1s]'",
]


def measure(command, folder):
    """Seconds by the clock, and the peak resident megabytes of the largest process."""
    began = time.perf_counter()
    words = [sys.executable, "-m", *shlex.split(command)]
    process = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode > 1:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    return time.perf_counter() - began, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 1024
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["time", "memory"])
    parts = parser.parse_args().parts
    print(f"Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as folder:
        for source in ("scenarios/thundering-herd.yaml", "tests/benchmarks/stack.yaml"):
            Path(folder, Path(source).name).write_bytes((ROOT / source).read_bytes())
        Path(folder, "test_small.py").write_text(SMALL_TEST)
        Path(folder, "test_empty.py").write_text("def test_nothing(): pass")
        for part, commands, rounds in (("time", TIMED, 3), ("memory", WEIGHED, 1)):
            for command in commands if part in parts else ():
                seconds, megabytes = min(measure(command, folder) for _ in range(rounds))
                print(f"{seconds:6.2f} s {megabytes:6.0f} MB  {command}", flush=True)


if __name__ == "__main__":
    main()
