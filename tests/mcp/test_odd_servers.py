import asyncio
import base64
import json
import sys
from pathlib import Path

import pytest
from msgspec import structs

from gofer import Agent, Session
from gofer.events import ToolOutputDelta
from gofer.mcp._config import configured_servers
from gofer.testing import ScriptedModel, call
from tests.mcp.helpers import FLAKY, echo, use
from tests.mcp.hosted import spec
from tests.support import needs
from tests.support.tools import until

needs.module("mcp")


@pytest.fixture
def server(hosted, start):
    return start("s", url=hosted.url)


def text(words):
    return {"type": "text", "text": words}


def blob(data, kind):
    resource = {"uri": "a://b", "mimeType": kind, "blob": base64.b64encode(data).decode()}
    return {"type": "resource", "resource": resource}


def prefix(request):
    return request.system, [(t.name, t.description, t.input_schema) for t in request.tools]


async def test_malformed_tools_are_mended_or_left_out(hosted, server, caplog):
    hosted.tools = [
        {"name": "bare"},
        spec("loose", inputSchema={"properties": {"a": True}, "required": None}, annotations=[]),
        spec("odd", inputSchema={"properties": {"a": {"type": "text"}}}, outputSchema=3),
        spec("list", inputSchema={"type": "array"}),
        {"description": "No name."},
        None,
    ]
    assert [tool.name for tool in await server.tools()] == ["s_bare", "s_loose", "s_odd"]
    assert '"list"' in caplog.text and "without a name" in caplog.text
    assert await use(server, "s_odd", a="x") == "You are None."


@pytest.mark.parametrize(
    ("result", "told"),
    [
        ({"content": [text("Two.")], "structuredContent": {"a": "é"}}, 'Two.\n{"a": "é"}'),
        ({"content": [text('{"a":1}')], "structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [text("Hi")], "structuredContent": {"result": "Hi"}}, "Hi"),
        ({"structuredContent": [1, 2]}, '{"result": [1, 2]}'),
        ({"content": [text("It misses its schema.")]}, "It misses its schema."),
        ({"content": [blob("Zoë".encode(), "application/json")]}, "Zoë"),
        (
            {"content": [blob(b"\0", "image/bmp")]},
            "[a://b: 1 bytes of image/bmp, which cannot be shown]",
        ),
        ({"content": [blob(b"\0\1", "a/zip")]}, "[a://b: 2 bytes of a/zip, which cannot be shown]"),
        ({"content": [{"type": "chart"}, "Plain", text("A")]}, '{"type": "chart"}\nPlain\nA'),
        (
            {"content": [{"type": "resource_link", "uri": "a://b", "name": "B"}]},
            "[resource a://b: B]",
        ),
    ],
)
async def test_all_of_a_result_reaches_the_model_once(hosted, server, result, told):
    hosted.tools = [spec("get", outputSchema={"type": "object", "required": ["id"]})]
    hosted.result = result
    assert await use(server, "s_get") == told


async def test_an_expired_session_is_renewed_and_the_call_runs_once(hosted, server):
    await server.tools()
    hosted.sessions.clear()
    assert await use(server, "s_whoami") == "You are None."
    assert hosted.calls == ["whoami"]


async def test_progress_is_shown_and_keeps_a_call_alive(hosted, server):
    await server.tools()
    server._link.address = structs.replace(server._link.address, timeout=1.5)
    hosted.progress_steps = 20
    agent = Agent(ScriptedModel(call("s_whoami"), echo), tools=[server])
    events = [event async for event in agent.stream("Go")]
    assert sum(isinstance(event, ToolOutputDelta) for event in events) == 20
    assert events[-1].text == "You are None."


async def test_a_changed_list_is_usable_at_once_and_changes_no_request(hosted, server):
    hosted.list_changed, hosted.tools_after_a_call = True, [spec("export")]
    steps = call("s_whoami"), call("s_export"), "Done", call("s_whoami"), echo, "New"
    agent = Agent(model := ScriptedModel(*steps), tools=[server])
    session = Session(agent)
    await session.run("Go")
    assert "s_export" in model.requests[1].messages[-1].text
    assert "no longer has s_whoami" in (await session.run("Again")).text
    assert hosted.calls == ["whoami", "export"]
    assert all(prefix(request) == prefix(model.requests[0]) for request in model.requests)
    await agent.run("Another session")
    assert "s_export" in [tool.name for tool in model.requests[-1].tools]


async def test_a_server_that_goes_down_changes_no_request(hosted, server):
    model = ScriptedModel("Hi", call("s_whoami"), echo)
    session = Session(Agent(model, tools=[server]))
    await session.run("Hi")
    await server.close()
    hosted.down = True
    assert "HTTP 503" in (await session.run("Go")).text
    assert prefix(model.requests[0]) == prefix(model.requests[-1])
    assert "in cents" in model.requests[-1].system


async def test_a_server_that_comes_late_is_announced_with_its_instructions(hosted, server):
    hosted.down, model = True, ScriptedModel("Hi", call("s_whoami"), echo)
    session = Session(Agent(model, tools=[server]))
    await session.run("Hi")
    hosted.down = False
    assert (await session.run("Go")).text == "You are None."
    assert "in cents" in model.requests[1].messages[-1].text
    assert prefix(model.requests[0]) == prefix(model.requests[-1])


async def test_a_server_of_the_newest_revision_reports_new_tools(start):
    server = start()
    await use(server, "flaky_grow")
    async with asyncio.timeout(30):
        while "flaky_grown" not in [tool.name for tool in await server.tools()]:
            await asyncio.sleep(0.02)
    assert await use(server, "flaky_grown") == "new"


async def test_folders_in_an_editors_file_are_filled_in(monkeypatch):
    monkeypatch.setenv("HOME", str(Path(FLAKY).parent))
    Path("sub").mkdir()
    Path("sub/run.sh").write_text('test "$DATA" = "--in=$PWD" && exec "$@"')
    entry = {"command": "sh", "args": ["run.sh", sys.executable, "~/flaky_server.py"]}
    entry |= {"cwd": "${workspaceFolder}/sub", "env": {"DATA": "--in=${workspaceFolder}${/}sub"}}
    Path(".mcp.json").write_text(json.dumps({"servers": {"here": entry}}))
    [server] = configured_servers()
    try:
        assert "DATA" in await use(server, "here_variables")
    finally:
        await server.close()


async def test_the_search_does_not_displace_an_agents_own_tool(hosted, server):
    def call_tool():
        return "Mine"

    hosted.list_changed = True
    agent = Agent(ScriptedModel(call("call_tool"), echo), tools=[server, call_tool])
    assert (await agent.run("Go")).text == "Mine"


async def test_a_users_idle_connection_is_closed_and_opened_again(hosted, server, monkeypatch):
    monkeypatch.setattr("gofer.mcp._connection.IDLE_SECONDS", 0.3)
    agent = Agent(ScriptedModel("Hi", call("s_whoami"), echo), tools=[server])
    session = Session(agent, user="ada")
    await session.run("Hi")
    [connection] = server._link._connections.values()
    await until(lambda: not connection.usable)
    assert (await session.run("Go")).text == "You are None."
