"""Small scenarios around one store."""

import sim

MIXED = {"rate": "200/s", "mix": {"read": "50%", "write": "50%"}, "keys": {"count": 50}}


def scenario(db, users=MIXED, steps=None, clients=None, components=None, **top):
    """Users call the store, or else an app that takes `steps`."""
    parts = {"db": {"type": "store", **db}, **(components or {})}
    if steps is not None:
        parts["app"] = {"type": "app", "cores": 100, "endpoints": {"work": steps}}
    return {
        "duration": "10s",
        "runs": 1,
        "clients": {"users": {"to": "db" if steps is None else "app", **users}, **(clients or {})},
        "components": parts,
        **top,
    }


def run(*parts, **options):
    return sim.run(scenario(*parts, **options), jobs=1)


def even(rate, endpoint=None, keys=10**9, **more):
    """Evenly spaced requests, which hardly ever meet on a key."""
    to = {"to": f"db.{endpoint}"} if endpoint else {}
    return {"rate": rate, "arrivals": "even", "keys": {"count": keys}, **to, **more}


def values(result, *names):
    return tuple(result[name].value for name in names)


def marks(result):
    return [(round(mark.start, 3), mark.label) for mark in result.recordings[0].marks]
