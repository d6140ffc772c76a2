"""Timeouts, retries, breakers, hedges, pools and fallbacks, as their callers see them."""

import pytest
from pytest import approx

from tests.model.traffic import Run, app, at_once, balancer, evenly

SLOW = app({"cpu": "1s"})
BROKEN = {"at": "0s", "errors": "app"}
SILENT = {"at": "0s", "loss": "app"}


@pytest.mark.parametrize("policy", ["round_robin", "least_requests"])
@pytest.mark.parametrize("where", ["client", "balancer"])
def test_a_timeout_answers_once_and_the_backend_still_works(where, policy):
    options = {"client": {}, "balancer": {}, where: {"timeout": "50ms", "breaker": {}}}
    edge = balancer(policy=policy, **options["balancer"])
    run = Run(at_once(**options["client"]), {"edge": edge, "app": SLOW})
    assert run.ends() == [(0.05, "timed_out")]
    assert (run["app.served"], run.work_by_node("app")) == (1, [1])


def test_a_reply_at_the_very_timeout_is_served_all_along_a_chain():
    parts = {"front": app({"call": "app"}), "app": app({"cpu": "100ms"}, {"cpu": "200ms"})}
    run = Run(at_once(timeout="300ms", propagate_deadline=True), parts)
    assert run.ends() == [(0.3, "served")]


@pytest.mark.parametrize(
    ("backoff", "mean"),
    [
        ("none", 0),
        ("constant", 0.3),
        ("exponential", 0.1 + 0.2 + 0.3),
        ("full_jitter", 0.6 / 2),
        ("equal_jitter", 0.6 * 3 / 4),
    ],
)
def test_backoff_sleeps_between_attempts_up_to_its_cap(backoff, mean):
    retry = {"attempts": 4, "backoff": backoff, "base": "100ms", "cap": "300ms"}
    run = Run(at_once(1000, retry=retry), {"app": SLOW}, BROKEN)
    assert sum(end for end, _ in run.ends()) / 1000 == approx(mean, abs=0.014)  # 4 standard errors
    assert (run["failed"], run["attempts_per_request"]) == (1000, 4)


def test_decorrelated_jitter_first_sleeps_between_one_and_three_times_its_base():
    retry = {"attempts": 2, "backoff": "decorrelated_jitter", "base": "1s"}
    ends = Run(at_once(500, retry=retry), {"app": SLOW}, BROKEN).ends()
    assert 1 <= ends[0][0] < 1.05 and 2.95 < ends[-1][0] <= 3


def test_independent_failures_with_three_retries():
    client, f = evenly(1000, retry={"attempts": 4}), 0.5
    run = Run(client, {"app": app()}, {**BROKEN, "share": "50%"})
    assert run["availability"] == approx(1 - f**4, abs=0.01)
    assert run["attempts_per_request"] == approx(1 + f + f**2 + f**3, abs=0.04)
    assert run["app.attempts_per_request"] == run["attempts_per_request"]


def test_retries_multiply_down_a_chain():
    retry = {"retry": {"attempts": 3}}
    parts = {"edge": balancer("mid", **retry), "mid": app({"call": "app", **retry}), "app": SLOW}
    assert Run(at_once(**retry), parts, BROKEN)["app.offered"] == 27


def test_a_deadline_covers_all_attempts_and_none_is_sent_after_it():
    client = at_once(timeout="300ms", deadline="1s", retry={"attempts": 9, "base": "100ms"})
    run = Run(client, {"app": SLOW})
    assert run.ends() == [(1, "timed_out")]
    assert run["app.offered"] == 3  # At 0, 0.4 and 0.9.


@pytest.mark.parametrize(("propagate", "work"), [(False, [10, 10]), (True, [3, 2])])
def test_a_propagated_deadline_drops_work_downstream(propagate, work):
    parts = {"front": app({"cpu": "1s"}, {"call": "app"}), "app": SLOW}
    client = at_once(10, timeout="2.5s", propagate_deadline=propagate)
    run = Run(client, parts, duration="20s")
    assert run["served"] == 1
    assert run.work_by_node("front") + run.work_by_node("app") == work


def test_a_request_that_arrives_after_its_deadline_is_not_worked_on():
    client = at_once(timeout="1s", propagate_deadline=True)
    assert Run(client, {"app": {**SLOW, "network": "2s"}}).work_by_node("app") == [0]


def test_a_budget_stops_retries_at_half_its_tokens_and_successes_restore_it():
    client = evenly(10, retry={"attempts": 3, "budget": {"tokens": 10, "ratio": 0.1}})
    again = {**BROKEN, "at": "15s"}
    run = Run(client, {"app": app()}, {**BROKEN, "for": "2s"}, again, duration="20s")
    # Three attempts leave 7 tokens, and two more leave 5.
    assert run.during("app.offered", 0, 2) == 20 + 2 + 1
    assert run.during("app.offered", 15, 20) == 50 + 2 + 1


BREAKER = {"window": 4, "open_for": "2.05s"}


def test_a_breaker_opens_probes_and_closes():
    run = Run(evenly(10, breaker=BREAKER), {"app": app()}, {**BROKEN, "for": "3s"})
    assert run.starts("failed") == [0, 0.1, 0.2, 0.3, 2.4]
    assert run.starts("served")[0] == 4.5
    assert run["app.offered"] == run["offered"] - run["rejected"] == 60


def test_a_breaker_whose_probe_is_lost_sends_another():
    faults = {**BROKEN, "for": "1s"}, {**SILENT, "at": "2s", "for": "1s"}
    run = Run(evenly(10, breaker=BREAKER), {"app": app()}, *faults)
    assert (run["unfinished"], run.starts("served")[0]) == (1, 4.5)


def test_a_breaker_counts_calls_that_only_a_deadline_ends():
    run = Run(evenly(10, breaker=BREAKER, deadline="50ms"), {"app": app()}, SILENT)
    assert run.starts("rejected")[0] == 0.4


def test_a_breaker_and_its_probe_die_with_their_node():
    parts = {"front": app({"call": "app", "breaker": BREAKER}), "app": app({"wait": "1s"})}
    crash = {"at": "2.55s", "for": "100ms", "crash": "front"}
    run = Run(evenly(10), parts, {**BROKEN, "for": "1s"}, crash)
    assert (2.4, 2.55, "failed") in run.answers
    assert run.starts("served")[0] == 2.7


def test_retries_that_a_breaker_refuses_are_no_attempts_at_the_callee():
    client = evenly(10, breaker={"window": 6, "open_for": "1m"}, retry={"attempts": 3})
    run = Run(client, {"app": app()}, BROKEN)
    assert (run["app.offered"], run["app.attempts_per_request"]) == (6, 3)


def test_one_slow_leaf_in_a_hundred_makes_most_fan_outs_slow():
    leaf = app({"wait": "1ms"}, {"wait": "1s", "probability": "1%"})
    root = app({"parallel": [{"call": "leaf", "times": 100}]})
    run = Run(evenly(100), {"root": root, "leaf": leaf})
    slow = sum(end - start > 0.5 for start, end, _ in run.answers) / 1000
    assert slow == approx(1 - 0.99**100, abs=0.05)


def test_hedging_at_the_95th_percentile_adds_a_twentieth_and_cuts_the_tail():
    leaf = app({"wait": {"exponential": "10ms"}})
    run = Run(evenly(2000, hedge={"after": "29.96ms"}), {"app": leaf})
    assert run["attempts_per_request"] == approx(1.05, abs=0.005)
    # Beyond h the tail is exp(-(2t - h) / 10ms), which is 1% at 38.0ms in place of 46.1ms.
    assert run["p99"] == approx(0.0380, rel=0.04)


def test_a_hedge_that_fails_waits_for_the_other_copy():
    run = Run(at_once(hedge={"after": "100ms"}), {"app": SLOW}, {**BROKEN, "at": "50ms"})
    assert run.ends() == [(1, "served")]


def test_each_retry_is_hedged_and_each_copy_has_its_own_timeout():
    client = at_once(timeout="1s", hedge={"after": "100ms", "attempts": 3}, retry={"attempts": 2})
    run = Run(client, {"app": SLOW}, SILENT)
    assert run.ends() == [(2.4, "timed_out")]
    assert run["app.offered"] == run["attempts_per_request"] == 6


@pytest.mark.parametrize(("wait_for", "end"), [("all", 3), (2, 2), (1, 1), ("none", 0)])
def test_parallel_steps_end_with_the_kth_and_the_rest_run_on(wait_for, end):
    step = {"parallel": [{"cpu": f"{n}s"} for n in (3, 1, 2)], "wait_for": wait_for}
    run = Run(at_once(), {"app": app(step, cores=3)})
    assert (run.ends(), run.work_by_node("app")) == ([(end, "served")], [6])


def test_a_pool_limits_calls_under_way_and_rejects_beyond_its_queue():
    run = Run(at_once(5, pool={"size": 2, "queue": 2}), {"app": app({"wait": "1s"})})
    assert run.ends() == [(0, "rejected"), *[(1, "served")] * 2, *[(2, "served")] * 2]


def test_waiting_for_a_connection_counts_towards_the_timeout():
    run = Run(at_once(3, pool={"size": 1}, timeout="1.5s"), {"app": app({"wait": "1s"})})
    assert run.ends() == [(1, "served"), (1.5, "timed_out"), (1.5, "timed_out")]
    assert run["app.offered"] == 2


@pytest.mark.parametrize("limit", ["timeout", "deadline"])
def test_giving_up_frees_the_connection(limit):
    client = evenly(2, pool={"size": 1}, **{limit: "900ms"})
    run = Run(client, {"app": app()}, {**SILENT, "for": "1.2s"})
    # The third is sent at 1.4s, when the second gives up, rather than 900ms after it was sent.
    assert run.starts("timed_out") == [0, 0.5]
    assert (1, 1.4, "served") in run.answers


def test_a_deadline_from_upstream_frees_the_connection_too():
    parts = {"front": app({"call": "app", "pool": {"size": 1}}), "app": app()}
    run = Run(evenly(1, timeout="500ms", propagate_deadline=True), parts, {**SILENT, "for": "1s"})
    assert run["served"] == 9


@pytest.mark.parametrize(("fallback", "end"), [("spare", 2.2), ("ignore", 0.2)])
def test_a_fallback_follows_the_last_attempt(fallback, end):
    call = {"call": "app", "timeout": "100ms", "retry": {"attempts": 2}, "fallback": fallback}
    parts = {"front": app(call), "app": SLOW, "spare": app({"wait": "2s"})}
    run = Run(at_once(), parts)
    assert (run.ends(), run["fallbacks"]) == ([(end, "served")], 1)


def test_call_options_change_live():
    change = {"at": "5s", "set": {"front.endpoints.work.0.timeout": "100ms"}}
    run = Run(evenly(1), {"front": app({"call": "app"}), "app": app({"wait": "1s"})}, change)
    assert run.starts("timed_out") == [5, 6, 7, 8, 9]


def after_an_outage(rate, **options):
    """Bronson et al.: a database that copes with 300/s, one retry after 1s, and 10s away."""
    client = {"rate": rate, "timeout": "1s", "retry": {"attempts": 2}, **options}
    outage = {"at": "10s", "for": "10s", "pause": "db"}
    return Run(client, {"db": app({"cpu": "3.3333ms"})}, outage, duration="90s")


def test_a_short_outage_leaves_a_metastable_failure():
    run = after_an_outage("280/s")
    assert run.during("availability", 0, 9) == 1
    assert run.during("goodput", 20, 90) == 0
    assert run.during("db.offered", 20, 90) / 70 == approx(560, rel=0.03)


@pytest.mark.parametrize(("rate", "recovers"), [(160, False), (60, True)])
def test_recovery_needs_a_load_below_half_the_capacity(rate, recovers):
    run = after_an_outage({"steps": {"0s": "280/s", "20s": f"{rate}/s"}})
    assert run.during("availability", 80, 90) == recovers


def test_dropping_expired_work_ends_the_failure():
    client = {"timeout": "1s", "retry": {"attempts": 2}, "propagate_deadline": True}
    db = app({"cpu": "3.3333ms"}, queue={"order": "lifo"})
    outage = {"at": "5s", "for": "10s", "pause": "db"}
    run = Run({"rate": "280/s", **client}, {"db": db}, outage, duration="40s")
    assert run.during("availability", 30, 40) > 0.999
