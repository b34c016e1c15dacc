import asyncio

import pytest
from msgspec import Struct

from gofer._util.records import Records
from gofer.errors import StoreError
from gofer.stores import MemoryStore, open_store


class Note(Struct):
    text: str
    sent: int = 0


@pytest.mark.parametrize(
    ("binary", "data"), [(False, b'{"text":"a","sent":0}'), (True, b"\x82\xa4text\xa1a\xa4sent\0")]
)
async def test_values_are_stored_as_plain_json_or_messagepack(binary, data):
    store = MemoryStore()
    notes = Records(store, "notes", Note, binary=binary)
    await notes.put("n", Note("a"))
    assert await store.records("notes") == {"n": data}
    assert await notes.all() == {"n": Note("a")}
    await notes.put("n", None)
    assert await notes.get("n") is None


async def test_a_record_from_before_a_field_was_added_can_be_swapped():
    store = MemoryStore()
    await store.swap("notes", "n", None, b'{"text":"a"}')
    notes = Records(store, "notes", Note)
    assert not await notes.swap("n", Note("other"), Note("b"))
    assert not await notes.swap("n", None, Note("b"))
    assert await notes.swap("n", await notes.get("n"), Note("b"))
    assert await notes.get("n") == Note("b")


async def test_concurrent_changes_all_count(tmp_path):
    visits = Records(open_store(f"sqlite:///{tmp_path}/store.db"), "visits", int)
    await asyncio.gather(*(visits.change("ada", lambda n: (n or 0) + 1) for _ in range(10)))
    assert await visits.get("ada") == 10


async def test_a_damaged_record_is_named_and_can_be_replaced():
    store = MemoryStore()
    await store.swap("notes", "n", None, b"{")
    notes = Records(store, "notes", Note)
    with pytest.raises(StoreError, match='"n" of "notes" is damaged'):
        await notes.get("n")
    await notes.put("n", Note("a"))
    assert await notes.get("n") == Note("a")
