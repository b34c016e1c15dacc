"""What all protocols share in reading a reply."""

import os
from typing import Any

from msgspec.structs import replace

from gofer._core.model import Request
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import Citation, Message, Part, Reply, StopReason, Text, ToolCall, Usage
from gofer.providers import _json
from gofer.providers._request_body import Writer

Deltas = list[TextDelta | ThinkingDelta]
FILTERED = "A content filter stopped the reply."


class Reader:
    """Builds one reply, from a whole body or from a stream's events."""

    closed = False  # the end marker has come
    finished = False  # the reply is whole, though more may follow
    _paused = False
    _refusal = ""
    _cost: float | None = None

    def __init__(self, writer: Writer, request: Request) -> None:
        self._origin, self._real_names = writer.origin, writer.real_names
        self._citations: dict[str, Citation] = {}
        self._ids: list[str] = []

    def whole(self, body: bytes) -> None:
        raise NotImplementedError

    def feed(self, events: list[bytes]) -> Deltas:
        raise NotImplementedError

    def flush(self) -> Deltas:
        """The deltas that were held back until the stream's end."""
        return []

    def reply(self) -> Reply:
        raise NotImplementedError

    def _cite(self, url: Any, title: Any) -> None:
        if url and isinstance(url, str):
            self._citations.setdefault(url, Citation(url, str(title or "")))

    def _call(
        self, id: str | None, name: str, arguments: Any, vendor: _json.Json | None = None
    ) -> ToolCall:
        if not id or id in self._ids:
            id = f"call_{os.urandom(8).hex()}"
        self._ids.append(id)
        parsed, error = _arguments(arguments)
        return ToolCall(id, self._real_names.get(name, name), parsed, error, vendor=vendor)

    def _reply(self, parts: list[Part], reason: StopReason | None, usage: Usage) -> Reply:
        """`reason` is None where the vendor gave none."""
        if self._ids and reason in ("end", None):
            reason = "tool_calls"
        elif reason == "refusal":  # a filter can stop a call before its first argument
            parts = [unfinished(part) if type(part) is ToolCall else part for part in parts]
        citations = tuple(self._citations.values())
        message = Message("assistant", tuple(parts), self._origin, citations, self._paused)
        return Reply(message, reason or "other", usage, self._cost, self._refusal)


def vendor_block(block: _json.Json) -> Text:
    """A block of a vendor's own tool, kept to go back unchanged. To all others it is no text."""
    return Text("", vendor={"block": block})


def unfinished(call: ToolCall) -> ToolCall:
    return replace(call, error="The provider cut this reply short, so nothing ran.")


def _arguments(sent: Any) -> tuple[_json.Json, str | None]:
    value = sent
    try:
        for _ in range(2):  # some servers encode the arguments twice
            if isinstance(value, str):
                value = _json.decode(_json.ANY, value) if value.strip() else None
    except _json.UNREADABLE:
        value = sent
    if isinstance(value, dict):
        return value, None
    if value is None or value == []:
        return {}, None
    return {}, f"The arguments are not one valid JSON object, so nothing ran: {str(sent)[:200]}"
