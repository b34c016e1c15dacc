"""Runs so many sessions at once. The rest wait in a queue, where they hold no task."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gofer._session import Session

logger = logging.getLogger("gofer")
Job = Callable[[str, "Session[Any] | None"], Coroutine[Any, Any, None]]


class StepAside(BaseException):
    """Raised by a job to free its slot. It is queued again once `wait` has returned.

    Like a cancel, it must pass through a subclass's `except Exception`.
    """

    def __init__(self, wait: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self.wait = wait


class RunQueue:
    def __init__(self, run: Job, limit: Callable[[], int]) -> None:
        self.closed = False
        self.running: dict[str, asyncio.Task[None]] = {}
        # A session that nobody has open waits as its id alone, so its log is not in memory.
        self.waiting: OrderedDict[str, Session[Any] | None] = OrderedDict()
        self._run, self._limit = run, limit
        self._aside: dict[str, asyncio.Task[None]] = {}
        self._again: dict[str, Session[Any]] = {}  # input came while they ran
        self._watchers: list[asyncio.Future[None]] = []

    def __len__(self) -> int:
        return len(self.running) + len(self.waiting)

    def __contains__(self, id: str) -> bool:
        return id in self.running or id in self.waiting or id in self._aside

    def add(self, id: str, session: "Session[Any] | None" = None) -> None:
        if id in self.running:
            if session:
                self._again[id] = session
        elif not self.closed and id not in self._aside:
            self.waiting[id] = session or self.waiting.get(id)
            self._fill()

    async def changed(self) -> None:
        """Wait until a run has finished."""
        self._watchers.append(finished := asyncio.get_running_loop().create_future())
        await finished

    async def close(self, grace: float, suspend: Callable[[str], bool]) -> None:
        self.closed = True
        self.waiting.clear()
        for task in self._aside.values():
            task.cancel()
        await asyncio.gather(*self._aside.values(), return_exceptions=True)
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
            task.add_done_callback(partial(self._finished, session))

    def _finished(self, session: "Session[Any] | None", task: "asyncio.Task[None]") -> None:
        id = task.get_name()
        del self.running[id]
        again = self._again.pop(id, None)
        if not task.cancelled():  # or else the runner or its event loop is shutting down
            error = task.exception()
            if isinstance(error, StepAside):
                if not self.closed:
                    self._aside[id] = asyncio.create_task(error.wait(), name=id)
                    self._aside[id].add_done_callback(partial(self._came_back, again or session))
            elif error:
                logger.warning("Session %s: %s", id, error)
            if again:
                self.add(id, again)
            self._fill()
        self._tell_watchers()

    def _came_back(self, session: "Session[Any] | None", task: "asyncio.Task[None]") -> None:
        id = task.get_name()
        del self._aside[id]
        if not task.cancelled():
            if error := task.exception():  # a sweep takes it up
                logger.warning("Session %s: %s", id, error)
            else:
                self.add(id, session)
        self._tell_watchers()

    def _tell_watchers(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)
