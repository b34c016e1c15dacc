"""The AI SDK's UI message stream, the protocol of `useChat`: what a request asks of a session."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.responses import Response

from gofer import GoferError, Session
from gofer._secrets import mask
from gofer._session import state_of
from gofer._util import clock
from gofer.errors import UsageError
from gofer.server._ai_sdk_chunks import AiSdkTranslator, Json, history, part_id
from gofer.server._attachments import File, message_parts
from gofer.server._backend import Endpoint, Visit
from gofer.server._bodies import Short
from gofer.server._chat import Chat, ClientAnswer, ClientTool, check_tools, follow, frames
from gofer.server._wire import EventStream

# A request to resume does not say how much its client has. So this process notes how far it has
# sent each chat. Where it cannot know, it sends the last reply again, which replaces the client's.
_delivered: WeakKeyDictionary[Session[Any], int] = WeakKeyDictionary()
_STARTED = clock.now()


class UiApproval(Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class UiPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str = ""
    state: str = ""
    output: Any = None
    error_text: str | None = None
    provider_executed: bool | None = None
    approval: UiApproval | None = None


class UiMessage(Struct):
    id: Short
    role: Literal["system", "user", "assistant"]
    parts: list[UiPart]
    metadata: Any = None


class UiRequest(Struct, rename="camel"):
    """`message` may stand for `messages`, since only the last one counts."""

    id: Short
    messages: Annotated[list[UiMessage], Meta(max_length=100_000)] = []
    message: UiMessage | None = None
    trigger: str = "submit-message"
    message_id: str | None = None
    tools: dict[str, ClientTool] | None = None


async def run_ai_sdk(visit: Visit, body: UiRequest) -> Response:
    """Run an agent for the AI SDK's useChat. The chat's id names the session."""
    return await respond(visit, visit.request.path_params["agent"], body)


async def resume_ai_sdk(visit: Visit) -> Response:
    """Stream a chat's unfinished answer from its start. With none, the status is 204."""
    return await resume(visit, visit.request.path_params["agent"], visit.id)


async def read_ai_sdk(visit: Visit) -> list[Json]:
    """Read a chat as the AI SDK's messages. One that has not begun has none."""
    return await stored_messages(visit, visit.request.path_params["agent"], visit.id)


async def respond(visit: Visit, agent: str, body: UiRequest) -> Response:
    messages = [*body.messages, *([body.message] if body.message else [])]
    if not messages:
        raise UsageError("The request has no messages. Send the user's last.")
    tools = None if body.tools is None else [replace(t, name=n) for n, t in body.tools.items()]
    check_tools(tools or ())
    can_reset = _can_reset(visit)
    chat, last = await Chat.open(visit, agent, body.id), messages[-1]
    replies = [message for message in messages if message.role == "assistant"]
    continued = next((reply for reply in replies if reply.id == body.message_id), last)
    if continued.role == "assistant" and chat.said():
        return await _continue(chat, continued, tools, can_reset)
    if last.role != "user":
        raise UsageError("A chat begins with a message of the user's. Send one last.")
    said, regenerates = [*chat.said()], body.trigger == "regenerate-message"
    is_edit = body.message_id == last.id and not regenerates
    if last.id not in said or is_edit or (regenerates and last.id != said[-1]):
        await chat.send(last.id, message_parts(_parts(last)), tools)
    elif regenerates:
        await chat.regenerate()
    asked = chat.said()[last.id]
    # A background call may have had an answer since the client last heard of the chat.
    heard = _position(replies[-1]) if replies else None
    start = asked.seq if heard is None else min(heard, asked.seq)
    return _response(chat, AiSdkTranslator(asked, can_reset), start)


async def resume(visit: Visit, agent: str, id: str) -> Response:
    chat = await Chat.open(visit, agent, id)
    said = [*chat.said().values()]
    if not (chat.session and said and _has_news(chat.session)):
        return Response(None, 204)
    return _response(chat, AiSdkTranslator(said[-1], _can_reset(visit)), said[-1].seq)


async def stored_messages(visit: Visit, agent: str, id: str) -> list[Json]:
    chat = await Chat.open(visit, agent, id)
    if chat.session:
        _delivered[chat.session] = chat.position
    return history(chat)


def _has_news(session: Session[Any]) -> bool:
    """The reply goes on, or it has ended while its client was cut off."""
    state = state_of(session)
    if state.status in ("running", "waiting") or state.wakes_at:
        return True
    end = state.ended
    return end is not None and end.at > _STARTED and end.seq > _delivered.get(session, 0)


async def _continue(
    chat: Chat, message: UiMessage, tools: list[ClientTool] | None, can_reset: bool
) -> Response:
    """Take the answers in a message of the assistant's, and stream the rest of that message."""
    heard = _position(message)
    start = chat.position if heard is None else min(heard, chat.position)
    parts = {part.tool_call_id: part for part in message.parts if part.tool_call_id}
    if answers := _answers(chat, parts):
        await chat.answer(answers, tools)
    translator = AiSdkTranslator([*chat.said().values()][-1], can_reset, message.id)
    for id, part in parts.items():
        is_asked = part.state == "approval-requested" or (
            part.state == "input-available" and not part.provider_executed
        )
        translator.knows(id, is_asked, part.state == "approval-responded")
    return _response(chat, translator, start)


def _answers(chat: Chat, parts: dict[str, UiPart]) -> list[ClientAnswer]:
    answers = []
    for question in chat.questions():
        if (part := parts.get(part_id(question))) is None:
            continue
        if question.pending.kind == "approval":
            given = part.approval if part.state == "approval-responded" else None
            if given and given.id == question.pending.id and given.approved is not None:
                answers.append(ClientAnswer(question, given.approved, given.reason or ""))
        elif part.provider_executed:  # this output is the server's own
            continue
        elif part.state == "output-available":
            answers.append(ClientAnswer(question, True, part.output))
        elif part.state == "output-error":
            answers.append(ClientAnswer(question, False, part.error_text or ""))
    return answers


def _parts(message: UiMessage) -> list[str | File]:
    return [
        part.text if part.type == "text" else File(part.url, part.media_type, part.filename or "")
        for part in message.parts
        if part.type in ("text", "file")
    ]


def _position(message: UiMessage) -> int | None:
    """How far into the log the response that wrote this message had come."""
    match message.metadata:
        case {"gofer": {"position": int(position)}} if position >= 0:
            return position
    return None


def _can_reset(visit: Visit) -> bool:
    """Version 7 can take a step back. Earlier ones fail on that chunk; none names itself."""
    version = visit.request.query_params.get("version", "6")
    if not (version.isascii() and version.isdigit() and len(version) < 4):
        raise UsageError("version is the AI SDK's major version, as in ?version=7.")
    return int(version) >= 7


def _response(chat: Chat, translator: AiSdkTranslator, start: int) -> Response:
    headers = {"x-vercel-ai-ui-message-stream": "v1"}
    return EventStream(_stream(chat, translator, start), **headers)


async def _stream(
    chat: Chat, translator: AiSdkTranslator, start: int
) -> AsyncGenerator[bytes, None]:
    assert chat.session
    position, log = chat.position, chat.log()
    for event in log:
        translator.note(event)
    missed = [chunk for event in log if event.seq > start for chunk in translator.take(event)]
    yield frames([{"type": "start", "messageId": translator.message_id}, *missed])
    try:
        async with contextlib.aclosing(follow(chat.visit, chat.session, position)) as batches:
            async for batch in batches:
                yield frames([chunk for event in batch for chunk in translator.take(event)])
    except GoferError as error:
        yield frames([{"type": "error", "errorText": mask(str(error))}])
    else:
        position = chat.position
        yield frames([*translator.finish(chat.questions(), position)])
        _delivered[chat.session] = position
    yield b"data: [DONE]\n\n"


ENDPOINTS = [
    Endpoint("POST", "/ai-sdk/{agent}", run_ai_sdk, body=UiRequest, streams=True),
    Endpoint("GET", "/ai-sdk/{agent}/{id}", read_ai_sdk, list[dict[str, Any]]),
    Endpoint("GET", "/ai-sdk/{agent}/{id}/stream", resume_ai_sdk, status=204, streams=True),
]
