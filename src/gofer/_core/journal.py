"""One session's log as a process sees it: the store, the folded state and the subscribers."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any

from gofer._core import codec, poller
from gofer._core.state import State
from gofer._core.store import Store
from gofer._core.subscribers import Subscribers
from gofer._util import clock
from gofer._util.threads import Job, spawn
from gofer.errors import Conflict, GoferError, LeaseLost, SessionNotFound, StoreError, UsageError
from gofer.events import Delta, Event, SessionStarted

logger = logging.getLogger("gofer")
Events = Sequence[Event]
OUTAGE_SECONDS = 120.0
_REFUSALS = 3


class Journal:
    def __init__(self, store: Store, id: str, opening: SessionStarted, *, is_new: bool) -> None:
        self.store = store
        self.id = id
        self.state = State()
        self.subscribers = Subscribers()
        self.lease: str | None = None
        self.on_lease_lost: Callable[[], object] | None = None
        self.loop: asyncio.AbstractEventLoop | None = None
        self.timed_out: list[Job[Any]] = []  # changes whose threads outlived their timeouts
        self.imported: Events = ()  # stored with the first event
        self._opening = opening
        self._loaded = is_new
        self._lock = asyncio.Lock()
        self._moving = threading.Lock()
        self._busy = 0  # reads and appends under way on `loop`
        self._watchers = 0  # those who run or follow the session, and so keep it on `loop`
        self._outbox: list[Event] = []  # emitted, and not yet stored
        # How many emitted events went out with the write of each time. They leave the outbox
        # when that write is seen in the log, which may be after its caller was cancelled.
        self._sent: dict[float, int] = {}

    @property
    def opening(self) -> SessionStarted:
        first = self.state.events[0] if self.state.events else None
        return first if isinstance(first, SessionStarted) else self._opening

    async def refresh(self) -> None:
        """Take in what others have appended."""
        if not self._enter() and not await self._wait_to_enter():
            await self._hop(self.refresh())
            return
        try:
            async with self._lock:
                self._take(await self._news())
        finally:
            self._busy -= 1

    async def _news(self) -> list[Event]:
        known = self.state.events
        if not known:
            return await self.store.read(self.id)
        # The last known event is read again: the id may since have passed to another session.
        found = await self.store.read(self.id, len(known) - 1)
        if not found or found[0].at != known[-1].at:
            raise SessionNotFound(f'The session "{self.id}" has been deleted.')
        return found[1:]

    async def append(
        self, events: Events | Callable[[], Events], *, sync: bool = False, fenced: bool = True
    ) -> bool:
        """Store events and fold them in; returns whether there were any.

        Given a function, it asks again whenever someone else got in first, so that what is
        appended was decided on the very state that it follows. Input is not `fenced`: it needs
        no lease.
        """
        if not self._enter() and not await self._wait_to_enter():
            return bool(await self._hop(self.append(events, sync=sync, fenced=fenced)))
        lock = self._lock
        try:
            await lock.acquire()  # `async with` would add two coroutines to every event
            try:
                if not self._loaded or (self.state.events and not (fenced and self.lease)):
                    self._take(await self._news())
                while True:
                    own = events() if callable(events) else events
                    posted = len(self._outbox)
                    batch = [*self._outbox[:posted], *own] if posted else own
                    if not batch:
                        return False
                    if await self._write(batch, self.lease if fenced else None, sync, posted):
                        return bool(own)
            finally:
                lock.release()
        finally:
            self._busy -= 1

    async def append_patiently(self, events: Callable[[], Events]) -> None:
        """Append what was paid for or cannot be had again, waiting out an outage of the store.

        `events` must give nothing once they are in the log, since a failed write may have landed.
        """
        deadline, refusals, pause = 0.0, 0, 0.05
        while True:
            try:
                await self.append(events)
                return
            except LeaseLost:
                raise
            except StoreError:
                deadline = deadline or clock.now() + OUTAGE_SECONDS
                with contextlib.suppress(StoreError):
                    await self.refresh()
                    refusals += 1  # a store that can be read is not away: it refuses this write
                if refusals == _REFUSALS or clock.now() > deadline:
                    raise
            await asyncio.sleep(pause)
            pause = min(pause * 2, 2.0)

    async def open(self) -> None:
        """Store the first event, unless the session exists."""
        await self.refresh()
        async with self._lock:
            if not self.state.events:
                await self._write((), None, True)

    async def _write(self, events: Events, lease: str | None, sync: bool, posted: int = 0) -> bool:
        """Returns False if someone else got in first. The first `posted` are from the outbox."""
        seq, now = len(self.state.events), clock.now()
        batch = [*events] if seq else [self._opening, *self.imported, *events]
        if posted:
            self._sent[now] = posted
        for event in batch:
            seq += 1
            event.seq, event.at = seq, now
        try:
            await self.store.append(self.id, batch, lease=lease, sync=sync)
        except Conflict:
            found = await self._news()
            if not found:
                raise SessionNotFound(f'The session "{self.id}" has been deleted.') from None
            self._take(found)
            # A store that lost its connection and tried again meets its own first try.
            return list(map(codec.encode, found[: len(batch)])) == list(map(codec.encode, batch))
        self._take(batch)
        poller.announce(self)
        return True

    def _take(self, events: Events) -> None:
        if not self.state.events and events and isinstance(first := events[0], SessionStarted):
            if self._opening.user not in (None, first.user):
                raise SessionNotFound(f'There is no session "{self.id}" for this user.')
        for event in events:
            if self._sent and event.at in self._sent:
                del self._outbox[: self._sent[event.at]]
                self._sent.clear()
            self.state.apply(event)
            if self._loaded:
                self.subscribers.publish(event)
        self._loaded = True

    def emit(self, event: Event) -> Awaitable[None]:
        """Queue an event, from any thread. Awaiting the return value stores it at once."""
        if not isinstance(event, Event):
            raise UsageError(f"emit takes an instance of a subclass of Event, not {event!r}.")
        if isinstance(event, Delta):
            self.soon(lambda: self.subscribers.publish(event))
        else:
            self._outbox.append(codec.storable(event))
            self.soon(lambda: spawn(self._quietly(self.flush)))
        return _Flush(self)

    async def flush(self) -> None:
        if self._outbox:
            await self.append(())

    def poke(self) -> None:
        """Someone else has appended."""
        self.soon(lambda: spawn(self._quietly(self.refresh)))

    def soon(self, action: Callable[[], object]) -> None:
        """Do something on the journal's loop: now, if this is its thread."""
        here = asyncio._get_running_loop()
        if self.loop is not None and self.loop is not here and self.loop.is_running():
            self.loop.call_soon_threadsafe(action)
        elif here is not None:
            action()

    async def _quietly(self, action: Callable[[], Awaitable[None]]) -> None:
        try:
            await action()
        except GoferError as error:  # the next append meets the same fault and reports it
            logger.debug("Session %s: %s", self.id, error)

    def count_watcher(self, change: int) -> None:
        with self._moving:
            self._watchers += change

    def _enter(self) -> bool:
        """Count a piece of work on this loop. A session moves between loops only while at rest."""
        here = asyncio.get_running_loop()
        if here is self.loop and self._watchers:
            self._busy += 1
            return True
        with self._moving:
            if here is not self.loop:
                if self.loop is not None:
                    if self.loop.is_running() and (self._busy or self._watchers):
                        return False
                    self._lock = asyncio.Lock()
                self.loop = here
            self._busy += 1
            return True

    async def _wait_to_enter(self) -> bool:
        """False if another loop runs or follows the session, and so must do the work."""
        while not self._watchers:
            await asyncio.sleep(0.002)
            if self._enter():
                return True
        return False

    async def _hop(self, work: Any) -> Any:
        assert self.loop is not None
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))


class _Flush:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def __await__(self) -> Generator[Any, None, None]:
        return self._journal.flush().__await__()
