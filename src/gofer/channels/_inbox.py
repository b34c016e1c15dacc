"""Lets a platform be acknowledged in time, however long a message takes to be taken in.

Most messages are in their session's log within milliseconds. One that waits for a download, a
transcript or its turn is written to the store instead, and read from there after a crash.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from gofer import Runner
from gofer._secrets import mask
from gofer._util.records import Records
from gofer.channels._channel import Channel, IncomingMessage
from gofer.channels._platform import Download, Platform, until_stored
from gofer.channels._records import digest, user_of
from gofer.errors import StoreError

_PATIENCE = 1.5  # Slack and Discord allow 3 seconds
TakeIn = Callable[[Channel, IncomingMessage], Coroutine[Any, Any, None]]


class _Kept(Struct):
    channel: str
    user: str  # the session's, so that the record is erased with that user
    order: float
    message: dict[str, Any]  # the fields of an `IncomingMessage`, but for its files
    files: list[tuple[str, str, int, str]]  # name, media type, size and the platform's reference


class Inbox:
    def __init__(self, runner: Runner, take_in: TakeIn) -> None:
        self._records = Records(runner.store, f"channels.inbox.{runner.name}", _Kept)
        self._take_in = take_in
        self._tasks: set[asyncio.Task[None]] = set()

    async def receive(self, channel: Platform, message: IncomingMessage) -> None:
        """Return once the message is stored, in its session or here."""
        arrived, taking = time.time(), self._spawn(self._take_in(channel, message))
        await asyncio.wait([taking], timeout=_PATIENCE)
        if taking.done():
            return taking.result()
        key = digest(channel.name, message.chat, message.id)
        await self._records.put(key, _kept(channel, message, arrived))
        self._spawn(self._finish(key, channel, message, taking))
        return None

    async def resume(self, channel: Platform) -> None:
        """Take in what a stop or a crash left, in the order of its arrival."""
        records = await self._records.all()
        for key, kept in sorted(records.items(), key=lambda pair: pair[1].order):
            if kept.channel == channel.name:
                files = [channel._attachment(*file) for file in kept.files]
                message = IncomingMessage(**kept.message, files=files)
                taking = self._spawn(self._take_in(channel, message))
                self._spawn(self._finish(key, channel, message, taking))

    async def close(self) -> None:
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
