"""Finds a runner's sessions whose work is due while nobody seems to do it."""

import random
from collections.abc import AsyncGenerator
from contextlib import aclosing

from gofer._core.store import SessionInfo, Store
from gofer._core.store_listing import has_meta
from gofer._core.store_scan import Cursor, Scan, Scanner
from gofer._util import clock

PAGE = 500


class Sweeper:
    """A sweep looks at the newest page of running sessions, and at the next of the older pages.

    So it costs the same however many sessions other processes run, and several sweeps together
    pass over all of them.
    """

    def __init__(self, store: Store, runner: str) -> None:
        self._scanner = Scanner(store)
        self._scan = Scan("running", PAGE, meta={"runner": runner})
        self._began = self._swept = clock.now()
        self._seen: dict[str, int] = {}  # the length of each log on the last sweep's newest page
        self._cursor: Cursor | None = None  # where the older pages go on

    async def stalled(self) -> AsyncGenerator[list[SessionInfo], None]:
        """Pages of those that were due before this sweeper began, or have stood still for a sweep.

        The caller takes at least two pages, and more for as long as it finds work on them.
        """
        last_sweep, self._swept = self._swept, clock.now()
        async with aclosing(self._scanner.pages(self._scan, Cursor())) as pages:
            newest = await anext(pages)
        seen, self._seen = self._seen, {info.id: info.seq for info in newest}
        yield self._own([i for i in newest if i.updated <= self._began or seen.get(i.id) == i.seq])
        if len(newest) < PAGE:
            self._cursor = None
            return
        cursor = self._cursor or Cursor().past(newest)
        async with aclosing(self._scanner.pages(self._scan, cursor)) as pages:
            async for page in pages:
                cursor = cursor.past(page)
                self._cursor = cursor if len(page) == PAGE else None
                yield self._own([info for info in page if info.updated <= last_sweep])

    def _own(self, sessions: list[SessionInfo]) -> list[SessionInfo]:
        own = [info for info in sessions if has_meta(info, self._scan.meta)]
        random.shuffle(own)  # replicas that start together then reach for different ones
        return own
