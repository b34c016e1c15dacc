"""OpenAI's Responses. Nothing is stored at the vendor: reasoning travels encrypted."""

import re
from typing import Any

from msgspec import Struct, convert
from msgspec.json import Decoder

from gofer._core.model import Request
from gofer.errors import UsageError
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import (
    Media,
    Part,
    Reply,
    StopReason,
    Text,
    Thinking,
    ToolCall,
    ToolOutput,
    Usage,
)
from gofer.providers import _schemas
from gofer.providers._failures import Refused
from gofer.providers._json import Json, decode, encode
from gofer.providers._openai import OpenAIClient
from gofer.providers._reply_parts import FILTERED, Deltas, Reader, unfinished, vendor_block
from gofer.providers._request_body import (
    Writer,
    audio_format,
    base64,
    content_of,
    is_audio,
    is_image,
    media_url,
    wire_id,
    wire_name,
)

_VALID_ID = re.compile(r"[!-~]{1,64}")
_REASONS: dict[str, StopReason] = {"max_output_tokens": "length", "content_filter": "refusal"}
_TEXT_EVENTS = {"response.output_text.delta", "response.refusal.delta"}
_THINKING_EVENTS = {"response.reasoning_summary_text.delta", "response.reasoning_text.delta"}
_LAST_EVENTS = {"response.completed", "response.incomplete", "response.failed"}


class _Writer(Writer):
    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body: Json = {"model": self.model}
        others = self.vendor_tools(options, {"type": "web_search"}) if options else []
        if request.tools or others:
            body["tools"] = self.tools(request.tools, others)
        first = None
        if system and self.facts.instructions_in_input:
            first = {"role": "developer", "content": system}
        elif system:
            body["instructions"] = system
        body["input"] = self.history(request.messages, first)
        body["store"] = False
        if self.facts.thinking_levels != ():
            body["include"] = ["reasoning.encrypted_content"]
        if stream:
            body["stream"] = True
        if options:
            self._translate(options, body)
        return body

    def _translate(self, options: Json, body: Json) -> None:
        if options.pop("stop", None):
            raise UsageError(f'The option stop needs Chat Completions: "openai-chat:{self.model}".')
        if "max_tokens" in options:
            options["max_output_tokens"] = options.pop("max_tokens")
        if isinstance(more := options.get("include"), list):
            options["include"] = list(dict.fromkeys([*body.get("include", ()), *more]))
        if effort := self.effort(options):
            summary = {"summary": "auto"} if effort.wanted else {}
            body["reasoning"] = {"effort": effort.level, **summary}
        elif own := options.pop("thinking", None):
            body["reasoning"] = own
        choice = options.pop("tool_choice", None)
        if isinstance(choice, str) and choice not in ("auto", "none", "required"):
            choice = {"type": "function", "name": wire_name(choice)}
        options["tool_choice"] = choice if "tools" in body else None

    def tool(self, name: str, description: str, schema: Json) -> Json:
        named = {"type": "function", "name": name, "description": description}
        # Left unsaid, `strict` is on here, and makes every optional argument required.
        parameters = _schemas.with_items(_schemas.as_object(schema))
        return {**named, "parameters": parameters, "strict": False}

    def output_format(self, schema: Json) -> Json | None:
        if (closed := _schemas.closed(schema)) is None:
            return None
        named = {"type": "json_schema", "name": "answer", "schema": closed, "strict": True}
        return {"text": {"format": named}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        if role == "assistant":
            return _assistant(parts)
        if role == "tool" or not self.facts.audio_in_responses:
            self.refuse_audio(parts, 'For audio, name a model such as "openai-chat:gpt-audio-1.5".')
        if role == "tool":
            return [_output(part) for part in parts if type(part) is ToolOutput]
        return [{"role": role, "content": content_of(parts, _block)}]


def _assistant(parts: list[Part]) -> list[Json]:
    while type(parts[-1]) is Thinking:  # reasoning is refused without the item that followed it
        parts = parts[:-1]
    # An item's id ties it to the reasoning before it: both go back, or neither.
    tied = any(type(part) is Thinking and part.vendor for part in parts)
    if not any("encrypted_content" in (part.vendor or ()) for part in parts):
        # Other servers refuse anything between a call and its output.
        parts = sorted(parts, key=lambda part: type(part) is ToolCall)
    items: list[Json] = []
    for part in parts:
        vendor = {key: value for key, value in (part.vendor or {}).items() if tied or key != "id"}
        if "block" in vendor:
            items.append(vendor["block"])
        elif type(part) is Thinking and vendor:
            items.append({"type": "reasoning", **vendor})
        elif type(part) is Text:
            content = [{"type": "output_text", "text": part.text, "annotations": []}]
            said = {"type": "message", "role": "assistant", "status": "completed"}
            items.append({**said, "content": content, **vendor})
        elif type(part) is ToolCall:
            call = {"type": "function_call", "call_id": wire_id(part.id, _VALID_ID)}
            arguments = encode(part.arguments).decode()
            items.append({**call, "name": wire_name(part.name), "arguments": arguments, **vendor})
    return items


def _output(part: ToolOutput) -> Json:
    output = content_of([Text(part.text), *part.media], _block) if part.media else part.text
    id = wire_id(part.call_id, _VALID_ID)
    return {"type": "function_call_output", "call_id": id, "output": output}


def _block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if is_image(part):
        return {"type": "input_image", "image_url": media_url(part), "detail": "auto"}
    if part.url:
        return {"type": "input_file", "file_url": part.url}
    if is_audio(part):
        audio = {"data": base64(part), "format": audio_format(part)}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": media_url(part)}


class _Item(Struct, gc=False):
    type: str = ""
    id: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    content: list[Json] | None = None
    summary: list[Json] | None = None
    encrypted_content: str | None = None
    phase: str | None = None
    status: str | None = None


class _Details(Struct, gc=False):
    cached_tokens: int | None = 0
    cache_write_tokens: int | None = 0
    reasoning_tokens: int | None = 0
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct, gc=False):
    output: list[Json] | None = None
    status: str | None = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: str | Json | None = None
    item: Json | None = None
    response: _Response | None = None
    error: Any = None


_RESPONSE, _EVENT = Decoder(_Response), Decoder(_Event)


class _Reader(Reader):
    _response: _Response
    _refused = False

    def __init__(self, writer: Writer, request: Request) -> None:
        super().__init__(writer, request)
        self._items: list[Json] = []

    def whole(self, body: bytes) -> None:
        self._response = decode(_RESPONSE, body)
        if self._response.output is None:
            raise Refused(body)

    def feed(self, events: list[bytes]) -> Deltas:
        deltas: Deltas = []
        for data in events:
            if data == b"[DONE]":
                break
            event = decode(_EVENT, data)
            if isinstance(delta := event.delta, str):
                if delta and event.type in _TEXT_EVENTS:
                    deltas.append(TextDelta(delta))
                elif delta and event.type in _THINKING_EVENTS:
                    deltas.append(ThinkingDelta(delta))
            elif event.item and event.type == "response.output_item.done":
                self._items.append(event.item)
            elif event.response and event.type in _LAST_EVENTS:
                self._response, self.closed = event.response, True
                break
            elif event.error or event.type == "error":
                raise Refused(data)
        return deltas

    def reply(self) -> Reply:
        response = self._response
        if response.error or response.status == "failed":
            raise Refused(response.error)
        output = response.output or self._items
        parts = [self._part(item) for item in output]
        reason: StopReason = "end" if response.status in ("completed", None) else "other"
        reason = "refusal" if self._refused else reason
        if cause := response.incomplete_details:
            reason = _REASONS.get(cause.reason or "", reason)
            if cause.reason == "content_filter":
                self._refusal = FILTERED
        used = response.usage or _Usage()
        read = used.input_tokens_details or _Details()
        usage = Usage(
            used.input_tokens or 0,
            used.output_tokens or 0,
            read.cached_tokens or 0,
            read.cache_write_tokens or 0,
            (used.output_tokens_details or _Details()).reasoning_tokens or 0,
            web_searches=sum(map(_is_search, output)),
        )
        return self._reply(parts, reason, usage)

    def _part(self, fields: Json) -> Part:
        if fields.get("type") not in ("function_call", "message", "reasoning"):
            return vendor_block(fields)
        item = convert(fields, _Item)
        vendor = {"id": item.id} if item.id else {}
        if item.type == "reasoning":
            return _thinking(item)
        if item.type == "function_call":
            call = self._call(item.call_id, item.name or "", item.arguments, vendor or None)
            return unfinished(call) if item.status == "incomplete" else call
        for block in item.content or ():
            self._refused = self._refused or bool(block.get("refusal"))
            for note in block.get("annotations") or ():
                self._cite(note.get("url"), note.get("title"))
        vendor.update({"phase": item.phase} if item.phase else {})
        return Text(_text(item.content), vendor=vendor or None)


def _is_search(item: Json) -> bool:
    """Opening a page and looking in it are free."""
    action = (item.get("action") or {}).get("type", "search")
    return item.get("type") == "web_search_call" and action == "search"


def _text(blocks: list[Json] | None) -> str:
    return "".join([block.get("text") or block.get("refusal") or "" for block in blocks or ()])


def _thinking(item: _Item) -> Thinking:
    fields = {"id": item.id, "encrypted_content": item.encrypted_content, "content": item.content}
    vendor = {
        **{key: value for key, value in fields.items() if value},
        "summary": item.summary or [],
    }
    usable = item.encrypted_content or item.content  # an id alone points at nothing that was stored
    return Thinking(_text(item.summary) or _text(item.content), vendor=vendor if usable else None)


class Responses(OpenAIClient):
    writer = _Writer
    reader = _Reader

    def _path(self, stream: bool) -> str:
        return "/responses"
