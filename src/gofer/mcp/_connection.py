"""One live connection to an MCP server."""

import asyncio
import atexit
import contextlib
import logging
import os
import re
import tempfile
import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

from gofer._secrets import mask_url
from gofer._util.threads import in_thread, spawn
from gofer.errors import GoferError
from gofer.mcp._address import ServerAddress, current_user, expand, expand_table
from gofer.mcp._calls import Calls
from gofer.mcp._hang_up import on_hang_up

if TYPE_CHECKING:
    import httpx2
    import mcp

    from gofer.mcp._login import Login

MOST_LISTED = 2000
IDLE_SECONDS = 600  # after which one user's connection is closed
_NO_SESSION = re.compile(rb"(no valid|invalid|unknown) session|session (not found|expired)", re.I)
_open: set["Connection"] = set()
# The library logs a traceback for each junk line; the error results say what matters.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    """The library's contexts must be left by the task that entered them, so one task holds them."""

    def __init__(self, name: str, address: ServerAddress) -> None:
        self.name = name
        self.address = address
        self.calls = Calls()
        self.changes = 0  # how often the server has said that its tools have changed
        self.requests = 0  # under way
        self.loop = asyncio.get_running_loop()
        self._client: mcp.Client | None = None
        self._http: httpx2.AsyncClient | None = None
        self._login: Login | None = None
        self._status = 0  # of the last HTTP response to a message
        self._used = time.monotonic()
        self._problem = ""
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._holder = spawn(self._hold())

    @property
    def usable(self) -> bool:
        return not (self._closing.is_set() or self._holder.done())

    async def ready(self) -> "mcp.Client":
        """The client, once it is connected, with fresh tokens in its headers."""
        await self._settled.wait()
        self._used = time.monotonic()
        if self._http and self._client:
            self._http.headers.update(await expand_table(self.address.headers))
        if self._client is None:
            raise GoferError(self._problem or "its connection is closed.")
        return self._client

    def retire(self) -> None:
        """Take no more requests, and close."""
        self._closing.set()
        if not self._settled.is_set():
            self._holder.cancel()

    async def close(self) -> None:
        self.retire()
        await asyncio.wait([self._holder])

    async def explain(self, error: BaseException) -> str:
        """What went wrong and what to do about it, as a sentence that begins in lower case."""
        from mcp.client.oauth import AuthorizationRequiredError

        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, AuthorizationRequiredError) and self._login:
            await self._login.note(error)
            more = " with more permissions" if error.reason == "insufficient_scope" else ""
            user = "" if current_user() is None else f" --user {current_user()}"
            return f"it needs a login{more}. Run: gofer auth login {self.name}{user}"
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self.address.timeout:g} s (timeout)."
        if isinstance(error, FileNotFoundError):
            return f'"{error.filename or self.address.command}" was not found.'
        words = mask_url(str(error).rstrip(".") or type(error).__name__)
        if self._status in (401, 403):
            return f"it refused the credentials (HTTP {self._status}: {words}). Check the token."
        return f"{words} (HTTP {self._status})." if self._status >= 400 else f"{words}."

    async def _hold(self) -> None:
        _open.add(self)
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                await in_thread(import_module, "mcp")  # it takes seconds
                await self._serve_on_some_transport(errors)
            except Exception as error:
                errors.seek(max(0, os.fstat(errors.fileno()).st_size - 400))
                said = " ".join(errors.read().split())
                self._problem = f"{await self.explain(error)} {said}".strip()
            finally:
                self._client = None
                self._closing.set()
                self._settled.set()
                _open.discard(self)

    async def _serve_on_some_transport(self, errors: IO[str]) -> None:
        try:
            await self._serve(self.address.transport == "sse", errors)
        except Exception as error:
            # This is how a server with the old SSE transport answers the first message.
            status = self._status
            old = self.address.transport == "auto" and status in (400, 404, 405)
            if self._settled.is_set() or not old:
                raise
            try:
                await self._serve(True, errors)
            except Exception:
                self._status = status
                raise error from None

    async def _serve(self, sse: bool, errors: IO[str]) -> None:
        import mcp

        from gofer.mcp._middleware import mend_results, on_tools_changed

        async with contextlib.AsyncExitStack() as stack:
            deadline = await stack.enter_async_context(asyncio.timeout(self.address.timeout))
            transport = await (
                self._over_http(stack, sse) if self.address.url else self._program(errors)
            )
            client = mcp.Client(
                on_hang_up(transport, self._hung_up),
                mode="legacy" if sse else "auto",
                client_info=mcp.types.Implementation(name="gofer", version=_version()),
                elicitation_callback=self.calls.on_question,
                middleware=[mend_results(self.name), on_tools_changed(self._changed)],
                validate_tool_results=False,  # the call has run, so its result is worth having
            )
            await stack.enter_async_context(client)
            await self._listen(stack, client)
            deadline.reschedule(None)
            self._client = client
            self._settled.set()
            await self._until_closed()

    async def _until_closed(self) -> None:
        if not self.address.url or current_user() is None:
            await self._closing.wait()
        while not self._closing.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), IDLE_SECONDS)
            if not self.requests and time.monotonic() - self._used >= IDLE_SECONDS:
                self._closing.set()

    async def _listen(self, stack: contextlib.AsyncExitStack, client: "mcp.Client") -> None:
        """From the revision 2026-07-28 on, a server reports changes only to those who ask."""
        from mcp import MCPError

        tools = client.server_capabilities.tools
        if tools and tools.list_changed and client.session.initialize_result is None:
            with contextlib.suppress(MCPError):
                await stack.enter_async_context(client.listen(tools_list_changed=True))

    def _hung_up(self) -> None:
        """The next request gets a new connection. One that is under way reports the failure."""
        if self._settled.is_set() and not self.requests:
            self.retire()

    def _changed(self) -> None:
        self.changes += 1

    async def _program(self, errors: IO[str]) -> Any:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        address = self.address
        # The library adds HOME, PATH and the like to `env`, and nothing else of ours.
        parameters = StdioServerParameters(
            command=os.path.expanduser(await expand(address.command, shared=True)),
            args=[await expand(argument, shared=True) for argument in address.args],
            env=await expand_table(address.env, shared=True),
            cwd=address.cwd and await expand(address.cwd, shared=True),
        )
        return stdio_client(parameters, errors)  # type: ignore[arg-type]

    async def _over_http(self, stack: contextlib.AsyncExitStack, sse: bool) -> Any:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        from gofer.mcp._login import Login

        async def note_status(response: httpx2.Response) -> None:
            if sse or response.request.method == "POST":
                self._status = response.status_code

        url = await expand(self.address.url)
        if self.address.takes_login:
            self._login = Login(self.name, self.address, url)
        self._http = http = httpx2.AsyncClient(
            headers=await expand_table(self.address.headers),
            auth=self._login.auth() if self._login else None,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [_mark_expired_session, note_status]},
        )
        if sse:
            return sse_client(url, httpx_client_factory=lambda *_, **__: http)
        await stack.enter_async_context(http)
        return streamable_http_client(url, http_client=http, keep_open_on_network_error=True)


async def _mark_expired_session(response: "httpx2.Response") -> None:
    """The specification asks for the status 404, but many servers send 400 and say so in words."""
    if response.status_code == 400 and "mcp-session-id" in response.request.headers:
        if _NO_SESSION.search(await response.aread()):
            response.status_code = 404


async def all_pages(
    list_page: Callable[..., Awaitable[Any]], items_of: Callable[[Any], list[Any]]
) -> list[Any]:
    """The items of one of a server's lists; none if the server has no such list."""
    from mcp import MCPError, types

    items: list[Any] = []
    cursors: list[str | None] = [None]
    while len(items) < MOST_LISTED and len(cursors) < MOST_LISTED:
        try:
            page = await list_page(cursor=cursors[-1])
        except MCPError as error:
            if type(error) is MCPError and error.code == types.METHOD_NOT_FOUND:
                break
            raise
        items += items_of(page)
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return items


def _version() -> str:
    from importlib.metadata import version

    return version("gofer")


@atexit.register
def _close_all() -> None:
    """The loop of `run_sync` never ends by itself."""
    running = [connection for connection in _open if connection.loop.is_running()]
    for closed in [asyncio.run_coroutine_threadsafe(c.close(), c.loop) for c in running]:
        with contextlib.suppress(TimeoutError):
            closed.result(10)
