"""One user's memories as records, with a list of changes that keeps other processes current."""

import asyncio
import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct

from gofer import Store
from gofer._util.records import Records

_HEADS = "memory.heads"
_KEPT = 500  # a process that has missed more changes reads everything again


class Entry(Struct, frozen=True, array_like=True, gc=False):
    text: str
    created: float
    model: str = ""  # which made the vector
    vector: bytes = b""
    signs: bytes = b""


class Head(Struct):
    """An id is in `open` while it is written, so a writer that dies hides no change."""

    version: int = 0
    changed: list[str] = []
    open: list[str] = []


Changes = dict[str, Entry | None]


async def users(store: Store) -> list[str | None]:
    return [msgspec.json.decode(key) for key in sorted(await store.records(_HEADS))]


class MemoryRecords:
    def __init__(self, store: Store, user: str | None) -> None:
        self._key = msgspec.json.encode(user).decode()
        self._heads = Records(store, _HEADS, Head)
        self._entries = Records(store, f"memory.of.{self._key}", Entry, binary=True)

    async def get(self, id: str) -> Entry | None:
        return await self._entries.get(id)

    async def since(self, version: int | None) -> tuple[int, Changes, bool]:
        """The present version, what has changed, and whether that is all that there is."""
        head = await self._heads.get(self._key) or Head()
        if version is not None and 0 <= (missed := head.version - version) <= len(head.changed):
            ids = list({*head.changed[len(head.changed) - missed :], *head.open})
            found = await asyncio.gather(*map(self.get, ids))
            return head.version, dict(zip(ids, found, strict=True)), False
        return head.version, {**await self._entries.all()}, True

    async def swap(self, changes: Mapping[str, tuple[Entry | None, Entry | None]]) -> int:
        """Replace each entry that still is the first of its pair. Returns how many were."""

        def close(head: Head) -> None:
            for id in changes:
                if id in head.open:
                    head.open.remove(id)
            settled = [*changes, *head.open[:-_KEPT]]
            head.version += len(settled)
            head.changed, head.open = [*head.changed, *settled][-_KEPT:], head.open[-_KEPT:]

        await self._update(lambda head: head.open.extend(changes))
        done = await asyncio.gather(
            *(self._entries.swap(id, old, new) for id, (old, new) in changes.items())
        )
        await self._update(close)
        return sum(done)

    async def _update(self, change: Callable[[Head], None]) -> None:
        def decide(head: Head | None) -> Head:
            # A user may have been erased, and no index of that time must look current.
            change(head := head or Head(version=time.time_ns() // 1000))
            return head

        await self._heads.change(self._key, decide)
