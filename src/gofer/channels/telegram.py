"""Telegram, by long polling."""

import asyncio
import contextlib
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import aiohttp
from msgspec.structs import replace

from gofer._secrets import remember
from gofer._util.http import connector, proxy_for
from gofer.channels import _quoting, _telegram_content
from gofer.channels._channel import (
    Attachment,
    ChannelError,
    Handler,
    IncomingMessage,
    OutgoingMessage,
)
from gofer.channels._platform import Platform, check_settings, find_token, needs_extra
from gofer.errors import UsageError

with needs_extra("telegram"):
    from aiogram import Bot, exceptions, types
    from aiogram.client.session.aiohttp import AiohttpSession
    from aiogram.client.telegram import TelegramAPIServer
    from aiogram.methods import GetUpdates
    from telegramify_markdown import convert, utf16_len

__all__ = ["Telegram"]

Json = dict[str, Any]
_POLL_SECONDS = 25
_ALBUM_SECONDS = 1.0  # the longest gap between the parts of an album
_MOST_ENTITIES = 100  # Telegram drops the formatting after these
_HANDLE = re.compile(r"(?<![A-Za-z0-9_])@[A-Za-z0-9_]{2,}")
_DEEPLY_NESTED = re.compile(r"^(?:[ \t]*(?:>|[-*+][ \t]|[0-9]+[.)][ \t])){50}", re.M)
_NOT_THE_API = "Telegram's reply is not the Bot API's. Is it down?"
_MENU = {"new": "Start a new conversation", "stop": "Stop the work", "status": "What is going on"}
_MENU |= {"model": "Change the model", "compact": "Shorten the conversation"}


class Telegram(Platform):
    """A Telegram bot, as in `Telegram(users=[123456789])`.

    The token is the credential `telegram_bot_token`, unless it is given.
    """

    name = "telegram"
    max_length = 4096
    has_buttons = has_files = True

    def __init__(
        self, token: str | None = None, base_url: str = "https://api.telegram.org", **options: Any
    ) -> None:
        super().__init__(**options)
        self._token = token
        self._base_url = base_url
        self._offset: int | None = None

    async def open(self) -> None:
        check_settings(self, self._base_url, r"-?[0-9]+")
        token = await find_token(self, self._token)
        if not re.fullmatch(r"\d+:[\w-]+", token):
            raise UsageError(f"The token of {self.name} must look like 123:ABC. See @BotFather.")
        remember(token.partition(":")[2])  # a URL may spell the colon another way
        self._bot = Bot(token, _Session(api=TelegramAPIServer.from_base(self._base_url)))

    async def stop(self) -> None:
        await self._bot.session.close()

    async def check(self) -> str:
        with _translated():
            me, hook = await self._bot.get_me(), await self._bot.get_webhook_info()
        if hook.url:
            raise ChannelError("The bot has a webhook, which blocks polling. Call deleteWebhook.")
        if self.groups == "always" and not me.can_read_all_group_messages:
            raise ChannelError('groups = "always" needs privacy off: /setprivacy at @BotFather.')
        return f"signed in as @{me.username}"

    async def start(self, handler: Handler) -> None:
        with _translated():
            me = await self._bot.get_me()
        with contextlib.suppress(exceptions.AiogramError):
            if not await self._bot.get_my_commands():
                menu = [types.BotCommand(command=c, description=d) for c, d in _MENU.items()]
                await self._bot.set_my_commands(menu)
        while True:
            updates = await self._next_updates()
            taken = [self._take(batch, me, handler) for batch in _albums_together(updates)]
            for outcome in await asyncio.gather(*taken, return_exceptions=True):
                if outcome:
                    raise outcome
            # The next poll acknowledges them. After a quiet week, ids begin anew at random.
            self._offset = updates[-1]["update_id"] + 1 if updates else None

    async def _next_updates(self) -> list[Json]:
        """Each part of an album is an update of its own, so ask again until no more come."""
        updates = new = await self._poll(_POLL_SECONDS)
        while any(map(_album_of, new)):
            await asyncio.sleep(_ALBUM_SECONDS)
            known = {update["update_id"] for update in updates}
            new = [update for update in await self._poll(0) if update["update_id"] not in known]
            updates = [*updates, *new]
        return updates

    async def _poll(self, seconds: int) -> list[Json]:
        kinds = ["message", "edited_message", "callback_query"]
        poll = _GetRawUpdates(offset=self._offset, timeout=seconds, allowed_updates=kinds)
        with _translated():
            updates = cast(list[Json] | None, await self._bot(poll, request_timeout=seconds + 15))
        # The next poll discards every update up to the last id, so a wrong one must not pass.
        ids = [update.get("update_id") for update in updates or ()]
        if updates is None or not all(isinstance(id, int) and id < 2**53 for id in ids):
            raise ChannelError(_NOT_THE_API)
        return updates

    async def _take(self, updates: list[Json], me: types.User, handler: Handler) -> None:
        """Take one update, or those of one album."""
        if incoming := self._read(self._incoming, updates, me):
            await handler(incoming)
        if press := updates[0].get("callback_query"):
            with contextlib.suppress(Exception):  # it is malformed, or too late after a restart
                await self._bot.answer_callback_query(press["id"])

    def _incoming(self, updates: list[Json], me: types.User) -> IncomingMessage | None:
        if press := updates[0].get("callback_query"):
            where = _where(press["message"], press["from"])
            return IncomingMessage(
                **where, text=press.get("data", ""), id=press["id"], mentioned=True
            )
        if edited := updates[0].get("edited_message"):
            # A live location is edited every few seconds.
            incoming = None if "location" in edited else self._written([edited], me)
            return incoming and replace(
                incoming,
                text=_quoting.edited(incoming.text),
                unquoted=None,
                id=f"{incoming.id}.{edited['edit_date']}",
                sent=edited["edit_date"],
            )
        messages = [update["message"] for update in updates if "message" in update]
        return self._written(messages, me) if messages else None

    def _written(self, messages: list[Json], me: types.User) -> IncomingMessage | None:
        first = messages[0]
        sender = first.get("sender_chat") or first["from"]  # an anonymous admin writes as the chat
        if sender.get("is_bot") or first.get("is_automatic_forward"):
            return None
        if _telegram_content.is_notice(first):
            return None
        parts = [_telegram_content.read(message) for message in messages]
        quoted = _telegram_content.read_quoted(first, me.id)
        text = _quoting.paragraphs(*dict.fromkeys(part.text for part in parts))
        own_name = rf"(?i)^(/\w+)@{me.username}\b|(?<!\w)@{me.username}\b"
        text, mentions = re.subn(own_name, r"\1", text)
        replied = first.get("reply_to_message", {}).get("from", {}).get("id") == me.id
        return IncomingMessage(
            **_where(first, sender),
            text=_quoting.paragraphs(quoted.text, text.strip()),
            id=f"{me.id}.{first['message_id']}",  # a new bot counts from 1 again
            mentioned=bool(mentions or replied),
            files=[self._file(file) for part in (quoted, *parts) for file in part.files],
            sent=first["date"],
            unquoted=text.strip(),
            unreadable=next((part.unreadable for part in parts if part.unreadable), ""),
        )

    def _file(self, file: Json) -> Attachment:
        name = file.get("file_name") or file["mime_type"].replace("/", ".")
        return self._attachment(name, file["mime_type"], file.get("file_size", 0), file["file_id"])

    async def _download(self, reference: str, media_type: str) -> bytes:
        with _translated():
            content = await self._bot.download(reference, timeout=100)
        return content.read() if content else b""

    async def send(self, message: OutgoingMessage) -> str:
        where: dict[str, Any] = {"chat_id": message.chat, **_topic(message.thread)}
        with _translated():
            if file := message.file:
                upload = types.BufferedInputFile(file.data, file.name)
                if file.media_type in ("image/jpeg", "image/png"):
                    with contextlib.suppress(exceptions.TelegramBadRequest):  # too large or narrow
                        return str((await self._bot.send_photo(photo=upload, **where)).message_id)
                sent = await self._bot.send_document(document=upload, **where)
            else:
                sent = await _write(partial(self._bot.send_message, **where), message)
        return str(sent.message_id)

    async def edit(self, id: str, message: OutgoingMessage) -> None:
        edit = partial(self._bot.edit_message_text, chat_id=message.chat, message_id=int(id))
        with _translated():
            await _write(edit, message)

    async def delete(self, id: str, chat: str, thread: str = "") -> None:
        with _translated():
            await self._bot.delete_message(chat, int(id))

    async def typing(self, chat: str, thread: str, message: str) -> None:
        while True:
            await self._bot.send_chat_action(chat, "typing", **_topic(thread))
            await asyncio.sleep(4.5)

    def edit_pause(self, chat: str, streams: int) -> float:
        # The limits: 1 a second in a chat, 20 a minute in a group, 30 a second in all.
        return max(3.5 if chat.startswith("-") else 1.1, streams / 20)

    def fits(self, text: str) -> bool:
        rendered = _render(text)
        longest = max(utf16_len(rendered["text"]), utf16_len(_plain(text)))
        return longest <= self.max_length and len(rendered["entities"]) <= _MOST_ENTITIES


class _GetRawUpdates(GetUpdates):
    """aiogram's types refuse new kinds of message, and take exponential time over nested ones."""

    __returning__ = list[Json]


class _Session(AiohttpSession):
    async def create_session(self) -> aiohttp.ClientSession:
        # aiogram's own ignores the environment's proxy and certificates.
        if self._session is None or self._session.closed:
            self._session = aiohttp.ClientSession(
                connector=connector(), proxy=proxy_for(self.api.base)
            )
        return self._session


def _album_of(update: Json) -> tuple[int, str] | None:
    match update:
        case {"message": {"chat": {"id": int(chat)}, "media_group_id": str(album)}}:
            return chat, album
    return None


def _albums_together(updates: list[Json]) -> list[list[Json]]:
    batches: dict[object, list[Json]] = {}
    for update in updates:
        batches.setdefault(_album_of(update) or update["update_id"], []).append(update)
    return list(batches.values())


def _where(message: Json, sender: Json) -> Json:
    return {
        "chat": str(message["chat"]["id"]),
        "thread": f"{message['message_thread_id']:d}" if message.get("is_topic_message") else "",
        "group": message["chat"]["type"] != "private",
        "user": str(sender["id"]),
        "user_name": _telegram_content.name_of(sender),
    }


def _topic(thread: str) -> dict[str, Any]:
    return {"message_thread_id": int(thread)} if thread else {}


def _render(markdown: str) -> dict[str, Any]:
    if _DEEPLY_NESTED.search(markdown):  # the converter would take seconds
        return {"text": _plain(markdown), "entities": []}
    # The converter drops what looks like HTML, and takes a shell's `a || b || c` for a spoiler.
    text, found = convert(re.sub(r"<(?!https?://)", "\ue000", markdown).replace("||", "\ue001" * 2))
    text = text.replace("\ue000", "<").replace("\ue001", "|")
    if not text.strip():
        return {"text": _plain(markdown), "entities": []}
    entities = [e.to_dict() for e in found if not (e.url or "").lower().startswith("tg:")]
    code = [range(e.offset, e.offset + e.length) for e in found if e.type in ("code", "pre")]
    for handle in _HANDLE.finditer(text):  # as code, a name pings nobody and can still be copied
        offset = utf16_len(text[: handle.start()])
        if not any(offset in span for span in code):
            entities.append({"type": "code", "offset": offset, "length": len(handle[0])})
    return {"text": text, "entities": entities}


def _plain(text: str) -> str:
    return _HANDLE.sub(lambda handle: f"@\u2060{handle[0][1:]}", text)


async def _write(method: Any, message: OutgoingMessage) -> Any:
    row = [types.InlineKeyboardButton(text=k, callback_data=v) for k, v in message.buttons.items()]
    options = {
        "reply_markup": types.InlineKeyboardMarkup(inline_keyboard=[row]) if row else None,
        # A preview would fetch whatever address the model wrote, with whatever it put there.
        "link_preview_options": types.LinkPreviewOptions(is_disabled=True),
    }
    for content in (_render(message.text), {"text": _plain(message.text)}):
        try:
            return await method(**content, **options)
        except exceptions.TelegramBadRequest as error:
            if "not modified" in error.message:
                return None
            if not content.get("entities"):
                raise
    return None


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except exceptions.TelegramRetryAfter as error:
        raise ChannelError("Telegram asks to slow down.", retry_after=error.retry_after) from None
    except (exceptions.TelegramUnauthorizedError, exceptions.TelegramNotFound):
        raise ChannelError(
            "Telegram refuses the token. Get the right one from @BotFather."
        ) from None
    except exceptions.TelegramAPIError as error:
        permanent = type(error) in (
            exceptions.TelegramBadRequest,
            exceptions.TelegramForbiddenError,
            exceptions.TelegramEntityTooLarge,
            exceptions.TelegramMigrateToChat,
        )
        raise ChannelError(f"Telegram: {error.message}", permanent=permanent) from None
    except exceptions.ClientDecodeError:
        raise ChannelError(_NOT_THE_API) from None
    except aiohttp.ClientError as error:
        raise ChannelError(f"Telegram: {error}") from None
