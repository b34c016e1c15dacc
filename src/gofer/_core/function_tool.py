"""A function as a tool."""

import inspect
import re
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Generic,
    ParamSpec,
    TypeVar,
    Union,
    get_args,
    get_origin,
    overload,
)

from gofer._core.context import Context
from gofer._core.tool import Tool, ToolResult, as_result, check_tool, result_of
from gofer._util.validate import names_its_keywords
from gofer.errors import UsageError
from gofer.events import Effect
from gofer.schema._annotations import resolve
from gofer.schema._shape import Shape, Signature

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    """Still callable as the function that it wraps."""

    @names_its_keywords("tool")
    def __init__(
        self,
        function: Callable[P, R],
        name: str | None = None,
        description: str | None = None,
        effect: Effect = "once",
        approval: bool = False,
        timeout: float | None = None,
        background: bool = False,
        final: bool = False,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.name = name or getattr(getattr(function, "func", function), "__name__", "")
        if not self.name or self.name == "<lambda>":
            raise UsageError(f'{function!r} has no name. Use tool(function, name="...").')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{self.name} yields. Return its result, or use context.progress.")
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._context = context_parameters(function)
        self._signature = Signature(function, skip=self._context)
        self.description = description or self._signature.description
        self.input_schema = self._signature.schema
        self.effect, self.approval, self.timeout = effect, approval, timeout
        self.runs_in_background, self.ends_run = background, final
        self.takes_context = bool(self._context)
        check_tool(self)

    @cached_property
    def returned_type(self) -> Any:
        """The annotated return type, if values of it can be rebuilt from JSON."""
        hint = inspect.signature(self._function).return_annotation
        code = inspect.unwrap(getattr(self._function, "func", self._function))
        try:
            hint = resolve(hint, getattr(code, "__globals__", {}), {})
            if hint in (inspect.Signature.empty, Any, ToolResult, type(None), dict, list):
                return None
            Shape(hint)
        except UsageError:
            return None
        return hint

    def require_instance(self) -> None:
        if self._signature.needs_instance:
            raise UsageError(
                f"{self.name} is a method without an instance. Take it from an object, as in "
                f"tools=[Shop().{self.name}]."
            )

    def name_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments of a Python call by name, without the context."""
        names = [*self.input_schema.get("properties", ())]
        if len(args) > len(names):
            takes = "1 argument" if len(names) == 1 else f"{len(names)} arguments"
            raise UsageError(f"{self.name} takes {takes}, not {len(args)}.")
        named = dict(zip(names, args, strict=False))
        if twice := named.keys() & kwargs.keys():
            raise UsageError(f'{self.name} got "{min(twice)}" twice.')
        return named | kwargs

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        value: R = self._function(*args, **kwargs)
        return value

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        if instance is None:
            return self
        method = self._function.__get__(instance)
        options = self.effect, self.approval, self.timeout, self.runs_in_background, self.ends_run
        return type(self)(method, self.name, self.description, *options)

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._signature.parse(arguments)

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        if self._context:
            input = input | dict.fromkeys(self._context, context)
        if self._is_async:
            return as_result(await self._function(**input))
        return await result_of(self._function, **input)


def context_parameters(function: Callable[..., Any]) -> list[str]:
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        hint = parameter.annotation
        if _is_context(hint, function) or (name == "context" and hint is parameter.empty):
            found.append(name)
    return found


def _is_context(hint: Any, function: Callable[..., Any]) -> bool:
    if isinstance(hint, str | ForwardRef):
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        code = inspect.unwrap(getattr(function, "func", function))
        try:
            hint = resolve(text, getattr(code, "__globals__", {}), {})
        except UsageError:  # it, or the type of its deps, is imported only for type checkers
            return (
                re.match(r"""['"]?(\w+\.)?(Optional\[|None *\| *)?(\w+\.)?Context\b""", text)
                is not None
            )
    if Context in (hint, get_origin(hint)):
        return True
    wraps = get_origin(hint) in (Union, UnionType, Annotated)
    members = get_args(hint)[:1] if get_origin(hint) is Annotated else get_args(hint)
    return wraps and any(_is_context(member, function) for member in members)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    effect: Effect = "once",
    approval: bool = False,
    timeout: float | None = None,
    background: bool = False,
    final: bool = False,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    effect: Effect = "once",
    approval: bool = False,
    timeout: float | None = None,
    background: bool = False,
    final: bool = False,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function. Its hints give the schema, and its docstring the description.

        @tool(approval=True)
        def refund(order: str, cents: int) -> str:
            "Pay an order back."

    Args:
        name: What the model calls it, in place of the function's name.
        description: What the model is told, in place of the docstring.
        effect: "read" changes nothing, "idempotent" may run again, and "once" must not.
        approval: Ask a person before each call.
        timeout: Seconds after which a call is given up.
        background: The conversation goes on while a call waits or runs.
        final: Its result is the run's answer, with no further model turn.
    """
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)
