"""A run: what the loop works with, and what extensions see of it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.extension import Extension
from gofer._core.journal import Journal
from gofer._core.model import Model, Prompt, Request
from gofer._core.state import LAST
from gofer._core.tool import Tool
from gofer.events import Compacted, Event, RunEnded, Spent
from gofer.messages import Message, Reply

if TYPE_CHECKING:
    from gofer._agent import Agent


class Run:
    """One process's stretch of work on a session. Extensions may change it in `start`."""

    def __init__(
        self,
        journal: Journal,
        agent: "Agent[Any]",
        model: Model,
        *,
        workspace: Path,
        max_turns: int,
        parallel_tools: bool,
        extensions: Iterable[Extension],
        parent: "Run | None",
    ) -> None:
        self.agent = agent
        self.model = model
        self.workspace = workspace
        self.parent = parent
        self.session_id = journal.id
        self.store = journal.store
        self.state = journal.state
        self.user = journal.opening.user
        self.system = agent.instructions
        self.tools: dict[str, Tool] = {}
        self.read_only: bool = parent is not None and parent.read_only
        self.data: dict[object, Any] = {}
        inherited = [e.for_subagent(parent) for e in parent.extensions] if parent else []
        distinct = {id(e): e for e in [*filter(None, inherited), *extensions]}
        self.extensions: list[Extension] = sorted(distinct.values(), key=attrgetter("order"))
        self._journal = journal
        self._max_turns = max_turns
        self._parallel_tools = parallel_tools
        self._output: Any = None  # a typed answer as JSON data, for `RunEnded`
        self._loaded: dict[str, str] | None = None  # for `RunStarted`
        self._seen = LAST
        self._suspended = False
        self._ended: RunEnded | None = None
        self._caller = caller = asyncio.current_task()
        self._earlier_cancels = caller.cancelling() if caller else 0

    def add_system_context(self, text: str) -> None:
        self.system = f"{self.system}\n\n{text}" if self.system else text

    def add_tools(self, *tools: Tool) -> None:
        self.tools.update({tool.name: tool for tool in tools})

    def emit(self, event: Event) -> Awaitable[None]:
        """Add an event to the log, from any thread. Await it to know that it is stored."""
        return self._journal.emit(event)

    def messages(self) -> list[Message]:
        """The conversation as of the model call under way."""
        return self.state.messages(self._seen)

    async def replace_history(self, history: Sequence[Message], reason: str = "") -> None:
        """In `around_model`: from now on, the model sees `history` in place of `messages()`."""
        index = {id(message): position for position, message in enumerate(self.messages())}
        items = tuple(index.get(id(message), message) for message in history)
        await self._journal.append([Compacted(items, min(self._seen, self.state.seq), reason)])

    async def ask_aside(self, prompt: Prompt, source: str, model: Model | None = None) -> Reply:
        """A model call that is no part of the conversation, but is part of its bill."""
        model = model or self.model
        proceed = self._chain("around_aside", _complete)
        reply: Reply = await proceed(Request.of(prompt).replace(model=model))
        await self.emit(Spent(reply.message.origin or model.name, reply.usage, source))
        return reply

    def _call_seed(self, call_id: str) -> bytes:
        return repr((self.session_id, call_id, self.state.calls[call_id].asked_at)).encode()

    async def _flush(self) -> None:
        """Store what was emitted, the parents' too: their budgets count this run's spending."""
        await self._journal.flush()
        if self.parent:
            await self.parent._flush()

    def _is_abandoned(self) -> bool:
        """Whether the task that awaits this run has been cancelled."""
        return self._caller is not None and self._caller.cancelling() > self._earlier_cancels

    def _is_suspended(self) -> bool:
        return self._suspended or (self.parent is not None and self.parent._is_suspended())

    def _methods(self, name: str) -> list[Any]:
        base = getattr(Extension, name)
        return [getattr(e, name) for e in self.extensions if getattr(type(e), name) is not base]

    def _chain(self, name: str, innermost: Callable[..., Any]) -> Any:
        proceed: Callable[..., Any] = partial(innermost, self)
        for method in reversed(self._methods(name)):
            proceed = _Link(method, self, proceed)
        return proceed


async def _complete(run: Run, request: Request) -> Reply:
    return await (request.model or run.model)._complete(request)


class _Link(Struct):
    """A closure would be five objects, for each extension of each run."""

    method: Callable[..., Any]
    run: Run
    proceed: Callable[..., Any]

    def __call__(self, value: Any) -> Any:
        return self.method(self.run, value, self.proceed)
