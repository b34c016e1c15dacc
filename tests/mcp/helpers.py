import asyncio
import contextlib
import os
import socket
import subprocess
from pathlib import Path

from gofer import Agent
from gofer.testing import ScriptedModel, call
from tests.support import needs

FLAKY = str(Path(__file__).with_name("flaky_server.py"))


def echo(request):
    return request.messages[-1].text


async def use(server, name, /, **arguments):
    model = ScriptedModel(call(name, **arguments), echo)
    return (await Agent(model, tools=[server]).run("Go")).text


def loopback_only():
    """Variables for Node programs that have no setting for the address that they listen on."""
    Path("loopback.cjs").write_text(
        # Not `listen`: given a host, it binds too late for those who read the port at once.
        "const s = require('net').Server.prototype, bind = s._listen2;"
        "s._listen2 = function (host, port, family, ...rest) {"
        " return bind.call(this, '127.0.0.1', port, 4, ...rest) }"
    )
    return {"PATH": os.environ["PATH"], "NODE_OPTIONS": "-r ./loopback.cjs"}


@contextlib.asynccontextmanager
async def everything(transport, port=0):
    """The reference server, over HTTP."""
    with socket.create_server(("127.0.0.1", port)) as probe:
        port = probe.getsockname()[1]
    command = [needs.program("mcp-server-everything"), transport]
    env = loopback_only() | {"PORT": str(port)}
    process = await asyncio.create_subprocess_exec(*command, env=env, stderr=subprocess.PIPE)
    try:
        while str(port).encode() not in (line := await process.stderr.readline()):
            assert line
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        await process.wait()
