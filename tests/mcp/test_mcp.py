import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec import structs

from gofer import Agent, GoferError, Session, configure
from gofer.errors import UsageError
from gofer.mcp import prompts
from gofer.mcp._config import configured_servers
from gofer.messages import Reply, ToolCall
from gofer.testing import ScriptedModel, call
from tests.mcp.helpers import FLAKY, echo, everything, use
from tests.support import needs
from tests.support.command import GOFER, gofer
from tests.support.tools import until

needs.module("mcp")


def alive(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_real_servers_tools_are_validated_and_called(start):
    server = start("time", command=needs.program("mcp-server-time"))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in await use(server, "time_convert_time", time="12:00", **zones)
    assert "Bad arguments" in await use(server, "time_convert_time", **zones)


async def test_a_real_servers_changes_meet_the_policy(start, tmp_path):
    subprocess.run([needs.program("git"), "init", "-q"], check=True)
    Path("a.txt").write_text("a")
    server, repo = start("git", command=needs.program("mcp-server-git")), str(tmp_path)
    status = call("git_status", repo_path=repo)
    model = ScriptedModel(status, call("git_add", repo_path=repo, files=["a.txt"]), status, echo)
    session = Session(Agent(model, tools=[server], approval="ask_before_changes"))
    [question] = (await session.run("Go")).pending
    assert question.name == "git_add"
    await session.approve(question.id)
    assert "new file" in (await session.resume()).text


async def test_a_real_server_over_http_gives_text_and_images(start):
    async with everything("streamableHttp") as url:
        server = start("all", url=f"{url}/mcp")
        assert "hello" in await use(server, "all_echo", message="hello")
        model = ScriptedModel(call("all_get-tiny-image"), "Seen")
        await Agent(model, tools=[server]).run("Go")
        assert model.requests[1].messages[-1].parts[0].media[0].data.startswith(b"\x89PNG")


@pytest.mark.parametrize("transport", ["auto", "sse"])
async def test_a_real_server_on_the_old_transport_works(start, transport):
    async with everything("sse") as url:
        server = start("all", url=f"{url}/sse", transport=transport)
        assert "hello" in await use(server, "all_echo", message="hello")


@pytest.mark.parametrize(("kind", "path"), [("sse", "sse"), ("streamableHttp", "mcp")])
async def test_the_first_call_after_a_servers_restart_works(start, kind, path):
    async with everything(kind) as url:
        server = start("all", url=f"{url}/{path}")
        assert "one" in await use(server, "all_echo", message="one")
    async with everything(kind, int(url.rpartition(":")[2])):
        assert await use(server, "all_echo", message="two") == "Echo: two"


async def test_a_program_that_died_between_calls_is_started_for_the_next(start):
    server = start()
    first = await use(server, "flaky_pid")
    os.kill(int(first), signal.SIGKILL)
    await until(lambda: not any(each.usable for each in server._link._connections.values()))
    assert int(await use(server, "flaky_pid")) != int(first)


async def test_a_real_server_has_instructions_resources_and_prompts(start):
    server = start("all", command=needs.program("mcp-server-everything"))
    listed = await use(server, "all_list_resources")
    assert "demo://resource/dynamic/text/{resourceId}" in listed
    assert "Resource 7" in await use(
        server, "all_read_resource", uri="demo://resource/dynamic/blob/7"
    )
    assert "not found" in await use(server, "all_read_resource", uri="demo://nothing")
    agent = Agent(model := ScriptedModel(echo, echo), tools=[[server]])
    prompt = {prompt.name: prompt for prompt in await prompts(agent)}["all:args-prompt"]
    assert prompt.usage == "CITY [STATE]"
    for typed in ('"Coeur d\'Alene" North Idaho', 'STATE="North Idaho" Coeur d\'Alene'):
        assert "Coeur d'Alene, North Idaho" in (await agent.run(await prompt.render(typed))).text
    assert 'The MCP server "all" says' in model.requests[0].system
    with pytest.raises(UsageError, match=r"CITY is missing. Usage: /all:args-prompt CITY \[STATE"):
        await prompt.render("")


async def test_a_server_inherits_only_what_is_named_for_it(start, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-servers")
    monkeypatch.setenv("WIKI_TOKEN", "wiki-0123456789")
    server = start(command=sys.executable, args=[FLAKY], env={"GIVEN": "${WIKI_TOKEN}"})
    names = (await use(server, "flaky_variables")).split()
    assert "GIVEN" in names
    assert not {"OPENAI_API_KEY", "WIKI_TOKEN"} & set(names)


async def test_a_server_that_dies_hangs_or_writes_junk_is_started_anew(start):
    server = start()
    first = await use(server, "flaky_pid")
    assert await use(server, "flaky_junk") == "after the junk"
    assert await use(server, "flaky_pid") == first
    assert "starts anew" in await use(server, "flaky_die")
    second = await use(server, "flaky_pid")
    model = ScriptedModel(call("flaky_hang"), echo)
    assert "timed out" in (await Agent(model, tools=[server], tool_timeout=0.2).run("Go")).text
    await server.close()
    assert second != first
    assert not alive(second)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"command": "no-such-program"}, "was not found"),
        ({"command": "sh", "args": ["-c", "echo bad flag >&2"]}, "bad flag"),
        ({"command": "sleep", "args": ["600"], "timeout": 0.3}, "no answer in 0.3 s"),
        ({"command": "sh", "env": {"A": "${UNSET_THING}"}}, "UNSET_THING"),
    ],
)
async def test_a_server_that_does_not_start_says_why_and_stops_no_run(start, caplog, options, why):
    server = start("broken", **options)
    assert (await Agent(ScriptedModel("Fine"), tools=[server]).run("Go")).text == "Fine"
    assert why in caplog.text
    with pytest.raises(GoferError, match="did not start"):
        await server.tools()


async def test_many_tools_are_found_through_a_search(start):
    server = start(command=sys.executable, args=[FLAKY, "100"])
    arguments = {"name": "flaky_variables", "arguments": {}}
    indirect = Reply.of(ToolCall("c1", "call_tool", arguments))
    model = ScriptedModel(call("find_tools", query="list variables"), indirect, echo)
    session = Session(Agent(model, tools=[server], approval="ask_before_changes"))
    [question] = (await session.run("Go")).pending
    assert question.name == "flaky_variables"  # the policy sees the tool itself
    await session.approve(question.id)
    assert "PATH" in (await session.resume()).text
    assert "flaky_variables: \nArguments: {" in model.requests[1].messages[-1].text
    first, _, last = model.requests
    assert {"find_tools", "call_tool"} <= {spec.name for spec in first.tools}
    assert not [spec for spec in first.tools if spec.name.startswith("flaky")]
    assert [spec.name for spec in last.tools] == [spec.name for spec in first.tools]
    assert last.messages[-2].parts == indirect.message.parts  # as the model wrote it


def test_a_blocking_program_exits_cleanly_and_leaves_no_server():
    code = f"""
import sys
from gofer import Agent
from gofer.mcp import Server
from gofer.testing import ScriptedModel, call
model = ScriptedModel(call("flaky_junk"), call("flaky_pid"), lambda r: r.messages[-1].text)
server = Server("flaky", command=sys.executable, args=[{FLAKY!r}])
print(Agent(model, tools=[server]).run_sync("Go").text)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not alive(done.stdout)


def test_servers_come_from_settings_and_from_another_products_file(caplog):
    servers = {
        "a": {"type": "stdio", "command": "a", "autoApprove": []},
        "off": {"command": "b", "disabled": True},
        "bad": {"command": ["c"]},
    }
    text = json.dumps({"mcpServers": servers}, indent=1).replace("\n", "\r\n")
    Path(".mcp.json").write_bytes(b"\xef\xbb\xbf" + text.encode())
    configure(mcp={"wiki": {"url": "http://127.0.0.1:1/mcp"}})
    assert [server.name for server in configured_servers()] == ["a", "wiki"]
    assert '"bad"' in caplog.text
    configure(mcp={"wiki": {"comand": "x"}})
    with pytest.raises(UsageError, match='Did you mean "command"'):
        configured_servers()


async def test_gofer_serves_its_agents_and_tools_to_an_mcp_client(start):
    Path("agents/greeter").mkdir(parents=True)
    Path("agents/greeter/agent.py").write_text(
        "from gofer import Agent\nfrom gofer.testing import ScriptedModel\n"
        "agent = Agent(ScriptedModel(lambda r: 'Hello, ' + r.messages[-1].text))\n"
    )
    Path(".gofer/tools").mkdir(parents=True)
    Path(".gofer/tools/double.py").write_text(
        "from gofer import tool\n@tool(effect='read')\ndef double(n: int):\n"
        "    print('noise')\n    return 2 * n\n"
    )
    arguments = [*GOFER[1:], "serve", "--mcp", "--trust"]
    home = {"GOFER_HOME": os.environ["GOFER_HOME"]}
    server = start("g", command=GOFER[0], args=arguments, env=home)
    assert "Hello, Ada" in await use(server, "g_greeter", task="Ada")
    assert await use(server, "g_double", n=21) == "42"


SLOW_WORKFLOW = """
import asyncio, pathlib
from gofer import workflow

@workflow
async def agent(task: str) -> None:
    pathlib.Path("began").touch()
    await asyncio.Event().wait()
"""


async def test_a_clients_cancel_ends_a_served_workflow(start):
    Path("agents/slow").mkdir(parents=True)
    Path("agents/slow/agent.py").write_text(SLOW_WORKFLOW)
    arguments = [*GOFER[1:], "serve", "--mcp", "--trust"]
    home = {"GOFER_HOME": os.environ["GOFER_HOME"]}
    server = start("g", command=GOFER[0], args=arguments, env=home)
    calling = asyncio.create_task(use(server, "g_slow", task="Go"))
    await until(Path("began").exists)
    calling.cancel()
    await asyncio.wait([calling])
    await until(lambda: "cancelled" in gofer("sessions", "list").stdout)


async def test_a_call_that_passes_the_servers_timeout_fails_and_the_server_starts_anew(start):
    server = start()
    first = await use(server, "flaky_pid")
    usual = (
        server._link.address
    )  # the same limit holds for starting, which a busy machine would miss
    server._link.address = structs.replace(usual, timeout=0.2)
    told = await use(server, "flaky_hang")
    assert "no answer in" in told and "may have taken effect" in told
    server._link.address = usual
    assert await use(server, "flaky_pid") != first
    await until(lambda: not alive(first))


def test_an_editors_file_with_comments_loads_and_one_bad_entry_costs_only_itself(caplog):
    Path(".mcp.json").write_text(
        """{ // ours
          "MCPServers": {
            "web": {"url": "http://127.0.0.1:1//a,]", /* two
            lines */ "headers": null,},
            "local": {"Command": "a", "env": {"PORT": 80}}, // last
            "off": {"command": "a", "enabled": false},
            "bad": "text", // a slip
          },
        }"""
    )
    web, local = (server._link.address for server in configured_servers())
    assert (web.url, local.command, local.env) == ("http://127.0.0.1:1//a,]", "a", {"PORT": "80"})
    assert '"bad"' in caplog.text
