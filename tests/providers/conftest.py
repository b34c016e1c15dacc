import json
import os
from dataclasses import dataclass

import pytest
from aiohttp import web

import gofer
from tests.support.vendors import MODELS, vendors  # noqa: F401


@pytest.fixture(params=MODELS)
def protocol(request):
    return request.param


@pytest.fixture
def model(vendors, protocol):  # noqa: F811
    """Each of the four protocols in turn."""
    return gofer.model(MODELS[protocol])


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path):
    """No test finds a developer's cloud login, or asks a metadata address for one."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "CLOUD_ML_", "ANTHROPIC_VERTEX_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "EnvironmentCredential")
    for name in (
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "BOTO_CONFIG",
        "CLOUDSDK_CONFIG",
    ):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))


@dataclass
class Seen:
    path: str
    headers: object
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Server:
    """Answers by `rule(seen)`: a JSON body, (status, JSON body), or a whole response."""

    def __init__(self):
        self.seen, self.rule = [], plain_answer

    async def handle(self, request):
        self.seen.append(seen := Seen(request.raw_path, request.headers, await request.read()))
        answer = self.rule(seen)
        if isinstance(answer, web.Response):
            return answer
        status, body = answer if isinstance(answer, tuple) else (200, answer)
        return web.json_response(body, status=status)

    def script(self, *answers):
        """These in turn, and then a plain answer."""
        left = list(answers)
        self.rule = lambda seen: left.pop(0) if left else plain_answer(seen)

    def refuse(self, refused, message, status=400):
        """Refuse the requests for which `refused(seen)` holds."""
        failure = status, {"error": {"message": message}}
        self.rule = lambda seen: failure if refused(seen) else plain_answer(seen)


def plain_answer(seen):
    if seen.path.endswith(("/messages", "awPredict")):
        return {"content": [{"type": "text", "text": "OK"}], "stop_reason": "end_turn"}
    if seen.path.endswith("/responses"):
        return {"output": [{"type": "message", "content": [{"text": "OK"}]}]}
    if "enerateContent" in seen.path:
        return {"candidates": [{"content": {"parts": [{"text": "OK"}]}, "finishReason": "STOP"}]}
    if "/converse" in seen.path:
        return {"output": {"message": {"content": [{"text": "OK"}]}}, "stopReason": "end_turn"}
    return {"choices": [{"message": {"content": "OK"}, "finish_reason": "stop"}]}


@pytest.fixture
async def server(monkeypatch):
    """A loopback server for one vendor's rule at a time. Every provider's address points at it."""
    from gofer.providers._vendors import VENDORS, url_variable

    monkeypatch.setattr("gofer.providers._retry.FIRST_DELAY", 0)
    made = Server()
    made.plain_answer = plain_answer
    runner = web.ServerRunner(web.Server(made.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    made.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    for provider in VENDORS:
        monkeypatch.setenv(url_variable(provider), made.url)
    yield made
    await runner.cleanup()
