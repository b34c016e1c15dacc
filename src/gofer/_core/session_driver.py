"""Does what is due in a session, here or by waiting for the process that holds its lease."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from gofer import events as ev
from gofer._core import inputs
from gofer._core.driver import Driver, error_name, holding, wait_for_holder
from gofer._core.host import PlanRetry
from gofer._core.journal import Journal
from gofer._core.poller import Watching
from gofer._core.work import Work
from gofer._util.threads import spawn
from gofer.errors import GoferError, StoreError, UsageError

logger = logging.getLogger("gofer")


class SessionDriver:
    """One call of `run` or `resume`."""

    def __init__(
        self,
        journal: Journal,
        open_deps: Callable[[], AbstractAsyncContextManager[Any]],
        new_work: Callable[[Any], Work],
        drivers: list[Driver],
        plan_retry: PlanRetry | None,
        wait: Callable[[Journal], Awaitable[None]] | None = None,
    ) -> None:
        """`new_work` sets up the current agent's run. `drivers` lists the one that is under way.

        `wait` is called while another process holds the lease, in place of `wait_for_holder`.
        """
        self._journal = journal
        self._open_deps, self._new_work = open_deps, new_work
        self._drivers, self._plan_retry = drivers, plan_retry
        self._wait = wait or wait_for_holder
        self._work: Work | None = None
        self._detached = False

    async def drive(self, retry: bool, message: ev.UserMessage | None = None) -> None:
        journal, state = self._journal, self._journal.state
        await inputs.wake(journal)
        has_work = state.unfinished or state.open.by_id or self._was_cut_short()
        stopped = state.ended if retry and state.status != "waiting" and has_work else None
        with Watching(journal):
            while self._is_due(stopped):
                async with holding(journal) as held:
                    if held and self._is_due(stopped):
                        if stopped and self._was_cut_short():
                            journal.emit(ev.Feedback("Give that answer again, in full.", "resume"))
                        await self._run_agents()
                        if not self._is_unread(message):  # a workflow takes one at a time
                            return
                if not held:
                    await self._wait(journal)

    async def drive_until_answered(self, retry: bool, message: ev.UserMessage) -> None:
        """Return once the message has its answer, and leave background calls running."""
        answered = asyncio.get_running_loop().create_future()

        def notice(event: ev.RunEnded) -> None:
            if event.background and not self._is_unread(message):
                answered.cancel()

        subscription = self._journal.subscribers.add(notice, ev.RunEnded, deltas=False)
        task = spawn(self.drive(retry, message))
        try:
            await asyncio.wait([task, answered], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            raise
        finally:
            self._journal.subscribers.remove(subscription)
        if task.done():
            task.result()
        elif self._work is None:  # it only waits for the holder
            task.cancel()
        else:
            self._detached = self._work.outlives_caller = True
            task.add_done_callback(self._report)

    def _is_due(self, stopped: ev.RunEnded | None) -> bool:
        """`stopped` is the end of a run that is to be tried again."""
        state = self._journal.state
        return state.status == "running" or (stopped is not None and state.ended is stopped)

    def _was_cut_short(self) -> bool:
        state = self._journal.state
        return state.reply is not None and state.reply.interrupted and not state.unfinished

    def _report(self, task: "asyncio.Future[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Session %s: %s", self._journal.id, error)

    def _is_unread(self, message: ev.UserMessage | None) -> bool:
        inbox = self._journal.state.inbox
        return message is not None and any(event.seq == message.seq for event, _ in inbox)

    async def _run_agents(self) -> None:
        """One stretch of work: a run, and after each handoff another."""
        journal, state = self._journal, self._journal.state
        first, ended = state.seq, state.ended
        opening = self._open_deps()  # that this process lacks the agent is no failure to log
        try:
            async with opening as deps:
                while not await self._run_agent(deps):
                    pass
        except GoferError as error:
            # If it could not even begin, whoever follows the session must still learn why.
            # But a session at rest keeps its end and its planned retry, except under a runner.
            has_runner = self._plan_retry is not None
            has_not_begun = self._work is None and state.ended is ended
            is_news = has_not_begun and (state.status == "running" or has_runner)
            if is_news and not isinstance(error, StoreError):
                until = await self._plan_retry(journal, error) if self._plan_retry else None
                end = ev.RunEnded("failed", str(error), error=error_name(error), until=until)
                await journal.append([end])
            raise
        finally:
            self._work = None
            if _may_leave_subagents(state.events[first:]):
                with contextlib.suppress(StoreError):
                    await inputs.cancel_orphans(journal)

    async def _run_agent(self, deps: Any) -> bool:
        """Returns whether the run has ended, and not been handed off."""
        self._work = None
        if deps is None and self._journal.state.needs_deps:  # or an approved call would just fail
            raise UsageError(
                f'The run of "{self._journal.id}" began with deps, which are never stored. '
                "Give deps=... to the Session or Runner that resumes it. "
                "To go on without them, cancel it and send a new message."
            )
        self._work = work = self._new_work(deps)
        work.outlives_caller = work.outlives_caller or self._detached
        self._drivers.append(driver := Driver(work, self._plan_retry))
        try:
            await driver.drive()
        finally:
            self._drivers.remove(driver)
        work.close()
        if work.ended is None and work.is_suspended():
            raise GoferError(f'"{self._journal.id}" was suspended. Resume it to go on.')
        return work.ended is not None


def _may_leave_subagents(events: list[ev.Event]) -> bool:
    outcomes = {event.outcome for event in events if type(event) is ev.ToolEnded}
    return "cancelled" in outcomes or "denied" in outcomes
