"""Google's Gemini API."""

import re
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Struct, convert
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
from gofer.providers._json import ANY, Json, decode, encode
from gofer.providers._keys import Key
from gofer.providers._reply_parts import Deltas, Reader, vendor_block
from gofer.providers._request_body import Writer, base64, stops, wire_name

# Gemini 3 refuses a call without a signature. Google gives this one for calls of other models.
_UNSIGNED = "skip_thought_signature_validator"
_LEAST_BUDGET = 512  # that every model takes
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_GENERATION = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "max_tokens": "maxOutputTokens",
    "stop": "stopSequences",
}
_BLOCKS = """SAFETY RECITATION BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION
IMAGE_SAFETY IMAGE_RECITATION IMAGE_PROHIBITED_CONTENT PUP_LIMITED_DISABLED"""
# The sample was invalid. The next one is usually sound.
_INVALID = ("MALFORMED_", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
_PART_KEYS = {"text", "thought", "thoughtSignature", "functionCall", "partMetadata"}
_REASONS: dict[str, StopReason] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "length",
    **dict.fromkeys(_BLOCKS.split(), "refusal"),
}


class GeminiWriter(Writer):
    opens_with_user = True
    needs_server_tools_flag: ClassVar[bool] = True

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        body: Json = {}
        if isinstance(settings := options.get("web_search"), dict):
            options["web_search"] = {"googleSearch": settings}
        others = self.vendor_tools(options, {"googleSearch": {}}) if options else []
        if request.tools:
            body["tools"] = [{"functionDeclarations": self.tools(request.tools)}, *others]
            if others and self.needs_server_tools_flag and self.facts.signed_calls:
                body["toolConfig"] = {"includeServerSideToolInvocations": True}
        elif others:
            body["tools"] = others
        if system:
            body["systemInstruction"] = {"parts": [{"text": system}]}
        body["contents"] = self.history(request.messages)
        if options:
            self._translate(options, body, bool(request.tools))
        return body

    def _translate(self, options: Json, body: Json, has_tools: bool) -> None:
        options["stop"] = stops(options.get("stop"))
        given = {field: options.pop(name, None) for name, field in _GENERATION.items()}
        config = {field: value for field, value in given.items() if value is not None}
        if effort := self.effort(options):
            by_level = effort.budget and self.facts.thinking_style == "level"
            level, budget = effort.level.upper(), effort.budget
            if budget and (limit := config.get("maxOutputTokens")):
                budget = effort.budget_within(limit, _LEAST_BUDGET)
            amount = {"thinkingLevel": level} if by_level else {"thinkingBudget": budget}
            config["thinkingConfig"] = {"includeThoughts": effort.wanted, **amount}
        elif own := options.pop("thinking", None):
            config["thinkingConfig"] = own
        if config:
            body["generationConfig"] = config
        if (choice := options.pop("tool_choice", None)) and has_tools:
            if isinstance(choice, str):
                named = {"mode": "ANY", "allowedFunctionNames": [wire_name(choice)]}
                choice = {"mode": _MODES[choice]} if choice in _MODES else named
            body.setdefault("toolConfig", {})["functionCallingConfig"] = choice

    def tool(self, name: str, description: str, schema: Json) -> Json:
        schema = _schemas.inlined(_schemas.as_object(schema))
        return {"name": name, "description": description, "parametersJsonSchema": schema}

    def output_format(self, schema: Json) -> Json | None:
        if _schemas.is_recursive(schema):
            return None
        shape = {"responseJsonSchema": _schemas.inlined(schema)}
        return {"generationConfig": {"responseMimeType": "application/json", **shape}}

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        blocks = [_with_vendor(part) for part in parts]
        if role == "assistant":
            first_call = next((block for block in blocks if "functionCall" in block), None)
            if first_call and self.facts.signed_calls:
                first_call.setdefault("thoughtSignature", _UNSIGNED)
            return [{"role": "model", "parts": blocks}]
        turns = [{"role": "user", "parts": blocks}]
        for part in parts:
            if type(part) is ToolOutput and part.media:
                label = {"text": f"From the call {part.call_id} of {part.name}:"}
                turns.append({"role": "user", "parts": [label, *map(_block, part.media)]})
        return turns


def _with_vendor(part: Part) -> Json:
    vendor = part.vendor or {}
    return dict(vendor["block"]) if "block" in vendor else {**_block(part), **vendor}


def _block(part: Part) -> Json:
    if isinstance(part, ToolCall):
        call = {"id": part.id, "name": wire_name(part.name), "args": part.arguments}
        return {"functionCall": call}
    if isinstance(part, ToolOutput):
        named = {"id": part.call_id, "name": wire_name(part.name)}
        response = {"error" if part.is_error else "output": part.text}
        return {"functionResponse": {**named, "response": response}}
    if isinstance(part, Media):
        if part.url:
            return {"fileData": {"mimeType": part.media_type, "fileUri": part.url}}
        return {"inlineData": {"mimeType": part.media_type, "data": base64(part)}}
    return {"text": part.text} if isinstance(part, Text) else {"text": part.text, "thought": True}


class _Call(Struct, gc=False):
    name: str = ""
    args: Any = None
    id: str | None = None


class _Part(Struct, rename="camel", gc=False):
    text: str | None = None
    thought: bool | None = False
    thought_signature: str | None = None
    function_call: _Call | None = None
    block: Json | None = None  # the whole part, if it is of one of Google's own tools


class _Content(Struct, gc=False):
    parts: list[Json] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    grounding_metadata: Json | None = None
    index: int = 0


class _Usage(Struct, rename="camel", frozen=True, gc=False):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    cached_content_token_count: int = 0


class _Chunk(Struct, rename="camel", gc=False):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: Json | None = None
    error: Any = None


_CHUNK = Decoder(_Chunk)


class _Reader(Reader):
    _reason: StopReason | None = None
    _usage = _Usage()

    def __init__(self, writer: Writer, request: Request) -> None:
        super().__init__(writer, request)
        self._pays_per_query = writer.facts.signed_calls  # before Gemini 3, per prompt
        self._queries: set[str] = set()
        self._sources: list[Json] = []
        self._parts: list[tuple[_Part, list[str]]] = []

    def whole(self, body: bytes) -> None:
        # Behind a gateway that drops alt=sse, a stream comes as one array of its chunks.
        listed = body[:64].lstrip()[:1] == b"["
        self.feed([encode(chunk) for chunk in decode(ANY, body)] if listed else [body])
        if not (self.finished or (self._parts and not listed)):
            raise Refused(body)

    def feed(self, events: list[bytes]) -> Deltas:
        deltas: Deltas = []
        for event in events:
            chunk = decode(_CHUNK, event)
            if chunk.error:
                raise Refused(chunk.error)
            self._usage = chunk.usage_metadata or self._usage
            if (feedback := chunk.prompt_feedback) and feedback.get("blockReason"):
                self._reason, self.finished = "refusal", True
                self._refusal = str(feedback.get("blockReasonMessage") or feedback["blockReason"])
            for candidate in chunk.candidates or ():
                if not candidate.index:
                    self._candidate(candidate, deltas)
        return deltas

    def _candidate(self, candidate: _Candidate, deltas: Deltas) -> None:
        for fields in (candidate.content and candidate.content.parts) or ():
            is_known = fields.keys() <= _PART_KEYS or fields.get("text") or "functionCall" in fields
            part = convert(fields, _Part) if is_known else _Part(block=fields)
            if text := part.text:
                deltas.append(ThinkingDelta(text) if part.thought else TextDelta(text))
            self._add(part)
        if candidate.grounding_metadata:
            self._ground(candidate.grounding_metadata)
        if reason := candidate.finish_reason:
            # Vertex also gives UNEXPECTED_TOOL_CALL beside a call that is sound.
            usable = reason in _INVALID and any(part.function_call for part, _ in self._parts)
            if reason.startswith(_INVALID) and not usable:
                raise Overloaded(f"{self._origin} wrote an invalid reply ({reason}).", code=reason)
            self._reason, self.finished = _REASONS.get(reason, "other"), True
            if self._reason == "refusal":
                self._refusal = candidate.finish_message or reason

    def _ground(self, metadata: Json) -> None:
        """Cite the sources that support a part of the answer, not all that were found."""
        self._queries.update(filter(None, metadata.get("webSearchQueries") or ()))
        self._sources += metadata.get("groundingChunks") or ()  # a stream's indexes count on
        for support in metadata.get("groundingSupports") or ():
            for index in support.get("groundingChunkIndices") or ():
                if index < len(self._sources) and (page := self._sources[index].get("web")):
                    self._cite(page.get("uri"), page.get("title"))

    def _add(self, part: _Part) -> None:
        """A stream's pieces of text are one part, up to the piece that carries a signature."""
        if self._parts and not (part.function_call or part.block):
            last, pieces = self._parts[-1]
            closed = last.function_call or last.block or last.thought_signature
            if not closed and last.thought == part.thought:
                pieces.append(part.text or "")
                last.thought_signature = part.thought_signature
                return
        if part.text or part.function_call or part.block or part.thought_signature:
            self._parts.append((part, [part.text or ""]))

    def reply(self) -> Reply:
        parts: list[Part] = []
        for part, pieces in self._parts:
            vendor = (
                {"thoughtSignature": part.thought_signature} if part.thought_signature else None
            )
            if part.block:
                parts.append(vendor_block(part.block))
            elif call := part.function_call:
                parts.append(self._call(call.id, call.name, call.args, vendor))
            else:
                parts.append((Thinking if part.thought else Text)("".join(pieces), vendor=vendor))
        used = self._usage
        usage = Usage(
            used.prompt_token_count + used.tool_use_prompt_token_count,
            used.candidates_token_count + used.thoughts_token_count,
            used.cached_content_token_count,
            0,
            used.thoughts_token_count,
            web_searches=len(self._queries) if self._pays_per_query else min(len(self._queries), 1),
        )
        return self._reply(parts, self._reason, usage)


class Vector(Struct):
    values: list[float]


class _Vectors(Struct):
    embeddings: list[Vector]


class Gemini(Client):
    writer = GeminiWriter
    reader = _Reader
    embedding_batch = 100

    def _base_url(self, given: str) -> str:
        return given if re.search(r"^$|/v1(beta|alpha)?\d*$", given) else f"{given}/v1beta"

    def _path(self, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"/{self._resource}:{method}"

    @property
    def _resource(self) -> str:
        name = re.sub(r"[^\w./-]|\.\.", "_", self._model, flags=re.A)  # it is part of the address
        return name if name.startswith(("models/", "tunedModels/")) else f"models/{name}"

    def _headers(self, key: Key | None) -> dict[str, str]:
        return {"x-goog-api-key": key.value} if key else {}

    async def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        model = self._resource
        body = {"requests": [{"model": model, "content": {"parts": [{"text": t}]}} for t in texts]}
        url = self._url(f"/{model}:batchEmbedContents")
        found: _Vectors = await self._fetch(url, body, Decoder(_Vectors))
        return [vector.values for vector in found.embeddings]
