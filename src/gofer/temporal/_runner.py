"""Hands sessions to Temporal's workers."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Self

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from gofer import Agent, GoferError, Runner, Session
from gofer.errors import UsageError
from gofer.temporal import _relay as relay
from gofer.temporal._workflow import HEARTBEAT_SECONDS, SIGNAL, WORKFLOW

logger = logging.getLogger("gofer")


class TemporalRunner(Runner):
    """A `Runner` whose runs happen on workers. `name` is their task queue.

    The namespace, TLS and an API key come from Temporal's own `TEMPORAL_*` variables.
    """

    def __init__(
        self,
        agents: Iterable[Agent[Any]] | Mapping[str, Agent[Any]],
        store: Any,
        *,
        address: str,
        name: str = "gofer",
        **options: Any,
    ) -> None:
        super().__init__(agents, store, name=name, **options)
        if not self.store.shared:
            raise UsageError("Workers need a store that they all reach: postgresql:// or redis://.")
        self.address = address
        self._connected: Client | None = None

    @property
    def _client(self) -> Client:
        if self._connected is None:
            raise UsageError(f"Use {type(self).__name__} in `async with`.")
        return self._connected

    async def __aenter__(self) -> Self:
        try:
            config = ClientConfig.load_client_connect_config()
            config["target_host"] = self.address
            async with asyncio.timeout(20):
                self._connected = await Client.connect(**config)
        except (RuntimeError, ValueError, TimeoutError) as error:
            raise GoferError(
                f"Cannot reach Temporal at {self.address}. Check the HOST:PORT and that the server "
                f"runs. ({' '.join(str(error).split())[:120] or 'No answer'})"
            ) from None
        await super().__aenter__()
        self._relay = asyncio.create_task(self._relay_text())
        return self

    async def __aexit__(self, *details: Any) -> None:
        self._relay.cancel()
        await super().__aexit__(*details)

    async def _relay_text(self) -> None:
        await relay.receive(self.store, self._live.get)

    async def start(self, session: Session[Any]) -> None:
        await self._hand_over(session.id, start_signal=SIGNAL)

    async def _revive(self, id: str) -> None:
        await self._hand_over(id)

    async def _hand_over(self, id: str, **options: Any) -> None:
        try:
            await self._client.start_workflow(
                WORKFLOW,
                id,
                id=f"{self.name}/{id}",
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
                rpc_timeout=timedelta(seconds=10),
                **options,
            )
        except RPCError as error:  # the input is stored, so a sweep hands it over later
            logger.warning("Temporal did not take %s yet: %s", id, error)
