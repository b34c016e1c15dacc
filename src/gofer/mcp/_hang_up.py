"""Notices that a server has hung up, which the library shows only by failing the next request."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, Self


@asynccontextmanager
async def on_hang_up(transport: Any, notice: Callable[[], None]) -> AsyncIterator[tuple[Any, Any]]:
    """The same transport, which calls `notice` when the server's messages come to an end."""
    async with transport as (reader, writer):
        yield _Reader(reader, notice), writer


class _Reader:
    def __init__(self, stream: Any, notice: Callable[[], None]) -> None:
        self._stream, self._notice = stream, notice

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        try:
            return await anext(self._stream)
        except StopAsyncIteration:
            self._notice()
            raise

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *details: object) -> Any:
        return await self._stream.__aexit__(*details)
