import numpy as np
import pytest

import sim
from sim.results.comparison import Comparison
from sim.results.wording import describe_difference
from tests.results.made_up import design, recording, result, scenario


def test_serving_a_client_that_no_slo_asks_about_earns_nothing():
    clients = {
        "users": {"to": "app", "rate": "20/s", "sessions": 100},
        "script": {"to": "app", "rate": "50/s", "api_keys": "script"},
    }
    limit = {"app.rate_limit": {"rate": "5/s", "burst": 5, "per": "api_key"}}
    source = scenario(clients=clients, slos=["users.mean < 1s"], variants={"limited": limit})
    compared = sim.compare(source, runs=4, jobs=1)
    assert compared["limited"]["availability"].value < compared["base"]["availability"].value
    assert compared.document.ranking == ["limited", "base"]
    assert "limited has the lowest users.mean: " in compared.summary


def test_of_two_that_fail_the_closer_one_ranks_first():
    of = design(runs=2, slos=["p50 < 10ms"])
    far, near = recording(of, [0.09] * 100), recording(of, [0.02] * 90 + [5] * 10)
    compared = Comparison([result(of, [far] * 2), result(of, [near] * 2, "near")])
    assert compared.best.label == "near"


def test_variants_that_the_slos_do_not_tell_apart_have_no_winner():
    of = design(runs=2, slos=["availability >= 99%"])
    runs = {"base": recording(of, [0.09] * 100), "quick": recording(of, [0.01] * 100)}
    compared = Comparison([result(of, [run] * 2, label) for label, run in runs.items()])
    assert (
        "nothing clearly tells which is best" in compared.summary and "p99" not in compared.summary
    )
    assert compared.best.label == "quick"


def test_of_those_that_meet_an_slo_on_the_end_the_one_that_serves_most_of_the_run_wins():
    of = design(runs=2, slos=["p50 < 1s during 8s..10s"])

    def down_for(seconds, latency):
        lost = np.where(np.arange(10) < seconds, 100, 0)
        run = recording(of, lambda w: [latency] * (100 - lost[w]), lost)
        return result(of, [run] * 2, f"down-{seconds}")

    compared = Comparison([down_for(3, 0.01), down_for(1, 0.02)])
    assert compared.best.label == "down-1"
    assert compared.summary.endswith("down-1 has the highest availability over the whole run: 90%.")


def test_one_run_settles_a_fixed_price_and_is_not_called_unclear_on_the_rest():
    spare = {"type": "app", "endpoints": {"get": []}}
    changes = {"app.cost": "0.44/h", "a": spare, "b": spare}
    source = scenario(runs=1, slos=["p50 < 1s"], variants={"dear": {"app.cores": 2}})
    source["variants"]["dear"] |= {"app.nodes": 2}
    compared = sim.compare(source, set=changes, jobs=1)
    assert describe_difference(compared.difference("cost", "dear")) == "worse: +0.44/h"
    assert describe_difference(compared.difference("mean", "dear")).startswith("only one run: -")
    assert "base is the cheapest, at 0.44/h" in compared.summary
    assert compared.summary.endswith("2 of 3 components, which have no price: a and b.")


def test_a_difference_of_shares_stays_within_a_hundred_points():
    of = design(runs=2)
    base = result(of, [recording(of, [0.01] * n, unserved=100 - n) for n in (1, 40)])
    other = result(of, [recording(of, [0.01] * 100)] * 2, "other")
    found = Comparison([base, other]).difference("availability", "other")
    assert describe_difference(found) == "no clear difference: +79.5 pts (-100 pts to +100 pts)"


def test_percentiles_one_bin_apart_do_not_clearly_differ():
    of = design(runs=3)
    pair = [result(of, [recording(of, [x] * 100)] * 3, str(x)) for x in (0.00858, 0.00852)]
    assert Comparison(pair).difference("p99", "0.00852").finding == "no clear difference"


def test_a_difference_on_an_slo_covers_its_own_span():
    of = design(runs=2, slos=["mean < 1s during 5s..10s"])
    base = result(of, [recording(of, lambda w: [0.5 if w < 5 else 0.25])] * 2)
    other = result(of, [recording(of, lambda w: [0.01 if w < 5 else 0.5])] * 2, "other")
    [found] = Comparison([base, other]).slo_differences
    assert (found.finding, found.value) == ("worse", 0.25)


def test_an_unknown_variant_is_an_input_error_and_still_a_missing_key():
    of = design(runs=1)
    compared = Comparison([result(of, [recording(of, [0.01])])])
    with pytest.raises(sim.InputError, match=r'^unknown variant "bsae". Did you mean "base"'):
        compared["bsae"]
    assert "bsae" not in compared and compared.get("bsae") is None
