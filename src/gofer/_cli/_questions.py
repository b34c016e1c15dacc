"""Puts a pending call to a person: at the terminal now, or as commands to run later."""

import getpass
import json
import os
import shlex
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Any

import click

from gofer import Pending, Session
from gofer._cli._trace import call_text, say
from gofer._util.terminal import plain

Answer = Callable[[], Coroutine[Any, Any, bool]]
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LATER_LINES = 60
_LONGEST_SLIP = 6  # a shorter word is taken for a mistyped answer


def person() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def at_terminal() -> bool:
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def ask(session: Session[Any], pending: Pending, keep: Callable[[str], None]) -> Answer:
    """Raises `EOFError` if the person leaves the question for later.

    `keep` is given a line that is no answer, such as the end of a message that was being typed.
    """
    _show(pending)
    id, by = pending.id, person()
    _drop_typed_ahead()
    if pending.kind == "input":
        text = _read("Your answer (nothing declines): ")
        return partial(session.answer if text else session.reject, id, text, by=by)
    while True:
        line = _read("Allow? [y]es, [n]o, [a]lways, [e]dit: ")
        word, _, reason = line.partition(" ")
        match word.lower().rstrip(",.:"):
            case "y" | "yes" if not reason:
                return partial(session.approve, id, by=by)
            case "a" | "always" if not reason:
                return partial(session.approve, id, always=True, by=by)
            case "n" | "no":
                reason = reason or _read("Tell the model why (optional): ")
                return partial(session.reject, id, reason, by=by)
            case "e" | "edit" if not reason:
                if (arguments := _edited(pending.arguments)) is not None:
                    return partial(session.approve, id, arguments=arguments, by=by)
            case _ if reason or len(word) > _LONGEST_SLIP:
                keep(line)


def confirm(question: str, usual: bool) -> bool:
    """A question of yes or no. Enter gives `usual`, and Ctrl-D gives no."""
    _drop_typed_ahead()
    try:
        word = _read(f"{question} [{'Y/n' if usual else 'y/N'}]: ").lower()
    except EOFError:
        say("")
        return False
    return word in ("y", "yes") if word else usual


def explain_later(session: str, questions: Sequence[Pending], flags: str) -> None:
    for pending in questions:
        _show(pending, _LATER_LINES)
        ids = shlex.join(["--"] * session.startswith("-") + [session, pending.id])
        first = (
            f"approve {flags}{ids}" if pending.kind == "approval" else f"answer {flags}{ids} TEXT"
        )
        say(plain(f"  To go on:  gofer {first}\n  To refuse: gofer reject {flags}{ids}"))


def _show(pending: Pending, most: int | None = None) -> None:
    question = pending.question or f"{pending.name} needs approval."
    say(f"{_styled('[wait]', 'yellow')} {plain(question)}")
    if pending.kind == "approval":
        lines = plain(pending.preview or call_text(pending.name, pending.arguments)).splitlines()
        is_diff = any(line.startswith("@@") for line in lines)
        for line in lines[:most]:
            say(f"    {_styled(line, DIFF_COLOURS.get(line[:1]) if is_diff else None)}")
        if most and lines[most:]:
            say(f"    ({len(lines) - most:,} more lines; at a terminal, gofer resume shows all)")


def _styled(text: str, colour: str | None) -> str:
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text


def _read(prompt: str) -> str:
    click.echo(prompt, err=True, nl=False)
    return input().strip()


def _drop_typed_ahead() -> None:
    """What was typed before the question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _edited(arguments: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments as saved in the person's editor; None to ask again."""
    try:
        text = click.edit(json.dumps(arguments, indent=2, ensure_ascii=False), extension=".json")
        edited = None if text is None else json.loads(text)
    except (click.ClickException, ValueError) as error:
        say(f"Nothing was changed: {plain(str(error))}")
        return None
    if not isinstance(edited, dict):
        say("Nothing was changed: save the arguments as a JSON object.")
        return None
    return edited
