import pytest

from sim.errors import InputError
from sim.scenario import Scenario
from sim.scenario.overrides import by_name

FILE = """
duration: 5s
clients:
  users: {{to: app, rate: 5/s, {users}}}
components:
  app: {{type: app, endpoints: {{get: [{step}]}}, {app}}}
  db: {{type: store, replicas: 1, {db}}}
{top}
"""


@pytest.mark.parametrize(
    ("place", "written", "hint"),
    [
        ("app", "rate_limit: {limit: 100, window: 1m}", "type: sliding_window"),
        ("users", "retry: 3", "Write retry: {attempts: ...}"),
        ("users", "hedge: true", "Write hedge: {after: ...}"),
        ("users", "breaker: true", "Write breaker: {} for the defaults"),
        ("db", "failover: 5s", "Write failover: {detect: ...}"),
        ("step", "cpu: {exponential:5ms}", 'space after the colon: "exponential: 5ms"'),
        ("step", "cpu:5ms", 'space after the colon: "cpu: 5ms"'),
        ("top", "cache: {type: cache, to: db}", 'Indent it under "components"'),
        ("top", "bots: {to: app, rate: 1/s}", 'Indent it under "clients"'),
        ("top", "big: {app.nodes: 4}", 'Indent it under "variants"'),
        ("step", "{timeout: 1s, publish: db}", 'step "publish". Did you mean "call"?'),
        ("db", "read: {mean: 5ms, sd: 1ms}", "{normal: {mean: 5ms, sd: 1ms}}"),
        ("db", "read: {min: 1ms, max: 2ms}", "{uniform: "),
        ("top", "events: [{at: 1s, explode: db}]", 'unknown event "explode"'),
        ("top", "slos: {p99: < 1s}", "as in - p99 < 200ms"),
        ("top", "keys: [{count: 5}]", 'with no "- " before it'),
        ("top", "slos: [users.error_rate < 1%]", "users.availability >= 99%"),
        ("top", "app.nodes: 4", "belongs in one of the variants"),
    ],
)
def test_a_message_leads_to_the_fix(tmp_path, place, written, hint):
    parts = {"users": "", "app": "", "db": "", "top": "", "step": "read: db", place: written}
    (tmp_path / "shop.yaml").write_text(FILE.format(**parts))
    with pytest.raises(InputError) as refused:
        Scenario.of(tmp_path / "shop.yaml").resolve()
    assert hint in str(refused.value)


@pytest.mark.parametrize(
    ("component", "cause", "needs_plugin"),
    [
        ({"type": "batcher"}, 'component type "batcher"', True),
        ({"type": "app", "endpoints": {"buy": {"handler": "buy"}}}, 'handler "buy"', True),
        ({"type": "app", "endpoints": {"buy": {"handler": "counter.add"}}}, "needs", False),
    ],
)
def test_code_that_is_missing_is_the_only_error_and_not_its_metrics(component, cause, needs_plugin):
    with pytest.raises(InputError) as refused:
        Scenario(_with_own_metrics(component))
    for problem in refused.value.problems:
        assert cause in problem and ("--plugin" in problem) == needs_plugin


def test_a_typo_in_a_type_suggests_no_plugin():
    with pytest.raises(InputError) as refused:
        Scenario(_with_own_metrics({"type": "stor"}))
    (problem,) = refused.value.problems
    assert 'Did you mean "store"?' in problem and "--plugin" not in problem


def _with_own_metrics(component):
    return {
        "duration": "5s",
        "clients": {"users": {"to": "shop", "rate": "5/s"}},
        "components": {"shop": component},
        "slos": ["oversold == 0", "users.sold > 3"],
    }


@pytest.mark.parametrize(("index", "shown"), [(0, "0"), (1, "page"), (2, "2"), (3, "3"), (4, "4")])
def test_a_path_uses_a_name_that_is_plain_and_alone(index, shown):
    names = [{}, {"name": "page"}, {"name": "twin"}, {"name": "twin"}, {"name": "v1.2"}]
    steps = [{"read": "db", **name} for name in names]
    data = {"components": {"app": {"type": "app", "endpoints": {"get": steps}}}}
    assert by_name(data, f"app.endpoints.get.{index}.read") == f"app.endpoints.get.{shown}.read"
