"""A strict stand-in for Discord's HTTP API and gateway, version 10."""

import asyncio
import contextlib
import itertools
import json
import re
import time

from aiohttp import WSMsgType, web

from tests.support.chats import ChatServer, Posted, Refused

ME, GUILD = "4242000000000000001", "9000000000000000001"
OWN_ROLE = "8000000000000000001"
GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15
WHEN = "2026-01-01T00:00:00+00:00"


def person(id):
    return {
        "id": id,
        "username": f"person{id}",
        "discriminator": "0",
        "avatar": None,
        "global_name": None,
        "primary_guild": None,
        "flags": 0,
        "public_flags": 0,
        "bot": id == ME,
    }


def snowflake(at):
    return int(at * 1000 - 1_420_070_400_000) << 22


def reply(body, status=200, **headers):
    # discord.py takes a reply for JSON only if its type names no charset.
    headers = {"Content-Type": "application/json", **headers}
    return web.Response(body=json.dumps(body).encode(), status=status, headers=headers)


class DiscordServer(ChatServer):
    name, limit = "discord", 2000
    token = "NDI0MjAwMDAwMDAwMDAwMDAx.stand-in.token0123456789"
    owner, friend, stranger = "111000000000000001", "222000000000000001", "666000000000000001"
    dm, group, thread = "5" + owner, "700000000000000001", "770000000000000001"
    content_intent = True
    flags_say = 0  # the application's flags, where they disagree with the gateway

    def __init__(self):
        super().__init__()
        self.resumed = 0
        self._chats = {self.dm, self.group, self.thread}
        self._presses = {}
        self._sent = []  # in this gateway session, for a resume
        self._intents = 0
        self._ids = itertools.count(snowflake(time.time()))
        self.history = []  # what people wrote

    @property
    def settings(self):
        return {"token": self.token, "base_url": f"{self.url}/api/v10", "users": [int(self.owner)]}

    def say(self, text, *, user=None, group=False, mention=False, thread=False, file=None, **more):
        author = user or self.owner
        channel = self.thread if thread else self.group if group else "5" + author
        self._chats.add(channel)
        message = self._message(str(next(self._ids)), channel, author, f"<@{ME}> " * mention + text)
        if file:
            url = f"{self.url}/attachments/{self._keep(file)}"
            about = {"id": "1", "filename": file[0], "content_type": file[1], "size": len(file[2])}
            message["attachments"] = [{**about, "url": url, "proxy_url": url}]
        message |= more
        self.history.append(message)
        return self.push({"t": "MESSAGE_CREATE", "d": message})

    def press(self, posted, command, *, user=None):
        channel, message, who = posted.thread or posted.chat, posted.id, user or self.owner
        press = {
            "id": str(next(self._ids)),
            "application_id": ME,
            "type": 3,
            "token": "press",
            "version": 1,
            "attachment_size_limit": 10 << 20,
            "data": {"custom_id": command, "component_type": 2},
            "message": self._message(message, channel, ME, ""),
        }
        if channel.startswith("5"):
            press |= {
                "user": person(who),
                "channel": {"id": channel, "type": 1, "recipients": [person(who)]},
            }
        else:
            member = {"user": person(who), "roles": [], "joined_at": WHEN, "flags": 0}
            place = {"id": channel, "type": 11 if channel == self.thread else 0}
            press |= {"guild_id": GUILD, "member": member, "channel": place}
        self._presses[press["id"]] = event = {"t": "INTERACTION_CREATE", "d": press}
        return self.push(event)

    def lose_events(self):
        """The gateway keeps nothing for a bot that is not connected."""
        self._events.clear()

    def push(self, event):
        self._events.append(event)
        return event

    def _message(self, id, channel, author, text):
        message = {"id": id, "channel_id": channel, "author": person(author), "content": text}
        message |= {"type": 0, "timestamp": WHEN, "attachments": [], "embeds": []}
        message |= {"edited_timestamp": None, "flags": 0, "components": [], "pinned": False}
        message |= {"mention_roles": [], "mention_everyone": False, "tts": False}
        message["mentions"] = [person(id) for id in re.findall(r"<@(\d+)>", text)]
        return message if channel.startswith("5") else {**message, "guild_id": GUILD}

    def routes(self):
        messages = "/api/v10/channels/{channel}/messages"
        api = [
            (
                "GET",
                "/api/v10/users/@me",
                lambda _: {**person(ME), "mfa_enabled": False, "locale": "en-US"},
            ),
            ("GET", "/api/v10/oauth2/applications/@me", self._application),
            ("GET", "/api/v10/gateway/bot", self._gateway_address),
            ("POST", "/api/v10/channels/{channel}/typing", self._typing),
            ("GET", messages, self._history),
            ("GET", messages + "/{id}", self._one_message),
            ("POST", messages, self._create),
            ("PATCH", messages + "/{id}", self._edit),
            ("DELETE", messages + "/{id}", lambda request: self.posted.remove(self._own(request))),
        ]
        return [
            *(web.route(method, path, self._signed(handler)) for method, path, handler in api),
            web.post("/api/v10/interactions/{id}/press/callback", self._callback),
            web.get("/attachments/{id}", self._download),
            web.get("/gateway", self._gateway),
        ]

    def refusal(self, refused):
        body = {"message": refused.reason, "code": 0}
        body |= {"retry_after": 1, "global": False} if refused.status == 429 else {}
        return reply(body, refused.status, Via="1.1 google")

    def _signed(self, handler):
        async def handle(request):
            if request.headers.get("Authorization") != f"Bot {self.token}":
                raise Refused(401, "401: Unauthorized")
            if (channel := request.match_info.get("channel")) in self.blocked:
                raise Refused(403, "Cannot send messages to this user")
            if channel and channel not in self._chats:
                raise Refused(404, "Unknown Channel")
            body = handler(request)
            body = await body if asyncio.iscoroutine(body) else body
            return web.Response(status=204) if body is None else reply(body)

        return handle

    def _application(self, request):
        about = {"id": ME, "name": "Gofer", "description": "", "icon": None, "verify_key": "0"}
        about |= {"bot_public": False, "bot_require_code_grant": False, "owner": person(self.owner)}
        about |= dict.fromkeys(["type", "team", "interactions_endpoint_url"])
        about |= {"role_connections_verification_url": None, "explicit_content_filter": 0}
        about |= {"redirect_uris": [], "eligible_oauth2_scopes": []}
        counted = "guild", "user_install", "user_authorization"
        about |= {f"approximate_{what}_count": 1 for what in counted}
        return {
            **about,
            "flags": (flags := self.flags_say or self.content_intent << 19),
            "flags_new": str(flags),
        }

    def _gateway_address(self, request):
        limit = {"total": 1000, "remaining": 1000, "reset_after": 1, "max_concurrency": 1}
        return {"url": f"ws{self.url[4:]}/gateway", "shards": 1, "session_start_limit": limit}

    def _typing(self, request):
        self.typing.append(request.match_info["channel"])

    async def _download(self, request):
        return self._serve_file(request.match_info["id"])

    async def _callback(self, request):
        id = request.match_info["id"]
        if (await request.json())["type"] not in (4, 5, 6, 7):
            raise Refused(400, "Invalid Form Body")
        if id not in self._presses:
            raise Refused(404, "Unknown interaction")
        self.acknowledged.append(self._presses[id])
        return reply({"interaction": {"id": id, "type": 3}})

    def _own(self, request):
        match = request.match_info
        return self._find(match["id"], match["channel"], Refused(404, "Unknown Message"))

    def _history(self, request):
        limit, after = int(request.query.get("limit", 50)), int(request.query["after"])
        if not 1 <= limit <= 100:
            raise Refused(400, "Invalid Form Body")
        found = [
            self._as_intended({"t": "MESSAGE_CREATE", "d": message})[0]["d"]
            for message in self.history
            if message["channel_id"] == request.match_info["channel"] and int(message["id"]) > after
        ]
        # The newest first, and without what only the gateway adds.
        return [{k: v for k, v in each.items() if k != "guild_id"} for each in found[:limit][::-1]]

    def _one_message(self, request):
        channel, id = request.match_info["channel"], request.match_info["id"]
        if (channel, id) != (self.group, self.thread):
            raise Refused(404, "Unknown Message")
        return self._message(id, channel, self.friend, "Lunch?" if self.content_intent else "")

    async def _create(self, request):
        channel, content = request.match_info["channel"], await self._content(request)
        place = (self.group, channel) if channel == self.thread else (channel, "")
        self.posted.append(message := Posted(str(next(self._ids)), *place).show(**content))
        return self._message(message.id, channel, ME, "")

    async def _edit(self, request):
        message = self._own(request).show(**await self._content(request))
        return self._message(message.id, request.match_info["channel"], ME, "")

    async def _content(self, request):
        self._pace()
        content = {}
        if request.content_type == "multipart/form-data":
            form = await request.post()
            with (upload := form["files[0]"]).file:
                content["file"] = upload.filename, upload.file.read()
            if len(content["file"][1]) > 10 << 20:
                raise Refused(413, "Request entity too large")
            body = json.loads(form["payload_json"])
        else:
            body = await request.json()
        text = body.get("content") or ""
        if not (text.strip() or content):
            raise Refused(400, "Cannot send an empty message")
        if "components" in body:  # an edit keeps what it does not name
            buttons = [button for row in body["components"] for button in row["components"]]
            content["buttons"] = {button["label"]: button["custom_id"] for button in buttons}
        if len(text) > self.limit or not all(
            len(label) <= 80 and 1 <= len(id) <= 100
            for label, id in content.get("buttons", {}).items()
        ):
            raise Refused(400, "Invalid Form Body")
        allowed = body.get("allowed_mentions", {"parse": ["everyone", "users", "roles"]})
        kinds = {"everyone": r"@everyone|@here", "users": r"<@!?\d+>", "roles": r"<@&\d+>"}
        return content | {
            "text": text,
            "pings": [
                ping for kind in allowed.get("parse", ()) for ping in re.findall(kinds[kind], text)
            ],
            "bold": re.findall(r"\*\*(.+?)\*\*", text),
            "code": re.findall(r"(?s)```\w*\n(.*?)\n```", text),
        }

    async def _gateway(self, request):
        if request.query.get("v") != "10" or request.query.get("encoding") != "json":
            raise Refused(400, "Invalid API version")
        socket, pump = web.WebSocketResponse(), None
        await socket.prepare(request)
        await socket.send_json({"op": 10, "d": {"heartbeat_interval": 41250}})
        try:
            async for frame in socket:
                payload = frame.json() if frame.type is WSMsgType.TEXT else {"op": None}
                if payload["op"] == 1:
                    await socket.send_json({"op": 11})
                elif payload["op"] not in (2, 6) or pump:
                    await socket.close(code=4001)
                elif payload["d"]["token"] != self.token:
                    await socket.close(code=4004)
                elif payload["d"].get("intents", 0) & MESSAGE_CONTENT and not self.content_intent:
                    self.refused.append("a privileged intent")
                    await socket.close(code=4014)
                else:
                    pump = asyncio.create_task(self._pump(socket, payload))
        finally:
            if pump:
                pump.cancel()
        return socket

    async def _pump(self, socket, greeting):
        self.connections += 1
        if greeting["op"] == 2:
            self._intents = greeting["d"]["intents"]
            self._sent, position = self._opening(), 0
        else:
            self.resumed += 1
            self._sent.append({"t": "RESUMED", "d": {}})
            position = greeting["d"]["seq"]
        with contextlib.suppress(ConnectionError):
            while not (self.down or self._closing):
                while self._events:
                    self._sent += self._as_intended(self._events.pop(0))
                for event in self._sent[position:]:
                    position += 1
                    await socket.send_json({"op": 0, "s": position, **event})
                await asyncio.sleep(0.01)
            await socket.close(code=4000)

    def _as_intended(self, event):
        data = event["d"]
        if event["t"] != "MESSAGE_CREATE":
            return [event]
        if not self._intents & (GUILD_MESSAGES if "guild_id" in data else DIRECT_MESSAGES):
            return []
        if "guild_id" in data and not (self._intents & MESSAGE_CONTENT or data["mentions"]):
            return [{**event, "d": {**data, "content": "", "attachments": []}}]
        return [event]

    def _opening(self):
        ready = {
            "v": 10,
            "user": person(ME),
            "session_id": "s",
            "application": {"id": ME, "flags": 0},
        }
        ready["guilds"] = [{"id": GUILD, "unavailable": True}]
        ready["resume_gateway_url"] = self._gateway_address(None)["url"]
        channel = {"id": self.group, "type": 0, "name": "general", "position": 0}
        thread = {"id": self.thread, "type": 11, "name": "aside", "parent_id": self.group}
        thread |= {"owner_id": self.owner, "message_count": 0, "member_count": 1}
        thread["thread_metadata"] = {
            "archived": False,
            "auto_archive_duration": 60,
            "archive_timestamp": WHEN,
        }
        guild = {"id": GUILD, "name": "Guild", "channels": [channel], "threads": [thread]}
        guild["roles"] = [
            {"id": GUILD, "name": "@everyone"},
            {"id": OWN_ROLE, "name": "Gofer", "managed": True, "tags": {"bot_id": ME}},
        ]
        opening = [{"t": "READY", "d": ready}, {"t": "GUILD_CREATE", "d": guild}]
        return opening if self._intents & GUILDS else opening[:1]
