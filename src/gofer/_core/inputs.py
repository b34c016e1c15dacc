"""What anyone may append without the lease: a message, an answer, a request to cancel."""

from typing import Any

from msgspec import to_builtins

from gofer import events as ev
from gofer._core.codec import storable
from gofer._core.driver import holding
from gofer._core.journal import Journal
from gofer._core.state import State
from gofer._core.tool_step import close_calls
from gofer._secrets import mask
from gofer._util.validate import expect
from gofer.errors import InvalidValue, UsageError
from gofer.events import Event
from gofer.messages import Input, Media, Message, Text
from gofer.schema import Shape


async def send(
    journal: Journal,
    prompt: Input,
    key: str | None,
    by: str | None,
    output: dict[str, Any] | None = None,
) -> bool:
    expect(key, str | None, "key", "a string")
    expect(by, str | None, "by", "a string")
    parts = [
        Text(mask(part.text)) if isinstance(part, Text) else part
        for part in Message.user(prompt).parts
        if isinstance(part, Media) or (isinstance(part, Text) and part.text.strip())
    ]
    if not parts:
        raise UsageError("The message is empty. Give it some text, an image or a PDF.")
    for part in parts:
        if isinstance(part, Media):
            expect(part.data, bytes, "The data of Media", "bytes (see Media.from_file)")
    event = ev.UserMessage(Message("user", tuple(parts)), key, by, output)
    state = journal.state
    return await journal.append(
        lambda: () if key is not None and state.has_key(key) else (event,), sync=True, fenced=False
    )


async def answer(journal: Journal, event: ev.CallAnswered, kind: str | None) -> bool:
    """With `kind`, the answer must suit the question. Without, it is stored as it is."""
    expect(event.id, str, "A pending call's id", "a string, such as result.pending[0].id")
    state, event = journal.state, storable(event)

    def first_answer() -> list[Event]:
        for question in state.pending:
            if question.id == event.id:
                if kind not in (None, question.kind):
                    verb = "answer" if question.kind == "input" else "approve"
                    raise UsageError(f'"{event.id}" needs {question.kind}: {verb} or reject it.')
                if kind:
                    _check_edit(state, event)
                return [event]
        asked = (e.pending for e in state.events if isinstance(e, ev.CallWaiting))
        if any(question.id == event.id for questions in asked for question in questions):
            return []
        waiting = ", ".join(question.id for question in state.pending) or "nothing"
        raise UsageError(f'"{journal.id}" has no pending call "{event.id}". Pending: {waiting}.')

    await journal.refresh()
    return await journal.append(first_answer, sync=True, fenced=False)


def _check_edit(state: State, answer: ev.CallAnswered) -> None:
    """A slip in edited arguments must not use up the approval."""
    call = state.calls.get(answer.id)
    if answer.arguments is not None and call and (tool := state.tools.get(call.request.name)):
        try:
            (shape := Shape(tool["input_schema"])).parse(to_builtins(call.request.arguments))
        except InvalidValue:
            return  # the call was made to another tool of that name, such as a session's own
        try:
            shape.parse(to_builtins(answer.arguments))
        except InvalidValue as error:
            fix = "Give all of its arguments; the call still waits."
            raise UsageError(f"Bad arguments for {call.request.name}: {error}\n{fix}") from None


async def cancel(journal: Journal, by: str | None) -> bool:
    expect(by, str | None, "by", "a string")
    state = journal.state

    def request() -> list[Event]:
        return [ev.CancelRequested(by)] if state.status in ("running", "waiting") else []

    def end() -> list[Event]:
        if not state.cancel or state.has_input_after(state.cancel.seq):
            return []
        return [*close_calls(state), ev.RunEnded("cancelled")]

    await journal.refresh()
    if not await journal.append(request, sync=True, fenced=False):
        return False
    async with holding(journal) as held:
        if held:  # nobody is running it, so nobody else would act on the request
            await journal.append(end)
    return True
