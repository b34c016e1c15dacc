"""`gofer resume`, `approve`, `reject`, `answer` and `signal`: go on with a stored session."""

import json
import os
import shlex
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import click
import msgspec

from gofer import Agent, Event, Pending, Session
from gofer._cli._questions import person
from gofer._cli._run_flags import RunFlags, launch_of, launch_options, open_session, record
from gofer._cli._terminal_runner import TerminalRunner, driving
from gofer._cli._trace import brief, call_text, say
from gofer._cli.common import json_option, store_option, trust_option
from gofer._config.settings import reset
from gofer._core.state import NO_MODEL, State, last_start
from gofer._project import trust
from gofer._util.terminal import plain
from gofer._util.textfile import json_object
from gofer.errors import UsageError
from gofer.events import CallAnswered, HandedOff, SessionStarted

F = TypeVar("F", bound=Callable[..., Any])
Give = Callable[[Session[Any], str], Awaitable[bool]]


def _options(command: F) -> F:
    return launch_options(json_option(trust_option(store_option(command))))


@click.command()
@click.argument("id")
@_options
def resume(id: str, as_json: bool, store: str | None, **flags: Any) -> None:
    """Go on with a session after a timer, a crash, a limit, a failure or Ctrl-C."""
    with driving(flags["trust"], store, moves=True) as driver:
        events = driver.wait(_events(driver, id))
        _go_on(driver, id, *_restore(id, events, flags), as_json, retry=True)


@click.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option("--always", is_flag=True, help="Allow such calls for the rest of the session.")
@click.option("--grant", metavar="RULE", help="Allow this, which the question offers, from now on.")
@click.option("--arguments", metavar="JSON", help="Run the call with these arguments instead.")
@_options
def approve(
    id: str, call: str | None, always: bool, grant: str | None, arguments: str | None, **flags: Any
) -> None:
    """Approve a pending call, or all of them, and go on."""
    edited = None if arguments is None else json_object(arguments, "--arguments")

    def give(session: Session[Any], call: str) -> Awaitable[bool]:
        return session.approve(call, arguments=edited, always=grant or always, by=person())

    _settle(id, call, give, "Approved", kind="approval", edited=edited, **flags)


@click.command()
@click.argument("id")
@click.argument("call", required=False)
@click.option("--reason", "-r", default="", metavar="TEXT", help="What the model is told.")
@_options
def reject(id: str, call: str | None, reason: str, **flags: Any) -> None:
    """Reject a pending call, or all of them, and go on."""
    if call and " " in call:
        raise UsageError(f"That is no call's id. To give a reason: --reason {shlex.quote(call)}")
    _settle(id, call, lambda s, call: s.reject(call, reason, by=person()), "Rejected", **flags)


@click.command()
@click.argument("id")
@click.argument("words", nargs=-1, required=True, metavar="[CALL] TEXT")
@_options
def answer(id: str, words: tuple[str, ...], **flags: Any) -> None:
    """Answer a tool's question and go on."""
    if len(words) > 2:
        raise UsageError('Put the answer in quotes, as in: gofer answer ID "Use the blue one"')

    def give(session: Session[Any], call: str) -> Awaitable[bool]:
        return session.answer(call, words[-1], by=person())

    _settle(id, words[0] if words[1:] else None, give, "Answered", "input", **flags)


@click.command(context_settings={"ignore_unknown_options": True})  # a value may be -1
@click.argument("id")
@click.argument("name")
@click.argument("value", required=False, metavar="[JSON]")
@click.option("--key", metavar="KEY", help="A second signal with this key is dropped.")
@_options
def signal(
    id: str,
    name: str,
    value: str | None,
    key: str | None,
    as_json: bool,
    store: str | None,
    **flags: Any,
) -> None:
    """Send a signal to a workflow, and go on if it was waiting for that."""
    try:
        data = None if value is None else msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        fix = f"Put text in double quotes, as in: {shlex.quote(json.dumps(value))}"
        raise UsageError(f"The signal's value is not JSON. {fix}") from None
    with driving(flags["trust"], store, moves=True) as driver:
        events = driver.wait(_events(driver, id))
        session: Session[Any] = Session(None, id, driver.store)
        awaited = {each for wait in State(events).open.waits() for each in wait.signals}
        if not driver.wait(session.signal(name, data, key=key, by=person())):
            say("A signal with that key came already.")
        elif name not in awaited:
            now = f" It now waits for: {', '.join(sorted(awaited))}." if awaited else ""
            say(plain(f'The signal is kept until "{id}" waits for it.{now}'))
        else:
            try:
                launch, agent = _restore(id, events, flags)
            except _Elsewhere as reason:
                say(plain(f"The signal is stored. {reason}"))
            else:
                _go_on(driver, id, launch, agent, as_json, retry=False)


def _settle(
    id: str,
    call: str | None,
    give: Give,
    done: str,
    kind: str | None = None,
    *,
    edited: dict[str, Any] | None = None,
    as_json: bool,
    store: str | None,
    **flags: Any,
) -> None:
    """Store an answer, and go on unless the session is another program's to run."""

    async def give_all() -> None:
        session: Session[Any] = Session(None, id, driver.store)
        pending = {question.id: question for question in await session.pending()}
        only_one = kind == "input" or edited is not None
        chosen = [call] if call else _fitting(id, [*pending.values()], kind, only_one)
        if not chosen and not any(isinstance(event, CallAnswered) for event in events):
            raise UsageError(f'"{id}" has no pending call.')
        given = [pending[each] for each in chosen if await give(session, each)]
        for question in given:
            arguments = question.arguments if edited is None else edited
            say(f"{done}: {brief(call_text(question.name, arguments))}")
        if not given:
            say("That was answered already.")

    with driving(flags["trust"], store, moves=True) as driver:
        events = driver.wait(_events(driver, id))
        try:
            launch, agent = _restore(id, events, flags)
        except _Elsewhere as reason:
            driver.wait(give_all())
            say(plain(f"The answer is stored. {reason}"))
            return
        driver.wait(give_all())
        _go_on(driver, id, launch, agent, as_json, retry=False)


def _go_on(
    driver: TerminalRunner, id: str, launch: RunFlags, agent: Agent[Any], as_json: bool, retry: bool
) -> None:
    session = open_session(launch, agent, driver.store, id)
    driver.wait(record(session, launch))
    sys.exit(driver.finish(session, None, as_json, retry))


def _fitting(id: str, pending: list[Pending], kind: str | None, only_one: bool) -> list[str]:
    ids = [question.id for question in pending if kind in (None, question.kind)]
    if only_one and len(ids) > 1:
        raise UsageError(f'"{id}" has several pending calls. Name one of: {", ".join(ids)}.')
    return ids or [question.id for question in pending[:1]]  # the session says what it needs


async def _events(driver: TerminalRunner, id: str) -> list[Event]:
    session: Session[Any] = await Session.load(id, driver.store)
    events = await session.events()
    if parent := getattr(events[0], "parent", None):
        raise UsageError(f'"{id}" is a sub-agent\'s session. Go on with its parent, "{parent}".')
    return events


class _Elsewhere(UsageError):
    """The session can be answered here, but it runs in a host or a program."""


def _restore(
    id: str, events: Sequence[Event], flags: dict[str, Any]
) -> tuple[RunFlags, Agent[Any]]:
    """The session's agent as it last ran, with this process moved to its folder."""
    handoff = next((event.seq for event in events if isinstance(event, HandedOff)), None)
    opening, start = events[0], last_start(events[:handoff])
    assert isinstance(opening, SessionStarted)
    if "runner" in opening.meta:
        raise _Elsewhere(f'"{id}" belongs to a host, which goes on with it when it is running.')
    flags = {**flags, "trust": flags["trust"] or None}
    if launch := launch_of(events):
        launch = launch.under(**flags)
        _move_to(launch)
        agent = launch.load()
    else:
        later = f'"{id}" goes on when its program resumes it.'
        name = start.agent or opening.agent
        if not name or (start.model and start.loaded is None):
            raise _Elsewhere(f"{later} Only that program has its agent.")
        model = start.model if start.loaded and start.loaded.keys() - {"workspace"} else None
        model = None if model == NO_MODEL else model
        launch = RunFlags(name, os.getcwd(), start.workspace, model=model).under(**flags)
        _move_to(launch)
        try:
            agent = launch.load()
        except UsageError as error:
            raise _Elsewhere(f"{later} {error}") from None
    if agent.model is None and start.model not in ("", NO_MODEL):  # the default may have changed
        agent = agent.replace(model=start.model, provider=None)
    return launch, agent


def _move_to(launch: RunFlags) -> None:
    try:
        os.chdir(launch.folder)
    except OSError as error:
        problem = f"This session works in {launch.folder}: {error.strerror}."
        raise UsageError(f"{problem} Restore that folder to go on.") from None
    reset()
    trust.enter(launch.trust)
