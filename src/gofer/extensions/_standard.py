"""The extensions that every agent has."""

from typing import Any

from gofer import Agent, Ask, Extension, Run, ToolUse


class _Flagged(Extension):
    async def check_tool(self, run: Run, use: ToolUse) -> Ask | None:
        return Ask() if use.tool.approval else None


def standard_extensions(agent: Agent[Any]) -> list[Extension]:
    return [_Flagged()]
