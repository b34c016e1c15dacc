"""What the model is shown of MCP servers, which stays the same through a session.

A changed list of tools or system prompt would void the vendor's cache and Claude's thinking. So
the first run logs what it shows, and every other tool is reached through `find_tools`.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from gofer import Context, Event, GoferError, Request, Run, Tool, ToolResult
from gofer._secrets import mask
from gofer._util.terminal import plain
from gofer.events import Feedback
from gofer.mcp._search import CallTool, FindTools, Indirection
from gofer.mcp._tools import prefix_of

logger = logging.getLogger("gofer")
MOST_SHOWN = 20
_LONGEST_INSTRUCTIONS = 10_000


class Listing(NamedTuple):
    """What a server has now."""

    tools: list[Tool]
    instructions: str
    may_change: bool


class ToolsOffered(Event):
    """What the model is shown of these MCP servers."""

    servers: list[str]
    system: str
    shown: dict[str, tuple[str, dict[str, Any]]]  # each tool's description and schema
    names: list[str]  # of all tools, shown or not
    searchable: bool


class ToolsAnnounced(Event):
    """The model was told of tools that came after the session began."""

    names: list[str]


class Offer:
    """One run's MCP tools."""

    def __init__(self, run: Run, servers: Mapping[str, Callable[[], Awaitable[Listing]]]) -> None:
        self._run = run
        self._servers = servers
        self._listings: dict[str, Listing] = {}
        self._problems: dict[str, str] = {}
        self._tools: dict[str, Tool] = {}  # the live ones, and stand-ins for those that are gone
        self._offered = ToolsOffered([], "", {}, [], False)
        self._shown: list[Tool] = []

    async def begin(self) -> None:
        run = self._run
        await asyncio.gather(*map(self._list, self._servers))
        live = self._live()
        earlier = [e for e in run.state.all(ToolsOffered) if e.servers == list(self._servers)]
        # Without a search, only a new offer can bring the new tools of an upgraded server.
        if earlier and (earlier[-1].searchable or live.keys() <= earlier[-1].shown.keys()):
            self._offered = earlier[-1]
        else:
            self._offered = self._new_offer(live)
            await run.emit(self._offered)
        self._shown = [self._stand_in(name, *spec) for name, spec in self._offered.shown.items()]
        if self._offered.system:
            run.add_system_context(self._offered.system)
        if self._offered.searchable:
            run.add_tools(FindTools(self._live, self._problems), CallTool())
            run.extensions.append(Indirection(tuple(map(prefix_of, self._servers))))
        await self._install()

    async def catch_up(self, server: str) -> None:
        """Take in a server's changed tools in mid-run."""
        await self._list(server)
        await self._install()

    def narrow(self, request: Request) -> Request:
        others = [spec for spec in request.tools if self._tools.get(spec.name) is not spec]
        allowed = {spec.name for spec in request.tools} - {spec.name for spec in others}
        return request.replace(tools=others + [t for t in self._shown if t.name in allowed])

    async def _list(self, server: str) -> None:
        try:
            self._listings[server] = await self._servers[server]()
            self._problems.pop(server, None)
        except GoferError as error:
            self._problems[server] = mask(str(error))
            logger.warning("%s", plain(self._problems[server]))  # it quotes the server

    def _live(self) -> dict[str, Tool]:
        """The tools that the servers have now, but for those whose names the agent uses."""
        own = self._run.tools.keys() - self._tools.keys()
        listings = (self._listings[name] for name in self._servers if name in self._listings)
        return {t.name: t for listing in listings for t in listing.tools if t.name not in own}

    def _new_offer(self, live: dict[str, Tool]) -> ToolsOffered:
        names_are_free = not {FindTools.name, CallTool.name} & {*self._run.tools, *live}
        hidden = names_are_free and len(live) > MOST_SHOWN
        lines = list(filter(None, map(self._instructions, self._servers)))
        if hidden:
            groups = ", ".join(self._servers)
            lines.append(f"find_tools searches {len(live)} more tools, for: {groups}.")
        for name in filter(self._problems.__contains__, self._servers):
            lines.append(f'The tools of "{name}" were not available when this session began.')
        shown = {} if hidden else {n: (t.description, t.input_schema) for n, t in live.items()}
        may_change = any(listing.may_change for listing in self._listings.values())
        searchable = names_are_free and (hidden or may_change or bool(self._problems))
        return ToolsOffered(list(self._servers), "\n\n".join(lines), shown, list(live), searchable)

    def _instructions(self, server: str) -> str:
        text = mask(self._listings[server].instructions.strip()) if server in self._listings else ""
        if len(text) > _LONGEST_INSTRUCTIONS:
            text = f"{text[:_LONGEST_INSTRUCTIONS]} [The rest is cut.]"
        return text and f'The MCP server "{server}" says about its tools:\n{text}'

    async def _install(self) -> None:
        """Make the live tools callable, and tell the model of those that are new to it."""
        run, live = self._run, self._live()
        gone = {t.name: t for t in self._shown if t.name in self._tools or t.name not in run.tools}
        for name in self._tools:
            run.tools.pop(name, None)
        self._tools = gone | live
        run.add_tools(*self._tools.values())
        announced = (name for event in run.state.all(ToolsAnnounced) for name in event.names)
        known = {*self._offered.names, *announced}
        if self._offered.searchable and (new := [name for name in live if name not in known]):
            more = f" and {len(new) - MOST_SHOWN} more" if len(new) > MOST_SHOWN else ""
            lines = [f"New tools, which find_tools describes: {', '.join(new[:MOST_SHOWN])}{more}."]
            for server, listing in self._listings.items():
                if not any(tool.name in known for tool in listing.tools):
                    lines.append(self._instructions(server))
            run.emit(ToolsAnnounced(new))
            await run.emit(Feedback("\n\n".join(filter(None, lines)), "mcp"))

    def _stand_in(self, name: str, description: str, schema: dict[str, Any]) -> Tool:
        def why() -> str:
            problems = (p for s, p in self._problems.items() if name.startswith(prefix_of(s)))
            return next(problems, f"The server no longer has {name}.")

        return _StandIn(name, description, schema, why)


class _StandIn(Tool):
    """A tool as the model first saw it. It runs only if the real one is gone, to say why."""

    effect = "read"

    def __init__(
        self, name: str, description: str, schema: dict[str, Any], why: Callable[[], str]
    ) -> None:
        self.name, self.description, self.input_schema, self._why = name, description, schema, why

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        return arguments

    async def execute(self, input: dict[str, Any], context: Context) -> ToolResult:
        return ToolResult.failure(self._why())
