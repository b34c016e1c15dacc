"""A type or a JSON Schema, as something to show a model and to check its values with."""

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, get_args, get_origin

from gofer.errors import UsageError
from gofer.schema import _docstrings
from gofer.schema._annotations import resolve
from gofer.schema._checker import Checker
from gofer.schema._repair import objects_as_text
from gofer.schema._types import (
    NO_DEFAULT,
    Build,
    Describer,
    Field,
    build_part,
    field_of,
    fields_of,
    is_typed_dict,
)


class Shape:
    """The JSON Schema of a type, and a parser from JSON data to that type.

    `kind` is a Python type, or a JSON Schema as a dict. `schema` holds the schema.

        shape = Shape(list[int])
        shape.parse(["1", 2])  # [1, 2]
    """

    def __init__(self, kind: Any) -> None:
        self._build: Build = None
        if not isinstance(kind, dict):
            describer = Describer()
            schema, self._build = describer.node(kind)
            kind = describer.finish(schema)
        self.schema: dict[str, Any] = kind
        self._checker = Checker(kind)

    def check(self) -> None:
        """Raise `UsageError` if the schema itself is wrong."""
        self._checker.compile()

    def parse(self, value: Any) -> Any:
        """JSON data as a value of the type, mended if it can be; raises `InvalidValue`."""
        value = self._checker.valid(value)
        return value if self._build is None else build_part(None, self._build, value)


class Signature:
    """A function's parameters, less those in `skip`, as an object's schema."""

    def __init__(self, function: Callable[..., Any], skip: Collection[str] = ()) -> None:
        inner, hidden = function, set(skip)
        while isinstance(inner, partial):  # what the program has bound is not the model's to set
            hidden.update(inner.keywords)
            inner = inner.func
        name = getattr(inner, "__name__", type(inner).__name__)
        code = inspect.unwrap(inner)
        if not inspect.isroutine(code):
            code = getattr(code, "__init__" if isinstance(code, type) else "__call__")
        documented = inner if inspect.isroutine(inner) or inner.__doc__ else code
        self.description, notes = _docstrings.split(inspect.getdoc(documented))
        parameters = list(inspect.signature(function).parameters.values())
        first = parameters[0].name if parameters else ""
        # Such a method is fine under a decorator, but cannot be called until it is bound.
        self.needs_instance = first in ("self", "cls") and _in_class(function)
        names = _names_in_scope(inner, code)
        fields: list[Field] = []
        describer = Describer()
        others: Any = False  # the schema of arguments that have no parameter of their own
        self._build_other: Build = None
        for parameter in parameters[1:] if self.needs_instance else parameters:
            if parameter.name in hidden or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            try:
                hint = _hint(parameter, code, names)
                if parameter.kind is not parameter.VAR_KEYWORD:
                    fields.append(field_of(parameter.name, hint, parameter.default))
                elif (unpacked := _unpacked(hint)) is not None:
                    fields += [field for field in unpacked if field.name not in hidden]
                else:
                    others, self._build_other = describer.node(hint)
                    others = others or True
            except UsageError as error:
                raise UsageError(f'{name}, "{parameter.name}": {error}') from None
        fields = [field._replace(description=notes.get(field.name, "")) for field in fields]
        schema, self._build = describer.record(fields, name)
        self.schema = describer.finish({**schema, "additionalProperties": others})
        self._defaults = {f.name: f.default for f in fields if f.default is not NO_DEFAULT}
        self._checker = Checker(self.schema)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the function, with its defaults; raises `InvalidValue`."""
        arguments = self._checker.valid(objects_as_text(arguments, self.schema))
        if self._build is not None:
            arguments = self._build(arguments)
        arguments = {**self._defaults, **arguments}
        if self._build_other is not None:
            for name in arguments.keys() - self.schema["properties"].keys():
                arguments[name] = build_part(name, self._build_other, arguments[name])
        return arguments


def _unpacked(hint: Any) -> list[Field] | None:
    """The parameters that `**kwargs: Unpack[Filters]` stands for."""
    if repr(get_origin(hint)) not in ("typing.Unpack", "typing_extensions.Unpack"):
        return None
    if not is_typed_dict(kind := get_args(hint)[0]):
        raise UsageError("Unpack takes a TypedDict here.")
    return list(fields_of(kind))


def _names_in_scope(function: Any, code: Any) -> dict[str, Any]:
    """Types that a string annotation may name: those in the method's class or in the closure."""
    names: dict[str, Any] = {}
    if inspect.ismethod(function):
        owner = function.__self__
        for base in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
            names |= {base.__name__: base, **vars(base)}
    if inspect.isfunction(code) and code.__closure__:
        for name, cell in zip(code.__code__.co_freevars, code.__closure__, strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                names[name] = cell.cell_contents
    return {name: value for name, value in names.items() if isinstance(value, type)}


def _in_class(function: Any) -> bool:
    """Whether this is a method that is being decorated, and has no instance yet."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return inspect.isfunction(function) and owner != "" and not owner.endswith("<locals>")


def _hint(parameter: inspect.Parameter, code: Any, names: dict[str, Any]) -> Any:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise UsageError("a model gives arguments by name. Remove the / from the parameters.")
    if parameter.annotation is not parameter.empty:
        return resolve(parameter.annotation, getattr(code, "__globals__", {}), names)
    return type(parameter.default) if type(parameter.default) in (str, int, float, bool) else Any
