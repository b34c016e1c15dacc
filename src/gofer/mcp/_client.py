"""`Server`: one MCP server, as an extension that gives runs its tools."""

import asyncio
import importlib.util
import logging
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gofer import (
    Agent,
    Extension,
    Reply,
    Request,
    Run,
    Tool,
)
from gofer._config.settings import check
from gofer._secrets import mask
from gofer._util.hints import missing_extra
from gofer._util.terminal import plain
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.mcp._address import ServerAddress, Transport, expand
from gofer.mcp._connection import all_pages
from gofer.mcp._link import Link
from gofer.mcp._offer import Offer
from gofer.mcp._prompts import Prompt

if TYPE_CHECKING:
    import mcp

    from gofer.mcp._login import Login

logger = logging.getLogger("gofer")


class Server(Extension):
    """An MCP server. List it under an agent's `tools`.

        time = Server("time", command="mcp-server-time")
        wiki = Server("wiki", url="https://wiki.example/mcp")
        agent = Agent(tools=[time, wiki])

    Give a `command` to start, with its `args`, `env` and `cwd`, or a `url`, with its `headers`.
    `${NAME}` in a value is a credential or an environment variable. `timeout` is the seconds for
    which the server may be silent. `transport` is "http" or "sse" where trying both will not do,
    and `oauth` names a client that you have registered yourself.

    It connects at the first run and stays connected, to a `url` once for each user.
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
        transport: Transport = "auto",
        oauth: Mapping[str, Any] | None = None,
    ) -> None:
        if bool(command) == bool(url):
            raise UsageError(f'The MCP server "{name}" needs either a command or a url.')
        if importlib.util.find_spec("mcp") is None:
            raise UsageError(missing_extra("mcp", f'The MCP server "{name}"'))
        self.name = name
        given: dict[str, Any] = {"url": url, "timeout": timeout}
        given |= {"command": command, "args": args, "cwd": cwd}
        given |= {"env": dict(env or {}), "headers": dict(headers or {})}
        given |= {"transport": transport, "oauth": dict(oauth or {})}
        self._link = Link(name, check(given, ServerAddress, f'The MCP server "{name}"'))

    async def tools(self) -> list[Tool]:
        """Connect if need be, and give the server's tools, each named SERVER_TOOL."""
        return (await self._link.listing()).tools

    async def prompts(self) -> list[Prompt]:
        """Connect if need be, and give the server's prompts."""

        async def specs(client: "mcp.Client") -> list[Any]:
            if client.server_capabilities.prompts is None:
                return []
            return await all_pages(client.list_prompts, lambda page: page.prompts)

        async def fetch(name: str, arguments: dict[str, str]) -> Any:
            return await self._link.request(lambda client: client.get_prompt(name, arguments))

        return [Prompt(self.name, spec, fetch) for spec in await self._link.request(specs)]

    async def close(self) -> None:
        """Stop the server. The end of the event loop or of the process does so too."""
        await self._link.close()

    # Logging in, as the user of `credentials.acting_as` or else as the process's owner

    async def login(self) -> None:
        """Log in through this machine's browser, as `gofer auth login SERVER` does."""
        await (await self._own_login()).in_browser()
        self._link.disconnect()

    async def begin_login(self, redirect_uri: str) -> str:
        """The address to send the user's browser to. It comes back to `redirect_uri`."""
        return await (await self._own_login()).begin(redirect_uri)

    async def finish_login(self, callback_url: str) -> None:
        """Save the login that the browser came back with. Any process may, as the same user."""
        await (await self._own_login()).finish(callback_url)
        self._link.disconnect()

    async def logout(self) -> bool:
        """Forget the login, and revoke it where the issuer can. Returns whether there was one."""
        self._link.disconnect()
        return await (await self._own_login()).end()

    async def _own_login(self) -> "Login":
        if not self._link.address.takes_login:
            place = "its url or headers" if self._link.address.url else "env"
            raise UsageError(
                f'The MCP server "{self.name}" has no login. Its secrets go in {place}.'
            )
        await in_thread(import_module, "mcp")  # it takes seconds
        from gofer.mcp._login import Login

        return Login(self.name, self._link.address, await expand(self._link.address.url), own=True)

    # The extension. The first of a run's servers acts for all of them.

    async def start(self, run: Run) -> None:
        """Give the run the tools and the instructions of its servers."""
        if Offer not in run.data:
            servers = {e.name: e._link.listing for e in run.extensions if isinstance(e, Server)}
            run.data[Offer] = run.data[self] = offer = Offer(run, servers)
            await offer.begin()

    async def around_model(self, run: Run, request: Request, proceed: Any) -> Reply:
        """Show the model the tools that the session began with."""
        offer: Offer | None = run.data.get(self)
        reply: Reply = await proceed(offer.narrow(request) if offer else request)
        return reply


async def prompts(agent: Agent[Any]) -> list[Prompt]:
    """The prompts of all of an agent's MCP servers. One that fails is left out with a warning."""
    servers = _servers_in([*agent.tools, *agent.extensions])
    found: list[Prompt] = []
    for outcome in await asyncio.gather(*(s.prompts() for s in servers), return_exceptions=True):
        if isinstance(outcome, BaseException):
            logger.warning("%s", plain(mask(str(outcome))))
        else:
            found += outcome
    return found


def _servers_in(entries: Iterable[object]) -> list[Server]:
    found: list[Server] = []
    for entry in entries:
        if isinstance(entry, list | tuple):
            found += _servers_in(entry)
        elif isinstance(entry, Server):
            found.append(entry)
    return found
