"""Slack, in Socket Mode."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from gofer._util import http
from gofer.channels import _mrkdwn, _quoting, _slack_content
from gofer.channels._channel import (
    Attachment,
    ChannelError,
    Handler,
    IncomingMessage,
    OutgoingMessage,
)
from gofer.channels._platform import Platform, check_settings, find_token, needs_extra
from gofer.errors import StoreError, UsageError

with needs_extra("slack"):
    from slack_sdk.errors import SlackApiError, SlackClientError
    from slack_sdk.socket_mode.aiohttp import SocketModeClient
    from slack_sdk.socket_mode.request import SocketModeRequest
    from slack_sdk.web.async_client import AsyncWebClient

__all__ = ["Slack"]

logger = logging.getLogger("gofer.channels")
_SCOPES = "app_mentions:read chat:write files:read files:write im:history reactions:write"
# For public channels, private channels and group messages.
_HISTORY_SCOPES = "channels:history groups:history mpim:history"
_FROM_PEOPLE = (None, "file_share", "thread_broadcast", "reply_broadcast", "me_message")
_BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_PASSING = "internal_error fatal_error service_unavailable request_timeout team_added_to_org"


class Slack(Platform):
    """A Slack app, as in `Slack(users=["U0123456"])`.

    The tokens are the credentials `slack_bot_token` and `slack_app_token`, unless they are given.
    """

    name = "slack"
    max_length = 3000  # of a section block
    has_buttons = has_files = True

    def __init__(
        self,
        token: str | None = None,
        app_token: str | None = None,
        base_url: str = "https://slack.com/api/",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._token = token
        self._app_token = app_token or ""
        self._base_url = base_url
        self._scopes = set(_HISTORY_SCOPES.split())  # until Slack has said which it grants

    async def open(self) -> None:
        check_settings(self, self._base_url, "[A-Z][A-Z0-9]+")
        token = await find_token(self, self._token)
        self._app_token = await find_token(self, self._app_token, "app")
        if token.startswith("xapp-") or not self._app_token.startswith("xapp-"):
            raise UsageError("Slack's bot token begins with xoxb-, and its app token with xapp-.")
        # The library would post again after a lost reply; the host decides on retries.
        self._web = AsyncWebClient(
            token, self._base_url, ssl=http.certificates(), retry_handlers=[]
        )
        self._web.session, self._web.proxy = await http.client(), http.proxy_for(self._base_url)

    async def check(self) -> str:
        async with _translated():
            me = await self._web.auth_test()
            await self._web.apps_connections_open(app_token=self._app_token)
        granted = _granted(me.headers)
        history = sorted(set(_HISTORY_SCOPES.split()) - granted)
        missing = sorted(set(_SCOPES.split()) - granted)
        if missing := missing + (history if self.groups == "always" else []):
            raise ChannelError(f"Add the scopes {', '.join(missing)}, and reinstall the app.")
        found = f"signed in as {me['user']} in {me['team']}"
        if history:
            return f"{found}; to read what began a thread, add the scopes {', '.join(history)}"
        return found

    async def start(self, handler: Handler) -> None:
        async with _translated():
            identity = await self._web.auth_test()
            url = (await self._web.apps_connections_open(app_token=self._app_token))["url"]
        me, self._scopes = identity["user_id"], _granted(identity.headers)
        # The library would reconnect at a fixed pace; the host backs off.
        socket = SocketModeClient(self._app_token, None, self._web, auto_reconnect_enabled=False)
        socket.wss_uri, socket.proxy = url, self._web.proxy
        socket.socket_mode_request_listeners.append(partial(self._take, handler, me))
        try:
            async with _translated():
                await socket.connect()  # type: ignore[no-untyped-call]
            while await socket.is_connected():
                await asyncio.sleep(0.25)
        finally:
            await socket.close()  # type: ignore[no-untyped-call]
        raise ChannelError("Slack closed the connection.")

    async def _take(
        self, handler: Handler, me: str, socket: Any, request: SocketModeRequest
    ) -> None:
        try:
            if message := self._read(self._incoming, request.payload, me):
                await handler(message)
        except StoreError as error:  # without an acknowledgement, Slack sends it again
            logger.warning("Cannot store a message from Slack yet: %s", error)
        else:
            await socket.send_socket_mode_response({"envelope_id": request.envelope_id})

    def _incoming(self, payload: dict[str, Any], me: str) -> IncomingMessage | None:
        if payload.get("type") == "block_actions" and "message" in payload:
            chat, action = payload["channel"]["id"], payload["actions"][0]
            thread = payload["message"].get("thread_ts", "")
            return IncomingMessage(
                chat,
                payload["user"]["id"],
                action.get("value", ""),
                id=action["action_ts"],
                thread="" if thread == payload["message"]["ts"] else thread,
                group=not chat.startswith("D"),
                mentioned=True,
            )
        event = payload.get("event", {})
        if event.get("type") not in ("message", "app_mention"):
            return None
        if event.get("subtype") != "message_changed":
            return self._written(event, me)
        changed, before = event.get("message", {}), event.get("previous_message", {})
        # It is also a change when a link gets its preview, or a thread a reply.
        if "edited" not in changed or changed.get("text") == before.get("text"):
            return None
        return self._written({"channel": event["channel"], **changed}, me)

    def _written(self, event: dict[str, Any], me: str) -> IncomingMessage | None:
        if event.get("subtype") not in _FROM_PEOPLE or event.get("bot_id"):
            return None
        if event.get("user", me) == me:
            return None
        text, mentions = re.subn(rf"<@{me}(\|[^>]*)?>", "", _slack_content.text_of(event))
        text, files = text.strip(), _slack_content.files_of(event)
        group, edited = not event["channel"].startswith("D"), event.get("edited")
        ts = (edited or event)["ts"]  # a mention arrives as two events, which share it
        return IncomingMessage(
            event["channel"],
            event["user"],
            _quoting.edited(text) if edited else text,
            id=ts,
            thread=event.get("thread_ts") or (event["ts"] if group else ""),
            group=group,
            mentioned=bool(mentions),
            files=[self._file(file) for file in files],
            sent=float(ts),
            unreadable="" if text or files or mentions else "this kind of message",
        )

    async def thread_start(self, chat: str, thread: str) -> tuple[str, str] | None:
        if not chat.startswith("D") and self._scopes.isdisjoint(_HISTORY_SCOPES.split()):
            raise ChannelError(
                "The Slack app needs the scopes channels:history and groups:history."
            )
        async with _translated():
            [first, *_] = (await self._web.conversations_replies(channel=chat, ts=thread, limit=1))[
                "messages"
            ]
        author = first.get("bot_profile", {}).get("name") or first.get("user") or ""
        names = (f"[A file: {file.get('name')}]" for file in _slack_content.files_of(first))
        return author, _quoting.paragraphs(_slack_content.text_of(first), *names)

    def _file(self, file: dict[str, Any]) -> Attachment:
        media_type = file.get("mimetype") or ""
        if file.get("subtype") == "slack_audio":  # a voice clip may be labelled as a video
            media_type = media_type.replace("video/", "audio/")
        name, url = file.get("name") or "", file.get("url_private") or ""
        return self._attachment(name, media_type, file.get("size") or 0, url)

    async def _download(self, url: str, media_type: str) -> bytes:
        api, place = urlsplit(self._base_url), urlsplit(url)
        # A file that is only linked lies on another's server, which must not get the token.
        if place.scheme != api.scheme or place.netloc not in (api.netloc, f"files.{api.netloc}"):
            raise ChannelError("The file is not kept by Slack.", permanent=True)
        headers, client = {"Authorization": f"Bearer {self._web.token}"}, await http.client()
        async with client.get(url, headers=headers, proxy=self._web.proxy) as reply:
            if reply.status != 200 or (reply.content_type == "text/html" != media_type):
                raise ChannelError("Slack withholds it. The app needs the scope files:read.")
            return await reply.read()

    async def send(self, message: OutgoingMessage) -> str:
        where: dict[str, Any] = {"channel": message.chat, "thread_ts": message.thread or None}
        if file := message.file:
            async with _translated(150):
                await self._web.files_upload_v2(file=file.data, filename=file.name, **where)
            return ""
        # Unfurling would fetch whatever address the model wrote.
        post = partial(self._web.chat_postMessage, unfurl_links=False, unfurl_media=False, **where)
        return await _write(post, message)

    async def edit(self, id: str, message: OutgoingMessage) -> None:
        await _write(partial(self._web.chat_update, channel=message.chat, ts=id), message)

    async def delete(self, id: str, chat: str, thread: str = "") -> None:
        async with _translated():
            await self._web.chat_delete(channel=chat, ts=id)

    async def typing(self, chat: str, thread: str, message: str) -> None:
        # Slack gives apps no typing sign, so a reaction stands in for it.
        sign: dict[str, Any] = {"channel": chat, "timestamp": message, "name": "eyes"}
        try:
            with contextlib.suppress(ChannelError):  # after a crash it is there already
                async with _translated():
                    await self._web.reactions_add(**sign)
            await asyncio.Event().wait()
        finally:
            async with _translated(3):
                await self._web.reactions_remove(**sign)

    def edit_pause(self, chat: str, streams: int) -> float:
        return 1.3 * max(streams, 1)  # the limit: 50 a minute in the whole workspace

    def fits(self, text: str) -> bool:
        forms = _mrkdwn.render(text), _mrkdwn.escape(text)
        # An edit is refused at 4,000 bytes.
        return all(len(form) <= self.max_length and len(form.encode()) <= 3800 for form in forms)


def _granted(headers: dict[str, str]) -> set[str]:
    scopes = {name.lower(): value for name, value in headers.items()}.get("x-oauth-scopes", _SCOPES)
    return set(re.split(r"[, ]+", scopes))


async def _write(method: Any, message: OutgoingMessage) -> str:
    buttons = [
        {"type": "button", "text": {"type": "plain_text", "text": k}, "action_id": k, "value": v}
        for k, v in message.buttons.items()
    ]

    async def post(text: str, **kind: Any) -> str:
        section = {"type": "section", "text": {"text": text, **kind}}
        blocks = [section, {"type": "actions", "elements": buttons}] if buttons else []
        async with _translated():
            return str((await method(text=text, blocks=blocks, parse="none"))["ts"])

    try:  # without `verbatim`, Slack would turn @here into a ping
        return await post(_mrkdwn.render(message.text), type="mrkdwn", verbatim=True)
    except ChannelError as error:
        if "invalid_blocks" not in str(error):
            raise
    return await post(_mrkdwn.escape(message.text), type="plain_text")


@contextlib.asynccontextmanager
async def _translated(seconds: float = 30) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except SlackApiError as error:
        reply = error.response
        status = getattr(reply, "status_code", 500)
        code = reply.data.get("error") if isinstance(getattr(reply, "data", 0), dict) else None
        if status == 429 or code in ("rate_limited", "ratelimited"):
            wait = next((v for k, v in reply.headers.items() if k.lower() == "retry-after"), 1)
            raise ChannelError("Slack asks to slow down.", retry_after=float(wait)) from None
        if code == "missing_scope":
            needed = reply.data.get("needed", "that gofer doctor names")
            raise ChannelError(f"The Slack app needs the scope {needed}.", permanent=True) from None
        if code in _BAD_TOKEN:
            raise ChannelError(f"Slack refuses a token ({code}). Copy both again.") from None
        permanent = status == 200 and code not in (None, *_PASSING.split())
        raise ChannelError(f"Slack: {code or f'HTTP {status}'}", permanent=permanent) from None
    except (SlackClientError, aiohttp.ClientError, OSError) as error:
        raise ChannelError(f"Slack: {str(error) or type(error).__name__}") from None
