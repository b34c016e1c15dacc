"""Which sessions wait for a person. Pages poll this, so a request's work is bounded."""

import logging
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from msgspec.structs import replace

from gofer._core.store_listing import has_meta
from gofer._core.store_scan import Cursor, Scan
from gofer.errors import SessionNotFound, StoreError, UsageError
from gofer.server._backend import Visit
from gofer.server._bodies import InboxPage, SessionState
from gofer.server._digest import is_command_run_here
from gofer.stores import SessionInfo

logger = logging.getLogger("gofer")
MAX_REFUSALS = 1000
_PAGE = 200


class InboxSearch:
    """One request's way through the sessions that may hold a question, last updated first.

    Only `authorize` knows what a user may answer, so there is no index for that. A search stops
    after `MAX_REFUSALS` and leaves the rest to another, from a cursor. The first search also
    has all of the user's own sessions, so the later ones have none.
    """

    def __init__(self, visit: Visit, query: InboxPage) -> None:
        self._stopped_at: Cursor | None = None
        self._seen: set[str] = set()
        self._visit, self._backend, self._query = visit, visit.backend, query

    async def states(self) -> AsyncGenerator[SessionState, None]:
        """The sessions that the user may answer, each with its open questions."""
        async with aclosing(self._answerable()) as batches:
            async for batch in batches:
                writable = {info.id for info in await self._visit.allowed("write", batch)}
                for info in batch:
                    if state := await self._state(info):
                        yield replace(state, may_answer=True, may_write=info.id in writable)

    def next_query(self, is_full: bool) -> dict[str, str] | None:
        """What to change in the query for the next page; None if there is none."""
        if is_full:
            return {"offset": str(self._query.offset + self._query.limit)}
        if place := self._stopped_at:
            return {"cursor": f"{place.updated:.17g}_{place.ties}", "offset": "0"}
        return None

    async def _answerable(self) -> AsyncGenerator[list[SessionInfo], None]:
        me, query = self._visit.user, self._query
        if me is not None and not self._backend.authorize:
            if query.user not in ("", me):
                return
            owner: str | None = me
        else:
            owner = query.user or None
        cursor, refusals = _parsed(query.cursor), 0
        async with aclosing(self._pages(owner, cursor)) as pages:
            async for page in pages:
                if page and refusals >= MAX_REFUSALS and owner != me:
                    self._stopped_at = cursor
                    break
                fitting = self._fitting(page)
                yield (allowed := await self._allowed(fitting))
                refusals += len(fitting) - len(allowed)
                cursor = cursor.past(page)
        if self._stopped_at and not query.cursor and owner is None:
            async with aclosing(self._pages(me, Cursor())) as pages:
                async for page in pages:
                    yield await self._allowed(self._fitting(page))

    def _pages(self, user: str | None, cursor: Cursor) -> AsyncGenerator[list[SessionInfo], None]:
        return self._backend.scanner.pages(Scan("asking", _PAGE, user, self._query.meta), cursor)

    def _fitting(self, page: list[SessionInfo]) -> list[SessionInfo]:
        """Those not seen yet that fit the query, and can go on here or by a command."""
        query = self._query
        fitting = [
            info
            for info in page
            if info.id not in self._seen
            and not (query.cursor and info.user and info.user == self._visit.user)
            and query.agent in ("", info.agent)
            and has_meta(info, query.meta)
            and (self._backend.may_run(info) or is_command_run_here(info.meta))
        ]
        self._seen.update(info.id for info in fitting)
        return fitting

    async def _allowed(self, sessions: list[SessionInfo]) -> list[SessionInfo]:
        return await self._visit.allowed("read", await self._visit.allowed("answer", sessions))

    async def _state(self, info: SessionInfo) -> SessionState | None:
        try:
            state = await self._backend.listed_state(info)
        except SessionNotFound:
            return None
        except StoreError as error:
            await self._visit.runner.store.heads([])  # raises too, unless one log is at fault
            logger.warning("The inbox leaves out the session %s: %s", info.id, error)
            return None
        if (state.created, state.user) != (info.created, info.user):
            return None  # its id names another session by now, which nobody has authorized
        if not state.pending:
            await self._backend.scanner.asks_nothing(state)
            return None
        return state


def _parsed(cursor: str) -> Cursor:
    if not cursor:
        return Cursor()
    if not (found := re.fullmatch(r"(\d{1,17}(?:\.\d{1,20})?)_([1-9]\d{0,8})", cursor, re.ASCII)):
        raise UsageError("This is no cursor. Take it from the Link header of the page before.")
    return Cursor(float(found[1]), int(found[2]))
