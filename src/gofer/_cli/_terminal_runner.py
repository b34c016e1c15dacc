"""Takes a session as far as it can go from a terminal or a script."""

import asyncio
import contextlib
import logging
import os
import shlex
import sys
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from gofer import Event, Pending, Result, Session, Store
from gofer._cli import _questions
from gofer._cli._trace import JsonLines, Trace, View, say
from gofer._cli.common import command_store, prints_aside
from gofer._config.settings import settings
from gofer._project import trust
from gofer._secrets import mask, mask_url
from gofer._util.terminal import plain
from gofer.errors import GoferError, UsageError
from gofer.events import ToolStarted
from gofer.messages import Input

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
        self, session: Session[Any], prompt: Input | None, as_json: bool, retry: bool = True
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
        elif result.status == "limit":
            say(f"To go on: {self._resume(session)}")
        elif result.status == "done" and (fault := _non_answer(result)):
            raise GoferError(f"The model {fault}. Reword the task, or try another --model.")
        return _STATUSES[result.status]

    def work(
        self,
        session: Session[Any],
        prompt: Input | None,
        view: View,
        asks: bool,
        retry: bool = True,
    ) -> Result[Any]:
        while True:
            result = None
            try:
                result = self.wait(_watched(session, prompt, view, retry))
            finally:
                view.end(result)
            if result.status != "waiting" or not asks:
                return result
            try:
                for pending in result.pending:
                    self._ask(session, pending, view)
            except EOFError:
                say("")
                return result
            prompt, retry = None, False

    def _ask(self, session: Session[Any], pending: Pending, view: View) -> None:
        while True:
            try:
                self.wait(_questions.ask(session, pending, view.keep)())
                return
            except UsageError as error:  # edited arguments that do not fit
                say(plain(mask(str(error))))

    def _resume(self, session: Session[Any]) -> str:
        return f"gofer resume {self.flags}{shlex.quote(session.id)}"


def _non_answer(result: Result[Any]) -> str | None:
    """A script must not take these for a success."""
    if result.reason == "refusal":
        return "refused to answer"
    acted = any(isinstance(e, ToolStarted) and e.effect != "read" for e in result.events)
    return None if acted or result.text.strip() else "gave an empty answer"


async def _watched(
    session: Session[Any], prompt: Input | None, view: View, retry: bool
) -> Result[Any]:
    task, failures = asyncio.current_task(), list[OSError]()

    def show(event: Event) -> None:
        try:
            view.show(event)
        except OSError as error:  # nobody reads the output, so stop spending on it
            if task and not failures:
                task.cancel()
            failures.append(error)

    try:
        with view.watching():
            if prompt is None:
                return await session.resume(retry=retry, on_event=show)
            return await session.run(prompt, on_event=show, by=_questions.person())
    except asyncio.CancelledError:
        if failures:
            raise failures[0] from None
        raise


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
