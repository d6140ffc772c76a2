"""A scenario file with its variants."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from sim.scenario import overrides
from sim.scenario.base import REGISTERED
from sim.scenario.checks import check
from sim.scenario.design import Design
from sim.scenario.limits import MOST_VARIANTS
from sim.scenario.overrides import Data, Override
from sim.scenario.problems import KeyPath, ValidationIssue, input_error, unknown
from sim.scenario.reading import Parsed, plain, read_file
from sim.scenario.validation import FILE_KEYS, described
from sim.text import printable

BASE = "base"


class Scenario:
    """A design and its variants, all valid: otherwise InputError lists the problems.

    `folder` is where the data files that it names are looked for.
    """

    path: Path | None
    data: Data
    """Plain data, as written."""
    variants: dict[str, Data]
    """The overrides of each variant, `base` first."""
    expect_to_fail: list[str]

    def __init__(self, mapping: Mapping[str, Any], folder: str | os.PathLike[str] = ".") -> None:
        self._open(Parsed(plain(mapping)), None, Path(folder))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML or JSON file."""
        scenario, file = cls.__new__(cls), Path(path)
        scenario._open(read_file(file), file, file.parent)
        return scenario

    @classmethod
    def of(cls, source: "str | os.PathLike[str] | Mapping[str, Any] | Scenario") -> "Scenario":
        if isinstance(source, Scenario):
            return source
        return cls.load(source) if isinstance(source, str | os.PathLike) else cls(source)

    def resolve(self, variant: str = BASE, set: Mapping[str, Any] | None = None) -> Design:
        """The design of a variant, with the overrides in `set` on top."""
        if variant not in self.variants:
            message = unknown("variant", variant, self.variants)
            raise input_error([f"{self.path}: {message}" if self.path else message])
        data, design = self._resolved[variant]
        # In a notebook, a plugin may have been defined anew since the file was loaded.
        if set or (design.custom and len(REGISTERED) != self._registered):
            data, applied, bad_paths = overrides.apply(data, plain(set or {}))
            checked, issues = check(data, self._folder)
            texts = [f"--set {each.text}" for each in bad_paths]
            for each in issues:
                cause = overrides.likely_cause(each, applied)[:1]
                texts.append(f"{' '.join(map(str, ('--set', *cause)))}: {each.text}")
            if texts or checked is None:
                raise input_error(f"{self.path}: {text}" if self.path else text for text in texts)
            return checked
        return design

    def value_at(self, path: str, variant: str = BASE, set: Mapping[str, Any] | None = None) -> Any:
        """A setting as it would be written, defaults included; None where it is absent."""
        return overrides.value_at(self.resolve(variant, set).to_data(), path)

    def _open(self, parsed: Parsed, path: Path | None, folder: Path) -> None:
        self.path, self.data, self._folder = path, parsed.data, folder.absolute()
        if not isinstance(self.data, dict):
            what = "text" if isinstance(self.data, str) else described(self.data)
            message = f"a scenario is a mapping of duration, clients and components. This is {what}"
            raise input_error(self._lines(parsed, [ValidationIssue.at((), message)]))
        issues = [*self._read_variants(), *self._read_expectations()]
        # A section whose entries are all commented out reads as null.
        written = {key: value for key, value in self.data.items() if value is not None}
        base = {key: value for key, value in written.items() if key not in FILE_KEYS}
        self._resolved: dict[str, tuple[Data, Design]] = {}
        of_base: list[ValidationIssue] = []
        for name, changes in self.variants.items():
            data, applied, bad_paths = overrides.apply(base, changes)
            data = {"name": printable(path.stem), **data} if path else data
            design, found = check(data, self._folder)
            if name == BASE:
                of_base = found
            else:
                # Broken references may be those of a base that failed before they were checked.
                found = found if design is None or BASE in self._resolved else []
                issues += _of_variant(("variants", name), applied, bad_paths, found, of_base)
            if design is not None:
                self._resolved[name] = data, design
        self._registered = len(REGISTERED)
        if issues or of_base:
            raise input_error(self._lines(parsed, [*of_base, *issues]))

    def _read_variants(self) -> Iterator[ValidationIssue]:
        self.variants = {BASE: {}}
        written = self.data.get("variants")
        example = "such as bigger: {app.nodes: 8}"
        if not isinstance(written, dict | None):
            yield ValidationIssue.at(("variants",), f"must map names to overrides, {example}")
        elif written and len(written) > MOST_VARIANTS:
            yield ValidationIssue.at(("variants",), f"there can be at most {MOST_VARIANTS}")
        else:
            for name, changes in (written or {}).items():
                place = ("variants", name)
                if name == BASE and changes:
                    yield ValidationIssue.at(
                        place, '"base" is the file as written. Rename this variant'
                    )
                elif not name.strip() or not name.isprintable():
                    yield ValidationIssue.at(place, "a variant needs a name that can be printed")
                elif not isinstance(changes, dict | None):
                    yield ValidationIssue.at(place, f"must map paths to values, {example}")
                    self.variants[name] = {}
                else:
                    self.variants[name] = changes or {}

    def _read_expectations(self) -> Iterator[ValidationIssue]:
        written = self.data.get("expect_to_fail")
        names = written if isinstance(written, list) else [] if written is None else [written]
        self.expect_to_fail = [str(name) for name in names]
        for index, name in enumerate(self.expect_to_fail):
            if name not in self.variants:
                message = unknown("variant", name, self.variants)
                yield ValidationIssue.about_key(("expect_to_fail", index), message)

    def _lines(self, parsed: Parsed, issues: Iterable[ValidationIssue]) -> Iterator[str]:
        for each in sorted(issues, key=lambda each: parsed.line(each.place) or 0):
            line = parsed.line(each.place) or 1
            yield f"{self.path}:{line}: {each.text}" if self.path else each.text


def _of_variant(
    source: KeyPath,
    applied: list[Override],
    bad_paths: list[ValidationIssue],
    found: list[ValidationIssue],
    of_base: list[ValidationIssue],
) -> Iterator[ValidationIssue]:
    """What a variant adds to the base's issues, placed among its overrides."""
    for each in bad_paths:
        yield overrides.relocate(source, each.place, each)
    repeated = set(of_base)
    for each in found:
        if each not in repeated:
            yield overrides.relocate(source, overrides.likely_cause(each, applied), each)
