"""One connection to an SQLite file that never holds an event loop up.

A small job runs on the caller's thread if it can start at once, since it then only copies a page
or two to the system's cache, for less CPU than waking a thread costs. Whatever may wait goes to
the connection's own thread: opening, locks, syncs and checkpoints. Jobs that gather there share
one commit and one sync. A lone caller waits for its sync on the spot, but only for a millisecond.
"""

import asyncio
import atexit
import contextlib
import os
import queue
import random
import shutil
import sqlite3
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from msgspec import Struct

from gofer._util.threads import real_lock, real_queue, start_thread
from gofer.errors import StoreError
from gofer.stores._sqlite_log import PendingSync, WriteAheadLog

T = TypeVar("T")
Work = Callable[[sqlite3.Connection], T]
# Outside a transaction; a write that is atomic by itself; in one; in one that survives a power cut.
Mode = Literal["bare", "statement", "write", "sync"]
Outcome = tuple[Any, Exception | None]

LOCK_SECONDS = 30.0
_WITHOUT_BLOCKING = False  # as the argument of a lock's `acquire`
_IDLE_SECONDS = 20.0
_SMALL_BYTES = 1 << 16
_SLOW_SECONDS = 0.01
_BRIEF_SECONDS = 0.001  # the longest that a caller's thread waits for a sync
_LEAST_SECONDS = 0.05  # that a job waits for a lock, however long it was queued
_LOG_BYTES = 16 << 20  # the write-ahead log is emptied each time that it has grown so much
_WRITE_BYTES = _LOG_BYTES // 1000  # what a write adds beside its data: about four pages
_SYNCS_TO_REUSE = 64  # after so many, the log is written again from its start
_CHECKPOINT_SECONDS = 0.25  # how long writes wait for readers to let the log be emptied
_NO_ROOM_FOR_SHM = sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE
_files: "weakref.WeakSet[SQLiteFile]" = weakref.WeakSet()
_creating = real_lock()


class NotNow(Exception):
    """The job needs the connection's own thread, or another try."""


class _Job(Struct):
    work: Work[Any]
    mode: Mode
    future: "asyncio.Future[Any] | None"
    deadline: float
    size: int = 0  # the bytes that it writes


class SQLiteFile:
    def __init__(self, path: Path, prepare: Work[None]) -> None:
        self.path = path
        self._log_path = f"{path}-wal"
        self._prepare = prepare
        self._db: sqlite3.Connection | None = None
        self._log: WriteAheadLog | None = None  # which lasts while `_db` is open
        self._logged = 0  # bytes since the last checkpoint
        self._syncs = 0
        self._used = self._slow_until = 0.0
        self._syncs_quickly = True
        self._reset()
        _files.add(self)

    def _reset(self) -> None:
        self._lock = real_lock()  # guards the connection, and is never held while sleeping
        self._queue_lock = real_lock()
        self._queue: queue.SimpleQueue[_Job] = real_queue()
        self._waiting = 0
        self._serving = False

    def now(self, work: Work[T], mode: Mode, size: int = 0) -> T:
        """Do a small job on this thread, or raise `NotNow`."""
        self._used = began = time.monotonic()
        queued = self._waiting and mode != "bare"  # writes keep their order
        if queued or size >= _SMALL_BYTES or began < self._slow_until:
            raise NotNow
        acquired: list[bool] = []
        try:
            # One call takes the lock and notes that. A signal's handler could raise between two
            # steps, and the lock would be held for good.
            acquired.extend(map(self._lock.acquire, [_WITHOUT_BLOCKING]))
            if acquired == [False] or self._db is None:
                raise NotNow
            value = self._commit(self._db, work) if mode == "write" else work(self._db)
            if mode != "bare":
                self._count(_WRITE_BYTES + size)
            return value
        except sqlite3.Error:
            raise NotNow from None  # the thread waits for the lock, or words the error
        finally:
            if acquired == [True]:
                self._lock.release()
            if time.monotonic() - began > _SLOW_SECONDS:  # the disk is behind, or a remote one
                self._slow_until = time.monotonic() + 0.1

    async def later(self, work: Work[T], mode: Mode, size: int = 0) -> T:
        """Do a job on the connection's thread."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._submit(_Job(work, mode, future, time.monotonic() + LOCK_SECONDS, size))
        return await future

    async def sync(self, is_alone: bool) -> None:
        """Return once all that has been written would survive a power cut.

        A caller that `is_alone` has nobody to share a sync with. If the disk is quick, it waits
        briefly on the spot, which is cheaper than being woken by the event loop.
        """
        pending = self._begin_sync() if is_alone and self._syncs_quickly else None
        if pending is None:
            await self.later(self._sync_log, "bare")
            return
        try:
            error = pending.get(timeout=_BRIEF_SECONDS)
        except queue.Empty:
            self._syncs_quickly = False
            error = await self.later(lambda _: pending.get(), "bare")
        if error is not None:
            raise _explain(error, self.path)
        self._count_sync()

    def _begin_sync(self) -> PendingSync | None:
        """None if the connection is busy, or the log is not open yet."""
        try:
            return self.now(lambda _: self._log.begin_sync() if self._log else None, "bare")
        except (NotNow, RuntimeError):  # Python 3.12 starts no new thread at exit
            return None

    def _sync_log(self, _: sqlite3.Connection) -> None:
        if self._log is None:
            try:
                self._log = WriteAheadLog(self._log_path)
            except FileNotFoundError:  # without a write-ahead log, each commit syncs itself
                return
        began = time.monotonic()
        self._log.sync()
        self._syncs_quickly = time.monotonic() - began < _BRIEF_SECONDS
        self._count_sync()

    def _count_sync(self) -> None:
        self._syncs += 1  # without a lock: a miscount only moves a checkpoint
        if self._syncs % _SYNCS_TO_REUSE == 0:
            self._submit(_Job(_reuse_log, "bare", None, time.monotonic()))

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._log is not None:
            log, self._log = self._log, None
            log.close()
        if self._db is not None:
            db, self._db = self._db, None
            db.close()

    def _submit(self, job: _Job) -> None:
        with self._queue_lock:
            if not self._serving:
                start_thread(self._serve, "gofer-sqlite")
                self._serving = True
            self._waiting += 1
            self._queue.put(job)

    def _serve(self) -> None:
        while jobs := self._next_jobs():
            for group in _grouped(jobs):
                outcomes = self._patiently(group)
                with self._queue_lock:
                    self._waiting -= len(group)
                _deliver(group, outcomes)
        self.close()

    def _next_jobs(self) -> list[_Job]:
        """All that wait; none once the file has been idle for long enough to close it."""
        while True:
            try:
                jobs = [self._queue.get(timeout=_IDLE_SECONDS)]
            except queue.Empty:
                with self._queue_lock:
                    if not self._waiting and time.monotonic() - self._used > _IDLE_SECONDS:
                        self._serving = False
                        return []
            else:
                for _ in range(self._queue.qsize()):
                    jobs.append(self._queue.get())
                return jobs

    def _patiently(self, jobs: list[_Job]) -> list[Outcome]:
        # SQLite's own waits grow to 100 ms, which starves a writer beside busy ones.
        # Time in the queue counts, so that jobs behind a lock do not wait it out one by one.
        deadline = max(time.monotonic() + _LEAST_SECONDS, jobs[-1].deadline)
        while True:
            try:
                with self._lock:
                    return self._attempt(jobs)
            except Exception as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    return [(None, _explain(error, self.path)) for _ in jobs]
            time.sleep(random.uniform(0.0002, 0.004))

    def _attempt(self, jobs: list[_Job]) -> list[Outcome]:
        try:
            db = self._db = self._db or self._connect()
        except sqlite3.Error as error:
            if jobs[0].mode != "bare" or _full_code(error) not in _NO_ROOM_FOR_SHM:
                raise
            # On a full disk, only a connection that shuts others out can read: it needs no -shm.
            self._db = self._connect("EXCLUSIVE")
            try:
                return [(jobs[0].work(self._db), None)]
            finally:
                self._disconnect()
        if jobs[0].mode == "bare":
            return [(jobs[0].work(db), None)]
        outcomes = self._commit(db, lambda db: [_outcome(job, db) for job in jobs])
        self._count(sum(_WRITE_BYTES + job.size for job in jobs))
        if any(job.mode == "sync" for job in jobs):
            self._sync_log(db)
        return outcomes

    def _commit(self, db: sqlite3.Connection, work: Work[T]) -> T:
        try:
            db.execute("BEGIN IMMEDIATE")
            value = work(db)
            db.execute("COMMIT")
        except BaseException:
            db.rollback()
            raise
        return value

    def _count(self, size: int) -> None:
        self._logged += size
        if self._logged >= _LOG_BYTES:
            self._logged = 0
            self._submit(_Job(checkpoint, "bare", None, time.monotonic() + _CHECKPOINT_SECONDS))

    def _connect(self, locking: str = "NORMAL") -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Closing any descriptor of a file drops all of this process's locks on it.
        with _creating, contextlib.suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        db = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.execute(f"PRAGMA locking_mode = {locking}").fetchall()
            self._prepare(db)
            for pragma in ("synchronous = NORMAL", "wal_autocheckpoint = 0", "secure_delete = ON"):
                db.execute(f"PRAGMA {pragma}")
            db.execute(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
            with contextlib.suppress(OSError):  # short-lived processes may each leave a little
                if os.path.getsize(self._log_path) > _LOG_BYTES:
                    self._logged = _LOG_BYTES
        except BaseException:
            db.close()
            raise
        return db


def checkpoint(db: sqlite3.Connection, mode: str = "RESTART") -> None:
    """Move the write-ahead log into the file. Raises `NotNow` if a connection is in the way."""
    if db.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]:
        raise NotNow
    # The first write to an emptied log syncs its header, so make that write on this thread.
    db.execute("REPLACE INTO gofer_schema SELECT * FROM gofer_schema")


def _reuse_log(db: sqlite3.Connection) -> None:
    """Syncing a file that has grown costs twice as much, since its size is synced too."""
    checkpoint(db, "PASSIVE")  # which waits for no reader


def _grouped(jobs: list[_Job]) -> list[list[_Job]]:
    """All writes together, and then each other job by itself, in their order."""
    writes = [job for job in jobs if job.mode != "bare"]
    others = [[job] for job in jobs if job.mode == "bare"]
    return [writes, *others] if writes else others


def _outcome(job: _Job, db: sqlite3.Connection) -> Outcome:
    """Jobs refuse before they write, so one's refusal leaves the shared commit sound."""
    try:
        return job.work(db), None
    except (StoreError, UnicodeError) as error:
        return None, error


def _deliver(jobs: list[_Job], outcomes: list[Outcome]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Outcome]]] = {}
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.future is not None:
            by_loop.setdefault(job.future.get_loop(), []).append((job.future, outcome))
    for loop, results in by_loop.items():
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(_settle, results)


def _settle(results: list[tuple[asyncio.Future[Any], Outcome]]) -> None:
    for future, (value, error) in results:
        if not future.done():
            future.set_exception(error) if error else future.set_result(value)


def _full_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _code(error: Exception) -> int:
    return _full_code(error) & 0xFF


def _is_busy(error: Exception) -> bool:
    busy = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL
    return isinstance(error, NotNow) or _code(error) in busy


def _explain(error: Exception, path: Path) -> Exception:
    if _is_busy(error):
        return StoreError(
            f"Another process has held {path} for {LOCK_SECONDS:g} s. End or continue that process."
        )
    if not isinstance(error, sqlite3.Error | OSError):
        return error
    with contextlib.suppress(OSError):  # SQLite often calls this an I/O error
        if _code(error) == sqlite3.SQLITE_IOERR and shutil.disk_usage(path.parent).free < 1 << 16:
            return StoreError(f"The disk of {path} is full. Free some space, then try again.")
    fix = {
        sqlite3.SQLITE_FULL: "Free some space, then try again.",
        sqlite3.SQLITE_IOERR: "See whether the disk is full or failing, then try again.",
        sqlite3.SQLITE_CORRUPT: "Restore it from a backup, or try sqlite3's .recover command.",
        sqlite3.SQLITE_NOTADB: "Restore it from a backup, or name another file.",
    }.get(_code(error), "Check the path, its permissions and the free space.")
    return StoreError(f"Cannot use the store {path}: {error}. {fix}")


@atexit.register
def _close_all() -> None:
    for file in list(_files):
        if file._lock.acquire(timeout=2):
            file._disconnect()
            file._lock.release()


# SQLite's locks go wrong in a child that inherits an open connection, even one that it never uses.
_held: list[SQLiteFile] = []
_forking = real_lock()


def _before_fork() -> None:
    _forking.acquire()
    _held[:] = _files
    for file in _held:
        file._lock.acquire()
        file._disconnect()


def _after_fork(in_child: bool) -> None:
    for file in _held:
        file._reset() if in_child else file._lock.release()
    _held.clear()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _after_fork(False),
        after_in_child=lambda: _after_fork(True),
    )
