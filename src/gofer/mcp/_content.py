"""A server's content as text and media for the model."""

import base64
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gofer import Media, ToolResult
from gofer._util.media_types import VIEWABLE, plain_type
from gofer._util.textfile import to_text

if TYPE_CHECKING:
    from mcp import types


def tool_result(result: "types.CallToolResult") -> ToolResult:
    """The result of a call, with the structured data that its text does not hold already."""
    parts = content_parts(result.content)
    texts = [part for part in parts if isinstance(part, str)]
    if (data := result.structured_content) is not None and not _repeats(data, texts):
        texts.append(json.dumps(data, ensure_ascii=False))
    media = tuple(part for part in parts if isinstance(part, Media))
    return ToolResult("failed" if result.is_error else "completed", "\n".join(texts), media)


def content_parts(blocks: Iterable[Any]) -> list[str | Media]:
    """The blocks of a result or a prompt, or the contents of a resource."""
    return list(map(_part, blocks))


def _part(block: Any) -> str | Media:
    from mcp import types

    match block:
        case types.TextContent() | types.TextResourceContents():
            return block.text
        case types.EmbeddedResource():
            return _part(block.resource)
        case types.BlobResourceContents():
            return _binary(block.blob, block.mime_type or "", block.uri)
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, block.type)
        case _:
            about = " ".join(filter(None, (block.name, block.description)))
            return f"[resource {block.uri}: {about}]"


def _binary(encoded: str, media_type: str, name: str) -> str | Media:
    kind = plain_type(media_type)
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[{name}: the server's data is not base64]"
    if data and kind in VIEWABLE:
        return Media(kind, data)
    is_binary = b"\0" in data or "\ufffd" in data.decode(errors="replace")
    if kind.startswith("text/") or not is_binary:
        return to_text(data, "replace")
    return f"[{name}: {len(data):,} bytes of {kind or 'binary data'}, which cannot be shown]"


def _repeats(data: Any, texts: list[str]) -> bool:
    """Servers should send their data as text too. Some wrap a plain value in `result`."""
    values = []
    for text in texts:
        try:
            values.append(json.loads(text))
        except (ValueError, RecursionError):
            values.append(text)
    forms = [*texts, *values, texts, values]
    only_value = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return any(value in forms for value in (data, *only_value))
