"""Prompts, replies and arguments as the JSON that OpenTelemetry's GenAI conventions describe."""

import json
from typing import Any

from gofer import Media, Message, Reply, Request
from gofer.extensions._logging import cleaned
from gofer.messages import Part, Text, Thinking, ToolCall, ToolOutput

_FINISH_REASONS = {"end": "stop", "tool_calls": "tool_call", "refusal": "content_filter"}


def of_request(request: Request) -> dict[str, str]:
    """The attributes for what a model was asked."""
    found = {"gen_ai.input.messages": as_json([_message(m) for m in request.messages])}
    if request.system:
        found["gen_ai.system_instructions"] = as_json([_part(Text(request.system))])
    return found


def of_reply(reply: Reply) -> dict[str, str]:
    """The attributes for what a model answered."""
    reason = _FINISH_REASONS.get(reply.stop_reason, reply.stop_reason)
    message = _message(reply.message) | {"finish_reason": reason}
    return {"gen_ai.output.messages": as_json([message])}


def as_json(value: Any, are_arguments: bool = False) -> str:
    """JSON without secrets, and without lone surrogates, which an exporter cannot encode."""
    text = json.dumps(cleaned(value, are_arguments), ensure_ascii=False, default=str)
    return encodable(text)


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [_part(part) for part in message.parts]}


def _part(part: Part) -> dict[str, Any]:
    match part:
        case Text():
            return {"type": "text", "content": part.text}
        case Thinking():
            return {"type": "reasoning", "content": part.text}
        case ToolCall(id, name, arguments):
            return {"type": "tool_call", "id": id, "name": name, "arguments": arguments}
        case ToolOutput():
            return {"type": "tool_call_response", "id": part.call_id, "response": part.text}
        case Media():
            return {"type": "media", "mime_type": part.media_type, "name": part.name}
