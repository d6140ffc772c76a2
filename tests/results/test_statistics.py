import math

import numpy as np
import pytest
from scipy.special import stdtrit

import sim
from sim.results.statistics import critical_t, estimate
from tests.results.made_up import scenario


@pytest.mark.parametrize("error", [0.05, 0.0125, 0.01])
def test_critical_values_match_scipy(error):
    for freedom in (1, 2, 3, 4, 9, 19, 39, 500):
        assert critical_t(freedom, error) == pytest.approx(stdtrit(freedom, 1 - error / 2), 1e-8)


def test_intervals_cover_the_true_mean_of_normal_runs():
    samples = np.random.default_rng(1).normal(10, 1, (4000, 5)).tolist()
    covered = [e.low <= 10 <= e.high for e in (estimate(runs, "number") for runs in samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.012)


def test_intervals_cover_the_true_values_of_a_simulated_queue():
    runs = sim.run(scenario(duration="21s", warmup="1s", resolution="21s", runs=500), jobs=1)
    for name, true in (("mean", 0.02), ("app.utilization", 0.5), ("p50", 0.02 * math.log(2))):
        groups = np.reshape(runs[name].runs, (100, 5)).tolist()
        covered = sum(e.low <= true <= e.high for e in (estimate(g, "number") for g in groups))
        assert covered >= 88, name  # Three standard deviations below 95.


def test_an_interval_stays_within_the_range():
    found = estimate([1.0, 0.0, 1.0], "fraction")
    assert (found.low, found.high) == (0, 1)


def test_equal_runs_give_exactly_their_value():
    found = estimate([0.1] * 3, "fraction")
    assert found.low == found.value == found.high == 0.1


def test_infinite_missing_and_single_runs():
    assert estimate([1, math.inf], "seconds").state == "infinite"
    assert estimate([math.nan] * 2, "seconds").state == "no_data"
    assert estimate([math.nan, 2, 4], "seconds").value == 3
    assert estimate([2], "seconds").low is None
