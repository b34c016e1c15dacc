"""Reads the keyboard while the agent works: Esc stops it, and what is typed is kept."""

import asyncio
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit.application import get_app_session
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

_ESCAPE_SECONDS = 0.1  # an arrow key begins with the same byte as Esc


class Typing:
    """`entered` holds the lines that wait to be sent, and `draft` the one being typed."""

    def __init__(self, on_enter: Callable[[], None]) -> None:
        self.entered: list[str] = []
        self.sent: list[str] = []  # until the view has shown them
        self.draft = ""
        self._on_enter = on_enter
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = self._after_escape = False

    def take_all(self) -> str:
        """All of it as one text, for the prompt."""
        text = "\n".join(filter(None, [*self.entered, self.draft]))
        self.entered, self.draft = [], ""
        return text

    def keep(self, line: str) -> None:
        """Take a line that was typed into a question, but is the rest of a message."""
        self.entered.append(f"{self.draft}{line}".strip())
        self.draft = ""

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Call it on the running event loop."""
        terminal = get_app_session()
        self._is_stopping = False
        terminal.output.enable_bracketed_paste()  # or each pasted line would count as entered
        terminal.output.flush()
        try:
            with terminal.input.raw_mode(), terminal.input.attach(self._read):
                for press in get_typeahead(terminal.input):
                    self._press(press)
                yield
        finally:
            if self._timer:
                self._timer.cancel()
            terminal.output.disable_bracketed_paste()
            terminal.output.flush()

    def _read(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_ESCAPE_SECONDS, self._settle)
        for press in get_app_session().input.read_keys():
            self._press(press)

    def _settle(self) -> None:
        """Nothing has followed the last byte, so an Esc there was the key itself."""
        for press in get_app_session().input.flush_keys():
            self._press(press)
        if self._after_escape and not self._is_stopping:
            self._stop()
        self._after_escape = False

    def _stop(self) -> None:
        self._is_stopping = True
        signal.raise_signal(signal.SIGINT)

    def _press(self, press: KeyPress) -> None:
        with_alt, self._after_escape = self._after_escape, press.key == Keys.Escape
        match press.key:
            case Keys.ControlC:
                self._stop()
            case Keys.Enter | Keys.ControlJ if self.draft.endswith("\\"):
                self.draft = f"{self.draft[:-1]}\n"
            case Keys.Enter if not with_alt:
                self._enter()
            case Keys.Enter | Keys.ControlJ:
                self.draft += "\n"
            case Keys.Backspace:
                self.draft = self.draft[:-1]
            case Keys.ControlW:
                self.draft = re.sub(r"\S*$", "", self.draft.rstrip(), count=1)
            case Keys.ControlU:
                self.draft = ""
            case Keys.Up if self.entered and not self.draft:
                self.draft = self.entered.pop()
            case Keys.BracketedPaste:
                self.draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
            case key if not isinstance(key, Keys):
                self.draft += press.data

    def _enter(self) -> None:
        if line := self.draft.strip():
            self.entered.append(line)
            self._on_enter()
        self.draft = ""
