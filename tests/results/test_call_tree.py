"""The calls of a traced request, as a report draws them."""

import pytest

import sim
from sim.results.charts import charts
from tests.model.traffic import Run, app, at_once, balancer


def drawn(client, components, *events):
    run = Run(at_once(**client), components, *events)
    return charts(run.design, [], [run.recording]).requests["slow"]


def tree(client, components, *events):
    calls = drawn(client, components, *events).calls
    return [(c.parent, c.component, c.start, c.end, c.outcome, c.attempt) for c in calls]


def test_every_parallel_branch_hangs_from_its_caller():
    parts = {
        "front": app({"parallel": [{"call": "mid"}, {"call": "leaf"}]}, {"call": "leaf"}),
        "mid": app({"wait": "3s"}, {"call": "leaf"}),
        "leaf": app({"wait": "1s"}, network="0.5s"),
    }
    assert tree({}, parts) == [
        (None, "front", 0, 7, "served", 1),
        (0, "mid", 0, 5, "served", 1),
        (0, "leaf", 0, 2, "served", 1),
        (1, "leaf", 3, 5, "served", 1),
        (0, "leaf", 5, 7, "served", 1),
    ]


@pytest.mark.parametrize("policy", [None, "round_robin", "least_requests"])
def test_a_call_that_is_given_up_ends_then_and_its_callee_works_on(policy):
    call = {"call": "mid", "timeout": "1s", "retry": {"attempts": 2}, "policy": policy}
    call["retry"]["backoff"] = "none"
    parts = {
        "front": app({**call, "fallback": "ignore"}, {"call": "leaf"}),
        "mid": app({"wait": "2.5s"}, {"call": "leaf"}),
        "leaf": app({"wait": "1s"}),
    }
    assert tree({}, parts) == [
        (None, "front", 0, 3, "served", 1),
        (0, "mid", 0, 1, "timed_out", 1),
        (0, "mid", 1, 2, "timed_out", 2),
        (0, "leaf", 2, 3, "served", 1),
        (1, "leaf", 2.5, 3.5, "served", 1),
        (2, "leaf", 3.5, 4.5, "served", 1),
    ]


def test_a_deadline_from_further_up_ends_a_call_before_its_own_timeout():
    parts = {"edge": balancer(timeout="5s"), "app": app({"wait": "2s"})}
    assert tree({"timeout": "1s", "propagate_deadline": True}, parts) == [
        (None, "edge", 0, 1, "timed_out", 1),
        (0, "app", 0, 1, "timed_out", 1),
    ]


@pytest.mark.parametrize(
    ("cancels", "losers"),
    [(False, [(3.5, "served"), (4.5, "served")]), (True, [(2.5, "cancelled")] * 2)],
)
def test_each_copy_of_a_hedged_call_is_an_attempt(cancels, losers):
    client = {"hedge": {"after": "1s", "attempts": 3}, "propagate_deadline": cancels}
    assert tree({"timeout": "9s", **client}, {"app": app({"wait": "2.5s"})}) == [
        (None, "app", 0, 2.5, "served", 1),
        (None, "app", 1, *losers[0], 2),
        (None, "app", 2, *losers[1], 3),
    ]


def test_a_call_outlives_the_crash_of_its_caller():
    parts = {"front": app({"call": "app"}), "app": app({"wait": "2s"})}
    assert tree({}, parts, {"at": "1s", "crash": "front"}) == [
        (None, "front", 0, 1, "failed", 1),
        (0, "app", 0, 2, "served", 1),
    ]


def test_a_lost_call_is_unfinished_for_as_long_as_the_request_lasts():
    step = {"parallel": [{"call": "app"}, {"wait": "1s"}], "wait_for": 1}
    assert tree({}, {"front": app(step), "app": app()}, {"at": "0s", "loss": "app"}) == [
        (None, "front", 0, 1, "served", 1),
        (0, "app", 0, 1, "unfinished", 1),
    ]


@sim.handler("call_tree.both")
async def both(ctx, db: sim.Store):
    await ctx.gather(db.get("a"), db.put("b", 1))


def test_a_handlers_calls_are_listed_with_their_endpoints():
    store = {"type": "store", "cores": 2, "read": "1s", "write": "2s"}
    calls = drawn({}, {"app": app({"handler": "call_tree.both", "db": "db"}), "db": store}).calls
    assert [(c.parent, c.endpoint, c.end) for c in calls] == [
        (None, "work", 2),
        (0, "read", 1),
        (0, "write", 2),
    ]


def test_of_a_huge_fan_out_the_longest_calls_are_kept_with_their_callers():
    many = {"parallel": [{"call": "quick", "times": 300}]}
    parts = {
        "front": app(many, {"call": "mid", "timeout": "1ms", "fallback": "ignore"}),
        "quick": app({"wait": "10ms"}),
        "mid": app({"call": "slow"}),
        "slow": app({"wait": "1s"}),
    }
    request = drawn({}, parts)
    assert (len(request.calls), request.calls_left_out) == (200, 103)
    last = [(call.parent, call.component) for call in request.calls[-2:]]
    assert last == [(0, "mid"), (198, "slow")]
