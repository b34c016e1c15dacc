"""Which sessions wait for a person. Pages poll this, so a poll costs only what has changed."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass, field

from gofer import Store
from gofer import events as ev
from gofer.stores import SessionInfo

_PAGE = 200
_LARGEST_PAGE = 6400
_TAIL = 200  # how many of a running session's last events are searched for a question
_RESCAN_SECONDS = 300.0


@dataclass
class _View:
    """The candidates that have not been refused to one user."""

    arrivals: list[str]
    taken: int = 0  # how many of the arrivals have gone into `ids`
    ids: list[str] = field(default_factory=list)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Inbox:
    """An index of the sessions that may hold a question: those of `owner`, or else everyone's.

    Listings put the last updated first, so a scan stops at the first page that brings no news.
    Now and then it goes through all pages, since replicas' clocks differ.
    """

    def __init__(self, store: Store, owner: str | None) -> None:
        self._store = store
        self._owner = owner
        self._candidates: dict[str, SessionInfo] = {}
        self._arrivals: list[str] = []  # oldest first; a session comes again when it changes
        self._views: dict[str | None, _View] = {}
        self._passed: dict[str, int] = {}  # sessions with nothing to show at this position
        self._rescanned = -_RESCAN_SECONDS
        self._scanning = asyncio.Lock()

    async def batches(
        self, user: str | None, keep: Callable[[list[SessionInfo]], Awaitable[list[SessionInfo]]]
    ) -> AsyncGenerator[list[SessionInfo], None]:
        """The candidates that `keep` lets this user have, last updated first.

        In an inbox of more than a page, a refusal holds until the session changes or the next
        whole scan. What was allowed is asked about each time.
        """
        await self._update()
        view = self._views.setdefault(user, _View(self._arrivals))
        async with view.lock:
            view.ids += view.arrivals[view.taken :]
            view.taken = len(view.arrivals)
            seen: set[str] = set()
            for end in range(len(view.ids), 0, -_PAGE):
                start = max(0, end - _PAGE)
                ids = [id for id in dict.fromkeys(reversed(view.ids[start:end])) if id not in seen]
                seen.update(ids)
                kept = await keep([self._candidates[id] for id in ids if id in self._candidates])
                view.ids[start:end] = [info.id for info in reversed(kept)]
                if kept:
                    yield kept

    def pass_over(self, info: SessionInfo) -> None:
        """Leave a session out until its log grows past this."""
        if (known := self._candidates.get(info.id)) and known.seq <= info.seq:
            del self._candidates[info.id]
            self._passed[info.id] = info.seq

    def forget(self, id: str) -> None:
        self._candidates.pop(id, None)
        self._passed.pop(id, None)

    async def _update(self) -> None:
        async with self._scanning:
            whole = time.monotonic() - self._rescanned > _RESCAN_SECONDS
            # After one of its questions is answered, a session runs while the others stay open.
            listed = await self._scan("waiting", whole) + await self._scan("running", whole)
            # Oldest first, so that an update cut short leaves no gap.
            for info in sorted(filter(self._is_news, listed), key=lambda info: info.updated):
                await self._add(info)
            if whole:
                await self._drop_unlisted({info.id for info in listed})
                self._rescanned = time.monotonic()
            if whole or len(self._candidates) <= _PAGE:
                self._arrivals = sorted(
                    self._candidates, key=lambda id: self._candidates[id].updated
                )
                self._views = {}

    async def _scan(self, status: str, whole: bool) -> list[SessionInfo]:
        listed: list[SessionInfo] = []
        while True:
            # A store walks past all that an offset skips, so a long scan takes larger pages.
            limit = min(max(_PAGE, len(listed)), _LARGEST_PAGE)
            page = await self._store.sessions(
                status=status, user=self._owner, limit=limit, offset=len(listed)
            )
            listed += page
            if len(page) < limit or not (whole or any(map(self._is_news, page))):
                return listed

    def _is_news(self, info: SessionInfo) -> bool:
        return self._passed.get(info.id) != info.seq and self._candidates.get(info.id) != info

    async def _add(self, info: SessionInfo) -> None:
        if info.status == "running" and info.id not in self._candidates:
            after = max(self._passed.get(info.id, 0), info.seq - _TAIL)
            tail = await self._store.read(info.id, after)
            if not any(isinstance(event, ev.CallWaiting | ev.CallAnswered) for event in tail):
                self._passed[info.id] = info.seq
                return
        self._passed.pop(info.id, None)
        self._candidates[info.id] = info
        self._arrivals.append(info.id)

    async def _drop_unlisted(self, listed: set[str]) -> None:
        self._passed = {id: seq for id, seq in self._passed.items() if id in listed}
        unlisted = [info for id, info in self._candidates.items() if id not in listed]
        heads = await self._store.heads([info.id for info in unlisted])
        for info in unlisted:
            if heads.get(info.id) != info.seq:  # else it only slipped between two pages
                self.forget(info.id)
