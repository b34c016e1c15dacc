"""The contract of an extension: the only way into the loop."""

import copy
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Coroutine
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from gofer._core.context import Context
from gofer._core.model import Request
from gofer._core.tool import Tool, ToolResult
from gofer._util.subclasses import is_unrelated
from gofer.errors import UsageError
from gofer.events import Delta, Effect, Event
from gofer.messages import Message, Reply

if TYPE_CHECKING:
    from gofer._core.run import Run


class ToolUse(Struct):
    """A call on its way to its tool. `arguments` is JSON data, and `input` its parsed form."""

    id: str
    tool: Tool
    arguments: dict[str, Any]
    input: dict[str, Any]
    context: Context
    parent: str = ""  # for a step: the id of the call that made it

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.tool.name

    @property
    def effect(self) -> Effect:
        """Whether this call only reads, may be repeated, or must run once."""
        return self.tool.effect_of(self.input, self.context)

    def change(self, arguments: dict[str, Any]) -> None:
        """Use other arguments; raises `InvalidValue`."""
        self.input = self.tool.parse(copy.deepcopy(arguments))
        self.arguments = arguments


class Ask(Struct, frozen=True):
    """A guard's verdict that a person must approve the call."""

    reason: str = ""
    expires: float | None = None  # seconds after which an unanswered call is rejected
    grants: tuple[str, ...] = ()  # the rules that "always" may grant, narrowest first


# An `around_model` with nothing to do afterwards may be a plain `def` that returns this, which
# spares each turn a coroutine.
ComingReply = Coroutine[Any, Any, Reply]
NextModel = Callable[[Request], ComingReply]
NextTool = Callable[[ToolUse], Awaitable[ToolResult]]


class Extension:
    """Code that takes part in an agent's runs. Override what you need; the rest costs nothing.

        class NoWeekendRefunds(Extension):
            async def check_tool(self, run: Run, use: ToolUse) -> None:
                if use.name == "refund" and date.today().weekday() > 4:
                    raise Denied("Refunds are paid on weekdays.")

        agent = Agent(tools=[refund], extensions=[NoWeekendRefunds()])

    One instance may serve many runs at once: keep a run's data in `run.data[self]`, and what must
    survive a crash in the log. Any method but `on_event` and `finish` may raise `LimitReached`.
    """

    order: int = 0  # lower comes first, and lies outside in the `around` methods
    _unrelated: ClassVar[Collection[str]] = ()  # a subclass's members that gofer does not call

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        later = "check_input", "on_delta"  # older subclasses may have helpers of these names
        cls._unrelated = [name for name in later if is_unrelated(cls, Extension, name, "run")]
        # Only warn: an older subclass may have an async helper named on_delta.
        if "on_delta" not in cls._unrelated and inspect.iscoroutinefunction(cls.on_delta):
            cls._unrelated = [*cls._unrelated, "on_delta"]
            advice = "gofer does not call %s.on_delta, since it is async. Define it with plain def."
            logging.getLogger("gofer").warning(advice, cls.__name__)
        for name in ("start", "check_input", "check_tool", "review", "finish"):
            if name in cls._unrelated:
                continue
            method = inspect.unwrap(getattr(cls, name))
            if inspect.isfunction(method) and not inspect.iscoroutinefunction(method):
                raise UsageError(f"{cls.__name__}.{name} must be defined with async def.")

    async def start(self, run: "Run") -> None:
        """A process begins or resumes work. The place to add tools and system context."""

    async def check_input(self, run: "Run", message: Message) -> Message | str | None:
        """Guard a user's message before any model sees it.

        Return another message or text to use in its place, or raise `Denied` to block it for good.
        """
        return None

    async def around_model(self, run: "Run", request: Request, proceed: NextModel) -> Reply:
        """Wrap a model call. `proceed` may be called any number of times."""
        return await proceed(request)

    async def around_aside(self, run: "Run", request: Request, proceed: NextModel) -> Reply:
        """Wrap a call of `run.ask_aside`, such as a summary's or a judge's."""
        return await proceed(request)

    async def check_tool(self, run: "Run", use: ToolUse) -> Ask | bool | None:
        """Guard a valid call before its start is logged, and again once it is approved.

        Raise `Denied` or return False to refuse it. Any other exception refuses it too.
        """
        return None

    async def around_tool(self, run: "Run", use: ToolUse, proceed: NextTool) -> ToolResult:
        """Wrap a tool's work. Its exceptions and timeouts arrive as results."""
        return await proceed(use)

    async def review(self, run: "Run") -> None:
        """The model has answered. Emit `Feedback` to send it back to work."""

    def on_event(self, run: "Run", event: Event) -> Awaitable[None] | None:
        """See each event that is stored during the run. It may be async, but must not block."""
        return None

    def on_delta(self, run: "Run", delta: Delta) -> None:
        """See the text and thinking of a reply as they stream, if anybody is watching them."""

    async def finish(self, run: "Run") -> None:
        """This process stops working on the run, for whatever reason."""

    def for_subagent(self, run: "Run") -> "Extension | None":
        """An extension for the runs of `run`'s sub-agents, so that they are bound as it is."""
        return None


_CALLED_IF_OVERRIDDEN = [
    name
    for name, member in vars(Extension).items()
    if inspect.isfunction(member) and name != "for_subagent"  # that one is always called
]
_ONLY_FOR_HOOKS = "before_tool", "after_tool", "before_llm", "after_llm", "check_output"


def warn_of_uncalled_methods(extension: Extension) -> None:
    """Warn of what looks like a guard, but is never called.

    A subclass may have a helper of such a name, so gofer neither refuses nor calls the method.
    """
    kind: type = type(extension)
    own = getattr(extension, "__dict__", {})
    for name in _CALLED_IF_OVERRIDDEN:
        if callable(own.get(name)) and getattr(kind, name, None) is getattr(Extension, name):
            _warn_once(kind, name, "it is set on an instance. Define it in the class")
    for name in _ONLY_FOR_HOOKS:
        if callable(own.get(name) or getattr(kind, name, None)):
            _warn_once(kind, name, "that is a hook's name. Pass it in hooks=")


@lru_cache  # an agent is copied for each call of it as a step or a sub-agent
def _warn_once(kind: type, name: str, reason: str) -> None:
    logging.getLogger("gofer").warning(
        "gofer does not call the extension's %s.%s, since %s, or rename it if it is yours.",
        *(kind.__name__, name, reason),
    )
