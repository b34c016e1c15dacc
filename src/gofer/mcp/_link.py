"""Requests to one MCP server, over connections that are opened and renewed as needed."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakKeyDictionary

from gofer import Context, GoferError, Session, Tool, ToolResult
from gofer._secrets.current_user import acting
from gofer._util.threads import spawn
from gofer.events import ToolEnded
from gofer.mcp import _questions
from gofer.mcp._address import ServerAddress, current_user
from gofer.mcp._calls import KEPT_SECONDS, ServerCall
from gofer.mcp._connection import Connection
from gofer.mcp._content import tool_result
from gofer.mcp._offer import Listing, Offer
from gofer.mcp._tools import list_tools

if TYPE_CHECKING:
    import mcp

T = TypeVar("T")


class Link:
    def __init__(self, name: str, address: ServerAddress) -> None:
        self.name = name
        self.address = address
        self._connections: dict[object, Connection] = {}
        self._listings: WeakKeyDictionary[Connection, tuple[int, Listing]] = WeakKeyDictionary()
        self._calls: dict[str, ServerCall] = {}  # by `call_key`

    async def close(self) -> None:
        loop = asyncio.get_running_loop()
        await asyncio.gather(*(c.close() for c in self._connections.values() if c.loop is loop))

    async def listing(self) -> Listing:
        connection = self._connect()
        seen, listing = self._listings.get(connection, (None, None))
        return listing if listing and seen == connection.changes else await self.request(self._list)

    async def _list(self, client: "mcp.Client") -> Listing:
        connection = self._connect()
        changes, declared = connection.changes, client.server_capabilities.tools
        tools = await list_tools(self, client)
        listing = Listing(
            tools, client.instructions or "", bool(declared and declared.list_changed)
        )
        self._listings[connection] = changes, listing
        return listing

    async def call(
        self, tool: Tool, name: str, arguments: dict[str, Any], context: Context
    ) -> ToolResult:
        key, loop = context.call_key, asyncio.get_running_loop()

        def start() -> ServerCall:
            self._calls[key] = ServerCall(partial(self._send_call, name, arguments), context)
            return self._calls[key]

        kept = self._calls.get(key)
        if kept and (kept.task.get_loop() is not loop or kept.task.cancelled()):
            kept = None
        try:
            result = await _questions.finish(tool, context, kept, start)
        finally:
            if (call := self._calls.get(key)) and not call.question:
                self._calls.pop(key).abandon()
            elif call and call is not kept:
                spawn(self._keep_until_ended(key, context))
        if context.run and Offer in context.run.data and self._has_news():
            await context.run.data[Offer].catch_up(self.name)
        return result

    async def _keep_until_ended(self, key: str, context: Context) -> None:
        """A waiting call may be rejected or cancelled by any process, so only the log can tell."""
        assert context.run
        events = Session(None, context.session_id, context.run.store).follow()
        with contextlib.suppress(TimeoutError, GoferError):
            async with asyncio.timeout(KEPT_SECONDS), contextlib.aclosing(events):
                async for event in events:
                    if isinstance(event, ToolEnded) and event.call_id == context.call_id:
                        break
        if call := self._calls.pop(key, None):
            call.abandon()

    async def _send_call(
        self, name: str, arguments: dict[str, Any], call: ServerCall
    ) -> ToolResult:
        def send(client: "mcp.Client") -> Awaitable[Any]:
            return client.call_tool(name, arguments, progress_callback=call.on_progress)

        try:
            return tool_result(await self.request(send, call))
        except GoferError as error:
            return ToolResult.failure(str(error))

    async def request(
        self,
        send: Callable[["mcp.Client"], Awaitable[T]],
        call: ServerCall | None = None,
        *,
        again: bool = True,
    ) -> T:
        """Every request goes through here. Whatever fails is raised as a `GoferError`."""
        connection = self._connect()
        try:
            client = await connection.ready()
        except GoferError as error:
            raise GoferError(f'The MCP server "{self.name}" did not start: {error}') from None
        connection.requests += 1
        try:
            if call is None:
                return await asyncio.wait_for(send(client), self.address.timeout)
            with connection.calls.running(call):
                result: T = await call.within(self.address.timeout, send(client))
                return result
        except Exception as error:
            if not (again and _session_expired(error)) or (call and call.has_asked):
                raise GoferError(await _failure(connection, error, call)) from None
        finally:
            connection.requests -= 1
        connection.retire()  # the server has not looked at the request
        return await self.request(send, call, again=False)

    def _has_news(self) -> bool:
        """Whether the open connection's tools differ from those last listed."""
        connection = self._connections.get(self._key())
        if connection is None or not connection.usable:
            return False
        return self._listings.get(connection, (None, None))[0] != connection.changes

    def _key(self) -> object:
        """A program is shared. A URL gets each user's own credentials, and so a session each."""
        who = acting.get() if self.address.url and current_user() is not None else None
        return asyncio.get_running_loop(), who

    def _connect(self) -> Connection:
        key = self._key()
        if key not in self._connections or not self._connections[key].usable:
            self._connections = {key: c for key, c in self._connections.items() if c.usable}
            self._connections[key] = Connection(self.name, self.address)
        return self._connections[key]

    def disconnect(self) -> None:
        if connection := self._connections.get(self._key()):
            connection.retire()


def _session_expired(error: Exception) -> bool:
    from mcp.shared.exceptions import SessionNotFoundError

    return isinstance(error, SessionNotFoundError)


async def _failure(connection: Connection, error: Exception, call: ServerCall | None) -> str:
    """What to tell the model. A connection that is in doubt is closed."""
    from mcp import MCPError, types
    from mcp.client.oauth import OAuthError

    failed = f'The MCP server "{connection.name}" failed: {await connection.explain(error)}'
    if isinstance(error, OAuthError):
        return failed
    if type(error) is MCPError:  # a healthy server has answered with an error
        if error.code == types.INTERNAL_ERROR and error.data is None:
            return failed
        return f"{error} {json.dumps(error.data)}" if error.data else str(error)
    # A question that nobody answered, or a malformed result, says nothing against the connection.
    if not isinstance(error, ValueError) and not (call and call.question):
        connection.retire()
        failed += " It starts anew on the next call."
    return f"{failed} The call may have taken effect." if call else failed
