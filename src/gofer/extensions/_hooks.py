"""Plain functions around input, tool calls, model calls and answers."""

import copy
import difflib
import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

from gofer import (
    Ask,
    Context,
    Denied,
    Extension,
    Message,
    Reply,
    Request,
    Run,
    ToolResult,
    ToolUse,
)
from gofer._core.extension import NextModel, NextTool
from gofer._core.function_tool import context_parameters
from gofer._core.guardrails import judged
from gofer._util import threads
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_ARGUMENTS = {
    "before_tool": ("use",),
    "after_tool": ("use", "result", "duration"),
    "before_llm": ("request",),
    "after_llm": ("reply", "duration"),
    "check_input": ("message",),
    "check_output": ("output",),
}


class _Hook:
    """Gives a function as many of its arguments as it takes, and `run` or `context` by name."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        offered = _ARGUMENTS[name]
        if not callable(function):
            raise UsageError(f"The {name} hook must be a function, not {function!r}.")
        self._function, self._count = function, len(offered)
        self._runs: list[str] = []
        self._contexts: list[str] = []
        self.wants_text = self._context_leads = False
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            return
        parameters = [*signature.parameters.values()]
        self._runs = ["run"] if "run" in signature.parameters else []
        self._contexts = context_parameters(function)
        if parameters and parameters[0].annotation is parameters[0].empty:
            self._contexts = [key for key in self._contexts if key != parameters[0].name]
        if len(parameters) > 1 and parameters[0].name in self._contexts:
            self._context_leads = True  # as tools may have it, and other frameworks' validators do
            self._contexts.remove(parameters.pop(0).name)
            signature = signature.replace(parameters=parameters)
        self.wants_text = bool(parameters) and parameters[0].annotation in (str, "str")
        named = dict.fromkeys([*self._runs, *self._contexts])
        for count in range(_offered_to(parameters, offered), -1, -1):
            try:
                signature.bind(*offered[:count], **named)
            except TypeError:
                continue
            self._count = count
            return
        takes = ", ".join(offered)
        raise UsageError(
            f"A {name} hook takes ({takes}) and, last, run or context; not {signature}."
        )

    async def __call__(self, run: Run, *values: Any) -> Any:
        named: dict[str, Any] = dict.fromkeys(self._runs, run)
        given = values[: self._count]
        if self._contexts or self._context_leads:
            context = values[0].context if isinstance(values[0], ToolUse) else Context.of(run)
            named.update(dict.fromkeys(self._contexts, context))
            given = (context, *given) if self._context_leads else given
        return await threads.call(self._function, *given, **named)


def _offered_to(parameters: list[inspect.Parameter], offered: tuple[str, ...]) -> int:
    """How many arguments come before the first parameter that is the hook's own."""
    for index, (parameter, name) in enumerate(zip(parameters, offered, strict=False)):
        if index and parameter.default not in (parameter.empty, None) and parameter.name != name:
            return index
    return len(offered)


def _as_table(hooks: object) -> Mapping[str, Any]:
    if isinstance(hooks, Mapping):
        return hooks
    if isinstance(hooks, type):
        raise UsageError(f"hooks takes an instance: {hooks.__name__}().")
    table = {name: method for name in _ARGUMENTS if (method := getattr(hooks, name, None))}
    if not table:
        raise UsageError(
            'hooks maps names to functions, such as {"before_tool": check}, or is an object '
            f"with such methods: {', '.join(_ARGUMENTS)}."
        )
    for name in dir(hooks):  # a guard with a misspelt name would silently guard nothing
        if name.startswith(("before_", "after_", "check_")) and name not in _ARGUMENTS:
            if difflib.get_close_matches(name, _ARGUMENTS.keys() - table.keys(), cutoff=0.9):
                raise UsageError(f'Unknown hook "{name}". {did_you_mean(name, _ARGUMENTS)}')
    return table


class Hooks(Extension):
    def __init__(self, hooks: object) -> None:
        self._hooks: dict[str, list[_Hook]] = {name: [] for name in _ARGUMENTS}
        for name, given in _as_table(hooks).items():
            if name not in _ARGUMENTS:
                raise UsageError(f'Unknown hook "{name}". {did_you_mean(str(name), _ARGUMENTS)}')
            functions = given if isinstance(given, list | tuple) else [given]
            self._hooks[name] = [_Hook(name, function) for function in functions]

    async def start(self, run: Run) -> None:
        if self._hooks["after_llm"] or self._hooks["check_output"]:
            run.withhold_text = True
        if self._hooks["check_output"]:
            run.extensions.insert(0, _OutputHooks(self._hooks["check_output"]))

    async def check_input(self, run: Run, message: Message) -> Message:
        for hook in self._hooks["check_input"]:
            verdict = await hook(run, message.text if hook.wants_text else message)
            message = judged(message, verdict)
        return message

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
        request = await self._before_llm(run, request)
        began = time.monotonic()
        reply = await proceed(request)
        duration = time.monotonic() - began
        for hook in self._hooks["after_llm"]:
            changed = await hook(run, reply, duration)
            reply = changed if isinstance(changed, Reply) else reply
        return reply

    async def around_aside(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        return await proceed(await self._before_llm(run, request))

    async def _before_llm(self, run: Run, request: Request) -> Request:
        for hook in self._hooks["before_llm"]:
            changed = await hook(run, request)
            request = changed if isinstance(changed, Request) else request
        return request

    def for_subagent(self, run: Run) -> Extension:
        inherited = copy.copy(self)
        inherited._hooks = {
            name: hooks if name.endswith("_tool") else [] for name, hooks in self._hooks.items()
        }
        inherited.order = self.order + 10  # it judges what the sub-agent's own hooks have changed
        return inherited


class _OutputHooks(Extension):
    """Lies outside every other extension, so that it checks the answer that will be stored."""

    def __init__(self, hooks: list[_Hook]) -> None:
        self._hooks = hooks

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        from gofer.extensions._output_checks import checked_reply

        return await checked_reply(run, request, proceed, self._check)

    async def _check(self, run: Run, output: Any) -> Any:
        for hook in self._hooks:
            verdict = await hook(run, output)
            if isinstance(verdict, Exception):
                raise verdict
            if isinstance(verdict, bool) and not isinstance(output, bool):
                if not verdict:
                    raise Denied("A guardrail blocked the answer.")
            elif verdict is not None:
                output = verdict
        return output
