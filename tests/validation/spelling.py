"""The harness's set-ups and idle measurements, spelt as a scenario's settings."""

from tests.validation import idle, load


def seconds(value):
    return f"{value:.9f}s"


def measured(distribution, times=1.0, plus=0.0):
    """An idle measurement, scaled and shifted."""
    points = zip(idle.PERCENTILES, distribution["quantiles"], strict=True)
    return {"quantiles": {f"p{p}": seconds(value * times + plus) for p, value in points}}


def app(node, at_idle):
    """A worker is a thread with a core of its own, so a slow node stretches only the sleep."""
    sleep = {"p50": seconds(node.p50), "p99": seconds(node.p99)}
    return {
        "type": "app",
        "cores": node.workers,
        "max_concurrent": node.workers,
        "queue": {"limit": node.queue_limit},
        "network": measured(at_idle["round_trip"], times=0.5),
        "endpoints": {"get": [{"cpu": sleep}, {"wait": measured(at_idle["sleep_overshoot"])}]},
    }


def scenario(setup, users, components, **rest):
    return {
        "duration": seconds(setup.duration),
        "warmup": seconds(getattr(setup, "warmup", 0)),
        "drain": seconds(load.DRAIN),
        "clients": {"users": users},
        "components": components,
        **rest,
    }
