"""Settings by path, as variants, `set` events, `--set` and sweeps name them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sim.scenario.base import is_handler
from sim.scenario.design import Design
from sim.scenario.limits import MOST_NESTING
from sim.scenario.problems import (
    KeyPath,
    ValidationIssue,
    closest,
    dotted,
    quoted,
    refusal,
    unknown,
)
from sim.scenario.reading import read_yaml
from sim.scenario.shapes import REMOVED, Shape, compacted

SECTIONS = ("clients", "components")
Data = dict[str, Any]


@dataclass(frozen=True)
class Override:
    """An override that has been applied."""

    path: str
    place: KeyPath


def parse_assignment(text: str) -> tuple[str, Any]:
    """Split `app.nodes=4` into a path and a value, which is read as YAML."""
    path, _, value = (part.strip() for part in text.partition("="))
    if not path or not value or value.startswith("#"):
        hint = "such as app.nodes=4. The value null removes a setting"
        raise refusal([f"{quoted(text)} is not PATH=VALUE, {hint}."])
    return path, read_yaml(value, f"the value of {path}").data


def _parts(data: Data) -> dict[str, str]:
    """The section of each client and component."""
    sections = (each for each in SECTIONS if isinstance(data.get(each), dict))
    return {name: section for section in sections for name in data[section]}


def _unknown_start(data: Data, path: str, name: str) -> str:
    parts, top = _parts(data), Shape(data, Design.written_fields())
    for owner, section in parts.items():
        holder = top.inside(section)
        shape = holder and holder.inside(owner)
        if shape and name in (shape.fields or ()):
            return f"a path starts with whose setting it is, such as {owner}.{path}"
    names = [*parts, *Design.model_fields]
    return unknown("name", name, names if closest(name, names) else parts)


def _from_the_top(data: Data, path: str, value: Any) -> list[str]:
    keys = path.split(".")
    if not all(keys) or len(keys) > MOST_NESTING:
        raise ValueError(f"{quoted(path)} is not a path, such as app.nodes")
    name, parts = keys[0], _parts(data)
    if name in Design.model_fields:
        return keys
    if len(keys) == 1 and isinstance(value, dict):
        is_client = "type" not in value and not {"rate", "users", "replay"}.isdisjoint(value)
        section = parts.get(name, "clients" if is_client else "components")
        if name in parts and ("to" if section == "clients" else "type") not in value:
            example = f"{name}.{next(iter(value), 'SETTING')}"
            raise ValueError(
                f"this would replace all of {quoted(name)}. To change one setting, write its"
                f" path, such as {example}"
            )
        return [section, name]
    if name not in parts:
        raise ValueError(_unknown_start(data, path, name))
    return [parts[name], *keys]


def _named(items: list[Any]) -> Iterator[tuple[str, list[str]]]:
    """Each named item, also of the lists within, and the keys that lead to it."""
    for index, item in enumerate(items):
        for key, value in item.items() if isinstance(item, dict) else ():
            if key == "name":
                yield str(value), [str(index)]
            elif isinstance(value, list):
                yield from ((name, [str(index), key, *keys]) for name, keys in _named(value))


def _first_key(shape: Shape, keys: list[str]) -> tuple[str | int, list[str]]:
    """The key or index in `shape` that a path starts with, and the rest of the path."""
    content, first = shape.content, keys[0]
    if isinstance(content, dict):
        # A key such as p99.9 or 1.5s holds a dot itself.
        length = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in content), 1)
        return ".".join(keys[:length]), keys[length:]
    indexes = [str(index) for index, item in enumerate(content) if item is not REMOVED]
    if first in indexes:
        return int(first), keys[1:]
    found = [way for name, way in _named(content) if name == first]
    if len(found) > 1:
        raise ValueError(f"{len(found)} items are named {quoted(first)}. Use an index")
    handlers = [n for n, item in enumerate(content) if is_handler(item)]
    if not found and len(handlers) == 1 and not first.isdigit():
        return handlers[0], keys
    if not found:
        raise ValueError(unknown("item", first, [*dict(_named(content)), *indexes]))
    return int(found[0][0]), [*found[0][1:], *keys[1:]]


def _follow(data: Data, keys: list[str], adding: bool) -> list[tuple[Shape, str | int]]:
    """Each mapping or list along a path, with the key that is taken there."""
    trail: list[tuple[Shape, str | int]] = []
    shape = Shape(data, Design.written_fields())
    while True:
        key, keys = _first_key(shape, keys)
        trail.append((shape, key))
        known = isinstance(key, int) or key in shape.content or key in (shape.fields or ())
        if not known and (keys or not adding):
            noun = "setting" if shape.fields else "name"
            raise ValueError(unknown(noun, key, shape.fields or shape.content))
        if not keys:
            return trail
        inner = shape.inside(key)
        if inner is None:
            raise ValueError(f"{quoted(key)} is a single value, with no {quoted(keys[0])} in it")
        shape = inner


def _assign(data: Data, path: str, value: Any) -> tuple[Data, KeyPath]:
    """Copies only what lies along the path, so that `data` stays as it was."""
    trail = _follow(data, _from_the_top(data, path, value), adding=value is not None)
    value = REMOVED if value is None else value
    for shape, key in reversed(trail):
        content = shape.content.copy()
        content[key] = value
        if value is REMOVED and isinstance(content, dict):
            del content[key]
        value = content
    return value, tuple(key for _, key in trail)


def apply(
    data: Data, overrides: Mapping[str, Any]
) -> tuple[Data, list[Override], list[ValidationIssue]]:
    """The data with the overrides, those that fitted, and issues placed by the others' paths.

    Shorter paths go first, so that replacing a section never undoes a setting within it.
    """
    applied, issues = [], []
    for path in sorted(overrides, key=lambda path: path.count(".")):
        try:
            data, place = _assign(data, path, overrides[path])
            applied.append(Override(path, place))
        except ValueError as error:
            issues.append(ValidationIssue.at((path,), str(error)))
    return compacted(data) if None in overrides.values() else data, applied, issues


def value_at(data: Data, path: str) -> Any:
    """What is written at a path; None for a setting that is absent."""
    try:
        shape, key = _follow(data, _from_the_top(data, path, None), adding=False)[-1]
    except ValueError as error:
        raise refusal([ValidationIssue.at((path,), str(error)).text]) from None
    return shape.content[key] if isinstance(key, int) else shape.content.get(key)


def by_name(data: Data, path: str) -> str:
    """The same path, with an item's name in place of its index wherever that names it alone."""
    try:
        keys = _from_the_top(data, path, None)
        trail = _follow(data, keys, adding=True)
    except ValueError:
        return path
    words = []
    for shape, key in trail[len(keys) - len(path.split(".")) :]:
        item = shape.content[key] if isinstance(key, int) else None
        name = str(item.get("name") or "") if isinstance(item, dict) else ""
        plain = name and "." not in name and not name.isdigit()
        alone = plain and [each for each, _ in _named(shape.content)].count(name) == 1
        words.append(name if alone else str(key))
    return ".".join(words)


def culprit(issue: ValidationIssue, applied: Sequence[Override]) -> KeyPath:
    """The place among the overrides that most likely caused an issue; empty if unclear."""

    def nearness(override: Override) -> int:
        pairs = list(zip(override.place, issue.place, strict=False))
        shared = next((n for n, (a, b) in enumerate(pairs) if a != b), len(pairs))
        if shared < min(2, len(override.place)):
            return int(quoted(override.place[-1]) in issue.text)
        return 2 * shared + (shared == len(override.place))

    nearest = max(reversed(applied), key=nearness, default=None)
    if nearest is None or (not nearness(nearest) and len(applied) > 1):
        return ()
    within = issue.place[: len(nearest.place)] == nearest.place
    return (nearest.path, *(issue.place[len(nearest.place) :] if within else ()))


def caused_by(source: KeyPath, place: KeyPath, issue: ValidationIssue) -> ValidationIssue:
    """The issue, moved to `place` within the overrides that are written at `source`."""
    return ValidationIssue((*source, *place), f"{dotted(source)}: {issue.text}")
