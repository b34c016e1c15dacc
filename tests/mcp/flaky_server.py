"""An MCP server that misbehaves on request."""

import os
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("flaky")
wire = os.dup(1)


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool()
def variables() -> str:
    return " ".join(sorted(os.environ))


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    await anyio.sleep(600)


@server.tool()
async def junk() -> str:
    os.write(wire, b"not json \xff\n{\n")
    return "after the junk"


@server.tool()
async def grow(context: Context) -> str:
    server.add_tool(lambda: "new", name="grown")
    await context.notify_tools_changed()
    return "grew"


for number in range(int(sys.argv[1]) if sys.argv[1:] else 0):
    server.add_tool(lambda: "nothing", name=f"filler{number}", description="Does nothing of note.")

server.run()
