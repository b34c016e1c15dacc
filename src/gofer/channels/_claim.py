"""One host's exclusive right to deliver a `Due`, and the sending that is done under it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from gofer import Media
from gofer._secrets import mask
from gofer.channels._channel import Channel, ChannelError, OutgoingMessage
from gofer.channels._records import Address, ChannelRecords, Due
from gofer.channels._split import split

T = TypeVar("T")
logger = logging.getLogger("gofer.channels")
MAX_FAILURES = 300  # about a day, with the pauses between them
_SEND_SECONDS = 180


class ClaimLost(Exception):
    """Another host has taken over."""


def describe(error: BaseException) -> str:
    """For the log. No traceback goes there, since a URL in it may hold a token."""
    return mask(
        str(error) if isinstance(error, ChannelError) else f"{type(error).__name__}: {error}"
    )


class Claim:
    def __init__(
        self, records: ChannelRecords, key: str, due: Due, channel: Channel, seconds: float
    ) -> None:
        self.records = records
        self.key = key
        self.due = due
        self.channel = channel
        self.address = Address.parse(due.address)
        self._owner = due.owner
        self._seconds = seconds
        self._saving = asyncio.Lock()

    async def change(self, decide: Callable[[Due], Due | None]) -> Due | None:
        def if_mine(due: Due | None) -> Due | None:
            if due is None or due.owner != self._owner:
                raise ClaimLost
            return decide(due)

        async with self._saving:
            due = await self.records.due.change(self.key, if_mine)
            self.due = due or self.due
            return due

    async def save(self, **changes: Any) -> None:
        """Store progress, and extend the claim."""
        changes = {"until": time.time() + self._seconds, **changes}
        await self.change(lambda due: replace(due, **changes))

    async def keep(self) -> None:
        while True:
            await asyncio.sleep(self._seconds / 3)
            await self.save()

    def message(self, text: str = "", **more: Any) -> OutgoingMessage:
        return OutgoingMessage(self.address.chat, text, self.address.thread, **more)

    def texts(self, text: str) -> list[OutgoingMessage]:
        text = mask(text).encode(errors="replace").decode()
        return [self.message(p) for p in split(text, self.channel.max_length, self.channel.fits)]

    def file(self, media: Media) -> list[OutgoingMessage]:
        if not media.data:
            return self.texts(media.url)
        if self.channel.has_files:
            return [self.message(file=media)]
        return self.texts(f"(This chat cannot take the file `{media.name}`.)")

    async def send(self, label: str, messages: list[OutgoingMessage]) -> str:
        """Send those that an earlier try with this label has not. Returns the last one's id.

        The caller saves that the last one is out.
        """
        id = None
        first = self.due.parts[1] if self.due.parts[0] == label else 0
        for index, message in enumerate(messages[first:], first):
            if index > first:
                await self.save(parts=(label, index), failures=0)
            id = await self._send(message)
        return id or ""

    async def _send(self, message: OutgoingMessage) -> str | None:
        try:
            return await self.patiently(lambda: self.channel.send(message))
        except ClaimLost:
            raise
        except Exception as error:
            if not _permanent(error) and self.due.failures < MAX_FAILURES:
                raise
            logger.error("Gave up on a message to %s: %s", self.address, describe(error))
            if message.file:
                notice = f"(The file `{message.file.name}` could not be sent: {describe(error)})"
                await self._send(self.texts(notice)[0])
            return None

    async def attempt(self, action: Callable[[], Awaitable[None]]) -> bool:
        """Edit or delete; False if the platform will never allow it."""
        try:
            await self.patiently(action)
        except ClaimLost:
            raise
        except Exception as error:
            if not _permanent(error) and self.due.failures < 3:
                raise
            logger.debug("Cannot change a message in %s: %s", self.address, describe(error))
            return False
        return True

    async def patiently(self, action: Callable[[], Awaitable[T]]) -> T:
        while True:
            if self.due.until - time.time() < self._seconds / 2:
                await self.save()  # this process was held up, and may have been replaced
            try:
                async with asyncio.timeout(_SEND_SECONDS):
                    return await action()
            except ChannelError as error:
                if not error.retry_after:
                    raise
                await asyncio.sleep(error.retry_after)


def _permanent(error: Exception) -> bool:
    return isinstance(error, ChannelError) and error.permanent
