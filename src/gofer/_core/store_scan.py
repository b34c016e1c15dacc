"""The two listings that a host polls: sessions with work due, and those that ask a person.

A page of either must cost the same in a store of any size. So a scan goes on from a time and not
from an offset, and gofer's own stores keep an index of the sessions that may hold a question.
"""

import contextlib
import math
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gofer.errors import StoreError
from gofer.events import CallAnswered, CallWaiting, Event, RunEnded

if TYPE_CHECKING:
    from gofer._core.store import SessionInfo, Store

_LARGEST_PAGE = 6400
_TAIL = 200  # without an index: how many of a running session's last events are searched
_REMEMBERED = 200_000


class Scan(Struct, frozen=True):
    """A page of sessions without a parent, last updated first, and none updated after `until`.

    "asking" has at least every waiting session with an open question, whichever release wrote it,
    and the running ones for which `asks` last said True. A store may let more than `meta` through.
    """

    listing: Literal["running", "asking"]
    limit: int
    user: str | None = None
    meta: Mapping[str, Any] | None = None
    until: float = math.inf
    offset: int = 0


class Cursor(NamedTuple):
    """A place in a listing: after so many of the sessions that were updated at this time."""

    updated: float = math.inf
    ties: int = 0

    def past(self, page: Sequence["SessionInfo"]) -> "Cursor":
        """The place after the next rows."""
        updated, ties = self
        for info in page:
            updated, ties = info.updated, ties + 1 if info.updated == updated else 1
        return Cursor(updated, ties)


def asks(events: Sequence[Event]) -> bool | None:
    """Whether a question to a person may be open after these events; None if they do not say."""
    for event in reversed(events):
        if type(event) is RunEnded:
            if not event.background or event is events[-1]:
                return event.status == "waiting" and not event.asleep
        elif type(event) is CallAnswered or (type(event) is CallWaiting and event.pending):
            return True  # while an answered call runs, others may still ask
    return None


class Scanner:
    """Scans any store. One without an index is listed from the top, and has its logs looked at."""

    def __init__(self, store: "Store") -> None:
        self._store = store
        self._silent: dict[tuple[str, float], int] = {}  # positions at which a log asks nothing

    async def pages(self, scan: Scan, cursor: Cursor) -> AsyncGenerator[list["SessionInfo"], None]:
        """The listing from `cursor` on. Every page but the last is full."""
        while (page := await self._indexed_page(scan, cursor)) is not None:
            yield page
            if len(page) < scan.limit:
                return
            cursor = cursor.past(page)
        page, ties = [], 0
        async with contextlib.aclosing(self._unindexed(scan)) as rows:
            async for info in rows:
                ties += info.updated == cursor.updated
                if info.updated < cursor.updated or (
                    info.updated == cursor.updated and ties > cursor.ties
                ):
                    page.append(info)
                if len(page) == scan.limit:
                    yield page
                    page = []
        yield page

    async def asks_nothing(self, info: "SessionInfo") -> None:
        """Leave a session out of "asking", unless its log has grown past `info.seq`."""
        with contextlib.suppress(StoreError):  # a store that is full can still be listed
            if not await self._store._unlist_asking(info.id, info.seq):
                self._remember_silent(info)

    async def _indexed_page(self, scan: Scan, cursor: Cursor) -> list["SessionInfo"] | None:
        if not cursor.ties:
            return await self._store._scan_page(scan)
        # The row before the cursor is read again: if it has left, the offset would skip another.
        again = replace(scan, until=cursor.updated, offset=cursor.ties - 1, limit=scan.limit + 1)
        page = await self._store._scan_page(again)
        if page and page[0].updated == cursor.updated:
            return page[1:]
        older = math.nextafter(cursor.updated, -math.inf)
        return await self._store._scan_page(replace(scan, until=older))

    async def _unindexed(self, scan: Scan) -> AsyncGenerator["SessionInfo", None]:
        if scan.listing == "running":
            async for info in self._with_status("running", scan):
                yield info
            return
        running = [info async for info in self._with_status("running", scan)]
        running = [info for info in reversed(running) if await self._may_ask(info)]
        async for info in self._with_status("waiting", scan):
            while running and running[-1].updated > info.updated:
                yield running.pop()
            if await self._may_ask(info):
                yield info
        while running:
            yield running.pop()

    async def _with_status(self, status: str, scan: Scan) -> AsyncGenerator["SessionInfo", None]:
        offset = 0
        while True:
            # A store walks past all that an offset skips, so a long scan takes larger pages.
            limit = min(max(scan.limit, offset), _LARGEST_PAGE)
            page = await self._store.sessions(
                status=status, user=scan.user, meta=scan.meta, limit=limit, offset=offset
            )
            for info in page:
                yield info
            if len(page) < limit:
                return
            offset += limit

    async def _may_ask(self, info: "SessionInfo") -> bool:
        silent_at = self._silent.get((info.id, info.created), 0)
        if silent_at == info.seq:
            return False
        if info.status == "waiting":
            return True
        with contextlib.suppress(StoreError):  # one damaged log must not hide the others
            if asks(await self._store.read(info.id, max(silent_at, info.seq - _TAIL))):
                return True
            self._remember_silent(info)
        return False

    def _remember_silent(self, info: "SessionInfo") -> None:
        if len(self._silent) >= _REMEMBERED:
            self._silent.clear()
        self._silent[info.id, info.created] = info.seq
