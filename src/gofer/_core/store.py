"""The contract of a store: logs, leases, and small records for everything else."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.store_listing import adding_meta, knows_meta
from gofer.events import (
    CallAnswered,
    CancelRequested,
    Event,
    RunEnded,
    RunStarted,
    SessionStarted,
    UserMessage,
)

if TYPE_CHECKING:
    from gofer._core.store_scan import Scan
    from gofer._core.store_usage import Grouping, Moment, UsageRow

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
    meta: dict[str, Any] = {}
    forked_from: str | None = None

    def add(self, events: Sequence[Event]) -> None:
        """Bring the row up to date with the next events of its session's log."""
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
                self.created, self.meta, self.forked_from = event.at, event.meta, event.forked_from
            self.seq, self.updated = event.seq, event.at


class Store(ABC):
    """Where sessions live, with the small records that other features keep beside them.

        store = open_store("sqlite:///chats.db")
        for info in await store.sessions(user="ada", meta={"tenant": "acme"}):
            print(info.id, info.status, info.title)

    A subclass defines the abstract methods, each of them atomic, and raises `StoreError` when it
    cannot work. `gofer.testing.StoreSuite` checks it.
    """

    shared: bool = True  # other processes can reach it, so logs are polled and leases renewed
    lease_seconds: float = 15.0

    def __init_subclass__(cls, **options: Any) -> None:
        """Make a subclass's own `sessions` serve every listing, and give it `meta` if need be."""
        super().__init_subclass__(**options)
        owner = next(each for each in cls.__mro__ if "sessions" in vars(each))
        if "_scan_page" not in vars(owner):  # an inherited index would go around that method
            cls._scan_page = Store._scan_page  # type: ignore[method-assign]
            cls._unlist_asking = Store._unlist_asking  # type: ignore[method-assign]
        if not knows_meta(cls.sessions, super(cls, cls).sessions):  # type: ignore[misc]
            cls.sessions = adding_meta(cls.sessions)  # type: ignore[method-assign, assignment]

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
        meta: Mapping[str, Any] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[SessionInfo]:
        """Sessions, last updated first: the children of `parent`, or else those without one.

        `search` matches words that people and the model said, in any letter case. `meta` keeps
        the sessions whose own has each of its values; a subclass may leave that argument out.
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

    async def erase_user(self, user: str) -> dict[str, int]:
        """Erase a user's sessions, memories, reminders and credentials. Returns how many of each.

        The sessions' undo data on this machine goes too. If this fails midway, call it again.
        """
        from gofer._core.store_cleanup import erase_user

        return await erase_user(self, user)

    async def prune(
        self,
        older_than: timedelta | float,
        *,
        status: str | None = None,
        user: str | None = None,
        agent: str | None = None,
        meta: Mapping[str, Any] | None = None,
        dry_run: bool = False,
    ) -> list[SessionInfo]:
        """Delete the sessions that have not been updated for so long, and return their rows.

        Those that are running or waiting stay, unless `status` names them. Sub-agents' sessions
        and undo data go with their session. With `dry_run`, nothing is deleted.
        """
        from gofer._core.store_cleanup import prune

        filters = {"status": status, "user": user, "agent": agent, "meta": meta}
        return await prune(self, older_than, dry_run, filters)

    async def usage(
        self,
        by: "Grouping | Sequence[Grouping]" = (),
        *,
        since: "Moment | None" = None,
        until: "Moment | None" = None,
        user: str | None = None,
        agent: str | None = None,
        meta: Mapping[str, Any] | None = None,
        timezone: tzinfo = UTC,
    ) -> list["UsageRow"]:
        """Tokens and cost, in a row for each group: user, agent, model, session, day or month.

            for row in await store.usage(["user", "day"], since=timedelta(days=30)):
                print(row.user, row.day, row.cost)

        `since` and `until` are datetimes, timedeltas before now, or seconds since the epoch.
        Sub-agents count towards the agent that called them. It reads the logs of that period.
        """
        from gofer._core.store_usage import usage

        filters = {"user": user, "agent": agent, "meta": meta}
        return await usage(self, by, (since, until), timezone, filters)

    async def _scan_page(self, scan: "Scan") -> list[SessionInfo] | None:
        """A page from an index; None if the store has none for it."""
        return None

    async def _unlist_asking(self, session: str, seq: int) -> bool:
        """Take a session out of the index if its log ends at `seq`. False without an index."""
        return False

    async def _delete_unscrubbed(self, session: str) -> None:
        """`delete`, less any slow clean-up that one `_scrub` can do for many sessions."""
        await self.delete(session)

    async def _scrub(self) -> None:  # noqa: B027 (most stores have nothing to do)
        """Clear away what deleting has left behind."""

    async def broadcast(self, data: bytes) -> None:  # noqa: B027 (optional)
        """Pass at most 7,000 bytes of ASCII to those who listen right now. Nothing is kept."""

    async def listen(self, receive: Callable[[bytes], object]) -> None:  # noqa: B027 (optional)
        """Call `receive` with each broadcast until cancelled. A store without any just returns."""

    async def close(self) -> None:  # noqa: B027 (a store may have nothing to close)
        """Close connections. The store opens them again if it is used later."""
