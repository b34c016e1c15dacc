"""An agent: an immutable description of a model, instructions, tools and policy."""

import dataclasses
import inspect
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, Unpack, overload

from gofer import _plugins
from gofer._core.context import Context
from gofer._core.extension import Extension
from gofer._core.function_tool import FunctionTool
from gofer._core.model import Model
from gofer._core.result import Output, Result
from gofer._core.tool import Tool, ToolResult
from gofer._core.toolbox import Toolbox
from gofer._secrets import mask
from gofer._session import RunOptions, Session
from gofer._util.hints import did_you_mean
from gofer._util.threads import run_sync
from gofer._util.validate import expect, names_its_keywords, seconds
from gofer.errors import UsageError
from gofer.events import Event
from gofer.messages import Input

if TYPE_CHECKING:
    from gofer.extensions import Budget, Compactor

T = TypeVar("T")
_HINTS = {
    **dict.fromkeys(("system", "system_prompt", "prompt"), 'Did you mean "instructions"?'),
    **dict.fromkeys(("temperature", "max_tokens", "top_p", "thinking"), "Put it in options={...}."),
    **dict.fromkeys(("before_tool", "after_tool", "before_llm", "after_llm"), "Use hooks={...}."),
    "evaluator": "Use extensions=[Evaluator(...)].",
}
_LOGGED = ("model", "provider", "workspace")
_TYPES = (
    (("instructions", "name", "description"), str, "a string"),
    (("provider",), str | None, "a string"),
    (("options", "config"), Mapping, "a dict"),
    (("parallel_tools",), bool | None, "True or False"),
    (("workspace",), str | PathLike | None, "a path"),
)


class _Default(str):
    """Lets a host tell a mode that nobody chose from the same mode written out."""


@dataclass(frozen=True, eq=False, repr=False)
class Agent(Generic[Output]):
    """What is left at None comes from the settings."""

    model: str | Model | None = None
    _: dataclasses.KW_ONLY
    instructions: str = ""
    tools: Sequence[Any] = ()
    skills: Sequence[Any] = ()
    name: str = ""
    description: str = ""
    provider: str | None = None
    fallback: Sequence[str | Model] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    output: type[Output] | dict[str, Any] | None = None
    approval: str | bool | Mapping[str, Any] = _Default("full_access")
    max_turns: int | None = None
    parallel_tools: bool | None = None
    tool_timeout: float | None = None
    budget: "Budget | Mapping[str, Any] | None" = None
    compactor: "Compactor | Mapping[str, Any] | bool | None" = None
    hooks: Mapping[str, Any] = field(default_factory=dict)
    extensions: Sequence[Extension] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    workspace: str | Path | None = None
    schedule: str | Mapping[str, Any] | None = None
    _loaded: ClassVar[dict[str, str] | None] = None  # see `RunStarted.loaded`

    def __post_init__(self) -> None:
        for name in ("tools", "skills", "fallback", "extensions"):
            value = getattr(self, name)
            many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
            items = () if value is None else tuple(value) if many else (value,)
            object.__setattr__(self, name, items)
        for names, kinds, wanted in _TYPES:
            for name in names:
                expect(getattr(self, name), kinds, name, wanted)
        seconds(self.tool_timeout, "tool_timeout")
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            raise UsageError(f"max_turns must be a whole number above 0, not {self.max_turns!r}.")
        for extension in self.extensions:
            if not isinstance(extension, Extension):
                raise UsageError(f"{extension!r} is not an instance of Extension.")
        self._extensions  # noqa: B018 (a wrong tool or rule is reported now, not at the first run)

    @classmethod
    def load(cls, name: str | Path, **overrides: Any) -> "Agent[Any]":
        """The agent in `agents/NAME/` or `app/agents/NAME/`, a built-in one, or a folder's."""
        for key in overrides.keys() & {"mode", "defaults"}:  # these two are the command's own
            raise UsageError(f'Agent has no "{key}". Give its arguments, such as approval=...')
        from gofer._project.agents import load_agent

        agent = load_agent(name, **overrides)
        storable = all(key in _LOGGED and type(value) is str for key, value in overrides.items())
        if storable and name == agent.name:
            object.__setattr__(agent, "_loaded", overrides)
        return agent

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    async def delegate(self, task: str, context: Context) -> ToolResult:
        """Inside a tool: run this agent as a sub-agent of the run that the tool serves."""
        from gofer.tools._subagent import delegate

        return await delegate(self, task, context)

    @overload
    async def run(
        self, prompt: Input, *, output: type[T], **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Input, *, output: dict[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]: ...
    async def run(self, prompt: Input, **options: Any) -> Result[Any]:
        """Run a new session in memory."""
        result: Result[Any] = await Session(self).run(prompt, **options)
        return result

    @overload
    def run_sync(
        self, prompt: Input, *, output: type[T], **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    def run_sync(
        self, prompt: Input, *, output: dict[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]: ...
    def run_sync(self, prompt: Input, **options: Any) -> Result[Any]:
        result: Result[Any] = run_sync(self.run(prompt, **options))
        return result

    def stream(
        self, prompt: Input, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> AsyncIterator[Event]:
        return Session(self).stream(prompt, output=output, **options)

    @cached_property
    def _model(self) -> Model:
        if isinstance(self.model, Model):
            return self.model
        from gofer.providers import model

        return model(self.model, provider=self.provider)

    @cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(resolve_tool, self.tools)

    @cached_property
    def _definition(self) -> tuple[str, dict[str, Any]]:
        """The instructions and the tools, as the log records them."""
        tools = {
            name: {"description": tool.description, "input_schema": tool.input_schema}
            for name, tool in self._toolbox.tools.items()
        }
        return mask(self.instructions), tools

    @cached_property
    def _extensions(self) -> list[Extension]:
        from gofer.extensions._standard import standard_extensions

        found = [*self.extensions, *self._toolbox.extensions]
        if self.skills:
            from gofer.skills import Skills

            found.append(Skills(*self.skills))
        return [*found, *standard_extensions(self)]

    def __repr__(self) -> str:
        return f"<Agent {self.name or self.model}>"


def resolve_tool(entry: Any) -> object:
    """The tool for a name, a class, an agent or a function."""
    if isinstance(entry, str):
        if (built_in := _plugins.find("tools", entry)) is not None:
            return built_in
        from gofer._project.registry import find_drop_in

        if (drop_in := find_drop_in(entry)) is None:
            hint = did_you_mean(entry, _plugins.names("tools"))
            raise UsageError(f'Unknown tool "{entry}". {hint}')
        return drop_in
    if isinstance(entry, Agent):
        from gofer.tools._subagent import Subagent

        return Subagent(entry)
    if isinstance(entry, type) and issubclass(entry, Tool):
        return entry()
    if not inspect.isroutine(entry):
        from gofer.services import Service

        if issubclass(kind := entry if isinstance(entry, type) else type(entry), Service):
            name = kind.__name__
            raise UsageError(f"{name} is a service's client. For its tools, give {name}().tools().")
    if callable(entry):
        return FunctionTool(entry)
    raise UsageError(f"{entry!r} is no tool. Give a name, a function, a Tool or an Agent.")


Agent.__init__ = names_its_keywords("Agent", _HINTS)(Agent.__init__)  # type: ignore[method-assign]
