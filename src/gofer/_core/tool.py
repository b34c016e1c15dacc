"""The contract of a tool."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import msgspec

from gofer._core.result_text import result_text
from gofer._util import threads
from gofer._util.hints import did_you_mean
from gofer._util.validate import expect, seconds
from gofer.errors import UsageError
from gofer.events import Effect, Outcome, Pending
from gofer.messages import Media
from gofer.schema import Shape
from gofer.schema._repair import objects_as_text

if TYPE_CHECKING:
    from gofer._core.context import Context

_OUTCOMES = (*get_args(Outcome), "waiting")


class ToolResult(msgspec.Struct, frozen=True):
    """What a call came to. The model sees `text` and `media`."""

    outcome: Outcome | Literal["waiting"]
    text: str = ""
    media: tuple[Media, ...] = ()
    error: BaseException | None = None  # what the tool raised
    pending: tuple[Pending, ...] = ()  # a sub-agent's questions; each answer runs the tool again
    until: float | None = None  # while waiting: when to run the tool again in any case
    signals: dict[str, Any] = {}  # while waiting: the signals that run it again, with schemas
    handoff: str = ""  # the agent that takes over the conversation
    value: Any = msgspec.UNSET  # what the tool returned, unless that was text

    def __post_init__(self) -> None:
        if self.outcome not in _OUTCOMES or not isinstance(self.text, str):
            raise UsageError("Make a ToolResult with its success, failure or needs_input.")
        for item in self.media:
            expect(item, Media, "A ToolResult's attachment", "Media")

    @classmethod
    def success(cls, content: Any = "", *media: Media) -> Self:
        """Text stays text, `Media` is attached, and anything else becomes JSON."""
        if isinstance(content, Media):
            return cls("completed", "", (content, *media))
        if isinstance(content, (list, tuple)) and any(isinstance(item, Media) for item in content):
            text = "\n".join(result_text(item) for item in content if not isinstance(item, Media))
            return cls("completed", text, (*(i for i in content if isinstance(i, Media)), *media))
        if isinstance(content, str):
            return cls("completed", content, media)
        return cls("completed", result_text(content), media, value=content)

    @classmethod
    def failure(cls, message: str) -> Self:
        """The call failed. The model reads `message` and may try something else."""
        return cls("failed", str(message))

    @classmethod
    def needs_input(cls, question: str) -> Self:
        """The session waits; the person's answer becomes the call's result."""
        return cls("waiting", str(question))

    @property
    def ok(self) -> bool:
        """Whether the call completed."""
        return self.outcome == "completed"

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. New text takes the place of the value too."""
        if "text" in changes:
            changes.setdefault("value", msgspec.UNSET)
        return msgspec.structs.replace(self, **changes)


async def result_of(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> ToolResult:
    """Call a tool's code, sync or async, and make a result of what it returns."""

    def call_and_read() -> Any:  # a cursor or a lazy query can be read only on its own thread
        value = function(*args, **kwargs)
        return value if inspect.isawaitable(value) else as_result(value)

    if inspect.iscoroutinefunction(function):
        return as_result(await function(*args, **kwargs))
    return as_result(await threads.call(call_and_read))


def as_result(value: Any) -> ToolResult:
    return value if isinstance(value, ToolResult) else ToolResult.success(value)


def works_by_steps(tool: "Tool") -> bool:
    """Whether it acts only through its own steps, as a workflow or a model's program does."""
    return tool.delegates and tool.reruns_after_wait


def check_tool(tool: "Tool") -> None:
    """Raise `UsageError` if an attribute is wrong."""
    if not tool.name or not isinstance(tool.name, str):
        raise UsageError(f'{type(tool).__name__} has no name. Set name = "..." on it.')
    if tool.effect not in get_args(Effect):
        hint = did_you_mean(str(tool.effect), get_args(Effect))
        raise UsageError(f'Unknown effect "{tool.effect}" of {tool.name}. {hint}')
    seconds(tool.timeout, f"The timeout of {tool.name}")
    expect(tool.input_schema, dict, f"The input_schema of {tool.name}", "a JSON Schema in a dict")


class Tool:
    """Something that a model can call. For a function, `@tool` is shorter.

    Set `name`, `description` and `input_schema`, as attributes or properties, and write `execute`:

        class Stock(Tool):
            name = "stock"
            description = "How many of an item are left."
            input_schema = {"type": "object", "properties": {"sku": {"type": "string"}}}
            effect = "read"

            def execute(self, input: dict[str, Any], context: Context) -> int:
                return warehouse.count(input["sku"])
    """

    if TYPE_CHECKING:  # these let a subclass use an attribute or a property

        @cached_property
        def name(self) -> str: ...
        @cached_property
        def description(self) -> str: ...
        @cached_property
        def input_schema(self) -> dict[str, Any]: ...

    else:
        name = description = ""
        input_schema = {"type": "object", "properties": {}}

    effect: Effect = "once"
    approval: bool = False  # ask a person first, unless a rule or a grant allows the call
    timeout: float | None = None  # seconds
    delegates: bool = False  # it acts only through a sub-agent or steps, which meet the policy
    reruns_after_wait: bool = False  # `execute` may run again then, even if the effect is "once"
    runs_in_background: bool = False  # the conversation goes on while it waits or runs
    ends_run: bool = False  # its result is the run's answer
    returned_type: Any = None  # the type in which a step or a final answer gives its result back

    def execute(self, input: dict[str, Any], context: "Context") -> Any:
        """Do the work, sync or async. Return a `ToolResult`, or any value for a success."""
        raise UsageError(f"{type(self).__name__} must define execute(input, context).")

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments as the input of `execute`; raises `InvalidValue`."""
        parsed: dict[str, Any] = self._shape.parse(objects_as_text(arguments, self.input_schema))
        return parsed

    def effect_of(self, input: dict[str, Any], context: "Context") -> Effect:
        """The effect of one call, for a tool that reads on some and changes things on others."""
        return self.effect

    def must_ask(self, input: dict[str, Any], context: "Context") -> str | None:
        """Why this call needs a person's approval whatever the rules allow, if it does."""
        return None

    def preview(self, input: dict[str, Any], context: "Context") -> str:
        """What the person who approves is shown: a command, a diff. It may block."""
        return ""

    @cached_property
    def _shape(self) -> Shape:
        return Shape(self.input_schema)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"
