"""A type or a JSON Schema, as something to show a model and to check its values with."""

import inspect
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, get_type_hints

import msgspec

from gofer.errors import InvalidValue


class Shape:
    def __init__(self, kind: Any) -> None:
        self._kind = kind

    @cached_property
    def schema(self) -> dict[str, Any]:
        if isinstance(self._kind, dict):
            return self._kind
        schema = msgspec.json.schema(self._kind)
        if "$ref" in schema:
            schema = {**schema["$defs"].pop(schema.pop("$ref").rpartition("/")[2]), **schema}
            if not schema["$defs"]:
                del schema["$defs"]
        schema.pop("title", None)
        return schema

    def parse(self, value: Any) -> Any:
        """JSON data as a value of the type; raises `InvalidValue`."""
        if isinstance(self._kind, dict):
            import jsonschema_rs

            for error in jsonschema_rs.iter_errors(self._kind, value):
                raise InvalidValue(error.message)
            return value
        try:
            return msgspec.convert(value, self._kind, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidValue(str(error)) from None


class Signature:
    """A function's parameters, less those in `skip`, as an object's schema."""

    def __init__(self, function: Callable[..., Any], skip: Collection[str] = ()) -> None:
        hints = get_type_hints(function, include_extras=True)
        fields: list[Any] = [
            (name, hints.get(name, Any), *([] if p.default is p.empty else [p.default]))
            for name, p in inspect.signature(function).parameters.items()
            if name not in skip
        ]
        self._shape = Shape(
            msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        )
        self.description = (inspect.getdoc(function) or "").split("\n\nArgs:")[0]

    @property
    def schema(self) -> dict[str, Any]:
        return self._shape.schema

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the function; raises `InvalidValue`."""
        return msgspec.structs.asdict(self._shape.parse(arguments))
