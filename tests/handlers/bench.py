"""Runs a handler that a test has just defined, on an app in front of a store."""

from itertools import count

import sim

STORE = {"type": "store", "cores": 100, "read": "1ms", "write": "2ms", "per_row": "0s"}
_names = count()


def named(function, **declared):
    name = f"test.{next(_names)}"
    sim.handler(name, **declared)(function)
    return name


def scenario(
    function, *, users=1, client=None, options=None, app=None, db=None, more=None, declared=None,
    **top,
):  # fmt: skip
    """Without `client`, each of the `users` sends one request at time 0."""
    step = {"handler": named(function, **declared or {})}
    step |= {"db": "db"} if "db" in function.__annotations__ else {}
    return {
        "duration": "10s",
        "drain": "10s",
        "runs": 1,
        "clients": {"users": {"to": "app.go", **(client or {"users": users, "requests": 1})}},
        "components": {
            "app": {"type": "app", "endpoints": {"go": step | (options or {})}, **(app or {})},
            "db": STORE | (db or {}),
            **(more or {}),
        },
        **top,
    }


def run(function, **settings):
    return sim.run(scenario(function, **settings))


def values(result, *metrics):
    return [result[metric].value for metric in metrics]
