import math
from contextlib import suppress
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim import units
from sim.scenario.limits import MOST_WORK
from sim.scenario.metrics import Unit

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
KINDS = ["duration", "rate", "share", "cost", "size", "bandwidth", "count"]


def parse(kind, written):
    return getattr(units, f"parse_{kind}")(written)


@pytest.mark.parametrize(
    ("kind", "value", "spellings"),
    [
        ("duration", 0.05, ["50ms", "50 ms", "0.05s", ".05s", "50\u00a0ms", "5e1ms", "50MS"]),
        ("duration", 0.0005, ["500us", "500µs", "500\u03bcs", "0.5ms", "500_000ns"]),
        ("duration", 5400, ["1h30m", "1h 30min", "90m", "1.5 hours", "5400 sec"]),
        ("duration", 0.0041, ["4.1ms"]),
        ("rate", 2000, ["2k/s", "2000 rps", "2e3/s", "120000/min", "2000 req/s", "2000 QPS"]),
        ("rate", 10, ["100/10s", "600 rpm", "10 per second", "10 / s", "10r/s"]),
        ("share", 0.999, ["99.9%", "99.9 %", 0.999, "0.999"]),
        ("cost", 0.17, ["0.17/h", "$0.17/h", "0.17 / hour", "124.1/month", "€0.17/hr"]),
        ("size", 4096, ["4KiB", "4096B", "4.096 kB", "4.096KB", "4096 bytes"]),
        ("bandwidth", 12.5e6, ["100Mbit/s", "100 Mbps", "12.5MB/s", "0.1Gbit/s"]),
        ("count", 2_000_000, [2_000_000, 2e6, "2e6", "2M", "2000k", "2_000_000"]),
    ],
)
def test_spellings_give_exactly_the_same_value(kind, value, spellings):
    assert [parse(kind, each) for each in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("kind", "written", "message"),
    [
        ("duration", 500, "500 needs a unit, such as 500ms or 500s."),
        ("rate", "20", "20 needs a unit, such as 20/s"),
        ("cost", 0.17, "0.17 needs a unit, such as 0.17/h"),
        ("size", 4, "needs a unit"),
        ("duration", "-5ms", "cannot be negative"),
        ("duration", "1,5s", "comma"),
        ("duration", "2M", "not a duration"),
        ("duration", "30m1h", "not a duration"),
        ("duration", "1m30", "not a duration"),
        ("duration", "10³ms", "not a duration"),
        ("duration", "1e999s", "too large"),
        ("duration", "1e-999s", "too small"),
        ("rate", "5/0s", "not a rate"),
        ("share", 95, "Did you mean 95%?"),
        ("share", "101%", "more than 100%"),
        ("cost", "5/m", "/min or /month"),
        ("size", "4kb", "4KB for bytes or 4Kbit for bits"),
        ("bandwidth", "100Mb/s", "ambiguous"),
        ("count", 1.5, "not a whole number"),
        ("count", "2m", "not a whole number"),
    ],
)
def test_a_refusal_says_how_to_mend_it(kind, written, message):
    with pytest.raises(ValueError) as error:
        parse(kind, written)
    assert message in str(error.value)


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_no_quantity_is_refused(kind):
    for written in (True, None, math.nan, math.inf, -1, "", [], {}, "nan", 10**5000):
        with pytest.raises(ValueError, match=r"is not|negative|too large"):
            parse(kind, written)


@quick
@given(st.text("0123456789.eE+-_ ,/%$kKMmsuhBbitrp", max_size=12) | st.text(max_size=6))
def test_any_text_is_refused_or_gives_a_finite_value(text):
    for kind in KINDS:
        with suppress(ValueError):
            assert 0 <= parse(kind, text) < math.inf


@quick
@given(st.floats(1e-12, 1e12) | st.integers(0, 10**9).map(float))
def test_spelling_is_lossless(value):
    for kind in KINDS[:-1]:
        each = value % 1 if kind == "share" else value
        assert parse(kind, getattr(units, f"dump_{kind}")(each)) == each


def test_spelling_is_what_a_person_would_write():
    assert [units.dump_duration(s) for s in (0, 0.05, 90, 120)] == ["0s", "50ms", "90s", "2m"]
    assert units.dump_rate(100 / 60) == "100/min"
    assert units.dump_share(0.999) == "99.9%"


@pytest.mark.parametrize(
    ("value", "unit", "shown"),
    [
        (0.0412345, "seconds", "41.2ms"),
        (0.99996, "seconds", "1s"),
        (0.00025, "seconds", "250µs"),
        (0.99996, "fraction", "99.996%"),
        (1.0, "fraction", "100%"),
        (0.8123, "fraction", "81.2%"),
        (1e-6, "fraction", "0.0001%"),
        (123456, "count", "123,456"),
        (12.345, "per_second", "12.3/s"),
        (0.68, "per_hour", "0.68/h"),
        (1.2345, "number", "1.23"),
    ],
)
def test_display(value, unit, shown):
    assert units.format_value(value, unit) == shown


def test_a_share_below_one_never_shows_as_all():
    for share in (0.9995, 1 - 1e-9, 1 - 1 / MOST_WORK):
        assert units.format_value(share, "fraction").startswith("99.9")


def test_the_rounding_error_in_a_sum_of_shares_does_not_show():
    whole = 0.7 + 0.2 + 0.1
    assert [units.format_value(x, "fraction") for x in (whole, whole - 1)] == ["100%", "0%"]


def test_infinity_shows_in_every_unit():
    assert {units.format_value(math.inf, unit) for unit in get_args(Unit)} == {"∞"}
