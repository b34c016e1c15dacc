import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gofer import Agent, Context, GoferError, Session
from gofer import events as ev
from gofer.errors import Overloaded, SessionNotFound, UsageError
from gofer.testing import ScriptedModel, call
from tests.support import needs
from tests.support.chats import until
from tests.support.cluster import Workers, temporal_server
from tests.support.servers import postgres_url

needs.module("temporalio")
from gofer.temporal import TemporalRunner, Worker  # noqa: E402

AGENT = """
import asyncio, os
from pathlib import Path
from gofer import Agent, Context, tool
from gofer.testing import ScriptedModel, call

async def pay(context: Context):
    with open(f"{context.session_id}.ledger", "a") as ledger:
        print(os.getpid(), file=ledger)
    try:
        while Path(f"{context.session_id}.hold").exists():
            await asyncio.sleep(0.05)
    finally:
        Path(f"{context.session_id}.left").touch()
    return "paid"

def step(request):
    last = request.messages[-1]
    return call(last.text.split()[0]) if last.role == "user" else last.text

tools = [pay, tool(pay, name="refund", approval=True)]
agent = Agent(ScriptedModel(step, repeat=True), tools=tools, approval="full_access")
"""

TALKER = r"""
import asyncio, os
from pathlib import Path
from gofer import Agent, Model, Reply
from gofer.events import TextDelta

class Talker(Model):
    async def stream(self, prompt):
        Path("talker").write_text(str(os.getpid()))
        await asyncio.sleep(0.5)
        for _ in range(10):
            yield TextDelta("\xe9\U0001f600\0" * 100)
        while not os.path.exists("heard"):
            await asyncio.sleep(0.05)
        yield Reply.of("\xe9\U0001f600\0" * 1000)

agent = Agent(Talker())
"""

NAPPER = """
import os
from gofer import Context, workflow

def note(name: str) -> None:
    with open(f"{name}.ledger", "a") as ledger:
        print(os.getpid(), file=ledger)

@workflow
async def agent(seconds: float, context: Context) -> str:
    await context.call(note, name=context.session_id)
    await context.sleep(seconds)
    return await context.wait("go")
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
    Path("agents/napper").mkdir()
    Path("agents/napper/agent.py").write_text(NAPPER)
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


async def test_text_streams_to_a_follower_who_drops_what_a_killed_worker_had_begun(runner, workers):
    workers.add()
    session = await runner.session(None, "talker")
    await session.send("Talk")
    await runner.start(session)
    text, attempts = "", 0
    async for event in session.follow():
        if isinstance(event, ev.ReplyDiscarded):
            text = ""
        if isinstance(event, ev.TextDelta):
            text += event.text
            if len(text) % 3000 == 0 and (attempts := attempts + 1) == 1:
                os.kill(int(Path("talker").read_text()), signal.SIGKILL)
            elif len(text) % 3000 == 0:
                Path("heard").touch()  # only now does the model finish
        if isinstance(event, ev.RunEnded):
            break
    assert text == event.text == "é😀\0" * 1000


async def test_at_sigterm_a_short_tool_ends_and_a_long_ones_run_moves_on(runner, workers, tmp_path):
    (short, short_run, pid), (long, long_run, _) = [await in_mid_tool(runner) for _ in range(2)]
    [first] = workers.processes
    first.terminate()
    workers.add(wait=False)
    while "Stopping" not in (tmp_path / "worker-0.log").read_text():
        await asyncio.sleep(0.02)
    Path(f"{short.id}.hold").unlink()
    assert (outcomes(await short_run), outcomes(await long_run)) == (["completed"], ["unknown"])
    assert (await asyncio.to_thread(first.wait), ledger(short), ledger(long)) == (0, [pid], [pid])
    assert "Traceback" not in (tmp_path / "worker-0.log").read_text()


async def test_deleting_a_session_stops_its_tool_its_workflow_and_its_waiter(runner, address):
    from temporalio.client import Client

    session, run, _ = await in_mid_tool(runner)
    await runner.store.delete(session.id)
    with pytest.raises(SessionNotFound):
        await run
    await (await Client.connect(address)).get_workflow_handle(f"gofer/{session.id}").result()
    assert Path(f"{session.id}.left").exists()
    assert await runner.store.heads([session.id]) == {}


async def test_a_worker_wakes_a_workflow_that_a_killed_one_left_asleep(address, store, workers):
    async with TemporalRunner({"napper": Agent.load("napper")}, store, address=address) as runner:
        session = await runner.session(None, "napper")
        if (await runner.run(session, 1.5)).pending:
            await session.approve((await session.pending())[0].id)
            await runner.run(session)
    workers.processes[0].kill()
    await session.signal("go", "Gone")
    workers.add(wait=False)
    workers.add(wait=False)

    async def is_done():
        return await session.status() == "done"

    await until(is_done)
    assert (session.state.ended.output, len(ledger(session))) == ("Gone", 1)
    assert len([start for start in session.state.all(ev.RunStarted) if not start.model]) == 1


async def test_a_worker_makes_dependencies_hands_off_by_name_and_retries(
    address, store, monkeypatch
):
    def shop(context: Context) -> str:
        return context.deps

    monkeypatch.setattr("gofer.providers._retry.LONGEST_WAIT", -1)
    replies = Overloaded("Down"), call("shop"), lambda request: request.messages[-1].text
    agents = [
        Agent(ScriptedModel(call("transfer_to_billing")), name="triage", handoffs=["billing"]),
        Agent(ScriptedModel(*replies), name="billing", tools=[shop]),
    ]
    options = {"address": address, "name": "shop"}
    async with (
        Worker(agents, store, deps=lambda session: f"The shop of {session.id}", **options),
        TemporalRunner(agents, store, **options) as runner,
    ):
        session = await runner.session("order", "triage")
        with pytest.raises(Overloaded):
            await runner.run(session, "Hi")
        async for event in session.follow():
            if isinstance(event, ev.RunEnded) and event.status == "done":
                break
        result = await runner.run(session)
    assert (result.agent, result.text) == ("billing", "The shop of order")


async def test_a_sweep_hands_a_queued_session_over_once_until_it_moves(address, store, monkeypatch):
    from temporalio.client import Client

    started, start_workflow = asyncio.Queue(), Client.start_workflow

    async def counted(*args, **options):
        await start_workflow(*args, **options)
        started.put_nowait(options["id"])

    monkeypatch.setattr(Client, "start_workflow", counted)
    agent = Agent(ScriptedModel(), name="a")
    options = {"address": address, "name": "unstaffed", "sweep_seconds": 0.01}
    async with TemporalRunner(agent, store, **options) as runner:
        for id in "one", "two", "one":
            await (await runner.session(id, "a")).send("Hi")
            assert await started.get() == f"unstaffed/{id}"


async def test_a_namespace_that_does_not_exist_fails_the_start(address, store, monkeypatch):
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "misspelt")
    for kind in TemporalRunner, Worker:
        with pytest.raises(UsageError, match='no namespace "misspelt"'):
            await kind([], store, address=address).__aenter__()


async def test_a_refused_worker_ends_its_block_with_the_cause(address, store, monkeypatch):
    async def refused(self):  # the real one takes a minute to give up
        raise RuntimeError("Worker failed") from RuntimeError("Poll failure: not allowed")

    monkeypatch.setattr("temporalio.worker.Worker.run", refused)
    with pytest.raises(GoferError, match="refuses this worker: Poll failure: not allowed"):
        async with Worker([], store, address=address, name="refused"):
            await asyncio.Event().wait()
    assert not asyncio.current_task().cancelling()


async def test_with_temporal_gone_a_message_is_kept_and_a_worker_still_stops(store, tmp_path):
    agent = Agent(ScriptedModel(), name="a")
    with contextlib.ExitStack() as server:
        address = server.enter_context(temporal_server(needs.program("temporal")))
        with Workers(address, store, tmp_path) as workers:
            worker = workers.add()
            async with TemporalRunner(agent, store, address=address, name="cut-off") as runner:
                server.close()
                worker.terminate()
                session = await runner.session(None, "a")
                await session.send("Hi")
                await runner.start(session)
            assert await (await Session.load(session.id, store)).status() == "running"
            assert await asyncio.to_thread(worker.wait, 60) == 0


async def test_a_missing_server_or_a_private_store_is_a_clear_error(store):
    with pytest.raises(UsageError, match="postgresql://"):
        TemporalRunner([], None, address="127.0.0.1:1")
    with pytest.raises(GoferError, match="Cannot reach Temporal"):
        await TemporalRunner([], store, address="127.0.0.1:1").__aenter__()
