import asyncio
import contextlib
import json
import threading
from dataclasses import dataclass

import pytest

from gofer import (
    Agent,
    Budget,
    Compactor,
    Context,
    Denied,
    Evaluator,
    Extension,
    Message,
    Reply,
    Retry,
    Runner,
    Session,
    configure,
    tool,
    workflow,
)
from gofer import events as ev
from gofer.errors import GoferError, InvalidValue, UsageError
from gofer.testing import ScriptedModel, call
from tests.support.story import check_history


@dataclass
class Shop:
    name: str


@dataclass
class Query:
    sql: str


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'sessions.db'}"


def whose(context: Context[Shop]) -> str:
    return context.deps.name


def repeat(request):
    return request.messages[-1].text


def heard(model):
    return repr([(request.system, request.messages) for request in model.requests])


async def test_deps_reach_tools_hooks_instructions_and_sub_agents_but_not_the_log():
    seen = []
    inner = Agent(ScriptedModel(call("whose"), repeat), name="inner", tools=[whose])
    model = ScriptedModel(call("inner", task="Who?"), repeat)
    agent = Agent(
        model,
        instructions=["Help.", lambda context: f"{len(context.deps.name)} letters."],
        tools=[inner],
        hooks={"before_llm": lambda request, context: seen.append(context.deps)},
    )
    result = await agent.run("Go.", deps=Shop("Acme"))
    assert (result.text, seen[0]) == ("Acme", Shop("Acme"))
    assert model.requests[0].system == "Help.\n\n4 letters."
    assert "Shop" not in repr(result.events)
    prompts = [event.system for event in result.events if isinstance(event, ev.ModelReplied)]
    assert prompts == ["Help.\n\n4 letters.", None]


async def test_missing_deps_are_named():
    result = await Agent(ScriptedModel(call("whose"), repeat), tools=[whose]).run("Go.")
    assert "deps=" in result.text


async def wait_with_deps(url, *later):
    model = ScriptedModel(call("whose"), *later)
    agent = Agent(model, name="a", tools=[tool(whose, approval=True)])
    waiting = await Session(agent, "s", url, deps=Shop("Acme")).run("Go.")
    return agent, waiting.pending[0].id


async def test_resuming_without_the_deps_is_refused_and_keeps_the_approval(url):
    agent, question = await wait_with_deps(url, repeat)
    forgetful = Session(agent, "s", url)
    await forgetful.approve(question)
    with pytest.raises(UsageError, match="began with deps"):
        await forgetful.resume()
    async with Runner([agent], url) as runner:
        with pytest.raises(UsageError, match="began with deps"):
            await runner.run(await runner.session("s"))
    assert await forgetful.status() == "failed"
    assert (await Session(agent, "s", url, deps=Shop("Acme")).resume()).text == "Acme"


@pytest.mark.parametrize("status", ["failed", "limit"])
async def test_a_run_that_stopped_is_not_tried_again_without_its_deps(url, status):
    first = GoferError("Overloaded.") if status == "failed" else call("whose")
    agent = Agent(ScriptedModel(first, "Done."), tools=[whose], max_turns=1)
    session = Session(agent, "s", url, deps=Shop("Acme"))
    with contextlib.suppress(GoferError):
        await session.run("Go.")
    assert await session.status() == status
    before = await session.events()
    with pytest.raises(UsageError, match="began with deps"):
        await Session(agent, "s", url).resume()
    assert await session.events() == before
    assert (await Session(agent, "s", url, deps=Shop("Acme")).resume()).status == "done"


@pytest.mark.parametrize("stops", [GoferError("Overloaded."), call("whose")])
async def test_a_cancel_and_a_new_message_go_on_without_the_deps(url, stops):
    agent = Agent(ScriptedModel(stops, "Done."), tools=[tool(whose, approval=True)])
    session = Session(agent, "s", url)
    with contextlib.suppress(GoferError):
        waiting = await Session(agent, "s", url, deps=Shop("Acme")).run("Go.")
        await session.approve(waiting.pending[0].id)
    with pytest.raises(UsageError, match="cancel it and send a new message"):
        await session.resume()
    await session.cancel()
    assert (await session.run("Something else.")).text == "Done."


async def test_a_run_that_was_done_does_not_ask_for_deps_in_the_next(url):
    agent = Agent(ScriptedModel("One.", "Two.", "Two again."))
    await Session(agent, "s", url, deps=Shop("Acme")).run("First.")
    session = Session(agent, "s", url)
    await session.run("Second.")
    await session.rewind(session.state.all(ev.UserMessage)[-1].seq)
    assert (await session.resume()).text == "Two again."


async def test_a_run_whose_deps_could_not_be_made_is_not_tried_again_without_them(url):
    shops = [Shop("Acme")]
    agent = Agent(ScriptedModel("One.", call("whose")), name="shop", tools=[whose])
    async with Runner([agent], url, deps=lambda _: shops.pop(), retry_for=0) as runner:
        session = await runner.session("s", "shop")
        await runner.run(session, "First.")
        with pytest.raises(GoferError, match="deps function raised"):
            await runner.run(session, "Second.")
    with pytest.raises(UsageError, match="began with deps"):
        await Session(agent, "s", url).resume()


async def test_a_rewind_into_a_run_that_had_deps_needs_them(url):
    agent = Agent(ScriptedModel(call("whose"), "Done."), tools=[whose])
    await Session(agent, "s", url, deps=Shop("Acme")).run("Go.")
    session = Session(agent, "s", url)
    await session.rewind(next(e.seq for e in await session.events() if type(e) is ev.ToolEnded))
    with pytest.raises(UsageError, match="began with deps"):
        await session.resume()


@pytest.mark.parametrize("began_with_deps", [False, True])
async def test_a_run_that_was_rewound_does_not_decide_whether_deps_are_needed(url, began_with_deps):
    first, later = (Shop("Acme"), None) if began_with_deps else (None, Shop("Acme"))
    model = ScriptedModel(call("whose"), "Dropped.", "Done.")
    agent = Agent(model, tools=[tool(whose, approval=True)])
    waiting = await Session(agent, "s", url, deps=first).run("Go.")
    await Session(agent, "s", url, deps=later).run("Never mind.")
    session = Session(agent, "s", url)
    await session.rewind(waiting.events[-1].seq)
    await session.approve(waiting.pending[0].id)
    if began_with_deps:
        with pytest.raises(UsageError, match="began with deps"):
            await session.resume()
    else:
        assert (await session.resume()).text == "Done."


async def test_a_workflow_is_not_woken_without_its_deps(url):
    @workflow
    async def greet(context: Context[Shop]) -> str:
        name = context.deps.name
        return f"{await context.ask('Which greeting?')}, {name}"

    waiting = await Session(greet, "s", url, deps=Shop("Acme")).run({})
    forgetful = Session(greet, "s", url)
    await forgetful.answer(waiting.pending[0].id, "Hello")
    with pytest.raises(UsageError, match="began with deps"):
        await forgetful.resume()
    assert (await Session(greet, "s", url, deps=Shop("Acme")).resume()).output == "Hello, Acme"


async def test_a_new_message_and_a_cancel_need_no_deps(url):
    agent, _ = await wait_with_deps(url, "Dropped.", call("whose"))
    assert (await Session(agent, "s", url).run("Never mind.")).text == "Dropped."
    waiting = await Session(agent, "s", url, deps=Shop("Acme")).run("Go.")
    other = Session(agent, "s", url)
    await other.approve(waiting.pending[0].id)
    await other.cancel()
    assert (await other.resume(retry=False)).status == "cancelled"


async def test_a_runner_makes_deps_for_each_stretch_of_work(url):
    story = []

    @contextlib.asynccontextmanager
    async def make(session):
        story.append("open")
        yield Shop(session.meta["shop"])
        story.append("close")

    agent = Agent(
        ScriptedModel(call("whose"), repeat), name="a", tools=[tool(whose, approval=True)]
    )
    async with Runner([agent], url, deps=make) as runner:
        waiting = await runner.run(await runner.session("s", "a", meta={"shop": "Acme"}), "Go.")
    async with Runner([agent], url, deps=make) as runner:
        session = await runner.session("s")
        await session.approve(waiting.pending[0].id)
        assert (await runner.run(session)).text == "Acme"
    assert story == ["open", "close"] * 2


def test_inline_tools_and_hooks_run_on_the_caller_s_thread():
    threads = []

    def where() -> None:
        threads.append(threading.current_thread())

    model = ScriptedModel([call("where"), call("where")], "ok")
    agent = Agent(model, tools=[tool(where, effect="read")], hooks={"before_tool": where})
    agent.run_sync("Go.", inline_tools=True)
    assert threads == [threading.current_thread()] * 4


# Handoffs


def desk(billing_steps, **triage):
    billing = Agent(
        ScriptedModel(*billing_steps),
        name="billing",
        instructions="Bill.",
        tools=[whose],
        handoffs=["triage"],
    )
    model = ScriptedModel(call("transfer_to_billing"), "Triage again.")
    return Agent(model, name="triage", handoffs=[billing], **triage), billing


async def test_a_handoff_holds_after_a_restart_and_a_fork_and_is_undone_by_a_rewind(url):
    triage, billing = desk(["One.", "Two.", "Three."])
    result = await Session(triage, "s", url).run("My bill.")
    assert (result.agent, result.text) == ("billing", "One.")
    assert (billing.model.requests[0].system, billing.model.requests[0].messages[0].text) == (
        "Bill.",
        "My bill.",
    )
    session = Session(triage, "s", url)
    assert (await session.run("More.")).text == "Two."
    assert (await (await session.fork()).run("More.")).agent == "billing"
    await session.rewind(2)
    result = await session.resume()
    assert (result.agent, result.text) == ("triage", "Triage again.")


@pytest.mark.parametrize("kind", [ev.UserMessage, ev.RunStarted])
async def test_a_result_does_not_name_an_agent_whose_run_was_rewound(kind):
    session = (await desk(["One."])[0].run("My bill.")).session
    await session.rewind(session.state.all(kind)[0].seq)
    assert (await session.resume(retry=False)).agent == "triage"


async def test_a_result_does_not_give_an_earlier_agent_s_name_to_one_that_has_none(url):
    await Session(Agent(ScriptedModel("One."), name="old"), "s", url).run("Hi")
    assert (await Session(Agent(ScriptedModel("Two.")), "s", url).run("Hi")).agent == ""


async def test_an_agent_hands_back_by_name():
    result = await desk([call("transfer_to_triage")])[0].run("Hi")
    assert (result.agent, result.text) == ("triage", "Triage again.")
    check_history(await result.session.messages())


@pytest.mark.parametrize(
    "rule", [{"approval": "read_only"}, {"hooks": {"before_tool": lambda use: use.name != "whose"}}]
)
async def test_a_handoff_does_not_loosen_the_first_agent_s_rules(rule):
    result = await desk([call("whose"), repeat], **rule)[0].run("Hi", deps=Shop("Acme"))
    assert result.text.startswith("Denied")


@pytest.mark.parametrize("limit", [{"budget": Budget(turns=2)}, {"max_turns": 2}])
async def test_limits_go_on_through_a_handoff(limit):
    result = await desk([call("whose"), "Never."], **limit)[0].run("Hi", deps=Shop("Acme"))
    assert result.status == "limit"


async def test_of_two_handoffs_in_one_reply_the_first_wins():
    a, b = (Agent(ScriptedModel(name), name=name) for name in "ab")
    model = ScriptedModel([call("transfer_to_a"), call("transfer_to_b")])
    assert (await Agent(model, handoffs=[a, b]).run("Hi")).text == "a"


async def test_a_runner_resolves_names_and_refuses_another_agent_for_a_session():
    first = Agent(ScriptedModel(call("transfer_to_faq")), name="first", handoffs=["faq"])
    async with Runner([first, Agent(ScriptedModel("Yes."), name="faq")]) as runner:
        assert (await runner.run(await runner.session("s", "first"), "Hi")).agent == "faq"
        with pytest.raises(UsageError, match="belongs to"):
            await runner.session("s", "faq")


async def test_an_unknown_handoff_fails_before_the_model_is_asked():
    with pytest.raises(UsageError, match='hand off to "nobody"'):
        await Agent(ScriptedModel(), handoffs=["nobody"]).run("Hi")


# Guardrails


def screen(message):
    if "BOMB" in message.text:
        raise Denied("Not that.")
    return message.text.replace("4242", "****")


async def test_blocked_or_replaced_input_reaches_no_model_now_or_later(url):
    model = ScriptedModel("ok", repeat=True)
    judge = ScriptedModel("not JSON", repeat=True)
    agent = Agent(model, hooks={"check_input": screen}, extensions=[Evaluator(model=judge)])
    with pytest.raises(Denied, match="Not that"):
        await Session(agent, "s", url).run("BOMB")
    assert model.requests == []
    await Session(None, "s", url).send("Another BOMB")
    assert (await Session(agent, "s", url).run("Card 4242")).text == "ok"
    await Session(agent.replace(hooks={}), "s", url).run("Later")
    assert "Card ****" in heard(model) and judge.requests
    assert not any(word in heard(model) + heard(judge) for word in ("BOMB", "4242"))


async def test_a_guardrail_that_breaks_lets_nothing_through():
    model = ScriptedModel("ok")
    with pytest.raises(GoferError, match="ZeroDivision"):
        await Agent(model, hooks={"check_input": lambda message: 1 / 0}).run("Hi")
    assert model.requests == []


@pytest.mark.parametrize("verdict", ["replace", "deny", "retry"])
async def test_no_unchecked_text_gets_out_and_every_reply_is_billed(verdict):
    def check(output):
        if "555" in output and verdict != "replace":
            raise (Denied if verdict == "deny" else Retry)("No numbers.")
        return output.replace("555", "us")

    model = ScriptedModel(["Looking up 555.", call("whose")], "Ring 555.", "Ring us.")
    session = Session(Agent(model, tools=[whose], hooks={"check_output": check}), deps=Shop("x"))
    seen = []
    with pytest.raises(Denied) if verdict == "deny" else contextlib.nullcontext():
        async for event in session.stream("Whom?"):
            seen.append(event)
    assert "555" not in repr([{**event.to_dict(), "at": 0, "duration": 0} for event in seen])
    shown = "".join(event.text for event in seen if isinstance(event, ev.TextDelta))
    assert shown == ("" if verdict == "deny" else "Ring us.")
    charges = [e for e in await session.events() if isinstance(e, ev.ModelReplied | ev.Spent)]
    assert sum(event.usage.input_tokens for event in charges) == 10 * len(model.requests)


async def test_a_validator_gets_the_typed_answer_and_sends_the_model_back():
    class Checks:
        def check_output(self, output, context):
            if not output.sql.startswith("SELECT"):
                raise Retry(f"{context.deps.name} only reads.")

    model = ScriptedModel("no JSON", '{"sql": "DROP"}', '{"sql": "SELECT 1"}')
    result = await Agent(model, output=Query, hooks=Checks()).run("Go.", deps=Shop("Acme"))
    assert result.output == Query("SELECT 1")
    assert "Acme only reads." in model.requests[2].messages[-1].text
    stubborn = Agent(ScriptedModel('{"sql": "DROP"}', repeat=True), output=Query, hooks=Checks())
    with pytest.raises(InvalidValue, match="only reads"):
        await stubborn.run("Go.", deps=Shop("Acme"))


def test_a_misspelt_method_of_a_hook_object_is_refused():
    class Checks:
        def check_input(self, message): ...
        def before_tools(self, use): ...

    with pytest.raises(UsageError, match="before_tool"):
        Agent(hooks=Checks())


async def test_before_llm_also_covers_summaries():
    def scrub(request):
        return request.replace(
            messages=[Message.user(m.text.replace("4242", "")) for m in request.messages]
        )

    model = ScriptedModel("Words. " * 300, repeat=True)
    session = Session(Agent(model, hooks={"before_llm": scrub}, compactor=Compactor(window=99999)))
    for _ in range(4):
        await session.run("Card 4242.")
    assert await session.compact()
    assert len(model.requests) > 4 and "4242" not in heard(model)


# Answers


async def test_a_typed_answer_streams_as_partial_data():
    class Pieces(ScriptedModel):
        async def stream(self, prompt):
            for piece in (pieces := ['{"sql": "SEL', "ECT", ' 1"}']):
                yield ev.TextDelta(piece)
            yield Reply.of("".join(pieces))

    events = [event async for event in Agent(Pieces(), output=Query).stream("Go.")]
    drafts = [event.output["sql"] for event in events if event.type == "output_delta"]
    assert drafts == ["SEL", "SELECT", "SELECT 1"]


async def test_the_drafts_of_a_long_typed_answer_add_up_to_a_few_times_its_size():
    pieces = ['{"sql": "', *["SELECT 1; " * 100] * 2000, '"}']

    class Long(ScriptedModel):
        async def stream(self, prompt):
            for piece in pieces:
                yield ev.TextDelta(piece)
            yield Reply.of("".join(pieces))

    events = Agent(Long(), output=Query).stream("Go.")
    sizes = [len(event.output["sql"]) async for event in events if event.type == "output_delta"]
    assert 1_500_000 < sizes[-1] < sum(sizes) < 10 * 2_000_000


async def test_a_final_tool_s_result_is_the_answer():
    @tool(final=True)
    def answer(sql: str) -> Query:
        return Query(sql)

    model = ScriptedModel(call("answer"), call("answer", sql="SELECT 1"), "Later.")
    result = await Agent(model, tools=[answer], max_turns=2).run("Go.")
    assert (result.status, result.output, len(model.requests)) == ("done", Query("SELECT 1"), 2)
    later = await result.session.run("And?")
    assert (later.text, later.output) == ("Later.", None)


async def test_a_tool_is_forced_once_for_each_message():
    def obey(request):
        return call("whose") if request.options.get("tool_choice") else "ok"

    agent = Agent(
        ScriptedModel(obey, repeat=True), tools=[whose], options={"tool_choice": "required"}
    )
    session = Session(agent, deps=Shop("x"))
    await session.run("One")
    await session.run("Two")
    assert sum(isinstance(event, ev.ToolEnded) for event in await session.events()) == 2


async def test_a_reply_s_cost_outlives_a_change_of_price(url):
    configure(prices={"scripted": {"input": 1e6, "output": 0}})
    await Session(Agent(ScriptedModel("ok")), "s", url).run("Hi")
    configure(prices={"scripted": {"input": 0, "output": 0}})
    assert (await Session(None, "s", url).resume()).cost == 10


async def test_text_streamed_before_a_cancel_stays_and_is_marked():
    class Slow(ScriptedModel):
        async def stream(self, prompt):
            yield ev.TextDelta("Once upon a ")
            await asyncio.sleep(60)

    session = Session(Agent(Slow()))
    async for event in session.stream("Tell."):
        if isinstance(event, ev.TextDelta):
            await session.cancel()
    last = (await session.messages())[-1].text
    assert last.startswith("Once upon") and "stopped" in last


# What people bring along


async def test_an_openai_conversation_is_imported_once(url):
    calls = [{"id": id, "function": {"name": "f", "arguments": '{"n": 1}'}} for id in "ab"]
    history = [
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}],
        },
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": id, "content": id} for id in "ab"),
        Message.assistant("Done."),
    ]
    model = ScriptedModel("ok", repeat=True)
    for _ in range(2):
        await Session(Agent(model), "s", url, history=history).run("Next.")
    messages = model.requests[-1].messages
    check_history(messages)
    assert [m.text for m in messages] == ["", "", "ab", "Done.", "Next.", "ok", "Next."]
    assert messages[0].parts[0].data == b"\0"


@pytest.mark.parametrize(
    ("history", "told"),
    [
        ("Hi", "a list"),
        ([{"content": "Hi"}], r"history\[0\].*role"),
        ([{"role": "bot", "content": "Hi"}], "none of"),
        ([{"role": "tool", "tool_call_id": "x", "content": "Hi"}], "did not make"),
        ([Message.assistant(call("f"))], "no result"),
    ],
)
def test_a_history_that_no_model_would_take_is_refused(history, told):
    with pytest.raises(UsageError, match=told):
        Session(Agent(), history=history)


async def test_a_subclass_s_execute_answers():
    class Shouting(Agent):
        async def execute(self, message, context):
            return (await super().execute(f"{message}?", context)).upper()

    class Plain(Agent):
        def execute(self, message, context):
            return message[::-1]

    assert (await Shouting(ScriptedModel(repeat)).run("hi")).text == "HI?"
    assert (await Plain().run("abc")).text == "cba"


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: Session(Agent(), model="x"), r"Agent\(model="),
        (lambda: Agent(max_iterations=3), "max_turns"),
    ],
)
def test_another_library_s_argument_gets_gofer_s_form(make, told):
    with pytest.raises(UsageError, match=told):
        make()


async def test_an_extension_s_async_on_event_sees_the_whole_run():
    seen = []

    class Watch(Extension):
        async def on_event(self, run, event):
            await asyncio.sleep(0)
            seen.append(json.dumps(event.to_dict()["type"]))

    await Agent(ScriptedModel("ok"), extensions=[Watch()]).run("Hi")
    assert seen == ['"run_started"', '"model_replied"', '"run_ended"']
