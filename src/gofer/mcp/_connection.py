"""One live connection to an MCP server."""

import asyncio
import atexit
import contextlib
import logging
import os
import re
import tempfile
from importlib import import_module
from typing import IO, TYPE_CHECKING, Any

from msgspec import Struct

from gofer import credentials
from gofer._secrets import looks_secret, mask_url, remember
from gofer._util.threads import in_thread, spawn
from gofer.errors import GoferError, UsageError

if TYPE_CHECKING:
    import mcp

MAX_TOOLS = 2000
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
_open: set["Connection"] = set()
# The library logs a traceback for each junk line; the error results say what matters.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class ServerAddress(Struct, frozen=True, forbid_unknown_fields=True):
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str = ""
    headers: dict[str, str] = {}
    timeout: float = 60.0


class Connection:
    """The library's contexts must be left by the task that entered them, so one task holds them."""

    def __init__(self, address: ServerAddress) -> None:
        self.address = address
        self.tools: list[mcp.types.Tool] = []
        self.loop = asyncio.get_running_loop()
        self._client: mcp.Client | None = None
        self._problem = ""
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._holder = spawn(self._hold())

    @property
    def usable(self) -> bool:
        return not (self._closing.is_set() or self._holder.done())

    async def ready(self) -> "mcp.Client":
        await self._settled.wait()
        if self._client is None:
            raise GoferError(self._problem or "its connection is closed")
        return self._client

    async def close(self) -> None:
        self._closing.set()
        if not self._settled.is_set():
            self._holder.cancel()
        await asyncio.wait([self._holder])

    async def _hold(self) -> None:
        _open.add(self)
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                library = await in_thread(import_module, "mcp")  # it takes seconds
                async with contextlib.AsyncExitStack() as stack:
                    deadline = await stack.enter_async_context(
                        asyncio.timeout(self.address.timeout)
                    )
                    transport = await self._transport(stack, errors)
                    client = await stack.enter_async_context(library.Client(transport))
                    await self._list_tools(client)
                    deadline.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._closing.wait()
            except Exception as error:
                errors.seek(max(0, os.fstat(errors.fileno()).st_size - 400))
                self._problem = f"{self.describe(error)} {' '.join(errors.read().split())}".strip()
            finally:
                self._client = None
                self._closing.set()
                self._settled.set()
                _open.discard(self)

    async def _transport(self, stack: contextlib.AsyncExitStack, errors: IO[str]) -> Any:
        import httpx2
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        address = self.address
        if address.url:
            timeout = httpx2.Timeout(30, read=None)
            http = httpx2.AsyncClient(headers=_expand_table(address.headers), timeout=timeout)
            await stack.enter_async_context(http)
            return streamable_http_client(_expand(address.url), http_client=http)
        # The library adds HOME, PATH and the like to `env`, and nothing else of ours.
        parameters = StdioServerParameters(
            command=os.path.expanduser(_expand(address.command)),
            args=[_expand(argument) for argument in address.args],
            env=_expand_table(address.env),
            cwd=address.cwd,
        )
        return stdio_client(parameters, errors)  # type: ignore[arg-type]

    async def _list_tools(self, client: "mcp.Client") -> None:
        cursor = None
        while len(self.tools) < MAX_TOOLS:
            page = await client.list_tools(cursor=cursor)
            self.tools += page.tools
            if not (cursor := page.next_cursor) or not page.tools:
                break

    def describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it gave no answer in {self.address.timeout:g} s (timeout)."
        if isinstance(error, FileNotFoundError):
            return f'"{error.filename or self.address.command}" was not found.'
        return mask_url(f"{str(error).rstrip('.') or type(error).__name__}.")


def _expand(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        name, default = found.groups()
        secret = (
            None
            if name in os.environ and not looks_secret(name)
            else credentials.find_local(name.lower())
        )
        if (result := secret or os.environ.get(name) or default) is None:
            raise UsageError(f"it needs the variable {name}, which is not set")
        return result

    return _VARIABLE.sub(value, text)


def _expand_table(table: dict[str, str]) -> dict[str, str]:
    expanded = {key: _expand(value) for key, value in table.items()}
    for key, value in expanded.items():
        if looks_secret(key.replace("-", "_")) or key.lower() == "authorization":
            remember(value.rpartition(" ")[2])
    return expanded


@atexit.register
def _close_all() -> None:
    """The loop of `run_sync` never ends by itself."""
    running = [connection for connection in _open if connection.loop.is_running()]
    for closed in [asyncio.run_coroutine_threadsafe(c.close(), c.loop) for c in running]:
        with contextlib.suppress(TimeoutError):
            closed.result(10)
