"""The contract of an extension: the only way into the loop."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.context import Context
from gofer._core.model import Request
from gofer._core.tool import Tool, ToolResult
from gofer.errors import UsageError
from gofer.events import Effect, Event
from gofer.messages import Reply

if TYPE_CHECKING:
    from gofer._core.run import Run


class ToolUse(Struct):
    """A call on its way to its tool. `arguments` is JSON data, and `input` its parsed form."""

    id: str
    tool: Tool
    arguments: dict[str, Any]
    input: dict[str, Any]
    context: Context

    @property
    def name(self) -> str:
        return self.tool.name

    @property
    def effect(self) -> Effect:
        return self.tool.effect_of(self.input, self.context)

    def change(self, arguments: dict[str, Any]) -> None:
        """Use other arguments; raises `InvalidValue`."""
        self.input = self.tool.parse(copy.deepcopy(arguments))
        self.arguments = arguments


class Ask(Struct, frozen=True):
    """A guard's verdict that a person must approve the call."""

    reason: str = ""


NextModel = Callable[[Request], Awaitable[Reply]]
NextTool = Callable[[ToolUse], Awaitable[ToolResult]]


class Extension:
    """Override what you need; the rest costs nothing.

    One instance may serve many runs at once: keep a run's data in `run.data[self]`, and what must
    survive a crash in the log. Any method but `on_event` and `finish` may raise `LimitReached`.
    """

    order: int = 0  # lower comes first, and lies outside in the `around` methods

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("start", "check_tool", "review", "finish"):
            method = inspect.unwrap(getattr(cls, name))
            if inspect.isfunction(method) and not inspect.iscoroutinefunction(method):
                raise UsageError(f"{cls.__name__}.{name} must be defined with async def.")

    async def start(self, run: "Run") -> None:
        """A process begins or resumes work. The place to add tools and system context."""

    async def around_model(self, run: "Run", request: Request, proceed: NextModel) -> Reply:
        """Wrap a model call. `proceed` may be called any number of times."""
        return await proceed(request)

    async def around_aside(self, run: "Run", request: Request, proceed: NextModel) -> Reply:
        """Wrap a call of `run.ask_aside`, such as a summary's or a judge's."""
        return await proceed(request)

    async def check_tool(self, run: "Run", use: ToolUse) -> Ask | None:
        """Guard a valid call before its start is logged, and again once it is approved.

        Raise `Denied` to refuse it. Any other exception refuses it too.
        """
        return None

    async def around_tool(self, run: "Run", use: ToolUse, proceed: NextTool) -> ToolResult:
        """Wrap a tool's work. Its exceptions and timeouts arrive as results."""
        return await proceed(use)

    async def review(self, run: "Run") -> None:
        """The model has answered. Emit `Feedback` to send it back to work."""

    def on_event(self, run: "Run", event: Event) -> None:
        """See each event that is stored during the run. Must not block."""

    async def finish(self, run: "Run") -> None:
        """This process stops working on the run, for whatever reason."""

    def for_subagent(self, run: "Run") -> "Extension | None":
        """An extension for the runs of `run`'s sub-agents, so that they are bound as it is."""
        return None
