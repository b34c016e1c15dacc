import asyncio

import pytest

from gofer import Agent, Context, GoferError, Session, tool
from gofer import events as ev
from gofer.errors import UsageError
from gofer.testing import ScriptedModel, call


def echo(request):
    return request.messages[-1].text


def boss(child, *steps, **options):
    return Agent(
        ScriptedModel(*(steps or (call("clerk", task="Do it"), echo))), tools=[child], **options
    )


def clerk(*steps, **options):
    return Agent(ScriptedModel(*steps), name="clerk", **options)


async def test_a_subagent_has_its_own_session_tools_and_a_share_of_the_bill():
    def private():
        return "found"

    child = clerk(call("private"), echo, tools=[private], instructions="Be a clerk.")
    session, seen = Session(boss(child)), []
    result = await session.run("Go", on_event=seen.append)
    assert (result.text, result.usage.input_tokens) == ("found", 40)
    request = child.model.requests[0]
    assert (request.system, request.messages[0].text) == ("Be a clerk.", "Do it")
    assert [spec.name for spec in session.agent.model.requests[0].tools] == ["clerk"]
    [info] = await session.store.sessions(parent=session.id)
    inner = [e.event for e in seen if isinstance(e, ev.SubagentEvent) and e.event.seq]
    assert inner == await session.store.read(info.id)


async def test_a_subagent_without_a_model_uses_its_parents():
    parent = boss(Agent(name="clerk"), call("clerk", task="Do it"), "from the child", echo)
    assert (await parent.run("Go")).text == "from the child"


async def test_a_subagents_approval_surfaces_in_the_parent_and_resumes_there():
    paid = []

    @tool(approval=True)
    def refund(cents: int):
        paid.append(cents)

    session = Session(boss(clerk(call("refund", cents=5), "Paid", tools=[refund])))
    [question] = (await session.run("Go")).pending
    assert (question.name, question.arguments, paid) == ("refund", {"cents": 5}, [])
    later = Session(session.agent, session.id, session.store)
    await later.approve(question.id, arguments={"cents": 4}, by="ada")
    result = await later.resume()
    assert (result.text, paid, result.usage.input_tokens) == ("Paid", [4], 40)


async def test_a_subagent_cannot_be_run_apart_from_its_parent():
    session = Session(boss(child := clerk("Done")))
    await session.run("Go")
    [info] = await session.store.sessions(parent=session.id)
    with pytest.raises(UsageError, match="its parent"):
        await Session(child, info.id, session.store).resume()


@pytest.mark.parametrize("how", ["cancel", "suspend"])
async def test_stopping_the_parent_stops_the_subagent(how):
    began, runs = asyncio.Event(), []

    async def hang():
        runs.append(1)
        began.set()
        await asyncio.sleep(60)

    session = Session(boss(clerk(call("hang"), echo, tools=[hang])))
    task = asyncio.create_task(session.run("Go"))
    await began.wait()
    if how == "cancel":
        await session.cancel()
        assert (await task).status == "cancelled"
        assert [i.status for i in await session.store.sessions(parent=session.id)] == ["cancelled"]
    else:
        session.suspend()
        with pytest.raises(GoferError):
            await task
        assert "unknown" in (await session.resume()).text
    assert runs == [1]


async def test_a_subagent_gets_25_turns():
    def note(n: int):
        return n

    child = clerk(*[call("note", n=n) for n in range(30)], tools=[note])
    assert "25 turns" in (await boss(child).run("Go")).text


async def test_a_subagents_failure_goes_back_to_the_parents_model():
    assert "boom" in (await boss(clerk(RuntimeError("boom"))).run("Go")).text


async def test_custom_code_may_delegate_and_depth_is_limited():
    @tool(effect="idempotent")
    async def deeper(message: str, context: Context):
        return await agent.delegate(message, context)

    def step(request):
        return echo(request) if len(request.messages) > 1 else call("deeper", message="Down")

    agent = Agent(ScriptedModel(step, repeat=True), tools=[deeper])
    assert "at most 4 deep" in (await agent.run("Go")).text


async def test_custom_code_that_cannot_run_again_asks_nobody_in_vain():
    @tool(approval=True)
    def refund():
        return "paid"

    async def hand_over(context: Context):
        return await clerk(call("refund"), tools=[refund]).delegate("Pay", context)

    result = await boss(hand_over, call("hand_over"), echo).run("Go")
    assert (result.status, result.pending) == ("done", [])
    assert 'effect="idempotent"' in result.text
