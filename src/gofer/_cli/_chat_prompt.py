"""The prompt of `gofer chat`: its keys, its history, and what Tab completes."""

import contextlib
from collections.abc import Callable, Iterator, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from gofer._config.settings import home
from gofer._secrets import mask
from gofer._util.terminal import plain

Commands = Callable[[], Mapping[str, str]]  # each name, with its description


def make_prompt(commands: Commands) -> PromptSession[str]:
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
        completer=_Completer(commands),
        complete_while_typing=False,
    )


class _Completer(Completer):
    """Completes a command at the start of a message, and a path after an @."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        word = document.get_word_before_cursor(WORD=True)
        if word.startswith("@"):
            yield from PathCompleter(expanduser=True).get_completions(Document(word[1:]), event)
        elif word.startswith("/") and word == document.text_before_cursor:
            for name, description in self._commands().items():
                if name.startswith(word.lower()):
                    yield Completion(name, -len(word), display_meta=plain(description[:80]))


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
