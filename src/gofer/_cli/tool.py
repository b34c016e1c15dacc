"""`gofer tool`."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Any

import click

from gofer import Agent, Context, GoferError, Tool, ToolResult, _plugins
from gofer._agent import resolve_tool
from gofer._cli.common import json_option, print_rows, prints_aside, trust_option
from gofer._core.tool_exec import call_alone
from gofer._core.toolbox import Toolbox
from gofer._project import trust as folder_trust
from gofer._project.agents import load_agent
from gofer._project.definition import summary
from gofer._project.folders import BUILT_IN, agent_folders, own_folders
from gofer._project.registry import drop_ins, mcp_servers, with_files
from gofer._util.hints import did_you_mean
from gofer._util.terminal import plain
from gofer._util.textfile import decode, json_object, shown, warn
from gofer.errors import InvalidValue, UsageError

_agent_option = click.option(
    "--agent", "agent_name", metavar="NAME", help="Use this agent's tools."
)


@click.group()
def tool() -> None:
    """List tools, or call one without a model."""


@tool.command("list")
@_agent_option
@json_option
@trust_option
def list_command(agent_name: str | None, as_json: bool, trust: bool) -> None:
    """List drop-in tools, built-in ones and those of MCP servers."""
    folder_trust.enter(trust)

    async def rows() -> list[dict[str, Any]]:
        agent = load_agent(agent_name) if agent_name else None
        return [
            {
                "name": found.name,
                "effect": found.effect,
                "source": source,
                "description": found.description if as_json else summary(found.description)[:80],
                "approval": found.approval,
                "input_schema": found.input_schema,
            }
            async for found, source in _tools(agent)
        ]

    columns = ["name", "effect", *["source"] * (not agent_name), "description"]
    with prints_aside():
        listed = asyncio.run(rows())
    print_rows(listed, columns, as_json)


@tool.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@_agent_option
@json_option
@trust_option
def call(name: str, arguments: str, agent_name: str | None, as_json: bool, trust: bool) -> None:
    """Call a tool with the arguments in JSON (- reads standard input). It asks no approval."""
    folder_trust.enter(trust)
    text = decode(sys.stdin.buffer.read(), "input") if arguments == "-" else arguments
    data = json_object(text, "The input of the tool")
    with prints_aside():
        result = asyncio.run(_call(name, data, load_agent(agent_name) if agent_name else None))
    if as_json:
        media = [item.media_type for item in result.media]
        click.echo(json.dumps({"outcome": result.outcome, "text": result.text, "media": media}))
    else:
        click.echo(plain(result.text), err=result.outcome not in ("completed", "waiting"))
        for item in result.media:
            click.echo(plain(f"[{item.media_type}, {len(item.data):,} bytes]"), err=True)
    sys.exit({"completed": 0, "waiting": 3}.get(result.outcome, 1))


async def _call(name: str, arguments: dict[str, Any], agent: Agent[Any] | None) -> ToolResult:
    known = []
    async with aclosing(_tools(agent)) as tools:
        async for found, _ in tools:
            if found.name == name:
                break
            known.append(found.name)
        else:
            raise UsageError(f'Unknown tool "{name}". {did_you_mean(name, known)}')
    config, workspace = (agent.config, agent.workspace) if agent else (None, None)
    context = Context(tool=name, config=config, workspace=workspace)
    try:
        return await call_alone(found, arguments, context)
    except InvalidValue as error:
        schema = json.dumps(found.input_schema)
        raise UsageError(f"Bad arguments for {name}: {error}\nIts schema is: {schema}") from None


async def _tools(agent: Agent[Any] | None) -> AsyncGenerator[tuple[Tool, str], None]:
    """Each tool with its source. The slow ones come last, where a call may not reach."""
    servers: Iterable[Any]
    if agent is None:
        for pair in _local_tools():
            yield pair
        servers = mcp_servers().values()
    else:
        box = Toolbox(resolve_tool, agent.tools)
        for found in box.tools.values():
            yield found, agent.name
        servers = [entry for entry in box.extensions if type(entry).__name__ == "Server"]
    for server in servers:
        try:
            offered = await server.tools()
        except GoferError as error:
            warn(str(error))
            continue
        for found in offered:
            yield found, f"MCP: {server.name}"


def _local_tools() -> Iterator[tuple[Tool, str]]:
    yield from with_files(drop_ins())
    for name in _plugins.names("tools"):
        try:
            tools = Toolbox(resolve_tool, [name]).tools.values()
        except UsageError as error:
            warn(str(error))
            continue
        yield from (
            (found, "built in" if found.name == name else f"built in: {name}") for found in tools
        )
    for folder in agent_folders().values():
        try:
            folder_trust.require(folder)
        except UsageError:
            continue  # `enter` has said so
        for found, source in with_files(drop_ins(own_folders(folder, "tools"))):
            yield (
                found,
                f"built in: {folder.name}" if source.startswith(shown(BUILT_IN)) else source,
            )
