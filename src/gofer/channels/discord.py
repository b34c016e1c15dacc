"""Discord, through its gateway."""

import asyncio
import contextlib
import io
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import aiohttp
from yarl import URL

from gofer._util.http import connector, proxy_for
from gofer.channels._channel import (
    Attachment,
    ChannelError,
    Handler,
    IncomingMessage,
    OutgoingMessage,
)
from gofer.channels._platform import CatchingUp, check_settings, find_token, needs_extra
from gofer.channels._records import Bookmark
from gofer.errors import StoreError

with needs_extra("discord"):
    import discord
    from discord.gateway import DiscordWebSocket
    from discord.http import Route

__all__ = ["Discord"]

logger = logging.getLogger("gofer.channels")
_API, _GATEWAY = Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY
_MOST_MISSED, _OLDEST_MISSED = 500, timedelta(days=1)
_NO_INTENT = (
    'groups = "always" needs the Message Content intent. Turn it on in the developer portal.'
)
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


class Discord(CatchingUp):
    """The token is the credential `discord_bot_token`, unless it is given.

    discord.py keeps its addresses in globals, so `base_url` holds for the whole process.
    """

    name = "discord"
    max_length = 2000
    has_buttons = has_files = True

    def __init__(self, token: str | None = None, base_url: str = _API, **options: Any) -> None:
        super().__init__(**options)
        self._token = token or ""
        self._base_url = base_url.rstrip("/")
        self._client: discord.Client | None = None
        self._signing_in = asyncio.Lock()

    async def open(self) -> None:
        check_settings(self, self._base_url, "[0-9]+")
        self._token = await find_token(self, self._token)

    async def stop(self) -> None:
        if self._client:
            await self._client.close()

    async def check(self) -> str:
        with _translated():
            client = await self._signed_in()
        flags = client.application_flags
        granted = flags.gateway_message_content or flags.gateway_message_content_limited
        if self.groups == "always" and not granted:
            raise ChannelError(_NO_INTENT)
        return f"signed in as {client.user}"

    async def _signed_in(self) -> discord.Client:
        async with self._signing_in:
            if self._client and not self._client.is_closed():
                return self._client
            Route.BASE = self._base_url
            # Direct messages and mentions come with their text without the privileged intent.
            content = self.groups == "always"
            client = discord.Client(
                intents=discord.Intents(guilds=True, messages=True, message_content=content),
                allowed_mentions=discord.AllowedMentions.none(),
                max_messages=None,
                connector=connector(),
                proxy=proxy_for(self._base_url),
            )
            try:
                await client.login(self._token)
                own = self._base_url != _API
                gateway = URL((await client.http.get_bot_gateway())[1]) if own else _GATEWAY
            except BaseException:
                await client.close()
                raise
            DiscordWebSocket.DEFAULT_GATEWAY, self._client = gateway, client
            return client

    async def start(self, handler: Handler) -> None:
        with _translated():
            client = await self._signed_in()
        me, catching_up = client.user.id if client.user else 0, asyncio.Lock()

        async def take(message: discord.Message, **where: Any) -> None:
            if not (message.author.bot or message.is_system()):
                await _until_stored(handler, _incoming(message, me, where))

        async def in_turn() -> None:
            async with catching_up:
                pass

        @client.event
        async def on_connect() -> None:  # not after a resume, which loses nothing
            async with catching_up:
                for mark in (self._bookmarks and await self._bookmarks()) or ():
                    for message in await self._missed(mark):
                        await take(message, chat=mark.chat, thread=mark.thread, group=mark.group)

        @client.event
        async def on_message(message: discord.Message) -> None:
            await in_turn()
            await take(message)

        @client.event
        async def on_interaction(press: discord.Interaction) -> None:
            if press.type is discord.InteractionType.component and press.channel and press.data:
                where = _where(press.channel, press.user, press.guild_id)
                text, id = str(press.data.get("custom_id")), str(press.id)
                await in_turn()
                await _until_stored(
                    handler, IncomingMessage(**where, text=text, id=id, mentioned=True)
                )
                with contextlib.suppress(discord.HTTPException):  # too late after 3 seconds
                    await press.response.defer()

        with _translated():
            await client.connect()  # it resumes a dropped connection by itself
        raise ChannelError("Discord closed the connection.")

    async def _missed(self, mark: Bookmark) -> list[discord.Message]:
        oldest = discord.utils.time_snowflake(datetime.now(UTC) - _OLDEST_MISSED)
        after = discord.Object(max(int(mark.id), oldest))
        try:
            with _translated():
                place = await self._place(mark.chat, mark.thread)
                return [message async for message in place.history(limit=_MOST_MISSED, after=after)]
        except ChannelError as error:
            logger.warning("Cannot read what was missed in %s:%s. %s", self.name, mark.chat, error)
            return []

    async def _place(self, chat: str, thread: str) -> discord.PartialMessageable:
        if not (thread or chat).isdecimal():
            raise ChannelError(f'"{thread or chat}" is not a Discord id.', permanent=True)
        return (await self._signed_in()).get_partial_messageable(int(thread or chat))

    async def send(self, message: OutgoingMessage) -> str:
        with _translated():
            place = await self._place(message.chat, message.thread)
            if file := message.file:
                sent = await place.send(file=discord.File(io.BytesIO(file.data), file.name))
            else:
                # An embed would fetch whatever address the model wrote.
                sent = await place.send(message.text, view=_view(message), suppress_embeds=True)
        return str(sent.id)

    async def edit(self, id: str, message: OutgoingMessage) -> None:
        with _translated():
            place = await self._place(message.chat, message.thread)
            await place.get_partial_message(int(id)).edit(content=message.text, view=_view(message))

    async def delete(self, id: str, chat: str, thread: str = "") -> None:
        with _translated():
            await (await self._place(chat, thread)).get_partial_message(int(id)).delete()

    async def typing(self, chat: str, thread: str, message: str) -> None:
        while True:
            await (await self._place(chat, thread)).typing()
            await asyncio.sleep(8)

    def edit_pause(self, chat: str, streams: int) -> float:
        return max(1.2, streams / 30)  # the limits: 5 in 5 seconds in a channel, 50 a second in all

    def fits(self, text: str) -> bool:
        return len(text.encode("utf-16-le")) <= 2 * self.max_length


async def _until_stored(handler: Handler, message: IncomingMessage) -> None:
    """Discord takes no acknowledgement, and never sends a message again."""
    pause = 0.5
    while True:
        try:
            return await handler(message)
        except StoreError as error:
            logger.warning("Cannot store a message from Discord yet: %s", error)
        await asyncio.sleep(pause)
        pause = min(pause * 2, 60)


def _where(place: Any, user: discord.abc.User, guild: object) -> dict[str, Any]:
    parent = place.parent_id if isinstance(place, discord.Thread) else None
    return {
        "chat": str(parent or place.id),
        "thread": str(place.id) if parent else "",
        "group": guild is not None or not isinstance(place, discord.DMChannel),
        "user": str(user.id),
        "user_name": user.display_name,
    }


def _incoming(message: discord.Message, me: int, where: dict[str, Any]) -> IncomingMessage:
    """A message from a chat's history does not say `where` that is."""
    return IncomingMessage(
        **_where(message.channel, message.author, message.guild) | where,
        text=re.sub(rf"<@!?{me}>", "", message.content).strip(),
        id=str(message.id),
        mentioned=any(user.id == me for user in message.mentions),
        files=[
            Attachment(f.filename, f.content_type or "", f.read, f.size)
            for f in message.attachments
        ],
    )


def _view(message: OutgoingMessage) -> discord.ui.View:
    view = discord.ui.View(timeout=None)
    for label, command in message.buttons.items():
        view.add_item(discord.ui.Button(label=label, custom_id=command))
    view.stop()  # or the library would keep it for good; presses arrive all the same
    return view


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except discord.LoginFailure:
        raise ChannelError("Discord refuses the token. Reset it in the developer portal.") from None
    except discord.PrivilegedIntentsRequired:
        raise ChannelError(_NO_INTENT) from None
    except discord.HTTPException as error:
        permanent = error.status in (400, 403, 404, 413)
        raise ChannelError(f"Discord: {str(error)[:300]}", permanent=permanent) from None
    except (discord.DiscordException, aiohttp.ClientError, OSError) as error:
        raise ChannelError(f"Discord: {str(error) or type(error).__name__}") from None
