"""Erasing a user takes what a channel keeps of their chats."""

from gofer.stores import MemoryStore
from tests.support.chats import until


async def test_a_chat_is_erased_even_after_its_sessions_were_pruned(platform, serve):
    store, prefix = MemoryStore(), "!" if platform.name == "slack" else "/"
    async with serve("Hello", store=store):
        for count, text in enumerate(["Hi", f"{prefix}timezone Europe/Oslo"], 1):
            platform.say(text)
            await until(lambda count=count: len(platform.texts()) == count)
    [pruned] = await store.prune(0)
    assert b"Oslo" in b"".join((await store.records("channels.chats.gofer")).values())
    await store.erase_user(pruned.user)
    assert await store.records("channels.chats.gofer") == {}
    assert await store.records("channels.users") == {}
