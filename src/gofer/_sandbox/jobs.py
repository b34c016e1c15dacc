"""Background jobs: commands that run on while the session goes on."""

import contextlib
import itertools
import os
import threading
import time

from gofer._sandbox.command import Command, Finished
from gofer._sandbox.output import Output
from gofer._sandbox.process import Launch, prepared
from gofer._sandbox.space import Space
from gofer._secrets import mask
from gofer.errors import GoferError

MAX_JOBS, MAX_LOG_BYTES, MAX_IDLE_SECONDS = 16, 10_000_000, 3600


class Job:
    """It has a thread of its own, since its processes die with the thread that started them."""

    def __init__(self, command: Command, space: Space) -> None:
        self.command, self._space = command, space
        self.number = 0
        self.log = ""  # the path of its output, as a command would write it
        self.is_reachable = True  # by the session's later commands
        self.finished: Finished | None = None
        self._output = Output(4000)
        self._why_stopped = ""
        self._error: Exception | None = None
        self._next_check = 0.0
        self._undone: list[str] = []
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, name="gofer-job", daemon=True)

    def start(self, wait: float) -> None:
        """Returns after `wait` seconds, or sooner if the command ends."""
        if len(self._space.running) >= MAX_JOBS:
            raise GoferError(f"{MAX_JOBS} background jobs are running. Stop one with kill %N.")
        self._thread.start()
        self._started.wait()
        self._thread.join(wait)
        if self._error:
            raise self._error

    def stop(self, why: str) -> None:
        self._why_stopped = self._why_stopped or why
        self._thread.join()

    def output(self) -> str:
        return self._output.text()

    def _run(self) -> None:
        try:
            with self._space.holding(self), prepared(self.command, lasts=True) as launch:
                log = self._new_log(launch)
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
        status = launch.supervise(take, lambda: self._must_stop(launch))
        undone = sorted({*self._undone, *launch.enforce()})
        notes = [] if status is None else launch.notes(self.output(), status)
        self.finished = Finished(self.output(), status, undone, notes)
        ending = f"stopped: {self._why_stopped}" if status is None else f"exit status {status}"
        lines = [f"job {self.number} ended, {ending}", *notes]
        lines += [f"taken back: {', '.join(undone[:20])}"] if undone else []
        os.write(log, os.fsencode("".join(f"\n[{line}]" for line in lines) + "\n"))

    def _must_stop(self, launch: Launch) -> bool:
        """Protected files cannot wait for the end of a job, so they are checked as it runs."""
        if not self._why_stopped and (began := time.monotonic()) > self._next_check:
            if self._space.idle_seconds > MAX_IDLE_SECONDS:
                self._why_stopped = "the session ran no command for an hour"
            elif any(survey.has_lost_a_guard() for survey in launch.surveys):
                self._why_stopped = "a secret or protected file was replaced; start it again"
            elif undone := launch.enforce():
                self._undone, self._why_stopped = undone, "a protected file changed"
            self._next_check = began + max(1, 20 * (time.monotonic() - began))
        return bool(self._why_stopped)


def running(space: Space) -> list[Job]:
    return [job for job in space.running if isinstance(job, Job)]
