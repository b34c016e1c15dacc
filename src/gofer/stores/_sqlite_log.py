"""Syncs SQLite's write-ahead log, which is what `synchronous = FULL` would add to a commit."""

import os
from _queue import Empty, SimpleQueue  # not `queue`'s, which gevent replaces

from gofer._util.threads import real_queue, start_thread

PendingSync = SimpleQueue[Exception | None]  # gets one item: what the sync raised, or None
_CLOSE_SECONDS = 2.0


class WriteAheadLog:
    """Used under its connection's lock. SQLite itself holds no locks on this file."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        self._has_thread = False
        self._requests: SimpleQueue[PendingSync | None] = real_queue()  # None ends the thread
        self._thread_ended: SimpleQueue[None] = real_queue()

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._descriptor)

    def begin_sync(self) -> PendingSync:
        """Sync on a thread that does nothing else, which costs less CPU than a job in a pool."""
        if not self._has_thread:
            start_thread(self._serve, "gofer-sync")
            self._has_thread = True
        pending: PendingSync = real_queue()
        self._requests.put(pending)
        return pending

    def _serve(self) -> None:
        while pending := self._requests.get():
            try:
                self.sync()
            except Exception as error:
                pending.put(error)
            else:
                pending.put(None)
        self._thread_ended.put(None)

    def close(self) -> None:
        self._requests.put(None)
        if self._has_thread:
            try:
                self._thread_ended.get(timeout=_CLOSE_SECONDS)
            except Empty:  # a sync is stuck, and keeps the descriptor
                return
        os.close(self._descriptor)
