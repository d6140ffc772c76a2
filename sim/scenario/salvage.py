"""Validation that sets bad values aside, so that the rest of a file can still be checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from sim.scenario.base import OneOf, is_built_in, is_handler
from sim.scenario.clients import Client
from sim.scenario.component import ComponentSettings
from sim.scenario.design import Design
from sim.scenario.limits import LONGEST_DURATION, MOST_NESTING
from sim.scenario.problems import SLIP, KeyPath, ValidationIssue, closest
from sim.scenario.quantities import PositiveDuration
from sim.scenario.shapes import REMOVED, compacted
from sim.scenario.wording import issues_of


class _Remains(Design):
    """A design that can do without anything."""

    duration: PositiveDuration = LONGEST_DURATION
    clients: dict[str, Client] = Field(default_factory=dict)
    components: dict[str, OneOf[ComponentSettings]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Draft:
    """As much of a design as fits the schema, and the data that it was made from."""

    design: Design
    data: dict[str, Any]
    doubtful: frozenset[KeyPath] = frozenset()
    """The places that were set aside, or are missing."""
    gaps: dict[str, Any] = field(default_factory=dict)
    """The data as written, with REMOVED for what was set aside."""
    lacks_code: bool = False
    """Whether a handler or a plugin's component is gone, and with it any metrics of its own."""

    def place_in_file(self, place: KeyPath) -> KeyPath:
        return _as_written(self.gaps or self.data, _with_gaps(self.gaps, place))


def _as_written(data: Any, place: KeyPath) -> KeyPath:
    """Without the list around a lone handler, or the `to` of a connection that is just a name."""
    if is_handler(data) and place[:1] == (0,):
        place = place[1:]
    if not place or (isinstance(data, str) and place == ("to",)):
        return ()
    try:
        return place[0], *_as_written(data[place[0]], place[1:])
    except (LookupError, TypeError):
        return place


def _with_gaps(data: Any, place: KeyPath) -> KeyPath:
    """The place that a place in `compacted(data)` has in `data`."""
    key = place[0] if place else None
    if isinstance(data, list) and isinstance(key, int):
        index = [index for index, item in enumerate(data) if item is not REMOVED][key]
        return index, *_with_gaps(data[index], place[1:])
    if isinstance(data, dict) and key in data:
        return place[0], *_with_gaps(data[key], place[1:])
    return place


def _remove(data: Any, place: KeyPath) -> None:
    for key in place[:-1]:
        data = data[key]
        if data is REMOVED:
            return
    data[place[-1]] = REMOVED


def _code_in(data: Any) -> int:
    """How many handlers and components from plugins there are, known or not."""
    parts = data.get("components")
    kinds = [each.get("type") for each in _values(parts) if isinstance(each, dict)]
    ours = [kind for kind, member in ComponentSettings.members.items() if is_built_in(member)]
    within = [parts]
    for each in within:
        within += _values(each)
    return sum(map(is_handler, within)) + sum(not closest(kind, ours, SLIP) for kind in kinds)


def _values(data: Any) -> list[Any]:
    return [*data.values()] if isinstance(data, dict) else data if isinstance(data, list) else []


def salvage(data: dict[str, Any], folder: Path) -> tuple[Draft, list[ValidationIssue]]:
    """What is valid of the data, and the issues about the rest."""
    context = {"folder": folder}
    try:
        return Draft(Design.model_validate(data, context=context), data), []
    except ValidationError as failure:
        issues = list(issues_of(failure, Design, data))
    required = [name for name, each in Design.model_fields.items() if each.is_required()]
    meant = [closest(key, Design.model_fields) for key in data if key not in Design.model_fields]
    doubtful: set[KeyPath] = {(key,) for key in required if not data.get(key)}
    doubtful |= {(key,) for key in meant if key and key not in data}
    gaps, found = compacted(data), issues
    # Setting a value aside can leave what holds it incomplete, which then goes in its turn.
    for _ in range(MOST_NESTING):
        for place in [_with_gaps(gaps, each.place) for each in found if each.place]:
            _remove(gaps, place)
            doubtful.add(place)
        rest = compacted(gaps)
        try:
            design = _Remains.model_validate(rest, context=context)
            lacks_code = _code_in(rest) < _code_in(data)
            return Draft(design, rest, frozenset(doubtful), gaps, lacks_code), issues
        except ValidationError as failure:
            found = list(issues_of(failure, _Remains, rest))
    return Draft(_Remains(), {}, frozenset((key,) for key in required)), issues
