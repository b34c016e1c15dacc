import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gofer import Agent, GoferError
from gofer import events as ev
from gofer.errors import UsageError
from tests.support import needs
from tests.support.cluster import Workers, temporal_server
from tests.support.servers import postgres_url

needs.module("temporalio")
from gofer.temporal import TemporalRunner  # noqa: E402

AGENT = """
import asyncio, os
from pathlib import Path
from gofer import Agent, Context, tool
from gofer.testing import ScriptedModel, call

async def pay(context: Context):
    with open(f"{context.session_id}.ledger", "a") as ledger:
        print(os.getpid(), file=ledger)
    while Path(f"{context.session_id}.hold").exists():
        await asyncio.sleep(0.05)
    return "paid"

def step(request):
    last = request.messages[-1]
    return call(last.text.split()[0]) if last.role == "user" else last.text

tools = [pay, tool(pay, name="refund", approval=True)]
agent = Agent(ScriptedModel(step, repeat=True), tools=tools, approval="full_access")
"""

TALKER = r"""
import asyncio, os
from gofer import Agent, Model, Reply
from gofer.events import TextDelta

class Talker(Model):
    async def stream(self, prompt):
        await asyncio.sleep(0.5)
        for _ in range(10):
            yield TextDelta("\xe9\U0001f600\0" * 100)
        while not os.path.exists("heard"):
            await asyncio.sleep(0.05)
        yield Reply.of("\xe9\U0001f600\0" * 1000)

agent = Agent(Talker())
"""


@pytest.fixture(scope="module")
def address():
    with temporal_server(needs.program("temporal")) as address:
        yield address


@pytest.fixture(scope="module")
def store():
    return postgres_url()


@pytest.fixture
def workers(address, store, tmp_path):
    Path("agents/payer").mkdir(parents=True)
    Path("agents/payer/agent.py").write_text(AGENT)
    Path("agents/talker").mkdir()
    Path("agents/talker/agent.py").write_text(TALKER)
    with Workers(address, store, tmp_path) as workers:
        workers.add()
        yield workers


@pytest.fixture
async def runner(address, store, workers):
    agents = [Agent.load("payer"), Agent.load("talker")]
    async with TemporalRunner(agents, store, address=address) as runner:
        yield runner


async def in_mid_tool(runner):
    """A run that is held inside its tool, and the id of the worker's process."""
    session = await runner.session(None, "payer")
    Path(f"{session.id}.hold").touch()
    run = asyncio.create_task(runner.run(session, "pay"))
    while not ledger(session):
        await asyncio.sleep(0.02)
    return session, run, ledger(session)[0]


def ledger(session):
    file = Path(f"{session.id}.ledger")
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


def outcomes(result):
    return [event.outcome for event in result.events if isinstance(event, ev.ToolEnded)]


async def test_a_killed_workers_run_is_finished_by_the_other_without_paying_twice(runner, workers):
    workers.add()
    session, run, pid = await in_mid_tool(runner)
    os.kill(pid, signal.SIGKILL)
    result = await run
    assert (result.status, outcomes(result), ledger(session)) == ("done", ["unknown"], [pid])


async def test_a_frozen_worker_that_wakes_writes_nothing(runner, workers):
    workers.add()
    session, run, pid = await in_mid_tool(runner)
    os.kill(pid, signal.SIGSTOP)
    assert outcomes(await run) == ["unknown"]
    before = await session.events()
    Path(f"{session.id}.hold").unlink()
    os.kill(pid, signal.SIGCONT)
    [frozen] = [process for process in workers.processes if process.pid == pid]
    frozen.terminate()  # a clean exit lets all that it still meant to do happen first
    assert await asyncio.to_thread(frozen.wait) == 0
    assert (await session.events(), ledger(session)) == (before, [pid])


async def test_a_run_happens_though_its_sender_died_before_the_signal(address, store, workers):
    code = f"""
import asyncio, os
from gofer import Agent
from gofer.temporal import TemporalRunner
async def main():
    async with TemporalRunner([Agent.load("payer")], {store!r}, address={address!r}) as runner:
        await asyncio.sleep(0.5)  # past its own first sweep
        await (await runner.session("orphan", "payer")).send("pay")
        os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    watcher = TemporalRunner([Agent.load("payer")], store, address=address)  # it never sweeps
    session = await watcher.session("orphan")
    assert (await watcher.wait(session)).text == "paid"
    assert len(ledger(session)) == 1


async def test_waiting_holds_no_worker_and_messages_stay_out_of_temporal(runner, address):
    from temporalio.client import Client

    session = await runner.session(None, "payer")
    [question] = (await runner.run(session, "refund the marmalade")).pending
    workflow = (await Client.connect(address)).get_workflow_handle(f"gofer/{session.id}")
    await workflow.result()
    history = await workflow.fetch_history()
    stored = b"".join(event.SerializeToString() for event in history.events)
    assert session.id.encode() in stored
    assert b"marmalade" not in stored
    assert b"refund" not in stored
    await session.approve(question.id)
    assert (await runner.run(session)).text == "paid"


async def test_events_and_a_cancel_cross_processes(runner):
    session, run, _ = await in_mid_tool(runner)
    async for event in session.follow():
        if isinstance(event, ev.ToolStarted):
            await session.cancel()
        if isinstance(event, ev.RunEnded):
            break
    assert (event.status, outcomes(await run)) == ("cancelled", ["cancelled"])


async def test_text_streams_from_a_worker_to_a_follower(runner):
    session = await runner.session(None, "talker")
    await session.send("Talk")
    await runner.start(session)
    text = ""
    async for event in session.follow():
        if isinstance(event, ev.TextDelta):
            text += event.text
            if len(text) == 3000:
                Path("heard").touch()  # only now does the model finish
        if isinstance(event, ev.RunEnded):
            break
    assert text == event.text == "é😀\0" * 1000


async def test_a_missing_server_or_a_private_store_is_a_clear_error(store):
    with pytest.raises(UsageError, match="postgresql://"):
        TemporalRunner([], None, address="127.0.0.1:1")
    with pytest.raises(GoferError, match="Cannot reach Temporal"):
        await TemporalRunner([], store, address="127.0.0.1:1").__aenter__()
