"""Lets a platform be acknowledged in time, however long a message takes to be taken in.

Most messages are in their session's log within milliseconds. One that waits for a download, a
transcript or its turn is written to the store instead. If its host dies, another host takes it
from there, or the next one that starts.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from gofer import Runner
from gofer._secrets import mask
from gofer._util.records import Records
from gofer.channels._channel import Channel, IncomingMessage
from gofer.channels._platform import Download, Platform, until_stored
from gofer.channels._records import digest, user_of
from gofer.errors import StoreError

logger = logging.getLogger("gofer.channels")
_PATIENCE = 1.5  # Slack and Discord allow 3 seconds
_SWEEPS_PER_CLAIM = 15
TakeIn = Callable[[Channel, IncomingMessage], Coroutine[Any, Any, None]]


class _Kept(Struct):
    channel: str
    user: str  # the session's, so that the record is erased with that user
    order: float
    message: dict[str, Any]  # the fields of an `IncomingMessage`, but for its files
    files: list[tuple[str, str, int, str]]  # name, media type, size and the platform's reference
    until: float = 0.0  # the end of its host's claim, which a living host keeps extending


class MessageInbox:
    def __init__(
        self, runner: Runner, channels: Mapping[str, Channel], take_in: TakeIn, sweep_seconds: float
    ) -> None:
        self._records = Records(runner.store, f"channels.inbox.{runner.name}", _Kept)
        self._channels = channels
        self._take_in = take_in
        self._claim_seconds = sweep_seconds * _SWEEPS_PER_CLAIM
        self._mine: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def receive(self, channel: Platform, message: IncomingMessage) -> None:
        """Return once the message is stored, in its session or here."""
        arrived, taking = time.time(), self._spawn(self._take_in(channel, message))
        await asyncio.wait([taking], timeout=_PATIENCE)
        if taking.done():
            return taking.result()
        key = digest(channel.name, message.chat, message.id)
        await self._records.put(key, self._claimed(_kept(channel, message, arrived)))
        self._mine.add(key)
        self._spawn(self._finish(key, channel, message, taking))
        return None

    async def open(self) -> None:
        """Take in what a stop or a crash left, before any newer message, and then keep watch."""
        if any(isinstance(channel, Platform) for channel in self._channels.values()):
            await self._sweep(starting=True)
            self._spawn(self._keep_sweeping())

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(self._claim_seconds / 3)
            try:
                await self._sweep(starting=False)
            except StoreError as error:
                logger.warning("Cannot look for messages that wait in the inbox: %s", error)

    async def _sweep(self, *, starting: bool) -> None:
        """Extend this host's claims, and take over those that have run out, oldest first."""
        records = await self._records.all()
        for key, kept in sorted(records.items(), key=lambda pair: pair[1].order):
            if not isinstance(channel := self._channels.get(kept.channel), Platform):
                continue
            if key in self._mine:
                await self._records.swap(key, kept, self._claimed(kept))
            elif starting or kept.until < time.time():
                if await self._records.swap(key, kept, self._claimed(kept)):
                    self._resume(key, channel, kept)

    def _claimed(self, kept: _Kept) -> _Kept:
        return replace(kept, until=time.time() + self._claim_seconds)

    def _resume(self, key: str, channel: Platform, kept: _Kept) -> None:
        files = [channel._attachment(*file) for file in kept.files]
        message = IncomingMessage(**kept.message, files=files)
        self._mine.add(key)
        taking = self._spawn(self._take_in(channel, message))
        self._spawn(self._finish(key, channel, message, taking))

    async def close(self) -> None:
        self._mine.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _finish(
        self, key: str, channel: Platform, message: IncomingMessage, taking: asyncio.Task[None]
    ) -> None:
        try:
            await taking
        except StoreError:
            await until_stored(lambda: self._take_in(channel, message))
        await until_stored(lambda: self._records.put(key, None))
        self._mine.discard(key)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _kept(channel: Platform, message: IncomingMessage, arrived: float) -> _Kept:
    fields = {
        name: mask(value) if isinstance(value, str) else value
        for name, value in asdict(message).items()
        if name != "files"
    }
    files = [
        (file.name, file.media_type, file.size, file.read.reference)
        for file in message.files
        if isinstance(file.read, Download)
    ]
    return _Kept(channel.name, user_of(channel.name, message), arrived, fields, files)
