"""What OpenAI's two protocols share: addresses, keys, embeddings and transcripts."""

import re
from collections.abc import Sequence

import aiohttp
from msgspec import Struct
from msgspec.json import Decoder

from gofer.errors import UsageError
from gofer.messages import Media
from gofer.providers._client import Client
from gofer.providers._request_body import audio_format


class _Vector(Struct):
    embedding: list[float] | bytes  # in base64, a vector is packed little-endian float32
    index: int = 0


class _Vectors(Struct):
    data: list[_Vector]


class _Transcript(Struct):
    text: str


class OpenAIClient(Client):
    embedding_batch = 96

    def _base_url(self, given: str) -> str:
        given = re.sub(r"/(chat/completions|responses)$", "", given)  # as portals show it
        path = given.partition("//")[2].partition("/")[2]
        # The variable of Groq's own client names only the host.
        return f"{given}/openai/v1" if self._provider == "groq" and not path else given

    async def transcribe(self, audio: Media) -> str:
        if not isinstance(audio, Media) or not audio.data:
            raise UsageError('transcribe takes a recording, such as Media.from_file("note.ogg").')
        form = aiohttp.FormData({"model": self._model})
        # The vendor tells the format by the name's ending.
        name = f"audio.{audio_format(audio)}"
        form.add_field("file", audio.data, filename=name, content_type=audio.media_type)
        payload, url = form(), self._url("/audio/transcriptions")
        body = await payload.as_bytes()
        found: _Transcript = await self._exchange(
            url, body, Decoder(_Transcript), payload.content_type
        )
        return found.text

    async def _embed(self, texts: Sequence[str]) -> list[list[float]]:
        import struct

        body = {"model": self._model, "input": list(texts)}
        found: _Vectors = await self._fetch(self._url("/embeddings"), body, Decoder(_Vectors))
        vectors = [item.embedding for item in sorted(found.data, key=lambda item: item.index)]
        return [
            list(struct.unpack_from(f"<{len(item) // 4}f", item))
            if isinstance(item, bytes)
            else item
            for item in vectors
        ]
