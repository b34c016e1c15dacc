"""Runs one command on a thread: bounded output, a deadline, and no process left behind."""

import asyncio
import contextlib
import logging
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gofer._sandbox import hints, loopback
from gofer._sandbox.backends import Backend, backend, bubblewrap_words
from gofer._sandbox.command import Command, Finished
from gofer._sandbox.output import Output
from gofer._sandbox.path_scan import Survey
from gofer._sandbox.plan import Plan
from gofer._sandbox.planning import prepare
from gofer._sandbox.space import all_jobs, surveys_of_jobs
from gofer._sandbox.take_back import cut_off_writers
from gofer._util.terminal import plain
from gofer._util.threads import in_thread, spawn
from gofer.errors import Denied, UsageError

_TICK = 0.05


async def run(
    line: str | Sequence[str], workspace: Path, *, timeout: float = 60, **fields: Any
) -> Finished:
    """`execute` a `Command` with these fields."""
    return await execute(Command(line, workspace, **fields), timeout)


async def execute(
    command: Command,
    timeout: float = 60,
    max_output: int = 30_000,
    progress: Callable[[str], None] | None = None,
    on_cancel: Callable[[Finished], None] | None = None,
) -> Finished:
    """Run the command to its end. A cancel stops it, and `on_cancel` gets what it had printed.

    Without a sandbox it raises `Denied`, unless the command is `unconfined`.
    """
    stop = threading.Event()

    def work() -> Finished:
        output = Output(max_output, progress)
        with prepared(command) as launch:
            deadline = time.monotonic() + timeout
            status = launch.supervise(
                output.add, lambda: stop.is_set() or time.monotonic() > deadline
            )
            finished = Finished(output.text(), status, launch.enforce())
            if status is None and stop.is_set():
                return replace(finished, cancelled=True)
            return replace(finished, notes=launch.notes(finished.output, status))

    task = spawn(in_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([task])
        if on_cancel and not task.exception():
            on_cancel(task.result())
        raise


@dataclass
class Launch:
    """A command that is ready to start."""

    command: Command
    chosen: Backend
    plan: Plan
    surveys: list[Survey]
    words: list[str]

    @property
    def enforced(self) -> list[Survey]:
        """The surveys of the folders that it can change."""
        return [survey for survey in self.surveys if self.plan.can_write(survey.root)]

    def supervise(self, take: Callable[[bytes], None], must_stop: Callable[[], bool]) -> int | None:
        """Run it, and give its output to `take`. The exit status, or None if it was stopped."""
        process = self._start()
        assert process.stdout
        pipe = process.stdout.fileno()

        def is_over() -> bool:
            return process.poll() is not None or must_stop()

        with process:
            try:
                _pump(pipe, take, is_over)
                while not is_over():  # it closed its output and runs on
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(_TICK)
                status = process.poll()
            finally:
                _end(process)
            last_call = time.monotonic() + 2
            _pump(pipe, take, lambda: time.monotonic() > last_call)
        return status if status is None or status >= 0 else 128 - status

    def enforce(self) -> list[str]:
        """Take back what it did to protected paths, and name them."""
        try:
            paths = self._take_back()
        except OSError:
            if self.plan.lasts:
                raise
            for job in all_jobs():  # one may be in the way, and none would put this right later
                if any(self.plan.can_write(survey.root) for survey in job.surveys):
                    job.stop("a protected file could not be put back; start it again")
            paths = self._take_back()
        if copies := [copy for survey in self.enforced for copy in survey.copies]:
            self._warn(copies)
        return sorted(os.path.relpath(path, self.plan.workspace) for path in paths)

    def notes(self, output: str, status: int | None) -> list[str]:
        return hints.notes(self.command, self.plan, self.chosen, output, status)

    def _take_back(self) -> set[str]:
        if not self.plan.lasts:
            self._cut_off_jobs()
        return {path for survey in self.enforced for path in survey.enforce()}

    def _cut_off_jobs(self) -> None:
        """A job may hold a file that this command opened for it, or gave a protected name."""
        reserved = {path for survey in surveys_of_jobs() for path in survey.reserved}
        read_only = self.plan.protected if self.chosen.guards_existing else ()
        if paths := list(filter(self.plan.can_write, reserved.difference(read_only))):
            for survey in self.enforced:
                survey.unlock()
            for path in paths:
                cut_off_writers(path)

    def _warn(self, copies: list[str]) -> None:
        names = plain(", ".join(os.path.relpath(path, self.plan.workspace) for path in copies[:20]))
        logging.getLogger("gofer").warning(
            "A protected file changed beside %s. The change is set aside in %s. If it was yours, "
            "move it back.",
            "a background job, which was stopped" if self.plan.lasts else "a command",
            f"{names} and more" if len(copies) > 20 else names,
        )

    def _start(self) -> "subprocess.Popen[bytes]":
        try:
            return subprocess.Popen(
                self.words,
                cwd=self.plan.workspace,
                env=self.plan.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"The command cannot start: {error}.") from None


@contextlib.contextmanager
def prepared(command: Command, lasts: bool = False) -> Iterator[Launch]:
    """One that `lasts` gets a loopback that the session's later commands join."""
    command = replace(command, workspace=command.workspace.resolve())
    chosen, line, space = _choose(command), command.line, command.space
    if space:
        space.open()
    with contextlib.ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="gofer-", ignore_cleanup_errors=True)
        folder = os.path.realpath(stack.enter_context(scratch))
        plan, surveys = prepare(command, chosen, folder, lasts, stack)
        is_apart = command.network or command.read_only or command.is_private
        if space and chosen.mounts and not is_apart:
            namespace = loopback.joined(space.folder, bubblewrap_words(), create=lasts)
            plan.enter = stack.enter_context(namespace)
        argv = [_shell(), "-c", line] if isinstance(line, str) else line
        yield Launch(command, chosen, plan, surveys, [*chosen.wrap(plan), *argv])


def check(command: Command) -> None:
    """Raise what would keep the command from starting once it is approved. It blocks."""
    with prepared(replace(command, unconfined=True, space=None)):
        pass


def _shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "/bin/sh"


def _choose(command: Command) -> Backend:
    if sys.platform == "win32":
        raise UsageError("Commands cannot run on Windows. Run gofer under WSL.")
    if not command.workspace.is_dir():
        raise UsageError(
            f"The workspace {command.workspace} is not a folder. Make it, or name another."
        )
    chosen = backend("auto" if command.sandbox == "none" and command.read_only else command.sandbox)
    if not chosen.confines and command.read_only:
        raise Denied("Without a sandbox no command runs in read-only mode. Install bubblewrap.")
    if not chosen.confines and not command.unconfined:
        raise Denied("There is no sandbox here. Install bubblewrap, or approve the command.")
    return chosen


def _pump(pipe: int, take: Callable[[bytes], None], until: Callable[[], bool]) -> None:
    with selectors.PollSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while not until():
            if selector.select(_TICK):
                if not (chunk := os.read(pipe, 1 << 16)):
                    return
                take(chunk)


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()  # bubblewrap and the launcher then end all that they hold
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
