"""Which sessions wait for a person. Pages poll this, so an unchanged session is read only once."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from gofer import Store
from gofer import events as ev
from gofer.stores import SessionInfo

_PAGE = 200
_TAIL = 200  # how many of a running session's last events are searched for a question
_RESCAN_SECONDS = 300.0


class Inbox:
    """An index of the sessions that may hold a question, shared by all users.

    Listings put the last updated first, so a scan stops at the first page that brings no news.
    Now and then it goes through all pages, since replicas' clocks differ.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._candidates: dict[str, SessionInfo] = {}
        self._passed: dict[str, int] = {}  # sessions with nothing to show at this position
        self._rescanned = -_RESCAN_SECONDS
        self._scanning = asyncio.Lock()

    async def candidates(self) -> list[SessionInfo]:
        """Sessions that may hold a question, last updated first."""
        async with self._scanning:
            whole = time.monotonic() - self._rescanned > _RESCAN_SECONDS
            listed = await self._scan("waiting", self._add, whole)
            # After one of its questions is answered, a session runs while the others stay open.
            listed |= await self._scan("running", self._add_if_asking, whole)
            if whole:
                await self._drop_unlisted(listed)
                self._rescanned = time.monotonic()
        return sorted(self._candidates.values(), key=lambda info: info.updated, reverse=True)

    def pass_over(self, info: SessionInfo) -> None:
        """Leave a session out until its log grows past this."""
        if (known := self._candidates.get(info.id)) and known.seq <= info.seq:
            del self._candidates[info.id]
            self._passed[info.id] = info.seq

    def forget(self, id: str) -> None:
        self._candidates.pop(id, None)
        self._passed.pop(id, None)

    async def _drop_unlisted(self, listed: set[str]) -> None:
        self._passed = {id: seq for id, seq in self._passed.items() if id in listed}
        unlisted = [info for id, info in self._candidates.items() if id not in listed]
        heads = await self._store.heads([info.id for info in unlisted])
        for info in unlisted:
            if heads.get(info.id) != info.seq:  # else it only slipped between two pages
                self.forget(info.id)

    async def _scan(
        self, status: str, add: Callable[[SessionInfo], Awaitable[None]], whole: bool
    ) -> set[str]:
        listed: set[str] = set()
        news: list[SessionInfo] = []
        offset = 0
        while page := await self._store.sessions(status=status, limit=_PAGE, offset=offset):
            offset += len(page)
            listed.update(info.id for info in page)
            changed = [info for info in page if self._is_news(info)]
            news += changed
            if len(page) < _PAGE or not (changed or whole):
                break
        for info in reversed(news):  # oldest first, so that a scan cut short leaves no gap
            await add(info)
        return listed

    def _is_news(self, info: SessionInfo) -> bool:
        return self._passed.get(info.id) != info.seq and self._candidates.get(info.id) != info

    async def _add(self, info: SessionInfo) -> None:
        self._passed.pop(info.id, None)
        self._candidates[info.id] = info

    async def _add_if_asking(self, info: SessionInfo) -> None:
        if info.id not in self._candidates:
            after = max(self._passed.get(info.id, 0), info.seq - _TAIL)
            tail = await self._store.read(info.id, after)
            if not any(isinstance(event, ev.CallWaiting | ev.CallAnswered) for event in tail):
                self._passed[info.id] = info.seq
                return
        await self._add(info)
