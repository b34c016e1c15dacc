"""A strict stand-in for Slack's Web API and Socket Mode."""

import asyncio
import contextlib
import html
import json
import re
import time

from aiohttp import web

from tests.support.chats import ChatServer, Posted, Refused

ME = "U4242"
ARGUMENTS = {  # the required ones, and the others that are understood here
    "chat_postMessage": (
        "channel",
        "text blocks thread_ts parse link_names unfurl_links unfurl_media",
    ),
    "chat_update": ("channel ts", "text blocks parse link_names"),
    "conversations_replies": ("channel ts", "limit"),
    "chat_delete": ("channel ts", ""),
    "reactions_add": ("channel name timestamp", ""),
    "reactions_remove": ("name", "channel timestamp"),
}


class SlackServer(ChatServer):
    name, limit = "slack", 4000
    token, app_token = "xoxb-stand-in-0123456789", "xapp-stand-in-0123456789"
    owner, friend, stranger = "U11100001", "U22200001", "U66600001"
    dm, group, thread = "D11100001", "C50000001", "1767225500.000007"
    scopes = "app_mentions:read,chat:write,files:read,files:write,im:history,reactions:write"
    retry_seconds = 3
    fail_next = ""  # the error that the next chat.postMessage meets

    def __init__(self):
        super().__init__()
        self.reactions = set()
        self._chats = {self.dm, self.group}
        self._tickets = set()
        self._envelopes = {}  # id: event, when to send it
        self._uploads = {}
        self.thread_start = {"user": self.friend, "text": "Lunch?"}

    @property
    def settings(self):
        tokens = {"token": self.token, "app_token": self.app_token}
        return {**tokens, "base_url": f"{self.url}/api/", "users": [self.owner]}

    def say(
        self,
        text,
        *,
        user=None,
        group=False,
        mention=False,
        thread=False,
        file=None,
        raw=False,
        **more,
    ):
        user = user or self.owner
        self._chats.add(channel := self.group if group else f"D{user[1:]}")
        event = {"type": "message", "channel": channel, "user": user, "ts": self._ts()}
        event["text"] = f"<@{ME}> " * mention + (text if raw else html.escape(text, quote=False))
        if thread:
            event["thread_ts"] = self.thread
        if file:
            about = {"name": file[0], "mimetype": file[1], "size": len(file[2])}
            about["url_private"] = f"{self.url}/files-pri/{self._keep(file)}"
            event |= {"subtype": "file_share", "files": [about]}
        event |= more
        if mention and group:
            self._event({**event, "type": "app_mention"})
        return self._event(event)

    def press(self, posted, command, *, user=None):
        message = {"ts": posted.id, **({"thread_ts": posted.thread} if posted.thread else {})}
        press = {"type": "block_actions", "user": {"id": user or self.owner}, "message": message}
        press |= {"channel": {"id": posted.chat}}
        press["actions"] = [{"type": "button", "value": command, "action_ts": self._ts()}]
        return self.push({"type": "interactive", "payload": press})

    def push(self, event):
        self._envelopes[str(next(self._ids))] = event, 0
        return event

    def _event(self, event):
        return self.push(
            {"type": "events_api", "payload": {"type": "event_callback", "event": event}}
        )

    def _ts(self):
        return f"1767225600.{next(self._ids):06}"

    def routes(self):
        return [
            web.route("*", "/api/{method}", self._call),
            web.get("/link/{ticket}", self._link),
            web.get("/files-pri/{id}", self._download),
            web.post("/upload/{id}", self._upload),
        ]

    def refusal(self, refused):
        if refused.status == 429:
            body = {"ok": False, "error": "ratelimited"}
            return web.json_response(body, status=429, headers={"Retry-After": "1"})
        return web.json_response({"ok": False, "error": refused.reason})

    async def _call(self, request):
        name = request.match_info["method"].replace(".", "_")
        token = self.app_token if name == "apps_connections_open" else self.token
        if request.headers.get("Authorization") != f"Bearer {token}":
            raise Refused(200, "invalid_auth")
        if not (method := getattr(self, f"api_{name}", None)):
            raise Refused(200, "unknown_method")
        is_json = request.content_type == "application/json" and request.can_read_body
        form = {**request.query, **(await request.json() if is_json else await request.post())}
        if name in ARGUMENTS:
            required, others = (set(names.split()) for names in ARGUMENTS[name])
            if not required <= form.keys() <= required | others:
                raise Refused(200, "invalid_arg_name")
        if (channel := form.get("channel") or form.get("channel_id")) in self.blocked:
            raise Refused(200, "is_archived")
        if channel and channel not in self._chats:
            raise Refused(200, "channel_not_found")
        body = {"ok": True, **(method(form) or {})}
        return web.json_response(body, headers={"x-oauth-scopes": self.scopes})

    def api_auth_test(self, form):
        team = {"team": "Team", "team_id": "T100", "url": self.url}
        return {"user": "gofer_bot", "user_id": ME, "bot_id": "B100000001", **team}

    def api_apps_connections_open(self, form):
        self._tickets.add(ticket := self._ts())
        return {"url": f"ws{self.url[4:]}/link/{ticket}"}

    def api_chat_postMessage(self, form):
        if error := self.fail_next:
            self.fail_next = ""
            raise Refused(200, error)
        message = Posted(self._ts(), form["channel"], form.get("thread_ts") or "")
        self.posted.append(message.show(**self._content(form)))
        # The bot hears its own messages.
        echo = {"type": "message", "channel": message.chat, "ts": message.id, "text": form["text"]}
        self._event({**echo, "user": ME, "bot_id": "B100000001"})
        about = {key: echo[key] for key in ("type", "ts", "text")}
        return {"ts": message.id, "channel": message.chat, "message": about}

    def api_chat_update(self, form):
        if len(form["text"].encode()) > 4000:
            raise Refused(200, "msg_too_long")
        message = self._own(form).show(**self._content(form))
        self._event({"type": "message", "subtype": "message_changed", "channel": message.chat})
        about = {"text": form["text"]}
        return {"ts": message.id, "channel": message.chat, "message": about, **about}

    def api_chat_delete(self, form):
        self.posted.remove(self._own(form))
        return {"ts": form["ts"], "channel": form["channel"]}

    def api_conversations_replies(self, form):
        if ("im" if form["channel"][0] == "D" else "channels") + ":history" not in self.scopes:
            raise Refused(200, "missing_scope")
        return {"messages": [{"ts": form["ts"], **self.thread_start}], "has_more": False}

    def api_reactions_add(self, form):
        if not re.fullmatch(r"\d+\.\d+", form.get("timestamp", "")):
            raise Refused(200, "bad_timestamp")
        if form["timestamp"] in self.reactions:
            raise Refused(200, "already_reacted")
        self.reactions.add(form["timestamp"])
        self.typing.append(form["channel"])

    def api_reactions_remove(self, form):
        self.reactions.discard(form["timestamp"])

    def api_files_getUploadURLExternal(self, form):
        if int(form["length"]) < 1:
            raise Refused(200, "invalid_arguments")
        self._uploads[id := f"F{next(self._ids)}"] = form["filename"], None
        return {"file_id": id, "upload_url": f"{self.url}/upload/{id}"}

    def api_files_completeUploadExternal(self, form):
        files = json.loads(form["files"])
        for file in files:
            if (upload := self._uploads.pop(file["id"]))[1] is None:
                raise Refused(200, "file_not_found")
            place = form["channel_id"], form.get("thread_ts", "")
            self.posted.append(Posted(self._ts(), *place, file=upload))
        return {"files": files}

    async def _upload(self, request):
        id = request.match_info["id"]
        self._uploads[id] = self._uploads[id][0], await request.read()
        return web.Response(text="OK")

    async def _download(self, request):
        if (
            request.headers.get("Authorization") != f"Bearer {self.token}"
            or "files:read" not in self.scopes
        ):
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return self._serve_file(request.match_info["id"])

    def _own(self, form):
        return self._find(form["ts"], form["channel"], Refused(200, "message_not_found"))

    def _content(self, form):
        self._pace()
        if not (text := form.get("text", "")).strip():
            raise Refused(200, "no_text")
        content = {"pings": re.findall(r"<[!@][^>]*>", text)}
        loose = bool(form.get("link_names")) or form.get("parse") == "full"
        if "blocks" in form:  # an edit keeps what it does not name
            content["buttons"] = {}
        for block in form.get("blocks", ()):
            if block["type"] == "section":
                if not 1 <= len(block["text"]["text"]) <= 3000:
                    raise Refused(200, "invalid_blocks")
                loose |= block["text"]["type"] == "mrkdwn" and not block["text"].get("verbatim")
            else:
                content["buttons"] = {b["text"]["text"]: b["value"] for b in block["elements"]}
        content["pings"] += re.findall(r"@(?:everyone|here|channel)", text) if loose else []
        return content | {
            "text": html.unescape(text),
            "bold": re.findall(r"(?<!\*)\*([^*]+)\*(?!\*)", text),
            "code": [html.unescape(code) for code in re.findall(r"(?s)```\n?(.*?)\n?```", text)],
        }

    async def _link(self, request):
        if request.match_info["ticket"] not in self._tickets:
            raise web.HTTPUnauthorized
        self._tickets.remove(request.match_info["ticket"])
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        pump = asyncio.create_task(self._pump(socket))
        try:
            async for frame in socket:
                if sent := self._envelopes.pop(frame.json()["envelope_id"], None):
                    self.acknowledged.append(sent[0])
        finally:
            pump.cancel()
        return socket

    async def _pump(self, socket):
        self.connections += 1
        with contextlib.suppress(ConnectionError):
            await socket.send_json({"type": "hello", "num_connections": 1})
            while not (self.down or self._closing):
                for id, (event, when) in list(self._envelopes.items()):
                    if id in self._envelopes and when < time.monotonic():
                        self._envelopes[id] = event, time.monotonic() + self.retry_seconds
                        if event["type"] == "disconnect":
                            del self._envelopes[id]
                        await socket.send_json({"envelope_id": id, **event})
                await asyncio.sleep(0.01)
            await socket.close()
