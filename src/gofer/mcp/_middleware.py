"""Mends what servers send before the library reads it, which is all or nothing."""

import json
import logging
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.client import NotificationFilter
from pydantic import TypeAdapter, ValidationError

from gofer._util.terminal import plain

logger = logging.getLogger("gofer")
_BLOCK: TypeAdapter[Any] = TypeAdapter(types.ContentBlock)


def on_tools_changed(notice: Callable[[], None]) -> NotificationFilter:
    """A filter sees the notification before the result that follows it is delivered."""

    def look(message: Any) -> Any:
        if message.method == "notifications/tools/list_changed":
            notice()
        return message

    return NotificationFilter(look)


def mend_results(server: str) -> Any:
    """Middleware by which one malformed tool, or block of a result, costs only itself."""

    async def mend(message: Any, proceed: Any) -> dict[str, Any]:
        result: dict[str, Any] = await proceed(message)
        if message.method == "tools/list":
            tools = (_sound_tool(server, tool) for tool in result.get("tools") or ())
            return result | {"tools": list(filter(None, tools))}
        if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
            return _sound_result(result)
        return result

    return mend


def _sound_tool(server: str, tool: Any) -> dict[str, Any] | None:
    if not isinstance(tool, dict) or not isinstance(tool.get("name"), str) or not tool["name"]:
        logger.warning('The MCP server "%s" lists a tool without a name. It is left out.', server)
        return None
    schema = tool.get("inputSchema") or {}
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        name = plain(tool["name"])
        logger.warning(
            '"%s" of the MCP server "%s" is left out: its input is no object.', name, server
        )
        return None
    schema = schema | {"type": "object"}
    properties, required = schema.pop("properties", None), schema.pop("required", None)
    if isinstance(properties, dict):
        schema["properties"] = {k: v if isinstance(v, dict) else {} for k, v in properties.items()}
    if isinstance(required, list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    # Only what gofer uses is kept, so a flaw in the rest does no harm.
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or tool.get("title") or ""),
        "inputSchema": schema,
        "annotations": {key: hints.get(key) is True for key in ("readOnlyHint", "idempotentHint")},
    }


def _sound_result(result: dict[str, Any]) -> dict[str, Any]:
    content = result.get("content") or []
    blocks = list(map(_sound_block, content if isinstance(content, list) else [content]))
    sound = result | {"content": blocks, "isError": bool(result.get("isError"))}
    if not isinstance(data := sound.get("structuredContent"), dict):
        sound.pop("structuredContent", None)
        if data is not None:
            sound["structuredContent"] = {"result": data}
    return sound


def _sound_block(block: Any) -> Any:
    try:
        _BLOCK.validate_python(block, by_name=False)
        if "type" in block:
            return block
    except ValidationError:
        pass
    text = block if isinstance(block, str) else json.dumps(block, ensure_ascii=False)
    return {"type": "text", "text": text}
