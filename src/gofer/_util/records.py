"""Typed values in one space of a store's records."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import msgspec

from gofer.errors import StoreError

if TYPE_CHECKING:
    from gofer._core.store import Store

T = TypeVar("T")


class Records(Generic[T]):
    """The records of one space as values of `kind`, stored as JSON or, if `binary`, MessagePack.

        visits = Records(store, "visits", int)
        await visits.change("ada", lambda count: (count or 0) + 1)

    None stands for no record throughout. `kind` may be a union, given an annotation such as
    `Records[str | Grant]`.
    """

    @overload
    def __init__(self, store: "Store", space: str, kind: type[T], *, binary: bool = False): ...
    @overload
    def __init__(self, store: "Store", space: str, kind: object, *, binary: bool = False): ...
    def __init__(self, store: "Store", space: str, kind: Any, *, binary: bool = False) -> None:
        self._store = store
        self._space = space
        self._format = msgspec.msgpack if binary else msgspec.json
        self._decoder = self._format.Decoder(kind)

    async def get(self, key: str) -> T | None:
        """The value of one record."""
        return self._decode(key, await self._store.record(self._space, key))

    async def all(self) -> dict[str, T]:
        """Every value of the space, by key."""
        found = await self._store.records(self._space)
        decoded = {key: self._decode(key, data) for key, data in found.items()}
        return {key: value for key, value in decoded.items() if value is not None}

    async def swap(self, key: str, old: T | None, new: T | None) -> bool:
        """Set a record if it still equals `old`. Returns whether it did."""
        expected, data = self._encode(old), self._encode(new)
        if await self._store.swap(self._space, key, expected, data):
            return True
        # A release whose class had fewer fields wrote the same value as other bytes.
        stored = await self._store.record(self._space, key)
        if stored == expected or self._decode(key, stored) != old:
            return False
        return await self._store.swap(self._space, key, stored, data)

    async def change(self, key: str, decide: Callable[[T | None], T | None]) -> T | None:
        """Replace a record by what `decide` makes of it, anew if someone else got in first."""
        while True:
            old = await self._store.record(self._space, key)
            value = decide(self._decode(key, old))
            new = self._encode(value)
            if new == old or await self._store.swap(self._space, key, old, new):
                return value

    async def put(self, key: str, value: T | None) -> None:
        """Set a record whatever it holds, even something damaged. None removes it."""
        new = self._encode(value)
        while (old := await self._store.record(self._space, key)) != new:
            if await self._store.swap(self._space, key, old, new):
                return

    def _encode(self, value: T | None) -> bytes | None:
        return None if value is None else self._format.encode(value)

    def _decode(self, key: str, data: bytes | None) -> T | None:
        try:
            value: T | None = self._decoder.decode(data) if data else None
        except (msgspec.DecodeError, UnicodeError):  # the cause could quote a credential
            raise StoreError(
                f'The stored record "{key}" of "{self._space}" is damaged. '
                "Restore it from a backup."
            ) from None
        return value
