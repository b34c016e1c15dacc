"""Carries streamed text from workers to followers, over the store's broadcasts.

A piece names the position of the log at which it was said, so it is shown in its place or not
at all. Losing one costs nothing: the stored reply follows.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from gofer import Event, Extension, GoferError, Run, Session, Store
from gofer._session import state_of
from gofer.errors import SessionNotFound
from gofer.events import (
    KINDS,
    ModelReplied,
    ReplyDiscarded,
    RunEnded,
    RunStarted,
    TextDelta,
    ThinkingDelta,
)

logger = logging.getLogger("gofer")
_BATCH_SECONDS = 0.05
_PIECE = 60  # characters; as JSON escapes, with the longest id, this is within a broadcast's limit
_MOST_BYTES = 7000
_MOST_QUEUED = 10_000
_MOST_BATCHES = 1000


class DeltaSender(Extension):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._pieces: list[list[Any]] = []  # session, position, event type, text
        self._filled = asyncio.Event()

    async def start(self, run: Run) -> None:
        if _takes_over(run.state.events):  # followers still show what the last worker had begun
            self._queue(run.session_id, run.state.seq, ReplyDiscarded())

    @contextlib.asynccontextmanager
    async def watching(self, session: Session[Any]) -> AsyncIterator[None]:
        async def forward(position: int) -> None:
            async for event in events:
                position = event.seq or position
                if isinstance(event, TextDelta | ThinkingDelta | ReplyDiscarded):
                    self._queue(session.id, position, event)

        if not state_of(session).seq:
            raise SessionNotFound(f'The session "{session.id}" has been deleted.')
        async with contextlib.aclosing(session.follow(state_of(session).seq - 1)) as events:
            last = await anext(events)  # from here on, no delta is missed
            task = asyncio.create_task(forward(last.seq))
            try:
                yield
            finally:
                task.cancel()
                await asyncio.wait([task])

    def _queue(
        self, session: str, position: int, delta: TextDelta | ThinkingDelta | ReplyDiscarded
    ) -> None:
        text = "-" if isinstance(delta, ReplyDiscarded) else delta.text
        for start in range(0, len(text) if len(self._pieces) < _MOST_QUEUED else 0, _PIECE):
            self._pieces.append([session, position, delta.type, text[start : start + _PIECE]])
        self._filled.set()

    async def keep_sending(self) -> None:
        while await self._filled.wait():
            await asyncio.sleep(_BATCH_SECONDS)
            self._filled.clear()
            pieces, self._pieces = self._pieces, []
            with contextlib.suppress(GoferError):
                for batch in _batches(pieces):
                    await self._store.broadcast(batch)


def _takes_over(events: list[Event]) -> bool:
    """Whether the run before the last one has no end."""
    marks = (
        event
        for event in reversed(events)
        if isinstance(event, RunEnded) or (isinstance(event, RunStarted) and event.model)
    )
    next(marks)
    return isinstance(next(marks, None), RunStarted)


def _batches(pieces: list[list[Any]]) -> Iterator[bytes]:
    batch = b""
    for piece in pieces:
        line = json.dumps(piece).encode() + b"\n"
        if batch and len(batch) + len(line) > _MOST_BYTES:
            yield batch
            batch = b""
        batch += line
    if batch:
        yield batch


async def receive(store: Store, find: Callable[[str], Session[Any] | None]) -> None:
    """Show what workers stream to the followers of the sessions that `find` knows."""
    batches: asyncio.Queue[bytes] = asyncio.Queue(_MOST_BATCHES)

    def take(batch: bytes) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            batches.put_nowait(batch)

    async with asyncio.TaskGroup() as group:
        group.create_task(_keep_listening(store, take))
        while True:
            for line in (await batches.get()).splitlines():
                try:
                    id, position, kind, text = json.loads(line)
                    if session := find(id):
                        await _show(session, position, KINDS[kind](text))  # type: ignore[call-arg]
                except (GoferError, ValueError, TypeError, KeyError) as error:
                    logger.debug("A relayed piece of text was dropped: %s", error)


async def _keep_listening(store: Store, take: Callable[[bytes], object]) -> None:
    while True:
        try:
            return await store.listen(take)
        except GoferError as error:
            logger.debug("Not listening to workers for now: %s", error)
            await asyncio.sleep(1)


async def _show(session: Session[Any], position: int, delta: Any) -> None:
    if state_of(session).seq < position:
        await session.events(position)
    if not any(isinstance(e, ModelReplied | RunEnded) for e in state_of(session).events[position:]):
        session.emit(delta)
