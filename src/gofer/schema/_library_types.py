"""Types that pydantic or msgspec describe and build themselves."""

import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Any, Protocol, get_args, get_origin, runtime_checkable

import msgspec

from gofer.errors import InvalidValue, UsageError
from gofer.schema._checker import path_text

Schema = dict[str, Any]
Generate = Callable[[str], Schema]  # from a template for references
_MAPS = ("properties", "$defs", "patternProperties")
_DATA = ("default", "examples", "enum", "const", "required")


@runtime_checkable
class _DescribesItself(Protocol):
    """How a class, such as pydantic's `HttpUrl`, tells pydantic what it is."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any: ...


def is_pydantic(kind: Any) -> bool:
    """Whether pydantic should describe this type. It is not imported to find out."""
    if get_origin(kind) is Annotated:
        notes = get_args(kind)[1:]
        return any(is_field(n) or type(n).__module__.startswith("pydantic") for n in notes)
    if not isinstance(kind, type):
        return False
    if (dataclasses := sys.modules.get("pydantic.dataclasses")) is not None:
        if dataclasses.is_pydantic_dataclass(kind):
            return True
    return issubclass(kind, _DescribesItself)


def is_field(value: Any) -> bool:
    """Whether this is what `pydantic.Field` gives, or FastAPI's `Query` and its kin."""
    fields = sys.modules.get("pydantic.fields")
    return fields is not None and isinstance(value, fields.FieldInfo)


def from_pydantic(kind: Any) -> tuple[Generate, Callable[[Any], Any]]:
    import pydantic

    def generate(template: str) -> Schema:
        try:
            return adapter.json_schema(ref_template=template)
        except pydantic.PydanticUserError as error:
            raise UsageError(error.message) from None

    def build(value: Any) -> Any:
        try:
            return adapter.validate_json(msgspec.json.encode(value))
        except pydantic.ValidationError as error:
            problems = (f"{path_text(e['loc'])}{e['msg']}." for e in error.errors()[:8])
            raise InvalidValue(" ".join(problems)) from None

    try:
        adapter = pydantic.TypeAdapter(kind)
    except pydantic.PydanticUserError as error:
        raise UsageError(error.message) from None
    return generate, build


def from_msgspec(kind: Any) -> tuple[Generate, Callable[[Any], Any]]:
    def describe(inner: type) -> Schema:
        if issubclass(inner, PurePath):
            return {"type": "string"}
        raise TypeError

    def generate(template: str) -> Schema:
        try:
            return msgspec.json.schema(
                kind, schema_hook=describe, ref_template=template.replace("{model}", "{name}")
            )
        except (TypeError, NameError):
            name = kind.__name__ if isinstance(kind, type) else repr(kind)
            raise UsageError(
                f"the type {name} cannot be written as JSON. Use str, int, float, bool, list, "
                "dict, Literal, an Enum, a dataclass, a TypedDict, or a pydantic or msgspec model."
            ) from None

    def build(value: Any) -> Any:
        return msgspec.convert(value, kind, str_keys=True, dec_hook=lambda cls, text: cls(text))

    return generate, build


def adopt(generate: Generate, definitions: Schema) -> Schema:
    """A library's schema, with its definitions moved to ours under names that are free."""
    suffix = ""
    while True:
        schema: Schema = _tidy(generate(f"#/$defs/{{model}}{suffix}"))
        own = {f"{name}{suffix}": part for name, part in schema.pop("$defs", {}).items()}
        if all(definitions.get(name, part) == part for name, part in own.items()):
            break
        suffix += "_"
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        schema = {**own[name], **schema}
        if repr(reference) not in repr(own):
            del own[name]
    definitions.update(own)
    return schema


def _tidy(schema: Any) -> Any:
    """Drop the titles, which only repeat names and cost tokens."""
    if isinstance(schema, list):
        return [_tidy(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    tidy = {}
    for key, value in schema.items():
        if key in _MAPS:
            tidy[key] = {name: _tidy(part) for name, part in value.items()}
        elif key not in ("title", "discriminator"):
            tidy[key] = value if key in _DATA else _tidy(value)
    return tidy
