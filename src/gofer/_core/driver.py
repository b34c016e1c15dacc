"""Around the loop: the lease, cancelling, and a logged end for every way that a run can stop."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial

from gofer._core import lease
from gofer._core.journal import Journal
from gofer._core.loop import ending, loop
from gofer._core.run import Run
from gofer._core.subscribers import Feed
from gofer._secrets import drop_secret_causes, mask, mask_record
from gofer.credentials._chain import meet_user
from gofer.credentials._current_user import Acting, acting
from gofer.errors import GoferError, LeaseLost, LimitReached, StoreError
from gofer.events import CancelRequested, Event, RunEnded, RunStarted, Status

logger = logging.getLogger("gofer")
logger.addFilter(mask_record)
_RETRY_SECONDS = 0.2


@contextlib.asynccontextmanager
async def holding(journal: Journal) -> AsyncIterator[bool]:
    """Hold the session's lease, if it can be had right now."""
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
    """Takes one run to its end. The caller holds the lease."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._work: asyncio.Task[None] | None = None
        self._lost = self._interrupted = False

    async def drive(self) -> None:
        run, journal = self.run, self.run._journal
        journal.on_lease_lost = self._lose
        subscribe = journal.subscribers.add
        subscriptions = [subscribe(self._notice, CancelRequested, RunEnded, deltas=False)]
        for method in run._methods("on_event"):
            subscriptions.append(subscribe(partial(method, run), deltas=False))
        acted = acting.set(Acting(run.user, run.store))
        try:
            await self._supervise()
        except GoferError as error:
            drop_secret_causes(error)
            raise
        finally:
            for subscription in subscriptions:
                journal.subscribers.remove(subscription)
            for finish in reversed(run._methods("finish")):
                try:
                    await finish(run)
                except Exception:
                    logger.exception("An extension failed to finish")
            with contextlib.suppress(ValueError):  # the collector closed us from another context
                acting.reset(acted)

    def suspend(self) -> None:
        self.run._suspended = True
        self._interrupt()

    async def _supervise(self) -> None:
        run = self.run
        self._work = asyncio.create_task(self._begin())
        try:
            await self._work
        except asyncio.CancelledError:
            if not run._is_suspended():
                await self._end("cancelled")
            if run._is_abandoned():
                raise
            if self._lost:
                raise LeaseLost(f'Another process took over "{run.session_id}".') from None
        except LimitReached as error:
            await self._end("limit", str(error))
        except StoreError:
            raise  # the log still says that work is due, so a host will resume it
        except GoferError as error:
            await self._end("failed", str(error))
            raise
        except Exception as error:
            await self._end("failed", reason := mask(f"{type(error).__name__}: {error}"))
            raise GoferError(reason) from error

    async def _begin(self) -> None:
        run = self.run
        await run._journal.append([_start_event(run)])
        if run.state.cancel:
            await self._end("cancelled")
        else:
            if run.user is not None:
                await meet_user()
            await loop(run)

    async def _end(self, status: Status, reason: str = "") -> None:
        run = self.run

        def events() -> list[Event]:
            if run._ended:
                return []
            return ending(run, "cancelled") if run.state.cancel else ending(run, status, reason)

        await run._journal.append(events)

    def _notice(self, event: Event) -> None:
        if isinstance(event, RunEnded):
            self.run._ended = event
        else:
            self._interrupt()

    def _lose(self) -> None:
        self._lost = True
        self.suspend()

    def _interrupt(self) -> None:
        # Not `cancelling()`: before Python 3.13, a tool's failed TaskGroup leaves that set.
        if self._work and not self._interrupted and not self.run._ended:
            self._interrupted = True
            self._work.cancel()


def _start_event(run: Run) -> RunStarted:
    instructions, tools = run.agent._definition
    return RunStarted(
        run.agent.name,
        run.model.name,
        str(run.workspace),
        None if instructions == run.state.instructions else instructions,
        None if tools == run.state.tools else tools,
        run._loaded,
    )
