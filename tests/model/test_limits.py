"""Rate limits and the order of queues."""

import pytest
from pytest import approx

from sim.algorithms import FixedWindowLimiter
from sim.errors import InputError
from sim.scenario.rate_limits import RateLimit
from tests.model.traffic import Run, app, at_once, balancer, evenly


@pytest.mark.parametrize(("nodelay", "ends"), [(True, [0] * 6), (False, [0, 1, 2, 3, 4, 5])])
def test_nginx_passes_six_of_ten_with_a_burst_of_five(nodelay, ends):
    limit = {"type": "leaky_bucket", "rate": "1/s", "burst": 5, "nodelay": nodelay}
    run = Run(at_once(10), {"app": app(rate_limit=limit)})
    assert [end for end, outcome in run.ends() if outcome == "served"] == ends
    assert run["rejected"] == 4


def test_a_token_bucket_passes_its_burst_and_then_its_rate():
    run = Run(evenly(100), {"app": app(rate_limit={"rate": "10/s", "burst": 50})})
    assert run.series("", "served") == [59] + [10] * 9


@pytest.mark.parametrize(("kind", "served"), [("fixed_window", 20), ("sliding_window", 10)])
def test_only_a_fixed_window_passes_twice_its_limit_at_a_boundary(kind, served):
    spike = {"spike": {"base": "0/s", "peak": "1000/s", "at": "0.9s", "for": "0.2s"}}
    run = Run({"rate": spike}, {"app": app(rate_limit={"type": kind, "limit": 10})})
    assert run["served"] == served


@pytest.mark.parametrize(("per", "served"), [(None, 1), ("api_key", 3), ("address", 2)])
def test_each_identity_has_its_own_allowance(per, served):
    limit = {"rate": "1/s", "per": per}
    run = Run(at_once(12, api_keys=3, addresses=2), {"app": app(rate_limit=limit)})
    assert run["served"] == served


@pytest.mark.parametrize(("per", "spared"), [("address", False), ("api_key", True)])
def test_limiting_by_address_punishes_all_behind_one_nat(per, spared):
    office = {"to": "app", "addresses": "office", "sessions": 1}
    clients = {"bot": {**office, "rate": "200/s"}, "staff": {**office, "rate": "2/s"}}
    run = Run(
        None, {"app": app(rate_limit={"rate": "10/s", "burst": 20, "per": per})}, clients=clients
    )
    assert run["staff.availability"] == 1 if spared else run["staff.availability"] < 0.5


@pytest.mark.parametrize(("counted", "served"), [("shared", 5), ("per_node", 20)])
def test_a_limit_on_each_node_multiplies(counted, served):
    limited = app(nodes=4, rate_limit={"rate": "5/s", "counted": counted})
    assert Run(at_once(100), {"edge": balancer(), "app": limited})["served"] == served


def test_a_node_that_is_down_fails_rather_than_limits_and_forgets_its_count():
    limit = {"type": "fixed_window", "limit": 1, "window": "1m", "counted": "per_node"}
    run = Run(evenly(1), {"app": app(rate_limit=limit)}, {"at": "2s", "for": "3s", "crash": "app"})
    assert (run.starts("served"), run.starts("failed")) == ([0, 5], [2, 3, 4])


def test_a_limit_keeps_its_count_through_other_changes_and_can_itself_change():
    limit = {"type": "fixed_window", "limit": 2, "window": "1m"}
    changes = {"at": "3s", "set": {"app.cores": 2}}, {"at": "8s", "set": {"app.rate_limit": None}}
    assert Run(evenly(1), {"app": app(rate_limit=limit)}, *changes).starts("served") == [0, 1, 8, 9]


@pytest.mark.parametrize("fault", [{"at": "9s"}, {"at": "0s", "for": "1s"}])
def test_a_queues_limit_holds_for_requests_that_a_node_meets_together(fault):
    run = Run(
        at_once(5), {"app": app({"cpu": "1s"}, queue={"limit": 1})}, {"pause": "app", **fault}
    )
    assert (run["served"], run["rejected"]) == (2, 3)


@pytest.mark.parametrize("counted", ["shared", "per_node"])
def test_a_plugins_limiter_may_have_settings_that_cannot_be_hashed(counted, monkeypatch):
    class Tiers(RateLimit):
        kind = "tiers"
        tiers: list[int]

        def build(self, sources):
            return FixedWindowLimiter(sum(self.tiers), 1, clock=sources.clock)

    monkeypatch.setitem(RateLimit.members, "tiers", Tiers)
    limit = {"type": "tiers", "tiers": [1, 2], "counted": counted}
    assert Run(at_once(5), {"app": app(rate_limit=limit)})["served"] == 3


def test_a_rejected_call_is_retried():
    client = at_once(2, retry={"attempts": 2, "base": "1s"})
    assert Run(client, {"app": app(rate_limit="1/s")}).ends() == [(0, "served"), (1, "served")]


def test_a_thread_is_held_through_waits_and_its_queue_has_a_limit():
    run = Run(at_once(4), {"app": app({"wait": "1s"}, max_concurrent=2, queue={"limit": 1})})
    assert run.ends() == [(0, "rejected"), (1, "served"), (1, "served"), (2, "served")]


@pytest.mark.parametrize(("order", "goodput"), [("fifo", 0), ("lifo", 100), ("codel", 100)])
def test_at_twice_the_capacity_only_fifo_serves_nobody_in_time(order, goodput):
    parts = {"app": app({"cpu": "10ms"}, queue={"order": order})}
    run = Run(evenly(200, timeout="500ms"), parts, warmup="2s")
    assert run["goodput"] == approx(goodput, abs=2)


def test_a_log_without_addresses_needs_sessions_to_tell_callers_apart(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time_ms,endpoint\n" + "1,get\n" * 100)
    client = {"replay": {"file": str(log)}}
    limited = {"app": app(rate_limit={"rate": "1/s", "per": "address"})}
    with pytest.raises(InputError, match="no address"):
        Run(client, limited)
    assert Run({**client, "sessions": 3}, limited)["served"] == 3


def test_a_log_without_keys_needs_keys_for_a_limit_on_each(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time_ms,endpoint\n" + "1,get\n" * 100)
    client = {"replay": {"file": str(log)}}
    limited = {"app": app(rate_limit={"rate": "1/s", "per": "key"})}
    with pytest.raises(InputError, match="no key"):
        Run(client, limited)
    assert Run({**client, "keys": {"count": 3}}, limited)["served"] == 3
