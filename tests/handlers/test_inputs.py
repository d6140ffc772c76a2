from copy import deepcopy

from scipy import stats

from sim.handlers.inputs import Inputs


def test_draws_are_uniform_within_a_request_and_across_requests():
    one = Inputs("0")
    assert stats.kstest([one.random() for _ in range(5000)], "uniform").pvalue > 0.001
    pairs = [0] * 36
    for each in map(Inputs, range(5000)):
        pairs[6 * each.randrange(6) + each.randrange(6)] += 1
    assert stats.chisquare(pairs).pvalue > 0.001


def test_a_long_draw_has_as_many_ones_as_zeros():
    bits = 8_000_000
    ones = int.from_bytes(Inputs("0").randbytes(bits // 8)).bit_count()
    assert stats.binomtest(ones, bits).pvalue > 0.001


def test_a_copy_or_a_new_seed_repeats_the_draws():
    def draws(random):
        return [random.gauss(0, 1) for _ in range(41)]

    random = Inputs("0")
    first, twin = draws(random), deepcopy(random)
    assert draws(twin) == draws(random) != first
    random.seed("0")
    assert draws(random) == first
