"""Things that happen between two steps of a store."""

import asyncio

import pytest

from gofer import Agent, Model, Runner, Session
from gofer import events as ev
from gofer.errors import StoreError, UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel

AGENT = Agent(ScriptedModel("OK", repeat=True), name="plain")


class Stalling(MemoryStore):
    """Does the named step, and then never answers."""

    def __init__(self, step):
        super().__init__()
        self.stalled, usual = asyncio.Event(), getattr(self, step)

        async def once(*args, **options):
            delattr(self, step)
            await usual(*args, **options)
            self.stalled.set()
            await asyncio.Event().wait()

        setattr(self, step, once)

    async def cancel(self, work):
        task = asyncio.ensure_future(work)
        await self.stalled.wait()
        task.cancel()
        await asyncio.wait([task])


async def test_an_emitted_event_whose_write_was_cancelled_is_stored_once():
    store = Stalling("append")
    session = Session(AGENT, store=store)
    sending = asyncio.ensure_future(session.send("Hi"))
    session.emit(ev.Feedback("Once"))
    await store.cancel(sending)
    await session.resume()
    assert sum(isinstance(event, ev.Feedback) for event in await session.events()) == 1


async def test_a_lease_that_was_granted_to_a_cancelled_run_is_given_back():
    store = Stalling("acquire")
    await store.cancel(Session(AGENT, "a", store).run("Hi"))
    assert await store.acquire("a", "next") == "next"


@pytest.mark.parametrize("error", [StoreError, asyncio.CancelledError])
async def test_a_lease_is_given_back_if_the_log_cannot_be_read_under_it(error):
    class Unreadable(MemoryStore):
        is_leased = False

        async def acquire(self, *args, **options):
            self.is_leased = True
            return await super().acquire(*args, **options)

        async def read(self, *args):
            if self.is_leased:
                raise error("Away.")
            return await super().read(*args)

    store = Unreadable()
    with pytest.raises(error):
        await Session(AGENT, "a", store).run("Hi")
    assert store.is_leased
    assert await store.acquire("a", "next") == "next"


def test_a_lease_is_given_back_when_a_loop_shuts_down_with_its_run_unfinished():
    store, asked = MemoryStore(), asyncio.Event()

    class Silent(Model):
        async def complete(self, prompt):
            asked.set()
            await asyncio.Event().wait()

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        run = loop.create_task(Session(Agent(Silent()), "a", store).run("Hi"))
        loop.run_until_complete(asked.wait())
        assert loop.run_until_complete(store.acquire("a", "next")) != "next"
        loop.run_until_complete(loop.shutdown_asyncgens())
        assert loop.run_until_complete(store.acquire("a", "next")) == "next"
        assert not run.done()


async def test_a_rewind_does_not_swallow_a_message_that_arrives_meanwhile():
    class Busy(MemoryStore):
        async def append(self, session, events, **options):
            if isinstance(events[0], ev.Rewound):
                await Session(AGENT, "a", self).send("Late", key="late")
            await super().append(session, events, **options)

    session = Session(AGENT, "a", Busy())
    await session.run("Hi")
    with pytest.raises(UsageError, match="is running"):
        await session.rewind(1)
    assert (await session.messages())[-1].text == "Late"


async def test_the_same_message_from_many_senders_is_stored_once(store):
    sent = await asyncio.gather(*(Session(AGENT, "a", store).send("Hi", key="1") for _ in range(6)))
    assert (sum(sent), len(await store.read("a"))) == (1, 2)


async def test_two_runners_answer_an_interrupted_session_once(store):
    session = await Runner([AGENT], store).session("a", "plain")
    await session.send("Hi")
    async with Runner([AGENT], store) as first, Runner([AGENT], store):
        await first.wait(session)
    assert [message.text for message in await session.messages()] == ["Hi", "OK"]


async def test_a_session_that_is_deleted_in_mid_run_stays_deleted(store):
    async def delete(request):
        await store.delete("a")
        return "Too late"

    (error,) = await asyncio.gather(
        Session(Agent(ScriptedModel(delete)), "a", store).run("Hi"), return_exceptions=True
    )
    assert isinstance(error, Exception)
    assert await store.heads(["a"]) == {}
