"""What the policy knows of the tools that keep to the workspace."""

from typing import Any

from gofer import Context, Tool, ToolUse


class ConfinedTool(Tool):
    """A tool that can change only the workspace, so that the mode `auto` lets it run."""

    def is_confined(self, input: dict[str, Any], context: Context) -> bool:
        """Whether that holds for this call, its `needs` aside."""
        return True

    def needs(self, input: dict[str, Any], context: Context) -> list[str]:
        """What the call asks for beyond the sandbox, with real, absolute paths."""
        return []


def needs_of(use: ToolUse) -> list[str]:
    return use.tool.needs(use.input, use.context) if isinstance(use.tool, ConfinedTool) else []


def is_confined(use: ToolUse) -> bool:
    return isinstance(use.tool, ConfinedTool) and use.tool.is_confined(use.input, use.context)
