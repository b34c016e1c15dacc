"""The Model Context Protocol: use servers' tools, and offer agents and tools to clients."""

from gofer.mcp._config import configured_servers
from gofer.mcp._serving import serve
from gofer.mcp._tools import Server

__all__ = ["Server", "configured_servers", "serve"]
