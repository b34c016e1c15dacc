"""Reads Chat Completions, in each vendor's spelling."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder
from msgspec.structs import replace

from gofer._core.model import Request
from gofer.events import ThinkingDelta
from gofer.messages import Part, Reply, StopReason, Text, Thinking, Usage
from gofer.providers._failures import Refused
from gofer.providers._json import Json, decode
from gofer.providers._open_weight import UNREADABLE_CALL, TextSorter
from gofer.providers._reply_parts import FILTERED, Deltas, Reader
from gofer.providers._request_body import Writer

_REASONS: dict[str, StopReason] = {
    "stop": "end",
    "eos": "end",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "length": "length",
    "model_length": "length",
    "model_context_window_exceeded": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    function: _Function | None = None
    id: str | None = None
    index: int | None = None
    extra_content: Json | None = None


class _Turn(Struct, gc=False):
    content: str | list[Json] | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[Json] | None = None
    refusal: str | None = None
    annotations: list[Json] | None = None
    extra_content: Json | None = None


class _Details(Struct, frozen=True, gc=False):
    cached_tokens: int | None = 0
    cache_write_tokens: int | None = 0
    reasoning_tokens: int | None = 0


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = 0
    completion_tokens: int | None = 0
    total_tokens: int | None = 0
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    cached_tokens: int | None = 0
    num_cached_tokens: int | None = 0
    prompt_cache_hit_tokens: int | None = 0
    cost: Any = None  # these three as OpenRouter sends them
    is_byok: Any = None
    cost_details: Any = None


class _Choice(Struct, gc=False):
    delta: _Turn | None = None
    message: _Turn | None = None
    finish_reason: str | None = None
    index: int | None = 0
    error: Any = None
    usage: _Usage | None = None  # where Moonshot puts it


class _Groq(Struct, gc=False):
    usage: _Usage | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    message: Any = None  # of an error that has no wrapper


class _Draft(Struct):
    """A call whose pieces are still arriving."""

    id: str | None
    index: int | None
    name: str = ""
    arguments: list[Any] = []
    vendor: Json | None = None


_CHUNK = Decoder(_Chunk)
_NO_DETAILS = _Details()


class ChatReader(Reader):
    _reason: str | None = None
    _usage: _Usage | None = None
    _refused = False
    _content: TextSorter | None = None  # made when text comes: most replies with calls have none
    _flushed = False

    def __init__(self, writer: Writer, request: Request) -> None:
        super().__init__(writer, request)
        self._writer, self._request = writer, request
        self._thinking: list[str] = []
        self._drafts: list[_Draft] = []
        self._vendor: Json = {}

    def whole(self, body: bytes) -> None:
        chunk = decode(_CHUNK, body)
        if chunk.error or not chunk.choices:
            raise Refused(body)
        self._usage = chunk.usage
        self._choice(chunk.choices[0], [])

    def feed(self, events: list[bytes]) -> Deltas:
        deltas: Deltas = []
        for event in events:
            if event[:6] == b"[DONE]":
                # With nothing before it, the marker is a gateway's, whose upstream failed.
                self.closed = bool(self.finished or self._content or self._drafts or self._usage)
                break
            chunk = decode(_CHUNK, event)
            if chunk.error or (chunk.message and not chunk.choices):
                raise Refused(event)
            if chunk.usage or chunk.x_groq:
                self._usage = chunk.usage or (chunk.x_groq or _Groq()).usage or self._usage
            for choice in chunk.choices or ():
                if not choice.index:
                    self._choice(choice, deltas)
        return deltas

    def _choice(self, choice: _Choice, deltas: Deltas) -> None:
        if reason := choice.finish_reason:
            if reason in ("error", "network_error", "insufficient_system_resource"):
                raise Refused(choice.error or f"The reply ended with {reason}.")
            self._reason, self.finished = reason, True
            self._usage = self._usage or choice.usage
        if (turn := choice.delta or choice.message) is None:
            return
        if turn.reasoning_content or turn.reasoning:
            field = "reasoning_content" if turn.reasoning_content else "reasoning"
            self._think(getattr(turn, field), field, deltas)
        if turn.reasoning_details:
            if not self._thinking and (spelled := _spelled(turn.reasoning_details)):
                deltas.append(ThinkingDelta(spelled))
            self._details(turn.reasoning_details, choice.delta is not None)
        if content := turn.content or turn.refusal:
            if not turn.content:
                self._refused = True
            if isinstance(content, str):
                self._say(content, deltas)
            else:
                self._chunks(content, deltas)
        for note in turn.annotations or ():
            page = note.get("url_citation") or {}
            self._cite(page.get("url"), page.get("title"))
        if turn.extra_content:
            self._vendor["extra_content"] = turn.extra_content
        if turn.tool_calls:
            for piece in turn.tool_calls:
                self._piece(piece, choice.delta is not None)

    def _say(self, text: str, deltas: Deltas) -> None:
        if self._content is None:
            may_call = self._request.options.get("tool_choice") != "none"
            tools = self._request.tools if may_call else ()
            self._content = TextSorter(tools, self._writer.facts.think_tag_in_prompt)
        if self._vendor:  # the server has taken the thoughts out itself
            self._content.starts_in_thought = False
        self._content.feed(text, deltas)

    def flush(self) -> Deltas:
        deltas: Deltas = []
        if self._content and not self._flushed:
            self._flushed = True
            self._content.end(deltas, self._reason == "length")
        return deltas

    def _think(self, text: str, field: str, deltas: Deltas) -> None:
        self._vendor["field"] = field
        self._thinking.append(text)
        deltas.append(ThinkingDelta(text))

    def _chunks(self, chunks: list[Json], deltas: Deltas) -> None:
        """Mistral's content can be a list of thoughts and texts."""
        for chunk in chunks:
            for thought in chunk.get("thinking") or ():
                self._think(str(thought.get("text", "")), "content", deltas)
            if text := str(chunk.get("text") or ""):
                self._say(text, deltas)

    def _details(self, pieces: list[Json], streamed: bool) -> None:
        """A signature covers a whole thought, so the pieces of one are joined."""
        details = self._vendor.setdefault("reasoning_details", [])
        for piece in pieces:
            last = details[-1] if details and streamed and "data" not in piece else None
            if last and all(last.get(key) == piece.get(key) for key in ("type", "index")):
                for key, value in piece.items():
                    if value:
                        grows = key in ("text", "summary")
                        last[key] = (last.get(key) or "") + value if grows else value
            else:
                details.append(piece)

    def _piece(self, piece: _Call, streamed: bool) -> None:
        function = piece.function or _Function()
        draft = self._continued(piece, function) if streamed else None
        if draft is None:
            self._drafts.append(draft := _Draft(piece.id, piece.index))
        draft.id, draft.name = draft.id or piece.id, draft.name or function.name or ""
        if function.arguments:
            draft.arguments.append(function.arguments)
        if piece.extra_content:
            draft.vendor = {"extra_content": piece.extra_content}

    def _continued(self, piece: _Call, function: _Function) -> _Draft | None:
        """The call that a piece belongs to. Indexes and ids may be missing, repeated or reused."""
        fitting = [draft for draft in self._drafts if piece.index in (None, draft.index)]
        if not fitting:
            return None
        draft = ([draft for draft in fitting if piece.id and draft.id == piece.id] or fitting)[-1]
        if not (function.name and draft.name):
            return draft
        if function.name != draft.name or (piece.id and draft.id and piece.id != draft.id):
            return None
        # The same name again: a second call, unless the server repeats it with every piece.
        again = not piece.id or function.arguments
        return None if again and _is_whole(draft.arguments) else draft

    def reply(self) -> Reply:
        parts: list[Part] = []
        if vendor := self._vendor:
            details = vendor.get("reasoning_details", [])
            if details:  # they hold the same words as `reasoning`
                vendor.pop("field", None)
            parts.append(Thinking("".join(self._thinking) or _spelled(details), vendor=vendor))
        if self._content:
            self.flush()
            parts += self._parts_of(self._content)
        for draft in self._drafts:
            parts.append(self._call(draft.id, draft.name, _joined(draft.arguments), draft.vendor))
        reason = _REASONS.get(self._reason, "other") if self._reason else None
        if reason == "refusal" and not self._refused:
            self._refusal = FILTERED
        if self._writer.provider == "openrouter" and self._usage:
            self._cost = _cost(self._usage)
        return self._reply(parts, "refusal" if self._refused else reason, _usage(self._usage))

    def _parts_of(self, content: TextSorter) -> list[Part]:
        parts: list[Part] = []
        if thought := "".join(content.thinking):
            parts.append(Thinking(thought))
        if text := "".join(content.text):
            parts.append(Text(text))
        for written in () if self._drafts else content.calls:
            call = self._call(None, written.name, written.arguments)
            read = written.arguments is not None
            parts.append(call if read else replace(call, error=UNREADABLE_CALL))
        return parts


def _cost(usage: _Usage) -> float | None:
    if type(usage.cost) not in (int, float):
        return None
    # With the user's own key, `cost` is only OpenRouter's fee.
    upstream = usage.is_byok and (usage.cost_details or {}).get("upstream_inference_cost")
    return float(usage.cost + (upstream or 0))


def _spelled(details: list[Json]) -> str:
    return "".join([str(item.get("text") or item.get("summary") or "") for item in details])


def _joined(pieces: list[Any]) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    return "".join(pieces) if all(type(piece) is str for piece in pieces) else pieces[-1]


def _is_whole(pieces: list[Any]) -> bool:
    if not pieces or not isinstance(pieces[-1], str):
        return bool(pieces)
    try:
        return pieces[-1].rstrip().endswith("}") and decode(Decoder(), _joined(pieces)) is not None
    except ValueError:
        return False


def _usage(usage: _Usage | None) -> Usage:
    if usage is None:
        return Usage()
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    # Google and xAI count thinking only in the total.
    hidden = max(0, (usage.total_tokens or 0) - prompt - completion)
    read = usage.prompt_tokens_details or _NO_DETAILS
    cached = usage.cached_tokens or usage.num_cached_tokens or usage.prompt_cache_hit_tokens
    return Usage(
        prompt,
        completion + hidden,
        read.cached_tokens or cached or 0,
        read.cache_write_tokens or 0,
        (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or hidden,
    )
