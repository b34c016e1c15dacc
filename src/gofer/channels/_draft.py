"""Shows an answer while it is being written."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator

from gofer._secrets import mask
from gofer.channels._channel import OutgoingMessage
from gofer.channels._claim import Claim, describe
from gofer.channels._split import split

logger = logging.getLogger("gofer.channels")
_streams: Counter[int] = Counter()  # by channel, since some rate limits span all its chats


class ChatDraft:
    """Drafts are a courtesy: when one fails, the answer still comes from the log."""

    def __init__(self, claim: Claim) -> None:
        self.pieces: list[str] = []
        self._claim = claim
        self._ended = asyncio.Event()
        self.task = asyncio.create_task(self._show())

    async def end(self) -> None:
        """Wait for the request under way, so that it cannot land on top of the answer."""
        self._ended.set()
        await self.task

    async def _show(self) -> None:
        claim = self._claim
        _streams[id(claim.channel)] += 1
        try:
            await claim.channel.send_streaming(self._drafts(), lambda id: claim.save(draft=id))
        except Exception as error:
            logger.debug("No draft in %s: %s", claim.address, describe(error))
        finally:
            _streams[id(claim.channel)] -= 1

    async def _drafts(self) -> AsyncIterator[OutgoingMessage]:
        channel, shown = self._claim.channel, ""
        while True:
            with contextlib.suppress(TimeoutError):
                pause = channel.edit_pause(self._claim.address.chat, _streams[id(channel)])
                await asyncio.wait_for(self._ended.wait(), pause)
            if self._ended.is_set():
                return
            text = mask("".join(self.pieces))[: channel.max_length * 2]
            # The last word may be the first half of a secret.
            text = text.rstrip(_WORD).encode(errors="replace").decode()
            first = next(split(text, channel.max_length, channel.fits), "")
            if first != shown:
                shown = first
                yield self._claim.message(first)


_WORD = "".join(map(chr, range(33, 127)))
