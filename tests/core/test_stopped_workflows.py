"""A workflow whose caller is interrupted goes on later, as it does after a crash."""

import asyncio
import signal
import subprocess
import sys

import pytest

from gofer import Agent, Context, Session, tool, workflow
from gofer.errors import OutcomeUnknown
from gofer.testing import ScriptedModel, call

PROGRAM = """
import asyncio, signal, sys
from gofer import Context, Session, tool, workflow

store, way, seconds = sys.argv[1:]

def charge() -> None:
    print("Charged", flush=True)

@tool(effect="idempotent")
async def pack() -> None:
    print("Packing", flush=True)
    await asyncio.sleep(float(seconds))

@workflow
async def fulfil(order: str, context: Context) -> str:
    await context.call(charge)
    await context.call(pack)
    return "Shipped"

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(143))
session = Session(fulfil, "order", store)
if way == "blocking":
    print(session.run_sync("A", key="checkout").output)
else:
    print(asyncio.run(session.run("A", key="checkout")).output)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("way", ["blocking", "async"])
def test_a_program_that_a_signal_ended_goes_on_where_it_was(tmp_path, number, way):
    command = [sys.executable, "-c", PROGRAM, f"sqlite:///{tmp_path}/orders.db", way]
    with subprocess.Popen([*command, "100"], stdout=subprocess.PIPE, text=True) as first:
        assert [first.stdout.readline() for _ in range(2)] == ["Charged\n", "Packing\n"]
        first.send_signal(number)
    assert first.returncode != 0
    assert subprocess.check_output([*command, "0"], text=True) == "Packing\nShipped\n"


class Gate:
    """A step that hangs the first time, and ends at once after that."""

    def __init__(self, effect):
        self.reached, self.calls = asyncio.Event(), 0
        self.step = tool(self._pass, name="gate", effect=effect)

    async def _pass(self) -> str:
        self.calls += 1
        if not self.reached.is_set():
            self.reached.set()
            await asyncio.Event().wait()
        return "passed"

    async def interrupt(self, work):
        task = asyncio.ensure_future(work)
        await self.reached.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


def through(step, *arguments):
    @workflow
    async def walk(text: str, context: Context) -> str:
        try:
            return await context.call(step, *arguments)
        except OutcomeUnknown:
            return "unknown"

    return walk


@pytest.mark.parametrize(
    ("effect", "output", "calls"), [("idempotent", "passed", 2), ("once", "unknown", 1)]
)
async def test_a_cancelled_task_leaves_the_step_as_a_crash_would(effect, output, calls):
    gate = Gate(effect)
    session = Session(through(gate.step))
    await gate.interrupt(session.run("Go."))
    assert await session.status() == "running"
    assert ((await session.resume()).output, gate.calls) == (output, calls)


async def test_an_agent_that_was_at_work_as_a_step_goes_on_too():
    gate = Gate("read")
    model = ScriptedModel(call("gate"), "Through.")
    session = Session(through(Agent(model, tools=[gate.step]), "Go."))
    await gate.interrupt(session.run("Go."))
    assert ((await session.resume()).output, len(model.requests)) == ("Through.", 2)


async def test_a_cancel_still_ends_a_workflow_that_was_stopped():
    gate = Gate("read")
    session = Session(through(gate.step))
    await gate.interrupt(session.run("Go."))
    assert await session.cancel()
    assert ((await session.resume(retry=False)).status, gate.calls) == ("cancelled", 1)


@pytest.mark.parametrize("is_stopped_first", [True, False])
async def test_a_cancel_reaches_the_agent_that_was_at_work(is_stopped_first):
    gate = Gate("read")
    session = Session(through(Agent(workflow=through(gate.step)), "Go."))
    task = asyncio.create_task(session.run("Go."))
    await gate.reached.wait()
    if is_stopped_first:
        task.cancel()
        await asyncio.wait([task])
    assert await session.cancel()
    task.cancel()  # as when a client asks for a cancel and then disconnects
    await asyncio.wait([task])
    [child] = await session.store.sessions(parent=session.id)
    assert (await session.status(), child.status) == ("cancelled", "cancelled")


async def test_a_workflow_agent_that_loses_a_race_is_cancelled_at_once():
    gate = Gate("read")

    @workflow
    async def race(context: Context) -> str:
        loser = asyncio.create_task(context.call(Agent(workflow=through(gate.step)), "Go."))
        await gate.reached.wait()
        loser.cancel()
        return await context.call(status_of_the_loser)

    async def status_of_the_loser() -> str:
        return (await session.store.sessions(parent=session.id))[0].status

    session = Session(race)
    assert (await session.run({})).output == "cancelled"


async def test_a_workflow_that_is_a_model_s_tool_is_cancelled_with_its_run():
    gate = Gate("read")
    session = Session(Agent(ScriptedModel(call("walk", text="Go.")), tools=[through(gate.step)]))
    await gate.interrupt(session.run("Go."))
    assert await session.status() == "cancelled"
