"""Keeps a session usable when the provider refuses a file or a tool's result in it."""

import logging
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gofer import Extension, Media, Message, Reply, Request, Run
from gofer._core.extension import NextModel
from gofer.errors import BadRequest, ContextTooLong, ProviderError
from gofer.messages import Part, Text, ToolOutput

logger = logging.getLogger("gofer")
_ABOUT_A_FILE = r"(?i)image|vision|multi-?modal|audio|\bpdf|document|\bfile|media"


class Refusals(Extension):
    """Asks again without the suspects. Only a request that then succeeds changes the history."""

    order = -60

    async def around_model(self, run: Run, request: Request, proceed: NextModel) -> Reply:
        try:
            reply = await proceed(request)
        except ProviderError as error:
            reply = await _ask_without_suspects(run, request, proceed, error)
        return _with_reason(reply) if reply.refusal else reply


def _with_reason(reply: Reply) -> Reply:
    """Put the vendor's reason for a refusal where people read it: in the reply's text."""
    note = ("\n\n" if reply.text else "") + f"[The provider refused to answer: {reply.refusal}]"
    return replace(reply, message=replace(reply.message, parts=(*reply.message.parts, Text(note))))


async def _ask_without_suspects(
    run: Run, request: Request, proceed: NextModel, refusal: ProviderError
) -> Reply:
    for history in _without_suspects(run.messages(), str(refusal)[:300], _suspects(refusal)):
        try:
            reply = await proceed(request.replace(messages=history))
        except ProviderError as error:
            if isinstance(error, BadRequest) or error.status == refusal.status:
                continue
            raise
        logger.warning("Left out what the provider refused: %s", refusal)
        await run.replace_history(history, "refused")
        return reply
    raise refusal


def _suspects(error: ProviderError) -> int:
    """How many of the steps of `_without_suspects` are worth a request after this error."""
    if isinstance(error, BadRequest) and not isinstance(error, ContextTooLong):
        return 3 if error.status != 404 else 2
    if error.status in (None, 401, 402, 429):
        return 0
    if error.status == 413 or re.search(_ABOUT_A_FILE, str(error)):
        return 2
    return 1 if error.status == 500 else 0  # some servers crash on a file, and say no more


def _without_suspects(messages: Sequence[Message], why: str, steps: int) -> Iterator[list[Message]]:
    """Histories that lack more and more: new media, all media, new results too."""
    new = max((n for n, message in enumerate(messages) if message.role == "assistant"), default=0)
    history = list(messages)
    for start, results in ((new, False), (0, False), (new, True))[:steps]:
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
