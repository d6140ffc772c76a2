"""YAML 1.2 (and so JSON) to plain data with line numbers, and back."""

import io
import numbers
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.representer import SafeRepresenter

from sim.errors import InputError
from sim.scenario import limits
from sim.scenario.base import Settings
from sim.scenario.problems import KeyPath, ValidationIssue, quoted, refusal
from sim.text import printable, printable_lines

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = r"[0-9]{1,40}(?:_[0-9]{1,40}){0,12}"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOO_DEEP = f"is nested more than {limits.MOST_NESTING} levels deep."
_TOO_MUCH = (
    f"holds more than {limits.MOST_VALUES:,} values or {limits.MOST_TEXT:,} characters,"
    " with its aliases expanded."
)


@dataclass
class Parsed:
    """Plain data, in which every key is text, and the line of each place in it."""

    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    issues: list[ValidationIssue] = field(default_factory=list)

    def line(self, place: KeyPath) -> int | None:
        """The line of a place, or of the nearest one around it that was written."""
        around = (place[:depth] for depth in range(len(place), -1, -1))
        return next((self.lines[each] for each in around if each in self.lines), None)


class _Builder:
    """Builds from the parser's events, so that limits hold before anything is expanded."""

    def __init__(self, stream: Iterator[Any]) -> None:
        self.parsed = Parsed()
        self.line = 1
        self._stream = stream
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = self._characters = 0

    def build(self) -> Parsed:
        starts = (each for each in self._stream if isinstance(each, events.DocumentStartEvent))
        for _ in starts:
            data = self._value(self._next(), ())
            if data is not None and self.parsed.data is not None:
                raise ValueError('holds a second document. Remove the "---" before it.')
            if data is not None:
                self.parsed.data = data
        return self.parsed

    def _next(self) -> Any:
        event = next(self._stream)
        self.line = event.start_mark.line + 1
        return event

    def _count(self, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > limits.MOST_VALUES or self._characters > limits.MOST_TEXT:
            raise ValueError(_TOO_MUCH)

    def _value(self, event: Any, place: KeyPath) -> Any:
        self.parsed.lines.setdefault(place, self.line)
        if len(place) > limits.MOST_NESTING:
            raise ValueError(_TOO_DEEP)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(
                    f"*{event.anchor} refers to no anchor that is complete above it."
                    " If it is text, put it in quotes."
                )
            value, values, characters = self._anchors[str(event.anchor)]
            self._count(values, characters)
            return plain(value, len(place))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise ValueError(f"a scenario is plain data: remove the tag {quoted(event.tag)}.")
        values, characters = self._values, self._characters
        self._count(1, len(getattr(event, "value", "")))
        if isinstance(event, events.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, events.MappingStartEvent):
            value = self._mapping(place)
        else:
            value = []
            while not isinstance(item := self._next(), events.SequenceEndEvent):
                value.append(self._value(item, (*place, len(value))))
        if event.anchor:
            size = self._values - values, self._characters - characters
            self._anchors[event.anchor] = (value, *size)
        return value

    def _mapping(self, place: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines = self.parsed.lines
        while not isinstance(event := self._next(), events.MappingEndEvent):
            if not isinstance(event, events.ScalarEvent):
                raise ValueError("a key must be plain text.")
            key = _text(event)
            self._count(1, len(key))
            here = (*place, key)
            if key in own:
                message = f"{quoted(key)} is given twice, first on line {lines[here]}"
                self.parsed.issues.append(ValidationIssue.about_key(here, message))
            lines[here] = self.line
            value = self._value(self._next(), here)
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise ValueError('"<<" merges mappings, such as <<: *defaults.')
                merged |= {name: each for name, each in source.items() if name not in merged}
        return merged | own


def _text(event: Any) -> str:
    # JSON writes an emoji as two escapes, which the parser leaves apart.
    return str(event.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _scalar(event: Any) -> Any:
    text = _text(event)
    if event.style or event.tag:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text, text)


def _syntax_problem(error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "YAML does not allow a tab here. Indent with spaces."
    began = error.context_mark and f" {error.context} from line {error.context_mark.line + 1}"
    return (
        f"not valid YAML: {problem}{began or ''}. Check the indentation, brackets and quotes;"
        ' text that holds ": " needs quotes.'
    )


def read_yaml(source: bytes | str, name: str) -> Parsed:
    """Raises InputError, starting with `name`, for what cannot be read as data at all."""
    builder = _Builder(YAML(typ="safe", pure=True).parse(source))
    try:
        return builder.build()
    except MarkedYAMLError as error:
        line, problem = error.problem_mark.line + 1, _syntax_problem(error)
    except YAMLError:
        problem = "is not UTF-8 text, or holds control characters. Save it as plain UTF-8."
        raise refusal([f"{name}: {problem}"]) from None
    except (OverflowError, AssertionError):
        line, problem = builder.line, "not valid YAML: a bad escape, or an unknown %YAML version."
    except ValueError as error:
        line, problem = builder.line, str(error)
    raise refusal([f"{name}:{line}: {problem}"])


def read_file(path: Path) -> Parsed:
    try:
        with path.open("rb") as file:
            source = file.read(limits.MOST_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise refusal([f"{path}: cannot read the scenario: {reason}."]) from None
    if len(source) > limits.MOST_FILE_BYTES:
        raise refusal([f"{path}: is larger than {limits.MOST_FILE_BYTES:,} bytes."])
    # Text from a web page has no-break spaces, which YAML does not take for spaces.
    # In UTF-16 the same two bytes can be parts of other letters.
    if not source.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        source = source.replace("\xa0".encode(), b" ")
    return read_yaml(source, str(path))


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of Python data in the types that a file gives, within the same limits."""
    left = limits.MOST_VALUES

    def copy(each: Any, level: int) -> Any:
        nonlocal left
        left -= 1
        if level > limits.MOST_NESTING or left < 0:
            raise InputError(f"the scenario {_TOO_MUCH if left < 0 else _TOO_DEEP}")
        if isinstance(each, Settings):
            return each.to_data()
        if isinstance(each, Mapping):
            return {str(key): copy(item, level + 1) for key, item in each.items()}
        if isinstance(each, list | tuple):
            return [copy(item, level + 1) for item in each]
        if isinstance(each, numbers.Real) and not isinstance(each, bool):
            return int(each) if isinstance(each, numbers.Integral) else float(each)
        return str(each) if isinstance(each, PurePath) else each

    return copy(value, depth)


class _Representer(SafeRepresenter):
    def represent_data(self, data: Any) -> Any:
        """Only between double quotes does a character that is spelt out read back."""
        if isinstance(data, str) and printable(data) != data:
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_data(data)


def dump_yaml(data: Any) -> str:
    """YAML that reads back as `data`, with its keys in the same order."""
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style, yaml.width = False, limits.MOST_FILE_BYTES
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(plain(data), text)
    return printable_lines(text.getvalue())
