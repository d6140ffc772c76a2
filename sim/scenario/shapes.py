"""Written data seen through the schema: what a value holds, or could hold."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from sim.scenario.base import Choice, Settings, is_a, is_handler


class _Removed:
    """Stands for a list's item until `compacted`, so that the others keep their indexes."""


REMOVED = _Removed()


def compacted(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: compacted(value) for key, value in data.items() if value is not REMOVED}
    if isinstance(data, list):
        return [compacted(item) for item in data if item is not REMOVED]
    return data


def alternatives(annotation: Any) -> Iterator[Any]:
    """The bare types that an annotation allows, other than None."""
    if get_origin(annotation) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for each in get_args(annotation):
            yield from alternatives(each)
    elif annotation is not NoneType:
        yield annotation


@dataclass(frozen=True)
class Shape:
    """A value as a mapping or a list."""

    content: Any
    fields: dict[str, FieldInfo] | None = None
    """None where the keys are the user's own."""
    item: Any = Any

    def inside(self, key: str | int) -> "Shape | None":
        """The shape of what is at `key`, or of the default there. None for a plain value."""
        written = self.content[key] if isinstance(key, int) else self.content.get(key)
        field = (self.fields or {}).get(str(key))
        if field and written is None and not field.is_required():
            default = field.get_default(call_default_factory=True)
            written = default.to_data(defaults=False) if isinstance(default, Settings) else default
        return shape_of(field.annotation if field else self.item, written)


def _choice_shape(family: type[Choice], written: Any) -> Shape:
    try:
        kind, options = family.select(written)
        member = family.members[kind].narrowed(options)
    except (ValueError, KeyError, TypeError):
        return Shape(written if isinstance(written, dict) else {})
    if not isinstance(written, dict):
        written = options if kind in options else {"type": kind, **options}
    elif options.get(kind) is written:
        return Shape(written)
    return Shape(written, member.written_fields())


def shape_of(annotation: Any, written: Any) -> Shape | None:
    """Opens a policy's name into its mapping, and an absent section into an empty one."""
    for option in alternatives(annotation):
        origin, arguments = get_origin(option), get_args(option)
        if origin is list and isinstance(written, list | None):
            return Shape(written or [], item=arguments[0])
        if origin is list and is_handler(written):
            return shape_of(arguments[0], written)
        if origin is dict and isinstance(written, dict | None):
            return Shape(written or {}, item=arguments[1])
        if isinstance(written, list) or not is_a(option, Settings):
            continue
        if is_a(option, Choice) and not hasattr(option, "kind"):
            return _choice_shape(option, {} if written is None else written)
        if isinstance(written, dict | None):
            return Shape(written or {}, option.written_fields())
        with suppress(ValueError):  # The section may have a short form.
            short = option.model_validate(written).to_data(defaults=False)
            return Shape(short, option.written_fields())
    return Shape(written) if isinstance(written, dict | list) else None
