import pytest

from tests.scenario.shop import problems, refused_with, shop


def nodes_over_time(*spans):
    events = [{"at": at, "for": length, "set": {"app.nodes": nodes}} for at, length, nodes in spans]
    design = shop().resolve(set={"events": events})
    return [(change.at, change.settings.nodes) for change in design.changes]


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        ([("20s", None, 6), ("10s", None, 5)], [(10, 5), (20, 6)]),
        ([("10s", "5s", 5)], [(10, 5), (15, 4)]),
        ([("10s", "20s", 5), ("20s", "20s", 6)], [(10, 5), (20, 6), (40, 4)]),
        ([("10s", "30s", 5), ("20s", "10s", 6)], [(10, 5), (20, 6), (30, 5), (40, 4)]),
        ([("10s", "30s", 5), ("20s", None, 6)], [(10, 5), (20, 6)]),
        ([("100ms", "200ms", 5), ("300ms", None, 6)], [(0.1, 5), (0.3, 6)]),
    ],
)
def test_an_event_that_ends_gives_way_to_those_still_in_force(spans, expected):
    assert nodes_over_time(*spans) == expected


def test_restoring_one_setting_keeps_another():
    events = [
        {"at": "10s", "for": "20s", "set": {"app.nodes": 5, "shoppers.rate": "1/s"}},
        {"at": "20s", "set": {"app.cores": 2}},
    ]
    design = shop().resolve(set={"events": events})
    assert [(app.nodes, app.cores) for app in design.versions("app")] == [
        (4, 1), (5, 1), (5, 2), (4, 2)
    ]  # fmt: skip
    assert [client.rate.constant for client in design.versions("shoppers")] == [2000, 1, 2000]


def test_a_node_that_is_added_later_can_be_a_target():
    events = [{"at": "9s", "crash": "app/5"}, {"at": "5s", "set": {"app.nodes": 6}}]
    assert len(shop().resolve(set={"events": events}).events) == 2
    assert "matches no node" in refused_with({"events": events[:1]})[0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"edge.to": "db"}, "to cannot change during a run"),
        ({"edge": {"type": "load_balancer", "to": "db"}}, "to cannot change during a run"),
        ({"edge.type": "cache", "edge.policy": None, "edge.capacity": 1}, "cannot change"),
        ({"duration": "1h"}, "only the settings of a client or a component"),
        ({"db": None}, "nothing can be added or removed"),
        ({"db2": {"type": "store"}}, "nothing can be added or removed"),
        ({"app.endpoints.new": []}, "none can come or go"),
        ({"app.endpoints.view": None}, "none can come or go"),
        ({"shoppers.rate": None, "shoppers.users": 5}, "cannot switch"),
        ({"app.endpoints.view.1.read": "dbb"}, 'unknown component "dbb"'),
        ({"app.endpoints.view": [{"call": "edge.view"}]}, "cycle"),
        ({"shoppers.mix": {"veiw": "100%"}}, 'Did you mean "view"?'),
        ({"ap.nodes": 1}, 'Did you mean "app"?'),
    ],
)
def test_what_cannot_happen_live_is_refused(values, expected):
    (problem,) = refused_with({"events": [{"at": "5s", "set": values}]})
    assert expected in problem and "events.0.set" in problem


def test_each_bad_event_is_reported_at_its_own_line(tmp_path):
    events = "events:\n  - {at: 1h, flush: cache}\n" + "".join(
        f"  - {{at: {at}s, set: {{{change}}}}}\n"
        for at, change in enumerate(["app.nodes: 0", "app.nodes: 2", "app.cors: 2"])
    )
    found = problems(tmp_path, ("events:\n", events))
    assert [line.split(": ")[:2] for line in found] == [
        ["shop.yaml:32", "events.0.at"],
        ["shop.yaml:33", "events.1.set"],
        ["shop.yaml:35", "events.3.set"],
    ]
