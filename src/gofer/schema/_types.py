"""Turns a Python type into a JSON Schema, and a function that builds the type from valid data."""

import dataclasses
import enum
import inspect
import sys
import typing
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import cache, partial
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, get_args, get_origin

import msgspec

from gofer.errors import InvalidValue, UsageError
from gofer.schema import _builder, _docstrings, _library_types
from gofer.schema._annotations import resolve
from gofer.schema._checker import Checker
from gofer.schema._dates import DATES
from gofer.schema._unions import Member, build_best

Schema = dict[str, Any]
Build = Callable[[Any], Any] | None  # None where JSON data is the value already
Node = tuple[Schema, Build]
NO_DEFAULT: Any = inspect.Parameter.empty

# JSON has one kind of number: 3.0 is a valid integer, and 3 a valid float.
_SCALARS: dict[Any, tuple[str, Build]] = {
    str: ("string", None),
    int: ("integer", int),
    float: ("number", float),
    bool: ("boolean", None),
    NoneType: ("null", None),
    None: ("null", None),
}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Iterable, abc.Collection)
_SETS = {set: set, abc.Set: set, abc.MutableSet: set, frozenset: frozenset}
_BOUNDS = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
    "pattern": "pattern",
    "description": "description",
    "documentation": "description",
    "examples": "examples",
}
_MSGSPEC_FIELD: Any = type(msgspec.field())
_LENGTHS = {"string": "Length", "array": "Items", "object": "Properties"}


class Field(NamedTuple):
    name: str
    hint: Any
    required: bool
    default: Any = NO_DEFAULT
    description: str = ""
    make_default: Callable[[], Any] | None = None  # where Python itself would not fill it in


def field_of(name: str, hint: Any, default: Any) -> Field:
    """A parameter or an attribute, whose default may lie inside a `Field(...)` or `field(...)`."""
    if _library_types.is_field(default):  # limit: int = Field(10, ge=1)
        hint, default = Annotated[hint, default], NO_DEFAULT
    if default is NO_DEFAULT and get_origin(hint) is Annotated:
        for note in get_args(hint)[1:]:
            if _library_types.is_field(note) and not note.is_required():
                make = partial(note.get_default, call_default_factory=True)
                return Field(name, hint, False, make_default=make)
    if isinstance(default, dataclasses.Field | _MSGSPEC_FIELD):
        value, factory = default.default, default.default_factory
        if factory not in (dataclasses.MISSING, msgspec.NODEFAULT):
            return Field(name, hint, False, make_default=factory)
        if value is dataclasses.MISSING or value is msgspec.NODEFAULT:
            return Field(name, hint, True)
        return Field(name, hint, False, value, make_default=lambda: value)
    return Field(name, hint, default is NO_DEFAULT, default)


class Describer:
    """Describes one root type. Classes are written in place unless they contain themselves."""

    def __init__(self) -> None:
        self._definitions: Schema = {}
        self._open: dict[Any, str] = {}
        self._builds: dict[Any, Build] = {}

    def finish(self, schema: Schema) -> Schema:
        if "$ref" in schema:  # providers want an object at the top
            schema = {**self._definitions[schema.pop("$ref").rpartition("/")[2]], **schema}
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def node(self, kind: Any) -> Node:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if kind is Any or kind is object or isinstance(kind, typing.TypeVar):
            return {}, None
        if isinstance(kind, type | None) and kind in _SCALARS:
            return {"type": _SCALARS[kind][0]}, _SCALARS[kind][1]
        if _library_types.is_pydantic(kind):
            return self._adopt(*_library_types.from_pydantic(kind))
        if origin is Annotated:
            schema, build = self.node(args[0])
            return _annotated(schema, args[1:]), build
        if origin in (Required, NotRequired, typing.Final):
            return self.node(args[0])
        if origin in (typing.Union, UnionType):
            return self._union(args)
        if origin is Literal:
            return _choice(args)
        if isinstance(kind, enum.EnumType):
            return _enum(kind)
        if isinstance(kind, typing.NewType):
            return self.node(kind.__supertype__)
        if type(kind).__name__ == "TypeAliasType":
            return self._named(kind, lambda: self.node(kind.__value__))
        if isinstance(kind, type) and issubclass(kind, PurePath):
            return {"type": "string"}, kind
        if isinstance(kind, type) and kind in DATES:
            return {"type": "string", "format": DATES[kind][0]}, DATES[kind][1]
        if isinstance(kind, type) and (dataclasses.is_dataclass(kind) or is_typed_dict(kind)):
            return self._named(kind, lambda: self._class(kind))
        if found := self._container(origin, args):
            return found
        return self._adopt(*_library_types.from_msgspec(kind))

    def _adopt(self, generate: _library_types.Generate, build: Build) -> Node:
        return _library_types.adopt(generate, self._definitions), build

    def _container(self, origin: Any, args: tuple[Any, ...]) -> Node | None:
        if origin is tuple and args and args[-1] is not ...:
            nodes = [self.node(arg) for arg in args]
            length = {"minItems": len(args), "maxItems": len(args)}
            schema = {"type": "array", "prefixItems": [schema for schema, _ in nodes], **length}
            return schema, lambda value: tuple(
                build_part(index, nodes[index][1], item) for index, item in enumerate(value)
            )
        if origin in (*_LISTS, *_SETS, tuple):
            items, build = self.node(args[0] if args else Any)
            make = list if origin in _LISTS else _SETS.get(origin, tuple)
            if build is None:
                return {"type": "array", "items": items}, None if make is list else make
            return {"type": "array", "items": items}, lambda value: make(
                [build_part(index, build, item) for index, item in enumerate(value)]
            )
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return self._mapping(*(args or (str, Any)))
        return None

    def _mapping(self, keys: Any, values: Any) -> Node:
        part, build = self.node(values)
        schema: Schema = {"type": "object"} | ({"additionalProperties": part} if part else {})
        if keys in (str, Any) and build is None:
            return schema, None
        names, build_key = self.node(keys)
        if keys is not str and names.get("type") == "string":
            schema["propertyNames"] = names
        checker = cache(lambda: self._checker(names))

        def read_key(text: str) -> Any:  # JSON writes every key as text, which the checker mends
            return _apply(build_key, checker().valid(text))

        read = None if keys in (str, Any) else read_key
        return schema, lambda value: {
            build_part(key, read, key): build_part(key, build, item) for key, item in value.items()
        }

    def _union(self, members: tuple[Any, ...]) -> Node:
        nodes = [self.node(member) for member in members]
        schema = {"anyOf": [schema for schema, _ in nodes]}
        if not any(build for _, build in nodes):
            return schema, None
        exact = {member for member in members if isinstance(member, type) and member in _SCALARS}
        if len(members) == 2 and members[1] is NoneType and (only := nodes[0][1]):
            return schema, lambda value: None if value is None else only(value)
        if date in members and datetime in members:  # a datetime would also take a bare date
            nodes.insert(0, nodes.pop(members.index(date)))

        @cache  # not before the first value, when all the definitions are there
        def choices() -> list[Member]:
            return [(self._checker(schema), build) for schema, build in nodes]

        return schema, lambda value: value if type(value) in exact else build_best(choices(), value)

    def _checker(self, part: Schema) -> Checker:
        return Checker({**part, "$defs": self._definitions})

    def _named(self, kind: Any, describe: Callable[[], Node]) -> Node:
        if kind in self._open:
            self._definitions.setdefault(self._open[kind], {})
            return _builder.ref(self._open[kind]), lambda value: _apply(self._builds[kind], value)
        name = kind.__name__
        while name in self._definitions or name in self._open.values():
            name += "_"
        self._open[kind] = name
        schema, self._builds[kind] = describe()
        if self._definitions.get(name) == {}:  # it stays open, so that later uses refer to it
            self._definitions[name], schema = schema, _builder.ref(name)
        else:
            del self._open[kind]
        return schema, self._builds[kind]

    def _class(self, kind: Any) -> Node:
        generated = (kind.__doc__ or "").startswith(f"{kind.__name__}(")
        description, notes = _docstrings.split(None if generated else kind.__doc__)
        fields = [f._replace(description=notes.get(f.name, "")) for f in fields_of(kind)]
        schema, build = self.record(fields, kind.__name__)
        if description:
            schema["description"] = description
        if not dataclasses.is_dataclass(kind):
            return schema, build
        return schema, lambda value: kind(**_apply(build, value))  # type: ignore[operator]

    def record(self, fields: Iterable[Field], owner: str) -> Node:
        """A closed object. Its build gives a dict."""
        properties, required, builds, defaults = {}, [], [], []
        for field in fields:
            try:
                schema, build = self.node(field.hint)
            except UsageError as error:
                raise UsageError(f'{owner}, "{field.name}": {error}') from None
            if field.description:
                schema.setdefault("description", field.description)
            if field.default is not NO_DEFAULT and field.default is not None:
                with suppress(TypeError, ValueError):
                    schema["default"] = msgspec.json.decode(msgspec.json.encode(field.default))
            properties[field.name] = schema
            required += [field.name] * field.required
            builds += [(field.name, build)] if build else []
            defaults += [(field.name, field.make_default)] if field.make_default else []

        def build_all(value: Any) -> Any:
            value = dict(value)
            for name, build in builds:
                if name in value and type(value[name]) is not build:  # as an int mostly is
                    value[name] = build_part(name, build, value[name])
            for name, make in defaults:
                if name not in value:
                    value[name] = make()
            return value

        schema = {"type": "object", "properties": properties, "required": required}
        return {**schema, "additionalProperties": False}, build_all if builds or defaults else None


def is_typed_dict(kind: Any) -> bool:
    """`typing.is_typeddict` does not know the class that typing_extensions makes."""
    return bool(sys.modules.get("typing_extensions", typing).is_typeddict(kind))


def fields_of(kind: Any) -> Iterable[Field]:
    """The fields of a dataclass or a TypedDict."""

    def hint(name: str) -> Any:
        owner = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
        module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        inner = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
        found = resolve(inspect.get_annotations(owner)[name], module, {kind.__name__: kind} | inner)
        return found.type if isinstance(found, dataclasses.InitVar) else found

    if dataclasses.is_dataclass(kind):
        for name, given in inspect.signature(kind).parameters.items():  # type: ignore[arg-type]
            if name in kind.__dataclass_fields__:
                yield field_of(name, hint(name), given.default)
        return
    for name in inspect.get_annotations(kind):
        # Under string annotations, a TypedDict does not see its own Required and NotRequired.
        marks: dict[Any, bool] = {Required: True, NotRequired: False}
        required = marks.get(get_origin(found := hint(name)), name in kind.__required_keys__)
        yield Field(name, found, required)


def _enum(kind: Any) -> Node:
    if not issubclass(kind, enum.Flag):
        return _choice(kind)
    # Flags combine, so their values cannot be listed.
    values = ", ".join(f"{flag.value} ({flag.name})" for flag in kind)
    return {"type": "integer", "minimum": 0, "description": f"A sum of: {values}."}, kind


def _choice(members: Iterable[Any]) -> Node:
    pairs = [(m.value if isinstance(m, enum.Enum) else m, m) for m in members]
    if not all(isinstance(value, str | int | float | None) for value, _ in pairs):
        raise UsageError("the values of an Enum or a Literal must be text or numbers.")
    schema = _builder.enum(value for value, _ in pairs)
    if all(value is member for value, member in pairs):
        return schema, None
    return schema, dict(pairs).__getitem__


def _annotated(schema: Schema, notes: Iterable[Any]) -> Schema:
    """Take in a description, or the bounds of `msgspec.Meta` and annotated-types."""
    for note in notes:
        if isinstance(note, str):
            schema["description"] = note
            continue
        for bounded in schema.get("anyOf", [schema]):
            suffix = _LENGTHS.get(bounded.get("type"), "Length")
            names = _BOUNDS | {"min_length": f"min{suffix}", "max_length": f"max{suffix}"}
            for name, keyword in names.items():
                if isinstance(value := getattr(note, name, None), str | int | float | list):
                    is_note = keyword in ("description", "examples")
                    if is_note or bounded.get("type") != "null":
                        (schema if is_note else bounded)[keyword] = value
        schema.update(getattr(note, "extra_json_schema", None) or {})
    return schema


def _apply(build: Build, value: Any) -> Any:
    return build(value) if build else value


def build_part(key: str | int | None, build: Build, value: Any) -> Any:
    """Build a part. What a class's own checks raise becomes a complaint about that part."""
    try:
        return build(value) if build else value
    except (ValueError, TypeError, AssertionError, OverflowError, msgspec.ValidationError) as error:
        raise InvalidValue(str(error) if key is None else f"{key}: {error}") from None
