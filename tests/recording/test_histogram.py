import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.recording.histogram import Histogram, scale_with, tally


def tally_of(seconds, limits=()):
    scale = scale_with(limits)
    histogram = Histogram(scale)
    for part in np.array_split(np.array(seconds, dtype=float), 2):
        if len(part):
            histogram.add(0, scale.bins(part))
    return tally(scale, [histogram], range(1))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.floats(1e-6, 1e5), min_size=1, max_size=200), st.floats(0.01, 1))
def test_percentiles_are_within_one_percent(seconds, share):
    exact = sorted(seconds)[max(1, math.ceil(share * len(seconds) - 1e-7)) - 1]
    assert tally_of(seconds).percentile(share) == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize("clock", [0.0, 0.7, 86_399.9])
def test_a_constant_meets_its_own_limit_only_inclusively(clock):
    durations = tally_of([(clock + 0.05) - clock] * 10)
    assert durations.percentile(0.99) == 0.05
    assert durations.within(0.05, inclusive=True) == 10
    assert durations.within(0.05, inclusive=False) == 0


def test_a_limit_between_round_numbers_is_exact_when_named():
    assert tally_of([0.02331] * 4 + [0.02349], (0.0234,)).within(0.0234, inclusive=False) == 4


def test_the_unserved_are_infinitely_slow_and_nothing_is_no_data():
    durations = tally_of([0.0] * 98)
    assert durations.percentile(0.98, population=100) == 0
    assert durations.percentile(0.99, population=100) == math.inf
    assert math.isnan(tally_of([]).percentile(0.5))
