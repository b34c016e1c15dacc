"""An MCP server that misbehaves on request."""

import os
import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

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


class Amount(BaseModel):
    count: int = 3


def how_many() -> Elicit[Amount]:
    return Elicit("How many?", Amount)


@server.tool()
def order(amount: Annotated[Amount, Resolve(how_many)]) -> str:
    return f"Ordered {amount.count}."


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}."


for number in range(int(sys.argv[1]) if sys.argv[1:] else 0):
    server.add_tool(lambda: "nothing", name=f"filler{number}", description="Does nothing of note.")

server.run()
