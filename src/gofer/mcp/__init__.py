"""The Model Context Protocol: use servers' tools, and offer agents and tools to clients."""

from gofer.mcp._tools import Server

__all__ = ["Server"]
