"""Plain functions around tool calls and model calls."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

from gofer import Ask, Denied, Extension, Reply, Request, Run, ToolResult, ToolUse
from gofer._core.extension import NextModel, NextTool
from gofer._util import threads
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_ARGUMENTS = {
    "before_tool": ("use",),
    "after_tool": ("use", "result", "duration"),
    "before_llm": ("request",),
    "after_llm": ("reply", "duration"),
}


class _Hook:
    """Gives a function as many of its arguments as it takes, and `run` if it names it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        offered = _ARGUMENTS[name]
        if not callable(function):
            raise UsageError(f"The {name} hook must be a function, not {function!r}.")
        self._function, self._count, self._wants_run = function, len(offered), False
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            return
        self._wants_run = "run" in signature.parameters
        for self._count in range(len(offered), -1, -1):
            try:
                signature.bind(*offered[: self._count], **({"run": 0} if self._wants_run else {}))
            except TypeError:
                continue
            return
        takes = ", ".join(offered)
        raise UsageError(f"A {name} hook takes ({takes}) and, last, run; not {signature}.")

    async def __call__(self, run: Run, *values: Any) -> Any:
        named = {"run": run} if self._wants_run else {}
        return await threads.call(self._function, *values[: self._count], **named)


class Hooks(Extension):
    def __init__(self, hooks: Mapping[str, Any]) -> None:
        if not isinstance(hooks, Mapping):
            raise UsageError('hooks maps names to functions, such as {"before_tool": check}.')
        self._hooks: dict[str, list[_Hook]] = {name: [] for name in _ARGUMENTS}
        for name, given in hooks.items():
            if name not in _ARGUMENTS:
                raise UsageError(f'Unknown hook "{name}". {did_you_mean(str(name), _ARGUMENTS)}')
            functions = given if isinstance(given, list | tuple) else [given]
            self._hooks[name] = [_Hook(name, function) for function in functions]

    async def check_tool(self, run: Run, use: ToolUse) -> Ask | None:
        ask = None
        for hook in self._hooks["before_tool"]:
            # A copy, since the original is the model's own message, which must never change.
            before = use.arguments
            use.arguments = copy.deepcopy(before)
            verdict = await hook(run, use)
            if isinstance(verdict, type) and issubclass(verdict, Ask):
                verdict = verdict()
            if verdict is False or isinstance(verdict, type):
                raise Denied("a hook refused this call.")
            if isinstance(verdict, str) and verdict:
                raise Denied(verdict)
            if isinstance(verdict, Exception):
                raise verdict
            if isinstance(verdict, ToolResult) and not verdict.ok:
                raise Denied(verdict.text)
            if isinstance(verdict, dict):
                use.change(verdict)
            elif use.arguments != before:
                use.change(use.arguments)
            ask = verdict if isinstance(verdict, Ask) else ask
        return ask

    async def around_tool(self, run: Run, use: ToolUse, proceed: NextTool) -> ToolResult:
        began = time.monotonic()
        result = await proceed(use)
        duration = time.monotonic() - began
        for hook in self._hooks["after_tool"] if result.outcome != "waiting" else ():
            try:
                changed = await hook(run, use, result, duration)
            except Denied as error:
                return ToolResult("denied", f"The call ran, but its result is withheld: {error}")
            if isinstance(changed, str):
                result = result.replace(text=changed)
            elif isinstance(changed, ToolResult):
                result = changed
            elif isinstance(changed, dict | list):
                result = result.replace(text=ToolResult.success(changed).text)
        return result

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        for hook in self._hooks["before_llm"]:
            changed = await hook(run, request)
            request = changed if isinstance(changed, Request) else request
        began = time.monotonic()
        reply = await proceed(request)
        duration = time.monotonic() - began
        for hook in self._hooks["after_llm"]:
            changed = await hook(run, reply, duration)
            reply = changed if isinstance(changed, Reply) else reply
        return reply

    def for_subagent(self, run: Run) -> Extension:
        inherited = copy.copy(self)
        inherited._hooks = {**self._hooks, "before_llm": [], "after_llm": []}
        inherited.order = self.order + 10  # it judges what the sub-agent's own hooks have changed
        return inherited
