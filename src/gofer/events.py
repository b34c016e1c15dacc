"""The one vocabulary: what is stored is what subscribers, `--json` and the HTTP API see.

Subclass `Event` for events of your own. Only `Delta`s are shown and never stored.
"""

import re
from typing import Any, ClassVar, Literal

from msgspec import NODEFAULT, Struct, StructMeta, field

from gofer.errors import UsageError
from gofer.messages import Media, Message, StopReason, Usage

__all__ = [
    "CallAnswered",
    "CallWaiting",
    "CancelRequested",
    "Compacted",
    "Delta",
    "Effect",
    "Evaluated",
    "Event",
    "Feedback",
    "ModelReplied",
    "Outcome",
    "Pending",
    "ReplyDiscarded",
    "ResultKept",
    "Rewound",
    "RunEnded",
    "RunStarted",
    "SessionStarted",
    "Spent",
    "Status",
    "SubagentEvent",
    "TextDelta",
    "ThinkingDelta",
    "ToolEnded",
    "ToolOutputDelta",
    "ToolStarted",
    "UnknownEvent",
    "UserMessage",
]

FORMAT = 1
Effect = Literal["read", "idempotent", "once"]
Outcome = Literal["completed", "failed", "cancelled", "timed_out", "denied", "unknown"]
Status = Literal["done", "waiting", "limit", "cancelled", "failed"]
KINDS: dict[str, type["Event"]] = {}
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_DATACLASS_ADDS = ("init", "repr", "eq", "hash", "setattr", "delattr", "match_args", "replace")


class _EventClass(StructMeta):
    """Names and registers each kind of event. `@dataclass` on one is allowed and adds nothing."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any
    ) -> Any:
        kind = options.pop("tag", None) or body.get("type") or _WORD_START.sub("_", name).lower()
        if kind in KINDS and KINDS[kind].__module__ == __name__:
            raise UsageError(f'The event type "{kind}" is built in. Rename {name}.')
        for key in _declared(body) & {"type", "seq", "at"} if KINDS else ():
            if key != "type" or "type" not in body:
                raise UsageError(f'gofer sets "{key}" on every event. Rename that field of {name}.')
        body = {key: _as_default(value) for key, value in body.items()} | {"type": kind}
        made: Any = super().__new__(mcs, name, bases, body, tag=kind, **options)
        if bases != (Struct,):
            KINDS[kind] = made
        return made

    def __setattr__(cls, name: str, value: Any) -> None:
        if name.strip("_") not in _DATACLASS_ADDS:
            super().__setattr__(name, value)


def _declared(body: dict[str, Any]) -> set[str]:
    if annotate := body.get("__annotate_func__"):  # Python 3.14 and later
        try:
            return set(annotate(1))
        except NameError:  # it names a class that is defined further down
            return set()
    return set(body.get("__annotations__", ()))


def _as_default(value: Any) -> Any:
    if type(value).__module__ != "dataclasses" or not hasattr(value, "default_factory"):
        return value
    if callable(value.default_factory):
        return field(default_factory=value.default_factory)
    return field(default=NODEFAULT if value.default is value.default_factory else value.default)


class Event(Struct, metaclass=_EventClass, kw_only=True, omit_defaults=True, tag_field="type"):
    """A fact in a session's log. `type` is the class's name in snake case, unless it is set."""

    type: ClassVar[str] = "event"
    seq: int = 0  # the position in the log, from 1; set by the append
    at: float = 0.0  # seconds since the epoch; set by the append


class SessionStarted(Event):
    """Always the first event."""

    format: int
    agent: str = ""
    user: str | None = None
    parent: str | None = None  # the session whose call started this one
    forked_from: str | None = None
    meta: dict[str, Any] = {}


class UserMessage(Event):
    """Input. A second message with the same `key` is not appended."""

    message: Message
    key: str | None = None
    by: str | None = None
    output: dict[str, Any] | None = None  # the JSON Schema that this message's answer must fit

    @property
    def text(self) -> str:
        return self.message.text


class Feedback(Event):
    """Words from an extension that the model reads at its next turn."""

    text: str
    source: str = ""


class RunStarted(Event):
    """A process began to work on the session, or went on after a wait or a crash.

    `instructions` and `tools`, which a replay compares, are stored only when they have changed.
    `loaded` holds the arguments with which `Agent.load(agent)` gives this agent again, if any do.
    """

    agent: str = ""
    model: str = ""
    workspace: str = ""
    instructions: str | None = None
    tools: dict[str, Any] | None = None
    loaded: dict[str, str] | None = None


class RunEnded(Event):
    status: Status
    reason: str = ""
    text: str = ""
    output: Any = None  # a typed answer, as JSON data


class ModelReplied(Event):
    message: Message
    stop_reason: StopReason
    usage: Usage
    seen: int  # the request held all input up to this position
    duration: float = 0.0

    @property
    def model(self) -> str:
        return self.message.origin

    @property
    def text(self) -> str:
        return self.message.text


class Spent(Event):
    """Tokens used on the session's behalf by a sub-agent, a summary or a judge."""

    model: str
    usage: Usage
    source: str = ""


class ToolStarted(Event):
    call_id: str
    name: str
    arguments: dict[str, Any]
    effect: Effect


class ToolEnded(Event):
    call_id: str
    name: str
    outcome: Outcome
    text: str = ""
    media: tuple[Media, ...] = ()
    duration: float = 0.0


class Pending(Struct, frozen=True, omit_defaults=True):
    """A question to a person: may this call run (`approval`), or a tool's own (`input`)."""

    id: str
    kind: Literal["approval", "input"]
    name: str
    arguments: dict[str, Any]
    question: str = ""
    preview: str = ""  # the command or the diff


class CallWaiting(Event):
    """A call cannot go on without a person. A sub-agent's call may hold several questions."""

    call_id: str
    pending: tuple[Pending, ...]


class CallAnswered(Event):
    """The answer to a `Pending`: `text` is the input, or the reason for a refusal."""

    id: str
    approved: bool
    text: str = ""
    arguments: dict[str, Any] | None = None
    always: bool = False
    by: str | None = None


class CancelRequested(Event):
    by: str | None = None


class Compacted(Event):
    """The model's history from here on. A number keeps the message that had that index."""

    history: tuple[int | Message, ...]
    seen: int
    reason: str = ""


class ResultKept(Event):
    """The whole of a result that was too big to show the model."""

    call_id: str
    text: str


class Evaluated(Event):
    """A judge's verdict on the answer before it. `score` is from 0 to 1."""

    verdict: Literal["accepted", "revise", "blocked", "unchecked"]
    score: float | None = None
    scores: dict[str, int] = {}
    feedback: str = ""


class Rewound(Event):
    """The conversation is again what it was after event `to`."""

    to: int


class UnknownEvent(Event):
    """An event whose class this process lacks. It is kept as it was stored."""

    kind: str
    data: dict[str, Any]

    def __getattribute__(self, name: str) -> Any:
        return object.__getattribute__(self, "kind" if name == "type" else name)


class Delta(Event):
    """Shown as it happens and never stored; its `seq` is 0."""


class TextDelta(Delta):
    text: str


class ThinkingDelta(Delta):
    text: str


class ToolOutputDelta(Delta):
    call_id: str
    text: str


class ReplyDiscarded(Delta):
    """The model call failed. Drop the text and thinking shown since the last stored reply."""

    reason: str = ""


class SubagentEvent(Delta):
    """An event in the session of the sub-agent that serves `call_id`."""

    call_id: str
    session: str
    event: Event
