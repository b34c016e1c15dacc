"""What the loopback stand-ins of the chat platforms share.

Each runs on a thread of its own, so it serves a test's own loop and a child process alike:

    with TelegramServer() as telegram:
        configure(channels={"telegram": telegram.settings})
        telegram.say("Hello")
        await until(lambda: telegram.texts() == ["Hi"])
"""

import asyncio
import itertools
import re
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web


async def until(condition, seconds=60):
    """The first true value of a function, which may be async."""
    end = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < end, "the condition never came true"
        await asyncio.sleep(0.01)


def unstamped(message):
    """A message's text without the line that gives its date and time."""
    return re.sub(r"(?m)^\[\w{3} \d{4}-\d\d-\d\d \d\d:\d\d .*\](\n|$)", "", message.text)


@dataclass
class Posted:
    """A message from the bot, as people see it."""

    id: str
    chat: str
    thread: str = ""
    text: str = ""
    buttons: dict = field(default_factory=dict)
    file: tuple | None = None  # name, bytes
    bold: list = field(default_factory=list)
    code: list = field(default_factory=list)  # the blocks that are shown as code
    pings: list = field(default_factory=list)
    versions: list = field(default_factory=list)  # time, text

    def show(self, **changes):
        vars(self).update(changes)
        self.versions.append((time.monotonic(), self.text))
        return self


class Refused(Exception):
    def __init__(self, status, reason):
        self.status, self.reason = status, reason


class ChatServer:
    """Subclasses give `routes`, `say`, `press` and `refusal`, and the ids of the cast."""

    def __init__(self):
        self.posted = []
        self.typing = []  # chats
        self.downloads = []
        self.acknowledged = []  # events
        self.refused = []  # what the platform would not take from the client
        self.blocked = set()  # chats
        self.down = False
        self.outages = []  # when a request met `down`
        self.limit_next = False
        self.connections = 0
        self._limited_until = 0
        self._events = []
        self._files = {}
        self._ids = itertools.count(1000)
        self._closing = False

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        self._closing = True
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        app = web.Application(middlewares=[self._guard], client_max_size=60_000_000)
        app.add_routes(self.routes())
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    @web.middleware
    async def _guard(self, request, handler):
        if self.down:
            self.outages.append(time.monotonic())
            return web.Response(status=503, text="<html>Service Unavailable</html>")
        try:
            return await handler(request)
        except Refused as refused:
            if refused.status != 429:
                self.refused.append(refused.reason)
            return self.refusal(refused)

    def _pace(self):
        """Before a message is written. A rate limit lasts a second."""
        if self.limit_next:
            self.limit_next, self._limited_until = False, time.monotonic() + 0.95
            raise Refused(429, "Too Many Requests: retry after 1")
        if time.monotonic() < self._limited_until:
            self.refused.append("came back before the rate limit was over")
            raise Refused(429, "Too Many Requests: retry after 1")

    def _find(self, id, chat, refusal):
        for message in self.posted:
            if message.id == str(id) and str(chat) in (message.chat, message.thread):
                return message
        raise refusal

    def _keep(self, file):
        self._files[id := f"F{next(self._ids)}"] = file
        return id

    def _serve_file(self, id):
        name, media_type, data = self._files[id]
        self.downloads.append(name)
        return web.Response(body=data, content_type=media_type)

    def texts(self):
        return [message.text for message in self.posted if not message.file]
