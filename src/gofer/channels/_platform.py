"""What the built-in channels share."""

import asyncio
import logging
import re
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, convert
from msgspec.structs import asdict

from gofer import credentials
from gofer._secrets import remember
from gofer._util.hints import missing_extra
from gofer.channels._channel import Attachment, Channel, IncomingMessage
from gofer.channels._claim import describe
from gofer.channels._records import Bookmark
from gofer.errors import StoreError, UsageError

logger = logging.getLogger("gofer.channels")
_LONGEST_ID = 200


class Platform(Channel):
    """A channel whose files can be fetched again after a restart, so its messages can be kept."""

    _base_url: str = ""

    @abstractmethod
    async def _download(self, reference: str, media_type: str) -> bytes: ...

    def _attachment(self, name: str, media_type: str, size: int, reference: str) -> Attachment:
        name, media_type, reference = map(storable, (name, media_type, reference))
        read = Download(self, reference, media_type)
        return Attachment(name, media_type, read, convert(size, int))

    def _read(
        self, parse: Callable[..., IncomingMessage | None], *update: Any
    ) -> IncomingMessage | None:
        """The message in an update, if it has one that can be stored."""
        with self._skipping_unreadable():
            if message := parse(*update):
                convert(asdict(message) | {"files": ()}, IncomingMessage)  # checks the types
                for id in message.chat, message.thread, message.user, message.id:
                    if len(id) > _LONGEST_ID or not id.isprintable():
                        raise ValueError(f"{id!r:.80} is no id")
                return message
        return None

    @contextmanager
    def _skipping_unreadable(self) -> Iterator[None]:
        """One malformed update must not hold up the others, or cost the connection."""
        try:
            yield
        except Exception as error:
            logger.error("Cannot read an update from %s. %.300s", self.name, describe(error))


class Download(Struct, frozen=True):
    """The `read` of a platform's attachment."""

    platform: Platform
    reference: str
    media_type: str

    async def __call__(self) -> bytes:
        return await self.platform._download(self.reference, self.media_type)


class CatchingUp(Platform):
    """Its platform keeps nothing for a bot that is away, so the host tells it where to read on."""

    _bookmarks: Callable[[], Awaitable[list[Bookmark] | None]] | None = None


def storable(text: str) -> str:
    """Without lone surrogates, which JSON can carry and UTF-8 cannot."""
    return text.encode(errors="replace").decode()


async def until_stored(store: Callable[[], Awaitable[None]]) -> None:
    """For a message that its platform will never send again."""
    pause = 0.5
    while True:
        try:
            return await store()
        except StoreError as error:
            logger.warning("Cannot store a message yet: %s", error)
        await asyncio.sleep(pause)
        pause = min(pause * 2, 60)


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(missing_extra(name, f"The {name.title()} channel")) from error


async def find_token(channel: Channel, given: str | None, kind: str = "bot") -> str:
    name = f"{channel.name.replace('-', '_')}_{kind}_token"
    token = (given or await credentials.require(name)).strip()
    remember(token)
    if not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError(f"{name.upper()} holds a space or a strange character. Copy it again.")
    return token


def check_settings(channel: Channel, base_url: str, id_pattern: str) -> None:
    where = f"[channels.{channel.name}]"
    if not base_url:
        raise UsageError(
            f"{where}: there is no base_url. "
            f"If {type(channel).__name__} has its own __init__, call super().__init__() in it."
        )
    if urlsplit(base_url).scheme not in ("http", "https"):
        raise UsageError(f"{where}: base_url must begin with https:// or http://.")
    for entry in (*channel.users, *channel.chats, *channel.approvers):
        if not re.fullmatch(rf"\*|{id_pattern}", str(entry).strip()):
            raise UsageError(
                f'{where}: "{entry}" is no id. List the ids one by one, and no names. '
                "To learn an id, remove this and write to the bot: the log shows it."
            )
