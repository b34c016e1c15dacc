"""What is added to a runner's session holds, or its work is refused."""

import gc

import pytest

from gofer import Agent, Denied, Runner, Session, tool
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
        with pytest.raises(UsageError, match=r"was given before_tool .* with add_hook"):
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


def redact(use, result):
    return "[redacted]" if "secret" in result.text else None


def censor(reply):
    if "secret" in reply.text:
        raise Denied("It is secret.")


def brief(request):
    request.system = "Be brief."


def cool(request):
    offered = request
    offered.options = {**offered.options, "temperature": 0}


def watch(*arguments):
    print(arguments)


@pytest.mark.parametrize("kind", ["before_llm", "after_llm", "after_tool"])
async def test_work_goes_on_after_a_restart_without_a_hook_that_only_observes(kind):
    shop = Shop()
    async with shop.runner() as runner:
        session = await runner.session("s", "a")
        session.add_hook(kind, watch)
        [question] = (await runner.run(session, "5")).pending
    async with shop.runner() as runner:
        session = await runner.session("s")
        await session.approve(question.id)
        assert ((await runner.run(session)).status, shop.paid) == ("done", [5])


@pytest.mark.parametrize(
    ("kind", "hook"),
    [("before_llm", brief), ("before_llm", cool), ("after_llm", censor), ("after_tool", redact)],
)
async def test_a_hook_that_can_change_something_is_needed_though_it_never_has(kind, hook):
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        session = await runner.session("s", "a")
        session.add_hook(kind, hook)
        await runner.run(session, "5")
    async with shop.runner() as runner:
        session, asked = await runner.session("s"), len(shop.model.requests)
        session.add_hook(kind, watch)  # an observer is no stand-in
        lost = rf"{kind} \({hook.__name__}\).*runner.remove_hooks"
        for work in runner.run(session, "7"), session.compact():
            with pytest.raises(UsageError, match=lost):
                await work
        assert len(shop.model.requests) == asked
        session.add_hook(kind, hook)
        await runner.resume(session)
        assert ((await runner.wait(session)).status, shop.paid) == ("done", [5, 7])


async def test_each_of_two_guards_is_needed_but_may_be_renamed(caplog):
    shop = Shop(approval=False)

    async def restarted(*hooks):
        async with shop.runner() as runner:
            session = await runner.session("s", "a")
            for hook in hooks:
                session.add_hook("after_tool", hook)
            return (await runner.run(session, "5")).status

    assert await restarted(redact, lambda *_: "Paid") == "done"
    with pytest.raises(UsageError, match=r"after_tool \(<lambda>\) with"):
        await restarted(redact)

    def renamed():
        return "Paid"

    assert await restarted(renamed, redact) == "done"
    assert "takes the place of after_tool (<lambda>)" in caplog.text


@pytest.mark.parametrize("logger", [watch, lambda use: print(use.name)])
async def test_a_logger_does_not_take_the_place_of_a_lost_cap(logger):
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        await runner.run(await capped(runner), "5")
    async with shop.runner() as runner:
        session = await runner.session("s")
        session.add_hook("before_tool", logger)
        with pytest.raises(UsageError, match=r"before_tool \(<lambda>\)"):
            await runner.run(session, "500")
    assert shop.paid == [5]


@pytest.mark.parametrize("story", ["created", "rewound"])
async def test_a_guard_is_needed_also_before_any_message_and_after_a_rewind(story):
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        session = await capped(runner)
        assert await shop.store.sessions() == []
        await session.create()
        if story == "rewound":
            await session.rewind(1)
    async with shop.runner() as runner:
        with pytest.raises(UsageError, match="before_tool"):
            await runner.run(await runner.session("s"), "500")


async def test_an_object_that_the_caller_made_does_not_get_around_a_guard():
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        await runner.run(await capped(runner), "5")
        await until(lambda: gc.collect() >= 0 and runner.cached_session("s") is None)
        await runner.run(Session(shop.agent, "s", shop.store), "500")
    async with shop.runner() as runner:
        with pytest.raises(UsageError, match="before_tool"):
            await runner.run(Session(shop.agent, "s", shop.store), "600")
    assert shop.paid == [5]


async def test_a_fork_needs_the_guards_of_its_original():
    shop = Shop(approval=False)
    async with shop.runner() as runner:
        await runner.run(session := await capped(runner), "5")
        await (await session.fork()).run("500")
        await session.fork(1, id="early")
    async with shop.runner() as runner:
        session = await runner.session("s")
        with pytest.raises(UsageError, match="before_tool"):
            await (await session.fork()).run("600")
        with pytest.raises(UsageError, match="before_tool"):
            await (await session.fork(3)).resume()
        with pytest.raises(UsageError, match="before_tool"):
            await runner.run(await runner.session("early"), "700")
    assert shop.paid == [5]


async def test_removing_hooks_holds_for_every_replica_until_one_is_added_again():
    shop = Shop(approval=False)
    async with shop.runner() as first, shop.runner() as second:
        await first.run(session := await capped(first), "500")
        await second.remove_hooks(await second.session("s"))
        await first.run(session, "600")
        await second.run(await second.session("s"), "700")
        await first.run(await capped(first), "800")
        await until(lambda: not first.active)  # or it would take the next message too
        with pytest.raises(UsageError, match="before_tool"):
            await second.run(await second.session("s"), "900")
    assert shop.paid == [600, 700]


@pytest.mark.parametrize("added_again", [False, True])
async def test_an_older_releases_mark_of_an_observer_binds_for_the_work_at_hand(added_again):
    shop = Shop()
    async with shop.runner() as runner:
        session = await runner.session("s", "a")
        [question] = (await runner.run(session, "5")).pending
        await session.emit(HooksRequired(("after_tool",)))
        await session.approve(question.id)
        if added_again:
            session.add_hook("after_tool", watch)
            await runner.run(session)
        else:
            with pytest.raises(UsageError, match="after_tool"):
                await runner.run(session)
            await session.cancel()
    async with shop.runner() as runner:
        assert (await runner.run(await runner.session("s"), "7")).status == "waiting"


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
        with pytest.raises(UsageError, match=r"was given before_tool .* with add_hook"):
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
        await until(lambda: len(runner.extensions[0]._kept) == 1)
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


async def test_a_subclass_gives_a_session_its_guard_again_for_work_that_a_sweep_finds():
    class Desk(Runner):
        async def session(self, *args, **options):
            session = await super().session(*args, **options)
            session.add_hook("before_tool", lambda use: use.arguments["cents"] <= 100)
            return session

    shop = Shop(approval=False)
    await (await Desk(shop.agent, shop.store).session("s", "a")).send("500")
    async with Desk(shop.agent, shop.store) as restarted:
        await until(lambda: len(shop.model.requests) == 2)
        assert (await restarted.wait(await restarted.session("s"))).status == "done"
    assert shop.paid == []
