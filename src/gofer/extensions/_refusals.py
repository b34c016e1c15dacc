"""Keeps a session usable when the provider refuses an image or a tool's result in it."""

import logging
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gofer import Extension, Media, Message, Reply, Request, Run
from gofer._core.extension import NextModel
from gofer.errors import BadRequest, ContextTooLong
from gofer.messages import Part, Text, ToolOutput

logger = logging.getLogger("gofer")


class Refusals(Extension):
    """Asks again without the suspects. Only a request that then succeeds changes the history."""

    order = -60

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        try:
            return await proceed(request)
        except BadRequest as error:
            if isinstance(error, ContextTooLong) or error.status == 404:
                raise
            refusal = error
        for history in _without_suspects(run.messages(), str(refusal)[:300]):
            try:
                reply = await proceed(request.replace(messages=history))
            except BadRequest:
                continue
            logger.warning("Left out what the provider refused: %s", refusal)
            await run.replace_history(history, "refused")
            return reply
        raise refusal


def _without_suspects(messages: Sequence[Message], why: str) -> Iterator[list[Message]]:
    """Histories that lack more and more: new media, all media, new results too."""
    new = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=0)
    history = list(messages)
    for start, results in ((new, False), (0, False), (new, True)):
        tail = [_stripped(message, why, results) for message in history[start:]]
        if tail != history[start:]:
            history = history[:start] + tail
            yield history


def _stripped(message: Message, why: str, results: bool) -> Message:
    def strip(part: Part) -> Part:
        if isinstance(part, Media):
            return Text(f"[The provider refused the file {part.name or part.media_type}: {why}]")
        if isinstance(part, ToolOutput) and results:
            return replace(
                part, text=f"[The call ended, but the provider refused its result: {why}]"
            )
        if isinstance(part, ToolOutput) and part.media:
            return replace(
                part, text=f"{part.text}\n[The provider refused its file: {why}]", media=()
            )
        return part

    parts = tuple(map(strip, message.parts))
    return message if parts == message.parts else replace(message, parts=parts)
