"""Takes a session as far as it can go from a terminal or a script."""

import asyncio
import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from gofer import Pending, Result, Session, Store
from gofer._cli import _questions
from gofer._cli._run_flags import model_name
from gofer._cli._run_to_end import Stretch
from gofer._cli._trace import JsonLines, Trace, View, moment, say
from gofer._cli.common import command_store, prints_aside
from gofer._config.settings import settings
from gofer._core.state import NO_MODEL
from gofer._project import trust
from gofer._secrets import mask, mask_url
from gofer._session import Task
from gofer._util.terminal import plain
from gofer.errors import GoferError, UsageError
from gofer.events import ToolStarted

T = TypeVar("T")
_STATUSES = {"done": 0, "waiting": 3, "limit": 4, "cancelled": 130}
_BROKEN_PIPE = 141  # as if SIGPIPE had ended it


class _Notices(logging.Handler):
    _last = ""

    def emit(self, record: logging.LogRecord) -> None:
        cause = f": {record.exc_info[1]!r}" if record.exc_info else ""
        if (text := f"gofer: {record.getMessage()}{cause}") != self._last:
            say(plain(mask(text)))
        self._last = text


class TerminalRunner:
    """One event loop for the whole command. It rests while a person types."""

    def __init__(self, runner: asyncio.Runner, trusted: bool, url: str | None) -> None:
        self.store: Store = command_store(url)
        self._runner = runner
        # What another command needs to find the store again.
        self.flags = f"--store {shlex.quote(mask_url(url))} " if url else ""
        self.flags += "--trust " if trusted and not url and settings().store else ""

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Ctrl-C cancels the work, lets it log its end, and then raises `KeyboardInterrupt`."""
        with prints_aside():
            return self._runner.run(work)

    def finish(
        self, session: Session[Any], prompt: Task | None, as_json: bool, retry: bool = True
    ) -> int:
        """Work, show it, and return the exit status."""
        typed = session.agent.output is not None
        view = JsonLines(session.id) if as_json else Trace(session.id, typed)
        try:
            result = self.work(
                session, prompt, view, _questions.at_terminal() and not as_json, retry
            )
        except KeyboardInterrupt:
            say(f"\n[stop] Interrupted. To go on: {self._resume(session)}")
            raise
        except OSError as error:
            # The interpreter flushes standard output once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                return _BROKEN_PIPE
            again = f"To get it again: {self._resume(session)}"
            raise GoferError(f"Cannot write the answer: {error.strerror}. {again}") from None
        if result.status == "waiting":
            _questions.explain_later(session.id, result.pending, self.flags)
            self.explain_waits(result, self._resume(session))
        elif result.status == "limit":
            say(f"To go on: {self._resume(session)}")
        elif result.status == "done" and (fault := _non_answer(result, session)):
            raise GoferError(f"The model {fault}. Reword the task, or try another --model.")
        return _STATUSES[result.status]

    def work(
        self,
        session: Session[Any],
        prompt: Task | None,
        view: View,
        asks: bool,
        retry: bool = True,
    ) -> Result[Any]:
        """Work, and with `asks` put each question to the person, until neither can go on."""
        if prompt is not None:
            model_name(session.agent)  # without a model, fail before anything is stored
        stretch = Stretch(session, view)
        while True:
            result = None
            try:
                result = self.wait(stretch.advance(prompt, retry, asks))
            finally:
                view.end(result)
            if result and not (asks and result.status == "waiting" and result.pending):
                return result
            try:
                for pending in self.wait(session.pending()):
                    self._ask(session, pending, view)
            except EOFError:
                say("")
                if result:
                    return result
                asks = False
            except KeyboardInterrupt:
                self.wait(stretch.cancel())
                raise
            prompt, retry = None, False

    def explain_waits(self, result: Result[Any], go_on: str) -> None:
        """Say which signals and timers the session waits for."""
        id = shlex.quote(result.session_id)
        for name in result.signals:
            say(plain(f"  To send it: gofer signal {self.flags}{id} {shlex.quote(name)} [JSON]"))
        if result.until is not None:
            say(f"  To go on, from {moment(result.until)}: {go_on}")

    def _ask(self, session: Session[Any], pending: Pending, view: View) -> None:
        while True:
            try:
                self.wait(_questions.ask(session, pending, view.keep)())
                return
            except UsageError as error:  # edited arguments that do not fit
                say(plain(mask(str(error))))

    def _resume(self, session: Session[Any]) -> str:
        return f"gofer resume {self.flags}{shlex.quote(session.id)}"


def _non_answer(result: Result[Any], session: Session[Any]) -> str | None:
    """A script must not take these for a success."""
    if model_name(session.agent) == NO_MODEL:
        return None
    if result.reason == "refusal":
        return "refused to answer"
    acted = any(isinstance(e, ToolStarted) and e.effect != "read" for e in result.events)
    return None if acted or result.text.strip() else "gave an empty answer"


@contextlib.contextmanager
def driving(trusted: bool, url: str | None, *, moves: bool = False) -> Iterator[TerminalRunner]:
    """With `moves`, this folder only names the store, so its lack of trust is not reported."""
    logger = logging.getLogger("gofer")
    logger.addHandler(_Notices())
    logging.getLogger("gofer.providers").setLevel(logging.INFO)  # the choice of model, and retries
    logger.disabled = moves
    trust.enter(trusted)
    logger.disabled = False
    with asyncio.Runner() as runner:
        driver = TerminalRunner(runner, trusted, url)
        try:
            yield driver
        finally:
            with contextlib.suppress(GoferError):
                driver.wait(driver.store.close())
