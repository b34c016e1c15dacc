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
from gofer._cli import _remembered_answers
from gofer._cli._trace import call_text, moment, say
from gofer._core.waits import misfit
from gofer._util.terminal import plain
from gofer.extensions._grants import AUTO, FULL_ACCESS, PLAN_TOOL, describe_grant

Answer = Callable[[], Coroutine[Any, Any, bool]]
DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LATER_LINES = 60
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}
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
        text = _input(pending.schema)
        return partial(session.answer if text else session.reject, id, text, by=by)
    grants = {str(number): rule for number, rule in enumerate(pending.grants, 1)}
    for number, rule in grants.items():
        say(f"  {_styled(number, 'cyan')}  {plain(_offer(rule))}")
    grants |= {"auto": AUTO} if AUTO in pending.grants else {}
    always = "[a]lways, " if pending.grants or pending.name == PLAN_TOOL else ""
    numbers = "a number, " if pending.grants else ""
    while True:
        line = _read(f"Allow? [y]es, [n]o, {always}{numbers}[e]dit: ")
        word, _, reason = line.partition(" ")
        match word.lower().rstrip(",.:"):
            case "y" | "yes" if not reason:
                return partial(session.approve, id, by=by)
            case "a" | "always" if not reason:
                return partial(session.approve, id, always=True, by=by)
            case choice if choice in grants and not reason:
                rule = grants[choice]
                if rule != FULL_ACCESS and confirm("Remember that for this project?", usual=False):
                    _remembered_answers.remember(rule)
                    say(
                        plain(
                            f"Kept in {_remembered_answers.file()}. In the chat, /forget drops it."
                        )
                    )
                return partial(session.approve, id, always=rule, by=by)
            case "n" | "no":
                reason = reason or _read("Tell the model why (optional): ")
                return partial(session.reject, id, reason, by=by)
            case "e" | "edit" if not reason:
                if (arguments := _edited(pending.arguments)) is not None:
                    return partial(session.approve, id, arguments=arguments, by=by)
            case _ if reason or len(word) > _LONGEST_SLIP:
                keep(line)


def _offer(rule: str) -> str:
    opening = "Switch to auto mode: allow" if rule == AUTO else "Always allow"
    return f"{opening} {describe_grant(rule)}"


def _input(schema: dict[str, Any] | None) -> str:
    if schema and schema.get("properties"):
        return _form(schema)
    text = _read(f"Your answer ({_kind(schema or {})}nothing declines): ")
    return json.dumps(_value(text, schema)) if text and schema else text


def _form(schema: dict[str, Any]) -> str:
    """Ask for an object one field at a time. Returns it as JSON, or nothing to decline."""
    if _YES_OR_NO.get(_read("Answer this? [Y/n]: ").lower()) is False:
        return ""
    values = {}
    for name, field in schema["properties"].items():
        field = field if isinstance(field, dict) else {}
        about = f"{field['description']}; " if field.get("description") else ""
        if "default" in field:
            blank = f"nothing means {json.dumps(field['default'])}"
        else:
            blank = "required" if name in schema.get("required", ()) else "optional"
        if text := _field(f"  {name} ({about}{_kind(field)}{blank}): ", field, blank == "required"):
            values[name] = _value(text, field)
        elif "default" in field:
            values[name] = field["default"]
    return json.dumps(values)


def _field(prompt: str, schema: dict[str, Any], is_required: bool) -> str:
    """Ask until the answer fits, so that one slip does not cost the whole form."""
    can_check = "$ref" not in json.dumps(schema)  # what it refers to lies outside the field
    while True:
        if text := _read(plain(prompt)):
            problem = misfit(_value(text, schema), schema) if can_check else ""
        else:
            problem = "This needs an answer." if is_required else ""
        if not problem:
            return text
        say(f"    {plain(problem)}")


def _choices(schema: Any) -> list[str]:
    """The values that a schema lists, each with its title if it has one."""
    match schema:
        case {"enum": list(values), "enumNames": list(titles)} if len(values) == len(titles):
            return [f"{value} ({title})" for value, title in zip(values, titles, strict=True)]
        case {"enum": list(values)}:
            return [str(value) for value in values]
        case {"const": value, "title": title}:
            return [f"{value} ({title})"]
        case {"oneOf": list(options)} | {"anyOf": list(options)}:
            return [choice for option in options for choice in _choices(option)]
    return []


def _kind(schema: dict[str, Any]) -> str:
    if choices := _choices(schema):
        return plain(f"{' or '.join(choices)}; ")
    if choices := _choices(schema.get("items")):
        return plain(f"any of {', '.join(choices)}, with commas between them; ")
    words = {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}
    word = (words | {"array": "a JSON list", "object": "JSON"}).get(str(schema.get("type")))
    return f"{word}; " if word else ""


def _value(text: str, schema: dict[str, Any]) -> Any:
    """What was typed, as JSON data. The session says so if it does not fit."""
    if schema.get("type") == "boolean" and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    if _choices(items := schema.get("items", {})) and not text.startswith("["):
        return [_value(word.strip(), items) for word in text.split(",")]
    try:
        return text if schema.get("type") == "string" else json.loads(text)
    except (ValueError, RecursionError):
        return text


def confirm(question: str, usual: bool) -> bool:
    """A question of yes or no. Enter gives `usual`, and Ctrl-D gives no."""
    _drop_typed_ahead()
    try:
        word = _read(f"{question} [{'Y/n' if usual else 'y/N'}]: ").lower()
    except EOFError:
        say("")
        return False
    return _YES_OR_NO.get(word, False) if word else usual


def explain_later(session: str, questions: Sequence[Pending], flags: str) -> None:
    for pending in questions:
        _show(pending, _LATER_LINES)
        ids = shlex.join(["--"] * session.startswith("-") + [session, pending.id])
        first = (
            f"approve {flags}{ids}" if pending.kind == "approval" else f"answer {flags}{ids} TEXT"
        )
        say(plain(f"  To go on:  gofer {first}\n  To refuse: gofer reject {flags}{ids}"))
        if pending.grants:
            widest = shlex.quote(pending.grants[-1])
            say(plain(f"  To be asked less: gofer approve --grant {widest} {flags}{ids}"))


def _show(pending: Pending, most: int | None = None) -> None:
    question = pending.question or f"{pending.name} needs approval."
    asker = f"{pending.agent}: " if pending.agent else ""
    until = f" (open until {moment(pending.expires)})" if pending.expires else ""
    say(f"{_styled('[wait]', 'yellow')} {plain(asker + question)}{until}")
    if pending.schema and most:
        say(f"    The answer is JSON of this schema: {plain(json.dumps(pending.schema))}")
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
