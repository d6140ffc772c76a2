"""A scenario with the options that every simulating command takes, and `run` and `compare`."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, TypedDict, Unpack

from sim.errors import InputError
from sim.experiments.runner import Progress, Runner
from sim.results.comparison import Comparison
from sim.results.result import Candidate, Result
from sim.scenario import Scenario, parse_assignment
from sim.scenario.design import Design
from sim.scenario.plugins import files_of, load_files
from sim.text import printable
from sim.units import parse_share

Source = str | PathLike[str] | Mapping[str, Any] | Scenario
RUN_OPTIONS = ("runs", "seed")
"""Settings that a command has options of its own for, and that are no part of a variant."""


class Options(TypedDict, total=False):
    set: Mapping[str, Any] | None
    """Settings by path, applied after a variant's own."""
    runs: int | Literal["auto"] | None
    seed: int | None
    jobs: int | None
    """The most processes to use; one for each core unless given."""
    cluster: str | None
    """The address of a Dask scheduler."""
    plugins: Sequence[str | PathLike[str]] | None
    """Python files to load before the scenario."""
    progress: Progress | None


class Study(AbstractContextManager["Study"]):
    """One command's work on a scenario. Its runs stay saved until the context is left."""

    def __init__(self, scenario: Source, **options: Unpack[Options]) -> None:
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        if not isinstance(options.get("set") or {}, Mapping):
            raise InputError('set takes a mapping of paths to values, such as {"app.nodes": 8}.')
        files = options.get("plugins") or ()
        files = [files] if isinstance(files, str | PathLike) else files
        load_files(files)
        self._plugins = dict.fromkeys(str(Path(each).resolve()) for each in files)
        self.scenario = Scenario.of(scenario)
        self._note_plugins(map(self.scenario.resolve, self.scenario.variants))
        given = {"runs": options.get("runs"), "seed": options.get("seed")}
        self.overrides = dict(options.get("set") or {})
        self.overrides |= {path: value for path, value in given.items() if value is not None}
        self.runner = Runner(options.get("jobs"), options.get("cluster"), options.get("progress"))

    def __exit__(self, *details: Any) -> None:
        self.runner.__exit__(*details)

    def beside(self, scenario: Source | None = None, set: Mapping[str, Any] | None = None) -> Self:
        """A study of another scenario, or with more overrides, that shares this one's runner."""
        other = copy(self)
        other.scenario = Scenario.of(scenario or self.scenario)
        other.overrides = {**self.overrides, **(set or {})}
        return other

    def candidate(
        self, variant: str = "base", set: Mapping[str, Any] | None = None, label: str | None = None
    ) -> Candidate:
        """A variant with the study's overrides, and then `set`."""
        overrides = {**self.overrides, **(set or {})}
        design = self.scenario.resolve(variant, overrides)
        self._note_plugins([design])
        changes = json.loads(_to_json({**self.scenario.variants[variant], **(set or {})}))
        command = self.command("run", *variant_words(variant), set=set)
        return Candidate(label or variant, design, changes, command)

    @property
    def fixed_runs(self) -> int | None:
        """If the command, and not the file, gives a number."""
        return runs if isinstance(runs := self.overrides.get("runs"), int) else None

    @property
    def file_word(self) -> str | None:
        """The scenario, as a command line names it."""
        return None if self.scenario.path is None else _without_absolute(self.scenario.path)

    def command(self, kind: str, *words: str, set: Mapping[str, Any] | None = None) -> str | None:
        """The command line that repeats the work, from the current folder."""
        if self.file_word is None or not all(each.endswith(".py") for each in self._plugins):
            return None
        line = ["sim", kind, self.file_word, *words]
        for path, value in {**self.overrides, **(set or {})}.items():
            line += [f"--{path}", str(value)] if path in RUN_OPTIONS else _option(path, value)
        for file in self._plugins:
            line += ["--plugin", _without_absolute(Path(file))]
        return printable(shlex.join(line))

    def _note_plugins(self, designs: Iterable[Design]) -> None:
        for design in designs:
            self._plugins |= dict.fromkeys(files_of(design.custom))

    def run(self, variant: str = "base") -> Result:
        return self.runner.evaluate([self.candidate(variant)])[0]

    def compare(self) -> Comparison:
        candidates = [self.candidate(variant) for variant in self.scenario.variants]
        return Comparison(self.runner.evaluate(candidates), self.command("compare"))


def run(scenario: Source, variant: str = "base", **options: Unpack[Options]) -> Result:
    """Simulate one variant of a scenario: a file, a mapping or a `Scenario`."""
    with Study(scenario, **options) as study:
        return study.run(variant)


def compare(scenario: Source, **options: Unpack[Options]) -> Comparison:
    """Simulate every variant on the same traffic, and rank them."""
    with Study(scenario, **options) as study:
        return study.compare()


def variant_words(variant: str) -> list[str]:
    return [] if variant == "base" else ["--variant", variant]


def parse_option(option: str, parse: Callable[[object], float], written: object) -> float:
    try:
        return parse(written)
    except ValueError as error:
        raise InputError(f"--{option}: {error}") from None


def share_option(option: str, written: float | str, *, may_be_zero: bool = False) -> float:
    share = parse_option(option, parse_share, written)
    if not (share or may_be_zero):
        raise InputError(f"--{option} must be more than 0%.")
    return share


def _to_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.item() if hasattr(other, "item") else str(other)

    return json.dumps(value, ensure_ascii=False, default=plain)


def _option(path: str, value: Any) -> list[str]:
    simple = isinstance(value, str) and re.fullmatch(r"\w[\w./%]*", value)
    if simple and parse_assignment(f"{path}={value}")[1] == value:
        return ["--set", f"{path}={value}"]
    return ["--set", f"{path}={_to_json(value)}"]


def _without_absolute(path: Path) -> str:
    """Results are passed around, so they do not tell where on the machine a file lies."""
    if path.is_absolute():
        path = path.relative_to(Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent)
    return f"./{path.as_posix()}" if str(path).startswith("-") else path.as_posix()
