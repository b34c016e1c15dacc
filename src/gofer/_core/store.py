"""The contract of a store: logs, leases, and small records for everything else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from gofer.events import (
    CallAnswered,
    CancelRequested,
    Event,
    RunEnded,
    RunStarted,
    SessionStarted,
    UserMessage,
)

_MAKE_WORK = (UserMessage, CallAnswered, CancelRequested, RunStarted)


class SessionInfo(Struct):
    """A row of a listing, derived from the log. `running` means that work is due."""

    id: str
    agent: str = ""
    user: str | None = None
    parent: str | None = None
    title: str = ""
    status: str = "new"
    seq: int = 0
    created: float = 0.0
    updated: float = 0.0

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            kind = type(event)
            if kind in _MAKE_WORK:
                self.status = "running"
                if not self.title and isinstance(event, UserMessage):
                    start = " ".join(event.text[:400].replace("\0", " ").split())[:80]
                    self.title = start.encode(errors="replace").decode()
            elif type(event) is RunEnded:
                self.status = event.status
            elif type(event) is SessionStarted:
                self.agent, self.user, self.parent = event.agent, event.user, event.parent
                self.created = event.at
            self.seq, self.updated = event.seq, event.at


class Store(ABC):
    """Where sessions live. Every method is atomic and raises `StoreError` when it cannot work."""

    shared: bool = True  # other processes can reach it, so logs are polled and leases renewed
    lease_seconds: float = 15.0

    @abstractmethod
    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        """Add all the events or none.

        Raises `LeaseLost` if `lease` is given and is not the session's holder, and otherwise
        `Conflict` unless the first event's `seq` is the log's next position. With `sync`, the
        events survive a power cut once this returns.
        """

    @abstractmethod
    async def read(self, session: str, after: int = 0) -> list[Event]:
        """The events past position `after`; none for an unknown session."""

    @abstractmethod
    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        """The last position of each of these sessions that exists."""

    @abstractmethod
    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        """Take the lease if it is free, run out or held by `replace`. Returns who holds it now."""

    @abstractmethod
    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        """Extend leases, given as session: holder. Returns the sessions whose holder changed."""

    @abstractmethod
    async def release(self, session: str, holder: str) -> None:
        """Free the lease, if `holder` has it."""

    @abstractmethod
    async def sessions(
        self,
        *,
        status: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        parent: str | None = None,
        search: str | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[SessionInfo]:
        """Sessions, last updated first: the children of `parent`, or else those without one.

        `search` matches words that people and the model said, in any letter case.
        """

    @abstractmethod
    async def delete(self, session: str) -> None:
        """Erase a session, its lease and its children."""

    @abstractmethod
    async def record(self, space: str, key: str) -> bytes | None:
        """A value kept beside the logs: a schedule, a memory, a user's token."""

    @abstractmethod
    async def records(self, space: str) -> dict[str, bytes]:
        """All records of a space."""

    @abstractmethod
    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        """Durably set a record if it still is `old`. None stands for no record."""

    async def broadcast(self, data: bytes) -> None:  # noqa: B027 (optional)
        """Pass at most 7,000 bytes of ASCII to those who listen right now. Nothing is kept."""

    async def listen(self, receive: Callable[[bytes], object]) -> None:  # noqa: B027 (optional)
        """Call `receive` with each broadcast until cancelled. A store without any just returns."""

    async def close(self) -> None:  # noqa: B027 (a store may have nothing to close)
        """Close connections. The store opens them again if it is used later."""
