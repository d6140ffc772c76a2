import numpy as np
import pytest

from sim import InputError
from sim.experiments.grid import Grid, parse_vary


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("2..5", [2, 3, 4, 5]),
        (" 2 .. 9 : 3", [2, 5, 8]),
        ("2..6 step 2", [2, 4, 6]),
        ("1..16:x2", [1, 2, 4, 8, 16]),
        ("1k..3k:1k", [1000, 2000, 3000]),
        ("0.1..0.3:0.1", [0.1, 0.2, 0.3]),
        ("100/s..1000/s", [f"{n}00/s" for n in range(1, 11)]),
        ("500ms..1.5s:500ms", ["500ms", "1s", "1.5s"]),
        ("0%..20%:10%", ["0%", "10%", "20%"]),
        ("1s..1s", ["1s"]),
        ("5s,1m,1s,1000ms", ["1000ms", "5s", "1m"]),
        ("8,1..3", [1, 2, 3, 8]),
        ("lru, fifo", ["lru", "fifo"]),
        ("null,{limit: 1, order: lifo}", [None, {"limit": 1, "order": "lifo"}]),
        (np.arange(1, 3), [1, 2]),
    ],
)
def test_values(given, values):
    assert Grid({"a.b": given}).axes == {"a.b": values}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("5..2", "Write 2..5"),
        ("1..5s", "same kind of unit"),
        ("1s..5s:2", "same kind of unit"),
        ("1..", "same kind of unit"),
        ("a..z", "not a range"),
        ("1..5:0", "above zero"),
        ("0..8:x2", "start above 0"),
        ("1,000..5,000", "thousands"),
        ("1..1000000000000", "over 10,000 values"),
        (range(10**12), "the most is 10,000"),
        ([], "needs values"),
        (4, "not iterable"),
    ],
)
def test_bad_values_name_the_cause(given, cause):
    with pytest.raises(InputError, match=cause):
        Grid({"a.b": given})


@pytest.mark.parametrize("options", [["app.nodes"], ["=1"], ["a.b=1", "a.b=2"]])
def test_bad_options(options):
    with pytest.raises(InputError, match="--vary"):
        parse_vary(options)
