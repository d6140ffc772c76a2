import pytest

from sim.scenario import parse_assignment
from tests.scenario.shop import refused, refused_with, shop

CHOICES = {"type": "power_of_choices", "choices": 3, "distinct": True}


@pytest.mark.parametrize(
    ("overrides", "path", "expected"),
    [
        ({}, "app.cores", 1),
        ({}, "app.queue.order", "fifo"),
        ({}, "app.autoscale.max", None),
        ({}, "edge.policy.type", "round_robin"),
        ({}, "components.app.nodes", 4),
        ({"duration": "180s"}, "duration", "3m"),
        ({"app.queue.limit": 5}, "app.queue.limit", 5),
        ({"edge.retry.attempts": 2}, "edge.retry.attempts", 2),
        ({"edge.policy.choices": 3, "edge.policy": "power_of_choices"}, "edge.policy", CHOICES),
        ({"edge.policy.type": "random"}, "edge.policy", "random"),
        ({"app.rate_limit": "9/s", "app.rate_limit.burst": 3}, "app.rate_limit.rate", "9/s"),
        ({"app.endpoints.edit.save.timeout": "1s"}, "app.endpoints.edit.1.timeout", "1s"),
        ({"app.endpoints.edit.0.cpu.p99.9": "1s"}, "app.endpoints.edit.0.cpu.p99.9", "1s"),
        ({"keys.products.zipf": 0.5}, "keys.products.zipf", 0.5),
        ({"events.1.for": "5s"}, "events.1.for", "5s"),
        ({"cache.ttl": None}, "cache.ttl", None),
        ({"app.nodes": None, "edge.timeout": None}, "app.nodes", 1),
        ({"slos": ["a", "b", "p50 < 1s"], "slos.0": None, "slos.1": None}, "slos", ["p50 < 1s"]),
        ({"db": {"type": "store"}}, "db.shards", 1),
        ({"shoppers.api_keys": "10k"}, "shoppers.api_keys", 10_000),
    ],
)
def test_paths_reach_settings_and_defaults(overrides, path, expected):
    assert shop().value_at(path, set=overrides) == expected


def test_set_goes_on_top_of_the_variant_and_leaves_it_as_it_was():
    design = shop().resolve("bigger", {"app.nodes": 2})
    assert (design.components["app"].nodes, design.components["cache"].ttl) == (2, 300)
    assert shop().value_at("app.nodes", "bigger", {"seed": 2}) == 8
    assert shop().value_at("app.nodes", set={"seed": 2}) == 4


def test_a_bare_name_adds_and_removes_components_and_clients():
    design = shop().resolve(
        set={
            "bücher": {"type": "app", "endpoints": {"list": [{"cpu": "1ms"}]}},
            "bots": {"to": "bücher", "rate": "5/s"},
            "shoppers": None,
            "edge": None,
        }
    )
    assert list(design.clients) == ["bots"]
    assert list(design.components) == ["app", "cache", "db", "bücher"]


def test_a_name_reaches_a_step_within_another():
    steps = [{"parallel": [{"cpu": "1ms"}, {"read": "db", "name": "row"}]}]
    overrides = {"app.endpoints.view": steps, "app.endpoints.view.row.timeout": "5ms"}
    assert shop().value_at("app.endpoints.view.0.parallel.1.timeout", set=overrides) == "5ms"


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        ("ap.nodes", 2, '--set ap.nodes: unknown name "ap". Did you mean "app"?'),
        ("app.node", 2, '--set app.node: components.app: unknown setting "node". Did you mean'),
        ("app.node", None, 'unknown setting "node". Did you mean "nodes"?'),
        ("app.qeue.limit", 2, 'unknown setting "qeue". Did you mean "queue"?'),
        ("app.nodes.max", 2, '"nodes" is a single value'),
        ("app.endpoints.veiw.0.cpu", "1ms", 'unknown name "veiw". Did you mean "view"?'),
        ("app.endpoints.edit.sav.timeout", "1s", 'unknown item "sav". Did you mean "save"?'),
        ("events.2.at", "1s", 'unknown item "2"'),
        ("edge.policy.choices", 3, 'unknown setting "choices"'),
        ("durations", "1m", 'Did you mean "duration"?'),
        ("nothing", None, 'unknown name "nothing"'),
        ("ttl", "1s", "such as cache.ttl."),
        ("app..nodes", 2, "is not a path"),
        ("shoppers.timeout", 5, "--set shoppers.timeout: clients.shoppers.timeout: 5 needs a unit"),
    ],
)
def test_an_override_that_matches_nothing_is_refused(path, value, expected):
    (problem,) = refused_with({path: value})
    assert expected in problem


def test_a_value_that_is_not_there_is_refused():
    assert 'Did you mean "nodes"?' in refused(shop().value_at, "app.node")[0]


def test_assignments_take_yaml_values():
    assert parse_assignment("app.nodes=4") == ("app.nodes", 4)
    assert parse_assignment("cache.ttl = null") == ("cache.ttl", None)
    assert parse_assignment("db.read={exponential: 2ms}") == ("db.read", {"exponential": "2ms"})
    assert parse_assignment("slos=[failed == 0]") == ("slos", ["failed == 0"])
    for text in ("app.nodes", "app.nodes=", "=4", "a={b", "a={b: 1, b: 2}", "a=#5"):
        assert refused(parse_assignment, text)
