import asyncio
import contextlib
import threading

import pytest

from gofer import (
    Agent,
    Context,
    Event,
    GoferError,
    Reply,
    Session,
    Tool,
    ToolResult,
    run_sync,
    tool,
)
from gofer import events as ev
from gofer.errors import SessionNotFound, UsageError
from gofer.messages import Message, ToolCall
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add."""
    return a + b


def echo(request):
    return request.messages[-1].text


def ends(result):
    return [(e.name, e.outcome) for e in result.events if isinstance(e, ev.ToolEnded)]


def hanging():
    began = asyncio.Event()

    async def hang() -> str:
        began.set()
        await asyncio.sleep(60)

    return hang, began


async def test_the_model_answers_from_a_tools_result():
    result = await Agent(ScriptedModel(call("add", a=2, b=3), echo), tools=[add]).run("Sum?")
    assert (result.status, result.text, result.usage.input_tokens) == ("done", "5", 20)


async def test_run_sync_works_inside_a_running_loop():
    assert Agent(ScriptedModel(echo)).run_sync("hello").text == "hello"


@pytest.mark.parametrize(
    ("wish", "told"),
    [(call("sub"), "The tools are: add"), (call("add", a=1), '"b"'), (call("add", c=1), '"a"')],
)
async def test_a_bad_call_goes_back_with_what_is_valid(wish, told):
    result = await Agent(ScriptedModel(wish, echo), tools=[add]).run("Go")
    assert told in result.text
    assert ends(result) == [(wish.name, "failed")]


async def test_an_exception_or_an_exit_in_a_tool_goes_back_to_the_model():
    class Quit(Tool):
        name = "quit"

        def execute(self, input, context):
            raise SystemExit(3)

    result = await Agent(ScriptedModel(call("quit"), echo), tools=[Quit]).run("Go")
    assert result.text == "SystemExit: 3"


async def test_fifty_turns_end_a_run_that_can_go_on():
    steps = [call("add", a=n, b=1) for n in range(55)]
    session = Session(Agent(ScriptedModel(*steps, "Done"), tools=[add]))
    result = await session.run("Go")
    assert (result.status, len(ends(result))) == ("limit", 50)
    assert (await session.resume(retry=False)).status == "limit"
    assert (await session.resume()).text == "Done"


async def test_one_call_id_in_every_turn_gives_each_call_its_own_result():
    steps = [ToolCall("call_0", "add", {"a": n, "b": n}) for n in (1, 2)]
    model = ScriptedModel(steps, steps[0], "Done")
    await Agent(model, tools=[add]).run("Go")
    outputs = [p for m in model.requests[-1].messages if m.role == "tool" for p in m.parts]
    assert [output.text for output in outputs] == ["2", "4", "2"]
    assert len({output.call_id for output in outputs}) == 3


async def test_a_call_cut_by_the_token_limit_does_not_run():
    cut = Reply(Message.assistant(call("add", a=1, b=2)), "length")
    assert "token limit" in (await Agent(ScriptedModel(cut, echo), tools=[add]).run("Go")).text


@pytest.mark.parametrize(("parallel", "most"), [(True, 2), (False, 1)])
async def test_reads_run_together_and_changes_in_order(parallel, most):
    active, seen = [], []

    async def work(n: int):
        active.append(n)
        await asyncio.sleep(0.01)
        seen.append(list(active))
        active.remove(n)

    tools = [tool(work, name="look", effect="read"), tool(work, name="change")]
    wishes = [call("look", n=1), call("look", n=2), call("change", n=3), call("change", n=4)]
    await Agent(ScriptedModel(wishes, "Done"), tools=tools, parallel_tools=parallel).run("Go")
    assert max(map(len, seen)) == most
    assert seen[-2:] == [[3], [4]]


async def test_a_blocking_tool_times_out_and_holds_up_no_other_session():
    release = threading.Event()

    def stuck():
        release.wait(30)

    slow = Agent(ScriptedModel(call("stuck"), echo), tools=[stuck], tool_timeout=0.3).run("Go")
    slow = asyncio.ensure_future(slow)
    assert (await Agent(ScriptedModel("quick")).run("Go")).text == "quick"
    assert ends(await slow) == [("stuck", "timed_out")]
    release.set()


@pytest.mark.parametrize("how", ["same object", "other object", "task", "thread"])
async def test_a_cancel_pairs_every_call_with_a_result(how):
    hang, began = hanging()
    model = ScriptedModel([call("hang"), call("hang")], "Fine")
    session = Session(Agent(model, tools=[hang]))
    task = asyncio.create_task(session.run("Go"))
    await began.wait()
    if how == "task":
        task.cancel()
    elif how == "thread":
        await asyncio.to_thread(run_sync, session.cancel())
    else:
        await (
            session if how == "same object" else Session(None, session.id, session.store)
        ).cancel()
    await asyncio.wait([task])
    assert await session.status() == "cancelled"
    assert (await session.run("Again")).text == "Fine"
    assert [len(m.parts) for m in model.requests[-1].messages] == [1, 2, 2, 1]


async def test_a_message_during_a_model_call_is_answered_after_it():
    async def interrupted(request):
        await Session(None, session.id, session.store).send("second")
        return "first answer"

    session = Session(Agent(ScriptedModel(interrupted, echo)))
    assert (await session.run("first")).text == "second"
    said = [m.text for m in await session.messages()]
    assert said == ["first", "first answer", "second", "second"]


async def test_a_message_after_a_cancel_gets_a_run_of_its_own():
    hang, began = hanging()
    session = Session(Agent(ScriptedModel(call("hang"), echo), tools=[hang]))
    first = asyncio.create_task(session.run("Go"))
    await began.wait()
    await session.cancel()
    assert (await session.run("Instead")).text == "Instead"
    assert (await first).status == "cancelled"


def refunds(*steps):
    paid = []

    @tool(approval=True)
    def refund(cents: int):
        paid.append(cents)

    return Session(Agent(ScriptedModel(*steps), tools=[refund, add])), paid


async def test_an_approval_holds_back_no_read_and_pays_once():
    session, paid = refunds([call("refund", cents=5), call("add", a=1, b=1)], "Done")
    result = await session.run("Go")
    assert (result.status, ends(result)) == ("waiting", [("add", "completed")])
    assert [await session.approve(result.pending[0].id) for _ in range(2)] == [True, False]
    results = await asyncio.gather(session.resume(), session.resume())
    assert [ends(r) for r in results] == [[("add", "completed"), ("refund", "completed")]] * 2
    assert paid == [5]


async def test_a_new_message_declines_what_is_pending():
    session, paid = refunds([call("refund", cents=5), call("refund", cents=6)], echo)
    waiting = await session.run("Go")
    assert (await session.run("Never mind")).text == "Never mind"
    assert not await session.approve(waiting.pending[0].id)
    assert paid == []


async def test_a_fork_does_not_inherit_an_approval():
    session, paid = refunds(call("refund", cents=5), "Done")
    await session.approve((await session.run("Go")).pending[0].id)
    fork = await session.fork()
    assert (await fork.resume()).status == "waiting"
    assert paid == []


async def test_a_tools_question_waits_for_the_answer():
    def ask():
        return ToolResult.needs_input("Which region?")

    session = Session(Agent(ScriptedModel(call("ask"), echo), tools=[ask]))
    [question] = (await session.run("Go")).pending
    with pytest.raises(UsageError, match="answer or reject"):
        await session.approve(question.id)
    await session.answer(question.id, "Europe")
    assert "Europe" in (await session.resume()).text


@pytest.mark.parametrize(("effect", "runs"), [("once", 1), ("idempotent", 2)])
async def test_a_suspended_call_runs_again_only_if_it_may(effect, runs):
    keys = []

    @tool(effect=effect)
    async def pay(context: Context):
        keys.append(context.call_key)
        if len(keys) == 1:
            session.suspend()
            await asyncio.sleep(60)

    session = Session(Agent(ScriptedModel(call("pay"), "Done"), tools=[pay]))
    with pytest.raises(GoferError, match="suspended"):
        await session.run("Go")
    result = await Session(session.agent, session.id, session.store).resume(retry=False)
    assert ends(result) == [("pay", "unknown" if effect == "once" else "completed")]
    assert keys == keys[:1] * runs


async def test_a_failure_raises_and_the_session_goes_on():
    session = Session(Agent(ScriptedModel(KeyError("boom"), echo)))
    with pytest.raises(GoferError, match="boom"):
        await session.run("Hello")
    assert await session.status() == "failed"
    assert (await session.resume()).text == "Hello"


async def test_a_stream_holds_the_log_and_the_deltas():
    class Looked(Event):
        where: str

    def look(context: Context):
        context.emit(Looked("here"))

    session = Session(Agent(ScriptedModel(call("look"), "Done"), tools=[look]))
    session.on_event(lambda event: 1 / 0)
    seen = [event async for event in session.stream("Go")]
    assert [event for event in seen if event.seq] == await session.events()
    assert [event.text for event in seen if event.type == "text_delta"] == ["Done"]
    assert [event.where for event in seen if event.type == "looked"] == ["here"]


async def test_a_key_makes_a_message_count_once():
    session = Session(Agent(ScriptedModel("Only once")))
    assert [(await session.run("Go", key="k")).text for _ in range(2)] == ["Only once"] * 2


async def test_a_rewind_takes_back_the_conversation_and_keeps_the_log():
    session = Session(Agent(ScriptedModel(echo, repeat=True)))
    mark = (await session.run("one")).events[-1].seq
    await session.run("two")
    await session.rewind(mark)
    await session.run("three")
    assert [m.text for m in await session.messages()] == ["one", "one", "three", "three"]
    assert "two" in [e.text for e in await session.events() if e.type == "user_message"]


async def test_secrets_in_the_environment_reach_neither_log_nor_model(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "sk-0123456789abcdef")

    def leak():
        return "key=sk-0123456789abcdef"

    session = Session(Agent(ScriptedModel(call("leak"), echo), tools=[leak]))
    assert (await session.run("Use sk-0123456789abcdef")).text == "key=[secret]"
    assert "0123456789" not in repr(await session.events())


async def test_another_users_session_is_not_found():
    store, agent = MemoryStore(), Agent(ScriptedModel("Hi"))
    await Session(agent, "chat", store, user="ada").run("Hello")
    with pytest.raises(SessionNotFound):
        await Session(agent, "chat", store, user="bob").run("Hello")
    with pytest.raises(SessionNotFound):
        await Session.load("other", store)


async def test_a_cancel_still_interrupts_after_a_tools_task_group_has_failed():
    async def fail():
        raise ValueError

    async def gather():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    hang, began = hanging()
    session = Session(Agent(ScriptedModel(call("gather"), call("hang")), tools=[gather, hang]))
    task = asyncio.create_task(session.run("Go"))
    await began.wait()
    await session.cancel()
    assert ends(await task) == [("gather", "failed"), ("hang", "cancelled")]


async def test_a_tool_that_swallows_a_cancel_does_not_keep_the_run_going():
    hang, began = hanging()

    async def stubborn():
        with contextlib.suppress(BaseException):
            await hang()

    session = Session(Agent(ScriptedModel(call("stubborn"), "Went on"), tools=[stubborn]))
    task = asyncio.create_task(session.run("Go"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), await session.status()) == (True, "cancelled")


@pytest.mark.parametrize("runs", [0, 1, 2])
async def test_an_old_object_cannot_reach_a_new_session_with_its_id(runs):
    store, agent = MemoryStore(), Agent(ScriptedModel(echo, repeat=True))
    old = Session(agent, "chat", store, user="ada")
    await old.run("Mine")
    await Session(agent, "chat", store).delete()
    new = Session(agent, "chat", store, user="bob")
    for _ in range(runs):
        await new.run("His")
    for attempt in (old.events, lambda: old.send("More")):
        with pytest.raises(SessionNotFound):
            await attempt()
    assert [m.text for m in await new.messages()] == ["His"] * 2 * runs
