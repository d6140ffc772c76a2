"""The estimator of a load, on made-up samples whose answers follow from statistics."""

import numpy as np
import pytest
from scipy import stats

from sim.results.load import Ratio, Samples, hottest_nodes


def noisy(load, rng, runs=1, spans=40, noise=0.1):
    shape = runs, spans
    return Samples(load + rng.normal(0, noise, shape), np.ones(shape), np.zeros(shape))


def test_the_interval_covers_the_load_95_times_in_100():
    rng = np.random.default_rng(1)
    intervals = [noisy(0.9, rng).ratio().interval() for _ in range(1000)]
    assert np.mean([low < 0.9 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.02)


def test_twenty_batches_give_students_interval_with_19_degrees_of_freedom():
    samples = noisy(1.0, np.random.default_rng(2), spans=20)
    work = samples.work.ravel()
    expected = stats.t.interval(0.95, 19, work.mean(), stats.sem(work))
    assert samples.ratio().interval() == pytest.approx(expected)


@pytest.mark.parametrize(("excess", "over"), [(0.99, False), (1.01, True)])
def test_a_load_at_capacity_is_called_overloaded_one_time_in_a_thousand(excess, over):
    assert Ratio(1 + 0.01 * stats.t.ppf(0.999, 19) * excess, 0.01, 19).is_over == over


def test_requests_that_came_by_chance_are_taken_out():
    surplus = np.random.default_rng(3).normal(-3, 10, (1, 20))
    samples = Samples(0.01 * (101 + surplus), np.ones((1, 20)), surplus)
    assert samples.ratio().value == pytest.approx(1.01) and samples.ratio().is_over


def test_only_the_last_level_counts_and_noise_is_no_step():
    rng = np.random.default_rng(4)
    assert noisy(np.repeat([2.0, 1.4, 0.8, 0.8], 10), rng).last_step(10) == 20
    assert sum(noisy(1.0, rng).last_step(10) > 0 for _ in range(300)) <= 3


def test_equal_nodes_are_taken_together_and_a_hot_one_alone():
    rng, names = np.random.default_rng(5), [[f"app/{n}" for n in range(50)]]
    work, capacity = rng.gamma(rng.poisson(50, (20, 50)), 0.01), np.ones((20, 50))
    assert hottest_nodes(names, [work], [capacity], 0.01)[0].all()
    long_job = np.zeros_like(work)
    long_job[3, 9] = 30
    assert hottest_nodes(names, [work + long_job], [capacity], 0.01)[0].all()
    work[:, 7] *= 2
    assert np.flatnonzero(hottest_nodes(names, [work], [capacity], 0.01)[0]).tolist() == [7]
