"""Works on a session until it is finished, or needs something that this process cannot give."""

import asyncio
from typing import Any

from gofer import Event, Result, Session
from gofer._cli._questions import person
from gofer._cli._trace import View
from gofer._util import clock
from gofer.events import RunEnded

LONGEST_NAP = 30.0  # seconds; the command ends at a longer timer


class Stretch:
    """Its work is a task, which outlives a pause for a question while background calls run."""

    def __init__(self, session: Session[Any], view: View) -> None:
        self._session, self._view = session, view
        self._task: asyncio.Task[Result[Any]] | None = None
        self._interim = asyncio.Event()
        self._unread: OSError | None = None

    async def advance(self, prompt: Any, retry: bool, asks: bool) -> Result[Any] | None:
        """With `asks`, None means that a question has come up before the work is over."""
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work(prompt, retry))
        try:
            with self._view.watching():
                while not self._task.done():
                    await self._next_stop(self._task)
                    if asks and not self._task.done() and await self._session.pending():
                        return None
                return self._task.result()
        except asyncio.CancelledError:
            await self.cancel()
            if self._unread:
                raise self._unread from None
            raise

    async def cancel(self) -> None:
        """Stop the work, and let it log its end."""
        if self._task and self._task.cancel():
            await asyncio.gather(self._task, return_exceptions=True)

    async def _next_stop(self, task: "asyncio.Task[Any]") -> None:
        interim = asyncio.create_task(self._interim.wait())
        try:
            await asyncio.wait([task, interim], return_when=asyncio.FIRST_COMPLETED)
        finally:
            interim.cancel()
            self._interim.clear()

    async def _work(self, prompt: Any, retry: bool) -> Result[Any]:
        # Unlike `run`, `resume` also sees background calls to their end.
        if prompt is not None:
            earlier = len(await self._session.events())
            await self._session.send(prompt, by=person())
            for event in await self._session.events(earlier):
                self._show(event)
        while True:
            result = await self._session.resume(retry=retry, on_event=self._show)
            retry = False
            if await self._session.status() != "running":
                if (seconds := _short_timer(result)) is None:
                    return result
                await asyncio.sleep(seconds)

    def _show(self, event: Event) -> None:
        if isinstance(event, RunEnded) and event.background:
            self._interim.set()
        try:
            self._view.show(event)
        except OSError as error:  # nobody reads the output, so stop spending on it
            if self._task and not self._unread:
                self._task.cancel()
            self._unread = error


def _short_timer(result: Result[Any]) -> float | None:
    """The seconds to wait, if the session waits for nothing but a time that is near."""
    if result.until is None or result.pending or result.signals:
        return None
    seconds = result.until - clock.now()
    return max(seconds, 0.01) if seconds <= LONGEST_NAP else None
