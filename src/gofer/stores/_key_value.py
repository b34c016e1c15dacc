"""Sessions in any object with `get`, `set` and `delete`.

Such an object cannot compare and set, so steps are atomic only among the users of one process.
"""

import asyncio
import contextlib
import json
import logging
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any
from urllib.parse import quote
from weakref import WeakValueDictionary

from msgspec.structs import astuple

from gofer._core.store import SessionInfo, Store
from gofer._core.store_listing import with_meta
from gofer._util import threads
from gofer.errors import StoreError
from gofer.events import Event
from gofer.stores import _rows

_COLUMNS = 9  # of a stored row; the rest of a `SessionInfo` comes from the first event
logger = logging.getLogger("gofer")
_adapters: WeakValueDictionary[int, "KeyValueStore"] = WeakValueDictionary()


def adapt(backend: Any) -> Store:
    """One adapter for each object, so that all its users share the locks."""
    return _adapters.setdefault(id(backend), KeyValueStore(backend))


class KeyValueStore(Store):
    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self._last: dict[str, Future[None]] = {}
        self._lock = threading.Lock()

    @contextlib.asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[None]:
        """A lock that works across event loops: each user waits for the one before."""
        mine: Future[None] = Future()
        mine.set_running_or_notify_cancel()  # so that a waiter's cancel cannot end it
        with self._lock:
            before, self._last[name] = self._last.get(name), mine

        def leave(_: object = None) -> None:
            with self._lock:
                if self._last[name] is mine:
                    del self._last[name]
            mine.set_result(None)

        try:
            if before:
                await asyncio.wrap_future(before)
            yield
        finally:
            before.add_done_callback(leave) if before else leave()

    async def _call(self, method: str, *args: str) -> Any:
        call = threads.spawn(threads.call(getattr(self._backend, method), *args))
        try:
            value = await asyncio.shield(call)
            if method == "get" and not isinstance(value, str | bytes | None):
                raise TypeError(f"it gave a {type(value).__name__}, not the string that was set")
            return value
        except asyncio.CancelledError:
            await asyncio.wait([call])  # a write that landed after its turn could undo a later one
            raise
        except Exception as error:
            if isinstance(error, KeyError) and method != "set":
                return None
            name = type(self._backend).__name__
            raise StoreError(f"The store's {name}.{method} failed: {error!r}") from error

    async def _get(self, key: str) -> Any:
        """A value that is not a log's: None if it is missing."""
        value = await self._call("get", key)
        if value is not None and not _is_whole(value):
            raise StoreError(f"The value of {key} is damaged. Restore it from a backup.")
        return None if value is None else json.loads(value)

    async def _put(self, key: str, value: Any) -> None:
        await (self._call("set", key, json.dumps(value)) if value else self._call("delete", key))

    async def append(
        self, session: str, events: Sequence[Event], *, lease: str | None = None, sync: bool = False
    ) -> None:
        records = [(event.seq, _rows.encode(event).decode()) for event in events]
        first = records[0][0]
        async with self._turn(_key("info", session)):
            if lease is not None and (await self._lease(session))[0] != lease:
                raise _rows.lease_lost(session)
            info = await self._info(session)
            if first != info.seq + 1:
                raise _rows.conflict(session, first)
            if first == 1:
                await self._index(session, add=True)
            # A log ends at its first gap, so the batch appears at once, with its first event.
            await self._call("delete", _key("event", session, first + len(records)))
            for position, record in reversed(records):
                await self._call("set", _key("event", session, position), record)
            # The row lags one append behind: the last record is never taken on trust.
            with contextlib.suppress(StoreError):
                await self._put(_key("info", session), astuple(info)[:_COLUMNS])

    async def read(self, session: str, after: int = 0) -> list[Event]:
        if after and await self._call("get", _key("event", session, after)) is None:
            return []
        known = 0 if after else (await self._row(session)).seq
        records: list[Any] = []
        while True:
            record = await self._call("get", _key("event", session, after + len(records) + 1))
            if record is None:
                break
            records.append(record)
        if len(records) < known <= (await self._row(session)).seq:  # and it is not being deleted
            raise StoreError(
                f'Event {len(records) + 1} of "{session}" is gone from the store. '
                "Keep it from evicting keys, and restore or delete the session."
            )
        if records and not _is_whole(records[-1]):
            logger.warning('The last event of "%s" was half written, and is left out.', session)
            records.pop()
        return _rows.decode(session, after, records)

    async def _row(self, session: str) -> SessionInfo:
        row = await self._call("get", _key("info", session))
        return SessionInfo(*json.loads(row)) if row and _is_whole(row) else SessionInfo(session)

    async def _info(self, session: str) -> SessionInfo:
        info = await self._row(session)
        info.add(await self.read(session, info.seq))
        return info

    async def _index(self, session: str, *, add: bool) -> None:
        async with self._turn(_key("sessions")):
            others = [id for id in await self._get(_key("sessions")) or () if id != session]
            await self._put(_key("sessions"), [*others, session] if add else others)

    async def _all(self) -> list[SessionInfo]:
        infos = [await self._info(id) for id in await self._get(_key("sessions")) or ()]
        return [info for info in infos if info.seq]

    async def heads(self, sessions: Sequence[str]) -> dict[str, int]:
        return {id: info.seq for id in sessions if (info := await self._info(id)).seq}

    async def _lease(self, session: str) -> tuple[str | None, float]:
        row = await self._call("get", _key("lease", session))
        holder, expires = json.loads(row) if row and _is_whole(row) else (None, 0.0)
        return holder, expires

    async def _hold(self, session: str, holder: str) -> None:
        await self._put(_key("lease", session), [holder, time.time() + self.lease_seconds])

    async def acquire(self, session: str, holder: str, *, replace: str | None = None) -> str:
        async with self._turn(_key("info", session)):
            found, expires = await self._lease(session)
            if found is not None and found != replace and expires >= time.time():
                return found
            await self._hold(session, holder)
            return holder

    async def renew(self, leases: Mapping[str, str]) -> set[str]:
        lost = set()
        for session, holder in leases.items():
            async with self._turn(_key("info", session)):
                if (await self._lease(session))[0] == holder:
                    await self._hold(session, holder)
                else:
                    lost.add(session)
        return lost

    async def release(self, session: str, holder: str) -> None:
        async with self._turn(_key("info", session)):
            if (await self._lease(session))[0] == holder:
                await self._call("delete", _key("lease", session))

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
        found = _rows.select(await self._all(), status, user, agent, parent)
        if search:
            found = [info for info in found if _rows.mentions(await self.read(info.id), search)]

        async def page(limit: int, offset: int) -> list[SessionInfo]:
            for info in found[offset : offset + limit]:
                _rows.add_opening(info, await self._call("get", _key("event", info.id, 1)))
            return found[offset : offset + limit]

        return await with_meta(page, meta, limit, offset)

    async def delete(self, session: str) -> None:
        for child in _rows.select(await self._all(), None, None, None, session):
            await self.delete(child.id)
        async with self._turn(_key("info", session)):
            await self._call("delete", _key("lease", session))
            end = (await self._row(session)).seq + 1  # past any event that was evicted
            await self._call("delete", _key("info", session))
            while await self._call("get", _key("event", session, end)) is not None:
                end += 1
            for position in range(end - 1, 0, -1):  # backwards, so that it can be taken up again
                await self._call("delete", _key("event", session, position))
            await self._index(session, add=False)

    async def record(self, space: str, key: str) -> bytes | None:
        return (await self.records(space)).get(key)

    async def records(self, space: str) -> dict[str, bytes]:
        found = await self._get(_key("records", space)) or {}
        return {key: value.encode("latin-1") for key, value in found.items()}

    async def swap(self, space: str, key: str, old: bytes | None, new: bytes | None) -> bool:
        async with self._turn(_key("records", space)):
            records: dict[str, bytes | None] = {**await self.records(space)}
            if records.get(key) != old:
                return False
            records[key] = new
            kept = {key: v.decode("latin-1") for key, v in records.items() if v is not None}
            await self._put(_key("records", space), kept)
            return True


def _key(*parts: str | int) -> str:
    return ":".join(["gofer", *(quote(str(part), "", errors="surrogatepass") for part in parts)])


def _is_whole(value: str | bytes) -> bool:
    try:
        json.loads(value)
    except ValueError:
        return False
    return True
