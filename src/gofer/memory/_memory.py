"""Remember, recall and forget."""

import asyncio
import hashlib
import logging
import math
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Annotated, Any

from msgspec import Meta, Struct, field

import gofer
from gofer import GoferError, Model
from gofer._config.settings import section
from gofer._secrets import mask
from gofer._util.threads import in_thread
from gofer.errors import UsageError
from gofer.memory._index import Index, with_vector
from gofer.memory._records import Entry, MemoryRecords
from gofer.stores import open_store

logger = logging.getLogger("gofer.memory")
MAX_LENGTH = 2000
_BATCH = 100
_CACHED_USERS = 64
_EMBED_SECONDS = 60


class MemorySettings(Struct, frozen=True, forbid_unknown_fields=True):
    """The table `[memory]`."""

    embedding_model: str | None = None
    in_prompt: Annotated[int, Meta(ge=0, le=1000)] = 20


class Note(Struct, frozen=True):
    """One memory. `created` is in seconds since the epoch."""

    id: str
    text: str
    created: float


class _Cached(Struct):
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    index: Index | None = None


_cache: OrderedDict[object, _Cached] = OrderedDict()


class Memory:
    """What is kept for one user in a store. Sessions without a user share that of `None`."""

    def __init__(
        self, store: Any, user: str | None = None, *, embedding_model: str | Model | None = None
    ) -> None:
        self._store, self._user = open_store(store), user
        self._records = MemoryRecords(self._store, user)
        self._model = embedding_model or section("memory", MemorySettings).embedding_model

    async def remember(self, *texts: str) -> list[Note]:
        """Keep each text. One that is kept already, in any letter case, stays as it is."""
        entries = [Entry(_checked(text), time.time()) for text in texts]
        notes = []
        for start in range(0, len(entries), _BATCH):
            batch = await self._embedded(entries[start : start + _BATCH])
            await self._records.swap({_id(entry.text): (None, entry) for entry in reversed(batch)})
            for entry in batch:
                id = _id(entry.text)
                notes.append(_note(id, await self._records.get(id) or entry))
        return notes

    async def recall(self, query: str, limit: int = 5) -> list[Note]:
        """The best matches first. The query is plain text; an empty one gives the latest."""
        if not (text := _clean(query[:MAX_LENGTH])):
            return await self.latest(limit)
        [wanted] = await self._embedded([Entry(text, 0)])
        if wanted.model:
            await self._catch_up(wanted)
        async with self._index() as index:
            ids = await in_thread(index.search, wanted, limit)
            return [_note(id, index.entries[id]) for id in ids]

    async def latest(self, limit: int | None = None, *, before: float = math.inf) -> list[Note]:
        """The newest first: all of them, or up to `limit` of those made `before` a time."""
        async with self._index() as index:
            ids = index.latest(len(index.entries) if limit is None else limit, before)
            return [_note(id, index.entries[id]) for id in ids]

    async def forget(self, *ids: str) -> int:
        """Erase memories. Returns how many there were."""
        count = 0
        for start in range(0, len(ids), _BATCH):
            batch = ids[start : start + _BATCH]
            # Another process may give one a vector meanwhile.
            while found := {id: (e, None) for id in batch if (e := await self._records.get(id))}:
                count += await self._records.swap(found)
        return count

    @asynccontextmanager
    async def _index(self) -> AsyncIterator[Index]:
        """The index as of now. One whose use was interrupted is not kept."""
        key = self._store, self._user, asyncio.get_running_loop()
        cached = _cache[key] = _cache.pop(key, _Cached())
        if len(_cache) > _CACHED_USERS:
            _cache.popitem(last=False)
        async with cached.lock:
            index, cached.index = cached.index or Index(), None
            version, changes, whole = await self._records.since(index.version)
            index = Index() if whole else index
            if changes:
                await in_thread(index.apply, changes)
            index.version = version
            yield index
            cached.index = index

    async def _catch_up(self, query: Entry) -> None:
        """Embed some of what was kept without the present model."""
        async with self._index() as index:
            old = index.unlike(query, _BATCH)
        if old and (new := await self._embedded(list(old.values())))[0].model == query.model:
            await self._records.swap({id: (old[id], e) for id, e in zip(old, new, strict=True)})

    async def _embedded(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """With vectors, if there is a model and it answers. Words alone must always work."""
        if not self._model:
            return entries
        try:
            model = self._model if isinstance(self._model, Model) else gofer.model(self._model)
            async with asyncio.timeout(_EMBED_SECONDS):
                vectors = await model.embed([entry.text for entry in entries])
        except (GoferError, TimeoutError) as error:
            logger.warning("Memory goes by words alone for now: %s", str(error) or "no answer")
            return entries
        return [with_vector(e, model.name, v) for e, v in zip(entries, vectors, strict=True)]


def _clean(text: str) -> str:
    return " ".join(mask(text).encode(errors="replace").decode().replace("\0", " ").split())


def _checked(text: str) -> str:
    if not isinstance(text, str) or len(text) > MAX_LENGTH or not (clean := _clean(text)):
        raise UsageError(f"A memory is a text of 1 to {MAX_LENGTH:,} characters. Keep one fact.")
    return clean


def _id(text: str) -> str:
    return hashlib.sha256(text.casefold().encode()).hexdigest()[:12]


def _note(id: str, entry: Entry) -> Note:
    return Note(id, entry.text, entry.created)
