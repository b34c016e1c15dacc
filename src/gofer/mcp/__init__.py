"""The Model Context Protocol: use servers' tools, and offer agents and tools to clients."""

from gofer.mcp._client import Server, prompts
from gofer.mcp._prompts import Prompt

__all__ = ["Prompt", "Server", "prompts"]
