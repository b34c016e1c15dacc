"""Background jobs: commands that run on while the session goes on."""

import contextlib
import itertools
import os
import threading
import time

from gofer._sandbox.command import KEPT_ASIDE, Command, Finished
from gofer._sandbox.output import Output
from gofer._sandbox.path_scan import Survey
from gofer._sandbox.process import Launch, prepared
from gofer._sandbox.space import Space
from gofer._secrets import mask
from gofer.errors import GoferError

MAX_JOBS, MAX_LOG_BYTES, MAX_IDLE_SECONDS = 16, 10_000_000, 3600
KILLED = "by kill"


class Job:
    """It has a thread of its own, since its processes die with the thread that started them."""

    def __init__(self, command: Command, space: Space) -> None:
        self.command, self._space = command, space
        self.number = 0
        self.log = ""  # the path of its output, as a command would write it
        self.is_reachable = True  # by the session's later commands
        self.finished: Finished | None = None
        self.surveys: list[Survey] = []  # of the folders that it can change
        self.pinned: set[str] = set()
        self._watched: list[Survey] = []  # those, and the ones that it can only read
        self._is_awaited = True  # `start` has not returned, so its caller will see how it ended
        self._output = Output(4000)
        self._why_stopped = ""
        self._error: Exception | None = None
        self._next_check = 0.0
        self._undone: list[str] = []
        self._checking = threading.Lock()
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gofer-job", daemon=True)

    def start(self, wait: float) -> None:
        """Returns after `wait` seconds, or sooner if the command ends."""
        if len(self._space.running) >= MAX_JOBS:
            raise GoferError(f"{MAX_JOBS} background jobs are running. Stop one with kill %N.")
        self._thread.start()
        self._started.wait()
        self._thread.join(wait)
        self._is_awaited = False
        if self._error:
            raise self._error

    def stop(self, why: str) -> None:
        self._why_stopped = self._why_stopped or why
        self._thread.join()

    def check(self) -> None:
        """Stop it now if a protected file is new, so that nothing builds on that."""
        self._check_files()
        if self._why_stopped:
            self._thread.join()

    def output(self) -> str:
        return self._output.text()

    def _run(self) -> None:
        try:
            with self._space.holding(self), prepared(self.command, lasts=True) as launch:
                log = self._new_log(launch)
                self.surveys, self._watched = launch.enforced, launch.surveys
                self.pinned = set(map(os.path.dirname, launch.plan.protected + launch.plan.opened))
                try:
                    self._supervise(launch, log)
                finally:
                    os.close(log)
        except Exception as error:  # `start` raises it
            self._error = error
        finally:
            self._started.set()

    def _new_log(self, launch: Launch) -> int:
        """Numbers go on from those of an earlier process, whose logs are still there."""
        plan, chosen = launch.plan, launch.chosen
        folder = "/tmp" if chosen.mounts else "$TMPDIR" if chosen.confines else plan.temporary
        if not chosen.confines and self.command.as_user:  # the others run in the sandbox
            folder = "$TMPDIR"
        self.is_reachable = bool(plan.enter) or not chosen.mounts
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
        taken = [job.number for job in running(self._space)]
        for number in itertools.count(max(taken) + 1):
            with contextlib.suppress(FileExistsError):
                log = os.open(f"{plan.temporary}/job-{number}.log", flags, 0o600)
                self.number, self.log = number, f"{folder}/job-{number}.log"
                break
        return log

    def _supervise(self, launch: Launch, log: int) -> None:
        def take(chunk: bytes) -> None:
            self._output.add(chunk)
            if os.fstat(log).st_size > MAX_LOG_BYTES:
                os.ftruncate(log, 0)
                os.write(log, b"[earlier output was dropped]\n")
            os.write(log, os.fsencode(mask(os.fsdecode(chunk))))

        self._started.set()
        try:
            status = launch.supervise(take, self._must_stop)
        finally:
            with self._checking:
                paths = [os.path.relpath(path, launch.plan.workspace) for path in self._undone]
                undone = sorted({*paths, *launch.enforce()})
                self.surveys, self._watched = [], []
        notes = [] if status is None else launch.notes(self.output(), status)
        self.finished = Finished(self.output(), status, undone, notes)
        ending = f"stopped: {self._why_stopped}" if status is None else f"exit status {status}"
        news = f"Job {self.number} ended ({ending})."
        if undone:
            news += f" Taken back: {', '.join(undone[:20])}. {KEPT_ASIDE}"
        os.write(log, os.fsencode("".join(f"\n[{line}]" for line in (news, *notes)) + "\n"))
        if not self._is_awaited and self._why_stopped != KILLED:
            self._space.add_news(f"{news} Its output is in {self.log}.")

    def _must_stop(self) -> bool:
        """Protected files cannot wait for the end of a job, so they are checked as it runs."""
        if not self._why_stopped and (began := time.monotonic()) > self._next_check:
            if self._space.idle_seconds > MAX_IDLE_SECONDS:
                self._why_stopped = "the session ran no command for an hour"
            self._check_files()
            self._next_check = began + max(1, 20 * (time.monotonic() - began))
        return bool(self._why_stopped)

    def _check_files(self) -> None:
        with self._checking:
            if any(survey.has_unguarded_file() for survey in self._watched):
                self._why_stopped = "there is a new secret or protected file; start it again"
                return
            with contextlib.suppress(OSError):  # it is still at work on one; the last check follows
                self._undone += [path for survey in self.surveys for path in survey.enforce()]
                if not self._undone:
                    return
            self._why_stopped = "a secret or protected file changed"


def running(space: Space) -> list[Job]:
    return [job for job in space.running if isinstance(job, Job)]
