"""What the built-in channels share."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from gofer import credentials
from gofer._hints import missing_extra
from gofer._secrets import remember
from gofer.channels._contract import Channel
from gofer.errors import UsageError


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


def check_settings(channel: Channel, base_url: str) -> None:
    where = f"[channels.{channel.name}]"
    if urlsplit(base_url).scheme not in ("http", "https"):
        raise UsageError(f"{where}: base_url must begin with https:// or http://.")
    for entry in (*channel.users, *channel.chats, *channel.approvers):
        if str(entry).startswith(("@", "#")):
            raise UsageError(
                f'{where}: "{entry}" is a name, which can change hands. List the id: '
                "remove the name and write to the bot, and the log shows it."
            )
