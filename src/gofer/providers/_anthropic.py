"""Anthropic's Messages."""

import re
from typing import Any

from msgspec import Struct, convert
from msgspec.json import Decoder
from msgspec.structs import replace

from gofer._core.model import Request
from gofer.errors import Overloaded, UsageError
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
from gofer.providers._facts import Facts, plain_name
from gofer.providers._failures import Refused
from gofer.providers._json import ANY, UNREADABLE, Json, decode
from gofer.providers._keys import Key
from gofer.providers._reply_parts import Deltas, Reader, vendor_block
from gofer.providers._request_body import (
    Writer,
    base64,
    is_image,
    stops,
    wire_id,
    wire_name,
)
from gofer.providers._thinking import Effort

_VALID_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CACHE = {"type": "ephemeral"}
_LONGEST_UNSTREAMED = 21_333  # tokens; past this, Anthropic's own client insists on a stream
_ROOM_TO_ANSWER = 16_384
_LEAST_BUDGET = 1024
_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}


class AnthropicWriter(Writer):
    opens_with_user = True
    _changed_style = False

    def __init__(self, provider: str, model: str, facts: Facts) -> None:
        if not plain_name(facts.like or model).startswith("claude"):
            facts = replace(facts, thinking_style="budget")  # all that other servers imitate
        super().__init__(provider, model, facts)

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body: Json = {"model": self.model}
        others = self.vendor_tools(options, _SEARCH) if options else []
        if clash := others and {t.get("name") for t in others} & {t.name for t in request.tools}:
            raise UsageError(
                f'The agent and Anthropic each have a tool "{clash.pop()}". '
                "Leave one out, or rename the agent's."
            )
        if request.tools or others:
            body["tools"] = self.tools(request.tools, others)
        # An hour's marker may not follow a shorter one, so both take the user's.
        wish = options.pop("cache_control", {})
        marker = {} if wish is None else {"cache_control": {**_CACHE, **wish}}
        if system.strip():  # this marker lets sessions share their tools and instructions
            body["system"] = [{"type": "text", "text": system, **marker}]
        body["messages"] = self.history(request.messages)
        body.update(marker)  # marks the last block, so the history's bytes never change
        body.update(claude_limits(self, options))
        if stream:
            body["stream"] = True
        if options:
            self._translate(options, body)
        return body

    def _translate(self, options: Json, body: Json) -> None:
        if "stop" in options:
            options["stop_sequences"] = stops(options.pop("stop"))
        choice = options.pop("tool_choice", None)
        if isinstance(choice, str):
            named = {"type": "tool", "name": wire_name(choice)}
            choice = {"type": _CHOICES[choice]} if choice in _CHOICES else named
        options["tool_choice"] = choice if "tools" in body else None

    def give_way(self, request: Request, options: Json, refusal: str) -> bool:
        return learn_limit(self, refusal) or super().give_way(request, options, refusal)

    def refuse_effort(self, effort: Effort, refusal: str) -> None:
        if effort.budget and "adaptive" in refusal and not self._changed_style:
            style = "level" if self.facts.thinking_style == "budget" else "budget"
            self.facts, self._changed_style = replace(self.facts, thinking_style=style), True
        else:
            super().refuse_effort(effort, refusal)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        schema = _schemas.as_object(schema)
        return {"name": name, "description": description, "input_schema": schema}

    def output_format(self, schema: Json) -> Json | None:
        if (closed := claude_schema(schema)) is None:
            return None
        return {"output_config": {"format": {"type": "json_schema", "schema": closed}}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        self.refuse_audio(parts, "Claude takes no audio. Send a transcript.")
        blocks = [_block(part) for part in parts if type(part) is not Thinking or part.vendor]
        return [{"role": role if role == "assistant" else "user", "content": blocks}]


def claude_schema(schema: Json) -> Json | None:
    return None if _schemas.is_recursive(schema) else _schemas.closed(schema)


def claude_limits(writer: Writer, options: Json) -> Json:
    """The fields for the options `max_tokens` and `thinking`. Thinking counts against the limit."""
    facts, limit = writer.facts, options.pop("max_tokens", None)
    effort, fields = writer.effort(options), dict[str, Any]()
    thinks = effort.budget > 0 if effort else facts.thinks_unasked or bool(options.get("thinking"))
    room = facts.max_output if thinks or facts.thinks_unasked else _ROOM_TO_ANSWER
    limit = fields["max_tokens"] = min(room, facts.max_output) if limit is None else limit
    if effort and not effort.budget:
        fields["thinking"] = {"type": facts.thinking_off}
    elif effort and facts.thinking_style == "level":
        fields["thinking"] = {"type": "adaptive", "display": "summarized"}
        fields["output_config"] = {"effort": effort.level}
    elif effort:
        if limit <= _LEAST_BUDGET:
            raise UsageError(f"To think, {writer.origin} needs max_tokens above {_LEAST_BUDGET}.")
        budget = effort.budget_within(limit, _LEAST_BUDGET)
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget}
    return fields


def learn_limit(writer: Writer, refusal: str) -> bool:
    """Take the model's output limit from a refusal that states it. True if it does."""
    words = refusal.replace(writer.origin, "")
    if re.search(r"max_?tokens|maximum tokens", words, re.I) and "budget" not in words:
        stated = [int(number) for number in re.findall(r"\b\d{4,7}\b", words)]
        if lower := [number for number in stated if number < writer.facts.max_output]:
            writer.facts = replace(writer.facts, max_output=min(lower))
            return True
    return False


def _block(part: Part) -> Json:
    if isinstance(part, Text):
        if part.vendor and "block" in part.vendor:
            return dict(part.vendor["block"])
        return {"type": "text", "text": part.text, **(part.vendor or {})}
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
    """A content block of a kind that gofer reads."""

    text: str = ""
    citations: list[Json] | None = None
    thinking: str | None = ""
    signature: str | None = ""
    data: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _Delta(Struct, gc=False):
    """A piece of a content block, or of the message."""

    text: str = ""
    thinking: str | None = ""
    signature: str | None = ""
    partial_json: str = ""
    citation: Json | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None


class _Message(Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    stop_details: Json | None = None
    usage: Json | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: Json | None = None
    message: _Message | None = None
    usage: Json | None = None
    error: Any = None


_MESSAGE, _EVENT = Decoder(_Message), Decoder(_Event)


class _Reader(Reader):
    _reason: str | None = None
    _details: Json | None = None

    def __init__(self, writer: Writer, request: Request) -> None:
        super().__init__(writer, request)
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        self._usage: Json = {}

    def whole(self, body: bytes) -> None:
        message = decode(_MESSAGE, body)
        if message.content is None:
            raise Refused(body)
        self._blocks = {index: (block, []) for index, block in enumerate(message.content)}
        self._reason, self._details = message.stop_reason, message.stop_details
        self._usage = message.usage or {}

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
                    block["signature"] = delta.signature
                elif delta.citation:
                    block["citations"] = [*(block.get("citations") or ()), delta.citation]
                if piece := delta.text or delta.thinking or delta.partial_json:
                    pieces.append(piece)
            elif opened := event.content_block:
                self._blocks[event.index] = opened, []
                if opened.get("type") == "text" and (text := convert(opened, _Block).text):
                    deltas.append(TextDelta(text))
            elif event.error:
                raise Refused(event.error)
            elif event.type == "message_stop":
                self.closed = True
                break
            else:
                if event.delta:
                    self._reason, self._details = event.delta.stop_reason, event.delta.stop_details
                usage = (event.message.usage if event.message else event.usage) or {}
                self._usage.update({key: n for key, n in usage.items() if n is not None})
        return deltas

    def reply(self) -> Reply:
        if self._reason == "schema_enforcement_failed":  # Anthropic says to discard such a reply
            raise Overloaded(f"{self._origin} did not keep to the schema.", code=self._reason)
        parts = [self._part(block, "".join(pieces)) for block, pieces in self._blocks.values()]
        self._paused = self._reason == "pause_turn"
        if self._reason == "refusal" and (details := self._details):
            self._refusal = str(details.get("explanation") or details.get("category") or "")
        reason = _REASONS.get(self._reason, "other") if self._reason else None
        return self._reply([part for part in parts if part], reason, _usage(self._usage))

    def _part(self, fields: Json, grown: str) -> Part | None:
        kind = fields.get("type")
        if kind not in ("text", "tool_use", "thinking", "redacted_thinking"):
            try:
                return vendor_block({**fields, "input": decode(ANY, grown)} if grown else fields)
            except UNREADABLE:  # the token limit cut the vendor's call, which never ran
                return None
        block = convert(fields, _Block)
        if kind == "tool_use":
            return self._call(block.id, block.name, grown or block.input)
        if kind == "thinking":
            signed = {"signature": block.signature} if block.signature else None
            return Thinking((block.thinking or "") + grown, vendor=signed)
        if kind == "redacted_thinking":
            return Thinking("", vendor={"data": block.data})
        for citation in block.citations or ():
            self._cite(citation.get("url"), citation.get("title"))
        text = block.text + grown
        cited = block.citations and text.strip()
        return Text(text, vendor={"citations": block.citations} if cited else None)


def _usage(used: Json) -> Usage:
    def count(field: str, table: str = "") -> int:
        return int(((used.get(table) or {}) if table else used).get(field) or 0)

    read, written = count("cache_read_input_tokens"), count("cache_creation_input_tokens")
    return Usage(
        count("input_tokens") + read + written,
        count("output_tokens"),
        read,
        written,
        count("thinking_tokens", "output_tokens_details"),
        count("ephemeral_1h_input_tokens", "cache_creation"),
        count("web_search_requests", "server_tool_use"),
    )


class AnthropicMessages(Client):
    writer = AnthropicWriter
    reader = _Reader

    def _base_url(self, given: str) -> str:
        return given.removesuffix("/v1")

    def _path(self, stream: bool) -> str:
        return "/v1/messages"

    def _headers(self, key: Key | None) -> dict[str, str]:
        version = {"anthropic-version": "2023-06-01"}
        if key and key.name != "anthropic_auth_token":
            return {**version, "x-api-key": key.value}
        return {**version, **super()._headers(key)}

    def _is_slow(self, options: Json) -> bool:
        return super()._is_slow(options) or (options.get("max_tokens") or 0) > _LONGEST_UNSTREAMED
