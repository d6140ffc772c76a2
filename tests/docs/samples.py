"""The files that a page expects its reader to have: the checkout's traces, and made-up ones."""

import gzip
import json
import shutil
from pathlib import Path

TRACES = Path("tests/validation/traced/light.otlp.jsonl.gz")
LATENCIES = [4 + n / 50 for n in range(200)]
BUCKETS = {"0.004": 0, "0.005": 50, "0.006": 100, "0.007": 150, "0.008": 200, "+Inf": 200}
LOG_LINE = '192.0.2.1 - - [31/Jan/2025:14:05:{:02} +0000] "GET /products/{} HTTP/1.1" 200 512\n'
# Eleven busy nodes cannot keep up, twelve can, and one more is the spare.
FLEET = {
    "duration": "20s",
    "runs": 1,
    "clients": {"users": {"to": "edge", "rate": "11.3/s", "arrivals": "even"}},
    "components": {
        "edge": {"type": "load_balancer", "to": "app"},
        "app": {"type": "app", "endpoints": {"view": [{"cpu": "1s"}]}},
    },
    "slos": ["mean < 1.05s"],
}


def write_samples(page):
    if page in ("README", "tutorial"):
        folder = TRACES.parent if page == "README" else Path()
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(__file__).parents[2] / TRACES, folder)
    if page == "experiments":
        Path("shop.yaml").write_text(json.dumps(FLEET))
    if page == "measurements":
        column = "".join(f"{each:.2f}\n" for each in LATENCIES)
        Path("latencies.txt").write_text(column)
        Path("idle.csv").write_text(f"latency_ms\n{column}")
        buckets = (
            f'rpc_seconds_bucket{{handler="/cart",le="{edge}"}} {count}\n'
            for edge, count in BUCKETS.items()
        )
        Path("metrics.txt").write_text("# TYPE rpc_seconds histogram\n" + "".join(buckets))
        log = "".join(LOG_LINE.format(n // 5, n % 7) for n in range(200))
        Path("access.log.gz").write_bytes(gzip.compress(log.encode()))
