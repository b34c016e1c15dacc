"""The fold: a session's state as a pure function of its log, updated one event at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct

from gofer import events as ev
from gofer.events import Event, Pending, Status
from gofer.messages import Message, Text, ToolCall, ToolOutput

E = TypeVar("E", bound=Event)
LAST = 1 << 62  # a position past every event


class Call(Struct):
    """The progress of one call in the model's latest reply."""

    request: ToolCall
    asked_at: float
    started: ev.ToolStarted | None = None
    ended: ev.ToolEnded | None = None
    questions: tuple[Pending, ...] = ()
    answers: dict[str, ev.CallAnswered] = {}
    declined: bool = False  # the user wrote a new message instead of answering

    @property
    def waiting(self) -> bool:
        if not self.questions or self.declined:
            return False
        return not any(question.id in self.answers for question in self.questions)


class RunTools(Struct):
    calls: list[Call]


class AskModel(Struct):
    pass


class Stop(Struct):
    status: Status
    reason: str = ""


class State:
    """Read it freely; only the log changes it."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events: list[Event] = []
        self.charges: list[ev.ModelReplied | ev.Spent] = []  # spending outlives a rewind
        self._call_ids: set[str] = set()
        self._keys: set[str] = set()
        self._clear()
        for event in events:
            self.apply(event)

    def _clear(self) -> None:
        self.status: str = "new"  # "running" while work is due, else how the last run ended
        self.history: list[Message] = []
        self.inbox: list[tuple[Event, Message]] = []  # input that no reply has taken in yet
        self.calls: dict[str, Call] = {}  # empty once all of them have ended
        self.cancel: ev.CancelRequested | None = None
        # A run lasts through waits and crashes, until it is done, limited, cancelled or failed.
        self.run_start = 0
        self.turns = 0
        self.reply: ev.ModelReplied | None = None
        self.ended: ev.RunEnded | None = None
        self.ended_run_start = 0
        self._output: dict[str, Any] | None = None  # the schema that the task at hand asked for
        self.instructions = ""  # these two as the log last recorded them
        self.tools: dict[str, Any] = {}
        self._run_open = False
        self._by_kind: dict[type, list[Any]] = {}

    @property
    def seq(self) -> int:
        return len(self.events)

    @property
    def pending(self) -> list[Pending]:
        open_calls = [call for call in self.calls.values() if not (call.ended or call.declined)]
        return [q for call in open_calls for q in call.questions if q.id not in call.answers]

    @property
    def unfinished(self) -> bool:
        """Whether the model still owes an answer."""
        last = self.history[-1].role if self.history else "assistant"
        return bool(self.calls or self.inbox) or last != "assistant"

    def all(self, kind: type[E]) -> list[E]:
        """The events of exactly this class, less those that were rewound."""
        return self._by_kind.get(kind, [])

    def messages(self, seen: int = LAST) -> list[Message]:
        """The conversation as a model sees it, with the input up to position `seen`."""
        if not self.inbox:
            return self.history.copy()
        return self.history + [message for event, message in self.inbox if event.seq <= seen]

    def has_key(self, key: str) -> bool:
        return key in self._keys

    def has_call(self, call_id: str) -> bool:
        return call_id in self._call_ids

    def has_input_after(self, seq: int) -> bool:
        return any(type(event) is ev.UserMessage and event.seq > seq for event, _ in self.inbox)

    def next_step(
        self, max_turns: int, parallel: bool, only_reads: Callable[[Call], bool]
    ) -> RunTools | AskModel | Stop:
        if self.cancel:
            return Stop("cancelled")
        if self.calls:
            ready = self._ready(parallel, only_reads)
            return RunTools(ready) if ready else Stop("waiting")
        if self.unfinished:
            if self.turns < max_turns:
                return AskModel()
            return Stop("limit", f"The limit of {max_turns} turns was reached (max_turns).")
        if self.reply and self.reply.stop_reason == "length":
            return Stop("limit", "The answer was cut at the model's token limit (max_tokens).")
        return Stop("done", "refusal" if self.reply and self.reply.stop_reason == "refusal" else "")

    def _ready(self, parallel: bool, only_reads: Callable[[Call], bool]) -> list[Call]:
        """Reads run together and changes in order. A waiting call holds back later changes."""
        open_calls = [call for call in self.calls.values() if not call.ended]
        if len(open_calls) == 1:
            return [] if open_calls[0].waiting else open_calls
        batch: list[Call] = []
        held = False
        for call in open_calls:
            if call.waiting:
                held = True
            elif call.declined or only_reads(call):
                batch.append(call)
            elif batch:
                break
            elif not held:
                return [call]
        return batch if parallel else batch[:1]

    def apply(self, event: Event) -> None:
        self.events.append(event)
        if type(event) is ev.ModelReplied or type(event) is ev.Spent:
            self.charges.append(event)
        self._fold(event)

    def _fold(self, event: Event) -> None:
        kind = type(event)
        self._by_kind.setdefault(kind, []).append(event)
        if step := _STEPS.get(kind):
            step(self, event)

    def _user_message(self, event: ev.UserMessage) -> None:
        if self.status != "running" or self.pending:
            self._decline()
        after_cancel = self.cancel and not self.has_input_after(self.cancel.seq)
        if self.status != "running" or after_cancel or event.output is not None:
            self._output = event.output
        if event.key is not None:
            self._keys.add(event.key)
        if self.ended and self.ended.status == "waiting" and self.status == "waiting":
            self._run_open = False
        self.inbox.append((event, event.message))
        self.status = "running"

    def _feedback(self, event: ev.Feedback) -> None:
        self.inbox.append((event, Message("user", (Text(event.text),))))

    def _run_started(self, event: ev.RunStarted) -> None:
        if not self._run_open:
            self.run_start, self.turns, self.reply = event.seq, 0, None
        self._run_open, self.status = True, "running"
        self.instructions = self.instructions if event.instructions is None else event.instructions
        self.tools = self.tools if event.tools is None else event.tools

    def _run_ended(self, event: ev.RunEnded) -> None:
        self.status, self.ended, self.cancel = event.status, event, None
        self.ended_run_start = self.run_start
        self._run_open = event.status == "waiting"

    def _model_replied(self, event: ev.ModelReplied) -> None:
        self._take_input(event.seen)
        self.history.append(event.message)
        self.calls = {call.id: Call(call, event.at) for call in event.message.tool_calls}
        self._call_ids.update(self.calls)
        self.reply = event
        self.turns += 1

    def _tool_started(self, event: ev.ToolStarted) -> None:
        if call := self.calls.get(event.call_id):
            call.started, call.questions = event, ()

    def _tool_ended(self, event: ev.ToolEnded) -> None:
        if call := self.calls.get(event.call_id):
            call.ended = event
        ends = [call.ended for call in self.calls.values() if call.ended]
        if ends and len(ends) == len(self.calls):
            outputs = [
                ToolOutput(end.call_id, end.name, end.text, end.outcome != "completed", end.media)
                for end in ends
            ]
            self.history.append(Message("tool", tuple(outputs)))
            self.calls = {}

    def _call_waiting(self, event: ev.CallWaiting) -> None:
        if call := self.calls.get(event.call_id):
            call.questions = event.pending
            if self.has_input_after(0):
                self._decline()

    def _call_answered(self, event: ev.CallAnswered) -> None:
        for call in self.calls.values():
            if any(question.id == event.id for question in call.questions):
                call.answers.setdefault(event.id, event)
        self.status = "running"

    def _cancel_requested(self, event: ev.CancelRequested) -> None:
        self.cancel, self.status = event, "running"

    def _compacted(self, event: ev.Compacted) -> None:
        self._take_input(event.seen)
        old = self.history
        self.history = [old[item] if isinstance(item, int) else item for item in event.history]

    def _rewound(self, event: ev.Rewound) -> None:
        self._clear()
        for past in without_rewound(self.events[: min(event.to, event.seq - 1)]):
            self._fold(past)
        for call in self.calls.values():
            call.answers.clear()  # an approval was for the one execution that has since happened

    def _take_input(self, seen: int) -> None:
        if self.inbox:
            self.history = self.messages(seen)
            self.inbox = [entry for entry in self.inbox if entry[0].seq > seen]

    def _decline(self) -> None:
        for call in self.calls.values():
            if call.waiting or not (call.started or call.answers):
                call.declined = True


def last_start(log: Sequence[Event]) -> ev.RunStarted:
    """The latest start that names a model, even a rewound one; a blank one if there is none."""
    starts = (e for e in reversed(log) if isinstance(e, ev.RunStarted) and e.model)
    return next(starts, ev.RunStarted())


def without_rewound(log: Sequence[Event]) -> list[Event]:
    kept, position = [], len(log)
    while position > 0:
        event = log[position - 1]
        if isinstance(event, ev.Rewound):
            position = min(event.to, position - 1)
        else:
            kept.append(event)
            position -= 1
    return kept[::-1]


_STEPS: dict[type, Callable[[State, Any], None]] = {
    ev.UserMessage: State._user_message,
    ev.Feedback: State._feedback,
    ev.RunStarted: State._run_started,
    ev.RunEnded: State._run_ended,
    ev.ModelReplied: State._model_replied,
    ev.ToolStarted: State._tool_started,
    ev.ToolEnded: State._tool_ended,
    ev.CallWaiting: State._call_waiting,
    ev.CallAnswered: State._call_answered,
    ev.CancelRequested: State._cancel_requested,
    ev.Compacted: State._compacted,
    ev.Rewound: State._rewound,
}
