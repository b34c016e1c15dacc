"""MCP's own suite for clients: every scenario of the revision 2025-11-25."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gofer import Agent, GoferError, Session
from gofer.testing import ScriptedModel, call
from tests.mcp.helpers import echo, loopback_only
from tests.support import needs

needs.module("mcp")
AUTH = """metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd pre-registration
scope-from-www-authenticate scope-from-scopes-supported scope-omitted-when-undefined scope-step-up
scope-retry-limit token-endpoint-auth-basic token-endpoint-auth-post token-endpoint-auth-none"""
SCENARIOS = ["initialize", "tools_call", "elicitation-sep1034-client-defaults", "sse-retry"]
SCENARIOS += [f"auth/{name}" for name in AUTH.split()]
# The suite starts its client as a program. This one hands the job to the test, and waits for it.
RELAY = """import json, os, socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as test:
    job = sys.argv[2], json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    test.sendall(json.dumps(job).encode() + b"\\n")
    test.recv(1)
"""


def test_no_scenario_is_left_out():
    command = [needs.program("mcp-conformance"), "list", "--client"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert {line.split()[1] for line in lines if "2025-11-25" in line} == set(SCENARIOS)


async def call_every_tool(server):
    """Returns what the model was told."""
    told = []
    for tool in await server.tools():
        arguments = dict.fromkeys(tool.input_schema.get("required", ()), 2)
        session = Session(Agent(ScriptedModel(call(tool.name, **arguments), echo), tools=[server]))
        result = await session.run("Go")
        for question in result.pending:
            await session.answer(question.id, "{}")
            result = await session.resume()
        told.append(result.text)
    return " ".join(told)


async def as_a_user(server):
    """Log in whenever gofer says to, but not for ever."""
    for logins in range(3):
        if logins:
            await server.login()
        try:
            told = await call_every_tool(server)
        except GoferError as error:
            told = str(error)
        if "gofer auth login suite" not in told:
            break
    return told


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_scenario(scenario, start, browser):
    Path("relay.py").write_text(RELAY)
    arrived = asyncio.Queue()
    async with await asyncio.start_server(
        lambda *ends: arrived.put_nowait(ends), "127.0.0.1"
    ) as relay:
        client = f"{sys.executable} -S relay.py {relay.sockets[0].getsockname()[1]}"
        command = [needs.program("mcp-conformance"), "client", "--command", client]
        command += ["--scenario", scenario, "--timeout", "120000"]
        suite = await asyncio.create_subprocess_exec(
            *command, env=loopback_only(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        ended = asyncio.create_task(suite.communicate())
        ended.add_done_callback(lambda _: arrived.put_nowait((None, None)))
        reader, writer = await arrived.get()
        assert reader, ended.result()[0].decode()
        try:
            url, given = json.loads(await reader.readline())
            oauth = {key: given[key] for key in ("client_id", "client_secret") if key in given}
            if scenario == "auth/basic-cimd":
                oauth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
            server = start("suite", url=url, oauth=oauth)
            told = await as_a_user(server)
            await server.close()
        finally:
            writer.close()
            report = (await ended)[0].decode()
    assert suite.returncode == 0 and "0 failed, 0 warnings" in report, f"{told}\n{report}"
    assert ("gofer auth login" in told) == (scenario == "auth/scope-retry-limit"), told
