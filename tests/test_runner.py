import asyncio
import gc
import math

import pytest

from gofer import Agent, Context, Denied, Media, Runner, Session, tool, workflow
from gofer.errors import SessionNotFound, UsageError
from gofer.events import CallWaiting
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call, skip_time
from tests.support.chats import until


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
        ([], {"retry_for": -1}, "retry_for"),
        ([], {"cache_bytes": "1GB"}, "cache_bytes"),
    ],
)
def test_a_runner_that_could_not_do_its_work_is_refused(agents, options, problem):
    with pytest.raises(UsageError, match=problem):
        Runner(agents, **options)


async def test_a_session_deleted_through_its_object_leaves_nothing_for_the_next_user():
    async with Runner(Agent(ScriptedModel(echo, repeat=True), name="a")) as runner:
        await runner.run(await runner.session("s", "a", user="ada"), "Ada's")
        held = await runner.session("s")
        held.add_system_context("Ada's secret")
        await held.delete()
        await runner.run(await runner.session("s", "a", user="bob"), "Bob's")
        assert (await runner.store.read("s"))[0].user == "bob"
        assert "secret" not in runner.agents["a"].model.requests[-1].system


class CountingStore(MemoryStore):
    events_read = 0

    async def read(self, session, after=0):
        events = await super().read(session, after)
        self.events_read += len(events)
        return events


async def test_logs_are_kept_between_requests_up_to_so_many_bytes():
    agent, store = Agent(ScriptedModel("OK", repeat=True), name="a"), CountingStore()
    for id in "abcde":
        await Session(agent, id, store).run(["Look", Media("image/png", bytes(100_000))])
    async with Runner(agent, store, cache_bytes=350_000) as runner:
        for id in "abcade":
            await runner.session(id)
        gc.collect()
        assert [id for id in "abcde" if runner.cached_session(id)] == ["a", "d", "e"]
        store.events_read = 0
        await runner.session("a")
        assert store.events_read == 1


async def test_after_a_restart_only_the_logs_that_run_are_read():
    go, store = asyncio.Event(), CountingStore()

    async def slow(request):
        await go.wait()
        return "Done"

    agent = Agent(model := ScriptedModel(slow, repeat=True), name="a")
    ids = [str(n) for n in range(1200)]  # more than one sweep takes
    for id in ids:
        await Session(agent, id, store, meta={"runner": "gofer"}).send("Go")
    async with Runner(agent, store, max_runs=2, sweep_seconds=0.01) as runner:
        await until(lambda: runner.active > 100 and len(model.requests) == 2)
        assert sum(runner.cached_session(id) is not None for id in ids) == 2
        assert runner.active < 600
        go.set()
        await until(lambda: len(model.requests) == 1200 and not runner.active)
    assert await store.sessions(status="running") == []


async def test_an_idle_replica_leaves_a_busy_ones_sessions_alone():
    go, sweeps = asyncio.Event(), []

    class Swept(MemoryStore):
        async def sessions(self, **filters):
            sweeps.append(idle.active)
            return await super().sessions(**filters)

    async def slow(request):
        await go.wait()
        return "Done"

    agent, store = Agent(model := ScriptedModel(slow), name="a"), Swept()
    idle = Runner(agent, store, sweep_seconds=0.01)
    async with Runner(agent, store) as busy:
        run = asyncio.create_task(busy.run(await busy.session("s", "a"), "Go"))
        await until(lambda: model.requests)
        async with idle:
            await until(lambda: len(sweeps) > 5)
        go.set()
        assert ((await run).text, set(sweeps), idle.cached_session("s")) == ("Done", {0}, None)


@pytest.mark.parametrize("holder_dies", [False, True])
async def test_waiting_for_another_replica_takes_no_slot(holder_dies):
    go, store = asyncio.Event(), MemoryStore()

    async def answer(request):
        if request.messages[0].text == "Slow":
            await go.wait()
        return "Done"

    agent = Agent(model := ScriptedModel(answer, repeat=True), name="a")
    idle = Runner(agent, store, max_runs=1, sweep_seconds=60)
    async with idle, Runner(agent, store, grace=0) as busy:
        await (session := await busy.session("held", "a")).send("Slow")
        await busy.start(session)
        await until(lambda: model.requests)
        await (held := await idle.session("held")).send("And this")
        here = asyncio.create_task(idle.run_here(held))
        assert (await idle.run(await idle.session("other", "a"), "Quick")).text == "Done"
        await until(lambda: not idle.active)
        assert not here.done()
        if holder_dies:
            await busy.__aexit__()
        go.set()
        await here
        assert (await held.status(), model.requests[-1].messages[-1].text) == ("done", "And this")


async def test_a_sweep_looks_at_two_pages_and_sweeps_together_find_every_orphan(monkeypatch):
    monkeypatch.setattr("gofer._core.sweeper.PAGE", 5)
    tries = []  # in each sweep, the leases that were asked for

    class Swept(MemoryStore):
        async def _scan_page(self, scan):
            if scan.until == math.inf:
                tries.append(0)
            return await super()._scan_page(scan)

        async def acquire(self, session, holder, **options):
            tries[-1] += 1
            return await super().acquire(session, holder, **options)

    agent, store = Agent(ScriptedModel("Done"), name="a"), Swept()
    for n in range(43):
        await Session(agent, str(n), store, meta={"runner": "gofer"}).send("Go")
        await MemoryStore.acquire(store, str(n), "another replica")
    async with Runner(agent, store, sweep_seconds=0.01) as runner:
        await until(lambda: len(tries) > 10)
        assert (max(tries), runner.active) == (10, 0)
        await store.release("1", "another replica")
        assert (await runner.wait(await runner.session("1"))).text == "Done"


async def test_the_answer_comes_while_a_background_call_runs_on():
    go = asyncio.Event()

    @tool(background=True)
    async def research():
        await go.wait()
        return "Found"

    model = ScriptedModel(call("research"), "Started", "Still at it", "It is found")
    async with Runner(Agent(model, name="a", tools=[research])) as runner:
        session = await runner.session("s", "a")
        assert (await runner.run(session, "Go")).text == "Started"
        assert (await runner.run(session, "And?")).text == "Still at it"
        assert (await runner.wait(session)).background
        go.set()
        await until(lambda: not runner.active)
        assert (await runner.wait(session)).text == "It is found"


async def test_a_blocked_message_raises_as_it_does_without_a_runner():
    agent = Agent(ScriptedModel(), name="a", hooks={"check_input": lambda message: False})
    async with Runner(agent) as runner:
        with pytest.raises(Denied):
            await runner.run(await runner.session("s", "a"), "Hi")


@workflow
async def nap(seconds: float, context: Context) -> str:
    await context.sleep(seconds)
    return "Awake"


async def test_a_timer_that_ran_out_in_downtime_is_woken_once_by_several_replicas():
    store, ids = SlowStore(), [str(n) for n in range(20)]
    async with Runner(nap, store) as runner:
        for id in ids:
            assert (await runner.run(await runner.session(id, "nap"), 86400)).status == "waiting"
    with skip_time(86401):
        async with Runner(nap, store), Runner(nap, store), Runner(nap, store):
            while len(await store.sessions(status="done")) < len(ids):
                await asyncio.sleep(0.01)
    for id in ids:
        starts = [event for event in await store.read(id) if event.type == "run_started"]
        assert [bool(start.model) for start in starts] == [True, False, True]


async def test_a_timer_is_not_early_and_a_session_that_cannot_be_woken_holds_up_no_other():
    store = MemoryStore()
    async with Runner({"gone": nap}, store) as runner:
        await runner.run(await runner.session("first", "gone"), 100)
    with skip_time(101):
        async with Runner(nap, store) as runner:
            session = await runner.session("second", "nap")
            await runner.run(session, 0.2)
            await until(lambda: session.state.status == "done")
    [wait] = [event for event in session.state.all(CallWaiting) if event.until]
    assert session.state.ended.at >= wait.until


async def test_a_fork_of_a_sleeping_workflow_is_woken_once_it_is_started():
    async with Runner(nap, sweep_seconds=0.01) as runner:
        session = await runner.session("s", "nap")
        await runner.run(session, 100)
        await runner.run_here(fork := await session.fork())
        with skip_time(101):
            await until(lambda: fork.state.status == "done")
