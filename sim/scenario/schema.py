"""The JSON Schema of scenario files, for editors."""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise
from typing import Annotated, Any, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.json_schema import CoreRef, GenerateJsonSchema
from pydantic_core import core_schema

from sim.scenario.base import Choice, JsonSchema, Settings, is_a, summary
from sim.scenario.design import Design
from sim.scenario.handlers import Handler

_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_DRAFT_7_KEYWORDS = {**_BOUNDS, "prefixItems": "items"}


@cache
def _field_docstrings(settings: type) -> dict[str, str]:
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


def _description(settings: type[Settings], name: str) -> str:
    """A field's docstring, or else that of the choice that it names or the settings it holds."""
    field = settings.model_fields[name]
    owners = (each for each in settings.__mro__ if issubclass(each, Settings))
    found = [*(_field_docstrings(each).get(name) for each in owners), field.description]
    if name == getattr(settings, "kind", None):
        found.append(summary(settings))
    for each in (field.annotation, *get_args(field.annotation)):
        held: Any = get_args(each)[0] if get_origin(each) is Annotated else each
        if is_a(held, Settings):
            found.append(summary(held))
    return next(filter(None, found), "")


class SchemaGenerator(GenerateJsonSchema):
    """Writes draft 7, which editors know best, with defaults as a file would give them."""

    def generate_inner(self, schema: Any) -> JsonSchema:
        """Pydantic leaves a bound under its own name where it follows a validator."""
        result = super().generate_inner(schema)
        return {_DRAFT_7_KEYWORDS.get(key, key): value for key, value in result.items()}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchema:
        result, settings = super().model_schema(schema), schema["cls"]
        if not issubclass(settings, Settings):
            return result
        properties = result["properties"]
        for name, field in settings.model_fields.items():
            if (key := field.alias or name) not in properties:
                continue
            if "$ref" in properties[key]:  # Draft 7 ignores whatever stands beside one.
                properties[key] = {"allOf": [properties[key]]}
            if description := _description(settings, name):
                properties[key]["description"] = description
            default = None if field.is_required() else field.get_default(call_default_factory=True)
            if default is not None:
                adapter: TypeAdapter[Any] = TypeAdapter(field.rebuild_annotation())
                properties[key]["default"] = adapter.dump_python(default, mode="json")
        if issubclass(settings, Choice) and hasattr(settings, "kind"):
            properties["type"] = {"const": settings.kind}
        extra = {"description": summary(settings), "additionalProperties": settings is Handler}
        return result | extra

    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> JsonSchema:
        """A `OneOf` refers to its family's definition, since members can hold the family again."""
        family = schema.get("metadata", {}).get("family")
        if family is None:
            return super().function_plain_schema(schema)
        name, reference = self.get_cache_defs_ref_schema(CoreRef(f"{family.__name__}:{id(family)}"))
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = family.family_schema(
                lambda annotation: self.generate_inner(TypeAdapter(annotation).core_schema)
            )
        return {"allOf": [reference]}

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchema:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchema:
        """A plugin's setting can have a type that JSON Schema cannot describe."""
        return {}

    def sort(self, value: JsonSchema, parent_key: str | None = None) -> JsonSchema:
        return value


def json_schema() -> JsonSchema:
    """A JSON Schema of scenario files, with every plugin."""
    top = Design.model_json_schema(
        ref_template="#/definitions/{model}", schema_generator=SchemaGenerator
    )
    top["definitions"] = top.pop("$defs")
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
    # The loader takes a top-level null, such as a section that is commented out, as absent.
    for name, schema in top["properties"].items():
        if name not in top["required"]:
            notes = {key: schema.pop(key) for key in ("description", "default") if key in schema}
            top["properties"][name] = {"anyOf": [schema, {"type": "null"}], **notes}
    draft = "http://json-schema.org/draft-07/schema#"
    return {"$schema": draft, **top, "title": "Windtunnel scenario"}
