"""Runs background calls beside the conversation."""

import asyncio

from gofer import events as ev
from gofer._core.calls import CallState
from gofer._core.work import Work
from gofer._util import clock
from gofer._util.tasks import wait_out


class Background:
    def __init__(self, work: Work) -> None:
        self._work = work
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def busy(self) -> bool:
        """Whether a background call is running or is due to."""
        return bool(self._tasks or (self._work.state.open.background and self._due()))

    def start_due(self) -> None:
        """Start the calls that can go on, and raise what a finished one has raised."""
        if not self._tasks and not self._work.state.open.background:
            return
        for id, task in [*self._tasks.items()]:
            if task.done():
                del self._tasks[id]
                task.result()
        for call in () if self._work.state.cancel else self._due():
            self._tasks[call.request.id] = asyncio.create_task(self._work.tool_step.advance(call))

    def _due(self) -> list[CallState]:
        state = self._work.state
        idle = (call for id, call in state.open.background.items() if id not in self._tasks)
        return [call for call in idle if not state.is_blocked(call)]

    async def past_guards(self) -> None:
        """Wait until each call has started or asks a person, which the result is to list."""
        calls = self._work.state.open.background
        while tasks := [
            task
            for id, task in self._tasks.items()
            if not task.done() and id in calls and not calls[id].started
        ]:
            await self._first_of(tasks, (ev.ToolStarted,), None)

    async def news(self, since: int) -> None:
        """Wait until a call stops, input comes after position `since`, or a timer may be due."""
        state = self._work.state
        kinds = (ev.UserMessage, ev.CallAnswered, ev.SignalReceived)
        if not self._tasks or any(isinstance(event, kinds) for event in state.events[since:]):
            return
        wake = state.open.wake_time()
        seconds = None if wake is None else min(max(wake - clock.now(), 0.05), 1.0)
        await self._first_of([*self._tasks.values()], kinds, seconds)

    async def _first_of(
        self,
        tasks: list[asyncio.Task[None]],
        kinds: tuple[type[ev.Event], ...],
        seconds: float | None,
    ) -> None:
        subscribers = self._work.journal.subscribers
        heard = asyncio.get_running_loop().create_future()
        subscription = subscribers.add(lambda _: heard.cancel(), *kinds, deltas=False)
        try:
            waited = [heard, *tasks]
            await asyncio.wait(waited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            subscribers.remove(subscription)

    async def close(self, *, cancel: bool) -> None:
        """Let running calls reach their end or a wait, or with `cancel` cancel them."""
        if not self._tasks:
            return
        tasks, self._tasks = [*self._tasks.values()], {}
        try:
            await wait_out(tasks, cancel=cancel)
        finally:
            for task in tasks:  # the call stays open, so the next run meets the fault again
                if task.done() and not task.cancelled():
                    task.exception()
