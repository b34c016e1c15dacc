"""An MCP server's tools as ordinary tools."""

import asyncio
import base64
import importlib.util
import logging
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gofer import Context, Extension, GoferError, Media, Reply, Request, Run, Tool, ToolResult
from gofer._config.settings import check
from gofer._secrets import mask
from gofer._util.hints import missing_extra
from gofer._util.terminal import plain
from gofer._util.threads import spawn
from gofer.errors import UsageError
from gofer.mcp import _search
from gofer.mcp._connection import Connection, ServerAddress

if TYPE_CHECKING:
    import mcp

logger = logging.getLogger("gofer")


class Server(Extension):
    """List it under an agent's `tools`. Give a `command` to start, or a `url`.

    It connects at the first run and stays connected. `${NAME}` in a value is a credential or an
    environment variable.
    """

    order = -500  # tools are hidden before anything counts the request's size

    def __init__(
        self,
        name: str,
        *,
        command: str = "",
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        url: str = "",
        headers: Mapping[str, str] | None = None,
        timeout: float = 60.0,
    ) -> None:
        if bool(command) == bool(url):
            raise UsageError(f'The MCP server "{name}" needs either a command or a url.')
        if importlib.util.find_spec("mcp") is None:
            raise UsageError(missing_extra("mcp", f'The MCP server "{name}"'))
        self.name = name
        given = {"command": command, "args": args, "cwd": cwd, "url": url, "timeout": timeout}
        tables = {"env": dict(env or {}), "headers": dict(headers or {})}
        self._address = check(given | tables, ServerAddress, f'The MCP server "{name}"')
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}
        self._tools: tuple[Connection | None, list[Tool]] = None, []

    async def tools(self) -> list[Tool]:
        """Connect if need be, and give the server's tools, each named SERVER_TOOL."""
        connection = self._connect()
        try:
            await connection.ready()
        except GoferError as error:
            raise GoferError(f'The MCP server "{self.name}" did not start: {error}') from None
        if self._tools[0] is not connection:
            self._tools = connection, [_RemoteTool(self, spec) for spec in connection.tools]
        return self._tools[1]

    async def close(self) -> None:
        """Stop the server. The end of the event loop or of the process does so too."""
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await connection.close()

    async def start(self, run: Run) -> None:
        if Server in run.data:
            return
        servers = run.data[Server] = [e for e in run.extensions if isinstance(e, Server)]
        found = await asyncio.gather(*(s.tools() for s in servers), return_exceptions=True)
        tools: list[Tool] = []
        for server, outcome in zip(servers, found, strict=True):
            if isinstance(outcome, BaseException):
                logger.warning("%s", plain(mask(str(outcome))))  # it quotes the server
                run.add_system_context(f'The tools of "{server.name}" are not available now.')
            else:
                tools += [tool for tool in outcome if tool.name not in run.tools]
        run.add_tools(*tools)
        _search.offer(run, tools)

    async def around_model(self, run: Run, request: Request, proceed: Any) -> Reply:
        first = run.data[Server][0] is self
        reply: Reply = await proceed(_search.narrow(run, request) if first else request)
        return reply

    def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        if loop not in self._connections or not self._connections[loop].usable:
            self._connections = {key: c for key, c in self._connections.items() if c.usable}
            self._connections[loop] = Connection(self._address)
        return self._connections[loop]

    async def _call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        connection = self._connect()
        try:
            client = await connection.ready()
            async with asyncio.timeout(self._address.timeout):
                return _result(await client.call_tool(name, arguments))
        except Exception as error:
            if _is_refusal(error):
                return ToolResult.failure(str(error))
            if self._connections.get(connection.loop) is connection:
                del self._connections[connection.loop]
            spawn(connection.close())
            return ToolResult.failure(
                f'The MCP server "{self.name}" failed: {connection.describe(error)} The call may '
                "have taken effect. The server starts anew on the next call."
            )


class _RemoteTool(Tool):
    def __init__(self, server: Server, spec: "mcp.types.Tool") -> None:
        self._server, self._remote_name = server, spec.name
        prefix = re.sub(r"[^\w-]", "_", server.name) + "_"
        self.name = spec.name if spec.name.startswith(prefix) else prefix + spec.name
        self.description = spec.description or spec.title or ""
        self.input_schema = spec.input_schema
        if hints := spec.annotations:
            repeatable = "idempotent" if hints.idempotent_hint else "once"
            self.effect = "read" if hints.read_only_hint else repeatable  # type: ignore[assignment]

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return await self._server._call(self._remote_name, input)


def _is_refusal(error: Exception) -> bool:
    """Whether a healthy server answered with an error."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

    broken = isinstance(error, ConnectionClosedError | SessionNotFoundError)
    return isinstance(error, MCPError) and not broken


def _result(result: "mcp.types.CallToolResult") -> ToolResult:
    texts, media = [], []
    for block in result.content:
        item = getattr(block, "resource", block)
        kind = getattr(item, "mime_type", None) or ""
        data = getattr(item, "data", None) or getattr(item, "blob", None)
        if hasattr(item, "text"):
            texts.append(item.text)
        elif data and (kind.startswith("image/") or kind == "application/pdf"):
            media.append(Media(kind, base64.b64decode(data)))
        else:
            texts.append(f"[{getattr(item, 'uri', None) or kind}]")
    if result.is_error:
        return ToolResult.failure("\n".join(texts))
    return ToolResult.success("\n".join(texts) or result.structured_content, *media)
