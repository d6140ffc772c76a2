"""Writes docs/reference.md from the settings' classes and the metrics' catalogues."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, get_args, get_origin

from sim.components.cache.settings import Eviction
from sim.components.store.replication import ReadFrom
from sim.scenario import json_schema, metrics
from sim.scenario.base import Choice, KeyedChoice, Settings, is_a, is_built_in, summary
from sim.scenario.calls import CallOptions
from sim.scenario.clients import Client, KeySpace
from sim.scenario.component import ComponentSettings, Queue
from sim.scenario.design import Design
from sim.scenario.distributions import Distribution
from sim.scenario.events import Event
from sim.scenario.handlers import Handler
from sim.scenario.policies import Backoff, Balancing
from sim.scenario.quantities import Quantity
from sim.scenario.rate_limits import RateLimit
from sim.scenario.schema import SchemaGenerator
from sim.scenario.sharding import Sharding
from sim.scenario.steps import Branch, Step
from sim.scenario.traffic import Profile
from sim.scenario.validation import FILE_KEYS

INTRODUCTION = """\
# Reference

Look up any setting or metric here. [Scenario files](scenarios.md) has the syntax.

Defaults are in brackets. A dotted name is a setting within a mapping, and is required only if that
mapping is given. A `set` event can change those marked †. A choice is bold, and its options
follow it.
"""
# What each class is called where a setting takes one, and the heading of its section.
SECTIONS = {
    Design: ("", "Top level"),
    Client: ("client", "Clients"),
    KeySpace: ("key space", "Key spaces"),
    Profile: ("rate profile", "Rate profiles"),
    CallOptions: ("", "Call options"),
    ComponentSettings: ("component", "Components"),
    Step: ("step", "Steps"),
    Event: ("event", "Events"),
    Distribution: ("distribution", "Distributions"),
    Queue: ("node queue", "Node queues"),
    RateLimit: ("rate limit", "Rate limits"),
    Backoff: ("backoff", "Backoffs"),
    Balancing: ("balancing", "Balancing"),
    Eviction: ("eviction", "Eviction"),
    Sharding: ("sharding", "Sharding"),
    ReadFrom: ("read policy", "Read policies"),
}
PLAIN = {str: "text", bool: "boolean", int: "count", float: "number"}
COLUMNS = ("Setting", "Takes", "Meaning")


class Row(NamedTuple):
    name: str
    takes: str
    meaning: str


def link(settings) -> str:
    noun, title = SECTIONS[settings]
    return f"[{noun or title.lower()}](#{title.lower().replace(' ', '-')})"


def table(columns, rows) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]]) + "\n"


def field_reference(settings) -> Iterator[tuple[str, Any, str]]:
    """Each setting's name, its default (`...` if it is required) and its description."""
    schema = settings.model_json_schema(schema_generator=SchemaGenerator)
    properties = (schema["$defs"][settings.__name__] if "$ref" in schema else schema)["properties"]
    for name, field in settings.written_fields().items():
        default = ... if field.is_required() else properties[name].get("default")
        yield name, default, properties[name].get("description", "")


def members(family) -> dict[str, Any]:
    """Without those of plugins, and without the shipped handlers."""
    built_in = {kind: each for kind, each in family.members.items() if is_built_in(each)}
    return built_in | {"handler": Handler} if family is Step else built_in


def takes(annotation) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        parsers = [mark.parse.__name__ for mark in arguments if isinstance(mark, Quantity)]
        return (
            parsers[0].removeprefix("parse_").replace("_", " ") if parsers else takes(arguments[0])
        )
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin is dict:
        return f"{takes(arguments[0]).replace('text', 'name')} → {takes(arguments[1])}"
    if origin in (list, tuple):
        item = takes(arguments[0])
        return f"list of ({item})" if " or " in item else f"list of {item}"
    if arguments:
        return " or ".join(dict.fromkeys(takes(a) for a in arguments if a is not type(None)))
    if annotation in SECTIONS:
        return link(annotation)
    return "mapping" if is_a(annotation, Settings) else PLAIN.get(annotation, "any")


def nested(annotation, path="") -> Iterator[tuple[str, type[Settings]]]:
    """The settings within a field that have no section of their own, and the way to them."""
    if is_a(annotation, Settings) and annotation not in SECTIONS:
        yield path, annotation
    step = {dict: ".NAME", list: ".N"}.get(get_origin(annotation), "")
    for each in get_args(annotation):
        yield from nested(each, path + step)


def with_default(kind, default) -> str:
    if default is ...:
        return f"{kind} (required)"
    if isinstance(default, dict):
        default = default.get("type")
    if default is None or default in ("", []):
        return kind
    return f"{kind} (`{default if isinstance(default, str) else json.dumps(default)}`)"


def rows(settings, without=(), prefix="") -> Iterator[Row]:
    for name, default, meaning in field_reference(settings):
        if name not in without:
            field = settings.written_fields()[name]
            live = "†" if name in getattr(settings, "live", ()) else ""
            kind = with_default(takes(field.rebuild_annotation()), default)
            yield Row(f"`{prefix}{name}`{live}", kind, meaning)
            for path, inner in nested(field.annotation):
                yield from rows(inner, prefix=f"{prefix}{name}{path}.")


def names(listed) -> str:
    return ", ".join(row.name for row in listed if "." not in row.name)


def call_options(settings) -> str:
    fixed = ", ".join(
        f"`{name}`" for name in CallOptions.written_fields() if name not in settings.live
    )
    return f"the {link(CallOptions)}, all † but {fixed}"


def own_settings(settings, shared=(), told=None) -> Iterator[str]:
    """`told` has the component under which each row first stood."""
    told = {} if told is None else told
    calls = settings is not CallOptions and issubclass(settings, CallOptions)
    listed = list(rows(settings, [*shared, *(CallOptions.written_fields() if calls else ())]))
    yield table(COLUMNS, [row for row in listed if row not in told])
    also = [
        f"{names(row for row in listed if told.get(row) == kind)} as for [{kind}](#{kind})"
        for kind in dict.fromkeys(told[row] for row in listed if row in told)
    ] + ([call_options(settings)] if calls else [])
    if also:
        yield f"It also takes {'; and '.join(also)}.\n"
    for row in listed:
        told.setdefault(row, getattr(settings, "kind", ""))


def choices(family) -> Iterator[Row]:
    told = set()
    for kind, member in members(family).items():
        calls = issubclass(member, CallOptions)
        without = [
            *family.written_fields(),
            *["share"] * (family is Step),
            *(CallOptions.written_fields() if calls else ()),
        ]
        options = list(rows(member, without))
        keyed = issubclass(family, KeyedChoice)
        own = next((row for row in options if keyed and row.name == f"`{kind}`"), None)
        options = [row for row in options if row is not own]
        also = [link(CallOptions)] * calls
        if again := names(row for row in options if row in told):
            also.append(f"{again} as above")
        meaning = summary(member) + (f" Takes {' and '.join(also)}." if also else "")
        yield Row(f"**`{kind}`**", own.takes.removesuffix(" (required)") if own else "", meaning)
        yield from (row for row in options if row not in told)
        told.update(options)


def section(settings) -> Iterator[str]:
    yield f"## {SECTIONS[settings][1]}\n"
    yield summary(settings) + "\n"
    if settings is Design:
        top = json_schema()["properties"]
        of_file = [Row(f"`{key}`", "", top[key]["description"]) for key in top if key in FILE_KEYS]
        yield table(COLUMNS, [*rows(Design), *of_file])
    elif settings is ComponentSettings:
        yield "Each has a `type`, from those below, and these:\n"
        yield from own_settings(settings)
        told = {}
        for kind, member in members(settings).items():
            yield f"### {kind}\n\n{summary(member)}\n"
            yield from own_settings(member, settings.written_fields(), told)
    elif issubclass(settings, Choice):
        shared = list(rows(Branch if settings is Step else settings))
        if shared:
            yield table(("Setting of each", *COLUMNS[1:]), shared)
        listed = list(choices(settings))
        if any(row.takes for row in listed):
            yield table(("Choice", *COLUMNS[1:]), listed)
        else:
            yield table(("Choice", "Meaning"), [(row.name, row.meaning) for row in listed])
    else:
        yield from own_settings(settings)


def metrics_section() -> Iterator[str]:
    catalogs = {
        "clients": {**metrics.CALLS, **metrics.CORRECTNESS},
        "the whole design": metrics.COST,
        **{kind: each.metrics for kind, each in members(ComponentSettings).items()},
        "any with `bandwidth` or `reply_size`": metrics.LINK,
        "any with `ejection`": metrics.EJECTIONS,
        "any that makes calls": metrics.calls_to("CALLEE", pooled=True),
    }
    owners: dict[tuple[str, str, str], list[str]] = {}
    for owner, catalog in catalogs.items():
        for name, metric in catalog.items():
            row = f"`{name}`", metric.unit.replace("_", " "), metric.about
            owners.setdefault(row, []).append(owner)
    yield "## Metrics\n"
    yield (
        "A bare name covers all clients together. `shoppers.p99`, `shoppers.view.p99` and `db.p99`"
        "\nnarrow it to a client, one of its endpoints or a component. `pN` is any percentile, such"
        "\nas `p99.9`. [Handlers](handlers.md) add metrics of their own.\n"
    )
    every_type = ", ".join(members(ComponentSettings))
    groups: dict[str, list[tuple[str, str, str]]] = {}
    for row, found in owners.items():
        groups.setdefault(", ".join(found).replace(every_type, "components"), []).append(row)
    listed = [
        row for owner, group in groups.items() for row in [(f"**Of {owner}**", "", ""), *group]
    ]
    yield table(("Metric", "Unit", "Meaning"), listed)


def reference() -> str:
    titles = [*(title for _, title in SECTIONS.values()), "Metrics"]
    contents = ",\n".join(f"[{each}](#{each.lower().replace(' ', '-')})" for each in titles)
    sections = [part for each in SECTIONS for part in section(each)]
    return "\n".join([INTRODUCTION, contents + ".\n", *sections, *metrics_section()])
