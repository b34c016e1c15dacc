"""Sessions that last as long as the process."""

import threading
from bisect import bisect_left, bisect_right, insort
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from gofer._core.store import SessionInfo, Store
from gofer._core.store_listing import check_meta, has_meta
from gofer._core.store_scan import Scan, asks
from gofer.events import Event
from gofer.stores import _rows

_Listing = tuple[str | None, str | None, str | None]  # a parent, a status or "asking", and a user


class MemoryStore(Store):
    """A store in this process's memory, which is what a session has if it is given none."""

    shared = False  # so a lease never runs out: its holder cannot die alone

    def __init__(self) -> None:
        self._logs: dict[str, list[Event]] = {}
        self._infos: dict[str, SessionInfo] = {}
        # Listings are brought up to date when one is asked for, so that an append stays cheap.
        self._changed: dict[str, None] = {}
        # The time and id of each session, oldest first.
        self._listings: dict[_Listing, list[tuple[float, str]]] = {}
        self._asking: set[str] = set()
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
            self._changed[session] = None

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
        meta: Mapping[str, Any] | None = None,
        limit: int = 50,
        offset: int = 0,
    ) -> list[SessionInfo]:
        def fits(info: SessionInfo) -> bool:
            return (
                agent in (None, info.agent)
                and has_meta(info, meta)
                and (not search or _rows.mentions(self._logs[info.id], search))
            )

        check_meta(meta)
        with self._lock:
            self._catch_up()
            listing = [] if status == "asking" else self._listings.get((parent, status, user), [])
            infos = (self._infos[id] for _, id in reversed(listing))
            found = islice(filter(fits, infos), offset, offset + limit)
            return [replace(info, meta=dict(info.meta)) for info in found]

    async def _scan_page(self, scan: Scan) -> list[SessionInfo]:
        with self._lock:
            self._catch_up()
            listing = self._listings.get((None, scan.listing, scan.user), [])
            end = bisect_right(listing, scan.until, key=lambda entry: entry[0])
            infos = (self._infos[listing[n][1]] for n in reversed(range(end)))
            fitting = (info for info in infos if has_meta(info, scan.meta))
            found = islice(fitting, scan.offset, scan.offset + scan.limit)
            return [replace(info, meta=dict(info.meta)) for info in found]

    async def _unlist_asking(self, session: str, seq: int) -> bool:
        with self._lock:
            self._catch_up()
            if len(self._logs.get(session, ())) == seq and (info := self._unlist(session)):
                self._list(info, asking=False)
        return True

    def _catch_up(self) -> None:
        for id in self._changed:
            asked = id in self._asking
            info = self._unlist(id) or SessionInfo(id)
            news = self._logs[id][info.seq :]
            info.add(news)
            asking = asks(news)
            self._list(info, asked if asking is None else asking)
        self._changed.clear()

    def _list(self, info: SessionInfo, asking: bool) -> None:
        self._infos[info.id] = info
        if asking:
            self._asking.add(info.id)
        for key in self._listings_of(info):
            insort(self._listings.setdefault(key, []), (info.updated, info.id))

    def _listings_of(self, info: SessionInfo) -> set[_Listing]:
        kinds = [None, info.status, "asking"] if info.id in self._asking else [None, info.status]
        return {(info.parent, kind, user) for kind in kinds for user in (None, info.user)}

    def _unlist(self, id: str) -> SessionInfo | None:
        if info := self._infos.pop(id, None):
            for key in self._listings_of(info):
                listing = self._listings[key]
                del listing[bisect_left(listing, (info.updated, id))]
                if not listing:
                    del self._listings[key]
        self._asking.discard(id)
        return info

    async def delete(self, session: str) -> None:
        with self._lock:
            self._catch_up()
            family = [session]
            for id in family:
                self._unlist(id)
                self._logs.pop(id, None)
                self._leases.pop(id, None)
                family += [child for _, child in self._listings.get((id, None, None), [])]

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
