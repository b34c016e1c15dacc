"""What the built-in channels share."""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from gofer import credentials
from gofer._secrets import remember
from gofer._util.hints import missing_extra
from gofer.channels._channel import Channel
from gofer.channels._records import Bookmark
from gofer.errors import UsageError


class CatchingUp(Channel):
    """Its platform keeps nothing for a bot that is away, so the host tells it where to read on."""

    _bookmarks: Callable[[], Awaitable[list[Bookmark] | None]] | None = None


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
    if urlsplit(base_url).scheme not in ("http", "https"):
        raise UsageError(f"{where}: base_url must begin with https:// or http://.")
    for entry in (*channel.users, *channel.chats, *channel.approvers):
        if not re.fullmatch(rf"\*|{id_pattern}", str(entry).strip()):
            raise UsageError(
                f'{where}: "{entry}" is no id. List the ids one by one, and no names. '
                "To learn an id, remove this and write to the bot: the log shows it."
            )
