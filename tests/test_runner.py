import asyncio

import pytest

from gofer import Agent, Runner, Session, tool
from gofer.errors import SessionNotFound, UsageError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call


def echo(request):
    return request.messages[-1].text


async def test_a_run_cut_by_a_shutdown_is_finished_by_the_next_runner_of_that_name():
    began, store = asyncio.Event(), MemoryStore()

    @tool(effect="read")
    async def look():
        if not began.is_set():
            began.set()
            await asyncio.sleep(60)
        return "seen"

    agent = Agent(ScriptedModel(call("look"), echo), name="a", tools=[look])
    async with Runner([agent], store, grace=0) as runner:
        session = await runner.session("s", "a")
        await session.send("Go")
        await runner.start(session)
        await began.wait()
    async with Runner([agent], store, name="another") as stranger:
        await asyncio.sleep(0.05)
        assert (stranger.active, await session.status()) == (0, "running")
    async with Runner([agent], store) as runner:
        assert (await runner.wait(await runner.session("s"))).text == "seen"


async def test_runs_past_the_limit_wait_their_turn():
    active, most = 0, 0

    async def slow(request):
        nonlocal active, most
        active += 1
        most = max(most, active)
        await asyncio.sleep(0.01)
        active -= 1
        return "Done"

    async with Runner({"a": Agent(ScriptedModel(slow, repeat=True))}, max_runs=2) as runner:
        sessions = [await runner.session(None, "a") for _ in range(6)]
        for session in sessions:
            await session.send("Go")
            await runner.start(session)
        assert [(await runner.wait(session)).text for session in sessions] == ["Done"] * 6
    assert most == 2


async def test_unknown_names_and_other_users_sessions_are_refused():
    async with Runner([Agent(ScriptedModel("Hi"), name="helper")]) as runner:
        session = await runner.session("s", "helper", user="ada")
        await session.create()
        with pytest.raises(SessionNotFound):
            await runner.session("s", user="bob")
        with pytest.raises(SessionNotFound):
            await runner.session("missing")
        with pytest.raises(UsageError, match='Did you mean "helper"'):
            await runner.session(None, "helpr")
        assert (await Session.load("s", runner.store)).id == "s"


async def test_sweeps_go_on_after_any_error_of_a_store():
    class Shaky(MemoryStore):
        faults = [ConnectionError("down")]

        async def sessions(self, **filters):
            if self.faults:
                raise self.faults.pop()
            return await super().sessions(**filters)

    agent = Agent(ScriptedModel("Done"), name="a")
    async with Runner(agent, Shaky(), sweep_seconds=0.01) as runner:
        session = await runner.session("s", "a")
        await session.send("Go")
        assert (await asyncio.wait_for(runner.wait(session), 30)).text == "Done"


async def test_two_users_who_begin_one_id_at_once_do_not_share_it():
    agent = Agent(ScriptedModel(), name="a")
    async with Runner(agent, store := SlowStore()) as runner:
        opening = [runner.session("s", "a", user=user) for user in ("ada", "bob")]
        first, second = await asyncio.gather(*opening, return_exceptions=True)
        await first.create()
        assert isinstance(second, SessionNotFound)
        assert (await store.read("s"))[0].user == "ada"


class SlowStore(MemoryStore):
    async def read(self, session, after=0):
        await asyncio.sleep(0)
        return await super().read(session, after)


async def test_a_session_deleted_elsewhere_is_gone_and_its_id_begins_afresh():
    agent = Agent(ScriptedModel(echo, repeat=True), name="a")
    async with Runner(agent) as runner:
        held = await runner.session("s", "a", user="ada")
        await runner.run(held, "Ada's")
        await runner.store.delete("s")
        await Session(agent, "s", runner.store, user="bob").run("Bob's")
        with pytest.raises(SessionNotFound):
            await runner.session("s", user="ada")
        held = await runner.session("s", user="bob")
        assert [message.text for message in await held.messages()] == ["Bob's"] * 2
        await runner.store.delete("s")
        with pytest.raises(SessionNotFound):
            await runner.session("s")


async def test_waiting_ends_when_the_session_is_deleted():
    idle = Runner(Agent(ScriptedModel(), name="a"), sweep_seconds=0.01)
    session = await idle.session("s", "a")
    await session.send("Go")
    await idle.store.delete("s")
    with pytest.raises(SessionNotFound, match="deleted"):
        await idle.wait(session)


@pytest.mark.parametrize(
    ("agents", "options", "problem"),
    [
        ([Agent(name="a"), Agent(name="a")], {}, 'Two agents are named "a"'),
        (["support"], {}, "Agent.load"),
        ("support", {}, "not 'support'"),
        ([], {"max_runs": 0}, "max_runs"),
        ([], {"sweep_seconds": 0}, "sweep_seconds"),
    ],
)
def test_a_runner_that_could_not_do_its_work_is_refused(agents, options, problem):
    with pytest.raises(UsageError, match=problem):
        Runner(agents, **options)
