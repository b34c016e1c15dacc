"""Chat Completions, as OpenAI's clients speak it. The model's name is an agent's."""

import base64
import contextlib
import time
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from starlette.responses import Response

from gofer import Event, GoferError, Media, Message, Session, Usage
from gofer import events as ev
from gofer._core.codec import dumps
from gofer.errors import UsageError
from gofer.server._backend import Endpoint, Visit, log_of
from gofer.server._wire import EventStream, Refusal, error_body, respond

# These clients repeat a failed request by themselves, which would repeat what its tools did.
_NO_RETRY = {"x-should-retry": "false"}


class ImageUrl(Struct):
    url: str


class ChatPart(Struct):
    type: Literal["text", "image_url"]
    text: str = ""
    image_url: ImageUrl | None = None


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
    return _model(visit.known_agent(visit.id))


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "gofer"}


async def complete_chat(visit: Visit, body: ChatRequest) -> Response:
    """Run an agent on a conversation, in a new session. X-Session-Id names it."""
    if body.messages[-1].role != "user" or not (prompt := _content(body.messages[-1])):
        raise UsageError("The last message must be the user's, and must not be empty.")
    # The agent's instructions stay its own, so a client's system message is told as the user's.
    history = tuple(
        Message.assistant(*content) if message.role == "assistant" else Message.user(content)
        for message in body.messages[:-1]
        if (content := _content(message))
    )
    visit.check_room()
    session = await visit.begin(body.model)
    if history:
        await session.emit(ev.Compacted(history, 0, "The client sent the earlier conversation."))
    await session.send(prompt, by=visit.user)
    await visit.start(session)
    head = {"id": f"chatcmpl-{session.id}", "created": int(time.time()), "model": body.model}
    headers = {"x-session-id": session.id}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return EventStream(_chunks(visit, session, head, with_usage), **headers)
    try:
        await visit.wait(session)
        end, note, usage = await _outcome(session)
    except GoferError as error:
        raise Refusal(502, str(error), _NO_RETRY | headers) from None
    message = {"role": "assistant", "content": "\n\n".join(filter(None, [end.text, note]))}
    choice = {"index": 0, "message": message, "finish_reason": _finish(end)}
    reply = {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    return respond(reply, 200, headers)


def _content(message: ChatMessage) -> list[str | Media]:
    content = message.content or ""
    parts = [ChatPart("text", content)] if isinstance(content, str) else content
    found = [_image(part.image_url.url) if part.image_url else part.text for part in parts]
    return [part for part in found if isinstance(part, Media) or part.strip()]


def _image(url: str) -> Media:
    head, _, data = url.partition(";base64,")
    if head.startswith("data:image/") and data:
        with contextlib.suppress(ValueError):
            return Media(head.removeprefix("data:"), base64.b64decode(data, validate=True))
    raise UsageError("Send an image inside the request, as data:image/png;base64,...")


async def _outcome(session: Session[Any]) -> tuple[ev.RunEnded, str, dict[str, Any]]:
    """How the run ended, what to tell a person whose client knows only text, and its usage."""
    events = await log_of(session)
    end = next(event for event in reversed(events) if isinstance(event, ev.RunEnded))
    if end.status == "failed":
        raise GoferError(end.reason)
    note = {"limit": end.reason, "cancelled": "The run was cancelled."}.get(end.status, "")
    if end.status == "waiting":
        names = ", ".join(asked.name for asked in await session.pending())
        note = f"{names} waits for a person. Answer in gofer's inbox (session {session.id})."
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
    return "length" if end.status == "limit" else "stop"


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
        async with contextlib.aclosing(visit.until_rest(session, 0)) as batches:
            async for batch in batches:
                if text := "".join(map(writer.take, batch)):
                    yield chunk(content=text)
                elif not batch:
                    yield b": still here\n\n"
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
        self._sent: list[str] = []  # of the reply being written
        self._again: str | None = None  # its text since it began anew, while that is nothing new
        self._begun = False

    def paragraph(self, text: str) -> str:
        gap, self._begun, self._sent = "\n\n" if self._begun else "", True, [text]
        return gap + text

    def take(self, event: Event) -> str:
        text = ""
        if isinstance(event, ev.ReplyDiscarded):
            self._again = ""
        elif isinstance(event, ev.ModelReplied):
            self.last = event.text
            text = self._catch_up(event.text)
            self._sent, self._again = [], None
        elif isinstance(event, ev.TextDelta):
            if self._again is not None or not self._sent:
                return self._catch_up((self._again or "") + event.text)
            self._sent.append(text := event.text)
        return text

    def _catch_up(self, whole: str) -> str:
        sent = "".join(self._sent)
        if sent.startswith(whole):
            self._again = whole
            return ""
        self._again = None
        if sent and whole.startswith(sent):
            self._sent = [whole]
            return whole[len(sent) :]
        return self.paragraph(whole)


_OBJECT = dict[str, Any]
ENDPOINTS = [
    Endpoint("GET", "/v1/models", list_models, _OBJECT),
    Endpoint("GET", "/v1/models/{id}", read_model, _OBJECT),
    Endpoint(
        "POST", "/v1/chat/completions", complete_chat, _OBJECT, body=ChatRequest, streams=True
    ),
]
