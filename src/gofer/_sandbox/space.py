"""What the commands of one session share: a temporary folder, a loopback and background jobs."""

import atexit
import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Protocol

from gofer._sandbox.path_scan import Survey
from gofer.errors import UsageError

KEPT_SECONDS = 3 * 86_400  # an idle session's folder is removed after this long


class Running(Protocol):
    surveys: list[Survey]
    pinned: set[str]  # folders that no command may move, since its broker goes by names

    def stop(self, why: str) -> None: ...


_running: dict[Path, list[Running]] = {}  # by the folder of their space
_used: dict[Path, bool] = {}  # whether each folder is to outlast this process
_news: dict[Path, list[str]] = {}  # of jobs that have ended, until the model is told
_lock = threading.Lock()


class Space:
    """A folder named after the session, so that a process which resumes it finds the same files.

    `born` tells sessions of one id apart. Unless it is `lasting`, the folder goes at exit.
    """

    def __init__(self, session_id: str, born: float, lasting: bool) -> None:
        self.folder = Path(tempfile.gettempdir(), _prefix(session_id) + _digest(repr(born)))
        self.folder = self.folder.parent.resolve() / self.folder.name
        self._lasting = lasting

    def open(self) -> None:
        """Make the folder if need be, and mark it as in use."""
        _clean_up_old()
        self.folder.mkdir(mode=0o700, exist_ok=True)
        if not _is_ours(self.folder):
            raise UsageError(
                f"{self.folder} belongs to someone else. Set TMPDIR to another folder."
            )
        os.utime(self.folder)
        _used[self.folder] = self._lasting

    @property
    def idle_seconds(self) -> float:
        try:
            return time.time() - self.folder.stat().st_mtime
        except OSError:
            return float("inf")

    @contextlib.contextmanager
    def holding(self, job: Running) -> Iterator[None]:
        """Have the job stopped when the session or this process ends."""
        with _lock:
            _running.setdefault(self.folder, []).append(job)
        try:
            yield
        finally:
            with _lock:
                _running[self.folder].remove(job)
                if not _running[self.folder]:
                    del _running[self.folder]

    @property
    def running(self) -> list[Running]:
        return list(_running.get(self.folder, ()))

    def add_news(self, text: str) -> None:
        _news.setdefault(self.folder, []).append(text)

    def take_news(self) -> list[str]:
        return _news.pop(self.folder, [])


def surveys_of_jobs() -> list[Survey]:
    """What the running jobs of all sessions found at their start.

    A job can remove a link such as `.env` for a moment, so these say where it led.
    """
    return [survey for job in all_jobs() for survey in job.surveys]


def all_jobs() -> list[Running]:
    with _lock:
        return [job for jobs in _running.values() for job in jobs]


def end_session(session_id: str) -> None:
    """Stop the session's background jobs in this process, and remove its temporary files."""
    for folder in Path(tempfile.gettempdir()).resolve().glob(f"{_prefix(session_id)}*"):
        _stop_jobs(folder)
        _remove(folder)


def _prefix(session_id: str) -> str:
    return f"gofer-session-{_digest(session_id)}"


def _digest(text: str) -> str:
    # Short, since the path of a Unix socket below it may have only 107 bytes.
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _is_ours(folder: Path) -> bool:
    status = folder.lstat()
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid()


def _stop_jobs(folder: Path) -> None:
    for job in list(_running.get(folder, ())):
        job.stop("the session ended")


def _remove(folder: Path) -> None:
    _used.pop(folder, None)
    _news.pop(folder, None)
    with contextlib.suppress(OSError):
        if _is_ours(folder):
            shutil.rmtree(folder, ignore_errors=True)


_cleaned_hours: set[int] = set()


def _clean_up_old() -> None:
    if (hour := int(time.time() // 3600)) in _cleaned_hours:
        return
    _cleaned_hours.add(hour)
    _clean_up_at_exit()
    for folder in Path(tempfile.gettempdir()).resolve().glob("gofer-session-*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.lstat().st_mtime > KEPT_SECONDS:
                _remove(folder)


@cache
def _clean_up_at_exit() -> None:
    owner = os.getpid()

    def clean_up() -> None:
        for folder, lasting in list(_used.items()) if os.getpid() == owner else ():
            _stop_jobs(folder)
            if not lasting or not any(files for _, _, files in os.walk(folder / "tmp")):
                _remove(folder)

    atexit.register(clean_up)
