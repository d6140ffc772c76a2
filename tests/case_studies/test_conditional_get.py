import gzip
import json
from pathlib import Path

import pytest
from pytest import approx

import sim
from sim.case_studies.conditional_get import HEADERS, compress, etag, is_current, render

FILE = Path(__file__).parents[2] / "scenarios" / "conditional-get.yaml"


@pytest.mark.parametrize(
    ("header", "current"),
    [
        ('W/"1"', True),
        ('"1"', True),
        ('"0", W/"1"', True),
        ("*", True),
        ('"11"', False),
        (None, False),
    ],
)
def test_tags_compare_weakly(header, current):
    assert is_current('W/"1"', header) is current


def test_an_edit_changes_the_body_and_the_tag():
    assert [item["id"] for item in json.loads(render(0, 5, 3))] == [7, 6, 5]
    assert len({etag(0, 0), etag(0, 1), etag(1, 0)}) == 3
    assert gzip.decompress(compress(render(0, 5, 3))) == render(0, 5, 3)


def test_only_a_device_s_first_request_gets_the_body_of_a_feed_that_never_changes():
    quiet = {"editors": None, "users.sessions": 4, "keys.feeds.count": 1, "users.rate": "5/s"}
    quiet |= {"users.arrivals": "even", "warmup": "0s", "duration": "20s"}
    result = sim.run(FILE, "etag", set=quiet, runs=1)
    assert result["not_modified"].value == result["offered"].value - 4
    expected = HEADERS + 4 * len(render(0, 0, 800)) / result["offered"].value
    assert result["api.bytes_per_reply"].value == approx(expected)


def test_gzip_costs_the_core_what_its_speed_says():
    light = {"editors": None, "users.rate": "10/s", "users.arrivals": "even"}
    plain, zipped = (sim.run(FILE, name, set=light, runs=1) for name in ("base", "gzip"))
    extra = zipped["api.utilization"].value - plain["api.utilization"].value
    assert extra == approx(10 * len(render(0, 0, 800)) / 30e6, rel=0.02)
