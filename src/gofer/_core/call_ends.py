"""The events that end a call, and the results that the log alone decides."""

from gofer._core.calls import CallState
from gofer._core.codec import dumps
from gofer._core.state import State
from gofer._core.tool import ToolResult
from gofer._secrets import mask, mask_all
from gofer._util import clock
from gofer.events import Event, HandedOff, ToolEnded, ToolStarted

MAX_RESTARTS = 3
UNKNOWN = ToolResult(
    "unknown",
    "The process stopped while this call ran, so its outcome is unknown: it may have taken "
    "effect. Check, or ask the user, before you repeat it.",
)
INTERRUPTED = ToolResult("cancelled", "Cancelled while it ran; it may have done part of its work.")
_NOT_RUN = ToolResult("cancelled", "Cancelled before it ran.")
_DECLINED = ToolResult("denied", "The user sent a new message instead of letting this go on.")
_EXPIRED = ToolResult("denied", "Nobody approved this call in time, so it did not run.")
_GIVEN_UP = ToolResult.failure(
    f"The process stopped each of the {MAX_RESTARTS + 1} times that this call ran, so it was "
    "given up. It may be what crashes the process, and may have done part of its work. "
    "Do not repeat it."
)


def settled(call: CallState) -> ToolResult | None:
    """The result of a call that need not, or must not, run."""
    if call.declined:
        steps = (step.request for step in call.steps.values() if step.ended and _changed(step))
        if done := [f"{step.name} {step.arguments!r:.200}" for step in steps]:
            return _DECLINED.replace(text=f"{_DECLINED.text} Already run: {', '.join(done)}.")
        return _DECLINED
    if call.answers:
        approval, reply = call.answers.get(call.request.id), call.answers.get(f"{call.request.id}?")
        if reply and reply.approved:
            if call.parent:
                return ToolResult.success(reply.text)
            question = call.questions[0].question
            return ToolResult.success(f"The tool asked: {question}\nThe answer: {reply.text}")
        if (answer := reply or approval) and not answer.approved:
            return ToolResult("denied", f"The user rejected this call. {answer.text}".strip())
    if not call.started:
        until = call.wait.until if call.wait and not call.answers else None
        return _EXPIRED if until is not None and until <= clock.now() else None
    if _was_cut(call):
        return UNKNOWN
    return _GIVEN_UP if call.restarts >= MAX_RESTARTS else None


def close_calls(state: State) -> list[Event]:
    """End every open call of a cancelled run."""
    return [event for call in state.open.by_id.values() if not call.parent for event in close(call)]


def close(call: CallState) -> list[Event]:
    """End a call that will not go on."""
    if not call.started:
        return end_events(call, _NOT_RUN)
    return end_events(call, UNKNOWN if _was_cut(call) else INTERRUPTED)


def end_events(call: CallState, result: ToolResult, duration: float = 0.0) -> list[Event]:
    """The call's `ToolEnded`, last, after whatever must be stored with it."""
    if call.ended:
        return []
    assert result.outcome != "waiting"
    request, text = call.request, mask(result.text)
    answer = call.answers.get(request.id)
    if answer and answer.arguments is not None and call.started and not call.parent:
        text = f"(The user changed the arguments to {dumps(answer.arguments).decode()})\n{text}"
    events: list[Event] = []
    for step in call.steps.values():
        if not step.ended:
            events += close(step)
    if not call.started:  # a refused call starts and ends in one append, so that they pair up
        arguments = mask_all(request.arguments)
        events.append(ToolStarted(request.id, request.name, arguments, "read", call.parent))
    events.append(
        ToolEnded(
            request.id, request.name, result.outcome, text, result.media, duration, call.parent
        )
    )
    return events


def handoff_events(state: State, call: CallState, result: ToolResult, source: str) -> list[Event]:
    """End a call that gives the conversation to another agent. Of several, the first wins."""
    if call.ended:
        return []
    if call.parent or call.background:
        return end_events(call, ToolResult.failure("Only the model's own call can hand off."))
    if state.next_agent is not None:
        return end_events(call, ToolResult.failure(f"{state.next_agent} has taken over already."))
    return [HandedOff(result.handoff, source), *end_events(call, result)]


def _was_cut(call: CallState) -> bool:
    """Whether a call that must not run twice was stopped in the middle, and not at a wait."""
    return call.started is not None and call.started.effect == "once" and call.wait is None


def _changed(step: CallState) -> bool:
    return step.started is not None and step.started.effect != "read"
