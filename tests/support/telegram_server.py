"""A strict stand-in for Telegram's Bot API (core.telegram.org/bots/api)."""

import asyncio
import json
import re
import time

from aiohttp import web

from tests.support.chats import ChatServer, Posted, Refused

ME = {"id": 4242, "is_bot": True, "first_name": "Gofer", "username": "gofer_bot"}
ENTITIES = """bold italic underline strikethrough spoiler blockquote expandable_blockquote code pre
text_link text_mention custom_emoji""".split()  # noqa: SIM905
REQUIRED = {
    "sendMessage": "chat_id text",
    "editMessageText": "chat_id message_id",
    "deleteMessage": "chat_id message_id",
    "sendChatAction": "chat_id action",
    "sendPhoto": "chat_id photo",
    "sendDocument": "chat_id document",
    "getFile": "file_id",
    "answerCallbackQuery": "callback_query_id",
    "setMyCommands": "commands",
}


def bad(reason):
    return Refused(400, f"Bad Request: {reason}")


class TelegramServer(ChatServer):
    name, limit = "telegram", 4096
    token = "4242:AAstand-in_Token0123456789abcdefghi"
    owner, friend, stranger, dm, group, thread = "111", "222", "666", "111", "-100500", "77"
    refuse_markup = False
    webhook = ""
    me = ME
    longest_poll = 50

    def __init__(self):
        super().__init__()
        self.commands = []
        self._chats = {self.dm, self.group}
        self._presses = set()

    @property
    def settings(self):
        return {"token": self.token, "base_url": self.url, "users": [int(self.owner)]}

    def say(self, text, *, user=None, group=False, mention=False, thread=False, file=None, **more):
        """`file` is a name, a media type and bytes. `more` are further fields of the message."""
        user = user or self.owner
        message = self._message(
            next(self._ids), self.group if group else user, thread and self.thread
        )
        self._chats.add(str(message["chat"]["id"]))
        message["from"] = self._user(user)
        if mention and text.startswith("/"):
            text = re.sub(r"/\w+", r"\g<0>@gofer_bot", text, count=1)
        elif mention:
            text = f"@gofer_bot {text}"
        if text:
            message["caption" if file else "text"] = text
        if file:
            about = {"file_id": self._keep(file), "file_unique_id": "u", "file_size": len(file[2])}
            if file[1].startswith("image/"):
                small = {"file_id": "thumbnail", "file_unique_id": "t", "width": 9, "height": 9}
                message["photo"] = [small, {**about, "width": 900, "height": 900}]
            elif file[1] == "audio/ogg":
                message["voice"] = {**about, "duration": 3, "mime_type": file[1]}
            else:
                message["document"] = {**about, "file_name": file[0], "mime_type": file[1]}
        return self.push({"message": message | more})

    def press(self, posted, command, *, user=None):
        press = {"id": str(next(self._ids)), "chat_instance": "1", "data": command}
        self._presses.add(press["id"])
        message = self._message(posted.id, posted.chat, posted.thread)
        return self.push(
            {
                "callback_query": {
                    **press,
                    "from": self._user(user or self.owner),
                    "message": message,
                }
            }
        )

    def push(self, event):
        self._events.append((next(self._ids), event))
        return event

    def _user(self, id):
        return {"id": int(id), "is_bot": False, "first_name": f"Person{id}"}

    def _message(self, id, chat, thread=""):
        kind = "supergroup" if chat.startswith("-") else "private"
        topic = {"message_thread_id": int(thread), "is_topic_message": True} if thread else {}
        chat = {"id": int(chat), "type": kind}
        return {"message_id": int(id), "date": int(time.time()), "chat": chat, **topic}

    def routes(self):
        return [
            web.post("/bot{token}/{method}", self._call),
            web.get("/file/bot{token}/files/{id}", self._download),
        ]

    def refusal(self, refused):
        body = {"ok": False, "error_code": refused.status, "description": refused.reason}
        if refused.status == 429:
            body["parameters"] = {"retry_after": 1}
        return web.json_response(body, status=refused.status)

    async def _download(self, request):
        if (
            request.match_info["token"] != self.token
            or self._files[request.match_info["id"]][0] == "gone"
        ):
            raise Refused(404, "Not Found")
        return self._serve_file(request.match_info["id"])

    async def _call(self, request):
        if request.match_info["token"] != self.token:
            raise Refused(401, "Unauthorized")
        if not (method := getattr(self, f"api_{request.match_info['method']}", None)):
            raise Refused(404, "Not Found")
        form = await request.post()
        for name in REQUIRED.get(request.match_info["method"], "").split():
            if name not in form:
                raise bad(f"{name} is empty")
        if (chat := form.get("chat_id")) in self.blocked:
            raise Refused(403, "Forbidden: bot was blocked by the user")
        if chat and chat not in self._chats:
            raise bad("chat not found")
        result = method(form)
        result = await result if asyncio.iscoroutine(result) else result
        return web.json_response({"ok": True, "result": result})

    def api_getMe(self, form):
        return {**self.me, "can_read_all_group_messages": False}

    def api_getWebhookInfo(self, form):
        return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": 0}

    def api_getMyCommands(self, form):
        return self.commands

    def api_setMyCommands(self, form):
        commands = json.loads(form["commands"])
        if not all(re.fullmatch(r"[a-z0-9_]{1,32}", entry["command"]) for entry in commands):
            raise bad("BOT_COMMAND_INVALID")
        self.commands = commands
        return True

    async def api_getUpdates(self, form):
        if self.webhook:
            raise Refused(409, "Conflict: can't use getUpdates method while webhook is active")
        self.connections = mine = self.connections + 1
        while self._events and self._events[0][0] < int(form.get("offset", 0)):
            self.acknowledged.append(self._events.pop(0)[1])
        end = time.monotonic() + min(int(form.get("timeout", 0)), self.longest_poll)
        while not (self._events or self._closing) and time.monotonic() < end:
            await asyncio.sleep(0.01)
            if self.connections != mine:
                raise Refused(409, "Conflict: terminated by other getUpdates request")
            if self.down:
                raise web.HTTPBadGateway
        return [{"update_id": id, **event} for id, event in self._events[:100]]

    def api_sendMessage(self, form):
        return self._post(form, **self._content(form))

    def api_editMessageText(self, form):
        content = self._content(form)
        message = self._find(form["message_id"], form["chat_id"], bad("message to edit not found"))
        if all(getattr(message, key) == value for key, value in content.items()):
            raise Refused(400, "Bad Request: message is not modified")
        message.show(**content)
        return self._message(message.id, message.chat)

    def api_deleteMessage(self, form):
        missing = bad("message to delete not found")
        self.posted.remove(self._find(form["message_id"], form["chat_id"], missing))
        return True

    def api_sendChatAction(self, form):
        if form["action"] != "typing":
            raise bad("wrong parameter action in request")
        self.typing.append(form["chat_id"])
        return True

    def api_sendDocument(self, form, kind="document"):
        upload = form[form[kind].removeprefix("attach://")]
        with upload.file:
            data = upload.file.read()
        if not data:
            raise bad("file must be non-empty")
        if kind == "photo" and not data.startswith((b"\x89PNG", b"\xff\xd8")):
            raise bad("IMAGE_PROCESS_FAILED")
        if len(data) > (10 if kind == "photo" else 50) << 20:
            raise bad("file is too big")
        return self._post(form, file=(upload.filename, data))

    def api_sendPhoto(self, form):
        return self.api_sendDocument(form, "photo")

    def api_getFile(self, form):
        if form["file_id"] not in self._files:
            raise bad("invalid file_id")
        return {
            "file_id": form["file_id"],
            "file_unique_id": "u",
            "file_path": f"files/{form['file_id']}",
        }

    def api_answerCallbackQuery(self, form):
        if form["callback_query_id"] not in self._presses:
            raise bad("query is too old and response timeout expired or query ID is invalid")
        return True

    def _post(self, form, **content):
        message = Posted(str(next(self._ids)), form["chat_id"], form.get("message_thread_id", ""))
        self.posted.append(message.show(**content))
        return self._message(message.id, message.chat, message.thread)

    def _content(self, form):
        self._pace()
        text, entities = form.get("text", ""), json.loads(form.get("entities", "[]"))
        units = text.encode("utf-16-le")
        if not text.strip():
            raise bad("message text is empty")
        if len(units) > 2 * self.limit:
            raise bad("message is too long")
        for entity in entities:
            start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
            if self.refuse_markup or entity["type"] not in ENTITIES or end > len(units):
                raise bad("can't parse entities")
            entity["text"] = units[start:end].decode("utf-16-le")
        rows = json.loads(form.get("reply_markup", "{}")).get("inline_keyboard", [])
        buttons = {button["text"]: button["callback_data"] for row in rows for button in row}
        if not all(1 <= len(data.encode()) <= 64 for data in buttons.values()):
            raise bad("BUTTON_DATA_INVALID")
        quiet = " ".join(e["text"] for e in entities if e["type"] in ("code", "pre"))
        pings = [name for name in re.findall(r"(?<!\w)@\w{2,}", text) if name not in quiet]
        return {
            "text": text,
            "buttons": buttons,
            "bold": [e["text"] for e in entities if e["type"] == "bold"],
            "code": [e["text"] for e in entities if e["type"] == "pre"],
            "pings": pings
            + [e["url"] for e in entities if e.get("url", "").startswith("tg://user")],
        }
