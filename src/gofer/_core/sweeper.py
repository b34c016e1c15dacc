"""Finds a runner's sessions whose work is due while nobody seems to do it."""

import random
from collections.abc import AsyncIterator

from gofer._core.store import SessionInfo, Store
from gofer._util import clock

PAGE = 500


class Sweeper:
    def __init__(self, store: Store, runner: str) -> None:
        self._store, self._runner = store, runner
        self._began = clock.now()
        self._seen: dict[str, int] = {}  # the length of each log at the last sweep

    async def stalled(self) -> AsyncIterator[SessionInfo]:
        """Those that were due before this sweeper began, or have not moved since its last sweep.

        It reads a page at a time, so a caller that has enough can stop at no further cost.
        """
        seen, self._seen, offset = self._seen, {}, 0
        while True:
            page = await self._store.sessions(
                status="running", meta={"runner": self._runner}, limit=PAGE, offset=offset
            )
            self._seen |= {info.id: info.seq for info in page}
            random.shuffle(page)  # replicas that start together then reach for different ones
            for info in page:
                if info.updated <= self._began or seen.get(info.id) == info.seq:
                    yield info
            if len(page) < PAGE:
                return
            offset += PAGE
