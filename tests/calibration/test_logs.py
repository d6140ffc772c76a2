import random
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from sim.calibration import LogEntry, RouteMap, is_log, logs, read_log, sorting, summarize_log
from sim.errors import InputError


def access(second, request="GET /a HTTP/1.1", zone="+0000", hour=10, before="192.0.2.1 - -"):
    clock = f"{hour}:{second // 60:02}:{second % 60:02}"
    return f'{before} [17/May/2015:{clock} {zone}] "{request}" 200 5 "-" "agent"'


def test_access_log_fields(write):
    lines = [
        access(0, "GET /p/1?ref=a HTTP/1.1"),
        access(10, "POST http://example.com/p HTTP/2.0", before="example.com:80 ::1 - ann"),
        access(20, r"\x16\x03\x01", zone="+0200", hour=12),
        access(30, r"GET /say\"hi\" HTTP/1.0"),
    ]
    entries = list(read_log(write(lines, "access.log.gz")))
    assert [entry[1:] for entry in entries] == [
        ("GET", "/p/1", "/p/1?ref=a", "192.0.2.1"),
        ("POST", "/p", "/p", "::1"),
        (None, "-", "-", "192.0.2.1"),
        ("GET", r"/say\"hi\"", r"/say\"hi\"", "192.0.2.1"),
    ]
    assert entries[0].time == 0
    assert [entry.time for entry in entries] == approx([0, 10, 20, 30], abs=1)


@pytest.mark.parametrize(
    "lines",
    [
        ["time,endpoint,key", "7.75,edit,b", "5.25,view,a"],
        ["Export", "", "Key;Endpoint;Time (s)", "a;view;5,25", "b;edit;7,75"],
        ["timestamp,endpoint,key", "1700000000100,view,a", "1700000002600,edit,b"],
        ["time,endpoint,key", "1/14/2025 9:00:00.0,view,a", "1/14/2025 9:00:02.5,edit,b"],
        ["time_ms,endpoint,key", "0,view,a", "2500,edit,b"],
        ["time,endpoint,key", "0ms,view,a", "2.5s,edit,b"],
        ["ts,route,key", "2025-01-31T23:59:59.0Z,view,a", "2025-02-01 01:00:01.5 +01:00,edit,b"],
        ["date;time;op;key", "31.01.2025;23:59:59,0;view;a", "1.2.2025;0:00:01,5;edit;b"],
    ],
)
def test_csv_spellings(write, lines):
    assert is_log(write(lines))
    assert list(read_log(write(lines))) == [
        LogEntry(0, None, "view", "a", None),
        LogEntry(2.5, None, "edit", "b", None),
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([access(0), access(1)[:30]], ":2:.*log format"),
        ([access(0), access(1).replace("May", "Mai")], ":2:.*log format"),
        (["time,endpoint", "01/02/2024 10:00:00,view"], "day/month or month/day"),
        (["time,endpoint", "1,view", "nan,view"], ":3:.*not a time"),
        (["time,endpoint", "1,view", "1700000000,view"], ":3:.*400 days"),
        (["time,endpoint", "1.70E+09,view"], "lost its last digits"),
        (["time,endpoint", "2025-01-01 10:00:00,a", "2025-01-01 10:00:00Z,a"], "time zone"),
        (["time,endpoint,key", "1,view,a", "2,,b"], ":3:.*endpoint is empty"),
        (["time,endpoint", "45671.4166,view"], "spreadsheet's count of days"),
        (["time,endpoint", "14 Foo 2025 10:00:00,view"], ":2:.*not a time"),
        (["time,endpoint"], "no requests"),
        (["when,what", "1,view"], "time, endpoint.*Found: when, what"),
    ],
)
def test_a_bad_line_stops_the_replay_before_it_starts(write, lines, message):
    with pytest.raises(InputError, match=message):
        next(read_log(write(lines)))


def test_limit_on_requests_at_one_time(write, monkeypatch):
    monkeypatch.setattr(logs, "MAX_PER_STAMP", 5)
    with pytest.raises(InputError, match="same time"):
        list(read_log(write([access(0)] * 6)))


def test_any_disorder_is_sorted_and_ties_keep_their_order(write, monkeypatch):
    seconds = random.Random(1).choices(range(600), k=3000)
    path = write([access(second, f"GET /{n} HTTP/1.1") for n, second in enumerate(seconds)])
    in_memory = list(read_log(path))
    monkeypatch.setattr(sorting, "RUN_BYTES", 200_000)
    assert list(read_log(path)) == in_memory
    order = sorted(range(3000), key=seconds.__getitem__)
    assert [entry.route for entry in in_memory] == [f"/{n}" for n in order]
    times = [entry.time for entry in in_memory]
    assert times == sorted(times)


def test_poisson_traffic_is_poisson_again_after_one_second_stamps(write):
    arrivals = np.cumsum(np.random.default_rng(1).exponential(1 / 50, 10_000))
    gaps = np.diff([entry.time for entry in read_log(write(access(int(t)) for t in arrivals))])
    assert gaps.mean() == approx(1 / 50, rel=0.03)
    assert gaps.std() / gaps.mean() == approx(1, abs=0.04)


def test_route_map():
    routes = RouteMap({"get /products/*": "view", "/health": None, "/products*": "edit"})

    def endpoint(method, route):
        return routes.endpoint(LogEntry(0, method, route, route, None))

    assert endpoint("GET", "/products/1/photo") == "view"
    assert endpoint("PUT", "/products/1") == endpoint(None, "/products") == "edit"
    assert endpoint("HEAD", "/health") is None
    with pytest.raises(InputError, match='no route matches "GET /healthz"'):
        endpoint("GET", "/healthz")


def csv_log(times, keys):
    rows = (f"{time:.6f},view,k{key}" for time, key in zip(times, keys, strict=True))
    return ["time,endpoint,key", *rows]


@pytest.mark.parametrize(("size", "skew"), [(50, 0), (20_000, 0), (20_000, 0.8), (1000, 1.2)])
def test_steady_traffic_gives_one_rate_and_its_key_space(write, size, skew):
    rng = np.random.default_rng(1)
    weights = np.arange(1.0, size + 1) ** -skew
    keys = rng.choice(size, 10_000, p=weights / weights.sum())
    summary = summarize_log(write(csv_log(np.cumsum(rng.exponential(0.05, 10_000)), keys)))
    assert summary.steps == [(0, approx(20, rel=0.03))]
    assert summary.distinct_keys == len(set(keys))
    # Near uniform, skew shows only in the second order, so it is known less well.
    assert summary.zipf == approx(skew, abs=0.04 if skew else 0.2)
    assert summary.key_space == approx(size, rel=0.15)
    assert summary.notes == []


def test_a_short_spike_gets_its_own_step(write):
    rng = np.random.default_rng(1)
    times = np.concatenate([[0], rng.uniform(0, 600, 6000), rng.uniform(300, 305, 450)])
    summary = summarize_log(write(csv_log(times, range(len(times)))))
    assert [start for start, _ in summary.steps] == [0, 300, 305]
    assert [rate for _, rate in summary.steps] == approx([10, 100, 10], rel=0.1)
    assert any("repeat a key" in note for note in summary.notes)


def test_the_suggested_routes_give_the_suggested_mix(write):
    targets = ["/api/x/1"] * 9 + ["/api/y"] * 8 + ["/api/"] * 7 + ["/a[1]/*"] * 6 + ["/", "*"]
    path = write(access(n, f"GET {target} HTTP/1.1") for n, target in enumerate(targets))
    summary = summarize_log(path)
    assert Counter(map(RouteMap(summary.globs).endpoint, read_log(path))) == summary.mix


def test_routes_under_one_api_prefix_are_told_apart(write):
    targets = ["/api/users"] * 4 + ["/api/v1/orders"] * 3 + ["/api/v1/cart/7", "/api/v1/cart/8"]
    path = write(access(n, f"GET {target} HTTP/1.1") for n, target in enumerate(targets))
    assert summarize_log(path).mix == {
        "get_api_users": 4,
        "get_api_v1_orders": 3,
        "get_api_v1_cart": 2,
    }


def test_a_long_silence_is_one_step(write):
    times = np.concatenate([np.linspace(0, 59.9, 75), np.linspace(3600, 3660, 75)])
    summary = summarize_log(write(csv_log(times, range(len(times)))))
    assert [start for start, _ in summary.steps] == [0, 60, 3600]


def test_public_access_log(samples):
    summary = summarize_log(samples / "apache_access.log")
    assert (summary.count, summary.distinct_keys) == (10_000, 1498)
    assert any("Replay the log to keep its bursts" in note for note in summary.notes)


@pytest.mark.parametrize(
    "time",
    [
        "14 Jan 2025 12:00:07.5",
        "14-jan-2025 12:00:07.5",
        '"Tue, 14 January 2025 12:00:07.5"',
        '"Jan 14, 2025, 12:00:07.5 PM"',
        "1/14/2025 12:00:07.5 pm",
    ],
)
def test_months_by_name_and_a_twelve_hour_clock(write, time):
    lines = ["time,endpoint", f"{time},view", "2025-01-14 12:00:10.0,view"]
    assert [entry.time for entry in read_log(write(lines))] == [0, 2.5]


def test_a_row_of_units_under_the_header(write):
    rows = ["(ms),-", "0,view", "2500,view"]
    assert [entry.time for entry in read_log(write(["time,endpoint", *rows]))] == [0, 2.5]
    with pytest.raises(InputError, match=r":2: .* is in s, but this row says ms"):
        list(read_log(write(["time_s,endpoint", *rows])))


def test_an_accent_is_the_same_however_it_is_stored(write):
    path = write(["time,endpoint,key", "1,caf\u00e9,\u00e9", "2,cafe\u0301,e\u0301"])
    routes = RouteMap({"cafe\u0301": "view"})
    assert {(routes.endpoint(entry), entry.key) for entry in read_log(path)} == {("view", "\u00e9")}
