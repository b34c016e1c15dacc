"""Builds schemas at run time. Every function returns a plain dict."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

Schema = dict[str, Any]
_ANY = "title default examples deprecated enum const "
_NUMERIC = "minimum maximum exclusive_minimum exclusive_maximum multiple_of"
_KEYWORDS = {
    "string": "min_length max_length pattern format",
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "boolean": "",
    "array": "min_items max_items unique_items prefix_items contains min_contains max_contains",
    "object": "additional_properties pattern_properties property_names min_properties "
    "max_properties dependent_required dependent_schemas",
}


class _Optional(dict[str, Any]):
    pass


def string(description: str = "", **keywords: Any) -> Schema:
    """Text. `keywords` are JSON Schema's own, such as `pattern` or `maxLength`."""
    return _typed("string", description, keywords)


def integer(description: str = "", **keywords: Any) -> Schema:
    """A whole number. `keywords` are JSON Schema's own, such as `minimum`."""
    return _typed("integer", description, keywords)


def number(description: str = "", **keywords: Any) -> Schema:
    """Any number. `keywords` are JSON Schema's own, such as `maximum`."""
    return _typed("number", description, keywords)


def boolean(description: str = "", **keywords: Any) -> Schema:
    """True or false."""
    return _typed("boolean", description, keywords)


def enum(values: Iterable[Any], description: str = "") -> Schema:
    """One of these values."""
    if isinstance(values, str) or not (values := list(values)):
        raise UsageError('enum needs a list of values, such as enum(["low", "high"]).')
    names = {str: "string", int: "integer", float: "number", bool: "boolean"}
    kinds = {names.get(type(value)) for value in values}
    typed = {"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}
    return _described({**typed, "enum": values}, description)


def array(items: Schema, description: str = "", **keywords: Any) -> Schema:
    """A list whose items fit `items`."""
    return {**_typed("array", description, keywords), "items": _schema(items)}


def object(
    properties: Mapping[str, Schema],
    description: str = "",
    *,
    definitions: Mapping[str, Schema] | None = None,
    conditions: Iterable[Schema] = (),
    **keywords: Any,
) -> Schema:
    """Closed to other keys. A property is required unless it is `optional` or has a default."""
    schema = _typed("object", description, {"additional_properties": False, **keywords})
    schema["properties"] = {name: _schema(value) for name, value in properties.items()}
    schema["required"] = [
        name
        for name, value in properties.items()
        if not isinstance(value, _Optional) and "default" not in value
    ]
    if conditions := list(conditions):
        schema["allOf"] = conditions
    if found := _lift(schema, {key: _schema(value) for key, value in (definitions or {}).items()}):
        schema["$defs"] = found
    return schema


def optional(schema: Schema) -> Schema:
    """A property that may be left out."""
    return _Optional(_schema(schema))


def nullable(schema: Schema) -> Schema:
    """A value that fits `schema`, or null."""
    either = any_of(schema, {"type": "null"})
    return optional(either) if isinstance(schema, _Optional) or "default" in schema else either


def any_of(*schemas: Schema) -> Schema:
    """A value that fits at least one of the schemas."""
    return {"anyOf": [_schema(schema) for schema in schemas]}


def one_of(*schemas: Schema) -> Schema:
    """A value that fits exactly one of the schemas."""
    return {"oneOf": [_schema(schema) for schema in schemas]}


def ref(name: str) -> Schema:
    """One of the `definitions` of an enclosing object."""
    return {"$ref": f"#/$defs/{name}"}


def when(
    values: Mapping[str, Any],
    *,
    then: Schema | Iterable[str],
    otherwise: Schema | Iterable[str] | None = None,
) -> Schema:
    """If properties have these values, `then` applies: a schema, or names that are required."""

    def rule(given: Schema | Iterable[str]) -> Schema:
        if isinstance(given, dict):
            return given
        return {"required": [given] if isinstance(given, str) else list(given)}

    tests = {key: v if isinstance(v, dict) else {"const": v} for key, v in values.items()}
    condition = {"if": {"properties": tests, "required": list(values)}, "then": rule(then)}
    return condition if otherwise is None else {**condition, "else": rule(otherwise)}


def _typed(kind: str, description: str, keywords: Mapping[str, Any]) -> Schema:
    known, schema = (_ANY + _KEYWORDS[kind]).split(), {"type": kind}
    for key, value in keywords.items():
        if key not in known:
            raise UsageError(f'{kind}() has no keyword "{key}". {did_you_mean(key, known)}')
        schema[re.sub("_(.)", lambda match: match[1].upper(), key)] = value
    return _described(schema, description)


def _described(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description} if description else schema


def _schema(value: Any) -> Schema:
    if not isinstance(value, dict):
        raise UsageError(f"{value!r} is no schema. Call a builder, such as schema.string().")
    return dict(value)


def _lift(schema: Schema, found: Schema) -> Schema:
    """Move nested objects' definitions up into `found`, since references start at the root."""

    def without(part: Schema) -> Schema:
        part = dict(part)
        for name, definition in part.pop("$defs", {}).items():
            if found.setdefault(name, definition) != definition:
                raise UsageError(f'Two different definitions are named "{name}". Rename one.')
        if isinstance(part.get("items"), dict):
            part["items"] = without(part["items"])
        for key in part.keys() & {"anyOf", "oneOf"}:
            part[key] = [without(member) for member in part[key]]
        return part

    for name in list(found):
        found[name] = without(found[name])
    schema["properties"] = {name: without(part) for name, part in schema["properties"].items()}
    return found
