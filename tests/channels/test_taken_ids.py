"""A web client chooses the ids of its chats, so it may take one that a channel would use."""

from gofer import Session
from tests.channels.test_host import echo, hosting


async def test_a_chat_moves_on_from_an_id_that_another_user_has_taken():
    async with hosting(echo) as (host, wire):
        await wire.ask("hi")
        [first] = await host.runner.store.sessions()
    async with hosting(echo) as (host, wire):
        store = host.runner.store
        await Session(host.runner.agents[first.agent], first.id, store, user="eve").create()
        assert [await wire.ask("one"), await wire.ask("two")] == ["one", "two"]
        found = {row.user: row.id for row in await store.sessions()}
        assert len(await store.sessions()) == 2
        assert found["eve"] == first.id != found[first.user]
