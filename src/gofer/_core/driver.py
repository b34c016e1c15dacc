"""Around the loop: the lease, cancelling, and a logged end for every way that a run can stop."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from types import MethodType

from gofer import errors
from gofer._core import lease
from gofer._core.host import PlanRetry
from gofer._core.journal import Journal
from gofer._core.loop import loop
from gofer._core.overrides import overriding
from gofer._core.run_end import ending, set_alarm
from gofer._core.subscribers import Feed
from gofer._core.work import RunFailure, Work
from gofer._secrets import drop_secret_causes, mask, mask_record
from gofer._secrets.current_user import Acting, acting
from gofer._util.signals import raise_if_signalled
from gofer.credentials._chain import meet_user
from gofer.errors import GoferError, LeaseLost, LimitReached, StoreError
from gofer.events import CancelRequested, Event, RunEnded, RunStarted, Status

logger = logging.getLogger("gofer")
logger.addFilter(mask_record)
_RETRY_SECONDS = 0.2


@contextlib.asynccontextmanager
async def holding(journal: Journal) -> AsyncIterator[bool]:
    """Hold the session's lease, if it can be had right now.

    A loop that shuts down closes its async generators, so an abandoned run gives the lease up too.
    """
    holder = None if journal.lease else await lease.take(journal.store, journal.id)
    if holder is None:
        yield False
        return
    journal.lease = holder
    try:
        await journal.refresh()
        yield True
    finally:
        journal.lease = journal.on_lease_lost = None
        await lease.give_up(journal.store, journal.id, holder)


async def wait_for_holder(journal: Journal) -> None:
    """Sleep until a run ends, or it is time to see whether its holder still lives."""
    feed = Feed()
    subscription = journal.subscribers.add(feed.put, RunEnded)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(feed.wait(), _RETRY_SECONDS)
    finally:
        journal.subscribers.remove(subscription)


class Driver:
    """Takes one agent's run to its end, or to a handoff. The caller holds the lease."""

    def __init__(self, work: Work, plan_retry: PlanRetry | None = None) -> None:
        self.work = work
        self._plan_retry = plan_retry
        self._task: asyncio.Task[None] | None = None
        self._lost = self._interrupted = False

    async def drive(self) -> None:
        run, journal = self.work.run, self.work.journal
        journal.on_lease_lost = self._lose
        noticing = journal.subscribers.add(self._notice, CancelRequested, RunEnded, deltas=False)
        subscriptions = [noticing]
        for extension in overriding(run, "on_event"):
            listener = MethodType(extension.on_event, run)  # binds `run`, lighter than `partial`
            subscriptions.append(journal.subscribers.add(listener, deltas=False))
        acted = acting.set(Acting(run.user, run.store))
        try:
            await self._supervise()
        except GoferError as error:
            drop_secret_causes(error)
            raise
        finally:
            await journal.subscribers.settle(subscriptions)
            journal.subscribers.remove(*subscriptions)
            for extension in reversed(overriding(run, "finish")):
                try:
                    await extension.finish(run)
                except (Exception, SystemExit) as error:
                    raise_if_signalled(error)
                    logger.exception("An extension failed to finish")
            with contextlib.suppress(ValueError):  # the collector closed us from another context
                acting.reset(acted)

    def suspend(self) -> None:
        self.work.suspended = True
        self._interrupt()

    async def _supervise(self) -> None:
        work = self.work
        self._task = asyncio.create_task(self._begin())
        try:
            await self._task
        except asyncio.CancelledError:
            if not work.is_suspended():
                await self._end("cancelled")
            if work.is_abandoned():
                raise
            if self._lost:
                raise LeaseLost(f'Another process took over "{work.journal.id}".') from None
        except LimitReached as error:
            await self._end("limit", str(error))
        except StoreError:
            raise  # the log still says that work is due, so a host will resume it
        except RunFailure as failure:
            await self._fail(failure.error)
            raise failure.error from None
        except GoferError as error:
            await self._fail(error)
            raise
        except Exception as error:
            await self._end("failed", reason := mask(f"{type(error).__name__}: {error}"))
            raise GoferError(reason) from error

    async def _begin(self) -> None:
        work = self.work
        await work.journal.append([_start_event(work)])
        if work.state.cancel:
            await self._end("cancelled")
            return
        if work.run.user is not None:
            await meet_user()
        try:
            await loop(work)
        except SystemExit as error:  # left alone, it would end the event loop of the whole host
            raise_if_signalled(error)
            raise GoferError(f"A hook or an extension called sys.exit({error.code!r}).") from error

    async def _fail(self, error: GoferError) -> None:
        until = await self._plan_retry(self.work.journal, error) if self._plan_retry else None
        await self._end("failed", str(error), error_name(error), until)

    async def _end(
        self, status: Status, reason: str = "", error: str = "", retry_at: float | None = None
    ) -> None:
        work = self.work

        def events() -> list[Event]:
            if work.ended:
                return []
            if work.state.cancel:
                return ending(work, "cancelled")
            return ending(work, status, reason, error, retry_at)

        if status != "cancelled":
            await set_alarm(work, work.state.background_wake_time())
        await work.journal.append(events)

    def _notice(self, event: Event) -> None:
        if type(event) is CancelRequested:
            self._interrupt()
        elif type(event) is RunEnded and not event.background:
            self.work.ended = event

    def _lose(self) -> None:
        self._lost = True
        self.suspend()

    def _interrupt(self) -> None:
        # Not `cancelling()`: before Python 3.13, a tool's failed TaskGroup leaves that set.
        if self._task and not self._interrupted and not self.work.ended:
            self._interrupted = True
            self._task.cancel()


def error_name(error: GoferError) -> str:
    """The nearest class of `gofer.errors`, under which another process can raise it again."""
    name = next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
    return "" if name == GoferError.__name__ else name


def _start_event(work: Work) -> RunStarted:
    run = work.run
    instructions, tools = run.agent._definition
    return RunStarted(
        run.agent.name,
        run.model.name,
        str(run.workspace),
        None if instructions == run.state.instructions else instructions,
        None if tools == run.state.tools else tools,
        work.loaded,
        run.deps is not None,
    )
