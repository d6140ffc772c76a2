import json
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from sim.scenario import Scenario, json_schema
from sim.scenario.base import register
from sim.scenario.distributions import Distribution
from sim.scenario.overrides import apply
from sim.scenario.quantities import Duration
from tests.scenario.shop import refused_with, shop


@cache
def validator():
    schema = json.loads(json.dumps(json_schema()))
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def written_with(overrides):
    return apply(shop().data, overrides)[0]


@pytest.mark.parametrize(
    "overrides",
    [
        {"runs": "auto", "app.nodes": "1k", "app.cost": "$0.17/h", "shoppers.mix.view": 0.95},
        {"edge.policy": {"type": "power_of_choices", "choices": 3}, "edge.rate_limit": "5/s"},
        {"app.rate_limit": {"rate": "5/s"}, "db.rate_limit": {"type": "fixed_window", "limit": 5}},
        {"shoppers.rate": {"steps": {"0s": "1/s"}}, "db.read": {"uniform": ["1ms", "2 ms"]}},
        {"app.endpoints.view": [{"parallel": [{"read": "db"}, {"steps": [{"wait": "1s"}]}]}]},
        {
            "events": [
                {"at": "1s", "partition": ["app", ["db"]]},
                {"at": "2s", "set": {"app.nodes": 1}},
            ]
        },
    ],
)
def test_what_loads_fits_the_schema(overrides):
    validator().validate(written_with(overrides))
    validator().validate(shop().resolve(set=overrides).to_data())


def test_a_top_level_setting_can_be_left_empty():
    data = {**shop().data, "warmup": None, "seed": None, "slos": None}
    assert Scenario(data).resolve().warmup == 0
    validator().validate(data)


def test_the_shipped_scenarios_fit_the_schema_and_load_again_when_spelled():
    for path in sorted((Path(__file__).parents[2] / "scenarios").glob("*.yaml")):
        scenario = Scenario.load(path)
        validator().validate(scenario.data)
        design = scenario.resolve(list(scenario.variants)[-1])
        assert Scenario(design.to_data(), path.parent).resolve() == design


@pytest.mark.parametrize(
    "overrides",
    [
        {"duration": None},
        {"duration": 120},
        {"duration": "120"},
        {"cache.tll": "1s"},
        {"app.type": "ap"},
        {"app.nodes": 0},
        {"app.nodes": 10_001},
        {"app.endpoints": {}},
        {"edge.policy": "fastest"},
        {"edge.policy.choices": 2},
        {"shoppers.mix.view": 95},
        {"app.endpoints.view": [{"cpu": "1ms", "wait": "1ms"}]},
        {"db.read": {"exponental": "1ms"}},
        {"db.read": {"p50": "1ms"}},
        {"db.read": {"low": "1ms", "high": "2ms"}},
        {"db.read": {"uniform": ["1ms", 2]}},
        {"app.endpoints.view": {"cpu": "1ms"}},
        {"events": [{"at": "1s", "slow": "app"}]},
    ],
)
def test_what_the_loader_refuses_the_schema_refuses(overrides):
    assert refused_with(overrides)
    assert not validator().is_valid(written_with(overrides))


def test_a_setting_has_its_docstring_and_its_default_as_a_file_would_give_it():
    described = json_schema()["definitions"]["Ejection"]["properties"]["for"]
    assert described["default"] == "30s"
    assert described["description"].startswith("Multiplied by")


def test_a_plugin_is_loaded_and_described(monkeypatch):
    monkeypatch.setattr(Distribution, "members", dict(Distribution.members))

    @register("triangular")
    class Triangular(Distribution):
        triangular: Duration
        """The peak."""
        summary: str = "sharp"
        skew: Callable[[float], float] | None = None

        def model_post_init(self, context):
            assert self.triangular > 0

    overrides = {"db.read": {"triangular": "2 ms"}}
    assert shop().value_at("db.read", set=overrides) == {"triangular": "2ms", "summary": "sharp"}
    assert Draft7Validator(json_schema()).is_valid(written_with(overrides))
    described = json_schema()["definitions"]["Triangular"]
    assert described["required"] == ["triangular"]
    assert described["properties"]["triangular"]["description"] == "The peak."
