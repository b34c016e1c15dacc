"""Real processes that are killed, frozen, forked, or simply many."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from gofer import Agent, Runner, Session
from gofer import events as ev
from gofer.errors import LeaseLost
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call
from tests.support import stores
from tests.support.story import Ledger, check_history, check_pairs

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
if os.name == "posix":
    from tests.support import killing, workers
    from tests.support.killing import start


async def ended(child):
    await asyncio.to_thread(child.join, 120)
    return child.exitcode


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "ledger")


async def test_a_story_is_finished_however_often_it_is_killed(url, tmp_path):
    """The long run of this is benchmarks/kill_campaign.py."""
    kills, seed = 0, 1975
    while kills < 4:
        kills += (await killing.kill_until_told(url, seed, tmp_path, tasks=2))["kills"]
        seed += 1


async def test_a_killed_refund_is_not_paid_twice_and_nobody_waits_for_its_lease(url, ledger):
    assert await ended(start(workers.refund, url, ledger, signal.SIGKILL, 3600)) == -signal.SIGKILL
    session = Session(workers.refunder(ledger), "order", url)
    result = await asyncio.wait_for(session.resume(), 60)
    assert "outcome is unknown" in result.text
    assert ledger.lines() == [("paid",)]


async def test_a_frozen_process_that_wakes_up_writes_nothing(url, ledger):
    frozen = start(workers.refund, url, ledger, signal.SIGSTOP, 0.5)
    try:
        await until(ledger.lines)
        session = Session(workers.refunder(ledger), "order", url)
        assert "outcome is unknown" in (await session.resume()).text
        events = await session.events()
    finally:
        os.kill(frozen.pid, signal.SIGCONT)
    assert await ended(frozen) == 0
    assert ledger.lines() == [("paid",), (LeaseLost.__name__,)]
    assert await open_store(url).read("order") == events


async def test_a_slow_tool_keeps_its_lease(ledger):
    url = stores.new("sqlite")  # the suite checks every store's renewal
    open_store(url).lease_seconds = 3

    async def wait() -> str:
        ledger.add("began")
        await asyncio.sleep(3.6)
        return "rested"

    agent = Agent(
        ScriptedModel(call("wait"), lambda request: request.messages[-1].text), tools=wait
    )
    first = asyncio.ensure_future(Session(agent, "slow", url).run("Go"))
    await until(ledger.lines)
    assert (await Session(agent, "slow", url).resume()).text == (await first).text == "rested"


async def test_a_runner_resumes_a_killed_hosts_session_by_itself(url, ledger):
    assert await ended(start(workers.host, url, ledger)) == -signal.SIGKILL
    async with Runner([workers.refunder(ledger)], url) as runner, asyncio.timeout(60):
        end = await runner.wait(await Session.load("order", url))
    assert "outcome is unknown" in end.text
    assert ledger.lines() == [("paid",)]


async def test_a_changed_agent_resumes(ledger):
    url = stores.new("sqlite")
    await ended(start(workers.refund, url, ledger, signal.SIGKILL, 15))
    model = ScriptedModel(call("refund"), "I can no longer refund.")
    result = await Session(Agent(model, instructions="New"), "order", url).resume()
    assert result.text == "I can no longer refund."
    assert "outcome is unknown" in model.requests[0].messages[-1].text
    assert 'There is no tool "refund"' in model.requests[1].messages[-1].text
    assert ledger.lines() == [("paid",)]


async def test_processes_that_approve_at_once_pay_once(url, ledger):
    result = await Session(workers.refunder(ledger, approval=True), "order", url).run("Refund")
    gate = killing.processes.Barrier(4)
    children = [start(workers.approve, url, ledger, result.pending[0].id, gate) for _ in range(4)]
    assert [await ended(child) for child in children] == [0] * 4
    assert sorted(ledger.lines()) == [("False",)] * 3 + [("True",), ("paid",)]


async def test_two_processes_write_to_one_session(url):
    gate = killing.processes.Barrier(2)
    children = [start(workers.chat, url, "one", name, 8, gate) for name in "ab"]
    assert [await ended(child) for child in children] == [0, 0]
    session = await Session.load("one", url)
    messages = await session.messages()
    check_history(messages)
    check_pairs(await session.events())
    for name in "ab":
        said = [m.text for m in messages if m.role == "user" and m.text[0] == name]
        assert said == [f"{name}{n}" for n in range(8)]
    assert (messages[-1].role, await session.status()) == ("assistant", "done")


async def test_eight_processes_start_on_an_empty_store_and_write_at_once(url):
    gate, runs = killing.processes.Barrier(8), 15 if url.startswith("sqlite") else 1
    children = [start(workers.chat, url, name, name, runs, gate) for name in "abcdefgh"]
    assert [await ended(child) for child in children] == [0] * 8
    for name in "abcdefgh":
        events = await open_store(url).read(name)
        assert sum(isinstance(event, ev.RunEnded) for event in events) == runs


def test_a_store_serves_both_sides_of_a_fork_and_many_loops_and_exits_quietly(url):
    script = f"""
import asyncio, os, sys, warnings
from gofer import Agent, Session
from gofer.testing import ScriptedModel
warnings.filterwarnings("ignore", "This process.*multi-threaded")
def talk(id):
    session = Session(Agent(ScriptedModel("OK", repeat=True)), id, {url!r})
    asyncio.run(session.run("One"))
    asyncio.run(session.run("Two"))
    session.run_sync("Three")
    return len(asyncio.run(session.messages()))
talk("parent")
if not (child := os.fork()):
    sys.exit(talk("child"))
print(talk("parent"), os.waitstatus_to_exitcode(os.wait()[1]), talk("child"))
"""
    done = subprocess.run([sys.executable, "-Xdev", "-c", script], capture_output=True, text=True)
    slow_steps = "Executing <"  # asyncio's debug mode, on a busy machine
    assert [line for line in done.stderr.splitlines() if not line.startswith(slow_steps)] == []
    assert done.stdout == "12 6 12\n"
