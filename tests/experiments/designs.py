"""Small designs whose answers follow from arithmetic."""


def app(*steps, **settings):
    return {"type": "app", "endpoints": {"get": list(steps)}, **settings}


def fleet(rate="95/s", **changes):
    """Even arrivals, in turn to nodes that take 50ms each: a node keeps up with 20/s, exactly."""
    return {
        "duration": "5s",
        "runs": 2,
        "clients": {"users": {"to": "edge", "rate": rate, "arrivals": "even", "timeout": "1s"}},
        "components": {
            "edge": {"type": "load_balancer", "to": "app"},
            "app": app({"cpu": "50ms"}, cost="0.1/h"),
        },
        "slos": ["p95 < 60ms"],
        **changes,
    }


def stack(store=None, **changes):
    """An app that can do 100/s before a store that can do 50/s, under 160/s."""
    users = {"to": "app", "rate": "160/s", "keys": {"count": 500}, "timeout": "1s"}
    return {
        "duration": "6s",
        "runs": 2,
        "clients": {"users": users},
        "components": {
            "app": app({"cpu": "10ms"}, {"read": "db"}, cost="0.1/h"),
            "db": {
                "type": "store",
                "read": "20ms",
                "write": "20ms",
                "cost": "1/h",
                **(store or {}),
            },
        },
        "slos": ["p90 < 300ms"],
        **changes,
    }
