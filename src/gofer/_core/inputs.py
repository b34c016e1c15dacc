"""What anyone may append without the lease: a message, an answer, a signal, a request to cancel."""

import contextlib
from typing import Any

from msgspec import to_builtins

from gofer import events as ev
from gofer._config.settings import settings
from gofer._core.call_ends import close_calls
from gofer._core.codec import dumps, loads, storable
from gofer._core.driver import holding
from gofer._core.journal import Journal
from gofer._core.state import State
from gofer._core.step_values import as_data
from gofer._core.waits import misfit
from gofer._secrets import mask_all, mask_message
from gofer._util import clock
from gofer._util.validate import expect
from gofer.errors import InvalidValue, UsageError
from gofer.events import Event
from gofer.messages import Input, Media, Message, Text
from gofer.schema import Shape

MAX_SIGNAL_BYTES = 1_000_000
_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}


async def send(
    journal: Journal,
    prompt: Input,
    key: str | None,
    by: str | None,
    output: dict[str, Any] | None = None,
    arguments: dict[str, Any] | None = None,
    preface: str = "",
) -> ev.UserMessage | None:
    """The stored message, or None if its key was seen before."""
    expect(key, str | None, "key", "a string")
    expect(by, str | None, "by", "a string")
    expect(preface, str, "preface", "a string")
    settings()  # reading them makes the secrets in .env known
    parts = [
        Text(mask_message(part.text, journal.opening.user)) if isinstance(part, Text) else part
        for part in Message.user(prompt).parts
        if isinstance(part, Media) or (isinstance(part, Text) and part.text.strip())
    ]
    if not parts:
        raise UsageError("The message is empty. Give it some text, an image or a PDF.")
    for part in parts:
        if isinstance(part, Media):
            expect(part.data, bytes, "The data of Media", "bytes (see Media.from_file)")
    message = Message("user", tuple(parts))
    event = ev.UserMessage(message, key, by, output, mask_all(arguments), mask_all(preface))
    state = journal.state
    stored = await journal.append(
        lambda: () if key is not None and state.has_key(key) else (event,), sync=True, fenced=False
    )
    return event if stored else None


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
                    _check_edit(state, question, event)
                    _check_grant(question, event)
                    if question.schema is not None:
                        event.text = _as_json(event.text, question.schema)
                return [event]
        asked = (e.pending for e in state.events if isinstance(e, ev.CallWaiting))
        if any(question.id == event.id for questions in asked for question in questions):
            return []
        waiting = ", ".join(question.id for question in state.pending) or "nothing"
        raise UsageError(f'"{journal.id}" has no pending call "{event.id}". Pending: {waiting}.')

    await journal.refresh()
    return await journal.append(first_answer, sync=True, fenced=False)


def _check_grant(question: ev.Pending, answer: ev.CallAnswered) -> None:
    if answer.grant is not None and answer.grant not in question.grants:
        offered = ", ".join(question.grants) or "none"
        raise UsageError(f'This call cannot grant "{answer.grant}". It offers: {offered}.')


def _as_json(text: str, schema: dict[str, Any]) -> str:
    """An answer as JSON that fits the schema. A person may leave off quotes, or say "yes"."""
    readings: list[Any] = [text]
    with contextlib.suppress(ValueError, RecursionError):
        readings.insert(0, loads(text))
    if (word := text.strip().lower()) in _YES_OR_NO:
        readings.append(_YES_OR_NO[word])
    problems = []
    for reading in readings:
        try:
            return dumps(Shape(schema).parse(reading)).decode()
        except InvalidValue as error:
            problems.append(error)
    raise UsageError(f"This answer does not fit: {problems[0]}\nThe question still waits.")


def _check_edit(state: State, question: ev.Pending, answer: ev.CallAnswered) -> None:
    """A slip in edited arguments must not use up the approval."""
    schema = question.input_schema or state.tools.get(question.name, {}).get("input_schema")
    if answer.arguments is None or schema is None:
        return
    if not question.input_schema and misfit(to_builtins(question.arguments), schema):
        return  # the call was made to another tool of that name, such as a session's own
    if problem := misfit(to_builtins(answer.arguments), schema):
        fix = "Give all of its arguments; the call still waits."
        raise UsageError(f"Bad arguments for {question.name}: {problem}\n{fix}")


async def signal(journal: Journal, name: str, value: Any, key: str | None, by: str | None) -> bool:
    if not (isinstance(name, str) and 0 < len(name) <= 200 and name.isprintable()):
        raise UsageError(f"A signal's name is 1 to 200 printable characters, not {name!r:.80}.")
    expect(key, str | None, "key", "a string")
    expect(by, str | None, "by", "a string")
    data = mask_all(as_data(value, f'The value of the signal "{name}"', MAX_SIGNAL_BYTES))
    state = journal.state

    def events() -> list[Event]:
        if key in state.signal_keys:
            return []
        schemas = [wait.signals[name] for wait in state.open.waits() if name in wait.signals]
        problems = [misfit(data, schema) for schema in schemas]
        if problems and all(problems):
            raise UsageError(
                f'The signal "{name}" does not fit: {problems[0]} It is still awaited.'
            )
        received = ev.SignalReceived(name, data, key, by)
        stopped = state.status == "waiting" or (state.open.background and state.status != "running")
        return [received, ev.RunStarted()] if schemas and stopped else [received]

    return await journal.append(events, sync=True, fenced=False)


async def wake(journal: Journal) -> bool:
    """Make work due if the time that the session waits for has come. Only one caller succeeds."""
    state = journal.state

    def events() -> list[Event]:
        until = state.wakes_at
        return [ev.RunStarted()] if until is not None and until <= clock.now() else []

    return bool(events()) and await journal.append(events, fenced=False)


async def cancel(journal: Journal, by: str | None) -> bool:
    expect(by, str | None, "by", "a string")
    state = journal.state

    def request() -> list[Event]:
        active = state.status in ("running", "waiting") or state.open.by_id or state.wakes_at
        return [ev.CancelRequested(by)] if active else []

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
            await cancel_orphans(journal)
    return True


async def cancel_orphans(journal: Journal) -> None:
    """Cancel the sub-agents that wait or were stopped, now that their calls have ended."""
    waiting = await journal.store.sessions(parent=journal.id, status="waiting", limit=10_000)
    running = await journal.store.sessions(parent=journal.id, status="running", limit=10_000)
    # One that serves no call was started by the user's own code, and may still be at work.
    for info in [*waiting, *(each for each in running if "call" in each.meta)]:
        child = Journal(journal.store, info.id, ev.SessionStarted(ev.FORMAT), is_new=False)
        await child.refresh()
        if child.opening.meta.get("call") not in journal.state.open.by_id:
            await cancel(child, None)
