"""Discord, through its gateway."""

import asyncio
import contextlib
import io
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import aiohttp
from msgspec.structs import replace
from yarl import URL

from gofer._util.http import connector, proxy_for
from gofer.channels import _quoting
from gofer.channels._channel import (
    ChannelError,
    Handler,
    IncomingMessage,
    OutgoingMessage,
)
from gofer.channels._claim import describe
from gofer.channels._platform import (
    CatchingUp,
    check_settings,
    find_token,
    needs_extra,
    until_stored,
)
from gofer.channels._records import Bookmark

with needs_extra("discord"):
    import discord
    from discord.gateway import DiscordWebSocket
    from discord.http import Route

    from gofer.channels import _discord_content

__all__ = ["Discord"]

logger = logging.getLogger("gofer.channels")
_API, _GATEWAY = Route.BASE, DiscordWebSocket.DEFAULT_GATEWAY
_MOST_MISSED, _OLDEST_MISSED = 500, timedelta(days=1)
_PRESS_SECONDS = 2.2  # of the 3 after which a press without a response is void
_REFUSED_PAUSE = 3600.0  # Discord resets the token at 1,000 attempts to identify in a day
_REFUSALS = (4004, 4010, 4011, 4012, 4013)  # the close codes that forbid reconnecting
_UNWRITTEN = (discord.MessageType.thread_starter_message, discord.MessageType.poll_result)
_NO_TEXT = (
    "this message: Discord withholds its content. "
    "Mention me rather than my role, or turn on the Message Content intent"
)
_NO_INTENT = (
    'groups = "always" needs the Message Content intent. Turn it on in the developer portal.'
)
discord.VoiceClient.warn_nacl = discord.VoiceClient.warn_dave = False


class Discord(CatchingUp):
    """A Discord bot, as in `Discord(users=[123456789012345678])`.

    The token is the credential `discord_bot_token`, unless it is given.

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
        self._granted = False  # the Message Content intent is on
        self._refused = False  # the gateway has just refused that intent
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
        if self.groups == "always" and not _may_read_content(client.application_flags):
            raise ChannelError(_NO_INTENT)
        return f"signed in as {client.user}"

    async def _signed_in(self) -> discord.Client:
        async with self._signing_in:
            if self._client and not self._client.is_closed():
                return self._client
            client = await self._new_client()
            # Settled before anyone uses the client, since a change of intents needs a new one.
            self._granted = _may_read_content(client.application_flags)
            if client.intents.message_content != self._granted:
                await client.close()
                client = await self._new_client()
            self._client = client
            return client

    async def _new_client(self) -> discord.Client:
        Route.BASE = self._base_url
        client = discord.Client(
            # Direct messages and mentions come with their text without the privileged intent.
            intents=discord.Intents(guilds=True, messages=True, message_content=self._granted),
            allowed_mentions=discord.AllowedMentions.none(),
            max_messages=None,
            connector=connector(),
            proxy=proxy_for(self._base_url),
        )
        self._skip_unparsable(client)
        try:
            await client.login(self._token)
            own = self._base_url != _API
            gateway = URL((await client.http.get_bot_gateway())[1]) if own else _GATEWAY
        except BaseException:
            await client.close()
            raise
        DiscordWebSocket.DEFAULT_GATEWAY = gateway
        return client

    def _skip_unparsable(self, client: Any) -> None:
        """Or discord.py drops the connection, or the rest of a history, over one message.

        It has no public way to do this. A version that lacks these names is left as it is.
        """
        skipping = self._skipping_unreadable()
        with contextlib.suppress(AttributeError, KeyError):
            state = client._connection
            state.create_message = skipping(state.create_message)
            for event in "MESSAGE_CREATE", "MESSAGE_UPDATE", "INTERACTION_CREATE":
                state.parsers[event] = skipping(state.parsers[event])

    async def _ready_to_connect(self) -> discord.Client:
        """A client that asks for the Message Content intent only if the application has it.

        The application's flags tell, whereas asking the gateway would use up an attempt.
        """
        with _translated():
            client = await self._signed_in()
            self._granted = _may_read_content((await client.application_info()).flags)
            if self.groups == "always" and not self._granted:
                raise ChannelError(_NO_INTENT)
            refused, self._refused = self._refused, False
            if refused and self._granted:
                raise ChannelError(_NO_INTENT, retry_after=_REFUSED_PAUSE)
            if client.intents.message_content != self._granted:
                await client.close()
            return await self._signed_in()

    async def start(self, handler: Handler) -> None:
        client, catching_up = await self._ready_to_connect(), asyncio.Lock()

        async def take(message: IncomingMessage | None) -> None:
            if message:
                await until_stored(partial(handler, message))

        @client.event
        async def on_connect() -> None:  # not after a resume, which loses nothing
            async with catching_up:
                for mark in (self._bookmarks and await self._bookmarks()) or ():
                    where = {"chat": mark.chat, "thread": mark.thread, "group": mark.group}
                    for message in await self._missed(mark):
                        await take(self._read(self._incoming, message, client, where))

        async def take_in_turn(message: IncomingMessage | None) -> None:
            async with catching_up:
                pass
            await take(message)

        @client.event
        async def on_message(message: discord.Message) -> None:
            await take_in_turn(self._read(self._incoming, message, client, {}))

        @client.event
        async def on_raw_message_edit(edit: discord.RawMessageUpdateEvent) -> None:
            incoming = self._read(self._incoming, edit.message, client, {})
            await take_in_turn(self._read(_as_edit, incoming, edit.message))

        @client.event
        async def on_interaction(press: discord.Interaction) -> None:
            if press.type is discord.InteractionType.component:
                await _acknowledge(press, asyncio.create_task(take(self._read(_pressed, press))))

        with _translated():
            try:
                await client.connect()  # it resumes a dropped connection by itself
            except discord.PrivilegedIntentsRequired:
                self._refused = True
                raise
        raise ChannelError("Discord closed the connection.")

    def _incoming(
        self, message: discord.Message, client: discord.Client, where: dict[str, Any]
    ) -> IncomingMessage | None:
        """A message from a chat's history does not say `where` that is."""
        if message.author.bot or message.is_system() or message.type in _UNWRITTEN:
            return None
        me = client.user.id if client.user else 0
        # A bot that was invited with permissions has a role of its name, which people pick too.
        roles = [guild.self_role.id for guild in client.guilds if guild.self_role]
        own_names = "|".join([f"<@!?{me}>", *(f"<@&{role}>" for role in roles)])
        by_name = any(user.id == me for user in message.mentions)
        withheld = not (message.content or by_name or self._granted) and message.guild
        message.content, mentions = re.subn(own_names, "", message.content)
        text, files = _discord_content.text_of(message).strip(), _discord_content.files_of(message)
        unreadable = _NO_TEXT if withheld else "" if mentions else "this kind of message"
        quote, quoted_files = _replied_to(message, me)
        return IncomingMessage(
            **_where(message.channel, message.author, message.guild) | where,
            text=_quoting.paragraphs(quote, text),
            id=str(message.id),
            mentioned=by_name
            or bool(mentions)
            or any(r.id in roles for r in message.role_mentions),
            files=[
                self._attachment(file.filename, file.content_type or "", file.size, file.url)
                for file in (*quoted_files, *files)
            ],
            sent=message.created_at.timestamp(),
            unquoted=text,
            unreadable="" if text or files else unreadable,
        )

    async def _download(self, reference: str, media_type: str) -> bytes:
        with _translated():
            return await (await self._signed_in()).http.get_from_cdn(reference)

    async def thread_start(self, chat: str, thread: str) -> tuple[str, str] | None:
        with _translated():
            # A thread has the id of its first message, which lies in the channel or, in a forum,
            # in the thread itself. A thread may also have none.
            for place in (await self._place(chat, ""), await self._place(chat, thread)):
                with contextlib.suppress(discord.HTTPException):
                    first = await place.fetch_message(int(thread))
                    return first.author.display_name, _quotable(first)
        return None

    async def _missed(self, mark: Bookmark) -> list[discord.Message]:
        oldest = discord.utils.time_snowflake(datetime.now(UTC) - _OLDEST_MISSED)
        after = discord.Object(max(int(mark.id), oldest))
        missed = []
        try:
            with _translated():
                place = await self._place(mark.chat, mark.thread)
                async for message in place.history(limit=_MOST_MISSED, after=after):
                    if message:  # None stands for one that could not be parsed
                        missed.append(message)
        except Exception as error:  # the other chats can still be read
            where = f"{self.name}:{mark.chat}"
            logger.warning("Cannot read what was missed in %s. %s", where, describe(error))
        return missed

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


def _may_read_content(flags: discord.ApplicationFlags) -> bool:
    return flags.gateway_message_content or flags.gateway_message_content_limited


def _pressed(press: Any) -> IncomingMessage:
    where = _where(press.channel, press.user, press.guild_id)
    return IncomingMessage(**where, text=press.data["custom_id"], id=str(press.id), mentioned=True)


async def _acknowledge(press: discord.Interaction, taking: asyncio.Task[None]) -> None:
    """Respond once the press is stored, or at the last moment: Discord never sends it again."""
    await asyncio.wait([taking], timeout=_PRESS_SECONDS)
    with contextlib.suppress(discord.HTTPException):
        await press.response.defer()
    await taking


def _where(place: Any, user: discord.abc.User, guild: object) -> dict[str, Any]:
    parent = place.parent_id if isinstance(place, discord.Thread) else None
    return {
        "chat": str(parent or place.id),
        "thread": str(place.id) if parent else "",
        "group": guild is not None or not isinstance(place, discord.DMChannel),
        "user": str(user.id),
        "user_name": user.display_name,
    }


def _replied_to(message: discord.Message, me: int) -> tuple[str, list[discord.Attachment]]:
    if message.type is not discord.MessageType.reply or not message.reference:
        return "", []
    if not isinstance(above := message.reference.resolved, discord.Message):
        return _quoting.replied_to("a message that is deleted or cannot be read", ""), []
    author = "your message" if above.author.id == me else above.author.display_name
    return _quoting.replied_to(author, _quotable(above)), _discord_content.files_of(above)


def _quotable(message: discord.Message) -> str:
    if (text := _discord_content.text_of(message)) or message.attachments:
        return text
    return "(Discord withholds its text from a bot without the Message Content intent.)"


def _as_edit(incoming: IncomingMessage | None, message: discord.Message) -> IncomingMessage | None:
    """Discord also calls it an update when a message is pinned, or a link gets its preview."""
    at = message.edited_at
    if not (incoming and at and datetime.now(UTC) - at < timedelta(minutes=5)):
        return None
    id, text = str(discord.utils.time_snowflake(at)), _quoting.edited(incoming.text)
    return replace(incoming, id=id, text=text, unquoted=None, sent=at.timestamp())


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
    except discord.ConnectionClosed as error:
        pause = _REFUSED_PAUSE if error.code in _REFUSALS else None
        raise ChannelError(f"Discord: {error}", retry_after=pause) from None
    except discord.HTTPException as error:
        permanent = error.status in (400, 403, 404, 413)
        raise ChannelError(f"Discord: {str(error)[:300]}", permanent=permanent) from None
    except (discord.DiscordException, aiohttp.ClientError, OSError) as error:
        raise ChannelError(f"Discord: {str(error) or type(error).__name__}") from None
