import asyncio
import json
from pathlib import Path

import pytest

from gofer import Agent, Context, Session, tool, workflow
from gofer.testing import ScriptedModel, call, replay, skip_time


async def export(session):
    Path("s.jsonl").write_text("\n".join(json.dumps(e.to_dict()) for e in await session.events()))
    return "s.jsonl"


def order(paid, cents=5, ending="done"):
    def pay(cents: int, day: str) -> int:
        paid.append(cents)
        return cents

    @workflow
    async def order(context: Context) -> str:
        total = await context.call(pay, cents, str(await context.now()))
        await context.sleep(3600)
        return f"{total} {await context.wait('shipped')} {ending}"

    return order


@pytest.mark.parametrize("finished", [True, False])
async def test_a_workflow_s_body_is_held_against_its_recorded_steps(finished):
    paid = []
    session = Session(order(paid))
    await session.run({})
    if finished:
        await session.signal("shipped", "today")
        with skip_time(3600):
            await session.resume()
    path = await export(session)
    await replay(order(paid), path)
    assert paid == [5]
    with pytest.raises(AssertionError, match=r"made the step pay\(cents=5"):
        await replay(order(paid, cents=6), path)
    if finished:
        with pytest.raises(AssertionError, match="5 today changed"):
            await replay(order(paid, ending="changed"), path)


async def test_handoffs_and_instruction_functions_are_replayed():
    def desk(first, second):
        billing = Agent(
            second, name="billing", instructions=lambda context: f"Plan: {context.deps}"
        )
        return Agent(first, handoffs=[billing])

    agent = desk(ScriptedModel(call("transfer_to_billing")), ScriptedModel("Paid."))
    path = await export((await agent.run("Bill?", deps="gold")).session)
    assert (await replay(desk(None, None), path, deps="gold")).state.handoffs == ["billing"]
    with pytest.raises(AssertionError, match="now says: Plan: tin"):
        await replay(desk(None, None), path, deps="tin")


async def test_a_background_result_comes_in_where_it_was_recorded():
    release = asyncio.Event()

    @tool(background=True)
    async def research() -> str:
        await release.wait()
        return "Found."

    model = ScriptedModel(call("research"), "Started.", "Still at it.", "Here it is.")
    session = Session(Agent(model, tools=[research]))
    await session.run("Research.")
    await session.run("Well?")
    release.set()
    await session.resume()
    replayed = await replay(Agent(tools=[research]), await export(session))
    assert [m.text for m in await replayed.messages()] == [m.text for m in await session.messages()]
