"""Reads Amazon Bedrock's Converse, whole or streamed."""

from binascii import a2b_base64, b2a_base64

from msgspec import Struct

from gofer._core.model import Request
from gofer.errors import Overloaded
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import Part, Reply, StopReason, Text, Thinking, Usage
from gofer.providers._failures import Refused
from gofer.providers._json import ANY, Json, decode
from gofer.providers._reply_parts import FILTERED, Deltas, Reader, vendor_block
from gofer.providers._request_body import Writer

_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
}
# The status that a failure inside a stream would have had outside one.
_STATUSES = {"validationException": 400, "throttlingException": 429, "accessDeniedException": 403}


class _Block(Struct):
    """A content block whose pieces are still arriving."""

    kind: str
    fields: Json = {}
    pieces: list[str] = []


class ConverseReader(Reader):
    _reason: str | None = None

    def __init__(self, writer: Writer, request: Request) -> None:
        super().__init__(writer, request)
        self._blocks: dict[tuple[int, str], _Block] = {}
        self._usage: Json = {}

    def whole(self, body: bytes) -> None:
        response = decode(ANY, body)
        if "output" not in response:
            raise Refused(body)
        self._reason, self._usage = response.get("stopReason"), response.get("usage") or {}
        for index, block in enumerate(response["output"].get("message", {}).get("content", ())):
            if reasoning := block.get("reasoningContent"):
                block = {"reasoningContent": reasoning.get("reasoningText") or reasoning}
            elif cited := block.get("citationsContent"):
                block = {"text": "".join([item["text"] for item in cited.get("content", ())])}
                for citation in cited.get("citations", ()):
                    self._add(index, {"citation": citation}, [])
            self._add(index, block, [])

    def feed(self, events: list[bytes]) -> Deltas:
        deltas: Deltas = []
        for data in events:
            ((name, event),) = decode(ANY, data).items()
            if name in ("contentBlockStart", "contentBlockDelta"):
                piece = event.get("start") or event.get("delta") or {}
                self._add(event.get("contentBlockIndex", 0), piece, deltas)
            elif name == "messageStop":
                self._reason, self.finished = event.get("stopReason"), True
            elif name == "metadata":
                self._usage, self.closed = event.get("usage") or {}, self.finished
            elif name.endswith("Exception"):
                status = _STATUSES.get(name[0].lower() + name[1:], 500)
                said = event.get("message") or event.get("Message") or event.get("originalMessage")
                raise Refused({"message": said, "code": name, "status_code": status})
        return deltas

    def _add(self, index: int, piece: Json, deltas: Deltas) -> None:
        for kind, value in piece.items():
            if kind == "citation":
                self._cite(value.get("location", {}).get("web", {}).get("url"), value.get("title"))
                continue
            block = self._blocks.setdefault((index, kind), _Block(kind))
            if kind == "text":
                block.pieces.append(value)
                deltas += [TextDelta(value)] if value else []
            elif kind == "reasoningContent":
                _add_reasoning(block, value, deltas)
            elif isinstance(value, list):  # what a vendor's tool returned
                block.fields.setdefault("content", []).extend(value)
            else:
                if kind == "toolUse" and isinstance(value.get("input"), str):
                    block.pieces.append(value.pop("input"))
                block.fields.update(value)

    def reply(self) -> Reply:
        if (self._reason or "").startswith("malformed_"):  # the next sample is usually sound
            raise Overloaded(f"{self._origin} wrote a malformed reply.", code=self._reason)
        parts = [part for block in self._blocks.values() if (part := self._part(block))]
        count = self._usage.get
        read, written = count("cacheReadInputTokens") or 0, count("cacheWriteInputTokens") or 0
        details = count("cacheDetails") or ()
        for_an_hour = sum(item["inputTokens"] for item in details if item["ttl"] == "1h")
        sent = (count("inputTokens") or 0) + read + written
        usage = Usage(sent, count("outputTokens") or 0, read, written, 0, for_an_hour)
        reason = _REASONS.get(self._reason, "other") if self._reason else None
        if self._reason == "content_filtered":  # a guardrail gives its reason as the text
            self._refusal = FILTERED
        return self._reply(parts, reason, usage)

    def _part(self, block: _Block) -> Part | None:
        fields, grown = block.fields, "".join(block.pieces)
        if block.kind == "text":
            return Text(grown) if grown else None
        if block.kind == "reasoningContent":
            return Thinking(grown, vendor=fields or None) if grown or fields else None
        if block.kind == "toolUse" and fields.get("type") != "server_tool_use":
            arguments = grown or fields.get("input")
            return self._call(fields.get("toolUseId"), fields.get("name", ""), arguments)
        if block.kind == "toolUse":
            fields["input"] = decode(ANY, grown) if grown else fields.get("input", {})
        return vendor_block({block.kind: fields})


def _add_reasoning(block: _Block, piece: Json, deltas: Deltas) -> None:
    if text := piece.get("text"):
        block.pieces.append(text)
        deltas.append(ThinkingDelta(text))
    if signature := piece.get("signature"):
        block.fields["signature"] = block.fields.get("signature", "") + signature
    if hidden := piece.get("redactedContent"):
        if earlier := block.fields.get("data"):
            hidden = b2a_base64(a2b_base64(earlier) + a2b_base64(hidden), newline=False).decode()
        block.fields["data"] = hidden
