"""Offers agents and tools to an MCP client on standard input and output."""

import asyncio
import base64
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from gofer import Agent, Context, GoferError, Session, Tool, ToolResult
from gofer._agent import resolve_tool
from gofer._core.tool_exec import call_alone
from gofer._core.toolbox import Toolbox
from gofer._secrets import mask
from gofer._util.hints import did_you_mean, missing_extra
from gofer._util.threads import spawn
from gofer.errors import UsageError
from gofer.stores import open_store

logger = logging.getLogger("gofer")


async def serve(
    agents: Mapping[str, Agent[Any]], tools: Iterable[Any] = (), store: Any = None
) -> None:
    """Serve until the client leaves. An agent is a tool that takes a task."""
    try:
        from mcp import types
        from mcp.server import Server
        from mcp.server.stdio import stdio_server
    except ImportError:
        raise UsageError(missing_extra("mcp", "Serving MCP")) from None

    offered, store = Toolbox(resolve_tool, tools).tools, open_store(store)
    for name in agents:
        try:
            offered[name] = _AgentTool(name, agents[name], store)
        except GoferError as error:
            logger.warning("%s is not offered: %s", name, error)

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    input_schema=tool.input_schema,
                    annotations=types.ToolAnnotations(read_only_hint=_only_reads(tool)),
                )
                for tool in offered.values()
            ]
        )

    async def call_tool(_: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await _call(offered, params.name, params.arguments or {})
        content: list[Any] = [types.TextContent(text=result.text.encode(errors="replace").decode())]
        for media in result.media:
            if media.media_type.startswith("image/"):
                data = base64.b64encode(media.data).decode()
                content.append(types.ImageContent(data=data, mime_type=media.media_type))
        return types.CallToolResult(content=content, is_error=not result.ok)

    server = Server("gofer", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as (reader, writer):
        await server.run(reader, writer, server.create_initialization_options())


def _only_reads(tool: Tool) -> bool:
    return tool.effect == "read" and type(tool).effect_of is Tool.effect_of


async def _call(offered: Mapping[str, Tool], name: str, arguments: dict[str, Any]) -> ToolResult:
    if (tool := offered.get(name)) is None:
        return ToolResult.failure(f'Unknown tool "{name}". {did_you_mean(name, offered)}')
    context = Context(tool=name)
    try:
        if tool.approval or tool.must_ask(tool.parse(arguments), context):
            return ToolResult.failure(f"{name} needs a person's approval. Ask an agent to do it.")
        return await call_alone(tool, arguments, context)
    except GoferError as error:
        return ToolResult.failure(mask(str(error)))


class _AgentTool(Tool):
    input_schema = {
        "type": "object",
        "properties": {
            "task": {"type": "string"},
            "session": {"type": "string", "description": "Go on with this earlier session."},
        },
        "additionalProperties": False,
    }

    def __init__(self, name: str, agent: Agent[Any], store: Any) -> None:
        self.name, self._agent, self._store = name, agent, store
        self.description = agent.description or f"Give the agent {name} a task."

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        meta = {"mcp": self.name}
        session = Session(self._agent, input.get("session"), self._store, meta=meta)
        if "session" in input:
            first = next(iter(await session.events()), None)
            if getattr(first, "meta", None) != meta:
                return ToolResult.failure(f'{self.name} has no session "{session.id}".')
        try:
            if "task" in input or "session" not in input:
                result = await session.run(input.get("task", ""))
            else:
                result = await session.resume()
        except asyncio.CancelledError:
            if self._agent._given_workflow:  # which has only stopped, and would go on later
                await asyncio.shield(spawn(session.cancel()))
            raise
        lines = [result.text, result.reason]
        for question in result.pending:
            verb = "approve" if question.kind == "approval" else "answer"
            lines.append(
                f"{question.name} waits for the user: {question.preview or question.question}\n"
                f"They run `gofer {verb} {session.id} {question.id}`; then call again with "
                "the session and no task."
            )
        text = "\n".join(filter(None, [*lines, f"[session {session.id}: {result.status}]"]))
        return ToolResult("completed" if result.status in ("done", "waiting") else "failed", text)
