"""Syncs SQLite's write-ahead log, which is what `synchronous = FULL` would add to a commit."""

import os
from _queue import SimpleQueue

from gofer._util.threads import real_queue, start_thread

Answer = SimpleQueue[Exception | None]  # gets one item: what a sync raised, or None


class WriteAheadLog:
    """For one caller at a time. SQLite holds no locks on this file, so it is safe to close."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR)
        self._has_thread = False
        self._requests: SimpleQueue[Answer | None] = real_queue()  # None ends the thread
        self._thread_ended: SimpleQueue[None] = real_queue()

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._descriptor)

    def begin_sync(self) -> Answer:
        """Sync on a thread that does nothing else: code is slow on one that has just woken."""
        if not self._has_thread:
            start_thread(self._serve, "gofer-sync")
            self._has_thread = True
        answer: Answer = real_queue()
        self._requests.put(answer)
        return answer

    def _serve(self) -> None:
        while answer := self._requests.get():
            try:
                self.sync()
            except Exception as error:
                answer.put(error)
            else:
                answer.put(None)
        self._thread_ended.put(None)

    def close(self) -> None:
        if self._has_thread:
            self._requests.put(None)
            self._thread_ended.get()
        os.close(self._descriptor)
