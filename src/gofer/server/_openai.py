"""Chat Completions, as OpenAI's clients speak it. The model's name is an agent's."""

import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from gofer import Event, GoferError, Message, Session, Usage
from gofer import events as ev
from gofer._core.codec import dumps
from gofer.errors import UsageError
from gofer.extensions._openai_sessions import CHAT_META, SENT_HISTORY, TASK_META
from gofer.server._attachments import File, message_parts
from gofer.server._backend import Endpoint, Visit, log_of
from gofer.server._chat import KEEP_ALIVE, follow, problem_of
from gofer.server._draft import Draft, Retraction
from gofer.server._wire import EventStream, Refusal, error_body, respond

# These clients repeat a failed request by themselves, which would repeat what its tools did.
_NO_RETRY = {"x-should-retry": "false"}
TASKS = ":tasks"  # after an agent's name: answer without its tools


class ImageUrl(Struct):
    url: str


class InputFile(Struct):
    file_data: str = ""
    filename: str = ""


class InputAudio(Struct):
    data: str
    format: str


class ChatPart(Struct):
    type: Literal["text", "refusal", "image_url", "file", "input_audio"]
    text: str = ""
    image_url: ImageUrl | None = None
    file: InputFile | None = None
    input_audio: InputAudio | None = None


class ChatMessage(Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ChatPart] | None = None


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatRequest(Struct):
    """Other fields, such as temperature and tools, are ignored: the agent has its own."""

    model: str
    messages: Annotated[list[ChatMessage], Meta(min_length=1, max_length=10_000)]
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Annotated[int, Meta(ge=1, le=1)] | None = None


async def list_models(visit: Visit) -> dict[str, Any]:
    """List the agents as models."""
    return {"object": "list", "data": [_model(name) for name in visit.runner.agents]}


async def read_model(visit: Visit) -> dict[str, Any]:
    """Read one agent as a model."""
    _agent(visit, visit.id)
    return _model(visit.id)


def _agent(visit: Visit, model: str) -> str:
    return model if model in visit.runner.agents else visit.known_agent(model.removesuffix(TASKS))


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "gofer"}


async def complete_chat(visit: Visit, body: ChatRequest) -> Response:
    """Run an agent on a conversation, in a new session. X-Session-Id names it."""
    session = await _begin(visit, body)
    head = {"id": f"chatcmpl-{session.id}", "created": int(time.time()), "model": body.model}
    headers = {"x-session-id": session.id}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(visit, session, head, with_usage), **headers)
    try:
        async for _ in follow(visit, session, 0):
            pass
        end, note, usage = await _outcome(session)
    except GoferError as error:
        raise Refusal(502, str(error), _NO_RETRY | headers) from None
    message = {"role": "assistant", "content": "\n\n".join(filter(None, [end.text, note]))}
    choice = {"index": 0, "message": message, "finish_reason": _finish(end)}
    reply = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return respond(reply, 200, headers)


async def _begin(visit: Visit, body: ChatRequest) -> Session[Any]:
    *earlier, last = body.messages
    if last.role != "user" or not (prompt := message_parts(_parts(last))):
        raise UsageError("The last message must be the user's, and must not be empty.")
    # The agent's instructions stay its own, so a client's system message is told as the user's.
    history = tuple(
        Message.assistant(*content) if message.role == "assistant" else Message.user(content)
        for message in earlier
        if (content := message_parts(_parts(message), is_new=False))
    )
    agent = _agent(visit, body.model)
    is_task = agent != body.model or _is_open_webui_task(body)
    if is_task and visit.runner.agents[agent]._given_workflow:
        raise UsageError(f'"{agent}" is a workflow, so it writes no titles. Name another agent.')
    visit.check_room()
    session = await visit.begin(agent, TASK_META if is_task else CHAT_META)
    if history:
        await session.emit(ev.Compacted(history, 0, SENT_HISTORY))
    await session.send(prompt, by=visit.user)
    await visit.start(session)
    return session


def _is_open_webui_task(body: ChatRequest) -> bool:
    """Its own prompts for titles, tags and the like. Nothing else in a request marks them."""
    text = body.messages[-1].content
    if body.stream or not isinstance(text, str):
        return False
    return text.startswith("### Task:") and "</chat_history>" in text


def _parts(message: ChatMessage) -> list[str | File]:
    content = message.content or ""
    return [content] if isinstance(content, str) else [_part(part) for part in content]


def _part(part: ChatPart) -> str | File:
    if part.image_url:
        return File(part.image_url.url)
    if part.file:
        return File(part.file.file_data, name=part.file.filename)
    if audio := part.input_audio:
        return File(audio.data, "audio/mpeg" if audio.format == "mp3" else f"audio/{audio.format}")
    return part.text if part.type in ("text", "refusal") else File("")


async def _outcome(session: Session[Any]) -> tuple[ev.RunEnded, str, dict[str, Any]]:
    """How the run ended, what to tell a person whose client knows only text, and its usage."""
    events = await log_of(session)
    end = next(event for event in reversed(events) if isinstance(event, ev.RunEnded))
    if end.status == "failed" and end.error != "Denied":
        raise GoferError(problem_of(end))
    note = "The run was cancelled." if end.status == "cancelled" else end.reason
    if end.status == "waiting":
        note = f"The work goes on later. Its result will be in gofer (session {session.id})."
        if names := ", ".join(asked.name for asked in await session.pending()):
            note = f"{names} waits for a person. Answer in gofer's inbox (session {session.id})."
    elif end.status == "done":
        note = ""
    used = sum((e.usage for e in events if isinstance(e, ev.ModelReplied | ev.Spent)), Usage())
    usage = {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.input_tokens + used.output_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }
    return end, note, usage


def _finish(end: ev.RunEnded) -> str:
    return {"limit": "length", "failed": "content_filter"}.get(end.status, "stop")


async def _chunks(
    visit: Visit, session: Session[Any], head: dict[str, Any], with_usage: bool
) -> AsyncGenerator[bytes, None]:
    def frame(**fields: Any) -> bytes:
        return b"data: %s\n\n" % dumps({**head, "object": "chat.completion.chunk", **fields})

    def chunk(finish: str | None = None, **delta: str) -> bytes:
        return frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    yield chunk(role="assistant", content="")
    writer = _Writer()
    try:
        async with contextlib.aclosing(follow(visit, session, 0)) as batches:
            async for batch in batches:
                if text := "".join(map(writer.take, batch)):
                    yield chunk(content=text)
                elif not batch:
                    yield KEEP_ALIVE
        end, note, usage = await _outcome(session)
    except GoferError as error:
        yield b"data: %s\n\n" % dumps(error_body(502, str(error)))
        return
    for text in (end.text if end.text != writer.last else "", note):
        if text:
            yield chunk(content=writer.paragraph(text))
    yield chunk(_finish(end))
    if with_usage:
        yield frame(choices=[], usage=usage)
    yield b"data: [DONE]\n\n"


class _Writer:
    """Turns events into text that only grows, as this protocol cannot take any back."""

    def __init__(self) -> None:
        self.last = ""  # the text of the last stored reply
        self._draft = Draft()
        self._begun = self._in_paragraph = False

    def paragraph(self, text: str) -> str:
        gap = "\n\n" if self._begun else ""
        self._begun = self._in_paragraph = True
        return gap + text

    def take(self, event: Event) -> str:
        texts = []
        if isinstance(event, ev.ModelReplied):
            self.last = event.text
        elif isinstance(event, ev.ThinkingDelta):
            return ""
        for change in self._draft.take(event):
            if isinstance(change, Retraction):
                self._in_paragraph = False
            elif change.kind == "text":
                texts.append(change.text if self._in_paragraph else self.paragraph(change.text))
        if isinstance(event, ev.ModelReplied):
            self._in_paragraph = False
        return "".join(texts)


_OBJECT = dict[str, Any]
ENDPOINTS = [
    Endpoint("GET", "/v1/models", list_models, _OBJECT),
    Endpoint("GET", "/v1/models/{id}", read_model, _OBJECT),
    Endpoint(
        "POST", "/v1/chat/completions", complete_chat, _OBJECT, body=ChatRequest, streams=True
    ),
]
