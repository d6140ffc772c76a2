import subprocess
import sys
from pathlib import Path
from typing import Literal

import jsonschema
import pytest

import sim
from sim.scenario import json_schema

SCENARIOS = Path(__file__).parents[2] / "scenarios"
FILE = """\
duration: 1s
clients: {users: {to: app, rate: 1/s}}
components:
  db: {type: store, shards: 2}
  app:
    type: app
    endpoints:
      go:
        handler: test.options
        db: db
        mode: fast
"""


@sim.handler("test.options")
async def options(
    ctx,
    db: sim.Store,
    mode: Literal["fast", "safe"],
    wait: sim.Duration = 1.0,
    links: sim.Reader | None = None,
):
    pass


def load(tmp_path, old="", new=""):
    (tmp_path / "f.yaml").write_text(FILE.replace(old, new))
    return sim.Scenario.load(tmp_path / "f.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("mode: fast", "mode: fats", r'f.yaml:11: .*cannot be "fats". Did you mean "fast"'),
        ("mode: fast", "moed: fast", r'f.yaml:11: .*unknown setting "moed". Did you mean "mode"'),
        ("mode: fast", "wait: 5", r"f.yaml:11: .*5 needs a unit"),
        ("db: db", "db: bd", r'f.yaml:10: components.app.endpoints.go.db: unknown component "bd"'),
        ("db: db", "db: app", r'f.yaml:10: .*"app" has no endpoint "read"'),
        ("test.options", "test.option", r'unknown handler "test.option". Did you mean'),
    ],
)
def test_mistakes_in_a_file_have_a_line(tmp_path, old, new, message):
    with pytest.raises(sim.InputError, match=message):
        load(tmp_path, old, new)


def test_paths_reach_options_and_what_is_printed_loads_again(tmp_path):
    scenario = load(tmp_path)
    changes = {"app.endpoints.go.db.timeout": "2s", "app.endpoints.go.wait": "5ms"}
    design = scenario.resolve(set=changes)
    assert scenario.value_at("app.endpoints.go.wait", set=changes) == "5ms"
    links = [route.link for route in design.routes if route.caller == "app"]
    assert [(each.endpoint, each.options.timeout) for each in links] == [("read", 2), ("write", 2)]
    assert sim.Scenario(design.to_data()).resolve().to_data() == design.to_data()
    for data in (scenario.data, design.to_data()):
        jsonschema.validate(data, json_schema())


async def untyped(ctx, size):
    pass


async def reserved(ctx, times: int):
    pass


@pytest.mark.parametrize(
    ("function", "declared", "message"),
    [
        (lambda ctx: None, {}, "must be an async def"),
        (untyped, {}, "size must be a plain parameter with a type"),
        (reserved, {}, "Rename the parameter"),
        (options, {"setup": lambda store: None}, "asks for store, which is not an option"),
        (options, {"counts": ["served"]}, "name of its own"),
    ],
)
def test_mistakes_in_a_declaration_are_named(function, declared, message):
    with pytest.raises(sim.InputError, match=rf"test_handlers.py:\d+: .*{message}"):
        sim.handler("test.wrong", **declared)(function)


def test_shipped_services_are_loaded_only_for_files_that_use_them():
    script = (
        "import sim, sys\n"
        "for file in sys.argv[1:]:\n"
        "    sim.Scenario.load(file)\n"
        "    print('sim.case_studies' in sys.modules, 'sim.model' in sys.modules)"
    )
    files = [SCENARIOS / "failover.yaml", SCENARIOS / "booking.yaml"]
    printed = subprocess.check_output([sys.executable, "-c", script, *files], text=True)
    assert printed.split() == ["False", "False", "True", "True"]
