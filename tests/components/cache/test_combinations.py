"""Random mixes of settings and faults."""

from random import Random

import pytest

from tests.components.cache.designs import cached, measure

FAULTS = [
    {"crash": "cache"},
    {"pause": "cache"},
    {"errors": "cache", "share": "50%"},
    {"loss": "cache", "share": "50%"},
    {"crash": "app/0"},
    {"pause": "app/1"},
    {"crash": "db"},
    {"loss": "db", "share": "50%"},
    {"partition": ["app/0", "db"]},
    {"set": {"cache.ttl": "1s", "cache.coalesce": True}},
]
OPTIONS = [
    {"coalesce": True},
    {"leases": True},
    {"early_refresh": True},
    {"stale_while_revalidate": "1s"},
    {"ttl_jitter": "100%", "absent_ttl": "100ms"},
    {"preload": True},
    {"when_down": "fail"},
    {"lookup_timeout": "20ms"},
    {"retry": {"attempts": 2}, "pool": {"size": 5}},
    {"rate_limit": {"type": "token_bucket", "rate": "5000/s", "per": "key"}},
]
SHAPES = [{}, {"local": True}, {"nodes": 3, "cores": 1, "rehash_after": "100ms"}]


def scenario_of(seed):
    rng = Random(seed)
    cache = {"ttl": "200ms", "lookup": "1ms", "timeout": "100ms", "capacity": 8}
    cache |= {"writes": rng.choice(["invalidate", "write_through", "write_behind"])}
    for options in [rng.choice(SHAPES), *rng.sample(OPTIONS, 4)]:
        cache |= options
    events = [
        {"at": f"{rng.randrange(1000)}ms", "for": f"{rng.randrange(1, 500)}ms", **fault}
        for fault in rng.sample(FAULTS, 4)
    ]
    endpoints = {"view": [{"read": "cache"}], "edit": [{"write": "cache"}]}
    users = {"to": "app", "mix": {"view": "80%", "edit": "20%"}, "keys": {"count": 20}}
    return cached(
        cache,
        {"read": {"exponential": "5ms"}, "write": "2ms", "missing": "20%"},
        users | {"rate": "300/s", "timeout": "1s"},
        components={"app": {"type": "app", "nodes": 2, "endpoints": endpoints}},
        events=events,
        duration="3s",
        warmup="2s",
    )


@pytest.mark.parametrize("seed", range(40))
def test_no_key_stays_blocked_once_the_faults_are_over(seed):
    assert measure(scenario_of(seed), "availability") == 1
