"""What OpenAI's two protocols share: addresses, keys and embeddings."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.json import Decoder

from gofer.providers._client import Client


class _Vector(Struct):
    embedding: list[float] | bytes  # in base64, a vector is packed little-endian float32
    index: int = 0


class _Vectors(Struct):
    data: list[_Vector]


class OpenAIClient(Client):
    embedding_batch = 96

    def _base_url(self, given: str) -> str:
        bare_endpoint = self._provider == "azure" and "/openai" not in given.partition("//")[2][1:]
        return f"{given}/openai/v1" if bare_endpoint else given

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"api-key": key} if key and self._provider == "azure" else super()._headers(key)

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
