"""The first phase of loading: pydantic's check of the shape, with errors in a file's terms."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from sim.scenario.base import Settings, alternatives, is_a
from sim.scenario.design import Design
from sim.scenario.overrides import Container
from sim.scenario.problems import (
    KeyPath,
    ValidationIssue,
    closest,
    quoted,
    sentence,
    suggestion,
    unknown,
)
from sim.scenario.quantities import Quantity

FILE_KEYS = ("variants", "expect_to_fail")
"""Top-level keys that belong to the file and not to one design."""

_WANTED = {
    "string": "text",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "list": "a list",
    "tuple": "a list",
    "dict": "a mapping",
    "model": "a mapping of settings",
}
_BOUNDS = {
    "greater_than": "more than",
    "greater_than_equal": "at least",
    "less_than": "less than",
    "less_than_equal": "at most",
}


def described(written: Any) -> str:
    if isinstance(written, dict | list):
        return "a list" if isinstance(written, list) else "a mapping"
    if written is None or isinstance(written, bool):
        return "empty" if written is None else str(written).lower()
    return quoted(written)


def _locate(error: ErrorDetails, top: Container) -> tuple[KeyPath, Container | None]:
    """The error's place in the data, without the labels that validation adds, and what holds it."""
    place: list[str | int] = []
    holder, container = None, top if top.content is not None else None
    written = top.content
    for key in error["loc"]:
        in_list = isinstance(written, list) and isinstance(key, int) and key < len(written)
        if in_list or (isinstance(written, dict) and key in written):
            place.append(key)
            holder = container
            container = container and container.inside(key)
            written = written[key]
    return tuple(place), holder


def _bound(field: FieldInfo | None, bound: float) -> str:
    """In the field's unit, if it has one."""
    optional = get_args(field.annotation) if field else ()
    marks = [*(field.metadata if field else ()), *chain(*map(get_args, optional))]
    dump = next((mark.dump for mark in marks if isinstance(mark, Quantity)), None)
    return dump(bound) if dump else f"{bound:_f}".rstrip("0").rstrip(".")


def _literals(field: FieldInfo | None) -> list[str]:
    """The fixed words that a field takes."""
    options = alternatives(field.annotation) if field else ()
    return [word for option in options for word in get_args(option) if isinstance(word, str)]


def _mapping_hint(field: FieldInfo | None, key: str | int) -> str:
    """Such as `. Write retry: {attempts: ...}` for `retry: 3`."""
    options = alternatives(field.annotation) if field else ()
    section = next((each for each in options if is_a(each, Settings)), None)
    if section is None:
        return ""
    fields = section.written_fields()
    required = [name for name, each in fields.items() if each.is_required()]
    if required:
        return f". Write {key}: {{{', '.join(f'{name}: ...' for name in required)}}}"
    return f". Write {key}: {{}} for the defaults, or give any of {', '.join(fields)}"


def _indentation_hint(key: str, written: Any) -> str | None:
    """Where something at the top level belongs, going by its looks."""
    inner = [str(each) for each in written] if isinstance(written, dict) else []
    if "." in key:
        return f"{quoted(key)} is a path, which belongs in one of the variants, or after --set"
    if "type" in inner:
        looks = "a component", "components"
    elif "to" in inner:
        looks = "a client", "clients"
    elif any("." in each for each in inner):
        looks = "a variant", "variants"
    else:
        return None
    return f'{quoted(key)} looks like {looks[0]}. Indent it under "{looks[1]}"'


def _is_mismatch(error: ErrorDetails) -> bool:
    """Whether the value is of another kind, as where one of a field's alternatives is a number."""
    wants_quantity = "function-before[parse_" in str(error["loc"][-1:])
    if wants_quantity and isinstance(error["input"], dict | list):
        return True
    return error["type"].endswith("_type") or error["type"] == "literal_error"


def _message(error: ErrorDetails, holder: Container | None, key: str | int) -> str:
    kind, written, context = error["type"], error["input"], error.get("ctx", {})
    field = holder.fields.get(str(key)) if holder and holder.fields else None
    words = _literals(field)
    if kind in ("value_error", "assertion_error"):
        message = sentence(" ".join(str(context["error"]).splitlines()))
        return f"{message} It can also be {' or '.join(words)}" if words else message
    if kind == "missing":
        last = error["loc"][-1]
        return f"needs {quoted(last)}" if isinstance(last, str) else "has too few items"
    if kind == "literal_error":
        words = words or context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return f"cannot be {described(written)}. {suggestion(written, words)}"
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {_bound(field, *context.values())}"
    if kind in ("too_short", "too_long"):
        if not written:
            return "cannot be empty"
        most, least = context.get("max_length"), context.get("min_length")
        return f"takes at most {most} items" if most else f"needs at least {least} items"
    if wanted := _WANTED.get(kind.partition("_")[0]):
        hint = ". Put it in quotes" if wanted == "text" and isinstance(written, int | float) else ""
        if kind == "model_type":
            hint = _mapping_hint(field, key)
        elif kind == "list_type":
            example = {"slos": "p99 < 200ms", "alerts": "p99 > 1s for 5s"}.get(str(key))
            hint = '. Start each item with "- "' + (f", as in - {example}" if example else "")
        elif kind == "dict_type" and isinstance(written, list):
            hint = '. Write each item as NAME: ..., with no "- " before it'
        return f"must be {wanted}, but is {described(written)}{hint}"
    return error["msg"].replace("Input should", "must")


def validate(data: dict[str, Any], folder: Path) -> tuple[Design | None, list[ValidationIssue]]:
    """The design if the data fits the schema, and otherwise every way in which it does not."""
    try:
        return Design.model_validate(data, context={"folder": folder}), []
    except ValidationError as failure:
        return None, list(_issues(failure, data))


def _issues(failure: ValidationError, data: dict[str, Any]) -> Iterator[ValidationIssue]:
    """One issue for each mistake, placed at the value that holds it."""
    top = Container(data, Design.written_fields())
    located = [(error, *_locate(error, top)) for error in failure.errors(include_url=False)]
    # Of a field's alternatives, the one that came furthest has the most to say.
    explained = {
        place[:depth]
        for error, place, _ in located
        for depth in range(len(place) + (not _is_mismatch(error)))
    }
    misspelt: set[KeyPath] = set()
    for error, place, holder in sorted(located, key=lambda each: each[0]["type"] == "missing"):
        key = place[-1] if place else ""
        if error["type"] == "extra_forbidden":
            known = [*((holder and holder.fields) or ()), *(FILE_KEYS if holder is top else ())]
            misspelt.add((*place[:-1], closest(key, known) or ""))
            message = unknown("setting", key, known)
            if holder is top and (misplaced := _indentation_hint(str(key), error["input"])):
                message = misplaced
            if error["input"] is None and ":" in str(key):
                message = f"{quoted(key)} needs a space after the colon"
            elif error["input"] is None and str(key)[:1].isdigit():
                message = f"a comma cuts {quoted(key)} off a number. Write 1_500 or 1.5"
            yield ValidationIssue.about_key(place, message)
        elif error["type"] == "missing" and (*place, error["loc"][-1]) in misspelt:
            continue
        elif not (_is_mismatch(error) and place in explained):
            explained.add(place)
            yield ValidationIssue.at(place, _message(error, holder, key))
