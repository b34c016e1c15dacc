"""What is added to a runner's session holds, or its work is refused."""

import gc

import pytest

from gofer import Agent, Runner, tool
from gofer.errors import UsageError
from gofer.events import HooksRequired
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support.chats import until


class Shop:
    def __init__(self, approval=True):
        self.paid, self.store = [], MemoryStore()

        @tool(approval=approval)
        def refund(cents: int):
            self.paid.append(cents)

        def step(request):
            last = request.messages[-1]
            return call("refund", cents=int(last.text)) if last.role == "user" else "Done"

        self.model = ScriptedModel(step, repeat=True)
        self.agent = Agent(self.model, name="a", tools=[refund])

    def runner(self, **options):
        return Runner(self.agent, self.store, cache_bytes=0, **options)


async def capped(runner, id="s", most=100):
    session = await runner.session(id, "a")
    session.add_hook("before_tool", lambda use: use.arguments["cents"] <= most)
    return session


async def collected(runner, id="s"):
    await until(lambda: gc.collect() >= 0 and runner.cached_session(id) is None)
    return await runner.session(id, "a")


async def test_a_hook_outlives_the_object_that_it_was_added_to():
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        await capped(runner)
        for cents in "500", "5", "600":
            await runner.run(await collected(runner), cents)
    assert shop.paid == [5]


async def test_after_a_restart_a_waiting_call_does_not_run_until_its_hook_is_back():
    shop = Shop()
    async with shop.runner() as runner:
        [question] = (await runner.run(await capped(runner), "5")).pending
    async with shop.runner() as runner:
        session = await runner.session("s")
        await session.approve(question.id, arguments={"cents": 50})
        with pytest.raises(UsageError, match="was given before_tool with add_hook"):
            await runner.run(session)
        assert shop.paid == []
        await runner.resume(await capped(runner))
        assert ((await runner.wait(session)).status, shop.paid) == ("done", [50])


async def test_another_replica_does_not_run_a_message_whose_hook_it_lacks():
    shop = Shop(approval=False)
    await (await capped(shop.runner())).send("500")
    async with shop.runner() as other:
        end = await other.wait(await other.session("s"))
    assert (end.status, end.error, end.until, shop.paid) == ("failed", "UsageError", None, [])


@pytest.mark.parametrize("cancel", [False, True])
async def test_work_that_is_over_needs_a_hook_that_watches_no_more(cancel):
    shop = Shop(approval=cancel)
    async with shop.runner() as runner:
        session = await runner.session("s", "a")
        session.add_hook("after_tool", lambda *_: None)
        await runner.run(session, "5")
    async with shop.runner() as runner:
        session = await runner.session("s")
        assert await session.cancel() == cancel
        assert (await runner.run(session, "7")).status == ("waiting" if cancel else "done")


@pytest.mark.parametrize("added_late", [False, True])
async def test_a_hook_that_can_refuse_is_needed_after_a_restart_until_it_is_waived(added_late):
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        session = await (runner.session("s", "a") if added_late else capped(runner))
        await runner.run(session, "5")
        await capped(runner)
        await until(lambda: session.state.all(HooksRequired))
    async with shop.runner() as runner:
        session = await runner.session("s")
        with pytest.raises(UsageError, match="was given before_tool with add_hook"):
            await runner.run(session, "500")
        assert shop.paid == [5]
        await session.emit(HooksRequired(()))
        await runner.resume(session)
        assert ((await runner.wait(session)).status, shop.paid) == ("done", [5, 500])


async def test_a_session_whose_hook_had_to_make_room_is_refused(monkeypatch):
    monkeypatch.setattr("gofer._core.kept_additions.MAX_SESSIONS", 1)
    shop = Shop(approval=False)
    async with shop.runner(sweep_seconds=0.01) as runner:
        for id in "old", "new":
            await runner.run(await capped(runner, id), "5")
        async for event in (await runner.session("old")).follow():
            if event.type == "hooks_required" and event.seq > 2:
                break
        with pytest.raises(UsageError, match="before_tool"):
            await runner.run(await collected(runner, "old"), "500")
        await runner.run(await collected(runner, "new"), "500")
    assert shop.paid == [5, 5]


async def test_what_each_request_adds_replaces_what_the_last_one_added():
    shop, seen = Shop(approval=False), []

    async def request(runner, n):
        def lookup():
            return n

        session = await runner.session("s", "a")
        for name in "xy":
            session.add_hook("after_tool", lambda *_, name=name: seen.append(f"{name}{n}"))
        session.register_tools(lookup)
        session.add_system_context("Be kind.")
        session.add_system_context(f"Request {n}.")
        await runner.run(session, "500")

    async with shop.runner() as runner:
        await capped(runner)  # another hook, which stays
        await request(runner, 1)
        await capped(runner, most=1000)
        await request(runner, 2)
    assert (sorted(seen), shop.paid) == (["x2", "y2"], [500])
    assert shop.model.requests[-1].system == "Be kind.\n\nRequest 2."
