import pytest
from pytest import approx

import sim
from tests.model.traffic import Run, app, at_once, balancer, evenly

MEGABYTE_A_SECOND = {"bandwidth": "8Mbit/s", "reply_size": "1MB"}


def test_a_transfer_takes_its_size_over_the_bandwidth_besides_the_network():
    run = Run(at_once(), {"app": app({"cpu": "100ms"}, network="50ms", **MEGABYTE_A_SECOND)})
    assert run.ends() == [(1.2, "served")]


def test_transfers_share_one_link_whatever_the_nodes():
    run = Run(at_once(4), {"app": app({"wait": "0s"}, nodes=4, **MEGABYTE_A_SECOND)})
    assert run.ends() == [(4.0, "served")] * 4
    assert (run["app.egress"], run["app.link_utilization"]) == approx((400_000, 0.4))


def test_mean_transfer_time_is_that_of_processor_sharing():
    server = app({"wait": "0s"}, bandwidth="100MB/s", reply_size="1MB")
    run = Run({"rate": "60/s"}, {"app": server}, duration="600s")
    assert run["mean"] == approx(0.01 / (1 - 0.6), rel=0.05)


def test_bandwidth_changes_under_a_transfer():
    change = {"at": "0.5s", "set": {"app.bandwidth": "250kB/s"}}
    run = Run(at_once(), {"app": app({"wait": "0s"}, **MEGABYTE_A_SECOND)}, change)
    assert run.ends() == [(2.5, "served")]


def test_balancers_and_preloaded_caches_pass_sizes_on_and_failures_have_none():
    parts = {
        "edge": balancer("cdn", bandwidth="1MB/s", rate_limit={"rate": "1/s", "burst": 1}),
        "cdn": {"type": "cache", "to": "app", "capacity": 10, "preload": True},
        "app": app({"wait": "1s"}, reply_size={"work": "500kB"}),
    }
    run = Run(at_once(2, keys={"count": 5}), parts)
    assert run.ends() == [(0.0, "rejected"), (0.5, "served")]
    assert run["edge.bytes_per_reply"] == 500_000


def test_a_full_link_is_named_as_the_bottleneck_and_slos_take_units():
    result = sim.run(
        {
            "duration": "20s",
            "clients": {"users": {"to": "app", **evenly(1.5)}},
            "components": {"app": app({"cpu": "1ms"}, **MEGABYTE_A_SECOND)},
            "slos": ["app.bytes_per_reply <= 1MB", "app.egress < 100kB/s"],
        },
        runs=1,
    )
    assert [each.verdict for each in result.slos] == ["pass", "fail"]
    assert "The bottleneck is the link of app: saturated at 0s" in result.explain()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bandwidth": "1MB/s"}, "bandwidth: needs a reply_size"),
        ({"reply_size": {"wrok": "1kB"}}, 'Did you mean "work"'),
        ({"reply_size": 100}, "needs a unit"),
        ({"reply_size": "1kB", "bandwidth": "0MB/s"}, "bandwidth: must be"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(sim.InputError, match=message):
        Run(at_once(), {"app": app({"cpu": "1ms"}, **settings)})
