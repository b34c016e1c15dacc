"""Hands sessions to Temporal's workers."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any, Self

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from gofer import GoferError, Runner, Session
from gofer._runner import AgentLike
from gofer.errors import UsageError
from gofer.stores import SessionInfo
from gofer.temporal import _relay as relay
from gofer.temporal._workflow import SIGNAL, WORKFLOW

logger = logging.getLogger("gofer")
_RPC_TIMEOUT = timedelta(seconds=10)
_TASK_TIMEOUT = timedelta(seconds=5)  # how long a dead worker may hold a step of the workflow
_TRUST_SECONDS = 60.0  # Temporal may lose or end a workflow, so a hand-over is made again


class TemporalRunner(Runner):
    """A `Runner` whose runs happen on workers. `name` is their task queue.

        async with TemporalRunner(agents, "postgresql://db/app", address="temporal:7233") as runner:
            result = await runner.run(await runner.session("ticket-7", "support"), "Hello")

    It takes `Runner`'s options. The namespace, TLS and an API key come from Temporal's own
    `TEMPORAL_*` variables.
    """

    def __init__(
        self,
        agents: AgentLike | Iterable[AgentLike] | Mapping[str, AgentLike],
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
        self._handed: set[tuple[str, int]] = set()
        self._handed_since = time.monotonic()

    @property
    def _client(self) -> Client:
        if self._connected is None:
            raise UsageError(f"Use {type(self).__name__} in `async with`.")
        return self._connected

    async def __aenter__(self) -> Self:
        self._connected = await _connect(self.address)
        await super().__aenter__()
        self._relay = asyncio.create_task(self._relay_text())
        return self

    async def __aexit__(self, *details: Any) -> None:
        try:
            await super().__aexit__(*details)
        finally:
            self._relay.cancel()

    async def _relay_text(self) -> None:
        await relay.receive(self.store, self.cached_session)

    async def start(self, session: Session[Any]) -> None:
        """Ask a worker to do what is due. If Temporal is away, a later sweep does."""
        await self._hand_over(session.id, start_signal=SIGNAL)

    async def recover_session(self, info: SessionInfo) -> None:
        """Hand over a session that is due and stands still, at most once a minute."""
        # It also stands still in the queue or in a long tool, which is no news to Temporal.
        if time.monotonic() - self._handed_since > _TRUST_SECONDS:
            self._handed, self._handed_since = set(), time.monotonic()
        if (info.id, info.seq) not in self._handed and await self._hand_over(info.id):
            self._handed.add((info.id, info.seq))

    async def _hand_over(self, id: str, **options: Any) -> bool:
        try:
            await self._client.start_workflow(
                WORKFLOW,
                id,
                id=f"{self.name}/{id}",
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=_TASK_TIMEOUT,
                rpc_timeout=_RPC_TIMEOUT,
                **options,
            )
        except RPCError as error:  # the input is stored, so a sweep hands it over later
            logger.warning("Temporal did not take %s yet: %s", id, error)
            return False
        return True


async def _connect(address: str) -> Client:
    try:
        config = ClientConfig.load_client_connect_config()
        config["target_host"] = address
        async with asyncio.timeout(20):
            client = await Client.connect(**config)
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise GoferError(
            f"Cannot reach Temporal at {address}. Check the HOST:PORT and that the server "
            f"runs. ({' '.join(str(error).split())[:120] or 'No answer'})"
        ) from None
    try:
        request = DescribeNamespaceRequest(namespace=client.namespace)
        await client.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
    except RPCError as error:  # a key may be allowed to run workflows and yet not to ask this
        if error.status is RPCStatusCode.NOT_FOUND:
            raise UsageError(
                f'Temporal at {address} has no namespace "{client.namespace}". '
                "Create it, or set TEMPORAL_NAMESPACE."
            ) from None
    return client
