"""The schema described for others: as JSON Schema for editors, and as rows for the reference."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BeforeValidator, PlainSerializer
from pydantic.fields import FieldInfo

from sim import units
from sim.scenario.base import Choice, KeyedChoice, Settings
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.handlers import Handler
from sim.scenario.policies import RateLimit
from sim.scenario.shapes import is_a
from sim.scenario.steps import Step, Steps
from sim.scenario.traffic import Profile

Schema = dict[str, Any]


def _text(pattern: str, *examples: str) -> Schema:
    return {"type": "string", "pattern": pattern, "examples": list(examples)}


# Looser than the parsers, so that an editor never marks what would load.
_WITH_UNIT = r"^\s*\+?[0-9.].*[^0-9.\s]"
_QUANTITIES: dict[Any, Schema] = {
    units.parse_duration: _text(_WITH_UNIT, "200ms", "2m"),
    units.parse_rate: _text(_WITH_UNIT, "2000/s"),
    units.parse_size: _text(_WITH_UNIT, "4kB"),
    units.parse_bandwidth: _text(_WITH_UNIT, "100Mbit/s"),
    units.parse_cost: _text(r"[0-9].*(/|per)", "0.17/h"),
    units.parse_share: {
        **_text(r"^\s*\+?[0-9.]", "95%"),
        **{"type": ["string", "number"], "minimum": 0, "maximum": 1},
    },
    units.parse_count: {**_text(r"^\s*\+?[0-9.]", "10k"), "type": ["string", "integer"]},
}
_PLAIN = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_LEAST = {"object": "minProperties", "array": "minItems"}


class FieldReference(NamedTuple):
    field: str
    default: Any
    """As a file would spell it; None where there is none, and `...` where a value is required."""
    description: str


@cache
def _own_docstrings(settings: type) -> dict[str, str]:
    """Pydantic can read these too, but only as each class is made, which slows every start."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(settings))).body[0]
    except (OSError, TypeError):  # A class that was typed at a prompt has no source.
        return {}
    return {
        ast.unparse(field.target): " ".join(str(after.value.value).split())
        for field, after in pairwise(getattr(definition, "body", ()))
        if isinstance(field, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }


def _summary(settings: type) -> str:
    """The first paragraph of a class's own docstring."""
    return " ".join((settings.__doc__ or "").partition("\n\n")[0].split())


def _marks(annotation: Any) -> list[Any]:
    """What `Annotated` and `Field` attach to a type."""
    marks = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
    return [each for mark in marks for each in getattr(mark, "metadata", [mark])]


def _annotation(field: FieldInfo) -> Any:
    return Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation


def _default(field: FieldInfo) -> Any:
    if field.is_required():
        return ...
    default = field.get_default(call_default_factory=True)
    if default is None or isinstance(default, Settings):
        return default and default.to_data()
    marks = [*field.metadata, *(m for each in get_args(field.annotation) for m in _marks(each))]
    spell: Any = next((mark.func for mark in marks if isinstance(mark, PlainSerializer)), None)
    return spell(default) if spell and not isinstance(default, str | dict | list) else default


def field_reference(settings: type[Settings]) -> list[FieldReference]:
    """Each setting of a class, inherited ones too, under the name that a file uses."""
    docstrings: dict[str, str] = {}
    for each in reversed(settings.__mro__):
        docstrings |= _own_docstrings(each) if issubclass(each, Settings) else {}
    rows = []
    for name, field in settings.model_fields.items():
        holds: list[Any] = [field.annotation, *get_args(field.annotation)]
        holds = [get_args(each)[0] if get_origin(each) is Annotated else each for each in holds]
        about = [_summary(each) for each in holds if is_a(each, Settings)]
        if name == getattr(settings, "kind", None):
            about.insert(0, _summary(settings))
        description = docstrings.get(name) or field.description or next(iter(about), "")
        rows.append(FieldReference(field.alias or name, _default(field), description))
    return rows


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[type, str] = {}

    def of(self, annotation: Any) -> Schema:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if annotation == Steps:
            return {"anyOf": [self.of(arguments[0]), self.of(Handler)]}
        if origin is Annotated:
            return self._constrained(arguments[0], _marks(annotation))
        if origin in (Union, UnionType):
            return {"anyOf": [self.of(each) for each in arguments]}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if origin is list or (origin is tuple and ... in arguments):
            return {"type": "array", "items": self.of(arguments[0])}
        if origin is tuple:
            items, length = [self.of(each) for each in arguments], len(arguments)
            return {"type": "array", "items": items, "minItems": length, "maxItems": length}
        if is_a(annotation, Settings):
            return self._reference(annotation)
        return {"type": _PLAIN[annotation]} if annotation in _PLAIN else {}

    def _constrained(self, bare: Any, marks: list[Any]) -> Schema:
        parsers = [mark.func for mark in marks if isinstance(mark, BeforeValidator)]
        quantity = next((_QUANTITIES[each] for each in parsers if each in _QUANTITIES), None)
        schema = dict(quantity or self.of(bare))
        for mark in marks:
            if schema.get("type") != "string":
                schema |= {
                    new: getattr(mark, old) for old, new in _BOUNDS.items() if hasattr(mark, old)
                }
            if hasattr(mark, "min_length") and (least := _LEAST.get(str(schema.get("type")))):
                schema[least] = mark.min_length
        return schema

    def _reference(self, settings: type[Settings]) -> Schema:
        if settings not in self._names:
            name = settings.__name__
            while name in self._names.values():
                name += "_"
            self._names[settings] = name
            if issubclass(settings, Choice) and not hasattr(settings, "kind"):
                self.definitions[name] = self._family(settings)
            else:
                self.definitions[name] = self.mapping(settings)
        return {"$ref": f"#/definitions/{self._names[settings]}"}

    def mapping(self, settings: type[Settings]) -> Schema:
        properties: dict[str, Schema] = {}
        required, fields = [], settings.written_fields()
        for name, default, description in field_reference(settings):
            schema = self.of(_annotation(fields[name]))
            properties[name] = {"allOf": [schema]} if "$ref" in schema else schema
            if description:
                properties[name]["description"] = description
            if default is ...:
                required.append(name)
            elif default is not None:
                properties[name]["default"] = default
        if issubclass(settings, Choice):
            properties["type"] = {"const": settings.kind}
        return {
            "description": _summary(settings),
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": settings is Handler,
        }

    def _family(self, family: type[Choice]) -> Schema:
        """Picks the member as the loader does, so that an editor's errors are about that one."""
        cases, tellers, names = [], [], []
        for kind, member in family.members.items():
            fields = member.written_fields()
            teller: Schema = {"properties": {"type": {"const": kind}}, "required": ["type"]}
            if issubclass(family, KeyedChoice) and kind in fields:
                owners = [
                    k for k, other in family.members.items() if kind in other.written_fields()
                ]
                owners += [Handler.kind] if family is Step else []
                rivals = [{"required": [owner]} for owner in owners if owner != kind]
                teller = {"required": [kind], **({"not": {"anyOf": rivals}} if rivals else {})}
            elif family is RateLimit and kind == "token_bucket":
                teller["required"] = []
            tellers.append(teller)
            cases.append({"if": teller, "then": self._reference(member)})
            if not any(field.is_required() for field in fields.values()):
                names.append({"const": kind, "description": _summary(member)})
        mapping = {
            "type": "object",
            "properties": {"type": {"enum": list(family.members)}},
            "anyOf": tellers,
            "allOf": cases,
        }
        return {"description": _summary(family), "anyOf": [mapping, *names, *_short_forms(family)]}


def _short_forms(family: type[Choice]) -> list[Schema]:
    duration = _QUANTITIES[units.parse_duration]
    if family is Distribution:
        percentiles = {
            "type": "object",
            "patternProperties": {r"^[pP][0-9.]+$": duration},
            "additionalProperties": False,
            "minProperties": 2,
            "maxProperties": 2,
        }
        return [duration, percentiles]
    return [_QUANTITIES[units.parse_rate]] if family in (Profile, RateLimit) else []


def json_schema() -> Schema:
    """A JSON Schema (draft 7, which editors know best) of scenario files, with every plugin."""
    writer = _Writer()
    top = writer.mapping(Design)
    top["properties"] |= {
        "variants": {
            "description": "Other designs to compare: for each name, paths and their values.",
            "type": "object",
            "additionalProperties": {"type": ["object", "null"]},
        },
        "expect_to_fail": {
            "description": "For pytest: the variants that must miss an SLO.",
            "type": ["array", "string"],
        },
    }
    for name, schema in top["properties"].items():
        if name not in top["required"] and schema.get("type") in ("array", "object"):
            schema["type"] = [schema["type"], "null"]
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Windtunnel scenario"}
    return {**header, **top, "definitions": writer.definitions}
