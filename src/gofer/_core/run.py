"""A run, as extensions and tools see it."""

from collections.abc import Awaitable, Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gofer._core.billing import Meter
from gofer._core.extension import Extension
from gofer._core.model import Model, Prompt, Request
from gofer._core.overrides import chain
from gofer._core.tool import Tool
from gofer._core.work import Work
from gofer.events import Compacted, Event
from gofer.messages import Message, Reply

if TYPE_CHECKING:
    from gofer._agent import Agent


class Run:
    """One process's stretch of work on a session. Extensions may change it in `start`.

    Attributes:
        agent: The agent that is answering.
        model: The model that is asked next.
        system: The system prompt.
        tools: The tools by name.
        state: The fold over the session's log, to read.
        deps: The application's dependencies.
        parent: For a sub-agent, the run that called it.
        data: Room for extensions' own data, under keys of their choice.
        output: The structured answer as JSON data. Set it in `review`.
        withhold_text: Set it if you check or rewrite replies: text is then shown only once it
            has come through every `around_model`.
    """

    def __init__(
        self,
        work: Work,
        agent: "Agent[Any]",
        model: Model,
        *,
        workspace: Path,
        extensions: Iterable[Extension],
        deps: Any,
        parent: "Run | None",
    ) -> None:
        self._work = work
        work.run = self
        self.agent = agent
        self.model = model
        self.workspace = workspace
        self.parent: Run | None = parent
        self.session_id = work.journal.id
        self.store = work.journal.store
        self.state = work.state
        self.user = work.journal.opening.user
        self.deps = deps
        self.system = ""
        self.tools: dict[str, Tool] = {}
        self.read_only: bool = parent is not None and parent.read_only
        self.withhold_text = False
        self.output: Any = None
        self.data: dict[object, Any] = {}
        inherited = [e.for_subagent(parent) for e in parent.extensions] if parent else []
        distinct = {id(e): e for e in [*filter(None, inherited), *extensions]}
        self.extensions: list[Extension] = sorted(distinct.values(), key=attrgetter("order"))

    def add_system_context(self, text: str) -> None:
        """Add a paragraph to the system prompt. Keep it the same in every run, for the cache."""
        self.system = f"{self.system}\n\n{text}" if self.system else text

    def add_tools(self, *tools: Tool) -> None:
        """Offer more tools to the model in this run."""
        self.tools.update({tool.name: tool for tool in tools})

    def emit(self, event: Event) -> Awaitable[None]:
        """Add an event to the log, from any thread. Await it to know that it is stored."""
        return self._work.journal.emit(event)

    def messages(self) -> list[Message]:
        """The conversation as of the model call under way."""
        return self.state.messages(self._work.seen)

    async def replace_history(self, history: Sequence[Message], reason: str = "") -> None:
        """In `around_model`: from now on, the model sees `history` in place of `messages()`."""
        index = {id(message): position for position, message in enumerate(self.messages())}
        items = tuple(index.get(id(message), message) for message in history)
        seen = self.state.seq if self._work.seen is None else self._work.seen
        await self._work.journal.append([Compacted(items, seen, reason)])

    async def ask_aside(self, prompt: Prompt, source: str, model: Model | None = None) -> Reply:
        """A model call that is no part of the conversation, but is part of its bill."""
        meter = Meter(self._work.journal, source)

        async def complete(request: Request) -> Reply:
            asked = request.model or self.model
            return meter.count(await asked._complete(request), asked.name)

        try:
            request = Request.of(prompt).replace(model=model or self.model)
            reply: Reply = await chain(self, "around_aside", complete)(request)
        finally:
            meter.log_as_spent()
        await self._work.journal.flush()
        return reply
