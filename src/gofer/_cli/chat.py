"""`gofer chat`."""

import contextlib
import os
import shlex
import sys
from typing import Any

import click

from gofer import Media, Session, Usage
from gofer._cli._questions import at_terminal
from gofer._cli._run_flags import (
    Launch,
    begin,
    launch_options,
    open_session,
    record,
    session_options,
)
from gofer._cli._terminal_runner import TerminalRunner, driving
from gofer._cli._trace import dollars
from gofer._cli.common import store_option, trust_option
from gofer._config.prices import cost_of
from gofer._config.settings import home
from gofer._secrets import mask
from gofer._util.hints import did_you_mean, missing_extra
from gofer._util.terminal import plain
from gofer.errors import GoferError, UsageError
from gofer.events import ModelReplied, Spent
from gofer.extensions._approvals import mode_of
from gofer.messages import Input

try:
    from prompt_toolkit import PromptSession
    from prompt_toolkit.completion import WordCompleter
    from prompt_toolkit.history import FileHistory, History, InMemoryHistory
    from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
    from rich.console import Console
    from rich.text import Text

    from gofer._cli._chat_view import ChatView
except ImportError:
    raise UsageError(missing_extra("chat", "gofer chat")) from None

_COMMANDS = {
    "/new": "Begin a new session.",
    "/status": "Show the session, model, mode, tokens and cost.",
    "/model": "NAME: use another model from here on.",
    "/mode": "MODE: use another approval mode from here on.",
    "/attach": "FILE: send an image or a PDF with the next message.",
    "/resume": "Go on after Ctrl-C, a limit or a failure.",
    "/undo": "Take back the last turn and its changes to files.",
    "/help": "Show this list.",
    "/exit": "Leave; so does Ctrl-D.",
}
_KEYS = "Enter sends. Alt-Enter, Ctrl-J or a final \\ adds a line. Ctrl-C stops a turn."


@click.command()
@click.argument("agent", required=False)
@launch_options
@session_options
@trust_option
@store_option
def chat(agent: str | None, id: str | None, latest: bool, store: str | None, **flags: Any) -> None:
    """Talk with an agent in the terminal."""
    if not at_terminal():
        raise UsageError(
            'gofer chat needs a terminal. In a script, use: gofer run --session ID "..."'
        )
    with driving(flags["trust"], store) as driver:
        _Chat(driver, *driver.wait(begin(driver.store, id, latest, agent, **flags))).talk()


class _Chat:
    def __init__(self, driver: TerminalRunner, launch: Launch, session: Session[Any]) -> None:
        self._driver, self._launch, self._session = driver, launch, session
        self._console = Console(file=sys.stdout, highlight=False)
        self._media: list[Media] = []

    def talk(self) -> None:
        self._note(f"{self._heading()}\n{_KEYS} /help lists commands.")
        reader = _reader()
        status = self._driver.wait(self._session.status())
        line = "/resume" if status in ("waiting", "running") else ""
        while line not in ("/exit", "/quit"):
            try:
                self._handle(line)
            except KeyboardInterrupt:
                self._note("[stop] Interrupted. Write on, or /resume.", "yellow")
            except GoferError as error:
                self._note(f"gofer: {error}", "red")
            self._console.print()
            line = _next_line(reader)
        if self._driver.wait(self._session.events()):
            self._note(
                f"To go on: gofer chat {self._driver.flags}-s {shlex.quote(self._session.id)}"
            )

    def _handle(self, line: str) -> None:
        word, _, rest = line.partition(" ")
        match word, rest.strip():
            case "", _:
                pass
            case "/new", _:
                self._reopen(self._launch, None)
            case (("/model" | "/mode"), value) if value:
                self._reopen(self._launch.under(**{word[1:]: value}), self._session.id)
            case (("/status" | "/model" | "/mode"), _):
                self._note(f"{self._heading()}\n{self._spending()}")
            case "/attach", path:
                self._media.append(Media.from_file(os.path.expanduser(path.strip("'\""))))
                self._note(f"{path} goes with your next message.")
            case "/resume", _:
                self._turn(None)
            case "/undo", _:
                from gofer.tools._undo import undo

                self._note(self._driver.wait(undo(self._session)).text)
            case "/help", _:
                self._note("\n".join([*(f"{k:8} {v}" for k, v in _COMMANDS.items()), _KEYS]))
            case _ if word[0] == "/" and word[1:].isalpha():
                raise UsageError(f"Unknown command {word}. {did_you_mean(word, _COMMANDS)}")
            case _:
                media, self._media = self._media, []
                self._turn([line, *media])

    def _turn(self, prompt: Input | None) -> None:
        session = self._session
        self._driver.wait(record(session, self._launch))
        view = ChatView(session.id, session.agent.output is not None, self._console)
        if self._driver.work(session, prompt, view, asks=True).status == "waiting":
            self._note("Left for later: /resume asks again, and a new message declines it.")

    def _reopen(self, launch: Launch, id: str | None) -> None:
        agent = launch.load()
        agent._model  # noqa: B018 (a wrong name must leave everything as it was)
        self._session = open_session(launch, agent, self._driver.store, id)
        self._launch = launch
        self._note(self._heading())

    def _heading(self) -> str:
        agent = self._session.agent
        mode = mode_of(agent.approval)
        return f"{agent.name} on {agent._model.name}, {mode}, session {self._session.id}"

    def _spending(self) -> str:
        events = self._driver.wait(self._session.events())
        charges = [event for event in events if isinstance(event, ModelReplied | Spent)]
        usage = sum((charge.usage for charge in charges), Usage())
        read = f"{usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached)"
        return f"{read}, {usage.output_tokens:,} out, {dollars(cost_of(charges))}"

    def _note(self, text: str, style: str = "dim") -> None:
        self._console.print(Text(plain(text), style))


def _next_line(reader: PromptSession[str]) -> str:
    try:
        return reader.prompt().strip()
    except KeyboardInterrupt:
        return ""
    except EOFError:
        return "/exit"


def _reader() -> PromptSession[str]:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.newline()
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    @keys.add("c-j")
    def add_line(event: KeyPressEvent) -> None:
        event.current_buffer.newline()

    return PromptSession(
        [("bold", "> ")],
        multiline=True,
        prompt_continuation="  ",
        key_bindings=keys,
        history=_history(),
        completer=WordCompleter([*_COMMANDS], meta_dict=_COMMANDS, sentence=True),
        complete_while_typing=False,
    )


class _MaskedHistory(FileHistory):
    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError):
            super().store_string(mask(string))


def _history() -> History:
    path = home() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.touch(0o600)
    except OSError:
        return InMemoryHistory()
    return _MaskedHistory(path)
