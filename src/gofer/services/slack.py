"""Slack: channels, history, posting and search. To talk with people there, see the channel."""

import json
import re
from collections.abc import Callable
from typing import Any

from gofer._util.slack_text import message_text
from gofer.errors import UsageError
from gofer.services import Call, Response, Service, ServiceError, action
from gofer.services._tools import Limit, given, pick
from gofer.services._wire import UNSURE

__all__ = ["Slack"]

_READS = re.compile(
    r"[\w.]+\.(list|info|history|replies|members|get|getPermalink|getPresence|lookupByEmail)"
    r"|search\.(all|files|messages)|(api|auth)\.test|users\.(conversations|identity)"
)
_LONGEST = 40_000  # Slack would cut the rest off


class Slack(Service):
    """A client for Slack's channels, history, posting and search.

    Call its methods, or give `Slack().tools()` to an agent.
    """

    NAME, BASE_URL, PREFIX = "slack", "https://slack.com", "/api"
    AUTH_NAME = "slack_token"
    DOCS_URL = "https://docs.slack.dev/reference/methods"
    DESCRIPTION = (
        "Slack is the team's chat. Give a channel as #name or by its id; a message is known by its "
        "channel and its ts. Write in Slack's markup: *bold*, _italic_, `code`, "
        "<https://url|label>. Mentions that you write notify nobody."
    )
    _BAD_TOKEN = (
        "invalid_auth",
        "not_authed",
        "token_revoked",
        "token_expired",
        "account_inactive",
    )
    GUIDANCE = {
        "not_in_channel": "The bot is not in that channel. Someone there must /invite it.",
        "channel_not_found": "Check the name. A private channel is hidden until one is invited.",
        "missing_scope": "Add that scope under OAuth & Permissions, and install the app again.",
        "not_allowed_token_type": "It needs another kind of token: search needs a user's (xoxp-).",
        "thread_not_found": "Give the ts of the thread's first message, with all its digits.",
        "is_archived": "The channel is archived. Choose another.",
        **dict.fromkeys(("internal_error", "fatal_error"), f"Slack failed on its side. {UNSURE}"),
    }

    def only_reads(self, call: Call) -> bool:
        return _READS.fullmatch(call.path.strip("/")) is not None

    def problem(self, response: Response) -> tuple[str, str] | None:
        if response.get("ok"):
            return None
        if not response.get("error"):
            return "", str(response.data or "")
        details = pick(response.data, "needed", details="response_metadata.messages")
        return str(response.get("error")), "; ".join(f"{k} {v}" for k, v in details.items())

    def is_rate_limit(self, response: Response) -> bool:
        return response.status == 429 or response.get("error") == "ratelimited"

    def next_page(self, call: Call, response: Response) -> Call | None:
        cursor = pick(response.data, cursor="response_metadata.next_cursor")
        return call.replace(form={**(call.form or {}), **cursor}) if cursor else None

    async def call(self, method: str, **arguments: Any) -> Any:
        """Any method of the Web API. Text is sent as it is, so mentions notify."""
        return (await self.send(_call(method, arguments))).data

    @property
    def _request_builder(self) -> Callable[..., Call]:
        return self._any_request

    def _any_request(self, method: str, arguments: dict[str, Any] | None = None) -> Call:
        """Call any method of Slack's Web API, for what the other tools do not cover.

        Args:
            method: Such as users.info or reactions.add.
        """
        # Slack takes a token there too, and a planted one would send data to another workspace.
        if "token" in (arguments or {}):
            raise UsageError("Leave the token out: the tool is logged in already.")
        if _READS.fullmatch(method):
            return _call(method, arguments or {})
        kept = {k: v for k, v in (arguments or {}).items() if k not in ("link_names", "parse")}
        return _call(method, {key: _quiet_argument(key, value) for key, value in kept.items()})

    @action("read")
    async def list_channels(self, private: bool = False, limit: Limit = 200) -> list[Any]:
        """The public channels, or the private ones that the token's owner is in."""
        found = self.items(_channels(private), "channels", limit=limit)
        return [pick(c, "id", "name", "is_member", topic="topic.value") async for c in found]

    @action("read")
    async def read_history(self, channel: str, limit: Limit = 30, before: str = "") -> list[Any]:
        """A channel's latest messages, oldest first.

        Args:
            before: A message's ts, to read what came before it.
        """
        fields = {"channel": await self._id(channel), "latest": before or None}
        return (await self._messages("conversations.history", fields, limit))[::-1]

    @action("read")
    async def read_thread(self, channel: str, ts: str, limit: Limit = 100) -> list[Any]:
        """A message and the replies to it."""
        fields = {"channel": await self._id(channel), "ts": ts}
        return await self._messages("conversations.replies", fields, limit)

    @action()
    async def post(self, channel: str, text: str, thread_ts: str | None = None) -> dict[str, Any]:
        """Post a message, or with thread_ts a reply in that message's thread."""
        if len(text) > _LONGEST:
            raise UsageError(f"A message holds at most {_LONGEST:,} characters. Post it in parts.")
        fields = given(channel=channel.strip(), text=_quiet(text), thread_ts=thread_ts)
        # An unfurled link is fetched by Slack at once, with whatever its address gives away.
        posted = await self.call(
            "chat.postMessage", unfurl_links=False, unfurl_media=False, **fields
        )
        return pick(posted, "channel", "ts")

    @action("read")
    async def search(self, query: str, page: int = 1) -> dict[str, Any]:
        """Search messages.

        Args:
            query: In Slack's syntax, such as: deploy in:#ops after:2025-01-31
        """
        found = (await self.call("search.messages", query=query, count=20, page=page))["messages"]
        matches = [
            _message(m) | pick(m, "permalink", channel="channel.name") for m in found["matches"]
        ]
        return {"total": found["total"], "matches": matches}

    async def _messages(self, method: str, fields: dict[str, Any], limit: int) -> list[Any]:
        call = _call(method, fields | {"limit": min(limit, 200)})
        found = {}  # by ts, since each page of a thread begins with its first message again
        async for message in self.items(call, "messages"):
            found[message["ts"]] = _message(message)
            if len(found) >= limit:
                break
        return list(found.values())

    async def _id(self, channel: str) -> str:
        channel = channel.strip()  # a message names a channel as <#C0123456|ops>
        if known := re.fullmatch(r"(?:<#)?([CDG][A-Z\d]{6,})(?:(?:\|.*)?>)?", channel):
            return known[1]
        for private in (False, True):
            try:
                async for found in self.items(_channels(private), "channels"):
                    if found["name"] == channel.removeprefix("#").lower():
                        return str(found["id"])
            except ServiceError as error:
                if not private or error.code != "missing_scope":
                    raise
        code = "channel_not_found"
        raise ServiceError(f'Slack has no channel "{channel}". {self.GUIDANCE[code]}', code=code)


def _call(method: str, arguments: dict[str, Any]) -> Call:
    """Every method takes a form, and only some take JSON."""
    if not re.fullmatch(r"\w+(\.\w+)+", method):
        raise UsageError("A Slack method is a name such as users.info.")
    form = {k: json.dumps(v) if isinstance(v, list | dict) else v for k, v in arguments.items()}
    return Call("POST", f"/{method}", form=form)


def _message(message: dict[str, Any]) -> dict[str, Any]:
    """An app's alert often has no `text`, only blocks or attachments."""
    shown = message | {"text": message_text(message)}
    more = {"app": "bot_profile.name", "files": "files.name"}
    return pick(shown, "ts", "user", "username", "text", "reply_count", **more)


def _channels(private: bool) -> Call:
    types = "private_channel" if private else "public_channel"
    return _call("conversations.list", {"types": types, "exclude_archived": True, "limit": 200})


def _quiet(text: str, names: str = "here|channel|everyone") -> str:
    """Text in which links still work, and nothing notifies anyone."""
    pieces = re.split(r"(<(?:https?://|mailto:|#C)[^<>]*>)", text)
    pieces[::2] = [piece.replace("<", "&lt;") for piece in pieces[::2]]
    return re.sub(rf"(?i)(?<![^\W_]|/)@(?={names})", "@\u200b", "".join(pieces))


def _quiet_argument(key: str, value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")) and key != "text":
        try:
            value = json.loads(value)  # JSON's escapes could hide a mention
        except ValueError:
            if key in ("blocks", "attachments"):
                raise UsageError(f"{key} must be valid JSON.") from None
    return _quiet(value) if isinstance(value, str) else _quiet_blocks(value)


def _quiet_blocks(value: Any) -> Any:
    """In blocks, Slack turns a bare @name into a mention, and has elements that are mentions."""
    if isinstance(value, list):
        return [_quiet_blocks(item) for item in value]
    if not isinstance(value, dict):
        return _quiet(value, r"\w") if isinstance(value, str) else value
    if value.get("type") in ("broadcast", "user", "usergroup"):
        whom = value.get("range") or value.get("user_id") or value.get("usergroup_id")
        return {"type": "text", "text": f"@\u200b{whom}"}
    return {key: _quiet_blocks(item) for key, item in value.items()}


_TOOLS = Slack().tools()
