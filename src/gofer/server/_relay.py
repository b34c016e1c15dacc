"""Hands a session's events to any number of readers, each at its own pace.

A reader has no queue. It is a position in a short ring of recent events, and one that falls off
the ring starts again from the log and the text so far, exactly as a new reader does.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator
from itertools import islice
from typing import Any

from gofer import Event, Session
from gofer import events as ev
from gofer.errors import SessionNotFound, StoreError

RING = 512
BATCH = 64
QUIET_SECONDS = 15.0


class Relay:
    """A listener on one session. It must not hold the session, whose end is its own."""

    def __init__(self) -> None:
        self._ring: deque[Event] = deque(maxlen=RING)
        self._count = 0
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._retry: tuple[str, float] | None = None  # why the model is tried again, and when
        self._changed = asyncio.Event()
        self._readers = 0
        self._closed = False

    def __call__(self, event: Event) -> None:
        if isinstance(event, ev.ModelRetrying):
            self._retry = event.reason, time.monotonic() + event.seconds
        elif isinstance(event, ev.TextDelta | ev.ThinkingDelta | ev.ModelReplied | ev.RunEnded):
            self._retry = None
        if isinstance(event, ev.TextDelta):
            self._text.append(event.text)
        elif isinstance(event, ev.ThinkingDelta):
            self._thinking.append(event.text)
        elif isinstance(event, ev.ModelReplied | ev.ReplyDiscarded | ev.RunEnded):
            self._thinking, self._text = [], []
        if self._readers:
            self._ring.append(event)
            self._count += 1
            self._changed.set()

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    async def read(self, session: Session[Any], after: int) -> AsyncGenerator[list[Event], None]:
        """Batches of the events past `after`. An empty one means that nothing has happened."""
        self._readers += 1
        watching = asyncio.create_task(_watch(session))
        try:
            position, was_behind = -RING - 1, False
            while not self._closed:
                behind = self._count - position
                if behind > len(self._ring):
                    events = await session.events(after) + self._unfinished(was_behind)
                    was_behind = True
                elif behind:
                    events = list(islice(self._ring, len(self._ring) - behind, None))
                    events = [event for event in events if not 0 < event.seq <= after]
                else:
                    if not await self._wait():
                        if not await session.events():  # raises if deleted by another process
                            return
                        yield []
                    continue
                position = self._count
                for start in range(0, len(events), BATCH):
                    batch = events[start : start + BATCH]
                    after = max(after, *(event.seq for event in batch))
                    yield batch
        finally:
            watching.cancel()
            self._readers -= 1
            if not self._readers:
                self._ring.clear()

    async def _wait(self) -> bool:
        self._changed.clear()
        try:
            async with asyncio.timeout(QUIET_SECONDS):
                return await self._changed.wait()
        except TimeoutError:
            return False

    def _unfinished(self, was_behind: bool) -> list[Event]:
        """`ReplyDiscarded`, then the text streamed so far."""
        events: list[Event] = []
        if self._thinking:
            events.append(ev.ThinkingDelta("".join(self._thinking)))
        if self._text:
            events.append(ev.TextDelta("".join(self._text)))
        if self._retry:
            reason, due = self._retry
            events.append(ev.ModelRetrying(reason, max(0.0, due - time.monotonic())))
        return [ev.ReplyDiscarded(), *events] if events or was_behind else []


async def _watch(session: Session[Any]) -> None:
    """A session takes in other processes' events only while it is followed."""
    while True:
        with contextlib.suppress(StoreError, SessionNotFound):
            async with contextlib.aclosing(session.follow(len(await session.events()))) as events:
                async for _ in events:
                    pass
        await asyncio.sleep(1)
