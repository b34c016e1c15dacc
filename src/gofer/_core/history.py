"""Reads a conversation that was held elsewhere: `Message`s, or dicts in OpenAI's form."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from gofer._core.codec import loads, storable
from gofer.errors import UsageError
from gofer.events import Compacted
from gofer.messages import Media, Message, Part, Text, ToolCall, ToolOutput


def imported(history: Iterable[Message | Mapping[str, Any]]) -> Compacted:
    """The event that makes this the model's history."""
    if isinstance(history, str | Mapping | Message) or not isinstance(history, Iterable):
        raise UsageError('history is a list of Messages, or of dicts with "role" and "content".')
    messages: list[Message] = []
    unanswered: dict[str, str] = {}  # the latest reply's calls: their ids and tools
    for index, entry in enumerate(history):
        try:
            message = entry if isinstance(entry, Message) else _message(entry, unanswered)
            _add(message, messages, unanswered)
        except (UsageError, KeyError, TypeError, ValueError, AttributeError) as error:
            problem = f"it lacks {error}." if isinstance(error, KeyError) else error
            raise UsageError(f"history[{index}] cannot be read: {problem}") from None
    _require_results(unanswered)
    return storable(Compacted(tuple(messages), 0, "imported"))


def _add(message: Message, messages: list[Message], unanswered: dict[str, str]) -> None:
    if message.role != "tool":
        _require_results(unanswered)
        unanswered.update({call.id: call.name for call in message.tool_calls})
        if message.parts:
            messages.append(message)
        return
    for part in message.parts:
        if not isinstance(part, ToolOutput) or unanswered.pop(part.call_id, None) is None:
            raise UsageError("it is the result of a call that the message before did not make.")
    if messages[-1].role == "tool":  # gofer keeps the results of one reply in one message
        message = Message("tool", (*messages.pop().parts, *message.parts))
    messages.append(message)


def _require_results(unanswered: dict[str, str]) -> None:
    if unanswered:
        ids = ", ".join(unanswered)
        raise UsageError(f"The history has no result for the tool call {ids}. Add or remove it.")


def _message(entry: Mapping[str, Any], unanswered: dict[str, str]) -> Message:
    if not isinstance(entry, Mapping):
        raise UsageError(f"it is a {type(entry).__name__}. Give a Message or a dict.")
    role = str(entry["role"]).lower()
    parts = _content(entry.get("content")) or _content(entry.get("refusal"))
    if not entry.keys() & {"content", "refusal", "tool_calls"}:
        raise KeyError("content")
    if entry.get("function_call"):
        raise UsageError('it has "function_call". Give the call under "tool_calls".')
    if role == "tool":
        id, text = entry["tool_call_id"], Message("user", parts).text
        media = tuple(part for part in parts if isinstance(part, Media))
        return Message("tool", (ToolOutput(id, unanswered.get(id, ""), text, media=media),))
    if role == "assistant":
        return Message("assistant", (*parts, *map(_call, entry.get("tool_calls") or ())))
    if role not in ("user", "system", "developer"):
        raise UsageError(f'the role "{role}" is none of user, assistant, tool and system.')
    return Message("user" if role == "user" else "system", parts)


def _call(entry: Mapping[str, Any]) -> ToolCall:
    function = entry["function"]
    arguments = function.get("arguments") or {}
    arguments = loads(arguments) if isinstance(arguments, str) else arguments
    return ToolCall(entry["id"], function["name"], dict(arguments))


def _content(content: Any) -> tuple[Part, ...]:
    if content is None or isinstance(content, str):
        return (Text(content),) if content else ()
    if not isinstance(content, list | tuple) or not all(isinstance(p, Mapping) for p in content):
        raise UsageError('its content is neither text nor a list of parts, each with a "type".')
    return tuple(map(_part, content))


def _part(entry: Mapping[str, Any]) -> Part:
    kind = entry["type"]
    if kind in ("text", "input_text", "output_text", "refusal"):
        return Text(entry.get("text") or entry.get("refusal") or "")
    if kind in ("image_url", "input_image"):
        image = entry["image_url"]
        return _media(image if isinstance(image, str) else image["url"], "")
    if kind == "file":
        return _media(entry["file"]["file_data"], entry["file"].get("filename", ""))
    raise UsageError(f'its content has the type "{kind}". Give text, images or files.')


def _media(url: str, name: str) -> Media:
    if not url.startswith("data:"):
        import mimetypes

        if "://" not in url:
            raise UsageError("an image or a file needs an address, or data:TYPE;base64,DATA.")
        media_type = mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg"
        return Media(media_type, url=url, name=name)
    head, _, data = url.removeprefix("data:").partition(",")
    media_type, *parameters = head.lower().split(";")
    content = unquote_to_bytes(data)
    if "base64" in parameters:
        try:
            content = base64.b64decode(b"".join(content.split()), validate=True)
        except ValueError:
            raise UsageError("the data of an image or a file is not base64.") from None
    return Media(media_type, content, name=name)
