"""What is said to a model and by it, in no vendor's format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, get_args

from msgspec import Struct, structs

from gofer.errors import UsageError

__all__ = [
    "Citation",
    "Input",
    "Media",
    "Message",
    "Part",
    "Reply",
    "StopReason",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolOutput",
    "Usage",
]

StopReason = Literal["end", "tool_calls", "length", "refusal", "other"]
_STOP_REASONS = get_args(StopReason)
# `mimetypes` lacks these or spells them as no vendor does, depending on the system.
_AUDIO = {
    ".wav": "audio/wav",
    ".m4a": "audio/mp4",
    ".flac": "audio/flac",
    ".ogg": "audio/ogg",
    ".oga": "audio/ogg",
    ".opus": "audio/ogg",
}


class _Part(Struct, frozen=True, omit_defaults=True, kw_only=True):
    # Signatures and the like, which go back unchanged to the provider that sent them.
    vendor: dict[str, Any] | None = None


class Text(_Part, frozen=True, tag="text"):
    """Words that a user or a model wrote."""

    text: str


class Thinking(_Part, frozen=True, tag="thinking"):
    """A model's reasoning, or its summary. It is no part of the answer."""

    text: str


class Media(_Part, frozen=True, tag="media"):
    """An image, a PDF or audio: its bytes, or a URL that the provider fetches."""

    media_type: str
    data: bytes = b""
    url: str = ""
    name: str = ""

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read an image, a PDF or an audio file. Its name's ending gives its type."""
        import mimetypes

        file = Path(path)
        name = file.name.lower()
        media_type = _AUDIO.get(file.suffix.lower()) or mimetypes.guess_type(name)[0] or ""
        if not media_type.startswith(("image/", "audio/")) and media_type != "application/pdf":
            raise UsageError(f"{file} is not an image or a PDF, nor audio. Send its text instead.")
        try:
            return cls(media_type, file.read_bytes(), name=file.name)
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from None


class ToolCall(_Part, frozen=True, tag="tool_call"):
    """A model's request to run a tool. With `error` set, its arguments could not be read."""

    id: str
    name: str
    arguments: dict[str, Any]
    error: str | None = None


class ToolOutput(_Part, frozen=True, tag="tool_output"):
    """The answer to a `ToolCall`."""

    call_id: str
    name: str
    text: str
    is_error: bool = False
    media: tuple[Media, ...] = ()


class Citation(Struct, frozen=True, omit_defaults=True):
    """A web page that a reply cites, from the vendor's own search. `title` may be empty."""

    url: str
    title: str = ""


Part = Text | Thinking | Media | ToolCall | ToolOutput
Input = str | Media | Sequence[str | Media]


# Messages never change, so providers keep each one's encoded form in its __dict__.
class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    """One turn. A `tool` message answers all calls of the `assistant` message before it."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part, ...]
    origin: str = ""  # the model that wrote it, as "provider:name"
    citations: tuple[Citation, ...] = ()  # each page once, in the order of first mention
    paused: bool = False  # the vendor broke off its own tool's work: send this back and it goes on

    def __post_init__(self) -> None:
        parts: Any = self.parts
        if type(parts) is not tuple:
            structs.force_setattr(self, "parts", _parts(parts))

    @classmethod
    def user(cls, content: Input) -> Self:
        """A user's message: text, a `Media`, or a list of these."""
        return cls("user", _parts(content))

    @classmethod
    def assistant(cls, *parts: str | Part) -> Self:
        """A model's message, from text and parts such as `ToolCall`."""
        return cls("assistant", _parts(parts))

    @property
    def text(self) -> str:
        """The text and the tool results in this message, joined."""
        return "".join([part.text for part in self.parts if isinstance(part, (Text, ToolOutput))])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model asks for, in order."""
        return [part for part in self.parts if type(part) is ToolCall]


def _parts(content: Any) -> tuple[Part, ...]:
    items = content if isinstance(content, (list, tuple)) else (content,)
    for item in items:
        if not isinstance(item, (str, _Part)):
            is_chat = isinstance(item, dict | Message)
            fix = " Give earlier messages as history=[...]." if is_chat else ""
            raise UsageError(f"A message holds text and Media, not {type(item).__name__}.{fix}")
    return tuple([Text(item) if isinstance(item, str) else item for item in items])


class Usage(Struct, frozen=True, omit_defaults=True, gc=False):
    """Tokens. Input includes cached and cache-write tokens; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_1h_tokens: int = 0  # those of the cache-write tokens that are kept for an hour
    web_searches: int = 0  # searches that the vendor ran, and bills for

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.cache_write_1h_tokens + other.cache_write_1h_tokens,
            self.web_searches + other.web_searches,
        )


class Reply(Struct, frozen=True):
    """A model's whole answer to one request."""

    type: ClassVar[str] = "reply"
    message: Message
    stop_reason: StopReason = "end"
    usage: Usage = Usage()
    cost: float | None = None  # in US dollars, where the vendor states it
    refusal: str = ""  # why the vendor refused, where it says so apart from the text

    def __post_init__(self) -> None:
        # The log could store these mistakes, but never read them back.
        if not isinstance(self.message, Message) or not isinstance(self.usage, Usage):
            raise UsageError('A Reply holds a Message and a Usage. Try Reply.of("text").')
        if self.stop_reason not in _STOP_REASONS:
            known = ", ".join(_STOP_REASONS)
            raise UsageError(f"stop_reason is one of {known}, not {self.stop_reason!r}.")
        if {*map(type, counts := structs.astuple(self.usage))} != {int}:
            structs.force_setattr(self, "usage", Usage(*[int(count or 0) for count in counts]))

    @classmethod
    def of(cls, *parts: str | Part, usage: Usage | None = None) -> Self:
        """A reply made of text and parts: `Reply.of("Hello")`."""
        message = Message.assistant(*parts)
        return cls(message, "tool_calls" if message.tool_calls else "end", usage or Usage())

    @property
    def text(self) -> str:
        """The answer, without the thinking."""
        return self.message.text

    @property
    def thinking(self) -> str:
        """The reasoning, as far as the vendor shows it."""
        return "".join([part.text for part in self.message.parts if isinstance(part, Thinking)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model asks for, in order."""
        return self.message.tool_calls

    @property
    def citations(self) -> list[Citation]:
        """The web pages that the answer cites, each with `url` and `title`."""
        return list(self.message.citations)
