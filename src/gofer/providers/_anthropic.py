"""Anthropic's Messages."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from gofer._core.model import Request
from gofer.errors import Overloaded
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
from gofer.providers._client import Client
from gofer.providers._failures import Refused
from gofer.providers._json import Json, decode
from gofer.providers._reply_parts import Deltas, Reader
from gofer.providers._request_body import (
    Writer,
    base64,
    is_image,
    stops,
    thinking_of,
    wire_id,
    wire_name,
)

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CACHE = {"type": "ephemeral"}
_LONGEST_UNSTREAMED = 21_333  # tokens; past this, Anthropic's own client insists on a stream
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


def _version(model: str) -> tuple[int, int]:
    found = re.match(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?", model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


class _Writer(Writer):
    opens_with_user = True

    def __init__(self, provider: str, model: str) -> None:
        super().__init__(provider, model)
        self._version = _version(model)
        self._limit = {(3, 0): 4096, (3, 5): 8192, (0, 0): 8192}.get(self._version, 16_384)

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body: Json = {"model": self.model}
        if request.tools:
            body["tools"] = self.tools(request.tools)
        if system.strip():  # this marker lets sessions share their tools and instructions
            body["system"] = [{"type": "text", "text": system, "cache_control": _CACHE}]
        body["messages"] = self.history(request.messages)
        body["cache_control"] = _CACHE  # marks the last block, so the history's bytes never change
        body["max_tokens"] = self._limit
        if stream:
            body["stream"] = True
        if options:
            self._translate(options, body)
        return body

    def _translate(self, options: Json, body: Json) -> None:
        if options.get("max_tokens", 0) is None:
            del options["max_tokens"]
        if "stop" in options:
            options["stop_sequences"] = stops(options.pop("stop"))
        if not isinstance(options.get("thinking"), dict | None):
            effort, budget = thinking_of(options.pop("thinking"))
            if not budget:
                off = "between_tools" if re.search("sonnet-5-[5-9]", self.model) else "disabled"
                body["thinking"] = {"type": off}
            elif self._version >= (4, 6):
                body["thinking"] = {"type": "adaptive", "display": "summarized"}
                body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
            else:
                body["max_tokens"] = max(self._limit, budget + 8192)
                budget = min(budget, (options.get("max_tokens") or body["max_tokens"]) * 7 // 8)
                body["thinking"] = {"type": "enabled", "budget_tokens": max(budget, 1024)}
        choice = options.pop("tool_choice", None)
        if isinstance(choice, str):
            named = {"type": "tool", "name": wire_name(choice)}
            choice = {"type": _CHOICES[choice]} if choice in _CHOICES else named
        options["tool_choice"] = choice if "tools" in body else None

    def tool(self, name: str, description: str, schema: Json) -> Json:
        schema = _schemas.as_object(schema)
        return {"name": name, "description": description, "input_schema": schema}

    def output_format(self, schema: Json) -> Json | None:
        if _schemas.is_recursive(schema) or (closed := _schemas.closed(schema)) is None:
            return None
        return {"output_config": {"format": {"type": "json_schema", "schema": closed}}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        blocks = [_block(part) for part in parts if type(part) is not Thinking or part.vendor]
        return [{"role": role if role == "assistant" else "user", "content": blocks}]


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        id, name = wire_id(part.id, _VALID_ID), wire_name(part.name)
        return {"type": "tool_use", "id": id, "name": name, "input": part.arguments}
    if isinstance(part, ToolOutput):
        text = part.text if part.text.strip() else "Failed." if part.is_error else ""
        block: Json = {"type": "tool_result", "tool_use_id": wire_id(part.call_id, _VALID_ID)}
        if content := [{"type": "text", "text": text}] * bool(text) + [*map(_block, part.media)]:
            block["content"] = content
        return {**block, "is_error": True} if part.is_error else block
    if isinstance(part, Media):
        data = {"type": "base64", "media_type": part.media_type, "data": base64(part)}
        source = {"type": "url", "url": part.url} if part.url else data
        return {"type": "image" if is_image(part) else "document", "source": source}
    if part.vendor and "data" in part.vendor:
        return {"type": "redacted_thinking", **part.vendor}
    return {"type": "thinking", "thinking": part.text, **(part.vendor or {})}


class _Block(Struct):
    """A content block, or a delta to one."""

    type: str = ""
    text: str = ""
    thinking: str | None = ""
    signature: str | None = ""
    data: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    partial_json: str = ""
    stop_reason: str | None = None


class _Message(Struct):
    content: list[_Block] | None = None
    stop_reason: str | None = None
    usage: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Block | None = None
    content_block: _Block | None = None
    message: _Message | None = None
    usage: Json | None = None
    error: Any = None


_MESSAGE, _EVENT = Decoder(_Message), Decoder(_Event)


class _Reader(Reader):
    _reason: str | None = None

    def __init__(self, origin: str, real_names: dict[str, str]) -> None:
        super().__init__(origin, real_names)
        self._blocks: dict[int, tuple[_Block, list[str]]] = {}
        self._usage: Json = {}

    def whole(self, body: bytes) -> None:
        message = decode(_MESSAGE, body)
        if message.content is None:
            raise Refused(body)
        self._blocks = {index: (block, []) for index, block in enumerate(message.content)}
        self._reason, self._usage = message.stop_reason, message.usage or {}

    def feed(self, events: list[bytes]) -> Deltas:
        deltas: Deltas = []
        for data in events:
            event = decode(_EVENT, data)
            if event.type == "content_block_delta" and (delta := event.delta):
                block, pieces = self._blocks[event.index]
                if delta.text:
                    deltas.append(TextDelta(delta.text))
                elif delta.thinking:
                    deltas.append(ThinkingDelta(delta.thinking))
                elif delta.signature:
                    block.signature = delta.signature
                if piece := delta.text or delta.thinking or delta.partial_json:
                    pieces.append(piece)
            elif block_ := event.content_block:
                self._blocks[event.index] = block_, []
                deltas += [TextDelta(block_.text)] if block_.text else []
            elif event.error:
                raise Refused(event.error)
            elif event.type == "message_stop":
                self.closed = True
                break
            else:
                self._reason = event.delta.stop_reason if event.delta else self._reason
                usage = (event.message.usage if event.message else event.usage) or {}
                self._usage.update({key: n for key, n in usage.items() if n is not None})
        return deltas

    def reply(self) -> Reply:
        if self._reason == "schema_enforcement_failed":  # Anthropic says to discard such a reply
            raise Overloaded(f"{self._origin} did not keep to the schema.", code=self._reason)
        parts: list[Part] = []
        for block, pieces in self._blocks.values():
            grown = "".join(pieces)
            if block.type == "text":
                parts.append(Text(block.text + grown))
            elif block.type == "tool_use":
                parts.append(self._call(block.id, block.name, grown or block.input))
            elif block.type == "thinking":
                signed = {"signature": block.signature} if block.signature else None
                parts.append(Thinking((block.thinking or "") + grown, vendor=signed))
            elif block.type == "redacted_thinking":
                parts.append(Thinking("", vendor={"data": block.data}))
        count = self._usage.get
        read = int(count("cache_read_input_tokens") or 0)
        written = int(count("cache_creation_input_tokens") or 0)
        thought = int((count("output_tokens_details") or {}).get("thinking_tokens") or 0)
        sent = int(count("input_tokens") or 0) + read + written
        usage = Usage(sent, int(count("output_tokens") or 0), read, written, thought)
        reason = _REASONS.get(self._reason, "other") if self._reason else None
        return self._reply(parts, reason, usage)


class AnthropicMessages(Client):
    writer = _Writer
    reader = _Reader

    def _base_url(self, given: str) -> str:
        return given.removesuffix("/v1")

    def _path(self, stream: bool) -> str:
        return "/v1/messages"

    def _headers(self, key: str | None) -> dict[str, str]:
        version = {"anthropic-version": "2023-06-01"}
        return {**version, "x-api-key": key} if key else version

    def _enforces_schemas(self) -> bool:
        return _version(self._model) >= (4, 5)

    def _is_slow(self, options: Json) -> bool:
        return super()._is_slow(options) or (options.get("max_tokens") or 0) > _LONGEST_UNSTREAMED
