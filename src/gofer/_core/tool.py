"""The contract of a tool."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from gofer._codec import dumps
from gofer.errors import UsageError
from gofer.events import Effect, Outcome, Pending
from gofer.messages import Media
from gofer.schema import Shape

if TYPE_CHECKING:
    from gofer._core.context import Context


class ToolResult(msgspec.Struct, frozen=True):
    """What a call came to. The model sees `text` and `media`."""

    outcome: Outcome | Literal["waiting"]
    text: str = ""
    media: tuple[Media, ...] = ()
    error: BaseException | None = None  # what the tool raised
    pending: tuple[Pending, ...] = ()  # a sub-agent's questions; each answer runs the tool again

    @classmethod
    def success(cls, content: Any = "", *media: Media) -> Self:
        """Text stays text, `Media` is attached, and anything else becomes JSON."""
        if isinstance(content, Media):
            return cls("completed", "", (content, *media))
        if isinstance(content, list | tuple) and any(isinstance(item, Media) for item in content):
            text = "\n".join(_text(item) for item in content if not isinstance(item, Media))
            return cls("completed", text, (*(i for i in content if isinstance(i, Media)), *media))
        return cls("completed", _text(content), media)

    @classmethod
    def failure(cls, message: str) -> Self:
        return cls("failed", str(message))

    @classmethod
    def needs_input(cls, question: str) -> Self:
        """The session waits; the person's answer becomes the call's result."""
        return cls("waiting", question)

    @property
    def ok(self) -> bool:
        return self.outcome == "completed"

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    try:
        return dumps(value).decode()
    except (TypeError, ValueError):
        try:
            return dumps(msgspec.to_builtins(value, enc_hook=_plain, str_keys=True)).decode()
        except (TypeError, ValueError):
            return str(value)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


class Tool:
    """A capability. Set `name`, `description` and `input_schema`, and write `execute`."""

    name: str = ""
    description: str = ""
    input_schema: dict[str, Any] = {"type": "object", "properties": {}}
    effect: Effect = "once"
    approval: bool = False  # ask a person first, unless a rule or a grant allows the call
    timeout: float | None = None  # seconds
    delegates: bool = False  # it acts only through a sub-agent, whose calls meet the policy

    def execute(self, input: dict[str, Any], context: "Context") -> Any:
        """Do the work, sync or async. Return a `ToolResult`, or any value for a success."""
        raise UsageError(f"{type(self).__name__} must define execute(input, context).")

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The model's arguments as the input of `execute`; raises `InvalidValue`."""
        parsed: dict[str, Any] = self._shape.parse(arguments)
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
