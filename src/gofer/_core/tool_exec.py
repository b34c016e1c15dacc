"""Runs a tool's own code, and turns whatever happens into a result."""

import asyncio
import logging
from typing import TYPE_CHECKING, Any

from gofer._core.context import Context
from gofer._core.extension import ToolUse
from gofer._core.function_tool import FunctionTool
from gofer._core.tool import Tool, ToolResult
from gofer._secrets import mask
from gofer._util import threads
from gofer.errors import Denied, GoferError, LimitReached, StoreError

if TYPE_CHECKING:
    from gofer._core.run import Run

logger = logging.getLogger("gofer")


async def execute(run: "Run | None", use: ToolUse) -> ToolResult:
    seconds = use.tool.timeout or (run.agent.tool_timeout if run else None)
    if seconds is None:
        return await _attempt(use)
    try:
        async with asyncio.timeout(seconds):
            return await _attempt(use)
    except TimeoutError:
        note = "" if use.effect == "read" else " It may still have taken effect."
        return ToolResult("timed_out", f"{use.name} timed out after {seconds:g} s.{note}")


async def _attempt(use: ToolUse) -> ToolResult:
    try:
        if type(use.tool) is FunctionTool:
            value = await use.tool.execute(use.input, use.context)
        else:
            value = await threads.call(use.tool.execute, use.input, use.context)
        result = value if isinstance(value, ToolResult) else ToolResult.success(value)
    except (LimitReached, StoreError):
        raise
    except Denied as error:
        return ToolResult("denied", f"Denied: {error}")
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        text = str(error) if isinstance(error, GoferError) else f"{type(error).__name__}: {error}"
        logger.debug("The tool %s failed: %s", use.name, mask(text))
        result = ToolResult("failed", text, error=error)
    text = mask(result.text)
    return result if text is result.text else result.replace(text=text)


async def call_alone(tool: Tool, arguments: dict[str, Any], context: Context) -> ToolResult:
    """Validate and run one call with no agent, session or policy; raises `InvalidValue`."""
    return await execute(None, ToolUse("", tool, arguments, tool.parse(arguments), context))
