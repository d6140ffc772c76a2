"""Recordings with known contents, and a small scenario that really runs."""

import numpy as np

from sim.recording.histogram import Histogram, scale_with
from sim.recording.recording import Recording
from sim.results.result import Candidate, Result
from sim.scenario import Scenario, window_edges

SCOPE = "users.get"


def scenario(**changes):
    """M/M/1 at half load: a response time is exponential with a mean of 20 ms."""
    app = {"type": "app", "endpoints": {"get": [{"cpu": {"exponential": "10ms"}}]}}
    clients = {"users": {"to": "app", "rate": "50/s"}}
    return {"duration": "10s", "clients": clients, "components": {"app": app}, **changes}


def design(**changes):
    return Scenario(scenario(**changes)).resolve()


def recording(of, latencies=(), unserved=0, **series):
    """`latencies` are the same in every window, or else a function of the window's number."""
    edges = np.array(window_edges(of))
    run = Recording(edges, scale_with())
    windows = len(edges) - 1
    rows = [
        np.array(latencies(w) if callable(latencies) else latencies, float) for w in range(windows)
    ]
    histogram = run.histograms[SCOPE, "latency"] = Histogram(run.scale)
    for window, row in enumerate(rows):
        if len(row):
            histogram.add(window, run.scale.bins(row))
    served = np.array([len(row) for row in rows], float)
    series = {
        "offered": served + unserved,
        "served": served,
        "completed": served,
        "failed": unserved,
        "latency_sum": [row.sum() for row in rows],
        **series,
    }
    for name, values in series.items():
        scope, _, name = name.rpartition("__")
        run.series[scope or SCOPE, name] = np.zeros(windows) + values
    return run


def result(of, recordings, label="base"):
    return Result(Candidate(label, of), recordings)


def with_slow_shares(shares, per_window=1000, **changes):
    """A run for each share: that much of it takes 1 s, and the rest 10 ms."""
    of = design(**{"runs": len(shares), **changes})
    slow = [round(share * per_window) for share in shares]
    return result(of, [recording(of, [1.0] * n + [0.01] * (per_window - n)) for n in slow])
