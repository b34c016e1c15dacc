"""An agent: an immutable description of a model, instructions, tools and policy."""

import dataclasses
import inspect
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar, Unpack, cast, overload

from gofer import _plugins
from gofer._core import options as given
from gofer._core.context import Context
from gofer._core.direct_replies import FinalResults, NoModel, RunsWorkflow
from gofer._core.extension import Extension, warn_of_uncalled_methods
from gofer._core.function_tool import FunctionTool
from gofer._core.model import Model
from gofer._core.result import Output, Result
from gofer._core.tool import Tool, ToolResult
from gofer._core.toolbox import Toolbox
from gofer._core.workflow import Workflow
from gofer._secrets import mask
from gofer._session import Session, Task
from gofer._util import threads
from gofer._util.hints import did_you_mean
from gofer._util.subclasses import is_unrelated, make_yielding, replaceable_property
from gofer._util.validate import expect, names_its_keywords, seconds
from gofer.errors import UsageError
from gofer.events import Event
from gofer.messages import Message

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from gofer.extensions import Budget, Compactor

T = TypeVar("T")
_HINTS = {
    **dict.fromkeys(("system", "system_prompt", "prompt"), 'Did you mean "instructions"?'),
    **dict.fromkeys(("temperature", "max_tokens", "top_p", "thinking"), "Put it in options={...}."),
    **dict.fromkeys(given.HookTable.__annotations__, "Use hooks={...}."),
    **dict.fromkeys(("max_iterations", "max_steps"), "Use max_turns=10."),
    **dict.fromkeys(("deps", "deps_type"), "Give deps=... to Agent.run, Session or Runner."),
    "input_guardrails": 'Use hooks={"check_input": ...}.',
    "output_guardrails": 'Use hooks={"check_output": ...}.',
    "model_settings": 'Did you mean "options"?',
    "response_format": 'Did you mean "output"?',
    "mcp_servers": "Put each gofer.mcp.Server in tools=[...].",
    "checkpointer": "Use Session(agent, id, store).",
    "evaluator": "Use extensions=[Evaluator(...)].",
}
_LOGGED = ("model", "provider", "workspace")
_TYPES = (
    (("name", "description"), str, "a string"),
    (("provider",), str | None, "a string"),
    (("options", "config"), Mapping, "a dict"),
    (("parallel_tools",), bool | None, "True or False"),
    (("workspace",), str | PathLike | None, "a path"),
)
_FINAL_RESULTS = FinalResults()


class _Default(str):
    """Lets a host tell a mode that nobody chose from the same mode written out."""


class _RunOptions(given.RunOptions, total=False):
    deps: Any
    history: Iterable[Message | Mapping[str, Any]] | None


@dataclass(frozen=True, eq=False, repr=False)
class Agent(Generic[Output]):
    """A model with instructions, tools and a policy. It holds no conversation: a `Session` does.

        agent = Agent("sonnet", instructions="You handle refunds.", tools=[refund])
        result = await agent.run("Refund order 7.")
        print(result.text)

    What is left at None comes from the settings.

    Args:
        model: A name such as "openai:gpt-6.2-sol", an alias such as "sonnet", or a `Model`.
        instructions: The system prompt: text, a function of the `Context`, or a list of these.
        tools: Functions, tools, workflows, sub-agents, or the names of built-in tools.
        skills: Skills, by name or folder.
        name: What sessions, handoffs and runners call it.
        description: What another agent's model is told of it.
        provider: The provider of a model whose name does not say.
        fallback: Models to try, in order, when the first fails.
        options: Model options such as temperature, max_tokens, thinking and tool_choice.
        output: The type or JSON Schema of its answers.
        approval: A mode, or a table of rules, that says which calls need a person.
        max_turns: The most model turns in one run.
        parallel_tools: Whether calls that only read run together.
        tool_timeout: Seconds after which a call is given up.
        budget: Caps on money, tokens, time and turns.
        compactor: How a long conversation is shortened; False turns that off.
        hooks: Functions by hook name, or an object with such methods. Guardrails are hooks too.
        extensions: `Extension`s that take part in its runs.
        config: Values that its tools read from `context.config`.
        workspace: The folder that the file tools and the shell work in.
        schedule: When `gofer serve` runs it.
        handoffs: Agents, or their names, that the model may give the conversation to.
        workflow: A workflow that answers in place of the model, under this agent's policy.
    """

    model: str | Model | None = None
    _: dataclasses.KW_ONLY
    instructions: "given.Instruction | Sequence[given.Instruction]" = ""
    tools: "Sequence[given.ToolLike]" = ()
    skills: Sequence[Any] = ()
    name: str = ""
    description: str = ""
    provider: str | None = None
    fallback: Sequence[str | Model] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    output: "TypeForm[Output] | dict[str, Any] | None" = None
    approval: given.Mode | bool | given.ApprovalRules = cast(  # noqa: RUF009
        given.Mode, _Default("full_access")
    )
    max_turns: int | None = None
    parallel_tools: bool | None = None
    tool_timeout: float | None = None
    budget: "Budget | given.BudgetTable | None" = None
    compactor: "Compactor | given.CompactorTable | bool | None" = None
    hooks: given.HookTable | given.HookObject = field(default_factory=given.HookTable)
    extensions: Sequence[Extension] = ()
    config: Mapping[str, Any] = field(default_factory=dict)
    workspace: str | Path | None = None
    schedule: str | Mapping[str, Any] | None = None
    handoffs: "Sequence[Agent[Any] | str]" = ()
    workflow: "Workflow[..., Output] | None" = None
    _loaded: ClassVar[dict[str, str] | None] = None  # see `RunStarted.loaded`
    # gofer reads these, since a subclass may use `handoffs` and `workflow` for its own ends.
    _given_handoffs: "ClassVar[Sequence[Agent[Any] | str]]" = ()
    _given_workflow: "ClassVar[Workflow[..., Any] | None]" = None

    if TYPE_CHECKING:  # type checkers read `A | B` as a type only where nothing else may stand

        @overload
        def __init__(
            self,
            model: str | Model | None = None,
            *,
            output: TypeForm[Output],
            **options: Unpack[given.AgentOptions],
        ) -> None: ...
        @overload
        def __init__(
            self,
            model: str | Model | None = None,
            *,
            output: dict[str, Any] | None = None,
            workflow: Workflow[..., Output] | None = None,
            **options: Unpack[given.AgentOptions],
        ) -> None: ...
        def __init__(self, model: str | Model | None = None, **options: Any) -> None: ...

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for yielding in _YIELDING.values():
            yielding.cover(cls)

    def __post_init__(self) -> None:
        for name in ("tools", "skills", "fallback", "extensions", "_given_handoffs"):
            value = getattr(self, name)
            many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
            items = () if value is None else tuple(value) if many else (value,)
            object.__setattr__(self, name, items)
        self._check_arguments()
        if workflow := self._given_workflow:
            object.__setattr__(self, "name", self.name or workflow.name)
            object.__setattr__(self, "description", self.description or workflow.description)
        # Made now, so that a wrong tool or rule is reported here and not at the first run.
        object.__setattr__(self, "_extensions", self._make_extensions())

    def _check_arguments(self) -> None:
        for names, kinds, wanted in _TYPES:
            for name in names:
                expect(getattr(self, name), kinds, name, wanted)
        expect(self._given_workflow, Workflow | None, "workflow", "an async def with @workflow")
        if not all(isinstance(part, str) or callable(part) for part in self._instruction_parts):
            wanted = "a string, a function of the context, or a list of these"
            raise UsageError(f"instructions must be {wanted}, not {self.instructions!r:.80}.")
        seconds(self.tool_timeout, "tool_timeout")
        if self.max_turns is not None and (type(self.max_turns) is not int or self.max_turns < 1):
            raise UsageError(f"max_turns must be a whole number above 0, not {self.max_turns!r}.")
        for extension in self.extensions:
            if not isinstance(extension, Extension):
                raise UsageError(f"{extension!r} is not an instance of Extension.")
            warn_of_uncalled_methods(extension)
        for target in self._given_handoffs:
            expect(target, Agent | str, "A handoff", "an Agent or its name")
        targets = [each if isinstance(each, str) else each.name for each in self._given_handoffs]
        if not all(targets) or len(set(targets)) < len(targets):
            raise UsageError('Each agent in handoffs needs a name of its own: Agent(name="...").')

    @classmethod
    def load(cls, name: str | Path, **overrides: Any) -> "Agent[Any]":
        """The agent in `agents/NAME/` or `app/agents/NAME/`, a built-in one, or a folder's."""
        from gofer._project.agents import load_agent

        if own := overrides.keys() & {"mode", "defaults"}:  # these two are the command's own
            raise UsageError(f'Agent has no "{min(own)}". Give its arguments, such as approval=...')
        agent = load_agent(name, **overrides)
        storable = all(key in _LOGGED and type(value) is str for key, value in overrides.items())
        if storable and name == agent.name:
            object.__setattr__(agent, "_loaded", overrides)
        return agent

    def replace(self, **changes: Any) -> Self:
        """A copy with these arguments changed, such as another model for a test."""
        return type(self)(**arguments_of(self, type(self)) | changes)

    @replaceable_property
    def uses_model(self) -> bool:
        """False if a workflow, or a subclass's `execute`, answers in place of a model."""
        return self._workflow_tool is None

    @replaceable_property
    def approval_mode(self) -> str | None:
        """The mode that `approval` stands for; None if nobody chose one, so that a host may."""
        from gofer.extensions._approvals import mode_of

        return None if isinstance(self.approval, _Default) else mode_of(self.approval)

    def resolved_tools(self) -> list[Tool | Extension]:
        """What `tools` comes to: its tools, and the extensions that bring more at a run's start."""
        toolbox = Toolbox(resolve_tool, self.tools)
        return [*toolbox.tools.values(), *toolbox.extensions]

    async def delegate(self, task: str, context: Context) -> ToolResult:
        """Inside a tool: run this agent as a sub-agent of the run that the tool serves."""
        from gofer.tools._subagent import delegate

        return await delegate(self, task, context)

    def execute(self, message: str, context: Context) -> Any:
        """Override this, sync or async, to answer each message with code of your own.

        What it returns is the answer. `await super().execute(message, context)` asks the model,
        as a step that sees only that message. It is not run again after a crash; a `@workflow` is.
        """
        values = arguments_of(self, Agent)
        # The run's own policy binds the step already.
        values |= {"approval": "full_access", "hooks": {}, "budget": None, "extensions": ()}
        return context.call(Agent(**values), message)

    @overload
    async def run(
        self, prompt: Task, *, output: "TypeForm[T]", **options: Unpack[_RunOptions]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Task, *, output: dict[str, Any] | None = None, **options: Unpack[_RunOptions]
    ) -> Result[Output]: ...
    async def run(self, prompt: Task, **options: Any) -> Result[Any]:
        """Run a new session in memory; `result.session` goes on with it.

        It takes the options of `Session.run`, and `deps` and `history` as `Session` does.
        """
        result: Result[Any] = await self._session_for_run(options).run(prompt, **options)
        return result

    @overload
    def run_sync(
        self,
        prompt: Task,
        *,
        output: "TypeForm[T]",
        inline_tools: bool = False,
        **options: Unpack[_RunOptions],
    ) -> Result[T]: ...
    @overload
    def run_sync(
        self,
        prompt: Task,
        *,
        output: dict[str, Any] | None = None,
        inline_tools: bool = False,
        **options: Unpack[_RunOptions],
    ) -> Result[Output]: ...
    def run_sync(self, prompt: Task, *, inline_tools: bool = False, **options: Any) -> Result[Any]:
        """`run`, from blocking code. With `inline_tools`, sync tools run on this thread."""
        result: Result[Any] = threads.wait_for(self.run(prompt, **options), inline=inline_tools)
        return result

    def stream(
        self, prompt: Task, *, output: Any = None, **options: Unpack[_RunOptions]
    ) -> AsyncIterator[Event]:
        """`run`, as events and deltas while they happen. Leaving early cancels the run."""
        rest: dict[str, Any] = {**options}
        return self._session_for_run(rest).stream(prompt, output=output, **rest)

    def _session_for_run(self, options: dict[str, Any]) -> Session[Output]:
        """A new session, which takes its own arguments out of `options`."""
        return Session(self, deps=options.pop("deps", None), history=options.pop("history", None))

    def _require_model(self) -> Model:
        return NoModel() if self._workflow_tool else self._model

    @cached_property
    def _model(self) -> Model:
        if isinstance(self.model, Model):
            return self.model
        from gofer.providers import model

        return model(self.model, provider=self.provider)

    @cached_property
    def _workflow_tool(self) -> Tool | None:
        """What answers in place of the model."""
        if self._given_workflow or type(self).execute is Agent.execute:
            return self._given_workflow
        kind: type = type(self)
        if _has_unrelated_execute(kind):
            return None

        async def execute(message: str, context: Context) -> Any:
            return await threads.call(self.execute, message, context)

        return Workflow(execute, effect="once")

    @cached_property
    def _toolbox(self) -> Toolbox:
        return Toolbox(resolve_tool, [*self.tools, *filter(None, [self._workflow_tool])])

    @property
    def _instruction_parts(self) -> Sequence[Any]:
        parts = self.instructions
        return parts if isinstance(parts, list | tuple) else [parts]

    @cached_property
    def _static_instructions(self) -> str:
        return "\n\n".join(part for part in self._instruction_parts if isinstance(part, str))

    @cached_property
    def _definition(self) -> tuple[str, dict[str, Any]]:
        """The instructions and the tools, as the log records them."""
        tools = {
            name: {"description": tool.description, "input_schema": tool.input_schema}
            for name, tool in self._toolbox.tools.items()
        }
        return mask(self._static_instructions), tools

    @cached_property
    def _policy_extensions(self) -> list[Extension]:
        """What binds the whole session, also after a handoff."""
        from gofer.extensions._standard import policy_extensions

        return [*self.extensions, *policy_extensions(self)]

    @cached_property
    def _extensions(self) -> list[Extension]:
        """For a subclass whose `__post_init__` does not call this class's."""
        return self._make_extensions()

    def _make_extensions(self) -> list[Extension]:
        from gofer.extensions._standard import standard_extensions

        found = [*self.extensions, *self._toolbox.extensions]
        if self.skills and not self._workflow_tool:
            from gofer.skills import Skills

            found.append(Skills(*self.skills))
        if any(map(callable, self._instruction_parts)):
            from gofer.extensions._instructions import Instructions

            found.append(Instructions(self._instruction_parts, self._static_instructions))
        found.append(RunsWorkflow(self._workflow_tool) if self._workflow_tool else _FINAL_RESULTS)
        # A run takes each once.
        return [*found, *self._policy_extensions, *standard_extensions(self)]

    def __repr__(self) -> str:
        return f"<Agent {self.name or self.model}>"


@cache  # so that it warns once
def _has_unrelated_execute(kind: type) -> bool:
    return is_unrelated(kind, Agent, "execute", "context")


def arguments_of(agent: Agent[Any], kind: type[Agent[Any]]) -> dict[str, Any]:
    """The arguments with which `kind`, the agent's class or a base of it, makes it again."""
    values = {}
    for each in dataclasses.fields(kind):
        if each.name in _YIELDING and each is Agent.__dataclass_fields__[each.name]:
            # Left out if empty, since a subclass's constructor may not know it.
            if value := getattr(agent, f"_given_{each.name}"):
                values[each.name] = value
        elif each.init:
            values[each.name] = getattr(agent, each.name)
    return values


def as_agent(value: Any, taker: str) -> Agent[Any]:
    """An agent as it is, or a workflow as an agent."""
    if isinstance(value, Agent):
        return value
    if isinstance(value, Workflow):
        return Agent(workflow=value)
    raise UsageError(
        f"{taker} takes an Agent first, or a @workflow, not {value!r:.80}. See Agent.load."
    )


def _tool_named(name: str) -> object:
    found = _plugins.find("tools", name)
    if found is None or name in _plugins.YIELDING_TOOLS:
        from gofer._project.registry import find_drop_in

        found = find_drop_in(name) or found
    if found is None:
        raise UsageError(f'Unknown tool "{name}". {did_you_mean(name, _plugins.names("tools"))}')
    return found


def resolve_tool(entry: Any) -> object:
    """The tool for a name, a class, an agent or a function."""
    if isinstance(entry, str):
        return _tool_named(entry)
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


_YIELDING = make_yielding(Agent, "handoffs", "workflow")
Agent.__init__ = names_its_keywords("Agent", _HINTS)(Agent.__init__)  # type: ignore[method-assign]
