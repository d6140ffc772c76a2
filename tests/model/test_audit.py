"""What the checker makes of reads and writes that take a roundabout way to their store."""

import pytest

from tests.model.traffic import Run, app, at_once, balancer, evenly

STORE = {"type": "store"}
ONE_KEY = {"keys": {"count": 1}}


def test_repeats_within_repeats_are_writes_of_their_own_to_keys_of_their_own():
    steps = {"times": 2, "steps": [{"read": "cache", "times": 2}, {"write": "db", "times": 2}]}
    cache = {"type": "cache", "to": "db", "capacity": 10}
    run = Run(at_once(keys={"count": 10**9}), {"app": app(steps), "cache": cache, "db": STORE})
    assert (run["cache.offered"], run["cache.hit_ratio"], run["duplicate_writes"]) == (4, 0, 0)


def test_two_calls_of_one_endpoint_are_two_writes_which_a_retry_repeats():
    components = {
        "app": app({"call": "ledger"}, {"call": "ledger"}, {"wait": "1s"}),
        "ledger": app({"write": "db"}),
        "db": STORE,
    }
    assert Run(at_once(**ONE_KEY), components)["duplicate_writes"] == 0
    impatient = at_once(timeout="100ms", retry={"attempts": 2}, **ONE_KEY)
    assert Run(impatient, components)["duplicate_writes"] == 2


def test_a_fallback_that_reaches_the_same_step_repeats_its_write():
    components = {
        "app": app({"call": "near", "timeout": "100ms", "fallback": "far"}),
        "near": balancer("ledger"),
        "far": balancer("ledger"),
        "ledger": app({"write": "db"}, {"wait": "1s"}),
        "db": STORE,
    }
    assert Run(at_once(**ONE_KEY), components)["duplicate_writes"] == 1


@pytest.mark.parametrize(
    "steps",
    [
        [{"read": "db"}, {"call": "ads"}],
        [{"read": "db"}, {"read": "db", "key": "others"}],
        [{"parallel": [{"read": "db"}, {"wait": "1ms"}]}],
    ],
)
def test_a_cached_page_is_as_old_as_the_row_that_it_was_made_from(steps):
    components = {
        "cache": {"type": "cache", "to": "app.work", "capacity": 1, "ttl": "4s"},
        "app": app(*steps),
        "ads": app({"wait": "1ms"}),
        "db": STORE,
    }
    clients = {
        "users": {"to": "cache", **evenly(100), **ONE_KEY},
        "editor": {"to": "db.write", **at_once(think="1s"), **ONE_KEY},
    }
    run = Run(None, components, clients=clients, keys={"others": {"count": 1}})
    assert run["stale_read_ratio"] == pytest.approx((4 - 1) / 10, abs=0.005)


def test_a_page_that_was_made_without_its_row_is_not_stale():
    components = {
        "cache": {"type": "cache", "to": "app.work", "capacity": 1, "ttl": "1ms"},
        "app": app({"read": "db", "probability": "50%"}),
        "db": STORE,
    }
    clients = {
        "users": {"to": "cache", **evenly(10), **ONE_KEY},
        "editor": {"to": "db.write", **at_once(), **ONE_KEY},
    }
    assert Run(None, components, clients=clients)["stale_read_ratio"] == 0


@pytest.mark.parametrize("front", [balancer("db"), {"type": "cache", "to": "db", "capacity": 1}])
def test_a_failure_that_the_data_tier_ignores_is_no_stale_read(front):
    users = evenly(100, mix={"read": "50%", "write": "50%"}, keys={"count": 10})
    components = {"front": {**front, "fallback": "ignore"}, "db": STORE}
    run = Run(users, components, {"at": "5s", "crash": "db"})
    assert (run["availability"], run["stale_read_ratio"]) == (1, 0)


def test_a_duplicate_that_is_under_way_when_the_run_ends_counts():
    users = {"to": "db.write", **evenly(10, hedge={"after": "900ms"}, keys={"count": 10**9})}
    run = Run(users, {"db": {"type": "table", "write": "1s"}})
    assert run["duplicate_writes"] == run["offered"]


def test_a_read_for_a_cached_page_can_fall_back_on_a_write():
    parts = {
        "pages": {"type": "cache", "to": "app.work", "capacity": 5},
        "app": app({"read": "rows"}),
        "rows": {"type": "cache", "to": "db", "capacity": 5, "fallback": "spare.write"},
        "db": {"type": "store", "read": "1ms"},
        "spare": {"type": "store", "write": "1ms"},
    }
    run = Run(at_once(keys={"count": 1}), parts, {"at": "0s", "errors": "db"})
    assert (run["served"], run["spare.served"]) == (1, 1)
