"""Calls under way, and the questions that servers ask during them.

A session that waits for a person holds no task. The server's request does, so it is kept here
until the answer comes.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from gofer import Context, ToolResult
from gofer._util.threads import spawn

if TYPE_CHECKING:
    from mcp import types

KEPT_SECONDS = 3600  # for which a server's request waits for the answer to its question
_SORTING_SECONDS = 5  # for which a question waits until it is clear whose it is
_current: ContextVar["ServerCall | None"] = ContextVar("gofer_mcp_call", default=None)


class ServerQuestion(NamedTuple):
    """`schema` is the form to fill in, or None where the user is to visit an address."""

    text: str
    schema: dict[str, Any] | None
    reply: "asyncio.Future[types.ElicitResult]"


class ServerCall:
    """One call of a server's tool, in a task of its own so that it outlives a run."""

    def __init__(
        self, work: Callable[["ServerCall"], Awaitable[ToolResult]], context: Context
    ) -> None:
        self.context = context
        self.has_asked = False
        self.answers: dict[str, Any] = {}  # from before a restart, by question
        self._questions: list[ServerQuestion] = []
        self._news = asyncio.Event()
        self._deadline: asyncio.Timeout | None = None
        self._seconds = 0.0
        self.task = spawn(work(self))
        self.task.add_done_callback(lambda _: self._news.set())

    @property
    def question(self) -> ServerQuestion | None:
        """The first question that the server still waits for."""
        waiting = (question for question in self._questions if not question.reply.done())
        return None if self.task.done() else next(waiting, None)

    async def next(self) -> ToolResult | ServerQuestion:
        """Wait for the call's result or its next question."""
        while not self.task.done():
            if self.question:
                return self.question
            self._news.clear()
            await self._news.wait()
        return self.task.result()

    async def within(self, seconds: float, request: Awaitable[Any]) -> Any:
        """Await the request, which fails once the server has been silent for so long."""
        self._seconds = seconds
        try:
            async with asyncio.timeout(seconds) as self._deadline:
                return await request
        finally:
            self._deadline = None

    async def on_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self._restart_clock()
        count = f"{progress:g}/{total:g}" if total else f"{progress:g}"
        if not self.question:
            self.context.progress(f"{message or count}\n")

    async def ask(self, text: str, schema: dict[str, Any] | None) -> "types.ElicitResult":
        question = ServerQuestion(text, schema, asyncio.get_running_loop().create_future())
        self._questions.append(question)
        self.has_asked = True
        self._restart_clock()
        self._news.set()
        try:
            return await question.reply
        finally:
            self._questions.remove(question)
            self._restart_clock()

    def abandon(self) -> None:
        """Nobody wants the result. A server that waits for an answer is told no."""
        from mcp import types

        if question := self.question:
            question.reply.set_result(types.ElicitResult(action="decline"))
            self.task.get_loop().call_later(_SORTING_SECONDS, self.task.cancel)
        else:
            self.task.cancel()

    def _restart_clock(self) -> None:
        if self._deadline and not self._deadline.expired():
            seconds = KEPT_SECONDS if self.question else self._seconds
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)


class Calls:
    """The calls on one connection. It finds the one to which a question belongs."""

    def __init__(self) -> None:
        self._running: list[ServerCall] = []

    @contextlib.contextmanager
    def running(self, call: ServerCall) -> Iterator[None]:
        self._running.append(call)
        token = _current.set(call)
        try:
            yield
        finally:
            _current.reset(token)
            self._running.remove(call)

    async def on_question(
        self, context: Any, params: "types.ElicitRequestParams"
    ) -> "types.ElicitResult":
        from mcp import types

        if (call := await self._asker()) is None:
            return types.ElicitResult(action="cancel")
        if isinstance(params, types.ElicitRequestURLParams):
            return await call.ask(f"{params.message}\nOpen {params.url} and then say yes.", None)
        return await call.ask(params.message, params.requested_schema)

    async def _asker(self) -> ServerCall | None:
        """Over stdio, older revisions do not say which call asks. No other session may see it."""
        if (call := _current.get()) in self._running:
            return call
        end = time.monotonic() + _SORTING_SECONDS
        candidates = self._running.copy()
        while candidates := [call for call in candidates if call in self._running]:
            working = [call for call in candidates if not call.question] or candidates
            if len({call.context.session_id for call in working}) == 1:
                return working[0]
            if time.monotonic() > end:
                break
            await asyncio.sleep(0.05)
        return None
