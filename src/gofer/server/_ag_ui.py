"""AG-UI, the protocol of CopilotKit: what a request asks of a session."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any

from msgspec import Meta, Struct
from starlette.responses import Response

from gofer import GoferError, Media
from gofer import events as ev
from gofer._secrets import mask
from gofer._session import state_of
from gofer.errors import UsageError
from gofer.messages import Text
from gofer.server._ag_ui_events import CONTEXT_HEADING, AgUiTranslator, Copy
from gofer.server._attachments import File, message_parts
from gofer.server._backend import Endpoint, Visit
from gofer.server._bodies import Short
from gofer.server._chat import Chat, ClientAnswer, ClientTool, Question, check_tools, follow, frames
from gofer.server._wire import EventStream


class AgUiSource(Struct, rename="camel"):
    type: str
    value: str
    mime_type: str | None = None


class AgUiPart(Struct, rename="camel"):
    """Text or a file. `data`, `url` and `filename` are the older form, of type "binary"."""

    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Any = None
    mime_type: str | None = None
    data: str | None = None
    url: str | None = None
    filename: str | None = None


class AgUiMessage(Struct, rename="camel"):
    id: Short
    role: str
    content: str | list[AgUiPart] | dict[str, Any] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class AgUiContext(Struct):
    description: str
    value: str


class AgUiResume(Struct, rename="camel"):
    interrupt_id: str
    status: Annotated[str, Meta(pattern="^(resolved|cancelled)$")]
    payload: Any = None


class RunAgentInput(Struct, rename="camel"):
    """`state` and `forwardedProps` are ignored."""

    thread_id: Short
    run_id: Short
    messages: Annotated[list[AgUiMessage], Meta(max_length=100_000)]
    tools: list[ClientTool] | None = None
    context: list[AgUiContext] | None = None
    resume: list[AgUiResume] | None = None


async def run_ag_ui(visit: Visit, body: RunAgentInput) -> Response:
    """Run an agent for an AG-UI client. The thread's id names the session."""
    return await respond(visit, visit.request.path_params["agent"], body)


async def respond(visit: Visit, agent: str, body: RunAgentInput) -> Response:
    check_tools(body.tools or ())
    chat = await Chat.open(visit, agent, body.thread_id)
    unsent = _unsent(chat, body)
    answers = _answers(chat, body)
    if unsent:  # a new message declines what is open, and needs no right to answer for that
        answers = [
            answer for answer in answers if answer.accepted or answer.question.for_client_tool
        ]
    start = chat.position
    if answers:
        await chat.answer(answers, body.tools)
    for id, parts in unsent.items():
        await chat.send(id, parts, body.tools)
    if not (answers or unsent) and body.messages and chat.session:
        if state_of(chat.session).status == "failed":
            await chat.retry()
    if (unsent or not (answers or body.resume)) and (said := chat.said()):
        start = [*said.values()][-1].seq
    return EventStream(_stream(chat, body, start, answers))


def _unsent(chat: Chat, body: RunAgentInput) -> dict[str, list[str | Media]]:
    """The user's messages at the end of the client's copy that the log lacks, by id."""
    said, new = chat.said(), list[AgUiMessage]()
    for message in reversed(body.messages):
        if message.role in ("assistant", "tool") or message.id in said:
            break
        if message.role == "user":
            new.append(message)
    if not new:
        if body.messages and not said:
            raise UsageError("A thread begins with a message of the user's. Send one last.")
        return {}
    found = {m.id: message_parts(_parts(m), is_new=m is new[0]) for m in reversed(new)}
    if not found[new[0].id]:
        raise UsageError("The message is empty. Give it some text or a file.")
    found[new[0].id] += _changed_context(chat, body.context or [])
    return {id: parts for id, parts in found.items() if parts}


def _parts(message: AgUiMessage) -> list[str | File]:
    if isinstance(message.content, list):
        return [part.text if part.type == "text" else _file(part) for part in message.content]
    return [message.content] if isinstance(message.content, str) else []


def _file(part: AgUiPart) -> File:
    if part.source is None:
        return File(part.data or part.url or "", part.mime_type or "", part.filename or "")
    name = part.metadata.get("filename", "") if isinstance(part.metadata, dict) else ""
    content = "" if part.source.type == "file" else part.source.value  # a vendor's handle
    return File(content, part.source.mime_type or "", str(name))


def _changed_context(chat: Chat, context: list[AgUiContext]) -> list[str]:
    """What the page tells the agent rides on the message, so the prompt's prefix stays the same."""
    if chat.visit.runner.agents[chat.agent]._given_workflow:
        return []
    history = state_of(chat.session).messages() if chat.session else []
    texts = (part.text for message in history for part in message.parts if isinstance(part, Text))
    nothing = f"{CONTEXT_HEADING}(none)"
    before = [nothing, *(text for text in texts if text.startswith(CONTEXT_HEADING))][-1]
    lines = "\n".join(f"{item.description}: {item.value}" for item in context)
    now = CONTEXT_HEADING + lines if lines else nothing
    return [] if now == before else [now]


def _answers(chat: Chat, body: RunAgentInput) -> list[ClientAnswer]:
    questions = {question.pending.id: question for question in chat.questions()}
    answers: dict[str, ClientAnswer] = {}
    results = {message.tool_call_id: message for message in body.messages if message.role == "tool"}
    for id, question in questions.items():
        if question.for_client_tool and (result := results.get(question.call.id)):
            parts = (part if isinstance(part, str) else "[A file]" for part in _parts(result))
            answers[id] = ClientAnswer(question, not result.error, result.error or "".join(parts))
    waits = (e for e in chat.log() if isinstance(e, ev.CallWaiting)) if body.resume else ()
    ever_asked = {asked.id for wait in waits for asked in wait.pending}
    for entry in body.resume or ():
        if entry.interrupt_id in questions:
            answers[entry.interrupt_id] = _resumed(questions[entry.interrupt_id], entry)
        elif entry.interrupt_id not in ever_asked:
            raise UsageError(f'This thread has no interrupt "{entry.interrupt_id[:200]}".')
    return [*answers.values()]


def _resumed(question: Question, entry: AgUiResume) -> ClientAnswer:
    if entry.status == "cancelled":
        return ClientAnswer(question, False)
    if question.pending.kind == "input":
        if entry.payload is None:
            raise UsageError(f'Give the answer to "{entry.interrupt_id}" as its payload.')
        return ClientAnswer(question, True, entry.payload)
    match entry.payload:
        case {"approved": True, "editedArgs": dict(arguments)}:
            return ClientAnswer(question, True, arguments=arguments)
        case {"approved": bool(approved)} if not approved or "editedArgs" not in entry.payload:
            return ClientAnswer(question, approved, entry.payload.get("reason") or "")
        case bool(approved):
            return ClientAnswer(question, approved)
    raise UsageError(
        f'Answer "{entry.interrupt_id}" with the payload {{"approved": true}} or false, '
        'and perhaps a "reason" or an object "editedArgs".'
    )


async def _stream(
    chat: Chat, body: RunAgentInput, start: int, answers: list[ClientAnswer]
) -> AsyncGenerator[bytes, None]:
    """The conversation up to `start` as a snapshot, if the client's differs, and the rest live."""
    ids = {"threadId": body.thread_id, "runId": body.run_id}
    yield frames([{"type": "RUN_STARTED", **ids}])
    if chat.session is None:
        yield frames([{"type": "RUN_FINISHED", **ids}])
        return
    answered = {answer.question.call.id for answer in answers if answer.question.for_client_tool}
    copy = Copy(
        [(m.id, m.content) for m in body.messages if m.tool_call_id not in answered],
        {m.tool_call_id: m.id for m in body.messages if m.tool_call_id},
    )
    position, translator = chat.position, AgUiTranslator(chat, copy, start)
    yield frames(translator.catch_up())
    try:
        async with contextlib.aclosing(follow(chat.visit, chat.session, position)) as batches:
            async for batch in batches:
                yield frames([item for event in batch for item in translator.take(event)])
    except GoferError as error:
        yield frames([{"type": "RUN_ERROR", "message": mask(str(error)), "code": "interrupted"}])
    else:
        yield frames(translator.finish(ids))


ENDPOINTS = [Endpoint("POST", "/ag-ui/{agent}", run_ag_ui, body=RunAgentInput, streams=True)]
