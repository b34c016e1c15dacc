"""The types of what `Agent`, `Session` and `Runner` take, so that editors and mypy know them."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypedDict

from gofer._core.context import Context
from gofer._core.extension import Extension
from gofer._core.model import Model
from gofer._core.store import Store
from gofer._core.subscribers import Listener
from gofer._core.tool import Tool

if TYPE_CHECKING:
    from gofer._agent import Agent
    from gofer.extensions import Budget, Compactor

Mode = Literal["full_access", "auto", "ask_before_changes", "read_only", "plan"]
HookName = Literal[
    "before_tool", "after_tool", "before_llm", "after_llm", "check_input", "check_output"
]
Hook = Callable[..., Any]
Instruction: TypeAlias = (
    str | Callable[[Context[Any]], str | Awaitable[str | None] | None] | Callable[[], Any]
)
ToolLike: TypeAlias = (
    "str | Tool | type[Tool] | Extension | Agent[Any] | Callable[..., Any] | Sequence[ToolLike]"
)


class KeyValue(Protocol):
    """Any object with these three methods, sync or async, can hold sessions."""

    def get(self, key: str, /) -> Any: ...
    def set(self, key: str, value: Any, /) -> Any: ...
    def delete(self, key: str, /) -> Any: ...


StoreLike: TypeAlias = str | Store | KeyValue


class ApprovalRules(TypedDict, total=False):
    """A mode, and rules such as `bash(git status*)` that refuse, allow or ask."""

    mode: Mode | bool
    deny: Sequence[str]
    always_ask: Sequence[str]
    allow: Sequence[str]
    ask: Sequence[str]
    expires: float


class HookTable(TypedDict, total=False):
    before_tool: Hook | Sequence[Hook]
    after_tool: Hook | Sequence[Hook]
    before_llm: Hook | Sequence[Hook]
    after_llm: Hook | Sequence[Hook]
    check_input: Hook | Sequence[Hook]
    check_output: Hook | Sequence[Hook]


class _BeforeTool(Protocol):
    @property
    def before_tool(self) -> Hook: ...


class _AfterTool(Protocol):
    @property
    def after_tool(self) -> Hook: ...


class _BeforeLlm(Protocol):
    @property
    def before_llm(self) -> Hook: ...


class _AfterLlm(Protocol):
    @property
    def after_llm(self) -> Hook: ...


class _CheckInput(Protocol):
    @property
    def check_input(self) -> Hook: ...


class _CheckOutput(Protocol):
    @property
    def check_output(self) -> Hook: ...


# An object with at least one method that is named as a hook.
HookObject: TypeAlias = (
    _BeforeTool | _AfterTool | _BeforeLlm | _AfterLlm | _CheckInput | _CheckOutput
)


class BudgetTable(TypedDict, total=False):
    usd: float
    tokens: int
    seconds: float
    turns: int
    session_usd: float
    session_tokens: int
    session_seconds: float
    session_turns: int


class CompactorTable(TypedDict, total=False):
    threshold: float
    window: int
    model: str | Model


class AgentOptions(TypedDict, total=False):
    """The keywords of `Agent` that do not decide its output's type."""

    instructions: "Instruction | Sequence[Instruction]"
    tools: "Sequence[ToolLike]"
    skills: Sequence[Any]
    name: str
    description: str
    provider: str | None
    fallback: Sequence[str | Model]
    options: Mapping[str, Any]
    approval: Mode | bool | ApprovalRules
    max_turns: int | None
    parallel_tools: bool | None
    tool_timeout: float | None
    budget: "Budget | BudgetTable | None"
    compactor: "Compactor | CompactorTable | bool | None"
    hooks: HookTable | HookObject
    extensions: Sequence[Extension]
    config: Mapping[str, Any]
    workspace: str | Path | None
    schedule: str | Mapping[str, Any] | None
    handoffs: "Sequence[Agent[Any] | str]"


class RunOptions(TypedDict, total=False):
    on_event: Listener | None  # every event of this run
    event_sink: Listener | None  # only the starts and ends of its tool calls
    key: str | None  # a second message with this key is dropped, and gets the first one's answer
    by: str | None  # who wrote the message
