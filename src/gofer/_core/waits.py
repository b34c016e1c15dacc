"""Steps that run no tool: the clock, timers, signals and questions. The log alone decides them."""

from typing import Any, Literal

from msgspec import Struct

from gofer import events as ev
from gofer._core.calls import CallState
from gofer._core.codec import dumps
from gofer._core.state import State
from gofer._secrets import mask_all
from gofer._util import clock
from gofer.errors import InvalidValue
from gofer.events import Event
from gofer.messages import ToolCall
from gofer.schema import Shape


class Wait(Struct, frozen=True):
    kind: Literal["now", "sleep", "wait", "ask"]
    seconds: float | None = None
    until: float | None = None
    subject: str = ""  # the signal's name, or the question
    schema: dict[str, Any] | None = None


def wait_events(state: State, parent: CallState, request: ToolCall, wait: Wait) -> list[Event]:
    """What is to be logged of a wait now: its start, its pause or its end."""
    step, parent_id, now = parent.steps.get(request.id), parent.request.id, clock.now()
    if state.cancel or (step and step.ended):
        return []
    events: list[Event] = []
    if not (step and step.started):
        events.append(
            ev.ToolStarted(request.id, request.name, mask_all(request.arguments), "read", parent_id)
        )
    until = wait.until if wait.seconds is None else now + wait.seconds
    if step and step.wait:
        until = step.wait.until

    def end(outcome: ev.Outcome, text: str, is_json: bool = False) -> list[Event]:
        duration = now - step.asked_at if step else 0.0
        ended = ev.ToolEnded(request.id, request.name, outcome, text, (), duration, parent_id)
        ended.is_json = is_json
        return [*events, ended]

    if wait.kind == "now":
        return end("completed", repr(now), is_json=True)
    if step and (answer := step.answers.get(f"{request.id}?")):
        if not answer.approved:
            return end("denied", f"The person declined to answer. {answer.text}".strip())
        return end("completed", answer.text, is_json=wait.schema is not None)
    if wait.kind == "wait":
        for signal in state.open.signals.values():
            in_time = until is None or (signal.sent_at or signal.at) <= until
            if signal.name == wait.subject and in_time:
                problem = misfit(signal.value, wait.schema)
                if problem and _fits_a_wait(state, signal):
                    continue
                events.append(ev.SignalTaken(signal.seq, request.id, problem))
                if not problem:
                    return end("completed", dumps(signal.value).decode(), is_json=True)
    if until is not None and until <= now:
        return end("completed", "") if wait.kind == "sleep" else end("timed_out", "Nothing came.")
    if not (step and step.wait):
        events.append(_pause(request, parent, wait, until))
    return events


def _fits_a_wait(state: State, signal: ev.SignalReceived) -> bool:
    waits = [wait for wait in state.open.waits() if signal.name in wait.signals]
    return any(not misfit(signal.value, wait.signals[signal.name]) for wait in waits)


def _pause(request: ToolCall, parent: CallState, wait: Wait, until: float | None) -> ev.CallWaiting:
    pause = ev.CallWaiting(request.id, (), parent.request.id, until)
    if wait.kind == "wait":
        pause.signals = {wait.subject: wait.schema or {}}
    elif wait.kind == "ask":
        asker, question = parent.request, mask_all(wait.subject)
        pause.pending = (
            ev.Pending(
                f"{request.id}?",
                "input",
                asker.name,
                asker.arguments,
                question,
                schema=wait.schema,
                expires=until,
            ),
        )
    return pause


def misfit(value: Any, schema: dict[str, Any] | None) -> str:
    """Why a value does not fit a schema; empty if it does."""
    try:
        if schema:
            Shape(schema).parse(value)
    except InvalidValue as error:
        return str(error)
    return ""
