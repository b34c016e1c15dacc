"""Every message that a runner accepts gets an answer, or a failure that is final."""

import asyncio
import os
import re
import signal
from itertools import pairwise

import pytest

from gofer import Agent, Context, Runner, Session, workflow
from gofer.errors import AuthError, GoferError, Overloaded, QuotaSpent, RateLimited, StoreError
from gofer.events import ModelReplied, RunEnded
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, skip_time
from tests.support import killing
from tests.support.chats import until


@pytest.fixture(autouse=True)
def no_retries_within_a_run(monkeypatch):
    monkeypatch.setattr("gofer.providers._retry.LONGEST_WAIT", -1)


def agent_with(*replies, repeat=False):
    return Agent(ScriptedModel(*replies, repeat=repeat), name="a")


async def ask(runner, id="s", agent="a"):
    session = await runner.session(id, agent)
    await session.send("Hi")
    await runner.run_here(session)
    return session


async def skip_to_the_last_try(session):
    """The ends of all tries."""
    while (end := session.state.ended).until:
        with skip_time(end.until - session.state.events[0].at):
            await until(lambda: session.state.ended is not end)
    return session.state.all(RunEnded)


async def test_an_outage_is_waited_out_across_a_restart():
    agent, store = agent_with(Overloaded("Down"), "Hello"), MemoryStore()
    async with Runner(agent, store) as runner:
        with pytest.raises(Overloaded):
            await runner.run(session := await runner.session("s", "a"), "Hi")
        assert (session.state.status, session.state.ended.error) == ("failed", "Overloaded")
    async with Runner(agent, store, sweep_seconds=0.01) as runner:
        ends = await skip_to_the_last_try(await runner.session("s"))
    assert [(end.status, end.text) for end in ends] == [("failed", ""), ("done", "Hello")]


async def test_tries_come_ever_further_apart_and_end_in_a_final_failure():
    agent = agent_with(Overloaded("Down"), repeat=True)
    async with Runner(agent, sweep_seconds=0.01, retry_for=300) as runner:
        *tries, last = await skip_to_the_last_try(await ask(runner))
    pauses = [end.until - end.at for end in tries]
    assert pauses[0] <= 2 and max(pauses) <= 60 and pauses[-1] > 25
    assert all(later.at >= end.until for end, later in pairwise([*tries, last]))
    assert (last.status, last.until) == ("failed", None)
    assert 300 <= last.at - tries[0].at < 400


async def test_sessions_that_fail_together_come_back_apart_and_no_sooner_than_asked():
    async with Runner(agent_with(RateLimited("Slow", retry_after=90), repeat=True)) as runner:
        ends = [(await ask(runner, str(n))).state.ended for n in range(30)]
    pauses = [end.until - end.at for end in ends]
    assert min(pauses) > 90 and max(pauses) - min(pauses) > 0.3


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (AuthError("Bad key"), {}),
        (QuotaSpent("No credit"), {}),
        (RateLimited("Tomorrow", retry_after=86400), {}),
        (Overloaded("Down"), {"retry_for": 0}),
    ],
)
async def test_what_will_not_heal_in_time_fails_at_once_and_can_be_resumed(error, options):
    async with Runner(agent_with(error, "Hello"), **options) as runner:
        session = await ask(runner)
        assert (session.state.status, session.state.ended.until) == ("failed", None)
        assert await runner.resume(session)
        assert (await runner.wait(session)).text == "Hello"
        assert not await runner.resume(session)


async def test_a_cancel_ends_the_retries():
    agent = agent_with(Overloaded("Down"), repeat=True)
    async with Runner(agent, sweep_seconds=0.01) as runner:
        cancelled, other = await ask(runner, "cancelled"), await ask(runner, "other")
        assert await cancelled.cancel()
        with skip_time(100):
            await until(lambda: len(other.state.all(RunEnded)) > 1)
            await runner.run_here(cancelled)
        assert [end.status for end in cancelled.state.all(RunEnded)] == ["failed", "cancelled"]


async def test_a_workflows_agent_is_tried_again_and_its_finished_steps_are_not():
    helper, paid = agent_with(Overloaded("Down"), "Hello"), []

    def pay() -> None:
        paid.append(1)

    @workflow
    async def order(text: str, context: Context) -> str:
        await context.call(pay)
        return await context.call(helper, text)

    async with Runner(order, sweep_seconds=0.01) as runner:
        ends = await skip_to_the_last_try(await ask(runner, agent="order"))
    assert ([end.status for end in ends], ends[-1].output, paid) == (
        ["failed", "done"],
        "Hello",
        [1],
    )


async def test_dependencies_that_cannot_be_made_yet_are_tried_again():
    faults = [ConnectionError("The database is away")]

    def make(session):
        if faults:
            raise faults.pop()

    async with Runner(agent_with("Hello"), sweep_seconds=0.01, deps=make) as runner:
        failure, answer = await skip_to_the_last_try(await ask(runner))
    assert ("database is away" in failure.reason, answer.text) == (True, "Hello")


async def test_a_reply_that_the_store_refuses_is_bought_three_times():
    class Refusing(MemoryStore):
        async def append(self, session, events, **options):
            if any(isinstance(event, ModelReplied) for event in events):
                raise StoreError("No such character in LATIN1")
            await super().append(session, events, **options)

    agent = agent_with("Hello", repeat=True)
    async with Runner(agent, Refusing(), sweep_seconds=0.01) as runner:
        ends = await skip_to_the_last_try(await ask(runner))
    assert (len(agent.model.requests), ends[-1].status) == (3, "failed")
    assert "LATIN1" in ends[-1].reason


def host_with_a_deadly_hook(url):
    async def crash(request):
        await asyncio.sleep(0.02 if request.messages[-1].text == "poison" else 0.3)
        if request.messages[-1].text == "poison":
            os.kill(os.getpid(), signal.SIGKILL)

    async def main():
        agent = agent_with("Hello", repeat=True).replace(hooks={"before_llm": crash})
        async with Runner(agent, url, sweep_seconds=0.05) as runner:
            for id in "innocent", "poison":
                await runner.wait(await runner.session(id))

    asyncio.run(main())


async def test_a_run_that_crashes_the_process_outside_any_tool_is_given_up_alone(tmp_path):
    url = f"sqlite:///{tmp_path}/sessions.db"
    sessions = [
        Session(agent_with(), text, url, meta={"runner": "gofer"})
        for text in ("innocent", "poison")
    ]
    for session in sessions:
        await session.send(session.id)
    exits = []
    while 0 not in exits and len(exits) < 12:
        child = killing.start(host_with_a_deadly_hook, url)
        await asyncio.to_thread(child.join)
        exits.append(child.exitcode)
    assert exits == [-signal.SIGKILL] * 8 + [0]
    assert [await session.status() for session in sessions] == ["done", "failed"]
    with pytest.raises(GoferError, match="given up"):
        await sessions[1].resume(retry=False)


async def test_a_workflow_is_not_blamed_for_restarts_while_its_agent_works():
    go, store = asyncio.Event(), MemoryStore()

    async def slow(request):
        await go.wait()
        return "Hello"

    helper = agent_with(slow, repeat=True)

    @workflow
    async def order(text: str, context: Context) -> str:
        return await context.call(helper, text)

    await Session(order, "s", store, meta={"runner": "gofer"}).send("Hi")
    for starts in range(1, 6):
        async with Runner(order, store, grace=0):
            await until(lambda n=starts: len(helper.model.requests) == n, seconds=10)
    go.set()
    async with Runner(order, store) as runner:
        assert (await runner.wait(await runner.session("s"))).output == "Hello"


async def test_a_session_whose_agent_nobody_has_fails_after_the_others_have_had_their_time(caplog):
    agent, store = agent_with("Hello"), MemoryStore()
    session = await Runner(agent, store).session("s", "a")
    await session.send("Hi")
    with skip_time(7200):  # while every replica was down
        async with Runner([], store, sweep_seconds=0.01):
            await until(lambda: "Cannot resume s" in caplog.text)
            await asyncio.sleep(0.05)
            assert await session.status() == "running"
            with skip_time(3601):
                await until(lambda: "given up" in caplog.text)
    assert (await session.status(), session.state.ended.until) == ("failed", None)
    assert 'Unknown agent "a"' in session.state.ended.reason
    async with Runner(agent, store) as runner:
        await runner.resume(session := await runner.session("s"))
        assert (await runner.wait(session)).text == "Hello"


async def test_a_retry_whose_agent_nobody_has_ends_in_a_final_failure(caplog):
    store = MemoryStore()
    async with Runner(agent_with(Overloaded("Down")), store) as runner:
        session = await ask(runner)
    with skip_time(10):
        async with Runner([], store, sweep_seconds=0.01, retry_for=0):
            await until(lambda: "given up" in caplog.text)
    assert (await session.status(), session.state.ended.until) == ("failed", None)


async def test_the_log_says_whether_a_failure_is_final(caplog):
    async with Runner(agent_with(Overloaded("Down"), AuthError("Bad key"))) as runner:
        await ask(runner, "one")
        await ask(runner, "two")
    assert re.search(r"Session one \(next try in [012] s\): Down", caplog.text)
    assert "Session two (final): Bad key" in caplog.text
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("place", ["hook", "deps"])
async def test_a_bug_in_the_programs_code_is_logged_with_its_traceback(caplog, monkeypatch, place):
    monkeypatch.setenv("SHOP_TOKEN", secret := "tok4Zq81LmmPa02KkdjW")
    keys = ["plan", secret]

    def look_up_plan(_):
        return {}[keys.pop(0)]

    hooks = {"before_llm": look_up_plan} if place == "hook" else {}
    agent = Agent(ScriptedModel("Hello"), name="a", hooks=hooks)
    async with Runner(agent, deps=look_up_plan if place == "deps" else None) as runner:
        await ask(runner, "one")
        assert "in look_up_plan" in caplog.text
        await ask(runner, "two")
    assert ("[secret]" in caplog.text, secret in caplog.text) == (True, False)
