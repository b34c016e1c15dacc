"""Tries a model for real, at the cost of four short requests."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from gofer._core.model import Model, Request
from gofer.errors import AuthError, GoferError, QuotaSpent, Unreachable, UsageError
from gofer.events import TextDelta
from gofer.messages import Message, Reply, ToolOutput
from gofer.providers._json import Json

_GREETING = "Answer with the one word OK."
_WORD = "marzipan"


class _Tool(NamedTuple):
    name: str
    description: str
    input_schema: Json


_LOOK_UP = _Tool(
    "code_word",
    "Look up the code word of a city.",
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


async def check_live(model: Model) -> list[tuple[str, str | None]]:
    """The name of each check, and its problem or None. It stops where the rest would fail too."""
    checks: dict[str, Callable[[Model], Awaitable[str | None]]] = {
        "text": _text,
        "stream": _stream,
        "tool round trip": _round_trip,
    }
    results: list[tuple[str, str | None]] = []
    for name, check in checks.items():
        try:
            results.append((name, await check(model)))
        except GoferError as error:
            results.append((name, str(error)))
            if isinstance(error, UsageError | AuthError | QuotaSpent | Unreachable):
                break
    return results


async def _text(model: Model) -> str | None:
    reply = await model.complete(_GREETING)
    return None if reply.text.strip() else f"The reply has no text ({reply.stop_reason})."


async def _stream(model: Model) -> str | None:
    items = [item async for item in model.stream(_GREETING)]
    shown = "".join([item.text for item in items if isinstance(item, TextDelta)])
    whole = items[-1].text if items and isinstance(items[-1], Reply) else None
    return None if shown and shown == whole else "The streamed text is not the reply's text."


async def _round_trip(model: Model) -> str | None:
    question = Message.user("Look up the code word of Oslo with the tool, and tell it to me.")
    reply = await model.complete(Request([question], tools=[_LOOK_UP]))
    if not reply.tool_calls:
        return "The model called no tool."
    if error := reply.tool_calls[0].error:
        return error
    outputs = tuple(ToolOutput(call.id, call.name, _WORD) for call in reply.tool_calls)
    history = [question, reply.message, Message("tool", outputs)]
    reply = await model.complete(Request(history, tools=[_LOOK_UP]))
    return None if _WORD in reply.text.lower() else "The answer does not use the tool's result."
