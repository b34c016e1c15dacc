"""Sessions that last as long as the process."""

import threading
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gofer._core.store import SessionInfo, Store
from gofer.events import Event
from gofer.stores import _rows


class MemoryStore(Store):
    shared = False  # so a lease never runs out: its holder cannot die alone

    def __init__(self) -> None:
        self._logs: dict[str, list[Event]] = {}
        self._infos: dict[str, SessionInfo] = {}
        self._leases: dict[str, str] = {}
        self._records: dict[str, dict[str, bytes]] = {}
        self._lock = threading.Lock()

    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        with self._lock:
            if lease is not None and self._leases.get(session) != lease:
                raise _rows.lease_lost(session)
            if events[0].seq != len(self._logs.get(session, ())) + 1:
                raise _rows.conflict(session, events[0].seq)
            self._logs.setdefault(session, []).extend(events)

    async def read(self, session: str, after: int = 0) -> list[Event]:
        return self._logs.get(session, [])[after:]

    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        return {id: len(self._logs[id]) for id in sessions if id in self._logs}

    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        with self._lock:
            if self._leases.get(session) in (None, replace):
                self._leases[session] = holder
            return self._leases[session]

    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        return {id for id, holder in leases.items() if self._leases.get(id) != holder}

    async def release(self, session: str, holder: str) -> None:
        with self._lock:
            if self._leases.get(session) == holder:
                del self._leases[session]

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
        found = _rows.select(self._all(), status, user, agent, parent)
        if search:
            found = [info for info in found if _rows.mentions(self._logs.get(info.id, ()), search)]
        return [replace(info) for info in found[offset : offset + limit]]

    def _all(self) -> list[SessionInfo]:
        with self._lock:
            for id, log in self._logs.items():
                info = self._infos.setdefault(id, SessionInfo(id))
                info.add(log[info.seq :])
            return list(self._infos.values())

    async def delete(self, session: str) -> None:
        for info in self._all():
            if info.parent == session:
                await self.delete(info.id)
        with self._lock:
            for table in (self._logs, self._infos, self._leases):
                table.pop(session, None)

    async def record(self, space: str, key: str) -> bytes | None:
        return self._records.get(space, {}).get(key)

    async def records(self, space: str) -> dict[str, bytes]:
        return dict(self._records.get(space, {}))

    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        with self._lock:
            records = self._records.setdefault(space, {})
            if records.get(key) != old:
                return False
            if new is None:
                records.pop(key, None)
            else:
                records[key] = new
            return True
