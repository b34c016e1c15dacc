"""A function as a tool."""

import inspect
import re
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_args, overload

from gofer._core.context import Context
from gofer._core.tool import Tool, ToolResult, check_tool
from gofer._util import threads
from gofer._util.validate import names_its_keywords
from gofer.errors import UsageError
from gofer.events import Effect
from gofer.schema._shape import Signature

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
    ) -> None:
        update_wrapper(self, function, updated=())
        self.name = name or getattr(getattr(function, "func", function), "__name__", "")
        if not self.name or self.name == "<lambda>":
            raise UsageError(f'{function!r} has no name. Use tool(function, name="...").')
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise UsageError(f"{self.name} yields. Return its result, or use context.progress.")
        self._function: Callable[..., Any] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._context = _context_parameters(function)
        self._signature = Signature(function, skip=self._context)
        self.description = description or self._signature.description
        self.input_schema = self._signature.schema
        self.effect, self.approval, self.timeout = effect, approval, timeout
        check_tool(self)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        value: R = self._function(*args, **kwargs)
        return value

    def __get__(self, instance: object, owner: type | None = None) -> "FunctionTool[..., R]":
        if instance is None:
            return self
        method = self._function.__get__(instance)
        return FunctionTool(
            method, self.name, self.description, self.effect, self.approval, self.timeout
        )

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return self._signature.parse(arguments)

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        if self._context:
            input = input | dict.fromkeys(self._context, context)
        if self._is_async:
            value = await self._function(**input)
        else:
            value = await threads.call(self._function, **input)
        return value if isinstance(value, ToolResult) else ToolResult.success(value)


def _context_parameters(function: Callable[..., Any]) -> list[str]:
    found = []
    for name, parameter in inspect.signature(function).parameters.items():
        hint = parameter.annotation
        if (
            Context in (hint, *get_args(hint))
            or (isinstance(hint, str) and re.fullmatch(r"(gofer\.)?Context( \| None)?", hint))
            or (name == "context" and hint is parameter.empty)
        ):
            found.append(name)
    return found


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
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    effect: Effect = "once",
    approval: bool = False,
    timeout: float | None = None,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a tool of a function. Its hints give the schema, and its docstring the description."""
    if function is None:
        return lambda function: FunctionTool(function, **options)
    return FunctionTool(function, **options)
