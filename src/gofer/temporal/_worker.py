"""Takes sessions from Temporal and runs them."""

import asyncio
import logging
from datetime import timedelta
from typing import Any, Self

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from gofer import GoferError, Session
from gofer.errors import SessionNotFound
from gofer.temporal._relay import DeltaSender
from gofer.temporal._runner import TemporalRunner
from gofer.temporal._workflow import ACTIVITY, HEARTBEAT_SECONDS, SessionWorkflow

logger = logging.getLogger("gofer")
LEASE_SECONDS = 5.0  # a worker on another machine can take over only once this has run out
_FAREWELL_SECONDS = 5.0
# With many more, a busy worker lets them time out, and their retries make it busier.
_WORKFLOW_TASKS = 8


class Worker(TemporalRunner):
    """Runs sessions for as long as its `async with` lasts.

        async with Worker(agents, "postgresql://db/app", address="temporal:7233", deps=make):
            await stopped.wait()

    It takes `Runner`'s options, and waits out Temporal's outages. If Temporal refuses it for good,
    the block is cancelled and raises `GoferError`.
    """

    async def __aenter__(self) -> Self:
        self.store.lease_seconds = min(self.store.lease_seconds, LEASE_SECONDS)
        self._sender = DeltaSender(self.store)
        self.extensions.append(self._sender)
        self._working: dict[str, asyncio.Task[None]] = {}
        self._leaving = False
        await super().__aenter__()
        self._worker = worker.Worker(
            self._client,
            task_queue=self.name,
            workflows=[SessionWorkflow],
            activities=[self._resume],
            max_concurrent_activities=self.max_runs,
            max_concurrent_workflow_tasks=_WORKFLOW_TASKS,
            max_cached_workflows=0,  # or a dead worker's workflows would wait in its own queue
            graceful_shutdown_timeout=timedelta(seconds=self.grace + _FAREWELL_SECONDS),
        )
        self._failure: Exception | None = None
        self._polling = asyncio.create_task(self._poll(asyncio.current_task()))
        return self

    async def __aexit__(self, *details: Any) -> None:
        self._leaving = True
        leaving = asyncio.create_task(self._worker.shutdown())  # it takes no more from here on
        try:
            await super().__aexit__(*details)
            # Without an answer, Temporal notices the missing heartbeats instead.
            await asyncio.wait([self._polling], timeout=_FAREWELL_SECONDS)
        finally:
            self.extensions.remove(self._sender)
            leaving.cancel()
            self._polling.cancel()
        if self._failure:
            if task := asyncio.current_task():
                task.uncancel()
            cause = " ".join(str(self._failure.__cause__ or self._failure).split())[:300]
            raise GoferError(f"Temporal at {self.address} refuses this worker: {cause}") from None

    async def _poll(self, owner: "asyncio.Task[Any] | None") -> None:
        try:
            await self._worker.run()
        except Exception as error:
            if owner and not self._leaving:
                self._failure = error
                owner.cancel()

    async def _relay_text(self) -> None:
        await self._sender.keep_sending()

    async def _work(self, session: Session[Any]) -> None:
        try:
            async with self._sender.watching(session):
                await self.run_here(session)
        except GoferError as error:
            logger.warning("Session %s: %s", session.id, error)
        finally:
            del self._working[session.id]

    @activity.defn(name=ACTIVITY)
    async def _resume(self, id: str) -> None:
        try:
            session = await self.session(id)
            if id not in self._working:  # or else an earlier attempt has begun it
                self._working[id] = asyncio.create_task(self._work(session))
            while work := self._working.get(id):
                activity.heartbeat()
                await asyncio.wait([work], timeout=HEARTBEAT_SECONDS / 6)
            if await session.status() != "running":
                return
        except SessionNotFound:
            logger.warning(
                "Session %s is deleted, or this worker has another store than its sender.", id
            )
            return
        except GoferError as error:
            logger.warning("Session %s: %s", id, error)
        except asyncio.CancelledError:
            pass  # the attempt timed out, but the run goes on: the lease decides who may write
        # An error's text may quote a message, so it stays out of Temporal's history.
        raise ApplicationError(
            "Work is still due; the worker's log has the cause.",
            category=ApplicationErrorCategory.BENIGN,  # logged without a traceback
        )
