"""A session as a chat front end drives it, whatever the protocol.

A client sends its whole copy of the conversation with each request. Only two things in it count:
messages that the log lacks, and answers to questions that the log shows to be open.
"""

import contextlib
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gofer import Event, Media, Pending, Session
from gofer import events as ev
from gofer._core.codec import dumps
from gofer._core.state import without_rewound
from gofer._session import state_of
from gofer._util import clock
from gofer.errors import SessionNotFound, UsageError
from gofer.extensions._client_tools import question_id
from gofer.messages import ToolCall
from gofer.server._backend import Visit
from gofer.server._wire import Refusal

MAX_CLIENT_TOOLS = 128
PATIENCE_SECONDS = 120.0  # a response stays open for a retry or a timer that is due this soon
KEEP_ALIVE = b": still here\n\n"


class ClientTool(Struct):
    """A tool that the client runs."""

    name: str = ""
    description: str = ""
    parameters: dict[str, Any] | None = None


class _ObjectSchema(Struct):
    type: Literal["object"] = "object"
    properties: dict[str, dict[str, Any] | bool] = {}
    required: list[str] = []


class Question(Struct):
    """An open question, with the model's call that it holds up."""

    pending: Pending
    call: ToolCall
    for_client_tool: bool
    is_first: bool  # it is that call's own approval, or the first thing that the call asks


class ClientAnswer(Struct):
    """`value` is the input, or with `accepted` False the reason for the refusal."""

    question: Question
    accepted: bool
    value: Any = ""
    arguments: dict[str, Any] | None = None


class Chat:
    """One request's way to the session that a chat's id names."""

    def __init__(self, visit: Visit, agent: str, id: str, session: Session[Any] | None) -> None:
        self.visit, self.agent, self.id = visit, agent, id
        self.session = session  # None until the chat's first message

    @classmethod
    async def open(cls, visit: Visit, agent: str, id: str) -> "Chat":
        visit.known_agent(agent)
        if not (id.isprintable() and await visit.runner.store.heads([id])):
            return cls(visit, agent, id, None)
        session = await visit.open(id)
        if (owner := (await visit.backend.digest(session)).opening.agent) != agent:
            raise Refusal(409, f'The chat "{id}" belongs to the agent "{owner}". Use another id.')
        return cls(visit, agent, id, session)

    # Reading

    @property
    def position(self) -> int:
        return state_of(self.session).seq if self.session else 0

    def log(self) -> list[Event]:
        """The events that stand, with users' messages as the guardrails left them."""
        events = without_rewound(state_of(self.session).events) if self.session else []
        checked = {e.of: e.message for e in events if isinstance(e, ev.InputChecked) and e.message}
        return [
            replace(event, message=checked[event.seq])
            if isinstance(event, ev.UserMessage) and event.seq in checked
            else event
            for event in events
        ]

    def said(self) -> dict[str, ev.UserMessage]:
        """The users' messages in order, by the ids under which clients know them."""
        return {message_id(e): e for e in self.log() if isinstance(e, ev.UserMessage)}

    def questions(self) -> list[Question]:
        if self.session is None:
            return []
        state, found = state_of(self.session), []
        calls = state.open.by_id
        askers = {asked.id: call for call in calls.values() for asked in call.questions}
        for pending in state.pending:
            asker = call = askers[pending.id]
            while call.parent:
                call = calls[call.parent]
            id = call.request.id
            is_own = pending.id in (id, f"{id}?", question_id(id))
            asks = [step for step in call.steps.values() if step.request.name == "ask"]
            is_first_ask = pending.kind == "input" and asks == [asker]
            is_first = (is_own or is_first_ask) and not call.background
            found.append(Question(pending, call.request, pending.id == question_id(id), is_first))
        return found

    # Input

    async def writable(self) -> Session[Any]:
        """The session, begun if need be, once it is sure that the user may start a run in it."""
        if self.session is None:
            self.visit.check_room()
            self.session = await self.visit.begin(self.agent, id=self.id)
            return self.session
        session = await self.visit.open_to_run("write", self.id)
        if await session.status() != "running":
            self.visit.check_room()
        return session

    async def send(
        self, id: str, parts: Sequence[str | Media], tools: Sequence[ClientTool] | None
    ) -> None:
        """Store a message. If the log has one with this id, go back to before it first."""
        if not parts:
            raise UsageError("The message is empty. Give it some text or a file.")
        if not id.isprintable():
            raise UsageError("A message's id must be printable characters.")
        session = await self.writable()
        if earlier := self.said().get(id):
            await self._rewind(session, earlier.seq - 1)
        await self._offer(session, tools)
        # Keys outlive a rewind.
        was_rewound = state_of(session).has_key(id) and id not in self.said()
        key = f"{id}\n{state_of(session).seq}" if was_rewound else id
        await session.send(parts, key=key, by=self.visit.user)
        await self.visit.start(session)

    async def answer(
        self, answers: Sequence[ClientAnswer], tools: Sequence[ClientTool] | None
    ) -> None:
        """Running a tool of their own is part of a user's writing. All else needs "answer"."""
        only_own = all(answer.question.for_client_tool for answer in answers)
        session = await self.visit.open_to_run("write" if only_own else "answer", self.id)
        if any(answer.question.for_client_tool for answer in answers):
            await self._offer(await self.visit.open_to_run("write", self.id), tools)
        try:
            for answer in answers:
                await _store(session, answer, self.visit.user)
        finally:
            await self.visit.start(session)

    async def retry(self) -> None:
        """Go on after a failure, a limit or a cancel. What has run does not run again."""
        state = state_of(self.session) if self.session else None
        if state and state.status in ("failed", "limit", "cancelled") and state.unfinished:
            session = await self.writable()
            await session.emit(ev.RunStarted(self.agent))
            await self.visit.start(session)

    async def regenerate(self) -> None:
        """Ask the model for its last answer again, and keep the tool calls that led to it."""
        session = await self.writable()
        state = state_of(session)
        if state.status in ("done", "limit", "cancelled") and not state.unfinished:
            asked = state.all(ev.UserMessage)
            if state.reply and asked and state.reply.seq > asked[-1].seq:
                await self._rewind(session, state.reply.seq - 1)
        await self.retry()

    async def _rewind(self, session: Session[Any], to: int) -> None:
        if await session.cancel(by=self.visit.user):
            await self.visit.wait(session)
        try:
            await session.rewind(to)
        except UsageError as error:
            raise Refusal(409, str(error)) from None

    async def _offer(self, session: Session[Any], tools: Sequence[ClientTool] | None) -> None:
        """A tool keeps its place and its words for good, so that the prompt's cache holds."""
        if tools is None:
            return
        before = [ev.ClientToolsOffered({}), *state_of(session).all(ev.ClientToolsOffered)][-1]
        known = dict(before.tools)
        for tool in tools:
            schema = {"type": "object", "properties": {}, **(tool.parameters or {})}
            if tool.name not in known or known[tool.name]["input_schema"] != schema:
                known[tool.name] = {"description": tool.description, "input_schema": schema}
        if len(known) > MAX_CLIENT_TOOLS:
            raise UsageError(f"A chat can have {MAX_CLIENT_TOOLS} client tools. Begin a new one.")
        absent = tuple(sorted(known.keys() - {tool.name for tool in tools}))
        if (known, absent) != (before.tools, before.absent):
            await session.emit(ev.ClientToolsOffered(known, absent))


def check_tools(tools: Sequence[ClientTool]) -> None:
    """Refuse what a vendor would refuse, since the session would keep it for good."""
    if len(tools) > MAX_CLIENT_TOOLS:
        raise UsageError(f"A chat can have {MAX_CLIENT_TOOLS} client tools, not {len(tools)}.")
    for tool in tools:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool.name):
            raise UsageError(
                f'"{tool.name[:80]}" cannot name a tool. Use 1 to 64 letters, digits, _ and -.'
            )
        try:
            msgspec.convert(tool.parameters or {}, _ObjectSchema)
        except msgspec.ValidationError as error:
            problem = f"The parameters of {tool.name} must be the JSON Schema of an object"
            raise UsageError(f"{problem}: {error!s:.200}.") from None


async def _store(session: Session[Any], answer: ClientAnswer, by: str | None) -> None:
    asked, value = answer.question.pending, answer.value
    text = value if isinstance(value, str) else dumps(value).decode()
    if not answer.accepted:
        await session.reject(asked.id, text, by=by)
    elif asked.kind == "approval":
        await session.approve(asked.id, arguments=answer.arguments, by=by)
    else:
        await session.answer(asked.id, text, by=by)


def message_id(event: ev.UserMessage) -> str:
    return event.key.partition("\n")[0] if event.key else f"user-{event.seq}"


async def follow(
    visit: Visit, session: Session[Any], after: int
) -> AsyncGenerator[list[Event], None]:
    """Batches of events until the session rests, through retries and timers that are due soon."""
    while True:
        async with contextlib.aclosing(visit.until_rest(session, after)) as batches:
            async for batch in batches:
                after = max([after, *(event.seq for event in batch)])
                yield batch
        if not _goes_on_soon(session, after):
            return
        relay = visit.backend.relay(session)
        async with contextlib.aclosing(relay.read(session, after)) as batches:
            async for batch in batches:
                if any(event.seq for event in batch):
                    break
                yield []
            else:
                if visit.backend.closed:
                    raise Refusal(503, f'The server is stopping. "{session.id}" will go on.')
                raise SessionNotFound(f'The session "{session.id}" has been deleted.')


def _goes_on_soon(session: Session[Any], seen: int) -> bool:
    state = state_of(session)
    if state.seq > seen:
        return True
    # A call that has just moved to the background may be about to ask for approval.
    has_begun = (call.started or call.wait for call in state.open.background.values())
    if state.status == "running" and not all(has_begun):
        return True
    if state.wakes_at is None or state.wakes_at > clock.now() + PATIENCE_SECONDS:
        return False
    if state.status == "waiting":
        return bool(state.calls) and not state.pending
    return state.ended is not None and state.ended.until is not None  # a retry


def problem_of(end: ev.RunEnded) -> str:
    """Why a run that failed or met a limit has no answer."""
    if end.status == "failed" and end.until is not None:
        seconds = max(0, round(end.until - clock.now()))
        return f"{end.reason} The run will be tried again in {seconds} seconds."
    return end.reason


def notice_of(event: Event) -> tuple[str, dict[str, Any]] | None:
    """News for which neither protocol has an event of its own: a name and its data."""
    match event:
        case ev.HandedOff():
            return "handoff", {"from": event.source, "to": event.agent}
        case ev.ModelRetrying():
            return "retry", {"reason": event.reason, "seconds": event.seconds}
        case ev.RunEnded(status="failed", until=float(until)) if until > clock.now():
            return "retry", {"reason": event.reason, "seconds": until - clock.now()}
    return None


def frames(items: Sequence[Mapping[str, Any]]) -> bytes:
    """Server-sent events, or with none a comment that keeps proxies from hanging up."""
    return b"".join([b"data: %s\n\n" % dumps(item) for item in items]) or KEEP_ALIVE
