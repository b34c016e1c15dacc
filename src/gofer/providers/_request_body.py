"""What all protocols share in writing a request: each message and tool is encoded once."""

import logging
import re
from binascii import b2a_base64, crc32
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Raw, Struct
from msgspec.structs import replace

from gofer._core.model import Request, ToolSpec
from gofer.errors import BadRequest, UsageError
from gofer.messages import Media, Message, Part, Text, Thinking, ToolOutput
from gofer.providers._facts import LEVELS, Facts
from gofer.providers._json import Json, encode
from gofer.providers._thinking import Effort, effort_for
from gofer.providers._vendors import CACHE_KEY_HEADERS, CACHE_KEYS

_MOST_TOOLS_KEPT = 2048
_SHORT_HISTORY = 8
_OPENING, _GO_ON = Message.user("Begin."), Message.user("Go on.")
_SAMPLING = ("temperature", "top_p", "top_k")  # models that reason refuse these
_UNSUPPORTED = (
    r"unsupported|not support|deprecated|may only be set|cannot both|must be unset"
    r"|only \S+ is allowed"
)
_STALE = (
    r"signature|encrypted.content|type 'reasoning'|thinking`? block|different conversation"
    r"|srvtoolu_|server_tool_use|web_search_call|encrypted_index"
)
_ABOUT_THINKING = r"thinking|reasoning|effort|budget"
_ABOUT_MORE = r"tool_choice|passed back|reasoning_content|function tools|max_tokens"
# Fields that are sent unasked, and the words with which some accounts and servers refuse them.
_EXTRAS = {
    "reasoning.summary": r"verified to generate reasoning summaries",
    "include": r"encrypted content is not supported",
    "stream_options": r"((unknown|unrecognized|unsupported)[^.{]{0,40}|'body', ')stream_options",
    "cache_control": r"(?<!\.)cache_control: extra inputs",
    "cachePoint": r"cachePoint|cache point|prompt caching",
    "prompt_cache_key": r"prompt_cache_key",
    "session_id": r"session_id",
}
_PLAIN_KEY = re.compile(r"[A-Za-z0-9_-]{1,64}")
_log = logging.getLogger("gofer.providers")


class _Written(Struct):
    """The start of a conversation, encoded."""

    later: list[Message]  # all but the first, which holds this
    encoded: list[Raw] = []
    last: Message | None = None


class Writer:
    """Writes the requests of one model. The history comes before all that may vary."""

    opens_with_user: ClassVar[bool] = False
    after_tools: bytes = b""  # a turn to put between tool results and the user's next words

    def __init__(self, provider: str, model: str, facts: Facts) -> None:
        self.facts = facts
        self.provider, self.model, self.origin = provider, model, f"{provider}:{model}"
        self.real_names: dict[str, str] = {}  # of the tools whose names had to change
        self.refused: set[str] = set()  # options and extras
        self.users_roles = {"user"}  # neighbours with any of these share one turn
        self._refused_levels: set[str] = set()  # of thinking
        self._warned: set[str] = set()
        self._key = f"{type(self).__name__} {self.origin}"
        self._progress = f"{self._key} written"
        self._tools: dict[tuple[str, str, int], tuple[Raw, Json]] = {}

    def body(self, request: Request, system: str, options: Json, stream: bool) -> Json:
        """Take the neutral options out of `options`. The caller adds those that are left."""
        raise NotImplementedError

    def message(self, role: str, parts: list[Part]) -> list[Json]:
        raise NotImplementedError

    def tool(self, name: str, description: str, schema: Json) -> Json:
        raise NotImplementedError

    def output_format(self, schema: Json) -> Json | None:
        """The fields that enforce this schema, if the protocol can."""
        raise NotImplementedError

    def write(self, request: Request, options: Json, stream: bool, native_output: bool) -> bytes:
        system, messages = request.system, request.messages
        if not _are_messages(messages):
            raise UsageError("A prompt is a string or a list of gofer.Message.")
        while messages and messages[0].role == "system":
            system, messages = f"{system}\n\n{messages[0].text}".strip(), messages[1:]
            request = request.replace(messages=messages)
        if messages and messages[-1].paused and not self._is_own(messages[-1]):
            request = request.replace(messages=[*messages, _GO_ON])  # others cannot take it up
        options = self._usable(options) if options else {}
        enforced = None
        if (schema := request.output_schema) is not None:
            enforced = self.output_format(schema) if native_output else None
            if not enforced:
                wish = "Give your final answer as JSON alone, valid under this JSON Schema:"
                system = f"{system}\n\n{wish}\n{encode(schema).decode()}".strip()
        body = self.body(request, system, options, stream)
        if request.cache_key and (field := CACHE_KEYS.get(self.provider)):
            body[field] = wire_id(request.cache_key, _PLAIN_KEY)
        for path in self.refused:
            table, _, field = path.rpartition(".")
            (body.get(table, {}) if table else body).pop(field, None)
        body = _merged(body, enforced) if enforced else body
        return encode(_merged(body, options) if options else body)

    def _usable(self, options: Json) -> Json:
        """A copy without the options that this model refuses."""
        if (sampling := options.keys() & _SAMPLING) and not self.facts.sampling:
            self._leave_out(sampling)
        elif sampling and not self.facts.sampling_while_thinking and self._thinks(options):
            options = self.without(options, sampling, "while it thinks")
        return {key: item for key, item in options.items() if key not in self.refused}

    def headers(self, request: Request) -> dict[str, str]:
        """The cache key, for the vendors that take it outside the body."""
        if request.cache_key and (name := CACHE_KEY_HEADERS.get(self.provider)):
            return {name: wire_id(request.cache_key, _PLAIN_KEY)}
        return {}

    def give_way(self, request: Request, options: Json, refusal: str) -> bool:
        """From now on leave out what was refused, if it can be done without. True if it can."""
        named = {path for path, words in _EXTRAS.items() if re.search(words, refusal, re.I)}
        if re.search(_UNSUPPORTED, refusal, re.I):
            named |= {name for name in _SAMPLING if name in refusal and name in options}
        if named:
            self._leave_out(named)
            return True
        if re.search(_STALE, refusal, re.I):
            return self._drop_signatures(request)
        words = refusal.replace(self.origin, "").lower()
        if re.search(_ABOUT_THINKING, words) and not re.search(_ABOUT_MORE, words):
            if effort := self.effort(dict(options)):
                self.refuse_effort(effort, words)
                return True
        return False

    def effort(self, options: Json) -> Effort | None:
        """Take the option `thinking` out, unless it is a table in the vendor's own form."""
        if isinstance(options.get("thinking"), dict | None):
            return None
        value = options.pop("thinking")
        effort = effort_for(value, self.facts.thinking_levels, self._refused_levels)
        # A level that is sent by name may be the vendor's own word, which the vendor checks.
        if effort and effort.level not in LEVELS and self.facts.thinking_style != "level":
            raise UsageError(f'No thinking level "{effort.level}". Use {", ".join(LEVELS)}.')
        return effort

    def without(self, options: Json, names: Iterable[str], when: str) -> Json:
        """The options without those that this request cannot have. Each is warned about once."""
        given = {name for name in names if options.get(name) is not None}
        if new := given - self._warned:
            self._warned |= new
            _log.warning(
                "%s takes no %s %s: left out.", self.origin, " or ".join(sorted(new)), when
            )
        return {name: value for name, value in options.items() if name not in given}

    def _thinks(self, options: Json) -> bool:
        if effort := self.effort(dict(options)):
            return effort.budget > 0
        return "none" not in (self.facts.thinking_levels or ("none",))

    def refuse_effort(self, effort: Effort, refusal: str) -> None:
        self._refused_levels.add(effort.level)
        _log.warning('%s refused the thinking level "%s": %s', self.origin, effort.level, refusal)

    def vendor_tools(self, options: Json, search: Json | None = None) -> list[Json]:
        """Take out the options `tools` and `web_search`. `search` is the vendor's search tool."""
        tools, wish = options.pop("tools", None) or [], options.pop("web_search", None)
        if not isinstance(tools, list | tuple) or not all(isinstance(t, dict) for t in tools):
            raise UsageError("The option tools is a list of tables, each in the vendor's own form.")
        if not wish:
            return list(tools)
        if search is None:
            raise UsageError(
                f"{self.origin} has no web search of its own. "
                'Leave out the option web_search, and give the agent the tool "web_search".'
            )
        return [*tools, {**search, **search_settings(wish)}]

    def cannot_send(self, media: Media, advice: str) -> BadRequest:
        what = media.name or media.media_type
        return BadRequest(f"{self.origin} cannot take the file {what}. {advice}", status=400)

    def refuse_audio(self, parts: list[Part], advice: str) -> None:
        for part in parts:
            for media in part.media if type(part) is ToolOutput else (part,):
                if type(media) is Media and is_audio(media):
                    raise self.cannot_send(media, advice)

    def _leave_out(self, names: set[str]) -> None:
        if new := names - self.refused:
            self.refused = self.refused | new
            _log.warning("%s takes no %s: left out.", self.origin, " or ".join(sorted(new)))

    def _drop_signatures(self, request: Request) -> bool:
        # Signatures are tied to a key, or to all that came before them, which compaction changes.
        signed = [m for m in request.messages if any(p.vendor for p in self._sendable(m))]
        for message in signed:
            message.__dict__[f"{self._key} stale"] = True
        for message in request.messages:
            for key in (self._key, f"{self._key} joined", self._progress):
                message.__dict__.pop(key, None)
        return bool(signed)

    def history(self, messages: Sequence[Message], first: Json | None = None) -> list[Json | Raw]:
        """Empty messages are left out, and neighbours of one role are joined."""
        # A long conversation's first message keeps how far the last request got.
        notes = messages[0].__dict__ if len(messages) > _SHORT_HISTORY else {}
        if self.opens_with_user and messages and messages[0].role == "assistant":
            messages = [_OPENING, *messages]
        written: _Written | None = notes.pop(self._progress, None)
        if written and written.later == messages[1 : len(written.later) + 1]:
            self._extend(written, new := messages[len(written.later) + 1 :])
            written.later += new
        else:
            self._extend(written := _Written(list(messages[1:])), messages)
        if written.last is None:
            raise UsageError("The prompt is empty. Give the model something to answer.")
        turns: list[Json | Raw] = [first, *written.encoded] if first else [*written.encoded]
        notes[self._progress] = written
        return turns

    def _extend(self, written: _Written, messages: Sequence[Message]) -> None:
        key, bridge, encoded, last = self._key, self.after_tools, written.encoded, written.last
        users = self.users_roles
        for message in messages:
            role = message.role
            if last and (last.role == role or (role in users and last.role in users)):
                message = self._joined(last, message)
                encoded.pop()
            if data := message.__dict__.get(key) or self._encode(message):
                if bridge and last and last.role == "tool" and role in users:
                    encoded.append(Raw(bridge))
                encoded.append(Raw(data))
                last = message
        written.last = last

    def tools(self, tools: Sequence[ToolSpec], others: Sequence[Json] = ()) -> list[Json | Raw]:
        """The agent's tools, then the vendor's own."""
        known, encoded = self._tools, []
        for tool in tools:
            schema = tool.input_schema
            key = tool.name, tool.description, id(schema)
            if (found := known.get(key)) is None:
                if len(known) > _MOST_TOOLS_KEPT:
                    known.clear()
                if (name := wire_name(tool.name)) != tool.name:
                    self.real_names[name] = tool.name
                # The schema is kept so that no other object can take its id.
                found = known[key] = Raw(encode(self.tool(name, tool.description, schema))), schema
            encoded.append(found[0])
        return [*encoded, *others]

    def _encode(self, message: Message) -> bytes:
        parts = self._sendable(message)
        data = b""
        for part in parts:
            if type(part) is not Thinking:  # thoughts alone are no turn
                data = encode(self.message(message.role, parts))[1:-1]
                break
        message.__dict__[self._key] = data
        return data

    def _is_own(self, message: Message) -> bool:
        return message.origin == self.origin and f"{self._key} stale" not in message.__dict__

    def _sendable(self, message: Message) -> list[Part]:
        """Only the model that wrote them gets thoughts and signatures back."""
        parts = []
        for part in message.parts:
            if (part.vendor is not None or type(part) is Thinking) and not self._is_own(message):
                if type(part) is Thinking:
                    continue
                part = replace(part, vendor=None)
            if type(part) is not Text or part.text.strip() or part.vendor:
                parts.append(part)
        return parts

    def _joined(self, first: Message, second: Message) -> Message:
        found: tuple[Message, Message] | None = second.__dict__.get(f"{self._key} joined")
        if found is None or found[0] is not first:
            parts = (*self._sendable(first), *self._sendable(second))
            found = first, Message(first.role, parts, self.origin)
            second.__dict__[f"{self._key} joined"] = found
        return found[1]


def _are_messages(value: object) -> bool:
    """Judged by its two ends, so that a long history costs nothing here."""
    if not isinstance(value, (list, tuple)):
        return False
    return not value or (isinstance(value[0], Message) and isinstance(value[-1], Message))


@lru_cache(_MOST_TOOLS_KEPT)
def wire_name(name: str) -> str:
    """A tool's name as every vendor accepts it."""
    if re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII):
        return name
    stem = re.sub(r"^(?![A-Za-z_])|[^\w-]", "_", name, flags=re.ASCII)
    return f"{stem[:55]}_{crc32(name.encode(errors='replace')):08x}"


def wire_id(id: str, valid: re.Pattern[str]) -> str:
    """A call's id if the vendor accepts it, else nine letters and digits, which all do."""
    if valid.fullmatch(id):
        return id
    from hashlib import sha256

    digest = b2a_base64(sha256(id.encode(errors="replace")).digest())
    return digest.translate(None, b"+/")[:9].decode()


def content_of(parts: list[Part], block: Callable[[Text | Media], Json]) -> str | list[Json]:
    """Plain text where that will do, since every server takes it."""
    texts = [part.text for part in parts if type(part) is Text]
    if len(texts) == len(parts):
        return "\n\n".join(texts)
    return [block(part) for part in parts if isinstance(part, Text | Media)]


def base64(media: Media) -> str:
    return b2a_base64(media.data, newline=False).decode()


def media_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{base64(media)}"


def is_image(media: Media) -> bool:
    return media.media_type.startswith("image/")


def is_audio(media: Media) -> bool:
    return media.media_type.startswith("audio/")


def audio_format(media: Media) -> str:
    """The usual ending of a file of this type, by which vendors name the format."""
    subtype = media.media_type.partition("/")[2].partition(";")[0].strip().lower()
    subtype = subtype.removeprefix("x-")
    return {"mpeg": "mp3", "wave": "wav", "mp4": "m4a", "opus": "ogg"}.get(subtype, subtype)


def search_settings(wish: Any) -> Json:
    if not isinstance(wish, bool | dict):
        raise UsageError("The option web_search is true, or a table of the vendor's settings.")
    return wish if isinstance(wish, dict) else {}


def stops(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _merged(base: Json, extra: Mapping[str, Any]) -> Json:
    """Tables are merged key by key, and None takes a field away."""
    merged = dict(base)
    for key, value in extra.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = _merged(merged[key], value)
        else:
            merged[key] = value
    return merged
