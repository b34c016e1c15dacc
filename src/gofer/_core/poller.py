"""Tells running and followed sessions of others' appends, and keeps their leases alive.

One timer and one query serve all of a store's sessions, however many there are.
"""

import asyncio
import logging
from typing import TYPE_CHECKING

from gofer._core.store import Store
from gofer._util.threads import spawn

if TYPE_CHECKING:
    from gofer._core.journal import Journal

logger = logging.getLogger("gofer")
POLL_SECONDS = 0.1
_watched: dict[tuple[Store, str], list["Journal"]] = {}
_pollers: dict[tuple[Store, asyncio.AbstractEventLoop], "_Poller"] = {}


class Watching:
    """Within this context, a journal stays up to date by itself."""

    def __init__(self, journal: "Journal") -> None:
        self._journal = journal
        self._poller: _Poller | None = None

    def __enter__(self) -> None:
        journal = self._journal
        _watched.setdefault((journal.store, journal.id), []).append(journal)
        journal.count_watcher(1)
        if journal.store.shared:
            key = journal.store, asyncio.get_running_loop()
            self._poller = _pollers.get(key) or _pollers.setdefault(key, _Poller(*key))
            self._poller.journals[self] = journal

    def __exit__(self, *_: object) -> None:
        key = self._journal.store, self._journal.id
        self._journal.count_watcher(-1)
        _watched[key].remove(self._journal)
        if not _watched[key]:
            del _watched[key]
        if self._poller:
            self._poller.drop(self)


def announce(journal: "Journal") -> None:
    """Within a process, nobody waits for the next poll."""
    for other in _watched.get((journal.store, journal.id), ()):
        if other is not journal:
            other.poke()


class _Poller:
    def __init__(self, store: Store, loop: asyncio.AbstractEventLoop) -> None:
        self.journals: dict[Watching, Journal] = {}
        self._store = store
        self._loop = loop
        self._renewed = loop.time()
        self._timer = loop.call_later(POLL_SECONDS, self._wake)

    def drop(self, watching: Watching) -> None:
        del self.journals[watching]
        if not self.journals:
            self._timer.cancel()
            del _pollers[self._store, self._loop]

    def _wake(self) -> None:
        spawn(self._poll())

    async def _poll(self) -> None:
        journals = set(self.journals.values())
        try:
            if self._loop.time() - self._renewed > self._store.lease_seconds / 3:
                await self._renew({j: j.lease for j in journals if j.lease})
            heads = await self._store.heads([journal.id for journal in journals])
            for journal in journals:
                if heads.get(journal.id, 0) > journal.state.seq:
                    journal.poke()
        except Exception as error:  # the next append meets the same fault and reports it
            logger.debug("Polling the store failed: %s", error)
        if self.journals:
            pause = POLL_SECONDS * (1 + len(journals) // 1000)
            self._timer = self._loop.call_later(pause, self._wake)

    async def _renew(self, leases: dict["Journal", str]) -> None:
        started = self._loop.time()
        lost = await self._store.renew({j.id: holder for j, holder in leases.items()})
        self._renewed = started
        for journal, holder in leases.items():
            if journal.id in lost and journal.lease == holder and journal.on_lease_lost:
                journal.on_lease_lost()
