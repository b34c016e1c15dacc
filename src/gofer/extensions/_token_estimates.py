"""How many tokens things take, judged without a tokenizer."""

from collections.abc import Iterable

from gofer import Media, Message, Request, Run
from gofer._core.codec import dumps
from gofer.messages import ToolCall, ToolOutput

BYTES_PER_TOKEN = 3  # prose takes about 4, and code and JSON about 3
_IMAGE, _FRAME = 1600, 12


async def window_of(run: Run) -> int | None:
    """The window that the compactor was given or has learnt, or else the model's."""
    return run.data.get(window_of) or await run.model.context_window()


def size_of(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        for part in message.parts:
            if isinstance(part, ToolCall):
                total += _FRAME + len(dumps(part.arguments)) // BYTES_PER_TOKEN
            elif isinstance(part, Media):
                total += _IMAGE
            else:
                total += _FRAME + size_of_text(part.text)
                if isinstance(part, ToolOutput):
                    total += _IMAGE * len(part.media)
    return total


def size_of_text(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace")) // BYTES_PER_TOKEN


def overhead(request: Request) -> int:
    """The size of the system prompt and the tools."""
    tools = [(tool.name, tool.description, tool.input_schema) for tool in request.tools]
    return size_of_text(request.system) + len(dumps(tools)) // BYTES_PER_TOKEN


def characters(text: str, tokens: int) -> int:
    """How many characters of such text make that many tokens."""
    return len(text) * tokens // max(size_of_text(text), 1)


def clip(text: str, tokens: int) -> str:
    """The text, less its middle if it is too long."""
    if size_of_text(text) <= tokens:
        return text
    quarter = max(characters(text, tokens) // 4, 1)
    return f"{text[: 3 * quarter]}\n[…]\n{text[-quarter:]}"
