"""Input past a limit is refused by the real command, under a cap on memory and CPU time."""

import json
import subprocess
import sys

import pytest

resource = pytest.importorskip("resource")

ALL_IN_ONE_PROCESS = """
import contextlib, io, json, sys
from sim.cli import main

for words in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            main([*words, "--no-report", "--jobs=1"])
        except SystemExit as stop:
            print(json.dumps([stop.code, said.getvalue()]))
"""
APP = {"type": "app", "endpoints": {"get": []}}
SHARDS = {"type": "store", "shards": 10_000}
BALANCER = {"type": "load_balancer", "to": "app"}
ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20)
)


def design(client=(), app=(), more=(), **top):
    users = {"to": "app", "rate": "10/s", "keys": {"count": 10}, **dict(client)}
    components = {"app": APP | dict(app), **dict(more)}
    return json.dumps(
        {"duration": "1h", "clients": {"users": users}, "components": components} | top
    )


def steps(*listed):
    return {"endpoints": {"get": list(listed)}}


SCATTER = {"per_row": "1us", "queries": {"all": {"access": "key", "scatter": True}}}
LONG = steps({"times": 1000, "steps": [{"times": 900, "wait": "0s"}]})
SILENT = {"bursts": {"base": "0/s", "peak": "1/d", "for": "1ms", "every": "1s"}}
RING = {"sharding": {"type": "consistent_hash", "vnodes": 10_000}}
PROBES = {"nodes": 100, "health_check": {"every": "10ms"}}
SCALER = {"autoscale": {"target": "50%", "max": 2, "every": "100ms"}}
CASES = [
    ("larger than 1,000,000 bytes", "#" * 1_000_001),
    ("nested more than 50", "[" * 100_000),
    ("aliases expanded", ALIASES),
    ("The most is 100,000", design(more={f"db{n}": SHARDS for n in range(11)})),
    ("keys.count: must be at most", design({"keys": {"count": 10**13}})),
    ("100,000 windows", design(resolution="1us")),
    ("a design this large", design(app={"nodes": 10_000}, resolution="100ms")),
    ("db: its nodes would hold", design(more={"db": SHARDS | RING})),
    ("lb: its nodes", design(app={"nodes": 5000}, more={"lb": BALANCER | {"nodes": 5000}})),
    ("app: its nodes", design(app={"nodes": 5000} | steps({"wait": "0s", "times": 5000}))),
    ("Raise max_in_flight", design({"rate": None, "users": 600_000, "think": "1h"})),
    ("With sampling: auto", design({"rate": "1e9/s"}, sampling="none")),
    ("Shorten the duration", design({"rate": "1e12/s"})),
    ("Shorten the drain", design({"rate": "1k/s"}, drain="1000d")),
    ("rate: changes more than", design({"rate": SILENT}, drain="1000d")),
    ("health_check: a run", design(app={"nodes": 1000}, more={"lb": BALANCER | PROBES})),
    ("autoscale: a run", design({"rate": "1/d"}, SCALER, duration="1000d")),
    ("users: a run", design({"to": "db.all", "rate": "1M/s"}, more={"db": SHARDS | SCATTER})),
    ("users: a run", design({"rate": None, "replay": {"file": "log.csv"}}, LONG)),
]


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


def test_each_limit_is_one_line(tmp_path):
    (tmp_path / "log.csv").write_text("time_ms,endpoint\n" + "1,get\n" * 12_000)
    (tmp_path / "small.yaml").write_text(design())
    for number, (_, text) in enumerate(CASES):
        (tmp_path / f"{number}.yaml").write_text(text)
    expected = [(cause, ["run", f"{number}.yaml"]) for number, (cause, _) in enumerate(CASES)]
    expected += [
        ("over 10,000 values", ["sweep", "small.yaml", "--vary=app.cores=1..1e15"]),
        ("10,000 points", ["sweep", "small.yaml", "--vary=app.nodes=1..100", "--vary=seed=1..100"]),
        ("same kind of unit", ["sweep", "small.yaml", f"--vary=load_factor=0.1..{'9' * 400}.5"]),
    ]
    done = subprocess.run(
        [sys.executable, "-c", ALL_IN_ONE_PROCESS],
        input=json.dumps([words for _, words in expected]),
        capture_output=True,
        text=True,
        cwd=tmp_path,
        preexec_fn=cap,
        check=True,
    )
    for (cause, _), line in zip(expected, done.stdout.splitlines(), strict=True):
        status, said = json.loads(line)
        assert (status, said.count("\n")) == (2, 1) and cause in said, (cause, said)
