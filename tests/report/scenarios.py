"""Small systems whose behaviour is plain from their numbers."""


def app(*calls, cpu="2ms", **settings):
    steps = [{"cpu": {"exponential": cpu}}, *({"call": name} for name in calls)]
    return {"type": "app", "endpoints": {"go": steps}, **settings}


# For 5 of the 16 measured seconds, half of the requests go to a node that refuses them.
OUTAGE = {
    "name": "Outage",
    "description": "Do users notice a dead node?",
    "duration": "20s",
    "warmup": "4s",
    "runs": 3,
    "clients": {"users": {"to": "web", "rate": "100/s"}},
    "components": {"web": app(nodes=2, cost="0.5/h"), "spare": app()},
    "events": [{"at": "10s", "for": "5s", "crash": "web/0"}],
    "slos": ["availability >= 95%", "served_p99 < 1s"],
    "variants": {"retry": {"users.retry": {"attempts": 12}}},
}

MARKUP = "<i>$x_{$&*名前*|"
FORMULA = "=SUM(1)"
AWKWARD = {
    "name": "<script>alert(1)</script>",
    "description": "[a](b) @team \x1b[2J",
    "duration": "6s",
    "runs": 1,
    "clients": {"利用者": {"to": "MARKUP", "rate": "50/s"}},
    "components": {"MARKUP": app(nodes=2)},
    "events": [{"at": "1s", "for": "1s", "crash": "MARKUP/0"}],
    "variants": {"FORMULA": {"利用者.rate": "60/s"}},
}


STORE = "product-catalogue-and-recommendations-storage"


def sprawl():
    """Thirty components in four layers, with edges that cross and one that skips a layer."""
    stores = {f"{STORE}-{n}": app() for n in range(9)}
    services = {f"service-{n}": app(f"{STORE}-{n * 2 % 9}") for n in range(12)}
    fronts = {f"front-{n}": app(f"service-{n}", f"service-{(n + 8) % 12}") for n in range(8)}
    return {
        "duration": "4s",
        "runs": 1,
        "clients": {"users": {"to": "gateway", "rate": "10/s"}},
        "components": {"gateway": app(*fronts, f"{STORE}-0"), **fronts, **services, **stores},
    }


def queue(rate="50/s", slos=("p99 < 1m",)):
    """Each node serves 20/s. Nobody gives up, so a loose SLO is met even under overload."""
    return {
        "duration": "10s",
        "runs": 2,
        "clients": {"users": {"to": "web", "rate": rate}},
        "components": {"web": app(cpu="50ms", nodes=4, cores=1, cost="1/h")},
        "slos": list(slos),
    }


def repeated(document, count, **changes):
    """So many variants, each a changed copy of the first."""
    first = next(iter(document.variants.values())).model_copy(update=changes)
    variants = {f"v{n}": first for n in range(count)}
    return document.model_copy(update={"variants": variants, "ranking": list(variants)})
