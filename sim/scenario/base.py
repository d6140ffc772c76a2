"""What all settings share, and the families of choices that plugins can extend."""

import math
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

from pydantic import ConfigDict, GetCoreSchemaHandler, model_serializer
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from sim.deferred import DeferredModel
from sim.errors import InputError
from sim.scenario.problems import closest, quoted, unknown, unregistered

JsonSchema = dict[str, Any]
SchemaOf = Callable[[Any], JsonSchema]
"""Gives the JSON Schema of a type."""


class Settings(DeferredModel):
    """An immutable part of a scenario. A field's docstring is its entry in the reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        serialize_by_alias=True,
    )

    @classmethod
    @cache
    def written_fields(cls) -> dict[str, FieldInfo]:
        """The fields, by the names that a file uses."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    def to_data(self, defaults: bool = True) -> Any:
        """Plain data that loads as equal settings, with or without what was left unsaid."""
        return self.model_dump(mode="json", exclude_unset=not defaults)

    def walk(self) -> Iterator["Settings"]:
        """These settings and all those within them."""
        yield self
        waiting = [value for _, value in self]
        for each in waiting:
            if isinstance(each, Settings):
                yield from each.walk()
            elif isinstance(each, dict | list | tuple):
                waiting += each.values() if isinstance(each, dict) else each

    def recovery_timers(self) -> Iterator[float]:
        """After these times it acts on trouble by itself, so a shorter outage may yet end."""
        return iter(())

    def memory(self, duration: float) -> float:
        """For how many seconds what requests leave in it matters, in a run of this duration.

        Sampling keeps to a pace that this can follow. A plugin is never sampled unless it says.
        """
        return 0.0 if is_built_in(type(self)) else math.inf

    @model_serializer(mode="wrap")
    def _without_absent(self, dump: Callable[[Self], dict[str, Any]]) -> dict[str, Any]:
        """Leads with what says most."""
        leading = getattr(self, "kind", None), "to"
        items = sorted(dump(self).items(), key=lambda item: item[0] not in leading)
        return {name: value for name, value in items if self.dumped(name, value)}

    def dumped(self, name: str, value: Any) -> bool:
        """A null stays only where it switches a default off."""
        fields = self.written_fields()
        return value is not None or (name in fields and fields[name].default is not None)


def _check_space_after_colon(written: Any) -> None:
    """YAML reads `{exponential:5ms}` as one key with no value."""
    alone = (
        [k for k, v in written.items() if v is None] if isinstance(written, Mapping) else [written]
    )
    for text in alone:
        if isinstance(text, str) and re.match(r"[\w.]+:\S", text):
            mended = quoted(text.replace(":", ": ", 1))
            raise ValueError(f"{quoted(text)} needs a space after the colon: {mended}")


class Choice(Settings):
    """One of an open family, written as its name or as a mapping with `type` and its options.

    A family is a subclass that names `family`; its members subclass that and `register`.
    """

    family: ClassVar[str]
    members: ClassVar[dict[str, Any]]
    kind: ClassVar[str]
    takes_plugins: ClassVar[bool] = True
    default_kind: ClassVar[str | None] = None
    """For the JSON Schema: the member that `select` picks for a mapping with no `type`."""
    short_forms: ClassVar[tuple[Any, ...]] = ()
    """For the JSON Schema: the types of the other values that `select` takes."""

    def __init_subclass__(cls, family: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if family:
            cls.family, cls.members = family, {}

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        """Split what was written into a member's name and its options."""
        if isinstance(written, str):
            return written, {}
        if not isinstance(written, Mapping) or "type" not in written:
            _check_space_after_colon(written)
            raise ValueError(f"needs a type: one of {', '.join(cls.members)}")
        return written["type"], {key: value for key, value in written.items() if key != "type"}

    @classmethod
    def narrowed(cls, options: Any) -> type[Any]:
        """The class for these options, where a member is itself a family."""
        return cls

    @classmethod
    def parse(cls, written: Any, context: Any = None) -> Self:
        if isinstance(written, cls):
            return written
        kind, options = cls.select(written)
        if not isinstance(kind, str) or kind not in cls.members:
            word = unregistered if cls.takes_plugins else unknown
            raise ValueError(word(cls.family, kind, cls.members))
        member: Self = cls.members[kind].narrowed(options).model_validate(options, context=context)
        return member

    def dump(self, options: dict[str, Any]) -> Any:
        """The inverse of `select`."""
        return {"type": self.kind, **options} if options else self.kind

    def to_data(self, defaults: bool = True) -> Any:
        return self.dump(super().to_data(defaults))

    @classmethod
    def family_schema(cls, schema_of: SchemaOf) -> JsonSchema:
        """Picks the member as `select` does, so that an editor's errors are about that one."""
        cases = [
            {"if": cls.selector_schema(kind), "then": schema_of(member)}
            for kind, member in cls.members.items()
        ]
        mapping = {
            "type": "object",
            "properties": {"type": {"enum": list(cls.members)}},
            "anyOf": [case["if"] for case in cases],
            "allOf": cases,
        }
        names = [
            {"const": kind, "description": summary(member)}
            for kind, member in cls.members.items()
            if not any(field.is_required() for field in member.model_fields.values())
        ]
        short = map(schema_of, cls.short_forms)
        return {"description": summary(cls), "anyOf": [mapping, *names, *short]}

    @classmethod
    def selector_schema(cls, kind: str) -> JsonSchema:
        """Matches the mappings that `select` takes for this member."""
        required = [] if kind == cls.default_kind else ["type"]
        return {"properties": {"type": {"const": kind}}, "required": required}


class KeyedChoice(Choice):
    """A choice told by one of its keys, such as `{exponential: 2ms}` or `{crash: app/0}`."""

    takes_plugins = False

    @classmethod
    def lacks_kind(cls, written: Mapping[str, Any]) -> str:
        """What to say of a mapping in which no key names a member."""
        options = {name for member in cls.members.values() for name in member.written_fields()}
        strange = [key for key in written if key not in options]
        for key in [each for each in strange if closest(each, cls.members)] or strange:
            return unknown(cls.family, key, cls.members)
        return f"needs one of {', '.join(cls.members)}"

    @classmethod
    def select(cls, written: Any) -> tuple[str, Any]:
        if not isinstance(written, Mapping):
            if isinstance(written, str) and written in cls.members:
                return written, {}
            _check_space_after_colon(written)
            raise ValueError(f"must be a mapping with one of {', '.join(cls.members)}")
        if "type" in written:
            return super().select(written)
        kinds = [key for key in written if key in cls.members]
        if not kinds:
            _check_space_after_colon(written)
            raise ValueError(cls.lacks_kind(written))
        # One member's name may be another's option.
        for kind in kinds:
            if all(key == kind or key in cls.members[kind].written_fields() for key in kinds):
                return kind, written
        raise ValueError(f"holds both {kinds[0]} and {kinds[1]}, but one {cls.family} has only one")

    def dump(self, options: dict[str, Any]) -> Any:
        return options if self.kind in options else super().dump(options)

    @classmethod
    def selector_schema(cls, kind: str) -> JsonSchema:
        if kind not in cls.members[kind].written_fields():
            return super().selector_schema(kind)
        # The key may be another member's option, and a handler's options can have any names.
        others = {
            name: False
            for name, member in cls.members.items()
            if name != kind and (kind in member.written_fields() or name == "handler")
        }
        return {"required": [kind], "properties": others}


def alternatives(annotation: Any) -> Iterator[Any]:
    """The bare types that an annotation allows, other than None."""
    if get_origin(annotation) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for each in get_args(annotation):
            yield from alternatives(each)
    elif annotation is not NoneType:
        yield annotation


def is_a(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def summary(settings: type) -> str:
    """The first paragraph of a class's own docstring."""
    return " ".join((settings.__doc__ or "").partition("\n\n")[0].split())


def is_handler(written: Any) -> bool:
    """Whether written data is a step that runs Python code."""
    return isinstance(written, dict) and "handler" in written


C = TypeVar("C", bound=Choice)

REGISTERED: dict[type[Choice], str] = {}
"""Every class that users have registered, even if since replaced, and the file that it is in."""


def is_built_in(settings: type) -> bool:
    return settings.__module__.partition(".")[0] == "sim"


def register(name: str) -> Callable[[type[C]], type[C]]:
    """Make a class available to scenario files under `name`, within its family.

    A name that is taken can be given again only by the same file, or the same notebook.
    """
    if not isinstance(name, str) or not name:
        raise InputError('register needs a name, as in @register("my_policy")')

    def add(member: type[C]) -> type[C]:
        if not hasattr(member, "members"):
            raise InputError(f'"{name}" must subclass a family, such as sim.plugins.Eviction')
        module = member.__module__
        origin = getattr(sys.modules.get(module), "__file__", None)
        origin = os.path.realpath(origin) if origin else module
        if (holder := member.members.get(name)) and REGISTERED.get(holder) != origin:
            where = f"registered by {REGISTERED[holder]}" if holder in REGISTERED else "built in"
            raise InputError(f'the {member.family} "{name}" is {where}. Choose another name.')
        if not is_built_in(member):
            REGISTERED[member] = origin
        member.kind = name
        member.members[name] = member
        return member

    return add


class _Member:
    """Looks the member up while validating, so that later registrations count too."""

    def __get_pydantic_core_schema__(
        self, family: type[Choice], handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.with_info_plain_validator_function(
            lambda written, info: family.parse(written, info.context),
            serialization=core_schema.plain_serializer_function_ser_schema(
                lambda member, info: member.to_data(defaults=not info.exclude_unset), info_arg=True
            ),
            metadata={"family": family},
        )


if TYPE_CHECKING:
    OneOf = Annotated[C, ...]
else:

    class OneOf:
        """`OneOf[Eviction]` is a field that holds any member of that family."""

        def __class_getitem__(cls, family):
            return Annotated[family, _Member()]
