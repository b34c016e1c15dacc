"""A session: one conversation with an agent, kept as a log in a store."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

from gofer import events as ev
from gofer._config.settings import settings
from gofer._core import inputs
from gofer._core.codec import storable
from gofer._core.driver import Driver, holding, wait_for_holder
from gofer._core.extension import Extension
from gofer._core.fork import fork_log, rewind_log
from gofer._core.handle import Handle
from gofer._core.journal import Journal
from gofer._core.poller import Watching
from gofer._core.result import Output, Result
from gofer._core.run import Run
from gofer._core.state import last_start
from gofer._core.subscribers import Feed, Listener
from gofer._core.toolbox import Toolbox
from gofer._util.threads import in_thread, run_sync
from gofer._util.validate import expect, names_its_keywords
from gofer.errors import GoferError, SessionNotFound, StoreError, UsageError
from gofer.events import Event
from gofer.messages import Input
from gofer.stores import open_store

if TYPE_CHECKING:
    from gofer._agent import Agent
    from gofer.extensions._output import TypedOutput

T = TypeVar("T")
L = TypeVar("L", bound=Listener)
MAX_ID_LENGTH = 512


class RunOptions(TypedDict, total=False):
    on_event: Listener | None  # every event of this run
    event_sink: Listener | None  # only the starts and ends of its tool calls
    key: str | None  # a second message with this key is dropped
    by: str | None  # who wrote the message


class Session(Handle, Generic[Output]):
    """A new session, or the one with this id in the store. Nothing is read until it is used.

    With `user` given, another user's session is not found. `meta` is kept in the first event.
    """

    @names_its_keywords("Session", {"session_id": 'Did you mean "id"?'})
    def __init__(
        self,
        agent: "Agent[Output] | None",
        id: str | None = None,
        store: Any = None,
        *,
        user: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> None:
        from gofer._agent import Agent, resolve_tool

        if agent is not None and not isinstance(agent, Agent):
            raise UsageError(f"Session takes an Agent first, not {agent!r:.80}. See Agent.load.")
        expect(user, str | None, "user", "a string")
        if id is not None and not (
            isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()
        ):
            raise UsageError(f"A session's id is 1 to {MAX_ID_LENGTH} printable characters.")
        self.id = id or os.urandom(8).hex()
        self.store = open_store(store)
        opening = ev.SessionStarted(ev.FORMAT, agent.name if agent else "", user, meta=meta or {})
        if meta:
            expect(meta, dict, "meta", "a dict")
            opening.meta = storable(opening).meta
        self._agent = agent
        self._parent: Run | None = None
        self._journal = Journal(self.store, self.id, opening, is_new=id is None)
        self._driver: Driver | None = None
        self._context: list[str] = []
        self._typed: tuple[Any, Any] = None, None
        self._toolbox = Toolbox(resolve_tool)
        if type(self).on_event is not Session.on_event:
            if "event" in inspect.signature(self.on_event).parameters:
                self._journal.subscribers.add(self.on_event)

    @classmethod
    async def load(
        cls, id: str, store: Any, *, agent: "Agent[Output] | None" = None, user: str | None = None
    ) -> Self:
        """Open a session that must exist. Without `agent`, a folder's is loaded again."""
        session = cls(agent, id, store, user=user)
        await session._existing()
        return session

    @classmethod
    def _below(cls, parent: Run, agent: "Agent[Output]", id: str, meta: dict[str, Any]) -> Self:
        """The session of a sub-agent of `parent`."""
        session = cls(agent, id, parent.store, user=parent.user, meta=meta)
        session._parent, session._journal.opening.parent = parent, parent.session_id
        return session

    @property
    def agent(self) -> "Agent[Output]":
        if self._agent is None:
            start, opening = last_start(self._journal.state.events), self._journal.opening
            name, loaded = (start.agent, start.loaded) if start.model else (opening.agent, {})
            # A folder of the same name would lack the program's tools, rules and hooks.
            if not name or loaded is None:
                raise UsageError(f'The log of "{self.id}" cannot give its agent. Pass agent=.')
            from gofer._project.agents import load_agent

            self._agent = load_agent(name, defaults=None, **loaded)
            object.__setattr__(self._agent, "_loaded", loaded)
        return self._agent

    # Running

    @overload
    async def run(
        self, prompt: Input, *, output: type[T], **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Input, *, output: dict[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]: ...
    async def run(
        self, prompt: Input, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Result[Any]:
        """Send a message and work until it is answered. A run under way takes it in."""
        if prompt is None:
            raise UsageError("run needs a message. To go on without one, call resume().")
        self.agent._model  # noqa: B018 (without a model, fail before anything is stored)
        return await self._work(prompt, output, False, options)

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

    async def resume(
        self,
        *,
        retry: bool = True,
        output: Any = None,
        on_event: Listener | None = None,
        event_sink: Listener | None = None,
    ) -> Result[Output]:
        """Do what is due, after an answer or a crash.

        With `retry`, also go on after a limit, a failure or a cancel; hosts pass False.
        """
        options = RunOptions(on_event=on_event, event_sink=event_sink)
        return await self._work(None, output, retry, options)

    async def stream(self, prompt: Input | None = None, **options: Any) -> AsyncIterator[Event]:
        """`run`, or `resume` without a prompt, as events. Leaving early cancels the run."""
        feed = Feed()
        subscription = self._journal.subscribers.add(feed.put)
        options = {key: value for key, value in options.items() if value is not None}
        work = self.resume(**options) if prompt is None else self.run(prompt, **options)
        task = asyncio.ensure_future(work)
        task.add_done_callback(feed.wake)
        try:
            events = feed.events
            while events or not task.done():
                if not events:
                    await feed.wait()
                while events:
                    yield events.popleft()
            task.result()
        finally:
            self._journal.subscribers.remove(subscription)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    def suspend(self) -> bool:
        """For a shutdown, stop as a crash would: the run raises `GoferError` and stays due."""
        if self._driver:
            self._journal.soon(self._driver.suspend)
        return self._driver is not None

    async def _work(
        self, prompt: Input | None, output: Any, retry: bool, options: RunOptions
    ) -> Result[Any]:
        for key in options.keys() - RunOptions.__annotations__.keys():
            raise UsageError(f'run has no option "{key}". Model options go in Agent(options=...).')
        subscribers, subscriptions = self._journal.subscribers, []
        try:
            if (on_event := options.get("on_event")) is not None:
                subscriptions.append(subscribers.add(on_event))
            if (sink := options.get("event_sink")) is not None:
                subscriptions.append(subscribers.add(sink, ev.ToolStarted, ev.ToolEnded))
            schema = None if output is None else _typed_output(output).schema
            if prompt is None:
                await self._existing()
            elif not await inputs.send(
                self._journal, prompt, options.get("key"), options.get("by"), schema
            ):
                await self._journal.refresh()
            if output is None:
                output = self._output_due()
            else:
                self._typed = schema, output
            await self._drive(output, retry)
            return Result(self.id, self._journal.state, output)
        finally:
            await subscribers.settle()
            for subscription in subscriptions:
                subscribers.remove(subscription)

    def _output_due(self) -> Any:
        """The log has only the schema that a message asked for; this object may know its type."""
        if (schema := self._journal.state._output) is None:
            return self.agent.output
        return self._typed[1] if self._typed[0] == schema else schema

    async def _drive(self, output: Any, retry: bool) -> None:
        journal, state = self._journal, self._journal.state
        if (parent := journal.opening.parent) and not self._parent:
            raise UsageError(f'"{self.id}" serves a sub-agent. Go on with its parent, "{parent}".')
        stopped = state.ended if retry and state.status != "waiting" and state.unfinished else None

        def due() -> bool:
            return state.status == "running" or (stopped is not None and state.ended is stopped)

        with Watching(journal):
            while due():
                async with holding(journal) as held:
                    if held and due():
                        await self._run_once(output)
                        return
                if not held:
                    await wait_for_holder(journal)

    async def _run_once(self, output: Any) -> None:
        self.agent  # noqa: B018 (that this process lacks the agent is no failure of the session)
        try:
            self._driver = driver = Driver(self._new_run(output))
        except GoferError as error:
            if not isinstance(error, StoreError):  # whoever follows the session learns why
                await self._journal.append([ev.RunEnded("failed", str(error))])
            raise
        try:
            await driver.drive()
        finally:
            self._driver = None
        if driver.run._ended is None:
            raise GoferError(f'"{self.id}" was suspended. Resume it to go on.')

    def _new_run(self, output: Any) -> Run:
        agent, above, defaults = self.agent, self._parent, settings()
        extensions: list[Extension] = [*self._toolbox.extensions, *agent._extensions]
        if output is not None:
            extensions.append(_typed_output(output))
        workspace = Path(agent.workspace).expanduser().resolve() if agent.workspace else None
        parallel = agent.parallel_tools
        run = Run(
            self._journal,
            agent,
            agent._model,
            workspace=workspace or (above.workspace if above else Path.cwd()),
            max_turns=agent.max_turns or defaults.default_max_turns,
            parallel_tools=defaults.parallel_tool_execution if parallel is None else parallel,
            extensions=extensions,
            parent=above,
        )
        run.tools = agent._toolbox.tools | self._toolbox.tools
        if not (self._context or self._toolbox.tools or self._toolbox.extensions):
            run._loaded = agent._loaded if type(self) is Session else None
        for text in self._context:
            run.add_system_context(text)
        return run

    # Time travel

    async def fork(self, at: int | None = None, *, id: str | None = None) -> "Session[Output]":
        """A new session with this one's events up to position `at`. It runs when told to."""
        await self._existing()
        fork = Session(self._agent, id or os.urandom(8).hex(), self.store)
        fork._context, fork._toolbox = self._context.copy(), self._toolbox.copy()
        await fork_log(self._journal, fork.id, at)
        await fork._existing()
        return fork

    async def rewind(self, to: int) -> None:
        """Take the conversation back to just after event `to`. The log keeps everything."""
        await self._existing()
        await rewind_log(self._journal, to)

    async def delete(self) -> None:
        """Erase the session and its sub-agents' sessions."""
        with contextlib.suppress(SessionNotFound):
            await self.cancel()
        await self._existing()
        await self.store.delete(self.id)
        from gofer.tools._snapshots import forget

        await in_thread(forget, self.id)
        old = self._journal
        self._journal = Journal(self.store, self.id, old.opening, is_new=False)
        self._journal.subscribers = old.subscribers

    # Extending; what is added applies from the next run on

    def on_event(self, listener: L, *kinds: type[Event]) -> L:
        """Call `listener`, sync or async, with each new event, or each of these classes.

        A subclass may instead define `on_event(self, event)`, which then is the listener.
        """
        self._journal.subscribers.add(listener, *kinds)
        return listener

    def emit(self, event: Event) -> Awaitable[None]:
        """Add an event of your own to the log. Await it to know that it is stored."""
        return self._journal.emit(event)

    def add_hook(self, name: str, hook: Callable[..., Any]) -> None:
        """`name` is before_tool, after_tool, before_llm or after_llm."""
        from gofer.extensions._hooks import Hooks

        self._toolbox.add(Hooks({name: hook}))

    def add_system_context(self, text: str) -> None:
        expect(text, str, "System context", "a string")
        if text not in self._context:
            self._context.append(text)

    def register_tools(self, *tools: Any) -> None:
        """Add whatever `Agent(tools=...)` takes, extensions included."""
        self._toolbox.add(tools)

    def __repr__(self) -> str:
        return f"<Session {self.id}>"


def _typed_output(kind: Any) -> "TypedOutput":
    from gofer.extensions._output import TypedOutput

    return TypedOutput(kind)
