"""`pytest --scenarios DIR`: one test for each scenario file and variant.

pytest loads this into every project, so the simulator is imported only once a file is collected.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from sim.errors import InputError

_FOLDERS = pytest.StashKey[list[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("windtunnel").addoption(
        "--scenarios",
        action="append",
        default=[],
        metavar="DIR",
        help="test the SLOs of every variant of each scenario file in DIR (may repeat)",
    )
    parser.getgroup("windtunnel").addoption(
        "--sim-plugin",
        action="append",
        default=[],
        dest="windtunnel_plugins",
        metavar="FILE",
        help="load the handlers, policies and components that FILE registers (may repeat)",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    if files := config.getoption("windtunnel_plugins"):
        from sim.scenario.plugins import load_files

        try:
            load_files(_base_of("--sim-plugin", config) / each for each in files)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None


def _is_typed(option: str, config: pytest.Config) -> bool:
    return any(str(word).startswith(option) for word in config.invocation_params.args)


def _base_of(option: str, config: pytest.Config) -> Path:
    return config.invocation_params.dir if _is_typed(option, config) else config.rootpath


def pytest_configure(config: pytest.Config) -> None:
    """Paths on the command line keep their meaning; `addopts` adds to the usual tests."""
    typed, base = _is_typed("--scenarios", config), _base_of("--scenarios", config)
    here = config.invocation_params.dir
    folders = [Path(os.path.abspath(base / each)) for each in config.getoption("scenarios")]
    config.stash[_FOLDERS] = folders
    if not folders:
        return
    chosen = config.args_source == config.ArgsSource.ARGS
    if typed and not chosen:
        config.args.clear()
    named = [Path(os.path.abspath(here / arg.partition("::")[0])) for arg in config.args]
    for folder in folders:
        if not folder.exists():
            raise pytest.UsageError(f"--scenarios: there is no folder {folder}")
        covered = any(p.is_relative_to(folder) or folder.is_relative_to(p) for p in named)
        if not covered and (typed or not chosen):
            config.args.append(str(folder))


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    inside = any(map(file_path.is_relative_to, parent.config.stash[_FOLDERS]))
    if inside and _is_scenario(file_path):
        return ScenarioFile.from_parent(parent, path=file_path)
    return None


def _is_scenario(path: Path) -> bool:
    """Beside a scenario lie measurements, results and other tools' YAML. A broken one counts."""
    if path.suffix.lower() == ".json":
        with suppress(ValueError, TypeError):
            return "clients" in json.loads(path.read_bytes())
    if path.suffix.lower() not in (".yaml", ".yml"):
        return False
    # In UTF-16, a NUL stands beside each letter.
    return bool(re.search(rb"(?i)\b(duration|clients)\W*:", path.read_bytes().replace(b"\0", b"")))


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from sim.scenario import Scenario

        try:
            scenario = Scenario.of(os.path.relpath(self.path))
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for variant in scenario.variants:
            yield VariantTest.from_parent(self, name=variant, scenario=scenario)


class VariantTest(pytest.Item):
    def __init__(self, *, scenario: Any, **options: Any) -> None:
        super().__init__(**options)
        self._scenario = scenario

    def runtest(self) -> None:
        from sim import run

        must_fail = self.name in self._scenario.expect_to_fail
        try:
            if not (must_fail or self._scenario.resolve(self.name).slos):
                pytest.skip("it has no SLOs")
            result = run(self._scenario, self.name)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if result.verdict != ("fail" if must_fail else "pass"):
            preface = "It is in expect_to_fail, but no SLO fails.\n" if must_fail else ""
            pytest.fail(preface + result.explain(), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.path.name}::{self.name}"
