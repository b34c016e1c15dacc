"""An MCP server's tools and resources as ordinary tools."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gofer import Context, Tool, ToolResult
from gofer.errors import UsageError
from gofer.mcp._connection import all_pages
from gofer.mcp._content import content_parts
from gofer.schema import Shape

if TYPE_CHECKING:
    import mcp

    from gofer.mcp._link import Link


def prefix_of(server: str) -> str:
    """What the names of a server's tools begin with."""
    return re.sub(r"[^\w-]", "_", server) + "_"


async def list_tools(server: "Link", client: "mcp.Client") -> list[Tool]:
    """The server's tools, and two more if it has resources."""
    from mcp import MCPError

    specs = await all_pages(client.list_tools, lambda page: page.tools)
    tools: list[Tool] = [RemoteTool(server, spec) for spec in specs]
    if client.server_capabilities.resources:
        try:
            # Many servers declare resources and have none.
            has_some = bool(
                (await client.list_resources()).resources
                or (await client.list_resource_templates()).resource_templates
            )
        except (MCPError, ValueError):
            has_some = False
        if has_some:
            tools += [_ListResources(server), _ReadResource(server)]
    by_name: dict[str, Tool] = {}
    for tool in tools:
        by_name.setdefault(tool.name, tool)
    return list(by_name.values())


class RemoteTool(Tool):
    reruns_after_wait = True  # after a wait, it goes on with the request that is under way

    def __init__(self, server: "Link", spec: "mcp.types.Tool") -> None:
        self._server, self._remote_name = server, spec.name
        prefix = prefix_of(server.name)
        self.name = spec.name if spec.name.startswith(prefix) else prefix + spec.name
        self.description = spec.description or ""
        self.input_schema = spec.input_schema
        if hints := spec.annotations:
            repeatable = "idempotent" if hints.idempotent_hint else "once"
            self.effect = "read" if hints.read_only_hint else repeatable  # type: ignore[assignment]

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Where the schema itself is wrong, the server is left to judge the arguments."""
        return super().parse(arguments) if self._schema_compiles else arguments

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return await self._server.call(self, self._remote_name, input, context)

    @cached_property
    def _schema_compiles(self) -> bool:
        try:
            Shape(self.input_schema).check()
        except UsageError:
            return False
        return True


class _ListResources(Tool):
    effect = "read"

    def __init__(self, server: "Link") -> None:
        self._server = server
        self.name = f"{prefix_of(server.name)}list_resources"
        self.description = f'List the documents and data that "{server.name}" has, with their URIs.'

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        return await self._server.request(self._list)

    async def _list(self, client: "mcp.Client") -> str:
        fixed = await all_pages(client.list_resources, lambda page: page.resources)
        templates = await all_pages(client.list_resource_templates, lambda p: p.resource_templates)
        found = [(item.uri, item) for item in fixed] + [(t.uri_template, t) for t in templates]
        lines = (f"{uri} {item.name} {item.description or ''}".strip() for uri, item in found)
        return "\n".join(lines) or "There are no resources."


class _ReadResource(Tool):
    effect = "read"
    input_schema = {
        "type": "object",
        "properties": {"uri": {"type": "string", "description": "With any {parts} filled in."}},
        "required": ["uri"],
    }

    def __init__(self, server: "Link") -> None:
        self._server = server
        self.name = f"{prefix_of(server.name)}read_resource"
        self.description = f'Read a resource of "{server.name}".'

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        result = await self._server.request(lambda client: client.read_resource(input["uri"]))
        parts = content_parts(result.contents)
        text = "\n".join(part for part in parts if isinstance(part, str))
        return ToolResult.success(text, *(part for part in parts if not isinstance(part, str)))
