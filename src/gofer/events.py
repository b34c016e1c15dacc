"""The one vocabulary: what is stored is what subscribers, `--json` and the HTTP API see.

Subclass `Event` for events of your own. Only `Delta`s are shown and never stored.
"""

import dataclasses
import logging
import re
from typing import Any, ClassVar, Literal

from msgspec import NODEFAULT, Struct, StructMeta, field, to_builtins

from gofer.errors import UsageError
from gofer.messages import Media, Message, StopReason, Usage

__all__ = [
    "CallAnswered",
    "CallBackgrounded",
    "CallRestarted",
    "CallWaiting",
    "CancelRequested",
    "Compacted",
    "Delta",
    "Effect",
    "Evaluated",
    "Event",
    "Feedback",
    "GrantRevoked",
    "HandedOff",
    "HooksRequired",
    "InputChecked",
    "ModelReplied",
    "ModelRetrying",
    "Outcome",
    "OutputDelta",
    "Pending",
    "ReplyDiscarded",
    "ResultKept",
    "Rewound",
    "RunEnded",
    "RunStarted",
    "SessionStarted",
    "SignalReceived",
    "SignalTaken",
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
# Users' events had these names before the built-in ones came, so theirs may take the place.
YIELDING_KINDS = frozenset(
    {
        *("call_backgrounded", "call_restarted", "client_tools_offered", "grant_revoked"),
        *("handed_off", "hooks_required", "input_checked", "model_retrying", "output_delta"),
        *("signal_received", "signal_taken"),
    }
)
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_DATACLASS_ADDS = ("init", "repr", "eq", "hash", "setattr", "delattr", "match_args", "replace")


class _EventClass(StructMeta):
    """Names and registers each kind of event. `@dataclass` on one is allowed and adds nothing."""

    def __new__(
        mcs, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any
    ) -> Any:
        kind = options.pop("tag", None) or body.get("type") or _WORD_START.sub("_", name).lower()
        is_built_in = kind in KINDS and KINDS[kind].__module__ == __name__
        if is_built_in and kind not in YIELDING_KINDS:
            raise UsageError(f'The event type "{kind}" is built in. Rename {name}.')
        reserved = {"seq", "at"} if "type" in body else {"type", "seq", "at"}
        if KINDS and (taken := _declared(body) & reserved):
            key = min(taken)
            raise UsageError(f'gofer sets "{key}" on every event. Rename that field of {name}.')
        body = {key: _as_default(value) for key, value in body.items()} | {"type": kind}
        made: Any = super().__new__(mcs, name, bases, body, tag=kind, **options)
        if kind in KINDS and not is_built_in and KINDS[kind].__module__ != made.__module__:
            logging.getLogger("gofer").warning(
                '%s of %s and %s of %s are both stored as "%s", and read back as the second. '
                'Give one of them type = "another_name".',
                *(KINDS[kind].__name__, KINDS[kind].__module__, name, made.__module__, kind),
            )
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
    if not isinstance(value, dataclasses.Field):
        return value
    if callable(value.default_factory):
        return field(default_factory=value.default_factory)
    return field(default=NODEFAULT if value.default is value.default_factory else value.default)


class Event(Struct, metaclass=_EventClass, kw_only=True, omit_defaults=True, tag_field="type"):
    """A fact in a session's log. `type` is the class's name in snake case, unless it is set."""

    type: ClassVar[str] = "event"
    seq: int = 0  # the position in the log, from 1; set by the append
    at: float = 0.0  # seconds since the epoch; set by the append

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data, as it is stored. Fields at their defaults are left out."""
        try:
            data: dict[str, Any] = to_builtins(self)
        except TypeError as error:
            raise UsageError(f"{type(self).__name__} cannot be stored as JSON: {error}.") from None
        return data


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
    arguments: dict[str, Any] | None = None  # for a workflow, if they were not given as text
    preface: str = ""  # a line that only the model reads before the message, such as its time

    @property
    def text(self) -> str:
        """The text parts of the message."""
        return self.message.text


class InputChecked(Event):
    """A guardrail replaced the message at position `of`. With no `message`, it blocked it."""

    of: int
    message: Message | None = None
    reason: str = ""


class Feedback(Event):
    """Words from an extension that the model reads at its next turn."""

    text: str
    source: str = ""


class RunStarted(Event):
    """A process began to work on the session, or went on after a wait or a crash.

    `instructions` and `tools`, which a replay compares, are stored only when they have changed.
    `loaded` holds the arguments with which `Agent.load(agent)` gives this agent again, if any do.
    `had_deps` says that the process had dependencies, which one that goes on must have too.
    """

    agent: str = ""
    model: str = ""
    workspace: str = ""
    instructions: str | None = None
    tools: dict[str, Any] | None = None
    loaded: dict[str, str] | None = None
    had_deps: bool = False


class RunEnded(Event):
    """The run has an answer, waits, met a limit, was cancelled or failed."""

    status: Status
    reason: str = ""
    text: str = ""
    output: Any = None  # a typed answer, as JSON data
    error: str = ""  # for a failure: the name of its class in `gofer.errors`
    until: float | None = None  # when a timer, a timeout or a retry makes work due again
    background: bool = False  # the conversation is answered, but a background call runs on
    asleep: bool = False  # it waits only for timers or signals: no question to a person is open


class ModelReplied(Event):
    """A model's reply: an answer, or tool calls."""

    message: Message
    stop_reason: StopReason
    usage: Usage
    seen: int  # the request held all input up to this position
    duration: float = 0.0
    cost: float | None = None  # US dollars at the time, if the price was known
    system: str | None = None  # the system prompt that was sent, if the log does not have it yet
    interrupted: bool = False  # the run was cancelled, and this is the text streamed until then

    @property
    def model(self) -> str:
        """The model that wrote the reply, as "provider:name"."""
        return self.message.origin

    @property
    def text(self) -> str:
        """The text parts of the reply."""
        return self.message.text


class Spent(Event):
    """Tokens used on the session's behalf by a sub-agent, a summary or a judge."""

    model: str
    usage: Usage
    source: str = ""
    cost: float | None = None  # US dollars at the time, if the price was known


class HandedOff(Event):
    """`agent` takes over the conversation, once the other calls of this reply have ended."""

    agent: str
    source: str = ""  # the agent that gave it up


class HooksRequired(Event):
    """A runner's session has hooks or extensions of its own. No run begins without them."""

    names: tuple[str, ...]  # the kinds of the hooks, and the classes of the extensions
    guards: tuple[str, ...] = ()  # each of them, such as "after_tool (redact)"
    removed: bool = False  # by `Runner.remove_hooks`: processes that still have them drop them


class ToolStarted(Event):
    """A call begins. With `parent`, it is a step that the call of that id has made."""

    call_id: str
    name: str
    arguments: dict[str, Any]
    effect: Effect
    parent: str = ""
    workflow: bool = False  # it changes things only through its steps


class CallRestarted(Event):
    """A call that began earlier runs again. These are counted, in case it is what crashes."""

    call_id: str


class CallBackgrounded(Event):
    """A call goes on in the background. The model gets `text` now, and the result as input."""

    call_id: str
    text: str


class ToolEnded(Event):
    """The one end of a call or a step, with the result that its caller gets."""

    call_id: str
    name: str
    outcome: Outcome
    text: str = ""
    media: tuple[Media, ...] = ()
    duration: float = 0.0
    parent: str = ""
    is_json: bool = False  # `text` is a value as JSON; set for steps and final results
    final: bool = False  # this result is the run's answer


class Pending(Struct, frozen=True, omit_defaults=True):
    """A question to a person: may this call run (`approval`), or a tool's own (`input`)."""

    id: str
    kind: Literal["approval", "input"]
    name: str
    arguments: dict[str, Any]
    question: str = ""
    preview: str = ""  # the command or the diff
    schema: dict[str, Any] | None = None  # if set, the answer is JSON that fits it
    expires: float | None = None  # when it stops waiting, in seconds since the epoch
    grants: tuple[str, ...] = ()  # the rules that "always" may grant, narrowest first
    agent: str = ""  # the sub-agent that asks, if one does
    input_schema: dict[str, Any] | None = None  # for edits, if the log's tools may not have it


class CallWaiting(Event):
    """A call waits for the first of: an answer, a signal, or the time `until`.

    With none of these, it waits for its steps. A sub-agent's call may hold several questions.
    """

    call_id: str
    pending: tuple[Pending, ...]
    parent: str = ""
    until: float | None = None
    signals: dict[str, Any] = {}  # names, each with the JSON Schema that its value must fit


class CallAnswered(Event):
    """The answer to a `Pending`: `text` is the input, or the reason for a refusal."""

    id: str
    approved: bool
    text: str = ""
    arguments: dict[str, Any] | None = None
    always: bool = False
    by: str | None = None
    grant: str | None = None  # one of the question's `grants`, allowed from now on


class GrantRevoked(Event):
    """A person took back what an earlier answer had granted for the rest of the session."""

    rule: str
    by: str | None = None


class SignalReceived(Event):
    """A value for `context.wait(name)`. It is kept until a wait takes it."""

    name: str
    value: Any = None
    key: str | None = None
    by: str | None = None
    sent_at: float | None = None  # if it was passed on to a sub-agent: when it first came


class SignalTaken(Event):
    """A call used up the signal at position `of`. With `problem`, its value did not fit."""

    of: int
    call_id: str
    problem: str = ""


class ClientToolsOffered(Event):
    """The tools that a front end runs itself, each with `description` and `input_schema`."""

    tools: dict[str, Any]
    absent: tuple[str, ...] = ()  # offered earlier and still listed, but not callable now


class CancelRequested(Event):
    """Someone asked the run to stop."""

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

    def to_dict(self) -> dict[str, Any]:
        """The event as it was stored."""
        return {"type": self.kind, **self.data, "seq": self.seq, "at": self.at}


class Delta(Event):
    """Shown as it happens and never stored; its `seq` is 0."""


class TextDelta(Delta):
    """The next piece of the reply's text."""

    text: str


class ThinkingDelta(Delta):
    """The next piece of the model's thinking."""

    text: str


class OutputDelta(Delta):
    """The structured output so far, as plain data that may still lack fields."""

    output: Any


class ModelRetrying(Delta):
    """The model call failed, and is tried again in `seconds`."""

    reason: str
    seconds: float


class ToolOutputDelta(Delta):
    """Output of a tool that is still running."""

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

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON data, with the sub-agent's own under "event"."""
        return {**to_builtins(self), "event": self.event.to_dict()}
