"""The part of the fold that follows calls: the model's, their steps, and what they wait for."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from gofer import events as ev
from gofer.events import Pending
from gofer.messages import ToolCall


class CallState(Struct, eq=False):
    """The progress of one call or step."""

    request: ToolCall
    asked_at: float
    parent: str = ""
    started: ev.ToolStarted | None = None
    ended: ev.ToolEnded | None = None
    wait: ev.CallWaiting | None = None
    answers: dict[str, ev.CallAnswered] = {}
    declined: bool = False  # the user wrote a new message instead of answering
    overtaken: bool = False  # the user wrote while it waited for a timer or a signal
    background: ev.CallBackgrounded | None = None
    restarts: int = 0  # since it last made progress
    steps: dict[str, "CallState"] = {}
    # In the order of the log: each step's id when it first appears, and later its end.
    step_log: list[str | ev.ToolEnded] = []

    @property
    def questions(self) -> tuple[Pending, ...]:
        return self.wait.pending if self.wait else ()

    @property
    def waiting(self) -> bool:
        """Whether it has stopped to wait, and no person has answered it or one of its steps."""
        if self.wait is None or self.declined or self.overtaken:
            return False
        if any(question.id in self.answers for question in self.wait.pending):
            return False
        return all(step.waiting for step in self.steps.values() if not step.ended)

    def with_open_steps(self) -> Iterator["CallState"]:
        """Its unfinished steps at every depth, innermost first, and then itself."""
        for step in self.steps.values():
            if not step.ended:
                yield from step.with_open_steps()
        yield self


class OpenCalls:
    """Every call and step that has not ended, and the signals that none has taken."""

    def __init__(self) -> None:
        self.by_id: dict[str, CallState] = {}
        self.background: dict[str, CallState] = {}
        self.signals: dict[int, ev.SignalReceived] = {}
        self._askers: dict[str, CallState] = {}

    def questions(self, now: float) -> list[Pending]:
        withdrawn = {
            c for call in self.by_id.values() if call.declined for c in call.with_open_steps()
        }
        return [
            question
            for call in self.by_id.values()
            for question in (() if call in withdrawn else call.questions)
            if question.id not in call.answers and (question.expires or now + 1) > now
        ]

    def waits(self) -> list[ev.CallWaiting]:
        return [call.wait for call in self.by_id.values() if call.wait]

    def awaited_signals(self) -> dict[str, Any]:
        """Each with its schema."""
        return {name: schema for wait in self.waits() for name, schema in wait.signals.items()}

    def wake_time(self) -> float | None:
        if not self.by_id:
            return None
        return min((wait.until for wait in self.waits() if wait.until is not None), default=None)

    def background_times(self) -> Iterator[float]:
        """When each thing that a background call waits for is due, or has come."""
        for call in self.background.values():
            for each in call.with_open_steps():
                if wait := each.wait:
                    if wait.until is not None:
                        yield wait.until
                    yield from (s.at for s in self.signals.values() if s.name in wait.signals)
                    yield from (each.answers[q.id].at for q in wait.pending if q.id in each.answers)

    def first_signal(self, name: str) -> ev.SignalReceived | None:
        return next((signal for signal in self.signals.values() if signal.name == name), None)

    def is_blocked(self, call: CallState, now: Callable[[], float]) -> bool:
        """Whether a call waits, and nothing that it waits for has come."""
        if not call.waiting:
            return False
        for each in call.with_open_steps():
            if wait := each.wait:
                if wait.until is not None and wait.until <= now():
                    return False
                if any(map(self.first_signal, wait.signals)):
                    return False
        return True

    def started(self, event: ev.ToolStarted) -> None:
        if call := self._find(event.call_id, event.parent, event.name, event.arguments, event.at):
            call.started, call.wait = event, None

    def restarted(self, event: ev.CallRestarted) -> None:
        if call := self.by_id.get(event.call_id):
            # A step that was under way is the likelier cause, and has a count of its own.
            if not any(step.started and not step.ended for step in call.steps.values()):
                call.restarts += 1
            call.wait = None
            self._note_progress(call)

    def paused(self, event: ev.CallWaiting) -> CallState | None:
        asked = event.pending[0] if event.pending else None
        name, arguments = (asked.name, asked.arguments) if asked else ("", {})
        if call := self._find(event.call_id, event.parent, name, arguments, event.at):
            call.wait, call.restarts = event, 0
            self._askers.update(dict.fromkeys((question.id for question in event.pending), call))
        return call

    def answered(self, event: ev.CallAnswered) -> None:
        call = self._askers.pop(event.id, None)
        if call and any(question.id == event.id for question in call.questions):
            call.answers.setdefault(event.id, event)

    def ended(self, event: ev.ToolEnded) -> CallState | None:
        if call := self.by_id.pop(event.call_id, None):
            call.ended = event
            self.background.pop(event.call_id, None)
            if call.parent and (parent := self._note_progress(call)):
                parent.step_log.append(event)
        return call

    def forget_answers(self) -> None:
        for call in self.by_id.values():
            call.answers.clear()
            self._askers.update(dict.fromkeys((question.id for question in call.questions), call))

    def _find(
        self, id: str, parent_id: str, name: str, arguments: dict[str, Any], at: float
    ) -> CallState | None:
        """The open call of this id. A step is known from its first event on."""
        call = self.by_id.get(id)
        if call is None and (parent := self.by_id.get(parent_id)):
            call = CallState(ToolCall(id, name, arguments), at, parent_id)
            self.by_id[id] = parent.steps[id] = call
            parent.step_log.append(id)
        if call and call.parent:
            self._note_progress(call)
        return call

    def _note_progress(self, step: CallState) -> CallState | None:
        """Whatever a step does shows that the calls above it are at work. Returns its parent."""
        above = parent = self.by_id.get(step.parent)
        while above:
            above.wait, above.restarts = None, 0
            above = self.by_id.get(above.parent)
        return parent
