"""A request with one fault gets a result or an error with a reason, and `gofer acp` goes on."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from tests.cli.test_acp import AGENT, image, text
from tests.support.command import GOFER
from tests.support.damage import assert_none, faults

UNSTREAMED = "agent = agent.replace(model=ScriptedModel(reply, repeat=True))"
INTERNAL_ERROR = -32603
ALLOWED = {"result": {"outcome": {"outcome": "selected", "optionId": "allow"}}}
FILLED = {"result": {"action": "accept", "content": {"answer": 21}}}
HELLO = {"protocolVersion": 1, "clientCapabilities": {"elicitation": {"form": {}}}}


class RawEditor:
    """Sends what the official client would not."""

    def __init__(self, process):
        self.process, self.answer = process, ALLOWED

    async def ask(self, method, params):
        self._send({"id": "mine", "method": method, "params": params})
        while True:
            message = json.loads(await asyncio.wait_for(self.process.stdout.readline(), 30))
            if "method" not in message:
                return message
            if "id" in message:
                self._send({"id": message["id"], **self.answer})

    async def open(self):
        opened = await self.ask("session/new", {"cwd": os.getcwd(), "mcpServers": []})
        return opened["result"]["sessionId"]

    async def say(self, id, words):
        return await self.ask("session/prompt", {"sessionId": id, "prompt": [text(words)]})

    def _send(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


@pytest.fixture
async def editor():
    Path("agents/helper").mkdir(parents=True)
    Path("agents/helper/agent.py").write_text(AGENT + UNSTREAMED)
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 1 << 24}
    with open("log", "w") as log:
        command = [*GOFER, "acp", "helper", "--trust"]
        process = await asyncio.create_subprocess_exec(*command, stderr=log, **pipes)
    editor = RawEditor(process)
    await editor.ask("initialize", HELLO)
    yield editor
    process.stdin.close()
    await process.communicate()


def requests(id):
    servers = [
        {
            "name": "a",
            "command": "no-such-program",
            "args": ["-v"],
            "env": [{"name": "A", "value": "1"}],
        },
        {
            "name": "b",
            "type": "http",
            "url": "no-address",
            "headers": [{"name": "A", "value": "1"}],
        },
    ]
    prompt = [
        text("Look"),
        image("aGk="),
        {"type": "resource_link", "name": "a", "uri": "file:///a.py#L1"},
        {"type": "resource", "resource": {"uri": "file:///a.py", "text": "x = 1"}},
        {"type": "resource", "resource": {"uri": "b", "blob": "aGk=", "mimeType": "image/png"}},
    ]
    return {
        "session/new": {"cwd": os.getcwd(), "mcpServers": servers},
        "session/load": {"cwd": os.getcwd(), "mcpServers": [], "sessionId": id},
        "session/list": {"cwd": os.getcwd(), "cursor": "0"},
        "session/set_mode": {"sessionId": id, "modeId": "read_only"},
        "session/prompt": {"sessionId": id, "prompt": prompt},
        "initialize": HELLO,
    }


def problem_with(response):
    log = Path("log").read_text(errors="replace")
    Path("log").write_text("")
    if "Traceback" in log:
        return log[-150:]
    return response.get("error", {}).get("code") == INTERNAL_ERROR and str(response)[:200]


async def test_a_request(editor):
    found = {}
    for method, params in requests("id").items():
        for fault in faults(params, 5):
            id = await editor.open()
            response = await editor.ask(method, fault(requests(id)[method]))
            id = response.get("result", {}).get("sessionId", id)
            after = await editor.say(id, "Hi")
            found[method, fault] = problem_with(response) or ("error" in after and str(after)[:200])
    assert_none(found)
    for cursor in "9" * 30, "9" * 5000:
        assert (
            "cursor" in (await editor.ask("session/list", {"cursor": cursor}))["error"]["message"]
        )


async def test_an_answer(editor):
    found = {}
    refusal = {"error": {"code": -32601, "message": "No such method"}}
    write = 'write {"path": "a.txt", "content": "a"}'
    # The protocol's library ends the connection over an "error" that is no object, and takes
    # one without a code for an internal error.
    left_out = ("error",), ("error", "code")
    for words, answer in (write, ALLOWED), (write, refusal), ("seats {}", FILLED):
        for fault in faults(answer, 5, lambda path: path not in left_out):
            id, editor.answer = await editor.open(), fault(answer)
            response = await editor.say(id, words)
            editor.answer = answer
            after = await editor.say(id, "2")
            found[words[:5], fault] = problem_with(response) or (
                "error" in after and str(after)[:200]
            )
    assert_none(found)
    editor.answer = {"result": {"action": []}}
    assert (await editor.say(await editor.open(), "seats {}"))["result"]["stopReason"] == "end_turn"
