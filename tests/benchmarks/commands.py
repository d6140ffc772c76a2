"""The time and peak memory of what users type, each in a fresh process. Needs idle cores.

python -m tests.benchmarks.commands [small] [time] [memory]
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
TINY = """
duration: 10s
clients:
  users: {to: app, rate: 50/s, timeout: 1s}
components:
  app: {type: app, nodes: 2, cost: 0.1/h, endpoints: {view: [{cpu: {exponential: 10ms}}]}}
slos: [p90 < 100ms]
variants:
  small: {app.nodes: 1, app.speeds: [0.6]}
"""
TRACES = (
    "from pathlib import Path; from tests.calibration import test_import, tracing;"
    "Path({!r}).write_text(tracing.otlp_lines(test_import.shop(100)))"
)
SMALL = [
    "sim --help",
    "sim new",
    "sim schema",
    "sim check tiny.yaml",
    "sim run tiny.yaml --no-report",
    "sim run tiny.yaml",
    "sim report reports/tiny",
    "sim compare tiny.yaml",
    "sim sweep tiny.yaml --vary app.nodes=1..4",
    "sim size tiny.yaml --vary app.nodes=1..4",
    "sim limit tiny.yaml",
    "sim advise tiny.yaml --variant small",
    "sim chaos tiny.yaml",
    "sim diff tiny.yaml tiny.yaml",
    "sim fit latencies.txt --unit ms",
    "sim import traces.json --out imported.yaml",
    "sim verify imported.yaml traces.json",
    "from_python",
    "pytest -q test_empty.py -p no:windtunnel",
    "pytest -q test_empty.py",
    "pytest -q test_small.py",
    "pytest -q --scenarios tiny.yaml -k base",
]
"""Every command, on so little that its fixed cost is most of its time."""
TIMED = [
    "sim check thundering-herd.yaml",
    "sim run thundering-herd.yaml",
    "sim compare thundering-herd.yaml",
    "sim report reports/thundering-herd/result.json",
    "sim sweep thundering-herd.yaml --vary db.cores=8..64:8",
    "sim size thundering-herd.yaml --vary db.cores=1..64",
    "sim limit thundering-herd.yaml --variant jitter",
    "sim advise thundering-herd.yaml",
    "sim chaos thundering-herd.yaml --variant jitter",
]
WEIGHED = [
    STACK,
    f"{STACK} --set duration=1000s",
    f"{STACK} --set duration=2000s " + " ".join(f"--set {k}={v}" for k, v in LARGE.items()),
    f"{STACK} --set users.rate=50000/s --set 'slos=[p99 < 1s]'",
]


def measure(command, folder):
    """Seconds by the clock and of CPU, and the peak resident megabytes of the largest process."""
    began = time.perf_counter()
    words = [sys.executable, "-m", *shlex.split(command)]
    process = subprocess.Popen(
        words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode > 1:
        raise SystemExit(f"{command} ended with status {process.returncode}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["small", "time", "memory"])
    parts = parser.parse_args().parts
    print(f"Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as folder:
        for source in ("scenarios/thundering-herd.yaml", "tests/benchmarks/stack.yaml"):
            Path(folder, Path(source).name).write_bytes((ROOT / source).read_bytes())
        files = {
            "tiny.yaml": TINY,
            "latencies.txt": "".join(f"{1000 / n}\n" for n in range(1, 1001)),
            "from_python.py": "import sim; sim.run('tiny.yaml').assert_slos()",
            "test_small.py": SMALL_TEST,
            "test_empty.py": "def test_nothing(): pass",
        }
        for name, text in files.items():
            Path(folder, name).write_text(text)
        traces = TRACES.format(str(Path(folder, "traces.json")))
        subprocess.run([sys.executable, "-c", traces], cwd=ROOT, check=True)
        listed = {"small": (SMALL, 3), "time": (TIMED, 3), "memory": (WEIGHED, 1)}
        for commands, rounds in map(listed.get, parts):
            for command in commands:
                tries = (measure(command, folder) for _ in range(rounds))
                clock, cpu, megabytes = map(min, zip(*tries, strict=True))
                print(f"{clock:6.2f} s {cpu:6.2f} s CPU {megabytes:6.0f} MB  {command}", flush=True)


if __name__ == "__main__":
    main()
