"""Takes sessions from Temporal and runs them."""

import asyncio
import logging
from datetime import timedelta
from typing import Any, Self

from temporalio import activity, worker
from temporalio.exceptions import ApplicationError

from gofer import GoferError, Session
from gofer.errors import SessionNotFound
from gofer.temporal._relay import Sender
from gofer.temporal._runner import TemporalRunner
from gofer.temporal._workflow import ACTIVITY, HEARTBEAT_SECONDS, SessionWorkflow

logger = logging.getLogger("gofer")
LEASE_SECONDS = 5.0  # a worker on another machine can take over only once this has run out


class Worker(TemporalRunner):
    """Runs sessions for as long as its `async with` lasts."""

    async def __aenter__(self) -> Self:
        self.store.lease_seconds = min(self.store.lease_seconds, LEASE_SECONDS)
        self._sender = Sender(self.store)
        await super().__aenter__()
        self._worker = worker.Worker(
            self._client,
            task_queue=self.name,
            workflows=[SessionWorkflow],
            activities=[self._resume],
            max_concurrent_activities=self.max_runs,
            max_cached_workflows=0,  # or a dead worker's workflows would wait in its own queue
            graceful_shutdown_timeout=timedelta(seconds=self._grace),
        )
        await self._worker.__aenter__()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._worker.__aexit__(*details)
        await super().__aexit__(*details)

    async def _relay_text(self) -> None:
        await self._sender.keep_sending()

    @activity.defn(name=ACTIVITY)
    async def _resume(self, id: str) -> None:
        try:
            session = await self.session(id)
            with self._sender.watching(session):
                await self._with_heartbeats(session)
            if await session.status() != "running":
                return
        except SessionNotFound:
            return
        except GoferError as error:
            logger.warning("Session %s: %s", id, error)
        # An error's text may quote a message, so it stays out of Temporal's history.
        raise ApplicationError("Work is still due; the worker's log has the cause.")

    async def _with_heartbeats(self, session: Session[Any]) -> None:
        self._launch(session)
        work = self._runs[session.id]
        try:
            while not work.done():
                activity.heartbeat()
                await asyncio.wait([work], timeout=HEARTBEAT_SECONDS / 6)
        except asyncio.CancelledError:
            # After a missed heartbeat the run goes on: the lease decides who may write, and the
            # next attempt waits for it. A shutdown suspends it.
            if activity.is_worker_shutdown():
                session.suspend()
            raise
