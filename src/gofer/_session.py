"""A session: one conversation with an agent, kept as a log in a store."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, overload

from gofer import events as ev
from gofer._core import inputs
from gofer._core.additions import Additions
from gofer._core.codec import storable
from gofer._core.direct_replies import final_result
from gofer._core.driver import Driver, holding
from gofer._core.fork import fork_log, rewind_log
from gofer._core.handle import Handle
from gofer._core.host import Host, open_deps
from gofer._core.journal import Journal
from gofer._core.options import Hook, HookName, RunOptions, StoreLike, ToolLike
from gofer._core.result import Output, Result
from gofer._core.run import Run
from gofer._core.session_driver import SessionDriver
from gofer._core.state import State, last_start
from gofer._core.store_cleanup import forget_undo
from gofer._core.subscribers import Feed, Listener
from gofer._run_setup import agents_of, new_work, output_type, typed_output, workflow_input
from gofer._util.subclasses import replaceable_property
from gofer._util.threads import in_thread, wait_for
from gofer._util.validate import expect, names_its_keywords
from gofer.errors import Denied, SessionNotFound, UsageError
from gofer.events import Event
from gofer.messages import Input, Message
from gofer.stores import open_store

if TYPE_CHECKING:
    from typing_extensions import TypeForm

    from gofer._agent import Agent
    from gofer._core.workflow import Workflow
    from gofer.extensions._grants import Grant

T = TypeVar("T")
L = TypeVar("L", bound=Listener)
Task = Input | Mapping[str, Any] | float  # a message, or a workflow's arguments
MAX_ID_LENGTH = 512
_FOR_THE_AGENT = 'It belongs to the agent: Session(Agent(%s), id="...", store="...").'
_HINTS = {
    "session_id": 'Did you mean "id"?',
    "model": _FOR_THE_AGENT % 'model="..."',
    "tools": _FOR_THE_AGENT % "tools=[...]",
    "instructions": _FOR_THE_AGENT % 'instructions="..."',
    **dict.fromkeys(("max_iterations", "max_turns"), _FOR_THE_AGENT % "max_turns=10"),
}
_RUN_HINTS = {
    **dict.fromkeys(("deps", "context"), "Give deps=... to Session, or to Agent.run."),
    **dict.fromkeys(("history", "message_history"), "Give history=... to Session or Agent.run."),
    **dict.fromkeys(("session", "thread_id"), "Use Session(agent, id, store).run(...)."),
    **dict.fromkeys(("output_type", "result_type", "response_format"), 'Did you mean "output"?'),
    "usage_limits": "Give budget=... and max_turns=... to Agent.",
}


class Session(Handle, Generic[Output]):
    """A conversation with an agent, or the runs of a workflow, kept as a log in a store.

        session = Session(agent, "ticket-7", "sqlite:///sessions.db")
        result = await session.run("Refund order 7.")

    It is a new session, or the one with this id in the store. Nothing is read until it is used.

    Args:
        agent: An agent or a workflow. With None, the session can be read, answered and signalled.
        id: Its name in the store; a random one by default.
        store: A URL such as "sqlite:///sessions.db", or a `Store`; memory by default.
        user: Whose it is. Another user's session is not found.
        meta: JSON data that is kept in the first event, and that listings can filter by.
        deps: What tools, hooks and instructions get as `context.deps`. It is never stored.
        history: For a new session, the conversation so far: `Message`s or OpenAI-style dicts.
        parent: For a sub-agent's session, the run that calls it. Its policy and budget bind.
    """

    @names_its_keywords("Session", _HINTS)
    def __init__(
        self,
        agent: "Agent[Output] | Workflow[..., Output] | None",
        id: str | None = None,
        store: StoreLike | None = None,
        *,
        user: str | None = None,
        meta: dict[str, Any] | None = None,
        deps: Any = None,
        history: Iterable[Message | Mapping[str, Any]] | None = None,
        parent: Run | None = None,
    ) -> None:
        from gofer._agent import as_agent, resolve_tool

        self._agent: Agent[Output] | None = None if agent is None else as_agent(agent, "Session")
        if parent is not None:
            store, user, deps = parent.store, parent.user, parent.deps if deps is None else deps
        expect(user, str | None, "user", "a string")
        if id is not None and not (
            isinstance(id, str) and 0 < len(id) <= MAX_ID_LENGTH and id.isprintable()
        ):
            raise UsageError(f"A session's id is 1 to {MAX_ID_LENGTH} printable characters.")
        self.id = id or os.urandom(8).hex()
        self.store = open_store(store)
        name = self._agent.name if self._agent else ""
        above = parent.session_id if parent else None
        opening = ev.SessionStarted(ev.FORMAT, name, user, above, meta=meta or {})
        if meta:
            expect(meta, dict, "meta", "a dict")
            opening.meta = storable(opening).meta
        self._journal = Journal(self.store, self.id, opening, is_new=id is None)
        if history:
            from gofer._core.history import imported

            self._journal.imported = [imported(history)]
        self._parent, self._given_deps = parent, deps
        self._runner_host: Host | None = None  # set by the runner that the session belongs to
        self._drivers: list[Driver] = []
        self._typed: tuple[Any, Any] = None, None
        self._toolbox = Additions(resolve_tool)
        if type(self).on_event is not Session.on_event:
            if "event" in inspect.signature(self.on_event).parameters:
                self._journal.subscribers.add(self.on_event)

    @classmethod
    async def load(
        cls,
        id: str,
        store: StoreLike,
        *,
        agent: "Agent[Output] | Workflow[..., Output] | None" = None,
        user: str | None = None,
        deps: Any = None,
    ) -> Self:
        """Open a session that must exist. Without `agent`, a folder's is loaded again."""
        session = cls(agent, id, store, user=user)
        session._given_deps = deps
        await session._existing()
        return session

    @property
    def agent(self) -> "Agent[Output]":
        """The agent that the session began with. `result.agent` names the one that answered."""
        return self._require_agent()

    @replaceable_property
    def state(self) -> State:
        """The fold over the log, as an extension's `run.state`, as far as it has been read."""
        return self._journal.state

    def _require_agent(self) -> "Agent[Output]":
        if self._agent is None:
            from gofer._project.agents import load_agent

            log, opening = self._journal.state.events, self._journal.opening
            handoff = next((e.seq for e in log if isinstance(e, ev.HandedOff)), None)
            start = last_start(log[:handoff])
            name, loaded = (start.agent, start.loaded) if start.model else (opening.agent, {})
            # A folder of the same name would lack the program's tools, rules and hooks.
            if not name or loaded is None:
                raise UsageError(f'The log of "{self.id}" cannot give its agent. Pass agent=.')
            self._agent = load_agent(name, defaults=None, **loaded)
            object.__setattr__(self._agent, "_loaded", loaded)
        return self._agent

    # Running

    @overload
    async def run(
        self, prompt: Task, *, output: "TypeForm[T]", **options: Unpack[RunOptions]
    ) -> Result[T]: ...
    @overload
    async def run(
        self, prompt: Task, *, output: dict[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result[Output]: ...
    async def run(
        self, prompt: Task, *, output: Any = None, **options: Unpack[RunOptions]
    ) -> Result[Any]:
        """Send a message and work until it is answered, or the run waits or meets a limit.

        A run under way takes the message in. For a workflow, `prompt` is the first parameter's
        value, or a dict of all arguments. `output` is the type or JSON Schema of the answer.
        """
        if prompt is None:
            raise UsageError("run needs a message. To go on without one, call resume().")
        if not self._journal.state.handoffs:
            self.agent._require_model()  # fail before anything is stored
        return await self._work(prompt, output, False, options)

    @overload
    def run_sync(
        self,
        prompt: Task,
        *,
        output: "TypeForm[T]",
        inline_tools: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result[T]: ...
    @overload
    def run_sync(
        self,
        prompt: Task,
        *,
        output: dict[str, Any] | None = None,
        inline_tools: bool = False,
        **options: Unpack[RunOptions],
    ) -> Result[Output]: ...
    def run_sync(self, prompt: Task, *, inline_tools: bool = False, **options: Any) -> Result[Any]:
        """`run`, from blocking code.

        With `inline_tools`, sync tools and hooks run on this thread, one at a time, so that they
        share its database transaction.
        """
        result: Result[Any] = wait_for(self.run(prompt, **options), inline=inline_tools)
        return result

    @overload
    async def resume(
        self,
        *,
        retry: bool = True,
        output: "TypeForm[T]",
        on_event: Listener | None = None,
        event_sink: Listener | None = None,
    ) -> Result[T]: ...
    @overload
    async def resume(
        self,
        *,
        retry: bool = True,
        output: dict[str, Any] | None = None,
        on_event: Listener | None = None,
        event_sink: Listener | None = None,
    ) -> Result[Output]: ...
    async def resume(
        self,
        *,
        retry: bool = True,
        output: Any = None,
        on_event: Listener | None = None,
        event_sink: Listener | None = None,
    ) -> Result[Any]:
        """Do what is due after an answer, a signal, a timer or a crash, background calls included.

        With `retry`, also continue a run that failed, was cancelled or reached a limit.
        """
        options = RunOptions(on_event=on_event, event_sink=event_sink)
        return await self._work(None, output, retry, options)

    async def stream(
        self,
        prompt: Task | None = None,
        *,
        output: Any = None,
        retry: bool = True,
        **options: Unpack[RunOptions],
    ) -> AsyncIterator[Event]:
        """Run the prompt and yield its events and deltas. With no prompt, resume the session.

        Leaving the loop early cancels the run. A workflow only stops, until it is resumed.
        """
        feed = Feed()
        subscription = self._journal.subscribers.add(feed.put)
        given: dict[str, Any] = {**options, "output": output}
        given = {key: value for key, value in given.items() if value is not None}
        work = self.resume(retry=retry, **given) if prompt is None else self.run(prompt, **given)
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

    async def send(
        self, prompt: Task, *, key: str | None = None, by: str | None = None, preface: str = ""
    ) -> bool:
        """Store a message without running; False if `key` was seen before.

        The model reads `preface`, such as the time, on a line before the message. It is no part
        of the message's text, so titles, guardrails and workflows do not see it.
        """
        return await self._append_message(prompt, key, by, None, preface) is not None

    def suspend(self) -> bool:
        """For a shutdown, stop as a crash would: the run raises `GoferError` and stays due."""
        for driver in self._drivers:
            self._journal.soon(driver.suspend)
        return bool(self._drivers)

    async def compact(self) -> bool:
        """Shorten the model's history now. Returns False if there was nothing to shorten."""
        from gofer.extensions._compactor import compact_now

        await self._existing()
        async with holding(self._journal) as held:
            if not held or self._journal.state.status == "running" or self._journal.state.calls:
                raise UsageError(f'"{self.id}" is at work. Compact it once it has answered.')
            if self._runner_host:
                self._runner_host.check_guards(self)
            async with self._open_deps() as deps:
                return await compact_now(new_work(self, None, deps).run)

    async def _append_message(
        self,
        prompt: Any,
        key: str | None,
        by: str | None,
        schema: dict[str, Any] | None,
        preface: str = "",
    ) -> ev.UserMessage | None:
        arguments = None
        if workflow := self._agent._workflow_tool if self._agent else None:
            prompt, arguments = workflow_input(workflow, prompt)
        if self._runner_host:
            self._runner_host.before_send(self)
        return await inputs.send(self._journal, prompt, key, by, schema, arguments, preface)

    async def _work(
        self, prompt: Task | None, output: Any, retry: bool, options: RunOptions
    ) -> Result[Any]:
        if options and (unknown := options.keys() - RunOptions.__annotations__.keys()):
            raise _no_such_option(min(unknown))
        subscribers, subscriptions = self._journal.subscribers, []
        try:
            if (on_event := options.get("on_event")) is not None:
                subscriptions.append(subscribers.add(on_event))
            if (sink := options.get("event_sink")) is not None:
                subscriptions.append(subscribers.add(sink, ev.ToolStarted, ev.ToolEnded))
            schema = None if output is None else typed_output(output).schema
            if output is not None:
                self._typed = schema, output
            if prompt is None:
                await self._existing()
                await self._drive(output, retry, None)
                return self._read_result(output)
            key = options.get("key")
            if sent := await self._append_message(prompt, key, options.get("by"), schema):
                await self._drive(output, retry, sent)
                return self._read_result(output, sent.seq)
            return await self._answer_again(str(key), output)
        finally:
            await subscribers.settle()
            subscribers.remove(*subscriptions)

    async def _answer_again(self, key: str, output: Any) -> Result[Any]:
        """A repeated message gets the answer to the first, whatever has been said since."""
        await self._journal.refresh()
        state, end = self._journal.state, None
        position = state.message_keys[key]
        for event in state.events[position:]:
            if isinstance(event, ev.RunEnded):
                end = event
            elif end and isinstance(event, ev.UserMessage):
                return self._read_result(output, position, State(state.events[: end.seq]))
        await self._drive(output, state.status == "failed", None)
        return self._read_result(output, position)

    def _drive(self, output: Any, retry: bool, message: ev.UserMessage | None) -> Awaitable[None]:
        """A plain `def`, which spares each run a coroutine."""
        journal, state = self._journal, self._journal.state
        if (parent := journal.opening.parent) and not self._parent:
            raise UsageError(f'"{self.id}" serves a sub-agent. Go on with its parent, "{parent}".')
        driver = SessionDriver(
            journal,
            self._open_deps,
            partial(new_work, self, output),
            self._drivers,
            self._runner_host.plan_retry if self._runner_host else None,
            self._runner_host.wait_for_holder if self._runner_host else None,
        )
        if message and (state.open.background or self._may_use_background()):
            return driver.drive_until_answered(retry, message)
        return driver.drive(retry, message)

    def _may_use_background(self) -> bool:
        tools = (*self.agent._toolbox.tools.values(), *self._toolbox.tools.values())
        return bool(self.agent._given_handoffs) or any(tool.runs_in_background for tool in tools)

    def _read_result(
        self, output: Any = None, message: int = 0, state: State | None = None
    ) -> Result[Any]:
        state = state or self._journal.state
        for checked in state.all(ev.InputChecked):
            if checked.of == message and checked.message is None:
                raise Denied(checked.reason)
        if output is None and state.ended and state.ended.output is not None:
            agent = agents_of(self, state)[-1]
            output = output_type(self, agent, state)
            if output is None and (end := final_result(state)):
                tool = agent._workflow_tool or (agent._toolbox.tools | self._toolbox.tools).get(
                    end.name
                )
                output = tool.returned_type if tool else None
        return Result(self, state, output)

    def _open_deps(self) -> contextlib.AbstractAsyncContextManager[Any]:
        self._require_agent()
        if self._runner_host and self._runner_host.make_deps:
            return open_deps(self._runner_host.make_deps, self)
        return contextlib.nullcontext(self._given_deps)

    def _is_plain(self) -> bool:
        """Whether its agent's folder alone could make this session's runs again."""
        added = self._toolbox
        return type(self) is Session and not (added.context or added.tools or added.extensions)

    async def grants(self) -> "list[Grant]":
        """What answers of "always" allow for the rest of this session."""
        from gofer.extensions._grants import grants_in

        return grants_in(await self.events())

    async def revoke(self, rule: str, *, by: str | None = None) -> bool:
        """Take a grant back, by its `rule`; False if there is no such grant."""
        if found := any(grant.rule == rule for grant in await self.grants()):
            await self.emit(ev.GrantRevoked(rule, by))
        return found

    # Time travel

    async def fork(self, at: int | None = None, *, id: str | None = None) -> "Session[Output]":
        """A new session with this one's events up to position `at`. It runs when told to."""
        await self._existing()
        fork = Session(self._agent, id or os.urandom(8).hex(), self.store, deps=self._given_deps)
        fork._toolbox, fork._runner_host = self._toolbox.copy(), self._runner_host
        await fork_log(self._journal, fork.id, at)
        await fork._existing()
        if self._runner_host:
            self._runner_host.keep(fork)
            await fork._journal.flush()
        return fork

    async def rewind(self, to: int) -> None:
        """Take the conversation back to just after event `to`. The log keeps everything."""
        await self._existing()
        await rewind_log(self._journal, to)

    async def delete(self) -> None:
        """Erase the session and its sub-agents' sessions."""
        from gofer._sandbox import end_session

        with contextlib.suppress(SessionNotFound):
            await self.cancel()
        await self._existing()
        await self.store.delete(self.id)
        await in_thread(forget_undo, self.id)
        await in_thread(end_session, self.id)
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
        """Add an event to the log as it is. Await it to know that it is stored."""
        return self._journal.emit(event)

    def add_hook(self, name: HookName, hook: Hook) -> None:
        """Add a hook for the runs of this object, beside the agent's own."""
        from gofer.extensions._hooks import Hooks

        self._toolbox.add_hook(name, hook, Hooks({name: hook}))
        if self._runner_host:
            self._runner_host.keep(self)

    def add_system_context(self, text: str) -> None:
        """Add a paragraph to the system prompt for the runs of this object."""
        expect(text, str, "System context", "a string")
        self._toolbox.add_context(text)
        if self._runner_host:
            self._runner_host.keep(self)

    def register_tools(self, *tools: ToolLike) -> None:
        """Add whatever `Agent(tools=...)` takes, extensions included."""
        self._toolbox.add(tools)
        if self._runner_host:
            self._runner_host.keep(self)

    def __repr__(self) -> str:
        return f"<Session {self.id}>"


def _no_such_option(name: str) -> UsageError:
    from gofer._agent import Agent

    if name in Agent.__dataclass_fields__:
        fix = f"It belongs to the agent: agent.replace({name}=...)."
    else:
        fix = _RUN_HINTS.get(name, "A model's options go to Agent(options={...}).")
    return UsageError(f'run has no option "{name}". {fix}')


def state_of(session: Session[Any]) -> State:
    """`session.state`, for a host: it may be given a subclass that has a `state` of its own."""
    return session._journal.state
