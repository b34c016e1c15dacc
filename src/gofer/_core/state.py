"""The fold: a session's state as a pure function of its log, updated one event at a time."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gofer import events as ev
from gofer._core.calls import CallState, OpenCalls
from gofer._util import clock
from gofer.events import Event, Pending, Status
from gofer.messages import Message, Text, ToolCall, ToolOutput

E = TypeVar("E", bound=Event)
NO_MODEL = "gofer"  # the origin of a reply that no model wrote, such as a workflow's
_CUT_OFF = Text("\n[The user stopped this answer here.]")


class RunTools(Struct):
    calls: list[CallState]


class AskModel(Struct):
    pass


class HandOff(Struct):
    pass


class Stop(Struct):
    status: Status
    reason: str = ""


NextStep = RunTools | AskModel | HandOff | Stop


def with_preface(event: ev.UserMessage) -> Message:
    """A user's message as the model reads it."""
    if not event.preface:
        return event.message
    match event.message.parts:
        case (Text(text), *rest):
            parts = Text(f"{event.preface}\n{text}"), *rest
        case rest:
            parts = Text(event.preface), *rest
    return replace(event.message, parts=parts)


class State:
    """Read it freely; only the log changes it."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events: list[Event] = []
        self.charges: list[ev.ModelReplied | ev.Spent] = []  # spending outlives a rewind
        self.message_keys: dict[str, int] = {}  # each with its message's position
        self.signal_keys: set[str] = set()
        self._call_ids: set[str] = set()
        self._clear()
        for event in events:
            self.apply(event)

    def _clear(self) -> None:
        self.status: str = "new"  # "running" while work is due, else how the last run ended
        self.history: list[Message] = []
        self.inbox: list[tuple[Event, Message]] = []  # input that no reply has taken in yet
        self.calls: dict[str, CallState] = {}  # those of the latest reply, until all have results
        self.open = OpenCalls()
        self.cancel: ev.CancelRequested | None = None
        # A run lasts through waits and crashes, until it is done, limited, cancelled or failed.
        self.run_start = 0
        self.turns = 0
        self.reply: ev.ModelReplied | None = None
        self.final: ev.ToolEnded | None = None  # a result that is to be the answer
        self.ended: ev.RunEnded | None = None
        self.ended_run_start = 0
        self.output_schema: dict[str, Any] | None = None  # what the task at hand asked for
        self.handoffs: list[str] = []  # the agents that have taken over, in order
        self.next_agent: str | None = None  # one that takes over when the calls have ended
        self.instructions = ""  # these three as the log last recorded them
        self.system = ""
        self.tools: dict[str, Any] = {}
        self._run_open = self._handoff_due = False
        self._by_kind: dict[type, list[Any]] = {}

    @property
    def seq(self) -> int:
        return len(self.events)

    @property
    def pending(self) -> list[Pending]:
        return self.open.questions(clock.now()) if self.open.by_id else []

    @property
    def needs_deps(self) -> bool:
        """Whether going on would continue work that was begun with dependencies."""
        start = last_start(self.all(ev.RunStarted))
        if self.cancel or not start.had_deps:
            return False
        if self._run_open or any(not call.declined for call in self.open.by_id.values()):
            return True
        if self.status == "cancelled":  # if that run was done, a later message was cancelled
            return not any(e.status == "done" for e in self.all(ev.RunEnded) if e.seq > start.seq)
        return self.status in ("failed", "limit")

    @property
    def unfinished(self) -> bool:
        """Whether the model still owes an answer."""
        if self.calls or self.inbox:
            return True
        return bool(self.history) and (
            self.history[-1].role != "assistant" or self.history[-1].paused
        )

    @property
    def wakes_at(self) -> float | None:
        """When a timer, a timeout or a runner's retry makes work due again."""
        if self.ended is None or self.status not in ("waiting", "failed", "limit"):
            return None
        if self.status == "waiting":
            return self.ended.until
        return min(filter(None, [self.ended.until, self.background_wake_time()]), default=None)

    def background_wake_time(self) -> float | None:
        """When a background call can go on, other than for a cause that the last run knew of."""
        if not self.open.background:
            return None
        began = self.all(ev.RunStarted)[-1].at
        return min((time for time in self.open.background_times() if time > began), default=None)

    @property
    def in_workflow(self) -> bool:
        """Whether the latest reply is a workflow's, which takes its messages one at a time."""
        return self.reply is not None and self.reply.model == NO_MODEL

    def all(self, kind: type[E]) -> list[E]:
        """The events of exactly this class, less those that were rewound.

        Users' messages are as the guardrails left them.
        """
        return self._by_kind.get(kind, [])

    def messages(self, seen: int | None = None) -> list[Message]:
        """The conversation as a model sees it, with the input up to position `seen`, or all."""
        if not self.inbox:
            return self.history.copy()
        taken = [message for event, message in self.inbox if seen is None or event.seq <= seen]
        return self.history + taken

    def has_key(self, key: str) -> bool:
        return key in self.message_keys

    def has_call(self, call_id: str) -> bool:
        return call_id in self._call_ids

    def has_input_after(self, seq: int) -> bool:
        return any(type(event) is ev.UserMessage and event.seq > seq for event, _ in self.inbox)

    def is_blocked(self, call: CallState) -> bool:
        return self.open.is_blocked(call, clock.now)

    def next_step(
        self, max_turns: int, parallel: bool, only_reads: Callable[[CallState], bool]
    ) -> NextStep:
        if self.cancel:
            return Stop("cancelled")
        if self.calls:
            ready = self._ready(parallel, only_reads)
            return RunTools(ready) if ready else Stop("waiting")
        if self._handoff_due:
            return HandOff()
        has_answered = self.history and self.history[-1].role == "assistant"
        if self.unfinished and not (has_answered and self.in_workflow):
            if self.turns < max_turns or self.final:
                return AskModel()
            return Stop("limit", f"The limit of {max_turns} turns was reached (max_turns).")
        if self.reply and self.reply.stop_reason == "length":
            return Stop("limit", "The answer was cut at the model's token limit (max_tokens).")
        return Stop("done", "refusal" if self.reply and self.reply.stop_reason == "refusal" else "")

    def _ready(self, parallel: bool, only_reads: Callable[[CallState], bool]) -> list[CallState]:
        """Reads run together and changes in order. A waiting call holds back later changes."""
        batch: list[CallState] = []
        held, alone = False, len(self.calls) == 1
        for call in self.calls.values():
            if call.ended or call.background:
                continue
            if call.wait and self.is_blocked(call):
                held = True
            elif alone or call.declined or call.overtaken or only_reads(call):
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
        at_rest = self.status != "running" or not self.unfinished
        after_cancel = self.cancel and not self.has_input_after(self.cancel.seq)
        if at_rest or after_cancel or event.output is not None:
            self.output_schema = event.output
        if at_rest or any(call.waiting and not call.background for call in self.calls.values()):
            self._decline()
        if event.key is not None:
            self.message_keys[event.key] = event.seq
        if self.status == "waiting" and not self.in_workflow:
            self._run_open = False
        self.inbox.append((event, with_preface(event)))
        self.status = "running"

    def _input_checked(self, event: ev.InputChecked) -> None:
        said = self.all(ev.UserMessage)
        for index, (original, _) in enumerate(self.inbox):
            if original.seq == event.of and isinstance(original, ev.UserMessage):
                place = said.index(original)
                if event.message is None:
                    del self.inbox[index], said[place]
                else:
                    said[place] = replace(original, message=event.message, arguments=None)
                    self.inbox[index] = said[place], with_preface(said[place])
                return

    def _feedback(self, event: ev.Feedback) -> None:
        self.inbox.append((event, Message("user", (Text(event.text),))))

    def _run_started(self, event: ev.RunStarted) -> None:
        if not self._run_open:
            self.run_start, self.turns = event.seq, 0
            self.reply = self.reply if self.calls and self.in_workflow else None
        self._run_open, self.status = True, "running"
        if event.model:
            self._handoff_due = False
        if event.instructions is not None:
            self.instructions = self.system = event.instructions
        self.tools = self.tools if event.tools is None else event.tools

    def _run_ended(self, event: ev.RunEnded) -> None:
        self.status, self.ended, self.cancel = event.status, event, None
        self.ended_run_start = self.run_start
        self._run_open = event.status == "waiting" and bool(self.calls)
        if not event.background:
            for call in self.open.by_id.values():
                call.restarts = 0  # the process lived to log an end, so none of them killed it

    def _model_replied(self, event: ev.ModelReplied) -> None:
        self._take_input(event.seen)
        message = event.message
        if event.interrupted:
            message = replace(message, parts=(*message.parts, _CUT_OFF))
        self.history.append(message)
        self.calls = {}
        for part in message.parts:
            if type(part) is ToolCall:
                self.calls[part.id] = self.open.by_id[part.id] = CallState(part, event.at)
                self._call_ids.add(part.id)
        self.reply, self.final = event, None
        self.system = self.system if event.system is None else event.system
        self.turns += 1

    def _handed_off(self, event: ev.HandedOff) -> None:
        self.next_agent = event.agent

    def _call_backgrounded(self, event: ev.CallBackgrounded) -> None:
        if call := self.calls.get(event.call_id):
            call.background, call.overtaken = event, False
            self.open.background[event.call_id] = call
            self._collect_results()

    def _tool_ended(self, event: ev.ToolEnded) -> None:
        call = self.open.ended(event)
        if call is None or call.parent:
            return
        if call.background:
            heading = f"[The background call {event.name} ({event.call_id}): {event.outcome}]"
            text = f"{heading}\n{event.text}".rstrip()
            self.inbox.append((event, Message.user([text, *event.media])))
        else:
            if event.final and self.final is None:
                self.final = event
            self._collect_results()

    def _collect_results(self) -> None:
        outputs = []
        for id, call in self.calls.items():
            if call.background:
                outputs.append(ToolOutput(id, call.request.name, call.background.text))
            elif end := call.ended:
                failed = end.outcome != "completed"
                outputs.append(ToolOutput(id, end.name, end.text, failed, end.media))
            else:
                return
        self.history.append(Message("tool", tuple(outputs)))
        self.calls = {}
        if self.next_agent is not None:
            self.handoffs.append(self.next_agent)
            self.next_agent, self.final, self._handoff_due = None, None, True

    def _call_waiting(self, event: ev.CallWaiting) -> None:
        call = self.open.paused(event)
        if call and not (call.parent or call.background) and self.has_input_after(0):
            self._decline()

    def _call_answered(self, event: ev.CallAnswered) -> None:
        self.open.answered(event)
        self.status = "running"

    def _signal_received(self, event: ev.SignalReceived) -> None:
        self.open.signals[event.seq] = event
        if event.key is not None:
            self.signal_keys.add(event.key)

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
        self.open.forget_answers()  # an approval was for the one execution that has since happened

    def _take_input(self, seen: int) -> None:
        if self.inbox:
            self.history = self.messages(seen)
            self.inbox = [entry for entry in self.inbox if entry[0].seq > seen]

    def _decline(self) -> None:
        """A new message declines questions. A timer or a signal goes on in the background."""
        for call in () if self.in_workflow else self.calls.values():
            if call.ended or call.background:
                continue
            if call.waiting and any(map(_waits_for_no_person, call.with_open_steps())):
                call.overtaken = True
            elif call.waiting or not (call.started or call.answers):
                call.declined = True


def _waits_for_no_person(call: CallState) -> bool:
    wait = call.wait
    return wait is not None and bool(wait.signals or (wait.until and not wait.pending))


def last_start(log: Sequence[Event]) -> ev.RunStarted:
    """The latest start among these events that names a model; a blank one if there is none."""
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


_STEPS: dict[type, Callable[[State, Any], object]] = {
    ev.UserMessage: State._user_message,
    ev.InputChecked: State._input_checked,
    ev.Feedback: State._feedback,
    ev.RunStarted: State._run_started,
    ev.RunEnded: State._run_ended,
    ev.ModelReplied: State._model_replied,
    ev.HandedOff: State._handed_off,
    ev.ToolStarted: lambda state, event: state.open.started(event),
    ev.CallRestarted: lambda state, event: state.open.restarted(event),
    ev.CallBackgrounded: State._call_backgrounded,
    ev.ToolEnded: State._tool_ended,
    ev.CallWaiting: State._call_waiting,
    ev.CallAnswered: State._call_answered,
    ev.SignalReceived: State._signal_received,
    ev.SignalTaken: lambda state, event: state.open.signals.pop(event.of, None),
    ev.CancelRequested: State._cancel_requested,
    ev.Compacted: State._compacted,
    ev.Rewound: State._rewound,
}
