"""One strict loopback stand-in for Anthropic, Responses, Chat Completions, Gemini and Ollama.

    from tests.support.vendors import MODELS, Cut, HttpError

    async def test_something(vendors):        # the fixture points this process's environment at it
        vendors.script(call("add", a=1, b=2), HttpError(529), Cut("half an answer"), "3")
        await Agent(model="claude-sonnet-4-5", tools=[add]).run("1 + 2?")
        assert vendors.requests[-1].results == ["3"]

Outside pytest: `with Vendors(*steps) as vendors`, and give a subprocess `vendors.env`.
A step is text, a `ToolCall`, a `Thinking`, a list of these, a `Reply`, one of the classes below,
or a function from the `Asked` to any of them. With no script, the answer is always "OK".
"""

import contextlib
import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import pytest

from gofer.messages import Reply, Usage
from tests.support import vendors_replies as replies
from tests.support.vendors_rules import Asked, Invalid, read

KEY = "sk-stand-in-0123456789"
MODELS = {
    "anthropic": "anthropic:claude-sonnet-4-5",
    "responses": "openai:gpt-5",
    "chat": "openai-chat:gpt-4o",
    "gemini": "gemini:gemini-3-flash-preview",
}


@dataclass
class HttpError:
    """A failure in the vendor's own format."""

    status: int
    message: str = "Something went wrong."
    code: str | None = None
    headers: dict = field(default_factory=dict)


def quota_spent():
    message = "You exceeded your current quota, please check your plan and billing details."
    return HttpError(429, message, "insufficient_quota")


@dataclass
class Cut:
    """The step's text is streamed, but the stream closes before its end marker."""

    step: Any = "Half an ans"
    cleanly: bool = True  # False: the connection drops in the middle of the HTTP body


@dataclass
class Stall:
    """The step's text is streamed, and then nothing until the server stops."""

    step: Any = "Half an ans"


@dataclass
class Break:
    """The step's text is streamed, and then an error event: the vendor is overloaded."""

    step: Any = "Half an ans"


@dataclass
class Raw:
    """These very bytes. A list is sent as one HTTP chunk each."""

    body: bytes | list[bytes]
    content_type: str = "application/json"
    status: int = 200
    headers: dict = field(default_factory=dict)


class Vendors:
    """`requests` holds every model request, and `refused` the reason for each one refused.

    With `window`, a request of more tokens (4 bytes each) gets the vendor's "context too long".
    """

    def __init__(self, *steps, repeat=False, window=None, tls=None, burst=False):
        self.requests: list[Asked] = []
        self.refused: list[str] = []
        self.keys = {KEY}
        self.window = window
        self.burst = burst  # a stream's events are written at once, not one by one
        self.checks_signatures = True
        self.connections = 0
        self.loaded = []  # the models that Ollama was asked to load
        self._signed = {}
        self._lock, self._stopped, self._sockets = threading.Lock(), threading.Event(), set()
        self.script(*steps, repeat=repeat)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.vendors = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.env = {
            **{f"{name}_API_KEY": KEY for name in ("ANTHROPIC", "OPENAI", "GEMINI")},
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "GEMINI_BASE_URL": self.url,
            "OLLAMA_HOST": self.url,
        }

    def script(self, *steps, repeat=False):
        """Answer with these from now on. With `repeat`, the last one never runs out."""
        self._steps, self._repeat = list(steps or ["OK"]), repeat or not steps
        return self

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _next(self, asked):
        with self._lock:
            self.requests.append(asked)
            try:
                read(asked, self.keys)
                for signature in asked.signatures if self.checks_signatures else ():
                    if self._signed.get(signature) != asked.protocol:
                        raise Invalid(f"Invalid signature: {signature}")
                if self.window and asked.tokens > self.window:
                    raise replies.too_long(asked, self.window)
                if not self._steps:
                    raise Invalid("The stand-in's script has no more steps.")
            except Invalid as error:
                self.refused.append(error.message)
                return HttpError(error.status, error.message, error.code)
            step = self._steps[0] if self._repeat and len(self._steps) == 1 else self._steps.pop(0)
        return step(asked) if callable(step) else step

    def _render(self, asked, step):
        """The whole body, the events that carry content, and the events that end the stream."""
        if not isinstance(step, Reply):
            step = Reply.of(*(step if isinstance(step, list | tuple) else [step]))
        if step.usage == Usage():
            step = Reply(step.message, step.stop_reason, Usage(asked.tokens, 5))
        with self._lock:
            return replies.render(asked, step, len(self.requests), self._signed)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # a client may hang up at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        vendors = self.server.vendors
        vendors.connections += 1
        vendors._sockets.add(self.connection)
        try:
            super().handle()
        finally:
            vendors._sockets.discard(self.connection)

    def do_GET(self):
        vendors = self.server.vendors
        if self.path != "/api/ps":
            return self._send(Raw(b"404 page not found", "text/plain", 404))
        window = vendors.window or 4096
        loaded = [{"name": name, "context_length": window} for name in vendors.loaded]
        return self._json({"models": loaded})

    def do_POST(self):
        vendors = self.server.vendors
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/api/generate":  # with no prompt, Ollama only loads the model
            name = json.loads(raw)["model"]
            vendors.keys.add("")  # and it asks for no key
            vendors.loaded.append(name if ":" in name else f"{name}:latest")
            return self._json({"model": name, "done": True, "done_reason": "load"})
        asked = Asked(self.path, {key.lower(): value for key, value in self.headers.items()}, raw)
        step = vendors._next(asked)
        if isinstance(step, Raw):
            return self._send(step)
        if isinstance(step, HttpError):
            body = replies.error(asked.protocol, step.status, step.message, step.code)
            return self._json(body, step.status, step.headers)
        if asked.embeds:
            return self._json(replies.embeddings(asked))
        broken = isinstance(step, Cut | Stall | Break)
        whole, content, ending = vendors._render(asked, step.step if broken else step)
        if not broken and not asked.stream:
            return self._json(whole)
        if isinstance(step, Break):
            ending = [replies.error_event(asked.protocol)]
        elif broken:
            ending = []
        events = [replies.event(asked.protocol, item) for item in content + ending]
        events = [b"".join(events)] if vendors.burst else events
        hangs = isinstance(step, Stall) or (isinstance(step, Cut) and not step.cleanly)
        self._send(Raw(events, "text/event-stream"), end=not hangs)
        if isinstance(step, Stall):
            vendors._stopped.wait()
        self.close_connection = hangs
        return None

    def _json(self, body, status=200, headers=None):
        self._send(Raw(json.dumps(body).encode(), status=status, headers=headers or {}))

    def _send(self, raw, end=True):
        self.send_response(raw.status)
        whole = isinstance(raw.body, bytes)
        framing = {"Content-Length": len(raw.body)} if whole else {"Transfer-Encoding": "chunked"}
        for name, value in {"Content-Type": raw.content_type, **framing, **raw.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if whole:
            self.wfile.write(raw.body)
            return
        for piece in filter(None, raw.body):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if end:
            self.wfile.write(b"0\r\n\r\n")


@pytest.fixture
def vendors(monkeypatch):
    """A running stand-in that the environment points at. Retries in this process do not wait."""
    monkeypatch.setattr("gofer.providers._retry.FIRST_DELAY", 0)
    with Vendors() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server
