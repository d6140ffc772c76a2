import pytest

from tests.scenario.shop import refused_with, shop

STORE = {"type": "store"}
BOTS = {"to": "db.read", "rate": "1/s", "keys": {"count": 5}}
VIEW = "app.endpoints.view"


def event(**written):
    return {"events": [{"at": "1s", **written}]}


def chain(length):
    return {
        f"b{n}": {"type": "load_balancer", "to": f"b{n - 1}" if n else "app"} for n in range(length)
    }


def repeated(times, depth):
    return [{"times": times, "steps": repeated(times, depth - 1)}] if depth else [{"cpu": "1ms"}]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"a/b": STORE}, 'a name cannot hold "/"'),
        ({"keys": {"products": {"count": 1}, "a.b": {"count": 1}}}, 'a name cannot hold "."'),
        ({"ignore": STORE}, "reserved"),
        ({"components.seed": STORE}, "reserved"),
        ({"components.shoppers": STORE}, "a client has this name too"),
        ({"keys.session": {"count": 1}}, "a user's own record"),
        ({"edge.to": "ap"}, 'components.edge.to: unknown component "ap". Did you mean "app"?'),
        ({"edge.to": "shoppers"}, "is a client"),
        ({"edge.to": "edge"}, "cycle: edge → edge"),
        ({VIEW: [{"call": "edge.view"}]}, "cycle"),
        ({"edge.fallback": "edge.view"}, "cycle: edge.view → edge.view"),
        ({VIEW: [{"call": "db"}]}, "several endpoints. Name one: db.read, db.write"),
        ({VIEW: [{"call": "db.raed"}]}, 'no endpoint "raed". Did you mean "read"?'),
        ({f"{VIEW}.1.fallback": "dbb"}, 'view.1.fallback: unknown component "dbb"'),
        ({f"{VIEW}.1.fallback": "app"}, 'view.1.fallback: "app" has several endpoints'),
        ({f"{VIEW}.1.fallback": "app.view"}, "cycle: app.view → app.view"),
        ({"shoppers.fallback": "db.raed"}, 'clients.shoppers.fallback: "db" has no endpoint'),
        ({f"{VIEW}.1.key": "product"}, 'unknown key space "product". Did you mean "products"?'),
        ({"shoppers.keys": "product"}, 'unknown key space "product"'),
        ({"shoppers.mix": None}, "Add mix: {view: ...%, edit: ...%}"),
        ({"shoppers.to": "edge.view"}, 'Write "to: edge"'),
        ({"bots": BOTS, "shoppers.keys": {"count": 6}}, "differs from the first"),
        ({"shoppers.keys": None, "db.shards": 1}, 'reach "cache", where it matters which keys'),
        ({f"{VIEW}.1.key": "session"}, "view.1.key: this is the user's own record"),
        ({"edge.policy": "sticky"}, 'edge.policy: goes by session. Give "shoppers" sessions'),
        ({"db.rate_limit": {"rate": "1/s", "per": "session"}}, "db.rate_limit: goes by session"),
        ({"db.rate_limit": {"rate": "1/s", "per": "api_key"}}, "or sessions: 1 if it is a single"),
        ({"edge.policy": {"type": "sticky", "by": "address"}}, "goes by address"),
        ({"db.rate_limit": {"type": "fixed_window", "rate": "1e-9/s"}}, "a whole number of calls"),
        ({"edge.ejection.max_share": 0}, "ejection.max_share: must be"),
        ({"app.queue": {"order": "codel", "target": "1s"}}, "target is above interval"),
        ({"app.queue.target": "1ms"}, "go with order: codel"),
        ({"shoppers": {"to": "db.read", "users": 1, "arrivals": "even"}}, "goes with rate"),
        ({"drain": "1e15s"}, "drain: must be at most 3650d"),
        ({"edge.weights": [2]}, "round_robin ignores weights"),
        (event(crash="ap/0"), 'unknown component "ap". Did you mean "app"?'),
        (event(crash="app/4"), "There are: app/0, app/1, app/2, app/3"),
        (event(crash="app/9*"), "matches no node"),
        (event(crash="shoppers"), "unknown component"),
        (event(hot_key="app", share="5%"), "unknown client"),
        (event(restart="db"), "no rolling restart"),
        (event(partition=["app", ["db", "app"]]), "two sides with different targets"),
        (event(at="2m", crash="app"), "must be before the duration, which is 2m"),
        ({"resolution": "1ms"}, "more than 100,000 windows"),
        ({"duration": "1e15s"}, "must be at most 3650d"),
        ({"shoppers.rate": "1e9/s"}, "Shorten the duration or lower the load"),
        ({VIEW: repeated(10_000, 2)}, "one request takes over 1,000,000 steps"),
        ({f"a{n}": {**STORE, "shards": 10_000} for n in range(10)}, "The most is 100,000"),
        (chain(60), "chain of more than 50 calls"),
    ],
)
def test_bad_wiring_is_refused(overrides, expected):
    found = refused_with(overrides)
    assert len(found) == 1 and expected in found[0], found


@pytest.mark.parametrize(
    "overrides",
    [
        {VIEW: [{"call": "app.edit"}]},
        {f"{VIEW}.1.fallback": "db", "shoppers.fallback": "ignore", "edge.fallback": "app"},
        {"shoppers.keys": None, f"{VIEW}.1.key": "products", "shoppers.mix": {"view": "100%"}},
        {"shoppers.sessions": 9, f"{VIEW}.1.key": "session", "edge.policy": "sticky"},
        {"bots": BOTS, "shoppers.keys": {"count": 5}},
        event(crash="app/[12]"),
        event(partition=["shoppers", ["edge", "app/*"]]),
        event(hot_key="shoppers", share="5%"),
        {"duration": "24h", "shoppers.rate": {"daily": {"low": "1/s", "high": "5k/s"}}},
    ],
)
def test_valid_wiring_leads_from_the_clients(overrides):
    assert "cache" in {route.link.component for route in shop().resolve(set=overrides).routes}


def test_a_cap_alone_asks_for_a_backoff():
    design = shop().resolve(set={"shoppers.retry": {"attempts": 3, "cap": "1s"}})
    assert design.clients["shoppers"].retry.backoff.kind == "exponential"
