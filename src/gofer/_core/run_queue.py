"""Runs so many sessions at once. The rest wait in a queue, where they hold no task."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gofer._session import Session

logger = logging.getLogger("gofer")
Job = Callable[[str, "Session[Any] | None"], Coroutine[Any, Any, None]]


class RunQueue:
    def __init__(self, run: Job, limit: Callable[[], int]) -> None:
        self.closed = False
        self.running: dict[str, asyncio.Task[None]] = {}
        # A session that nobody has open waits as its id alone, so its log is not in memory.
        self.waiting: OrderedDict[str, Session[Any] | None] = OrderedDict()
        self._run, self._limit = run, limit
        self._again: dict[str, Session[Any]] = {}  # input came while they ran
        self._watchers: list[asyncio.Future[None]] = []

    def __len__(self) -> int:
        return len(self.running) + len(self.waiting)

    def __contains__(self, id: str) -> bool:
        return id in self.running or id in self.waiting

    def add(self, id: str, session: "Session[Any] | None" = None) -> None:
        if id in self.running:
            if session:
                self._again[id] = session
        elif not self.closed:
            self.waiting[id] = session or self.waiting.get(id)
            self._fill()

    async def changed(self) -> None:
        """Wait until a run has finished."""
        self._watchers.append(finished := asyncio.get_running_loop().create_future())
        await finished

    async def close(self, grace: float, suspend: Callable[[str], bool]) -> None:
        self.closed = True
        self.waiting.clear()
        if self.running:
            await asyncio.wait(self.running.values(), timeout=grace)
        while self.running:
            for id, task in self.running.items():
                if not suspend(id):
                    task.cancel()  # it only waits for a lease
            await asyncio.wait(self.running.values(), timeout=1)

    def _fill(self) -> None:
        while self.waiting and len(self.running) < self._limit():
            id, session = self.waiting.popitem(last=False)
            task = self.running[id] = asyncio.create_task(self._run(id, session), name=id)
            task.add_done_callback(self._finished)

    def _finished(self, task: "asyncio.Task[None]") -> None:
        id = task.get_name()
        del self.running[id]
        again = self._again.pop(id, None)
        if not task.cancelled():  # or else the runner or its event loop is shutting down
            if error := task.exception():
                logger.warning("Session %s: %s", id, error)
            if again:
                self.add(id, again)
            self._fill()
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)
