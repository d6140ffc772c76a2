from math import inf

from hypothesis import given, settings
from hypothesis import strategies as st

from sim.components.store.index import KeyIndex, Scan

KEYS = st.tuples(
    st.sampled_from(["t", "tt"]),
    st.sampled_from(["", "a", "a\0", "ab"]),
    st.sampled_from([-inf, 0.0, 5e-324, inf]),
    st.integers(0, 1),
)
BOUNDS = st.none() | st.tuples(KEYS, st.integers(0, 4))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(KEYS, min_size=20),
    st.sets(KEYS),
    KEYS,
    st.integers(1, 4),
    BOUNDS,
    BOUNDS,
    st.booleans(),
)
def test_a_scan_covers_what_a_filter_would(added, others, key, length, after, before, reverse):
    index, prefix = KeyIndex(), key[:length]
    after, before = (each and prefix + each[0][length : each[1]] for each in (after, before))
    for each in added:
        index.add(each)
    index.remove(added[0])
    expected = [
        each
        for each in sorted((set(added) - {added[0]}) | others, reverse=reverse)
        if each[:length] == prefix
        and (not after or each[: len(after)] > after)
        and (not before or each[: len(before)] < before)
    ]
    assert list(index.within(Scan(prefix, after, before, None, reverse), others)) == expected
    assert index.size("t") + index.size("tt") == len(set(added)) - 1
