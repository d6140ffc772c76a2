"""Small scenarios with a cache in front of a store."""

import sim


def cached(cache=None, db=None, users=None, **top):
    """Clients that `top` names stand in place of the usual readers."""
    readers = {"to": "cache.read", "rate": "100/s", "keys": {"count": 1}, **(users or {})}
    components = {
        "cache": {"type": "cache", "to": "db", "capacity": 1000, **(cache or {})},
        "db": {"type": "store", "cores": 1000, **(db or {})},
        **top.pop("components", {}),
    }
    usual = {"duration": "10s", "runs": 1, "clients": {"users": readers}}
    return {**usual, "components": components, **top}


def once(to, at, **options):
    """A client that asks for the only key at one moment."""
    return {"to": to, "users": 1, "requests": 1, "think": at, "keys": {"count": 1}, **options}


def measure(scenario, *names):
    result = sim.run(scenario, jobs=1)
    values = [result[name].value for name in names]
    return values if names[1:] else values[0]
