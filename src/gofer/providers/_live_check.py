"""Tries a model for real, at the cost of seven short requests."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple
from zlib import compress, crc32

from gofer._core.model import Model, Request
from gofer.errors import AuthError, GoferError, QuotaSpent, Unreachable, UsageError
from gofer.events import TextDelta
from gofer.messages import Media, Message, Reply, ToolOutput
from gofer.providers._json import ANY, UNREADABLE, Json, decode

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

# A model may lack these and still run an agent.
OPTIONAL = ("thinking", "image")
_SUM = {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}


async def check_live(model: Model) -> list[tuple[str, str | None]]:
    """The name of each check, and its problem or None. It stops where the rest would fail too."""
    checks: dict[str, Callable[[Model], Awaitable[str | None]]] = {
        "text": _text,
        "stream": _stream,
        "tool round trip": _round_trip,
        "thinking": _thinking,
        "image": _image,
        "typed answer": _typed_answer,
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


async def _thinking(model: Model) -> str | None:
    question = Message.user("What is 17 times 23? Answer with the number.")
    reply = await model.complete(Request([question], options={"thinking": "low"}))
    # Whether it thinks about so small a question is the model's choice.
    return None if "391" in reply.text else f"The answer is not 391 ({reply.stop_reason})."


async def _image(model: Model) -> str | None:
    question: list[str | Media] = [
        "Which colour fills this image? Answer with one word.",
        _red_square(),
    ]
    reply = await model.complete([Message.user(question)])
    is_red = re.search(r"\bred\b", reply.text, re.I)
    return None if is_red else "The model did not see that the image is red."


async def _typed_answer(model: Model) -> str | None:
    reply = await model.complete(Request([Message.user("Add 2 and 3.")], output_schema=_SUM))
    text = reply.text[reply.text.find("{") : reply.text.rfind("}") + 1]
    try:
        return None if decode(ANY, text) == {"sum": 5} else 'The answer is not {"sum": 5}.'
    except UNREADABLE:
        return "The answer is not JSON."


def _red_square(side: int = 64) -> Media:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return len(data).to_bytes(4) + kind + data + crc32(kind + data).to_bytes(4)

    header = chunk(b"IHDR", side.to_bytes(4) * 2 + bytes([8, 2, 0, 0, 0]))  # 8-bit RGB
    pixels = chunk(b"IDAT", compress((b"\0" + b"\xff\0\0" * side) * side))
    return Media("image/png", b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
