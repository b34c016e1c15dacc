"""A type or a JSON Schema, as something to show a model and to check its values with."""

import inspect
from collections.abc import Callable, Collection
from functools import cached_property, partial
from typing import Annotated, Any

from gofer.errors import UsageError
from gofer.schema import _docstrings
from gofer.schema._annotations import resolve
from gofer.schema._checker import Checker
from gofer.schema._types import NO_DEFAULT, Build, Describer, Field, build_part


class Shape:
    """`kind` is a Python type, or a JSON Schema as a dict."""

    def __init__(self, kind: Any) -> None:
        self._build: Build = None
        if not isinstance(kind, dict):
            describer = Describer()
            schema, self._build = describer.node(kind)
            kind = describer.finish(schema)
        self.schema: dict[str, Any] = kind

    @cached_property
    def _checker(self) -> Checker:
        return Checker(self.schema)

    def check(self) -> None:
        """Raise `UsageError` if the schema itself is wrong."""
        self._checker.quick or self._checker.validator  # noqa: B018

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
        self._defaults: dict[str, Any] = {}
        self._factories: dict[str, Callable[[], Any]] = {}
        fields, extra = [], None
        for index, parameter in enumerate(inspect.signature(function).parameters.values()):
            unbound = index == 0 and parameter.name in ("self", "cls") and _in_class(function)
            if parameter.name in hidden or parameter.kind is parameter.VAR_POSITIONAL or unbound:
                continue
            try:
                hint = _hint(parameter, code)
            except UsageError as error:
                raise UsageError(f'{name}, "{parameter.name}": {error}') from None
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = Describer().node(hint)[0] or True
            else:
                fields.append(self._field(parameter, hint, notes.get(parameter.name, "")))
        describer = Describer()
        schema, self._build = describer.record(fields, name)
        self.schema = describer.finish({**schema, "additionalProperties": extra or False})
        self._valid = Checker(self.schema).valid

    def _field(self, parameter: inspect.Parameter, hint: Any, description: str) -> Field:
        name, default = parameter.name, parameter.default
        if type(default).__module__ == "pydantic.fields":  # limit: int = Field(10, ge=1)
            if not default.is_required():
                self._factories[name] = partial(default.get_default, call_default_factory=True)
            return Field(name, Annotated[hint, default], default.is_required(), None, description)
        if default is not NO_DEFAULT:
            self._defaults[name] = default
        return Field(name, hint, default is NO_DEFAULT, default, description)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Keyword arguments for the function, with its defaults; raises `InvalidValue`."""
        arguments = self._valid(arguments)
        if self._build is not None:
            arguments = self._build(arguments)
        if self._factories:
            arguments = {name: make() for name, make in self._factories.items()} | arguments
        return {**self._defaults, **arguments}


def _in_class(function: Any) -> bool:
    """Whether this is a method that is being decorated, and has no instance yet."""
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return inspect.isfunction(function) and owner != "" and not owner.endswith("<locals>")


def _hint(parameter: inspect.Parameter, code: Any) -> Any:
    if parameter.kind is parameter.POSITIONAL_ONLY:
        raise UsageError("a model gives arguments by name. Remove the / from the parameters.")
    if parameter.annotation is not parameter.empty:
        return resolve(parameter.annotation, getattr(code, "__globals__", {}), {})
    return type(parameter.default) if type(parameter.default) in (str, int, float, bool) else Any
